//! Reboots and upgrades beside other people's work.

use std::process::Child;

use super::{
    HEAD,
    account::config,
    await_completion, end_job,
    health::{check, log_kernel_line, state},
    start_job, start_waiting,
};
use crate::bed::{Cloud, Gpu, Host, Lab, Machines, Output, Terminal, wait_until};

scenarios![
    More nothing_reboots_under_work_that_came_later,
    Core a_node_in_use_neither_sleeps_nor_reboots_unasked,
    More a_question_covers_only_the_jobs_that_it_named,
    Slow a_long_backup_is_not_taken_for_a_dead_controller,
];

/// Waits until `run`, which writes to the file `log`, has said `words`.
#[track_caller]
fn await_words(lab: &Lab, run: &mut Child, words: &str) {
    wait_until(words, || {
        assert!(run.try_wait().unwrap().is_none(), "it ended:\n{}", lab.read("log"));
        lab.read("log").contains(words)
    });
}

fn start(lab: &Lab, arguments: &str) -> Child {
    lab.write("log", "");
    Output::start(&mut lab.command(&format!("exec cluster --json {arguments} 2>log")), "")
}

/// Has apt install a package whose script runs until /run/installed exists.
fn start_apt(host: &Host, version: &str) {
    host.publish(
        "slow",
        version,
        "touch /run/installing; until [ -e /run/installed ]; do sleep 0.1; done",
    );
    host.sh("apt-get update -qq; systemd-run -q apt-get install -qq slow");
    wait_until("apt is at work", || host.test("[ -e /run/installing ]"));
}

fn nothing_reboots_under_work_that_came_later(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    lab.config(&[HEAD, "node"], "");
    lab.up();
    let postinst =
        "touch /run/upgrading /run/reboot-required; until [ -e /run/upgraded ]; do sleep 0.1; done";
    node.publish("tool", "1", "true");
    node.install("tool");
    node.publish("tool", "2", postinst);

    let mut upgrading = start(lab, "node upgrade node");
    wait_until("apt is at work", || node.test("[ -e /run/upgrading ]"));
    for command in ["node resume --all", "node reboot node"] {
        lab.cluster(command).exited(1).has_errors(&["locked"]).says("`cluster node upgrade` of");
    }
    assert!(state(&head, "node").starts_with("drain"));
    // Slurm's own command can't be refused.
    head.sh("scontrol update NodeName=node State=RESUME");
    let job = start_job(&head, &node);
    node.sh("touch /run/upgraded");
    await_words(lab, &mut upgrading, "waiting for 1 job on node");
    assert!(state(&head, "node").starts_with("drng"));
    node.sh("touch /var/tmp/finish");
    node.see_through_reboot();
    assert_eq!(Output::finish(upgrading).succeeded().rows("nodes", &["state"]), ["idle"]);
    await_completion(&head, &job);

    // A run that has died keeps nobody from resuming its nodes.
    start_apt(&node, "1");
    let mut rebooting = start(lab, "node reboot node");
    await_words(lab, &mut rebooting, "waiting for apt or dpkg");
    rebooting.kill().unwrap();
    rebooting.wait().unwrap();
    wait_until("the resume works", || lab.cluster("node resume node").status == Some(0));

    node.sh("systemd-run -q -u editor systemd-inhibit --what=shutdown --who=editor --why=Unsaved sleep infinity");
    let mut rebooting = start(lab, "node reboot node");
    await_words(lab, &mut rebooting, "waiting for apt or dpkg");
    node.sh("touch /run/installed");
    await_words(lab, &mut rebooting, "waiting for editor");
    node.sh("systemctl stop editor");
    node.see_through_reboot();
    assert_eq!(Output::finish(rebooting).succeeded().rows("nodes", &["state"]), ["idle"]);
    assert_eq!(node.sh("dpkg --audit; dpkg-query -W -f '${db:Status-Status}' slow"), "installed");

    // A refusal that no look beforehand can show.
    node.sh("systemctl mask --runtime reboot.target");
    let refused = lab.cluster("node reboot node").exited(1).says("systemd refused the reboot");
    assert_eq!(refused.changes(), [""; 0]);
}

fn a_node_in_use_neither_sleeps_nor_reboots_unasked(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    node.set_gpus(&[Gpu("RTX 3080", 0)]);
    node.sh("touch /etc/systemd/system/display-manager.service");
    let people =
        format!("users: {{ accounts: {{ ada: {{ ssh_keys: '{}' }} }} }}", lab.make_key("ada"));
    lab.config(&[HEAD, "node"], &people);
    assert!(!lab.up().stdout.contains("may-suspend"));

    let blocks_sleep = || node.test("systemd-inhibit --list | grep '^slurmd .* sleep.* block'");
    wait_until("it may not sleep", blocks_sleep);
    node.sh("systemctl stop slurmd");
    wait_until("it may sleep", || !blocks_sleep());
    node.sh("systemctl start slurmd");
    wait_until("it may not sleep", blocks_sleep);

    let after_action = |from: &str, to: &str| {
        let text = format!("154, GPU recovery action changed from {from} to {to}");
        log_kernel_line(&node, &format!("NVRM: Xid (PCI:0000:01:00): {text}"));
        check(&node);
        state(&head, "node")
    };
    let none = "0x0 (None)";
    for action in ["0x1 (GPU Reset Required)", "0x2 (Node Reboot Required)"] {
        let words = &action[5..action.len() - 1];
        assert!(after_action(none, action).starts_with(&format!(
            "drain health: the driver has flagged GPU 0 (Xid 154: {words})"
        )));
        assert_eq!(after_action(action, none), "idle");
    }

    lab.log_in("ada", "node", "setsid sleep infinity >/dev/null 2>&1 </dev/null &").succeeded();
    lab.write("hook.sh", "[ $(hostname) = head ] || touch /run/cluster/reboot");
    lab.config(&[HEAD, "node"], &format!("{people}\nhooks: {{ on_node_start: hook.sh }}"));
    let refused = lab.cluster("up");
    assert!(refused.status != Some(0), "{refused}");
    refused.has_errors(&["confirmation-needed"]).says("logs ada out of node by rebooting it");
    lab.cluster("plan").succeeded().says("logs ada out of node");
    let up = start(lab, "up --yes");
    node.see_through_reboot();
    assert_eq!(
        Output::finish(up).succeeded().rows("losses", &["message"]),
        ["logs ada out of node by rebooting it"]
    );
}

fn a_question_covers_only_the_jobs_that_it_named(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    lab.config(&[HEAD, "node"], "");
    lab.up();

    // A job is queued for the node while `up` waits to remove it.
    let running = start_job(&head, &node);
    lab.config(&[HEAD], "");
    let up = start_waiting(lab, |it| lab.command(it), "up");
    lab.cluster("node resume node").exited(1).has_errors(&["locked"]);
    let queued = head.as_user("sbatch --parsable --hold -w node --wrap true");
    end_job(&head, &node, &running);
    Output::finish(up)
        .has_errors(&["confirmation-needed"])
        .says(&format!("also ends 1 job ({queued} of alice)"));
    head.sh(&format!("scancel {queued}"));

    // A job starts while the question of `down` stands.
    let down = Terminal::run(lab, "cluster down");
    down.wait_for("Go on?");
    let job = start_job(&head, &head);
    down.type_line("y");
    down.wait_for(&format!("also ends 1 job ({job} of alice)"));
    down.type_line("n");
    down.wait_for("stopped, as you asked");
    end_job(&head, &head, &job);
}

fn a_long_backup_is_not_taken_for_a_dead_controller(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let group = |count: u8| format!("job: {{ instance_type: m7i-flex.large, count: {count} }}");
    config(lab, &[], &group(2), "");
    cloud.cluster("up").succeeded();
    let (head, node) = (cloud.host("controller"), cloud.host("job-2"));
    let job = start_job(&head, &node);

    // It holds the lock for longer than any other question to a host may take.
    let backup =
        "echo 'the scheduled backup' >/run/cluster/cluster.lock; touch /run/began; sleep 135";
    head.sh(&format!("systemd-run -q flock /run/cluster/cluster.lock sh -c \"{backup}\""));
    wait_until("the backup runs", || head.test("[ -e /run/began ]"));
    config(lab, &[], &group(1), "");
    let up = start_waiting(lab, |it| cloud.command(it), "up --yes");
    node.sh("touch /var/tmp/finish");
    Output::finish(up).succeeded();
    await_completion(&head, &job);
}
