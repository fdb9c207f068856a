//! People in each node's own files, and the mending of their ids.

use super::{HEAD, end_job, hybrid, start_job};
use crate::bed::{Campus, Cloud, Host, Lab, Machines, Output, wait_until};

scenarios![
    Core listed_people_work_and_locked_ones_do_not,
    Core many_accounts_are_as_useradd_makes_them,
    More compute_login_needs_a_job,
    More differing_uids_are_named_and_aligned,
    Slow a_cloud_node_leaves_the_labs_ids_free,
    SlowVm homes_are_shared,
];

#[track_caller]
pub(super) fn assert_runs_on_two_nodes(lab: &Lab, person: &str, uid: &str) {
    let job = "sbatch -Q --wait -N2 -o out --wrap 'srun id -un'; cat out; stat -c %u out";
    assert_eq!(
        lab.log_in(person, "head", job).succeeded().stdout,
        [person, person, uid].join("\n")
    );
}

fn many_accounts_are_as_useradd_makes_them(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    for host in [&head, &node] {
        host.sh(
            "sed -i 's/^PASS_MAX_DAYS.*/PASS_MAX_DAYS 400/' /etc/login.defs; groupadd -g 900 class
            echo root:400000:1000000 | tee -a /etc/subuid >>/etc/subgid",
        );
    }
    // What a power cut between two of the files leaves. There, useradd makes every account.
    node.sh("echo 'p7:!::' >>/etc/gshadow; echo p7:x:10007: >>/etc/group; echo 'p7:old:1:0:9:7:::' >>/etc/shadow");
    let key = lab.make_key("p30");
    lab.run("cp p30 p3").succeeded();
    let person = |number| {
        format!(
            "p{number}: {{ uid: {}, ssh_keys: '{key}', groups: [class], locked: {} }}",
            10000 + number,
            number == 3
        )
    };
    let people = Vec::from_iter((1..=30).map(person)).join(", ");
    lab.config(&[HEAD, "node"], &format!("users: {{ accounts: {{ {people} }} }}"));
    lab.up();
    lab.assert_settled();

    let made_by_useradd =
        "journalctl --sync; journalctl -t useradd | grep -c 'new user: name=p[0-9]'";
    assert_eq!([&head, &node].map(|it| it.sh(made_by_useradd)), ["1", "30"]);
    let files = "cd /etc; stat -c '%n %U %G %a' passwd shadow group gshadow subuid subgid
        grep -E '^(p[0-9]+|class):' passwd group gshadow subuid subgid | sort
        grep '^p[0-9]*:' shadow | cut -d: -f1,2,4- | sort";
    assert_eq!(head.sh(files), node.sh(files));
    lab.log_in("p30", "head", "id -Gn").succeeded().says("p30 class");
    lab.log_in("p3", "head", "true").exited(255);
    node.sh("echo >>/etc/ssh/cluster-keys/p9+listed");
    let changes = lab.cluster("plan").rows("changes", &["target", "resource", "drift"]);
    assert_eq!(changes, ["node file /etc/ssh/cluster-keys/p9+listed true"]);
    head.sh("grpck -r; pwck -rq; useradd later");
}

fn listed_people_work_and_locked_ones_do_not(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    let [_, carol, _] = ["bob", "carol", "dave"].map(|name| lab.make_key(name));
    head.sh("groupadd -g 801 docker");
    node.sh("groupadd -g 802 docker");
    let config = |accounts: &str| {
        lab.config(
            &[HEAD, "node"],
            &format!("users: {{ home: /srv/home, accounts: {{ {accounts} }} }}"),
        )
    };
    let bob = "bob: { ssh_keys: bob.pub, groups: [docker, vision], sudo: true }";
    config(&format!(
        "alice: {{}}, {bob}, carol: {{ uid: 3000, ssh_keys: '{carol}' }}, dave: {{ ssh_keys: dave.pub, locked: true }}"
    ));
    lab.up().says("home-not-shared").says("/home/alice (`alice`)");
    lab.assert_settled();
    assert_runs_on_two_nodes(lab, "bob", "10001");
    assert_runs_on_two_nodes(lab, "carol", "3000");
    lab.log_in("dave", "head", "true").exited(255);
    for host in [&head, &node] {
        assert_eq!(
            host.sh("getent passwd alice bob | cut -d: -f3,4,6"),
            "2001:2001:/home/alice\n10001:10001:/srv/home/bob"
        );
        assert_eq!(host.sh("stat -c '%U %a' /srv/home/bob"), "bob 700");
    }
    assert_eq!(head.sh("getent group vision"), node.sh("getent group vision"));
    let groups = "srun -w node id -Gn | tr ' ' '\\n' | sort | xargs; sudo -n id -u";
    assert_eq!(lab.log_in("bob", "head", groups).succeeded().stdout, "bob docker vision\n0");
    lab.log_in("carol", "head", "sudo -n true").exited(1);

    // An admin can't saw off their own branch.
    let as_bob = |command: &str| {
        lab.run(&format!(
            "CLUSTER_SSH__USER=bob CLUSTER_SSH__IDENTITY_FILE=bob cluster --json {command}"
        ))
    };
    let lockouts = ["head admin-lockout", "node admin-lockout"];
    as_bob("down --yes").exited(2).has_errors(&lockouts);
    config("bob: { ssh_keys: bob.pub }");
    as_bob("up").exited(2).has_errors(&lockouts).says("lose their sudo");
    config("bob: { sudo: true }");
    as_bob("up").exited(2).has_errors(&lockouts).says("lose their last key");

    // Bob leaves, and a key in his home does not help him.
    lab.log_in(
        "bob",
        "node",
        &format!("mkdir .ssh; echo '{}' >.ssh/authorized_keys", lab.read("bob.pub").trim()),
    )
    .succeeded();
    config("alice: {}, dave: { ssh_keys: dave.pub }, erin: {}");
    assert!(lab.up().changes().contains(&"node lock account bob".to_owned()));
    lab.log_in("bob", "node", "true").exited(255);
    lab.log_in("dave", "node", "true").succeeded();
    assert_eq!(head.sh("stat -c %U /srv/home/bob/out; id -Gn bob"), "bob\nbob");
    assert!(!head.test("runuser -u bob -- sudo -n true"));
    lab.assert_settled();
    config("frank: { uid: 10001 }");
    lab.cluster("up").exited(2).says("that uid was given to `bob`");
    config("lab: { locked: true }");
    lab.cluster("up").exited(2).has_errors(&lockouts);
    head.sh("install -d -m 1777 /srv/open; runuser -u alice -- mkdir /srv/open/a; mkdir /srv/open/a/home");
    config("gina: { home: /srv/open/a/home/gina }");
    lab.cluster("up").exited(1).says("/srv/open/a is not root's alone");

    // Not even a new cluster, on a host that never knew him, gives his uid away.
    lab.cluster("down --yes --delete-data").succeeded();
    head.sh("userdel --force bob; rm -r /srv/home/bob; [ ! -e /etc/ssh/cluster-keys ]");
    lab.config(&[HEAD], "users: { accounts: { frank: {}, bob: { home: /srv/bob } } }");
    lab.up();
    assert_eq!(head.sh("id -u bob; stat -c %U /srv/bob /home/frank"), "10001\nbob\nfrank");
}

fn homes_are_shared(lab: &Lab) {
    let [head, node] = lab.vms(["head", "node"]);
    lab.make_key("bob");
    let more = "slurm:\n  isolation: cgroup\nstorage: { /shared: {} }\nusers: { accounts: { bob: { ssh_keys: bob.pub } } }";
    lab.config(&[HEAD, "node"], more);
    assert!(!lab.up().stdout.contains("home-not-shared"));
    assert_runs_on_two_nodes(lab, "bob", "10001");
    assert_eq!(
        lab.log_in("bob", "node", "pwd; touch mine; wc -l <out").succeeded().stdout,
        "/shared/home/bob\n2"
    );
    assert_eq!(head.sh("stat -c %U /shared/home/bob/mine"), "bob");
    node.sh("[ ! -e /home/bob ]");
    lab.assert_settled();
}

fn compute_login_needs_a_job(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    lab.make_key("alice");
    let before = node.sh("cat /etc/pam.d/sshd");
    let config = |rule| {
        let users = format!(
            "users: {{ compute_login: {rule}, accounts: {{ alice: {{ ssh_keys: alice.pub }} }} }}"
        );
        lab.config(&[HEAD, "node"], &users);
        lab.up();
    };
    config("with-job");
    lab.log_in("alice", "node", "true").exited(255).says("no job running on node");
    lab.log_in("alice", "head", "true").succeeded();
    let job = start_job(&head, &node);
    lab.log_in("alice", "node", "true").succeeded();
    end_job(&head, &node, &job);
    lab.log_in("alice", "node", "true").exited(255);
    lab.assert_settled();

    head.sh("systemctl stop slurmctld");
    lab.run("cluster ssh node -- true").succeeded();
    node.sh("rm /etc/slurm/cluster-login-gate");
    config("any");
    lab.log_in("alice", "node", "true").succeeded();
    assert_eq!(node.sh("cat /etc/pam.d/sshd"), before);
}

/// Each has a file in their home and one in /opt.
fn add_people(host: &Host, people: &[(&str, u32)]) {
    for (name, uid) in people {
        host.sh(&format!("useradd -m -s /bin/bash -u {uid} {name}; install -D -o {name} -g {name} /dev/null '/opt/a b/{name}'"));
    }
}

#[track_caller]
fn assert_aligned(hosts: &[&Host], expected: &[(&str, u32)]) {
    for (host, (name, uid)) in
        hosts.iter().flat_map(|host| expected.iter().map(move |it| (host, it)))
    {
        let ids = format!(
            "getent passwd {name} | cut -d: -f3,4; stat -c %u:%g /home/{name}/.bashrc '/opt/a b/{name}'"
        );
        assert_eq!(
            host.sh(&ids),
            vec![format!("{uid}:{uid}"); 3].join("\n"),
            "{name} on {}",
            host.name
        );
    }
}

fn differing_uids_are_named_and_aligned(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    add_people(&head, &[("bob", 1001), ("carol", 1002), ("dave", 1003)]);
    add_people(&node, &[("carol", 1001), ("bob", 1002), ("dave", 1004)]);
    node.sh("install -D -o 1002 /dev/null /var/lib/docker/layer");
    lab.config(&[HEAD, "node"], "");
    lab.cluster("plan").succeeded().says("`bob` has uid 1001 on head and 1002 on node");
    lab.config(&[HEAD, "node"], "users: { accounts: { bob: {} } }");
    lab.cluster("plan").exited(2).has_errors(&["node uid-mismatch"]).says("users align");

    let before = [&head, &node].map(|host| host.fingerprint());
    assert_eq!(
        lab.cluster("users audit").succeeded().rows("people", &["name", "uid"]),
        ["bob 1001", "carol 1002", "dave 1003"]
    );
    lab.run("cluster users audit").succeeded().says("SHOULD HAVE");
    lab.run("cluster users align --dry-run").succeeded().says("user dave from 1004 to 1003");
    lab.cluster("users align bob").exited(2).says("align `carol` too");
    node.sh("systemd-run -u busy --uid dave sleep infinity");
    wait_until("dave has a process", || node.test("pgrep -u dave -x sleep"));
    lab.cluster("users align dave").exited(2).has_errors(&["node account-in-use"]).says("`sleep`");
    node.sh("systemctl stop busy");
    assert_eq!([&head, &node].map(|host| host.fingerprint()), before);

    // Each run is killed, on both sides, after some files have changed hands and before the account has.
    let stand_in = "#!/bin/sh\nrm /tmp/let-one-pass 2>/dev/null && exec /usr/sbin/${0##*/} \"$@\"\necho $PPID $$ >/tmp/pids\nmv /tmp/pids /tmp/stuck-pids\nexec sleep 600\n";
    node.write("/usr/local/sbin/usermod", stand_in);
    node.sh("chmod +x /usr/local/sbin/usermod; ln -s usermod /usr/local/sbin/groupmod");
    let mut kills = 0;
    loop {
        let mut run = Output::start(&mut lab.command("exec cluster users align"), "");
        wait_until("it is stuck or done", || {
            node.test("[ -e /tmp/stuck-pids ]") || run.try_wait().unwrap().is_some()
        });
        if run.try_wait().unwrap().is_some() {
            Output::finish(run).succeeded();
            break;
        }
        run.kill().unwrap();
        run.wait().unwrap();
        node.sh("kill -9 $(cat /tmp/stuck-pids); rm /tmp/stuck-pids; touch /tmp/let-one-pass");
        kills += 1;
    }
    assert_eq!(kills, 8);
    node.sh("rm /usr/local/sbin/usermod /usr/local/sbin/groupmod");
    assert_aligned(&[&head, &node], &[("bob", 1001), ("carol", 1002), ("dave", 1003)]);
    assert_eq!(node.sh("stat -c %u /var/lib/docker/layer"), "1002");
    lab.run("cluster users audit").succeeded().says("No ids differ");
    assert!(!lab.up().stdout.contains("uid-mismatch"));
}

/// The gateway's image has no `ubuntu` yet, and the GPU image has it with the ids 1000.
fn a_cloud_node_leaves_the_labs_ids_free(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let campus = Campus::new(lab);
    let [head] = hybrid::hosts(lab, &campus, ["head"]);
    let group = "groups: { cloud: { instance_type: g4dn.xlarge, max: 1, idle_timeout: 1h } }";
    hybrid::write_config(lab, &[HEAD], group, "budget: { monthly: 900 }");
    let edit = |from, to| lab.write("cluster.yaml", &lab.read("cluster.yaml").replace(from, to));
    edit("alice: {}", "lab: {}, ubuntu: {}");
    cloud.cluster("up --yes").says("uid-mismatch").says("the group's image uses that name");

    edit(", ubuntu: {}", "");
    cloud.cluster("up --yes").succeeded();
    let job = "runuser -u lab -- srun -D / -p cloud sh -c 'echo $(id -u) $(id -un) $(id -gn)'";
    assert_eq!(head.sh(job), "1000 lab lab");
    let ids = "echo $(id -u ubuntu):$(id -g ubuntu)";
    for node in ["gateway", "cloud-1"] {
        assert_eq!(cloud.host(node).sh(ids), "64031:64031");
    }
    assert_eq!(
        cloud.host("cloud-1").sh("stat -c %u:%g /opt/dlami /home/ubuntu | uniq"),
        "64031:64031"
    );
}
