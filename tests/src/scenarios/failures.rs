//! Each failure gives one clear error, harms nothing, and is got over by the next run.

use super::{HEAD, end_job, start_job};
use crate::bed::{Host, Lab, Output, wait_until};

scenarios![
    Core wrong_host_key_and_refused_login,
    Core bad_config,
    Core failed_apt,
    Core bad_hosts_hold_nobody_up,
    More rejected_setting_leaves_the_cluster_running,
    More killed_run_is_finished_by_the_next,
    More one_writer_and_a_busy_apt,
    More blocked_port_is_not_success,
    More rollback_removes_only_what_is_new,
];

fn wrong_host_key_and_refused_login(lab: &Lab) {
    let [head, other] = lab.hosts(["head", "other"]);
    lab.config(&[HEAD], "");
    let before = head.fingerprint();

    let known = lab.read(".ssh/known_hosts");
    let wrong = format!("{} {}\n", head.address, other.public_key());
    lab.write(".ssh/known_hosts", &wrong);
    let up = lab.cluster("up --yes --host-key-checking accept-new").exited(1);
    up.has_errors(&["head host-key-changed"]).says("ssh-keygen -f");
    assert_eq!(lab.read(".ssh/known_hosts"), wrong);

    lab.write(".ssh/known_hosts", &known);
    lab.run("CLUSTER_SSH__USER=alice cluster --json up")
        .exited(1)
        .has_errors(&["head login-refused"])
        .says("alice@");
    assert_eq!(head.fingerprint(), before);
    lab.up();
}

fn bad_config(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    let before = head.fingerprint();
    lab.write(
        "cluster.yaml",
        "name: lab\nssh:\n  hosts:\n    - host: head\n      rolse: [controller, compute]\n",
    );
    let expected = "error[unknown-key]: unknown key `rolse`
  --> cluster.yaml:5:7
  |       rolse: [controller, compute]
  |       ^
  help: did you mean `roles`?";
    for command in ["validate", "plan", "up"] {
        assert_eq!(lab.run(&format!("cluster {command}")).exited(2).stderr, expected);
    }
    assert_eq!(lab.cluster("up").exited(2).findings(&["level", "line", "column"]), ["ERROR 5 7"]);
    assert_eq!(head.fingerprint(), before);
}

fn failed_apt(lab: &Lab) {
    let [head] = lab.bare_hosts(["head"]);
    lab.config(&[HEAD], "packages: [make, no-such-package]");
    lab.cluster("up")
        .exited(1)
        .has_errors(&["head step-failed"])
        .says("Unable to locate package no-such-package");
    assert_eq!(head.sh("dpkg --audit"), "");
    assert!(!head.test("[ -e /usr/sbin/policy-rc.d ]"));
    head.install("make");

    lab.config(&[HEAD], "packages: [make]");
    lab.up();
    assert_eq!(head.as_user("srun hostname"), "head");
}

fn bad_hosts_hold_nobody_up(lab: &Lab) {
    let [head, good, no_apt, off] = lab.bare_hosts(["head", "good", "no-apt", "off"]);
    no_apt.sh("sed -i s,/srv/mirror,/srv/gone, /etc/apt/sources.list");
    off.cut_power();
    lab.config(&[HEAD, "good", "no-apt", "off"], "");
    let up =
        lab.cluster("up").exited(1).has_errors(&["no-apt step-failed", "off host-unreachable"]);
    assert_eq!(up.rows("nodes", &["name", "state"]), ["head idle", "good idle"]);
    assert_eq!(head.as_user("srun -N2 hostname | sort"), "good\nhead");

    // A node that is off stays in the cluster, and catches up by itself.
    no_apt.sh("sed -i s,/srv/gone,/srv/mirror, /etc/apt/sources.list");
    good.cut_power();
    lab.config(&[HEAD, "good", "no-apt"], "");
    let up = lab.cluster("up").exited(1).has_errors(&["good host-unreachable"]);
    assert_eq!(up.rows("nodes", &["name"]), ["head", "good", "no-apt"]);
    good.power_on();
    assert_eq!(head.as_user("srun -N3 hostname | sort"), "good\nhead\nno-apt");
    lab.up();
    lab.assert_settled();
}

fn rejected_setting_leaves_the_cluster_running(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    lab.config(&[HEAD], "");
    lab.up();
    let job = start_job(&head, &head);
    let config = head.sh("cat /etc/slurm/slurm.conf");
    lab.config(&[HEAD], "slurm:\n  isolation: none\n  settings: { MaxArrraySize: 5 }");
    lab.cluster("up")
        .exited(1)
        .has_errors(&["head config-rejected"])
        .says("MaxArrraySize")
        .says("slurm.settings");
    assert_eq!(head.sh("cat /etc/slurm/slurm.conf"), config);
    end_job(&head, &head, &job);
    lab.config(&[HEAD], "");
    assert_eq!(lab.up().changes(), [""; 0]);
}

fn killed_run_is_finished_by_the_next(lab: &Lab) {
    let [head, gpu1] = lab.bare_hosts(["head", "gpu1"]);
    let hosts_file = gpu1.sh("cat /etc/hosts");
    lab.config(&[HEAD, "gpu1"], "");
    for step in [
        "creating account",
        "installing packages",
        "creating file /etc/slurm/slurm.conf",
        "gpu1: updating names",
        "verifying",
    ] {
        lab.write("log", "");
        let mut run = Output::start(&mut lab.command("exec cluster up 2>log"), "");
        wait_until(step, || lab.read("log").contains(step) || run.try_wait().unwrap().is_some());
        run.kill().unwrap();
        run.wait().unwrap();
        assert!(!lab.read("log").contains("error["), "{}", lab.read("log"));
    }
    lab.up();
    assert_eq!(head.as_user("srun -N2 hostname | sort"), "gpu1\nhead");
    lab.assert_settled();

    // What a run leaves if it dies between a change and its restart.
    gpu1.sh("mkdir -p /var/lib/cluster/restart; touch /var/lib/cluster/restart/slurmd");
    assert_eq!(lab.up().changes(), ["gpu1 restart service slurmd"]);
    lab.cluster("down --yes").succeeded();
    assert_eq!(gpu1.sh("cat /etc/hosts"), hosts_file);
    assert!(!head.test("[ -e /etc/munge/munge.key ]") && !gpu1.test("[ -e /etc/munge/munge.key ]"));
}

fn one_writer_and_a_busy_apt(lab: &Lab) {
    let [head] = lab.bare_hosts(["head"]);
    lab.config(&[HEAD], "");
    let hook = "touch /tmp/holding; until [ -e /tmp/release ]; do sleep 0.1; done";
    head.sh(&format!(
        "apt-get update -qq; systemd-run apt-get install -y -o 'DPkg::Pre-Invoke::={hook}' make"
    ));
    wait_until("another apt has the lock", || head.test("[ -e /tmp/holding ]"));

    let first = Output::start(&mut lab.command("cluster up 2>log"), "");
    wait_until("the run waits for apt", || lab.read("log").contains("waiting for another apt"));
    lab.cluster("up").exited(1).has_errors(&["head locked"]).says("operator on ");
    let down = lab.cluster("down --yes");
    assert!(!lab.read("log").contains("error["), "{}", lab.read("log"));
    down.exited(1).has_errors(&["head locked"]);
    lab.cluster("plan").succeeded();
    head.sh("touch /tmp/release");
    Output::finish(first).succeeded();
    assert!(head.test("command -v make"));

    // A holder whose connection vanished sends no heartbeat, and is waited for.
    head.sh("systemd-run -u silent flock /run/cluster/cluster.lock sleep infinity");
    wait_until("it has the lock", || !head.test("flock -n /run/cluster/cluster.lock true"));
    let next = Output::start(&mut lab.command("cluster up 2>log"), "");
    wait_until("the run waits for it", || lab.read("log").contains("has stopped responding"));
    head.sh("systemctl stop silent");
    Output::finish(next).succeeded();
}

fn blocked_port_is_not_success(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.install("iptables");
    gpu1.sh("iptables -A INPUT -p tcp --dport 6818 -j REJECT");
    lab.config(&[HEAD, "gpu1"], "");
    lab.cluster("up").exited(1).has_errors(&["gpu1 node-not-ready"]).says("6818");
    wait_until("Slurm has given up on it", || head.test("sinfo -h -n gpu1 -o %t | grep '[*]'"));
    // Nothing is left to change, and yet the node is not taken on trust.
    gpu1.sh("iptables -F");
    lab.run("cluster up").succeeded().says("gpu1: verifying");
    assert_eq!(head.as_user("srun -w gpu1 hostname"), "gpu1");
}

fn rollback_removes_only_what_is_new(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    lab.write("hook.sh", "[ ! -e /var/fail ] || { echo the-reason; exit 1; }");
    let hooks = "hooks: { on_node_configured: hook.sh }";
    let is_clean = |host: &Host| {
        !host.test("[ -e /etc/munge/munge.key ] || [ -e /var/lib/cluster/record.json ]")
    };
    gpu1.sh("touch /var/fail");
    lab.config(&[HEAD, "gpu1"], hooks);
    lab.cluster("up --rollback-on-failure")
        .exited(1)
        .has_errors(&["gpu1 hook-failed"])
        .says("rolled-back");
    assert!(is_clean(&head) && is_clean(&gpu1));
    lab.run("tar -xzOf .local/state/cluster/lab/*.tar.gz cluster-logs/nodes/gpu1/hooks.log")
        .says("hook.sh: the-reason");

    lab.config(&[HEAD], hooks);
    lab.cluster("up --rollback-on-failure").succeeded();
    let job = start_job(&head, &head);
    lab.config(&[HEAD, "gpu1"], hooks);
    lab.cluster("up --rollback-on-failure").exited(1).has_errors(&["gpu1 hook-failed"]);
    assert!(is_clean(&gpu1));
    assert_eq!(head.sh("sinfo -h -o %N"), "head");
    assert_eq!(lab.cluster("status").rows("nodes", &["name"]), ["head"]);
    end_job(&head, &head, &job);
}
