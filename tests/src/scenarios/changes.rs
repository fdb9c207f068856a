//! Changing a cluster that is in use.

use super::{HEAD, end_job, start_job};
use crate::bed::Lab;

pub(super) fn hosts_come_and_go_around_a_running_job(lab: &Lab) {
    let [head, gpu1, gpu2] = lab.hosts(["head", "gpu1", "gpu2"]);
    lab.config(&[HEAD, "gpu1"], "");
    lab.up();
    let job = start_job(&head, &gpu1);
    let key = head.sh("sha256sum /etc/munge/munge.key");

    lab.config(&[HEAD, "gpu1", "gpu2"], "");
    lab.up();
    assert_eq!(gpu2.sh("sha256sum /etc/munge/munge.key"), key);
    start_job(&head, &gpu2);

    lab.config(&[HEAD, "gpu1"], "");
    let before = head.fingerprint();
    assert!(
        lab.cluster("plan")
            .succeeded()
            .says("will ask")
            .changes()
            .contains(&"gpu2 remove file /etc/munge/munge.key".into())
    );
    lab.cluster("up").exited(2).has_errors(&["confirmation-needed"]).says("ends 1 job in gpu2");
    assert_eq!(head.fingerprint(), before);
    assert_eq!(lab.cluster("up --yes").succeeded().rows("nodes", &["name"]), ["head", "gpu1"]);
    assert!(!gpu2.test("[ -e /etc/munge/munge.key ] || [ -e /var/lib/cluster ] || pgrep -x slurmd || pgrep -u alice"));
    assert!(!head.test("grep gpu2 /etc/hosts /etc/slurm/slurm.conf"));
    end_job(&head, &gpu1, &job);

    // One that is off when it leaves is named, with the way to clean it later.
    gpu1.cut_power();
    lab.config(&[HEAD], "");
    lab.up().says("host-not-cleaned").says("cluster down --hosts gpu1");
    assert_eq!(lab.up().rows("findings", &["code"]), [""; 0]);
    gpu1.power_on();
    lab.cluster("down --yes --hosts gpu1").succeeded();
    assert!(!gpu1.test("[ -e /etc/munge/munge.key ]"));
    assert_eq!(head.as_user("srun hostname"), "head");
}

pub(super) fn hosts_flag_removes_nothing(lab: &Lab) {
    let [head, _gpu1, gpu2] = lab.hosts(["head", "gpu1", "gpu2"]);
    // With no file the defaults hold, and containers can't meet them.
    lab.cluster("up --hosts head,gpu1")
        .exited(2)
        .has_errors(&["head no-cgroup-v2", "gpu1 no-cgroup-v2"]);
    lab.write(
        "cluster.yaml",
        "name: lab\nslurm: { isolation: none }\npartitions: { short: { max_time: 1h } }\n",
    );
    lab.cluster("up --hosts head,gpu1").succeeded();

    // From here on the record is the only config.
    lab.run("rm cluster.yaml").succeeded();
    lab.cluster("up --hosts head,gpu2,tpyo").exited(1).has_errors(&["tpyo host-unreachable"]);
    assert_eq!(head.sh("sinfo -h -o '%P %l %N'"), "short* 1:00:00 gpu[1-2],head");
    assert_eq!(lab.cluster("up --hosts head").succeeded().changes(), [""; 0]);
    assert_eq!(
        lab.cluster("status --hosts head").rows("nodes", &["name"]),
        ["head", "gpu1", "gpu2"]
    );
    assert_eq!(lab.run("cluster ssh gpu2 --hosts head -- hostname").succeeded().stdout, "gpu2");
    lab.cluster("down --yes --hosts head").succeeded();
    assert!(!gpu2.test("[ -e /etc/munge/munge.key ]"));
}

pub(super) fn drift_is_mended_and_drains_are_kept(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    lab.config(&[HEAD, "gpu1"], "");
    lab.up();
    gpu1.sh("head -c 64 /dev/urandom >/etc/munge/munge.key; systemctl restart munge; systemctl stop slurmd");
    head.sh("chmod 666 /etc/slurm/gres.conf");
    let expected = [
        "gpu1 update file /etc/munge/munge.key",
        "head update file /etc/slurm/gres.conf",
        "gpu1 restart service munge",
        "gpu1 start service slurmd",
    ];
    assert_eq!(lab.up().changes(), expected);

    head.sh("scontrol update NodeName=gpu1 State=DRAIN Reason='new fan'");
    lab.config(&[HEAD, "gpu1, features: [quiet]"], "");
    let up = lab.up().says("node-drained");
    assert_eq!(up.rows("nodes", &["state", "reason"]), ["idle", "idle+drain new fan"]);
    assert_eq!(head.sh("sinfo -h -n gpu1 -o %f"), "quiet");

    head.sh("systemctl stop slurmctld");
    lab.cluster("status").exited(1).has_errors(&["head node-not-ready"]);
    assert_eq!(lab.up().changes(), ["head start service slurmctld"]);
}

pub(super) fn roles_change(lab: &Lab) {
    let [head, other] = lab.hosts(["head", "other"]);
    lab.config(&[HEAD, "other, roles: login"], "");
    lab.up();
    lab.config(&["head, roles: controller", "other"], "");
    lab.up();
    assert!(!other.test("[ -e /etc/slurm/slurm.conf ]") && !head.test("pgrep -x slurmd"));
    assert_eq!(other.as_user("srun hostname"), "other");
    lab.assert_settled();

    lab.config(&[HEAD, "other, roles: login"], "");
    lab.up();
    assert_eq!(other.as_user("srun hostname"), "head");
    lab.assert_settled();

    lab.config(&["head", "other, roles: controller"], "");
    lab.cluster("up").exited(2).says("but not its controller");
}
