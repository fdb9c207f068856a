//! `gpu_driver: hold` and `install`, and `node upgrade`.

use super::{
    HEAD, await_completion,
    health::{check, state},
    start_job, start_waiting,
};
use crate::bed::{Gpu, Host, Lab, Output, wait_until};

scenarios![
    More automatic_updates_leave_a_held_driver_alone,
    Debian13 a_bare_card_gets_its_driver,
    Debian13 ubuntu_gets_the_branch_for_its_card,
    More a_kernel_never_comes_without_its_module,
    More an_upgrade_loses_no_job,
    SlowDriver debians_real_driver_is_built,
];

/// As a real driver's package leaves it, until the next boot.
const MISMATCH: &str =
    "echo 'Failed to initialize NVML: Driver/library version mismatch' >/run/stand-in-driver-error";
const NOT_LOADED: &str = "echo 'NVIDIA-SMI has failed' >/run/stand-in-driver-error";

fn version(host: &Host, package: &str) -> String {
    host.sh(&format!("dpkg-query -W -f '${{Version}}' {package}"))
}

/// The ABI numbers of the installed kernels, of those with NVIDIA's module, and of those with a network card's.
fn kernels(host: &Host) -> String {
    let with = |name: &str| {
        host.sh(&format!("find /boot /usr/lib/modules -name '{name}' | grep -o '0-[0-9]*-generic' | cut -d- -f2 | sort | xargs"))
    };
    format!("{}; nvidia.ko: {}; igc.ko: {}", with("vmlinuz-*"), with("nvidia.ko"), with("igc.ko"))
}

fn config(lab: &Lab, driver: &str, hosts: &[&str], more: &str) {
    lab.config(hosts, more);
    lab.write(
        "cluster.yaml",
        &lab.read("cluster.yaml").replace("ssh:\n", &format!("ssh:\n  gpu_driver: {driver}\n")),
    );
}

fn automatic_updates_leave_a_held_driver_alone(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    let packages = [
        "libnvidia-compute-580",
        "linux-modules-nvidia-580-generic",
        "linux-image-generic",
        "libnvme-stand-in",
    ];
    packages.iter().for_each(|name| gpu1.publish(name, "1", "true"));
    gpu1.install(&format!("--no-install-recommends unattended-upgrades {}", packages.join(" ")));
    config(lab, "existing", &[HEAD, "gpu1"], "");
    lab.up();
    lab.cluster("doctor").succeeded().says("driver-not-held").says("libnvidia-compute-580");

    config(lab, "hold", &[HEAD, "gpu1"], "");
    lab.cluster("plan").succeeded().says("on gpu1 the kernel is held");
    lab.up();
    assert_eq!(lab.cluster("doctor").succeeded().findings(&["code"]), [""; 0]);
    packages
        .iter()
        .zip([MISMATCH, "true", "true", "true"])
        .for_each(|(name, postinst)| gpu1.publish(name, "2", postinst));
    gpu1.sh("apt-get update -qq; unattended-upgrade");
    assert_eq!(packages.map(|name| version(&gpu1, name)), ["1", "1", "1", "2"]);
    lab.cluster("doctor").succeeded().says("security updates wait");
    wait_until("status tells of them", || {
        check(&gpu1);
        lab.cluster("status").stdout.contains("security updates wait")
    });

    let upgrading = Output::start(&mut lab.command("cluster --json node upgrade gpu1"), "");
    gpu1.see_through_reboot();
    assert_eq!(Output::finish(upgrading).succeeded().rows("nodes", &["state"]), ["idle"]);
    for command in ["status", "doctor"] {
        assert_eq!(lab.cluster(command).succeeded().findings(&["code"]), [""; 0]);
    }

    // The fault that `hold` is there for.
    config(lab, "existing", &[HEAD, "gpu1"], "");
    lab.up().says("lets automatic updates replace the NVIDIA driver");
    gpu1.publish(packages[0], "3", MISMATCH);
    gpu1.sh("apt-get update -qq; unattended-upgrade");
    check(&gpu1);
    assert!(state(&head, "gpu1").contains("version mismatch"));
}

fn a_bare_card_gets_its_driver(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    lab.config(&[HEAD, "gpu1"], "");
    lab.up();
    let job = start_job(&head, &gpu1);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    gpu1.publish_with_files("nvidia-smi", "1", NOT_LOADED, "/usr/bin/nvidia-smi");
    gpu1.write(
        "/usr/bin/nvidia-modprobe",
        "#!/bin/sh\n[ \"$*\" = '-u -c 0' ] && touch /dev/nvidia-uvm\n",
    );
    gpu1.publish_with_files("nvidia-kernel-dkms", "1", "true", "/usr/bin/nvidia-modprobe");
    ["libcuda1", "nvidia-persistenced", "gcc", "linux-headers-amd64"]
        .iter()
        .for_each(|name| gpu1.publish(name, "99", "true"));
    config(lab, "install", &[HEAD, "gpu1"], "");

    let untouched = gpu1.fingerprint();
    let is_refused = |words: &str| {
        drop(lab.cluster("up").exited(1).has_errors(&["gpu1 gpu-driver"]).says(words))
    };
    gpu1.set_device_id("2b85");
    is_refused("branch 570");
    gpu1.set_device_id("2206");
    gpu1.sh("touch /usr/bin/nvidia-uninstall");
    is_refused("sudo nvidia-uninstall");
    gpu1.sh("rm /usr/bin/nvidia-uninstall; printf '#!/bin/sh\\necho SecureBoot enabled\\n' >/usr/bin/mokutil; chmod +x /usr/bin/mokutil");
    is_refused("mokutil --import");
    gpu1.sh("rm /usr/bin/mokutil");
    assert_eq!(gpu1.fingerprint(), untouched);

    lab.cluster("plan")
        .succeeded()
        .says("NVIDIA driver: nvidia-kernel-dkms")
        .says("if the new driver needs a reboot");
    let up = start_waiting(lab, |it| lab.command(it), "up");
    gpu1.sh("touch /var/tmp/finish");
    gpu1.see_through_reboot();
    assert!(Output::finish(up).succeeded().changes().contains(&"gpu1 reboot node".into()));
    await_completion(&head, &job);
    assert_eq!(head.as_user("srun --gres=gpu:rtx3080:1 ls /dev/nvidia-uvm"), "/dev/nvidia-uvm");
    lab.assert_settled();
}

/// The host says that it is Ubuntu, and the packages have Ubuntu's names.
fn ubuntu_gets_the_branch_for_its_card(lab: &Lab) {
    let [head] = lab.bare_hosts(["head"]);
    head.set_gpus(&[Gpu("GTX 1080 Ti", 0)]);
    head.set_device_id("1b06");
    // The host is behind, so the newest module is for a kernel that it does not have.
    head.publish_ubuntu_kernel("6.8.0-9");
    head.install("linux-generic");
    head.publish_ubuntu_kernel("6.8.0-10");
    head.sh("mv /usr/bin/nvidia-smi /root");
    head.publish_ubuntu_driver("580-server", "580.2", "6.8.0-10", "cp /root/nvidia-smi /usr/bin");
    head.publish("nvidia-utils-590-server", "1", "true");
    for branch in ["580-server-open", "590-server", "590-server-open"] {
        head.publish(&format!("nvidia-headless-no-dkms-{branch}"), "1", "true");
        head.publish(&format!("linux-modules-nvidia-{branch}-generic"), "1", "true");
    }
    head.sh("echo UBUNTU_CODENAME=noble >>/etc/os-release; rm -f /var/lib/apt/lists/*Packages*");
    config(lab, "install", &[HEAD], "");
    assert!(!lab.up().changes().contains(&"head reboot node".into()));
    let installed = head.sh("apt-mark showmanual | grep nvidia | xargs");
    assert_eq!(
        installed,
        "linux-modules-nvidia-580-server-generic nvidia-headless-no-dkms-580-server nvidia-utils-580-server"
    );
    assert_eq!(kernels(&head), "10 9; nvidia.ko: 10; igc.ko: 10 9");
    head.sh("apt-config dump | grep 'Blacklist:: \"linux-image\"'");
    assert_eq!(head.as_user("srun --gres=gpu:gtx1080ti:1 hostname"), "head");
    lab.assert_settled();
}

fn a_kernel_never_comes_without_its_module(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    gpu1.publish_ubuntu_kernel("6.8.0-7");
    gpu1.publish_ubuntu_driver("580", "580.1", "6.8.0-7", "true");
    gpu1.install("linux-generic linux-modules-nvidia-580-generic nvidia-headless-no-dkms-580 nvidia-utils-580");
    config(lab, "hold", &[HEAD, "gpu1"], "");
    lab.up();
    let upgrade_with_reboot = || {
        lab.write("log", "");
        let mut run =
            Output::start(&mut lab.command("exec cluster --json node upgrade gpu1 2>log"), "");
        wait_until("it reboots the node", || {
            assert!(run.try_wait().unwrap().is_none(), "{}\n{}", kernels(&gpu1), lab.read("log"));
            lab.read("log").contains("rebooting")
        });
        gpu1.see_through_reboot();
        Output::finish(run).succeeded()
    };

    // The new driver can come only if the old kernel's module goes.
    gpu1.publish_ubuntu_kernel("6.8.0-8");
    gpu1.publish_ubuntu_driver("580", "580.2", "6.8.0-8", MISMATCH);
    let manual = gpu1.sh("apt-mark showmanual");
    let upgrade = upgrade_with_reboot();
    assert_eq!(kernels(&gpu1), "7 8; nvidia.ko: 8; igc.ko: 7 8");
    assert_eq!(version(&gpu1, "nvidia-utils-580"), "580.2-0ubuntu1");
    assert!(
        upgrade
            .changes()
            .contains(&"gpu1 remove package linux-modules-nvidia-580-6.8.0-7-generic".into())
    );
    assert_eq!(upgrade.findings(&["code"]), [""; 0]);
    assert_eq!(gpu1.sh("apt-mark showmanual"), manual);

    // A kernel is out before its module.
    gpu1.publish_ubuntu_kernel("6.8.0-9");
    gpu1.publish("tool", "1", "true");
    gpu1.install("tool");
    gpu1.publish("tool", "2", "true");
    lab.cluster("node upgrade gpu1")
        .succeeded()
        .says("the kernel 6.8.0-9-generic is not installed");
    assert_eq!([kernels(&gpu1), version(&gpu1, "tool")], ["7 8; nvidia.ko: 8; igc.ko: 7 8", "2"]);

    // Someone installs it all the same, and boots it.
    gpu1.install("linux-generic");
    lab.cluster("node reboot gpu1").has_errors(&["confirmation-needed"]).says("without its GPUs");
    gpu1.write(
        "/usr/local/bin/uname",
        "#!/bin/sh\n[ $1 = -r ] && echo 6.8.0-9-generic || /usr/bin/uname \"$@\"\n",
    );
    gpu1.sh(&format!("chmod +x /usr/local/bin/uname; {NOT_LOADED}"));
    let doctor =
        lab.cluster("doctor").exited(2).says("kernel 6.8.0-9-generic has no NVIDIA module");
    let doctor =
        doctor.says("cluster node upgrade").says("linux-modules-nvidia-580-6.8.0-9-generic");
    assert!(!doctor.stdout.contains("Secure Boot"), "{doctor}");
    gpu1.publish_ubuntu_driver("580", "580.3", "6.8.0-9", "true");
    upgrade_with_reboot();
    assert_eq!(kernels(&gpu1), "7 8 9; nvidia.ko: 9; igc.ko: 7 8 9");
    assert_eq!(head.as_user("srun --gres=gpu:1 hostname"), "gpu1");
}

/// No card is behind the made-up PCI entry, so the driver can't load.
fn debians_real_driver_is_built(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    gpu1.offer_real_driver();
    config(lab, "install", &[HEAD, "gpu1"], "");
    let mut up = Output::start(&mut lab.command("cluster --json up 2>log"), "");
    // The build takes longer than one wait may.
    for stage in [
        "[ -e /var/lib/dkms/nvidia-current ]",
        "find /var/lib/dkms -name 'nv-pci.o' | grep .",
        "find /lib/modules -name 'nvidia-current.ko*' | grep .",
    ] {
        wait_until(stage, || {
            assert!(up.try_wait().unwrap().is_none(), "{}", lab.read("log"));
            gpu1.test(stage)
        });
    }
    gpu1.see_through_reboot();
    Output::finish(up).exited(1).has_errors(&["gpu1 gpu-driver"]).says("NVIDIA-SMI has failed");
    gpu1.run("dkms status; find /lib/modules -name 'nvidia-current-uvm.ko*'")
        .succeeded()
        .says(": installed")
        .says("uvm.ko");
    assert_eq!(gpu1.sh("dpkg --audit"), "");
    assert_eq!(head.sh("sinfo -h -o %N"), "head");
}

fn an_upgrade_loses_no_job(lab: &Lab) {
    let hosts @ [head, a, b] = &lab.hosts(["head", "a", "b"]);
    a.set_gpus(&[Gpu("RTX 3080", 0)]);
    for host in hosts {
        host.publish("tool", "1", "true");
        host.install("tool");
    }
    lab.config(&[HEAD, "a", "b"], "accounting: {}");
    lab.up();
    assert_eq!(lab.cluster("node upgrade --all").succeeded().changes(), [""; 0]);

    // The first node fails, and no other is touched.
    hosts
        .iter()
        .for_each(|host| host.publish("tool", "2", "echo broken >/etc/stand-in-driver-error"));
    lab.cluster("node upgrade --all")
        .exited(1)
        .has_errors(&["a gpu-driver"])
        .says("left b,head out");
    assert_eq!(hosts.each_ref().map(|host| version(host, "tool")), ["1", "2", "1"]);
    assert_eq!(head.sh("sinfo -h -N -o '%N %t' | tr -d '*' | xargs"), "a drain b idle head idle");
    assert_eq!(lab.cluster("node upgrade --all").exited(1).changes(), [""; 0]);
    a.sh("rm /etc/stand-in-driver-error");

    hosts.iter().for_each(|host| host.publish_newer_slurm());
    hosts.iter().for_each(|host| {
        host.publish("tool", "3", "[ $(hostname) != b ] || touch /run/reboot-required")
    });
    let old = version(a, "slurmd");
    lab.cluster("node upgrade a").succeeded().says("must not be newer than the controller's");
    assert_eq!([version(a, "tool"), version(a, "slurmd")], ["3".into(), old.clone()]);

    let jobs = [b, head].map(|host| start_job(head, host));
    let mut upgrading = start_waiting(lab, |it| lab.command(it), "node upgrade --all");
    upgrading.kill().unwrap();
    upgrading.wait().unwrap();
    let new = format!("{old}.1");
    assert_eq!(
        hosts.each_ref().map(|host| version(host, "slurmd")),
        [new.clone(), new.clone(), old]
    );
    let started = |unit: &str| {
        head.sh(&format!("systemctl show --value -p ActiveEnterTimestampMonotonic {unit}"))
            .parse::<u64>()
            .unwrap()
    };
    assert!(["slurmdbd", "slurmctld", "slurmd"].map(started).is_sorted());
    head.sh("for unit in slurmdbd slurmctld slurmd; do ! readlink /proc/$(systemctl show --value -p MainPID $unit)/exe | grep deleted || exit 1; done");

    let upgrading = start_waiting(lab, |it| lab.command(it), "node upgrade --all");
    b.sh("touch /var/tmp/finish");
    b.see_through_reboot();
    wait_until("it waits for the controller's job", || lab.read("log").contains("1 job on head"));
    head.sh("touch /var/tmp/finish");
    assert_eq!(Output::finish(upgrading).succeeded().rows("nodes", &["state"]), ["idle"; 3]);
    jobs.iter().for_each(|job| await_completion(head, job));
    assert_eq!(
        hosts.each_ref().map(|host| version(host, "tool") + " " + &version(host, "slurmd")),
        [0; 3].map(|_| format!("3 {new}"))
    );
    lab.assert_settled();
}
