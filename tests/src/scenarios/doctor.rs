//! Each fault is planted, and `doctor` must name it and its host, and nothing else.

use super::HEAD;
use crate::bed::{Gpu, Lab, Output, wait_until};

scenarios![
    More what_only_users_meet_is_named,
    More each_fault_is_named,
    SlowVm a_stale_mount,
];

#[track_caller]
pub(super) fn finds(lab: &Lab, expected: &[&str]) -> Output {
    let doctor = lab.cluster("doctor");
    assert_eq!(doctor.findings(&["host", "code"]), expected, "{doctor}");
    doctor
}

fn each_fault_is_named(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    let cards = [Gpu("RTX 3080", 0), Gpu("RTX 3060", 1)];
    node.set_gpus(&cards);
    node.install("iptables libfaketime");
    lab.config(&[HEAD, "node"], "accounting: {}");
    lab.up();
    let before = [&head, &node].map(|host| host.fingerprint());
    lab.run("cluster doctor").succeeded().says("Nothing is wrong");
    assert_eq!([&head, &node].map(|host| host.fingerprint()), before);

    let late = "printf '#!/bin/sh\\nLD_PRELOAD=%s FAKETIME=-600 exec /usr/bin/date \"$@\"\\n' /usr/lib/*/faketime/libfaketime.so.1 >/usr/local/bin/date; chmod 755 /usr/local/bin/date";
    let small = "sed 's/^MemTotal:.*/MemTotal: 1048576 kB/' /proc/meminfo >/run/meminfo; mount --bind /run/meminfo /proc/meminfo";
    let full =
        "mount -t tmpfs -o size=1m full /var/spool; head -c 2M /dev/zero >/var/spool/x || true";
    let mismatch = "echo 'Failed to initialize NVML: Driver/library version mismatch' >/etc/stand-in-driver-error";
    let docker = "groupadd -r -U alice docker; ln -s /run/systemd/private /run/docker.sock";
    let old_munge = "cp /var/lib/dpkg/status /; sed -i '/^Package: munge$/,/^$/s/^Version:.*/Version: 0.1/' /var/lib/dpkg/status";
    let no_pmix = "cd /usr/lib/*-linux-gnu; mv libpmix.so.2 away";
    // With no cure, `up` must mend it.
    for (host, fault, code, words, cure) in [
        (
            &node,
            "head -c 64 /dev/urandom >/etc/munge/munge.key; systemctl restart munge",
            "munge-key",
            "not the controller's",
            "",
        ),
        (&node, late, "clock-skew", "behind", "rm /usr/local/bin/date"),
        (&node, "usermod -u 700 slurm", "uid-mismatch", "uid 700", ""),
        (&node, "usermod -u 2500 alice", "uid-mismatch", "2500 on node", "usermod -u 2001 alice"),
        (
            &node,
            "iptables -A INPUT -p tcp --dport 6818 -j REJECT",
            "port-blocked",
            "6818",
            "iptables -F",
        ),
        (&node, mismatch, "gpu-driver", "reboot", "rm /etc/stand-in-driver-error"),
        (&node, small, "less-hardware", "of memory", "umount /proc/meminfo"),
        (&node, full, "disk-full", "/var/spool is full", "umount -l /var/spool"),
        (&node, "systemctl stop slurmd", "daemon-stopped", "slurmd is not running", ""),
        (&head, "systemctl stop slurmctld", "daemon-stopped", "slurmctld is not running", ""),
        (&head, "systemctl stop cluster-database", "daemon-stopped", "cluster-database", ""),
        (&head, "echo >>/etc/slurm/gres.conf", "drift", "gres.conf", ""),
        (
            &node,
            "touch /etc/systemd/system/display-manager.service; systemctl stop cluster-no-sleep",
            "may-suspend",
            "mask",
            "systemctl mask sleep.target",
        ),
        (
            &node,
            "touch /etc/slurm/slurm.conf",
            "stray-config",
            "delete",
            "rm /etc/slurm/slurm.conf",
        ),
        (&node, docker, "limits-bypassed", "containers of alice", "groupdel docker"),
        (
            &node,
            no_pmix,
            "mpi-broken",
            "every `srun` fails",
            "cd /usr/lib/*-linux-gnu; mv away libpmix.so.2",
        ),
        (
            &node,
            old_munge,
            "update-waiting",
            "is at version 0.1",
            "mv /status /var/lib/dpkg/status",
        ),
    ] {
        host.sh(fault);
        finds(lab, &[&format!("{} {code}", host.name)]).says(words);
        if cure.is_empty() { drop(lab.up()) } else { drop(host.sh(cure)) }
    }
    finds(lab, &[]);

    node.sh("iptables -A OUTPUT -p tcp --dport 6817 -j REJECT");
    finds(lab, &["head port-blocked"]).exited(2).says("node can't reach its port 6817");
    node.sh("iptables -F");
    node.set_gpus(&cards[..1]);
    finds(lab, &["node gpu-missing"]).says("rtx3060");
    node.set_gpus(&cards);

    for (reason, words) in [
        ("Kill task failed", "cluster node reboot"),
        ("Low RealMemory (reported:1 < 100.00% of configured:2)", "less memory"),
        ("gres/gpu count reported lower than configured (0 < 2)", "other GPUs"),
        ("batch job complete failure", "spool"),
    ] {
        head.sh(&format!("scontrol update NodeName=node State=DRAIN Reason='{reason}'"));
        finds(lab, &["node node-drained"]).exited(2).says(words);
    }
    lab.cluster("node drain node --reason fan").succeeded();
    finds(lab, &["node node-drained"]).succeeded();
    lab.cluster("node resume node").succeeded();

    // Slurm itself drains this one.
    let slurm =
        "slurm:\n  isolation: none\n  settings: { Epilog: /etc/slurm/epilog }\naccounting: {}";
    [&head, &node].iter().for_each(|host| drop(host.sh("printf '#!/bin/sh\\n[ ! -e /var/fail ]\\n' >/etc/slurm/epilog; chmod 755 /etc/slurm/epilog")));
    lab.config(&[HEAD, "node"], slurm);
    lab.up();
    node.sh("touch /var/fail");
    head.as_user("srun -w node true");
    wait_until("it is drained", || head.sh("sinfo -h -n node -o %T") == "drained");
    finds(lab, &["node node-drained"]).says("`Epilog` script failed");
    node.sh("rm /var/fail");
    lab.cluster("node resume node").succeeded();

    node.move_to("10.77.0.99");
    lab.run(&format!("sed -i s/{}/10.77.0.99/ .ssh/config .ssh/known_hosts", node.address))
        .succeeded();
    finds(lab, &["node address-changed"]).says("now has 10.77.0.99");
    lab.up();
    finds(lab, &[]);
    node.cut_power();
    finds(lab, &["node host-unreachable"]).exited(2);
}

fn what_only_users_meet_is_named(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0)]);
    lab.config(&[HEAD], "users: { accounts: { bob: {} } }");
    lab.up();
    finds(lab, &[]);
    let logind = "systemctl kill --kill-whom=main --signal=HUP systemd-logind";
    let remove_ipc = format!(
        "printf '[Login]\\nRemoveIPC=yes\\n' >/etc/systemd/logind.conf.d/site.conf; {logind}"
    );
    let keep_ipc = format!("rm /etc/systemd/logind.conf.d/site.conf; {logind}");
    let (noexec, exec) = ("mount --bind -o noexec /var/spool /var/spool", "umount -l /var/spool");
    // With words for it, `up` must not take the node for proven either.
    for (fault, code, words, of_up, cure) in [
        ("chmod 755 /tmp", "user-blocked", "write in /tmp", "", "chmod 1777 /tmp"),
        ("chmod 755 /dev/shm", "user-blocked", "write in /dev/shm", "", "chmod 1777 /dev/shm"),
        (
            "chmod 600 /dev/nvidia0",
            "user-blocked",
            "/dev/nvidia0",
            "can't use its GPU",
            "chmod 666 /dev/nvidia0",
        ),
        (
            "chmod 700 /usr/bin/nvidia-smi",
            "user-blocked",
            "list its GPUs",
            "",
            "chmod 755 /usr/bin/nvidia-smi",
        ),
        (noexec, "user-blocked", "noexec", "batch job does not run", exec),
        ("chown root /home/bob", "user-blocked", "`bob` can't write", "", "chown bob /home/bob"),
        (
            "echo required absent.so >/etc/slurm/plugstack.conf.d/a.conf",
            "user-blocked",
            "absent.so",
            "",
            "rm /etc/slurm/plugstack.conf.d/a.conf",
        ),
        (
            "mount -t tmpfs -o size=64m,mode=1777 small /dev/shm",
            "low-limit",
            "64 MiB",
            "",
            "umount /dev/shm",
        ),
        (&remove_ipc, "shared-memory-removed", "RemoveIPC", "", &keep_ipc),
    ] {
        head.sh(fault);
        finds(lab, &[&format!("head {code}")]).says(words);
        if !of_up.is_empty() {
            head.sh("touch /var/lib/cluster/restart/slurmd");
            lab.cluster("up").exited(1).has_errors(&["head node-not-ready"]).says(of_up);
        }
        head.sh(cure);
    }
    lab.up();
    finds(lab, &[]);
}

fn a_stale_mount(lab: &Lab) {
    let [head, node] = lab.vms(["head", "node"]);
    lab.config(&[HEAD, "node"], "slurm:\n  isolation: cgroup\nstorage: { /shared: {} }");
    lab.up();
    finds(lab, &[]);
    // As a server that was set up anew exports it: under another id.
    head.sh("exportfs -ua; touch /shared/new; exportfs -i -o rw,fsid=77 node:/shared; exportfs -f");
    wait_until("it is stale", || node.sh("touch /shared/x 2>&1 || true").contains("Stale"));
    finds(lab, &["node mount-broken"]).says("/shared is stale");
    assert!(lab.up().changes().contains(&"node mount /shared".into()));
    node.sh("[ -e /shared/new ]");
    finds(lab, &[]);
}
