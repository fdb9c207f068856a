//! Snapshots whose store is full, off, reinstalled or damaged, and runs that are killed.

use super::snapshots::{PEOPLE, STORE, describe_homes, fill_homes, run_as, take};
use crate::bed::{Host, Lab, wait_until};

scenarios![
    More a_target_that_is_full_off_or_reinstalled,
    More a_kill_at_each_step_costs_no_snapshot,
];

const HOSTS: [&str; 2] = ["head, roles: controller", "node"];

fn problems(lab: &Lab) -> Vec<String> {
    let status = lab.cluster("status").succeeded().json();
    let problems = status["snapshots"]["problems"].as_array().unwrap().iter();
    problems.map(|it| it["kind"].as_str().unwrap().into()).collect()
}

/// As if the timer's next tick were a week later.
fn run_upkeep(head: &Host) -> bool {
    head.test("sed -i '/^thinned /d; /^checked /d' /var/lib/cluster/snapshots/report; systemctl start cluster-snapshots")
}

fn a_target_that_is_full_off_or_reinstalled(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    // Nothing listens there, so the alerts wait in their queue.
    let more = format!("{PEOPLE}\nalerts: {{ webhook: 'http://127.0.0.1:9/' }}");
    lab.config(&HOSTS, &more);
    lab.up();
    let await_alert = |text: &str| {
        wait_until(&format!("the admins are told `{text}`"), || {
            head.test(&format!(
                "systemctl start cluster-mail; grep -rq \"{text}\" /run/cluster-mail/chat"
            ))
        });
    };
    let stores = "/data/snapshots";
    node.sh("mkdir /data; mount -t tmpfs -o size=90M,mode=755 none /data
        mv /var/lib/cluster-backups/snapshots /data/snapshots; ln -s /data/snapshots /var/lib/cluster-backups/snapshots");
    lab.assert_settled();
    let used_mib = || node.sh(&format!("du -sm {stores} | cut -f1")).parse::<u32>().unwrap();
    fill_homes(&head);
    take(lab);

    // One person's flood costs only their own snapshots, and stops at a third of the disk.
    run_as(&head, "bob", "for i in 1 2 3 4; do head -c 15M /dev/urandom >flood$i; done")
        .succeeded();
    run_as(&head, "ada", "echo new >since").succeeded();
    node.sh(&format!("systemd-run --quiet sh -c 'while du -sm {stores} | cut -f1 >>/var/tmp/sizes; do sleep 0.05; done'"));
    take(lab).says("lacks /home/bob");
    let most: u32 = node.sh("sort -n /var/tmp/sizes | tail -n 1").parse().unwrap();
    assert!(most <= 30 && used_mib() < 8, "{most}, then {}", used_mib());
    run_as(&head, "ada", "cluster snapshots get since --to got").succeeded();
    run_as(&head, "bob", "cluster snapshots get diary --to got; cluster snapshots list --left-out")
        .succeeded()
        .says("too much for the room");
    lab.cluster("doctor").says("out of room on node");
    lab.run("cluster metrics").says("cluster_snapshot_problem{kind=\"full\"} 1");
    await_alert("out of room on node");
    // Others fill the disk.
    node.sh(&format!("fallocate -l 80M {stores}/../other"));
    lab.cluster("snapshots take").exited(1).says("out of room on node");
    node.sh(&format!("rm {stores}/../other"));
    run_as(&head, "bob", "rm flood*").succeeded();
    take(lab);
    assert_eq!(problems(lab), [""; 0]);

    // The store thins itself out by its own clock, and is read back.
    take(lab);
    take(lab);
    assert!(run_upkeep(&head));
    assert_eq!(
        node.sh(&format!(
            "ls {STORE}/repository/snapshots | wc -l; ls {STORE} | grep -c prune || true"
        )),
        "4\n0"
    );
    let largest = node.sh(&format!("ls -S {STORE}/repository/data/*/* | head -n 1"));
    node.sh(&format!(
        "cp -a {largest} /var/tmp/pack; echo rot | dd of={largest} bs=1 seek=9999 conv=notrunc"
    ));
    assert!(!run_upkeep(&head));
    assert_eq!(problems(lab), ["damaged"]);
    node.sh(&format!("cp -a /var/tmp/pack {largest}"));
    assert!(run_upkeep(&head));
    head.sh("sed -i 's/^taken .*/taken 1000/' /var/lib/cluster/snapshots/report");
    lab.config(&HOSTS, &format!("{more}\nsnapshots: {{ every: 1s }}"));
    node.cut_power();
    lab.cluster("up").exited(1);
    lab.cluster("snapshots take").exited(1).says("store on node can't be reached");
    assert_eq!(problems(lab), ["failed", "old"]);
    await_alert("no snapshot of the homes has been taken");
    run_as(&head, "ada", "cluster snapshots get since")
        .exited(1)
        .says("node, which stores them, is off");

    // It comes back blank, with another host key.
    head.sh("systemctl stop cluster-snapshots.timer cluster-snapshots");
    node.power_on();
    node.sh("systemctl disable --now slurmd; userdel cluster-backup
        rm -r /var/lib/cluster /var/lib/cluster-backups /var/cache/cluster-written /etc/munge/munge.key /etc/slurm/* /etc/ssh/ssh_host_*
        ssh-keygen -A; systemctl restart ssh");
    lab.append(".ssh/known_hosts", &format!("{} {}\n", node.address, node.public_key()));
    lab.config(&HOSTS, &more);
    lab.up();
    take(lab);
    assert_eq!(problems(lab), ["lost"]);
    run_as(&head, "ada", "cluster snapshots get since --to again").succeeded();
}

fn a_kill_at_each_step_costs_no_snapshot(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    lab.config(&HOSTS, PEOPLE);
    lab.up();
    fill_homes(&head);
    for host in [&head, &node] {
        host.write(
            "/usr/local/sbin/kill-at-new-step",
            include_str!("../../shell/kill-at-new-step.sh"),
        );
        host.sh("cd /usr/local/sbin; chmod 755 kill-at-new-step
            for name in mv rm ln sync mkdir restic rclone; do ln -s kill-at-new-step $name; done");
    }
    let steps = || {
        [&head, &node]
            .map(|it| it.sh("wc -l </var/tmp/steps").parse::<usize>().unwrap())
            .iter()
            .sum::<usize>()
    };
    // Each try is killed at the first step that none has been killed at. It ends when a try is left alone.
    let until_unharmed = |attempt: &dyn Fn() -> bool| {
        for host in [&head, &node] {
            host.sh("install -m 666 /dev/null /var/tmp/steps");
        }
        loop {
            let before = steps();
            assert!(before < 200, "the steps never end");
            let has_succeeded = attempt();
            if steps() == before {
                assert!(
                    has_succeeded,
                    "{}",
                    head.sh("journalctl -n 30 -u cluster-snapshots; cat /var/tmp/steps")
                );
                assert!(before > 4);
                break;
            }
        }
        for host in [&head, &node] {
            host.sh("/usr/bin/rm /var/tmp/steps");
        }
    };
    until_unharmed(&|| lab.cluster("snapshots take").status == Some(0));
    let homes = describe_homes(&head, "/home/ada /home/bob");
    run_as(&head, "bob", "cluster snapshots get diary --to /var/tmp/diary").succeeded();
    until_unharmed(&|| run_upkeep(&head));
    assert_eq!(problems(lab), [""; 0]);

    // The target loses its power, and with it the end of what it had been sent.
    node.sh(&format!(
        "cd {STORE}; find repository -type f -print0 | sort -z >before; echo half >repository/index/$(echo | sha256sum | cut -c -64)"
    ));
    take(lab);
    assert!(run_upkeep(&head));

    head.sh("rm -r /home/ada /home/bob /home/.cluster-snapshots /var/lib/cluster/snapshots");
    lab.cluster("snapshots take").exited(1).says("lacks their key");
    until_unharmed(&|| lab.cluster("snapshots restore").status == Some(0));
    assert_eq!(describe_homes(&head, "/home/ada /home/bob"), homes);
    assert_eq!(problems(lab), [""; 0]);
    assert_eq!(head.sh("stat -c '%U %a' /home"), "root 755");
    assert_eq!(head.sh("ls -A /home | grep restor | cut -c -9"), "restored-");
    take(lab);
}
