//! Maintenance on a bad day, and the way back from a lost controller.

use super::{
    HEAD,
    accounting::{jobs, run_job},
    await_completion, end_job, start_job,
};
use crate::bed::{Host, Lab, wait_until};

scenarios![
    More maintenance_fails_safely,
    More a_dead_controller_comes_back_from_any_laptop,
];

/// Puts `directory` on a small disk of its own.
fn give_small_disk(host: &Host, directory: &str) {
    host.sh(&format!("cp -a {directory} /root/moved; mount -t tmpfs -o size=8M small {directory}; cp -aT /root/moved {directory}; rm -r /root/moved"));
}

fn fill(host: &Host, directory: &str) {
    host.run(&format!("cat /dev/zero >{directory}/filler")).exited(1);
}

fn maintenance_fails_safely(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    give_small_disk(&head, "/var/lib/slurm");
    lab.config(&[HEAD, "node"], "");
    lab.up();
    lab.cluster("backup saved --no-encrypt").succeeded();
    let daemon = || head.sh("systemctl show -p MainPID slurmctld");
    let (before, key) = (daemon(), node.sh("sha256sum /etc/munge/munge.key"));

    fill(&head, "/var/lib/slurm");
    head.as_user("setsid srun -w node sh -c 'touch /var/tmp/started; until [ -e /var/tmp/finish ]; do sleep 0.1; done; touch /var/tmp/finished' >/dev/null 2>&1 &");
    wait_until("the job runs", || node.test("[ -e /var/tmp/started ]"));
    lab.cluster("backup other").exited(1).says("can't save its state");
    lab.run("cluster restore saved --yes").exited(1).says("No space left").says("runs as before");
    assert_eq!(head.sh("find /var/lib/slurm /var/tmp -name '*.part' -o -name cluster-backup"), "");
    head.sh("touch /var/lib/cluster/restart/slurmctld");
    lab.cluster("up").exited(1).says("can't save its state");
    head.sh("rm /var/lib/slurm/filler /var/lib/cluster/restart/slurmctld");

    give_small_disk(&node, "/etc/munge");
    node.sh("mount -o remount,ro /etc/munge");
    lab.cluster("rotate-key").exited(1).says("every node still has the old key");
    node.sh("mount -o remount,rw /etc/munge");
    assert_eq!(
        [head.sh("sha256sum /etc/munge/munge.key"), head.sh("ls -A /etc/munge")],
        [key, "munge.key".into()]
    );
    assert_eq!(daemon(), before);
    node.sh("touch /var/tmp/finish");
    wait_until("the job ends well", || node.test("[ -e /var/tmp/finished ]"));

    // A backup that unpacks, and whose state slurmctld will not start with.
    let queued = head.as_user("sbatch --parsable --hold -o /dev/null --wrap true");
    lab.run("mkdir x; tar -xf saved -C x; echo other >x/cluster-backup/state/clustername; tar -czf odd -C x cluster-backup").succeeded();
    lab.cluster("restore odd --yes").exited(1).says("the backup is not restored");
    assert_eq!(head.sh("squeue -h -t pending -o %i"), queued);

    let id = || head.as_user("srun printenv SLURM_JOB_ID").parse::<u32>().unwrap();
    let last = id();
    head.sh("truncate -s 100 /var/lib/cluster/record.json");
    for command in ["doctor", "down --yes"] {
        lab.cluster(command).exited(1).says("record.previous.json").says("cluster restore");
    }
    head.sh("grep -q '\"node\"' /var/lib/cluster/record.previous.json");
    lab.cluster("restore saved --yes").succeeded();
    assert!(id() > last);
    lab.assert_settled();

    lab.config(&[HEAD, "node"], "backups: { every: 1s, keep: 1, to: node }");
    lab.up();
    wait_until("the timer has sent a copy", || {
        node.test("head -qc 18 /var/lib/cluster-backups/received/lab-* | grep -q age-encryption")
    });
    // Nearly all the time one is being taken, and a run waits for that.
    lab.cluster("restore --yes").succeeded().says("the newest backup is");

    // As a power cut in a restore leaves it.
    head.sh("mkdir /var/tmp/cluster-backup; cp /etc/munge/munge.key /var/tmp/cluster-backup");
    lab.cluster("down --yes --delete-data").succeeded();
    assert_eq!(
        head.sh("find /var/lib /var/tmp -name '*before-restore*' -o -name 'cluster-backup*' -o -name '*.tar.gz'"),
        ""
    );
    assert!(!node.test("[ -e /var/lib/cluster-backups ]"));
}

/// The steps of docs/backups.md.
fn a_dead_controller_comes_back_from_any_laptop(lab: &Lab) {
    let [head, node, spare] = lab.hosts(["head", "node", "spare"]);
    lab.write("hook.sh", "touch /var/hooked");
    lab.make_key("cy");
    let key = lab.run("ssh-keygen -y -f .ssh/id_ed25519").succeeded().stdout;
    let config = |controller: &str, people: &str| {
        let more = format!(
            "accounting: {{}}\nhooks: {{ on_node_configured: hook.sh }}\nusers: {{ accounts: {{ {people} }} }}\n\
             backups: {{ every: 1d, keep: 2, to: node, encrypt_to: ['{key}'] }}"
        );
        lab.config(&[&format!("{controller}, roles: controller"), "node"], &more);
    };
    config("head", "ada: {}, bob: {}, cy: { ssh_keys: cy.pub }");
    lab.up();
    config("head", "ada: {}, cy: { ssh_keys: cy.pub }");
    lab.up();
    lab.assert_settled();
    run_job(&head, "old", "");
    let running = start_job(&head, &node);

    head.sh("systemctl start --no-block cluster-backup");
    let held = head.as_user("sbatch --parsable -J held --hold -o /dev/null --wrap true");
    head.sh("systemctl start cluster-backup; systemctl start cluster-backup; systemctl start cluster-backup");
    assert_eq!(
        node.sh("ls /var/lib/cluster-backups/received"),
        head.sh("ls /var/lib/cluster/backups")
    );
    assert_eq!(
        node.sh("cat /var/lib/cluster-backups/received/* | grep -ac age-encryption.org/"),
        "2"
    );
    let misuse = format!(
        "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i /var/lib/cluster/backup-key cluster-backup@{} id",
        node.address
    );
    assert_eq!(head.run(&misuse).exited(1).stdout, "");
    assert_eq!(lab.cluster("doctor").succeeded().findings(&["code"]), [""; 0]);
    head.sh("touch -d '3 days ago' /var/lib/cluster/backups/*");
    lab.cluster("doctor").succeeded().says("old-backup");
    head.cut_power();

    config("spare", "ada: {}, cy: { ssh_keys: cy.pub }");
    lab.cluster("up").exited(2).says("lost-controller").says("cluster restore");
    assert!(!spare.test("[ -e /var/lib/cluster ] || id cy"));

    lab.run("rm cluster.yaml hook.sh cy.pub; : >.ssh/config").succeeded();
    let hosts = format!("--hosts lab@{},lab@{}", spare.address, node.address);
    lab.cluster(&format!("restore {hosts} --yes")).succeeded();
    assert_eq!(
        spare.sh("id -u ada; id -u bob; id -u cy; ls /var/hooked"),
        "10001\n10002\n10003\n/var/hooked"
    );
    end_job(&spare, &node, &running);
    spare.sh(&format!("scontrol release {held}"));
    await_completion(&spare, &held);
    assert!(run_job(&spare, "z", "") > 100_000);
    assert_eq!(jobs(&spare, ""), "lab|held lab|old lab|wrap lab|z");
    lab.run(&format!("cluster config {hosts} --into . && cluster plan --check")).succeeded();

    lab.run("ssh-keygen -y -f cy >cy.pub; cluster backup --encrypt-to cy.pub sealed").succeeded();
    lab.cluster("restore sealed --yes").exited(2).says("--identity");
    lab.cluster("restore sealed --identity cy").exited(2).has_errors(&["confirmation-needed"]);
}
