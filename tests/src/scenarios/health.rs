//! A node's own checks, and its samples of who uses each card.

use std::time::{Duration, Instant};

use super::{HEAD, end_job, start_job, start_waiting};
use crate::bed::{Gpu, Host, Lab, Output, Root, wait_until};

scenarios![
    Core a_node_drains_and_resumes_itself,
    More a_hung_driver_piles_nothing_up,
    Core status_shows_who_really_uses_a_card,
    More a_reboot_spares_an_interactive_job,
    SlowVm sessions_shares_and_the_kernel_log,
];

const MISMATCH: &str = "Failed to initialize NVML: Driver/library version mismatch\n";

/// With its reason. Slurm can keep that of a node which is back in service, and marks it as silent for a moment.
pub(super) fn state(head: &Root, name: &str) -> String {
    let state = head.sh(&format!("sinfo -h -N -o '%N %t %E' | sed -n 's/^{name} //p'"));
    let in_service = ["idle", "mix"].into_iter().find(|it| state.starts_with(it));
    in_service.map_or_else(|| state.replacen("* ", " ", 1), String::from)
}

/// As the timer would, but now. The first start may only join a pass that began earlier.
pub(super) fn check(node: &Root) {
    node.sh("systemctl start cluster-health; systemctl start cluster-health");
}

fn log_xid(node: &Host, bus: &str, code: u8) {
    log_kernel_line(node, &format!("NVRM: Xid (PCI:0000:{bus}:00): {code}, pid=1, name=python"));
}

/// A container has no kernel log, so a stand-in for journalctl has each line once.
pub(super) fn log_kernel_line(node: &Host, line: &str) {
    node.write("/usr/local/bin/journalctl", "#!/bin/sh\ncase $* in *--dmesg*) cat /run/kernel-log && rm /run/kernel-log ;; *) exec /usr/bin/journalctl \"$@\" ;; esac 2>/dev/null\n");
    node.sh(&format!(
        "chmod +x /usr/local/bin/journalctl; echo '17.5 gpu1 kernel: {line}' >/run/line; mv /run/line /run/kernel-log"
    ));
}

fn a_node_drains_and_resumes_itself(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("GT 1030", 0), Gpu("RTX 3080", 1), Gpu("RTX 3080", 2)]);
    lab.write("own.sh", "#!/bin/sh\ntouch /run/own-check-ran\n");
    let config = |more: &str| {
        let own = "slurm:\n  isolation: none\n  settings: { HealthCheckProgram: /etc/own.sh, HealthCheckInterval: 5 }\nfiles: { /etc/own.sh: { source: own.sh, mode: 755 } }";
        lab.config(
            &["head, roles: controller", "gpu1, gpus: { exclude: [0] }"],
            &format!("{own}\n{more}"),
        );
    };
    config("");
    lab.up();
    let after = |change: &str| {
        gpu1.sh(change);
        check(&gpu1);
        state(&head, "gpu1")
    };

    // By the timer alone, and beside a job.
    let (job, began) = (start_job(&head, &gpu1), Instant::now());
    gpu1.write("/etc/stand-in-driver-error", MISMATCH);
    wait_until("it has drained itself", || state(&head, "gpu1").contains("version mismatch"));
    assert!(began.elapsed() < Duration::from_secs(120));
    lab.run("cluster status")
        .succeeded()
        .says("it has drained itself")
        .says("cluster node reboot gpu1");
    end_job(&head, &gpu1, &job);
    assert_eq!(after("rm /etc/stand-in-driver-error"), "idle");
    assert_eq!(lab.cluster("status").rows("nodes", &["reason"]), ["", ""]);
    gpu1.sh("[ -e /run/own-check-ran ]");

    assert_eq!(after("echo 01 >/etc/stand-in-lost-gpu"), "idle");
    assert!(after("echo 03 >/etc/stand-in-lost-gpu").starts_with("drain health: GPU 2 is missing"));
    lab.cluster("node drain gpu1 --reason fans").succeeded();
    assert!(
        after("true").ends_with(": fans") && after("rm /etc/stand-in-lost-gpu").ends_with(": fans")
    );
    lab.cluster("node resume gpu1").succeeded();

    let leave = |mib: u32| format!("mount -o remount,size={mib}M /var/tmp");
    gpu1.sh("mount -t tmpfs -o size=1G,mode=1777 small /var/tmp");
    assert_eq!(after(&leave(300)), "idle");
    assert_eq!(after(&leave(200)), "drain health: the disk of /var/tmp is nearly full");
    wait_until("Slurm has heard from it", || !head.sh("sinfo -h -o %t").contains('*'));
    lab.cluster("doctor").exited(2).has_errors(&["gpu1 unhealthy"]);
    lab.up().says("it has drained itself");
    assert!(lab.up().says("it has drained itself").changes().is_empty());
    assert!(after(&leave(300)).starts_with("drain"));
    assert_eq!(
        after("mount -o remount,ro,size=1G /var/tmp"),
        "drain health: the disk of /var/tmp is read-only"
    );
    gpu1.sh("mount -o remount,rw,size=200M /var/tmp");
    config("health: false");
    assert_eq!(lab.up().rows("nodes", &["state"]), ["up", "idle"]);
    assert_eq!(after("true"), "idle");
    gpu1.sh("mount -o remount,size=1G /var/tmp");
    config("");
    lab.up();

    for (bus, code) in [("02", 13), ("02", 31), ("01", 79)] {
        log_xid(&gpu1, bus, code);
        assert_eq!(after("true"), "idle");
    }
    log_xid(&gpu1, "03", 46);
    assert!(after("true").contains("GPU 2 has had a hardware error (Xid 46)"));
    lab.cluster("node resume gpu1").succeeded();
    assert_eq!(after("true"), "idle");
    log_xid(&gpu1, "02", 79);
    assert_eq!(
        after("true"),
        "drain health: GPU 1 has had a hardware error (Xid 79), and needs a reboot"
    );
    let rebooting = Output::start(&mut lab.command("cluster --json node reboot gpu1"), "");
    gpu1.see_through_reboot();
    assert_eq!(Output::finish(rebooting).succeeded().rows("nodes", &["state"]), ["idle"]);

    let seconds = gpu1.sh("systemctl stop cluster-health.timer cluster-health; bash -c 'TIMEFORMAT=\"%U %S\"; time /usr/local/sbin/cluster-health' 2>&1");
    println!("A health pass takes these seconds of user and system time: {seconds}");
    assert!(
        seconds.split(' ').map(|it| it.parse::<f32>().unwrap()).sum::<f32>() < 0.2,
        "{seconds}"
    );
}

fn a_hung_driver_piles_nothing_up(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0)]);
    lab.config(&[HEAD], "");
    lab.up();
    let began = Instant::now();
    head.write("/etc/stand-in-hang", "");
    wait_until("it has drained itself", || {
        state(&head, "head") == "drain health: nvidia-smi does not answer"
    });
    assert!(began.elapsed() < Duration::from_secs(120));
    assert!(head.sh("pgrep -fc 'stand-in-[h]ang' || true").parse::<u8>().unwrap() <= 2);
    head.sh("rm /etc/stand-in-hang");
    check(&head);
    assert_eq!(state(&head, "head"), "idle");
}

fn status_shows_who_really_uses_a_card(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    lab.config(&[HEAD, "gpu1"], "");
    lab.up();
    let job = head.as_user(
        "sbatch --parsable --gres=gpu:1 -o /dev/null --wrap 'echo $$ >/var/tmp/pid; exec sleep 600'",
    );
    wait_until("the job runs", || gpu1.test("[ -s /var/tmp/pid ]"));
    let stray =
        gpu1.as_user("cp /bin/sleep 'a,b c=d'; setsid './a,b c=d' 600 >/dev/null 2>&1 & echo $!");
    gpu1.sh(&format!(
        "printf '01 87 9000\\n02 40 512\\n' >/etc/stand-in-use
        printf '%s, GPU-stand-in-01, 9000\\n{stray}, GPU-stand-in-02, 512\\n' $(cat /var/tmp/pid) >/etc/stand-in-apps"
    ));
    let cards = || {
        check(&gpu1);
        lab.cluster("status").succeeded().json()["nodes"][1]["cards"].take()
    };
    let seen = cards();
    assert_eq!(
        (&seen[0]["job"], &seen[0]["use_percent"], &seen[0]["memory_used_mib"]),
        (&job.as_str().into(), &87.into(), &9000.into())
    );
    assert_eq!((&seen[0]["strays"], &seen[0]["idle"]), (&serde_json::json!([]), &false.into()));
    lab.run("cluster status")
        .succeeded()
        .says("87%")
        .says(&format!("in no job: a_b_c_d of alice, pid {stray}"));

    // Half an hour passes, for the card and for the controller's count of the job's time.
    gpu1.sh("echo '01 0 9000' >/etc/stand-in-use");
    check(&gpu1);
    gpu1.sh("echo $(($(date +%s) - 1900)) >/run/cluster-health/busy0");
    assert_eq!(cards()[0]["idle"], false);
    head.write(
        "/usr/local/bin/squeue",
        "#!/bin/sh\n/usr/bin/squeue \"$@\" | sed 's/|alice|/&1:0/'\n",
    );
    head.sh("chmod 755 /usr/local/bin/squeue");
    lab.run("cluster status").succeeded().says("idle for 3");
    assert_eq!(head.sh("squeue -h -o %T"), "RUNNING");

    head.sh("scontrol update NodeName=gpu1 Extra=theirs");
    assert!(
        cards()[0]["use_percent"].is_null()
            && head.test("scontrol show node gpu1 | grep Extra=theirs")
    );
}

/// What needs a kernel of the node's own.
fn sessions_shares_and_the_kernel_log(lab: &Lab) {
    let [head, gpu1] = lab.vms(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    let keys = ["ada", "bob"].map(|name| lab.make_key(name));
    let people = format!("ada: {{ ssh_keys: '{}' }}, bob: {{ ssh_keys: '{}' }}", keys[0], keys[1]);
    let more = format!(
        "slurm:\n  isolation: cgroup\nstorage: {{ /shared: {{}} }}\nusers: {{ compute_login: in-job, accounts: {{ {people} }} }}"
    );
    lab.config(&["head, roles: controller", "gpu1"], &more);
    let desktop = "cat /etc/pam.d/common-a* /etc/pam.d/login";
    let before = gpu1.sh(desktop);
    lab.up();
    assert_eq!(gpu1.sh(desktop), before);

    // With no driver behind it, a device that may be opened answers "No such device".
    let open = "for n in 0 1; do cat /dev/nvidia$n 2>&1 | grep -q 'not permitted' || echo nvidia$n; done | xargs";
    lab.log_in("ada", "gpu1", "true").exited(255).says("no job running on gpu1");
    for name in ["ada", "bob"] {
        lab.log_in(
            name,
            "head",
            "sbatch -c1 --mem=100M --gres=gpu:1 --wrap 'echo $$ >pid; exec sleep 3600'",
        )
        .succeeded();
        wait_until("the job runs", || head.test(&format!("[ -s /shared/home/{name}/pid ]")));
    }
    assert_eq!(lab.log_in("ada", "gpu1", open).succeeded().stdout, "nvidia0");
    assert_eq!(lab.log_in("bob", "gpu1", open).succeeded().stdout, "nvidia1");
    assert_ne!(lab.log_in("bob", "gpu1", "systemd-run --user --pipe true").status, Some(0));
    let admin = lab.run(&format!(
        "cluster ssh gpu1 -- {}",
        crate::bed::quote(&format!("{open}; echo $XDG_RUNTIME_DIR"))
    ));
    assert_eq!(admin.succeeded().stdout, "nvidia0 nvidia1\n/run/user/1000");

    // A process of the session is the job's, and ends with it.
    let pid =
        lab.log_in("bob", "gpu1", "setsid sleep 3600 >/dev/null 2>&1 & echo $!").succeeded().stdout;
    gpu1.sh(&format!(
        "printf '{pid}, GPU-stand-in-02, 1\\n1, GPU-stand-in-01, 1\\n' >/etc/stand-in-apps"
    ));
    check(&gpu1);
    assert_eq!(
        lab.run("cluster status")
            .succeeded()
            .says("systemd of root")
            .stdout
            .matches("in no job")
            .count(),
        1
    );
    head.sh("scancel -u bob");
    wait_until("the session's process is gone", || !gpu1.test(&format!("[ -e /proc/{pid} ]")));

    head.sh("systemctl stop nfs-server");
    wait_until("it has drained itself", || {
        state(&head, "gpu1").ends_with("health: /shared does not answer")
    });
    head.sh("systemctl start nfs-server");
    wait_until("it is back", || state(&head, "gpu1") == "mix");

    let log = |line: &str| {
        gpu1.sh(&format!(
            "printf '%s\\n' {} >/dev/kmsg; journalctl --sync",
            crate::bed::quote(line)
        ));
        check(&gpu1);
        state(&head, "gpu1")
    };
    assert_eq!(log("a[7]: segfault in \nNVRM: Xid (PCI:0000:01:00): 79, pid=1"), "mix");
    assert!(
        log("NVRM: Xid (PCI:0000:01:00): 79, pid=1, GPU has fallen off the bus.")
            .contains("Xid 79")
    );
    lab.cluster("node resume gpu1").succeeded();
    check(&gpu1);
    assert_eq!(state(&head, "gpu1"), "mix");
}

fn a_reboot_spares_an_interactive_job(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    lab.config(&["head, roles: controller", "node"], "");
    lab.up();
    head.as_user("setsid srun sh -c 'touch /var/tmp/started; until [ -e /var/tmp/finish ]; do sleep 0.1; done; touch /var/tmp/finished' >/dev/null 2>&1 &");
    wait_until("the job runs", || node.test("[ -e /var/tmp/started ]"));
    let rebooting = start_waiting(lab, |it| lab.command(it), "node reboot head");
    node.sh("touch /var/tmp/finish");
    head.see_through_reboot();
    Output::finish(rebooting).succeeded();
    node.sh("[ -e /var/tmp/finished ]");
}
