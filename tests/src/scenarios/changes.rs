//! Changing a cluster that is in use.

use super::{HEAD, await_completion, end_job, start_job, start_waiting};
use crate::bed::{Lab, Output, wait_until};

scenarios![
    More hosts_come_and_go_around_a_running_job,
    More hosts_flag_removes_nothing,
    More drift_is_mended_and_drains_are_kept,
    More roles_change,
    Core a_job_outlives_each_kind_of_change,
];

fn hosts_come_and_go_around_a_running_job(lab: &Lab) {
    let [head, gpu1, gpu2] = lab.hosts(["head", "gpu1", "gpu2"]);
    lab.config(&[HEAD, "gpu1"], "");
    lab.up();
    let job = start_job(&head, &gpu1);
    let key = head.sh("sha256sum /etc/munge/munge.key");

    lab.config(&[HEAD, "gpu1", "gpu2"], "");
    lab.up();
    assert_eq!(gpu2.sh("sha256sum /etc/munge/munge.key"), key);
    // The old node is not tested again, and yet knows the way to the new one.
    let verified = lab.run("cluster events | awk '$4 == \"verifying\" { print $3 }' | sort");
    assert_eq!(verified.succeeded().stdout, "gpu2\nhead");
    assert_eq!(gpu1.as_user("srun -w gpu2 hostname"), "gpu2");
    let last = start_job(&head, &gpu2);

    lab.config(&[HEAD, "gpu1"], "");
    let plan = lab.cluster("plan").succeeded().says("will wait for 1 job on gpu2");
    let changes = plan.rows("changes", &["target", "resource", "impact"]);
    assert!(changes.contains(&"gpu2 service slurmd interrupts-jobs".into()), "{changes:?}");
    // A wait that is given up leaves nothing behind.
    let mut waiting = start_waiting(lab, |it| lab.command(it), "up --yes");
    waiting.kill().unwrap();
    waiting.wait().unwrap();
    assert_eq!(head.sh("sinfo -h -n gpu2 -o %T"), "draining");
    lab.config(&[HEAD, "gpu1", "gpu2"], "");
    assert_eq!(lab.up().changes(), ["gpu2 resume node"]);

    lab.config(&[HEAD, "gpu1"], "");
    let waiting = start_waiting(lab, |it| lab.command(it), "up");
    gpu2.sh("touch /var/tmp/finish");
    assert_eq!(Output::finish(waiting).succeeded().rows("nodes", &["name"]), ["head", "gpu1"]);
    await_completion(&head, &last);
    assert!(!gpu2.test("[ -e /etc/munge/munge.key ] || [ -e /var/lib/cluster ] || pgrep -x slurmd || pgrep -u alice"));
    assert!(!head.test("grep gpu2 /etc/hosts /etc/slurm/slurm.conf"));
    end_job(&head, &gpu1, &job);

    // One that is off when it leaves is named, with the way to clean it later.
    gpu1.cut_power();
    lab.config(&[HEAD], "");
    lab.up().says("host-not-cleaned").says("cluster down --hosts gpu1");
    assert_eq!(lab.up().findings(&["code"]), [""; 0]);
    gpu1.power_on();
    wait_until("munge runs", || gpu1.test("munge -n"));
    head.run(&format!("echo {} | unmunge", gpu1.sh("munge -n"))).says("Invalid credential");
    lab.cluster("down --yes --hosts gpu1").succeeded();
    assert!(!gpu1.test("[ -e /etc/munge/munge.key ]"));
    assert_eq!(head.as_user("srun hostname"), "head");
}

fn hosts_flag_removes_nothing(lab: &Lab) {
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

fn drift_is_mended_and_drains_are_kept(lab: &Lab) {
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

    head.sh("echo MaxArraySize=7 >>/etc/slurm/slurm.conf");
    let plan =
        lab.run("cluster plan").succeeded().says("warning[drift]: head: /etc/slurm/slurm.conf");
    plan.says("update   file /etc/slurm/slurm.conf (restart, drift)\n      -MaxArraySize=7\n");
    lab.up();
    head.sh("grep MaxArraySize=7 /var/lib/cluster/edited/*slurm.conf*");
    head.sh("head -c 64 /dev/urandom >/etc/munge/munge.key");
    lab.up();
    lab.run("cluster doctor").succeeded().says("Nothing is wrong");

    head.sh("scontrol update NodeName=gpu1 State=DRAIN Reason='new fan'");
    lab.config(&[HEAD, "gpu1, features: [quiet]"], "");
    let up = lab.up().says("node-drained");
    assert_eq!(up.rows("nodes", &["state", "reason"]), ["idle", "idle+drain new fan"]);
    assert_eq!(head.sh("sinfo -h -n gpu1 -o %f"), "quiet");

    head.sh("systemctl stop slurmctld");
    lab.cluster("status").exited(1).has_errors(&["head node-not-ready"]);
    assert_eq!(lab.up().changes(), ["head start service slurmctld"]);
}

fn roles_change(lab: &Lab) {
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

fn a_job_outlives_each_kind_of_change(lab: &Lab) {
    let [head, gpu1, gpu2] = lab.hosts(["head", "gpu1", "gpu2"]);
    let config = |hosts: &[&str], settings: &str, more: &str| {
        let slurm = format!("slurm:\n  isolation: none\n  settings: {{ {settings} }}\n");
        lab.config(&[&["head, roles: controller"], hosts].concat(), &(slurm + more));
    };
    config(&["gpu1"], "", "");
    lab.up();
    lab.run("cp -p cluster.yaml first.yaml").succeeded();
    let job = start_job(&head, &gpu1);

    config(&["gpu1", "gpu2"], "", "");
    let untouched = gpu1.fingerprint();
    lab.cluster("up --limit gpu3").exited(2).says("did you mean");
    assert_eq!(
        lab.cluster("up --limit gpu2").succeeded().rows("nodes", &["name"]),
        ["head", "gpu1", "gpu2"]
    );
    assert_eq!(gpu1.fingerprint(), untouched);
    lab.up();

    let short = "partitions: { main: { default: true }, short: { max_time: 1h } }";
    lab.write("secret", "hunter2");
    let files = "\nfiles: { /etc/token: { source: secret, mode: 600 } }";
    config(&["gpu1", "gpu2"], "MaxArraySize: 5", &format!("{short}{files}"));
    let plan = lab.run("cluster plan -v").succeeded().says("gpu[1-2]\n").says("+MaxArraySize=5");
    assert!(!plan.says("Running jobs survive").stdout.contains("hunter2"));
    lab.up();
    lab.cluster("plan -c first.yaml").succeeded().says("outdated-file").says("operator on ");
    let conf = head.sh("cat /etc/slurm/slurm.conf");

    // Each is read without complaint, and then kills a daemon: the controller's, or the nodes'.
    for (setting, failed) in [
        ("SchedulerType: sched/nope", &["head daemon-failed"][..]),
        ("JobContainerType: job_container/nope", &["gpu1 daemon-failed", "gpu2 daemon-failed"]),
    ] {
        config(&["gpu1", "gpu2"], setting, short);
        lab.cluster("up")
            .exited(1)
            .has_errors(&[failed, &["config-rejected"]].concat())
            .says("nope");
        assert_eq!(head.sh("cat /etc/slurm/slurm.conf"), conf);
        assert_eq!(head.as_user("srun -w gpu2 hostname"), "gpu2");
    }
    config(&["gpu1", "gpu2"], "FastSchedule: 1", short);
    lab.cluster("up").exited(2).has_errors(&["option-dropped"]);

    let waiting = head.as_user("sbatch --parsable --hold -p short --wrap true");
    config(&["gpu2"], "MaxArrraySize: 5", "");
    lab.cluster("up --yes").exited(1).has_errors(&["head config-rejected"]);
    assert_eq!(head.sh("sinfo -h -n gpu1 -p short -o '%a %E'"), "up none");
    config(&["gpu1", "gpu2"], "", "");
    lab.cluster("up").exited(2).says("ends 1 job waiting in short");
    head.sh(&format!("scancel {waiting}"));
    lab.up();

    let key = || [&head, &gpu1, &gpu2].map(|host| host.sh("sha256sum /etc/munge/munge.key"));
    let old = key();
    lab.cluster("rotate-key").succeeded();
    assert!(key().iter().all(|it| *it == key()[0] && *it != old[0]));
    lab.assert_settled();

    let doomed = start_job(&head, &gpu2);
    config(&["gpu1"], "", "");
    lab.cluster("up --end-jobs").succeeded();
    head.run(&format!("scontrol show job {doomed}")).says("JobState=CANCELLED");
    end_job(&head, &gpu1, &job);
}
