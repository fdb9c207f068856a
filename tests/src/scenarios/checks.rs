//! What is found before any change.

use super::HEAD;
use crate::bed::{Distro, Gpu, Lab};

scenarios![
    More all_are_reported_at_once,
    More ids_of_later_hosts,
    More other_clusters_are_left_alone,
    More gpus_never_shrink_in_silence,
    Mixed slurm_versions,
];

fn all_are_reported_at_once(lab: &Lab) {
    let hosts = lab.bare_hosts(["head", "off", "no-sudo", "old", "late", "taken", "broken"]);
    let [_, off, no_sudo, old, late, taken, broken] = &hosts;
    off.cut_power();
    no_sudo.sh("rm /usr/bin/sudo");
    old.sh("rm /etc/os-release; printf 'PRETTY_NAME=\"Ubuntu 22.04\"\\nVERSION_CODENAME=jammy\\n' >/etc/os-release");
    late.install("libfaketime");
    // For `date` alone, since Ubuntu's sshd dies of the library.
    let library = late.sh("ls /usr/lib/*/faketime/libfaketime.so.1");
    let date = format!("#!/bin/sh\nLD_PRELOAD={library} FAKETIME=-600 exec /usr/bin/date \"$@\"\n");
    late.write("/usr/local/bin/date", &date);
    late.sh("chmod 755 /usr/local/bin/date");
    taken.sh("useradd -u 3000 bob");
    broken.set_gpus(&[Gpu("RTX 3080", 0)]);
    broken.write(
        "/etc/stand-in-driver-error",
        "Failed to initialize NVML: Driver/library version mismatch\n",
    );
    let entries = [
        "head, roles: [controller, compute]",
        "off",
        "no-sudo",
        "old, roles: login",
        "late, roles: login",
        "taken, roles: login",
        "broken",
    ];
    lab.config(&entries, "slurm:\n  isolation: cgroup\nids: { slurm: 3000 }");

    let fingerprints = || {
        hosts
            .iter()
            .filter(|host| host.name != "off")
            .map(|host| host.fingerprint())
            .collect::<Vec<_>>()
    };
    let before = fingerprints();
    for command in ["plan", "up"] {
        let expected = [
            "head no-cgroup-v2",
            "off host-unreachable",
            "no-sudo no-sudo",
            "old unsupported-os",
            "late clock-skew",
            "taken id-collision",
            "broken gpu-driver",
            "broken no-cgroup-v2",
        ];
        let run = lab.cluster(command).exited(1).has_errors(&expected);
        run.says("slurm.isolation: none")
            .says("the user `bob`")
            .says("behind the controller")
            .says("`cluster node reboot`: the driver");
    }
    assert_eq!(fingerprints(), before);

    lab.config(&[HEAD, "old"], "");
    lab.cluster("plan").exited(2);
    lab.cluster("plan --suppress unsupported-os").succeeded();
    lab.cluster("plan --suppress unsupported-os --validation-failure-level INFO").exited(2);
}

fn ids_of_later_hosts(lab: &Lab) {
    let [head, munge_taken, slurm_taken] = lab.bare_hosts(["head", "munge-taken", "slurm-taken"]);
    lab.config(&[HEAD], "ids: { munge: 777 }");
    lab.up();
    munge_taken.sh("useradd -r -u 777 stranger");
    slurm_taken.sh("useradd -u 64030 stranger");
    let untouched = slurm_taken.fingerprint();

    lab.config(&[HEAD, "munge-taken", "slurm-taken"], "");
    let up = lab.cluster("up").exited(1).has_errors(&["slurm-taken id-collision"]);
    assert!(
        up.findings(&["level", "host", "code"])
            .contains(&"WARNING munge-taken id-collision".into())
    );
    assert_eq!(head.as_user("srun -N2 hostname | sort"), "head\nmunge-taken");
    assert_eq!(
        (head.sh("id -u munge"), munge_taken.sh("id -u stranger")),
        ("777".into(), "777".into())
    );
    assert_eq!(slurm_taken.fingerprint(), untouched);

    lab.config(&[HEAD, "munge-taken"], "");
    lab.assert_settled();
    lab.config(&[HEAD, "munge-taken"], "ids: { munge: 778 }");
    lab.cluster("up").exited(2).has_errors(&["refused-change"]);
}

fn other_clusters_are_left_alone(lab: &Lab) {
    let [head, theirs, by_hand] = lab.bare_hosts(["head", "theirs", "by-hand"]);
    lab.config(&["theirs, roles: [controller, compute]"], "");
    lab.up();
    by_hand.write("/etc/slurm/slurm.conf", "ClusterName=old\n");
    // An existing key on the controller becomes the cluster's.
    head.install("munge");
    let key = head.sh("sha256sum /etc/munge/munge.key");
    let before = (theirs.fingerprint(), by_hand.fingerprint());

    lab.config(&[HEAD, "theirs", "by-hand"], "");
    lab.cluster("down --yes").exited(2).has_errors(&["theirs foreign-cluster"]);
    lab.cluster("up").exited(1).has_errors(&["theirs foreign-cluster", "by-hand existing-slurm"]);
    assert_eq!(head.sh("sha256sum /etc/munge/munge.key"), key);

    lab.run("sed 's/^name: lab/name: other/' cluster.yaml >other.yaml").succeeded();
    lab.cluster("up -c other.yaml").exited(2).says("refused-change");
    lab.cluster("down --yes -c other.yaml").exited(2).has_errors(&["head foreign-cluster"]);
    head.sh("cp /var/lib/cluster/record.json /root; sed -i 's/\"format\": [0-9]*/\"format\": 99/' /var/lib/cluster/record.json");
    lab.cluster("status").exited(1).has_errors(&["head newer-format"]);
    head.sh("cp /root/record.json /var/lib/cluster");

    lab.cluster("down --yes").exited(1).has_errors(&["theirs foreign-cluster"]);
    assert_eq!(head.sh("sha256sum /etc/munge/munge.key"), key);
    assert_eq!((theirs.fingerprint(), by_hand.fingerprint()), before);
    assert_eq!(theirs.as_user("srun hostname"), "theirs");
}

fn gpus_never_shrink_in_silence(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    lab.config(&[HEAD, "gpu1"], "");
    lab.up();
    let gpus = || lab.cluster("status").rows("nodes", &["gpus"]);

    // Neither a process name nor a failed card spoils the report on the other cards.
    gpu1.sh("printf 'a\\033[2J & <b' >/etc/stand-in-process");
    lab.assert_settled();
    gpu1.sh("echo 01 >/etc/stand-in-lost-gpu");
    let only_first = "driver for the card at 0000:01:00.0\"";
    lab.cluster("up")
        .exited(1)
        .has_errors(&["gpu1 gpu-driver"])
        .says(only_first)
        .says("Unknown Error");
    lab.config(&[HEAD, "gpu1, gpus: { exclude: ['0000:01:00.0'] }"], "");
    lab.up();
    assert_eq!(gpus(), ["0", "1"]);
    lab.config(&[HEAD, "gpu1"], "");
    gpu1.sh("rm /etc/stand-in-lost-gpu");
    lab.up();

    // The driver loses a card, and then the bus does.
    gpu1.sh("sed -i 2d /etc/stand-in-gpus");
    lab.cluster("up").exited(1).has_errors(&["gpu1 gpu-driver"]).says("0000:02:00.0");
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    lab.cluster("up").exited(1).has_errors(&["gpu1 gpu-missing"]).says("GPU-stand-in-02");
    assert_eq!(gpus(), ["0", "2"]);

    lab.config(&[HEAD, "gpu1, gpus: { exclude: [GPU-stand-in-02] }"], "");
    lab.up();
    assert_eq!(gpus(), ["0", "1"]);
    assert_eq!(head.as_user("srun --gres=gpu:1 hostname"), "gpu1");

    gpu1.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3060", 1)]);
    lab.config(&[HEAD, "gpu1"], "");
    lab.up();
    assert_eq!(head.as_user("srun --gres=gpu:rtx3060:1 printenv CUDA_VISIBLE_DEVICES"), "1");
}

fn slurm_versions(lab: &Lab) {
    let [_new] = lab.bare_hosts(["new"]);
    let _old = lab.host_running("old", Distro::Debian12);
    lab.config(&["new, roles: [controller, compute]", "old"], "");
    lab.cluster("plan")
        .exited(2)
        .has_errors(&["old slurm-version"])
        .says("22.05 can't talk to the controller's 24.11");
    lab.config(&["old, roles: [controller, compute]", "new"], "");
    lab.cluster("plan").exited(2).has_errors(&["new slurm-version"]);
}
