//! `backup` and `restore`.

use super::{
    accounting::{jobs, run_job},
    await_completion, end_job, start_job,
};
use crate::bed::{Lab, Root, wait_until};

scenarios![
    More a_new_controller_gets_the_queue_and_history,
    More a_key_on_the_controller_is_never_the_only_one,
];

fn a_new_controller_gets_the_queue_and_history(lab: &Lab) {
    let [head, node, spare] = lab.hosts(["head", "node", "spare"]);
    let more = "accounting: {}\nusers: { directory: ldap, accounts: { bob: {} } }";
    lab.config(&["head, roles: controller", "node"], more);
    lab.up();
    run_job(&head, "old", "");
    let password = "ldapsearch -Q -Y EXTERNAL -H ldapi:/// -b dc=cluster | grep -A2 ^userPassword";
    let hash = head.sh(&format!("echo secret | /usr/local/sbin/cluster-passwd bob; {password}"));
    let running = start_job(&head, &node);
    lab.cluster("backup first.tar.gz").succeeded();
    end_job(&head, &node, &running);
    let end = |host: &Root| {
        let ends = format!("SLURM_TIME_FORMAT=%s sacct -DXnP -j {running} -o End | head -n 1");
        host.run(&ends).stdout.parse::<u64>().ok()
    };
    wait_until("the history has the job's end", || end(&head).is_some());
    let true_end = end(&head).unwrap();
    lab.cluster("backup first.tar.gz").exited(2).says("exists already");

    let waiting =
        head.as_user("sbatch --parsable -J new --hold -o /var/tmp/out --wrap 'echo kept'");
    lab.run("cluster backup 'my backup'; stat -c %a 'my backup'").succeeded().says("600");
    assert_eq!(lab.run("head -c 18 'my backup'").succeeded().stdout, "age-encryption.org");
    assert_eq!(lab.cluster("doctor").succeeded().findings(&["code"]), [""; 0]);
    head.cut_power();

    lab.config(&["spare, roles: controller", "node"], more);
    let bare = spare.fingerprint();
    lab.run("head -c 50000 'my backup' >cut; cluster --json restore cut")
        .exited(2)
        .says("not a whole backup");
    lab.cluster("restore 'my backup'").exited(2).has_errors(&["confirmation-needed"]);
    assert_eq!(spare.fingerprint(), bare);
    let restored = lab.cluster("restore 'my backup' --yes").succeeded();
    assert_eq!(restored.rows("nodes", &["name", "state"]), ["spare up", "node idle"]);
    spare.sh(&format!("scontrol release {waiting}"));
    await_completion(&spare, &waiting);
    assert_eq!(node.sh("cat /var/tmp/out; id -u bob"), "kept\n10001");
    run_job(&spare, "z", "");
    assert_eq!(jobs(&spare, ""), "lab|new lab|old lab|wrap lab|z");
    assert_eq!(spare.sh(password), hash);
    lab.assert_settled();

    // Onto a cluster that runs, it keeps what it replaces.
    lab.cluster("restore 'my backup' --yes").succeeded().says("accounting.before-restore");
    assert_eq!(spare.sh("squeue -h -o %i"), waiting);

    // A job that ran at the time of the backup is charged only until it really ended.
    lab.cluster("restore first.tar.gz --yes").succeeded();
    wait_until("the job has its true end", || {
        end(&spare).is_some_and(|it| it.abs_diff(true_end) <= 2)
    });
}

/// The admin logs in from a laptop, and runs `cluster` on the controller.
fn a_key_on_the_controller_is_never_the_only_one(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    lab.config(&[super::HEAD], "");
    head.write("/home/lab/cluster.yaml", &lab.read("cluster.yaml"));
    head.sh("chown -R lab /home/lab");
    let on_head = |script: &str| super::snapshots::run_as(&head, "lab", script).succeeded();
    let up = "cluster up --host-key-checking accept-new";
    on_head(&format!(
        "ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; mv .ssh/authorized_keys laptop
        cp .ssh/id_ed25519.pub .ssh/authorized_keys; {up}"
    ))
    .says("are not encrypted");
    on_head(&format!("cat laptop >>.ssh/authorized_keys; {up}")).says("with which you log in");
    head.sh("systemctl start cluster-backup; ls /var/lib/cluster/backups/*.age");
    lab.cluster("restore --check").succeeded();
}
