//! Nodes are machines, whatever text leads to them.

use super::{HEAD, await_completion, start_job, start_waiting};
use crate::bed::{Lab, Output};

scenarios![
    More a_second_admin_has_no_aliases,
    More a_replacement_waits_for_the_job,
    More clones_and_reinstalls_are_recognised,
    More a_blank_controller_begins_no_new_cluster,
];

fn a_second_admin_has_no_aliases(lab: &Lab) {
    let [head, gpu1, stranger] = lab.hosts(["head", "gpu1", "stranger"]);
    lab.write("motd", "ours");
    lab.make_key("bob");
    lab.config(&[HEAD, "gpu1"], "files: { /etc/motd: { source: motd } }\nusers: { accounts: { bob: { ssh_keys: bob.pub } } }");
    lab.up();
    let first_admin = lab.read(".ssh/config");
    lab.run("mkdir first; mv cluster.yaml motd bob.pub first").succeeded();
    lab.write(".ssh/config", "");
    let second =
        |command: &str| lab.cluster(&format!("--hosts lab@{} {command}", head.address)).succeeded();
    let is_clear = |run: Output| {
        let mut findings = run.findings(&["code"]);
        findings.retain(|code| code != "home-not-shared");
        assert_eq!([run.changes(), findings].concat(), [""; 0], "{run}");
    };
    is_clear(second("plan"));
    is_clear(second("doctor"));
    let ssh = format!("cluster ssh gpu1 --hosts lab@{} -- hostname", head.address);
    assert_eq!(lab.run(&ssh).succeeded().stdout, "gpu1");
    assert!(!gpu1.test("grep -rq . /root/.ssh/authorized_keys2 /etc/ssh/cluster-keys/root*"));

    // Their own `gpu1` is some other machine.
    lab.write(".ssh/config", &format!("Host gpu1\n  HostName {}\n  User lab\n", stranger.address));
    let untouched = stranger.fingerprint();
    is_clear(second("up"));
    assert_eq!(stranger.fingerprint(), untouched);

    lab.write(".ssh/config", "");
    second("config").says("config --into").says("ssh-ed25519");
    second("config --into second");
    is_clear(lab.cluster("plan -c second/cluster.yaml").succeeded());
    lab.write(".ssh/config", &first_admin);
    is_clear(lab.cluster("up -c first/cluster.yaml").succeeded());
    lab.write(".ssh/config", "");
    second("down --yes");
    assert!(
        !gpu1.test("[ -e /etc/munge/munge.key ]")
            && !head.test("[ -e /var/lib/cluster/record.json ]")
    );
}

fn a_replacement_waits_for_the_job(lab: &Lab) {
    let [head, a, b] = lab.hosts(["head", "a", "b"]);
    lab.config(&[HEAD, "a, name: gpu1"], "");
    lab.up();
    lab.config(&[HEAD, &format!("lab@{}, name: gpu1", a.address)], "");
    assert_eq!(lab.up().changes(), [""; 0]);

    let job = start_job(&head, &a);
    lab.config(&[HEAD, "b, name: gpu1"], "");
    lab.cluster("plan")
        .succeeded()
        .says("takes that node's place")
        .says("will wait for 1 job on gpu1");
    let up = start_waiting(lab, |it| lab.command(it), "up");
    a.sh("touch /var/tmp/finish");
    Output::finish(up).succeeded();
    await_completion(&head, &job);
    assert_eq!(head.as_user("srun -w gpu1 hostname"), "b");
    assert!(!a.test("[ -e /etc/munge/munge.key ]"));

    // The same alias now leads to the first machine again.
    lab.write(".ssh/config", &lab.read(".ssh/config").replace(&b.address, &a.address));
    lab.up().says("takes that node's place");
    assert_eq!(head.as_user("srun -w gpu1 hostname"), "a");
    assert!(!b.test("[ -e /etc/munge/munge.key ]"));
    lab.assert_settled();
}

fn clones_and_reinstalls_are_recognised(lab: &Lab) {
    let [head, gpu1, gpu2] = lab.hosts(["head", "gpu1", "gpu2"]);
    lab.config(&[HEAD, "gpu1"], "");
    lab.up();
    let copy = |from: &crate::bed::Host, name: &str| {
        let path = format!("/var/lib/cluster/{name}.json");
        gpu2.write(&path, &from.sh(&format!("cat {path}")));
    };
    copy(&head, "manifest");
    copy(&head, "record");
    lab.cluster("down --yes --hosts gpu2 -c cluster.yaml")
        .exited(1)
        .says("copy of the disk of the controller");
    gpu2.sh("rm /var/lib/cluster/record.json");
    copy(&gpu1, "manifest");
    lab.config(&[HEAD, "gpu1", "gpu2"], "");
    lab.up().says("clone of `gpu1`");
    assert_eq!(head.as_user("srun -N3 hostname | sort | xargs"), "gpu1 gpu2 head");

    gpu1.sh("systemctl disable --now slurmd; rm -r /var/lib/cluster /var/cache/cluster-written /etc/munge/munge.key /etc/slurm/*");
    assert_eq!(lab.up().says("has been reinstalled").rows("losses", &["message"]), [""; 0]);
    lab.assert_settled();
}

fn a_blank_controller_begins_no_new_cluster(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    let config =
        |people| lab.config(&[HEAD, "gpu1"], &format!("users: {{ accounts: {{ {people} }} }}"));
    config("ada: {}, bob: {}, cy: {}");
    lab.up();
    config("ada: {}, cy: {}");
    lab.up();
    head.sh("systemctl disable --now slurmctld slurmd; for name in ada bob cy; do userdel -r $name; done
        rm -r /var/lib/cluster /var/cache/cluster-written /etc/munge/munge.key /etc/slurm/* /var/lib/slurm/state-lab");
    let blank = head.fingerprint();
    for command in ["plan", "up --yes"] {
        lab.cluster(command).exited(2).says("lost-controller").says("cluster restore");
    }
    assert_eq!(head.fingerprint(), blank);

    // With no backup, it goes on from what the node knows.
    config("ada: {}, cy: {}, di: {}");
    lab.cluster("up --adopt --yes").succeeded();
    for host in [&head, &gpu1] {
        assert_eq!(host.sh("id -u ada; id -u cy; id -u di"), "10001\n10003\n10004");
    }
    lab.assert_settled();
}
