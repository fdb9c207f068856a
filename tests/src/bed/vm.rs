//! The VM tier: QEMU under software emulation, for cgroup v2 and a clock of the host's own.

use std::process::Command;

use super::{Host, local, quote};

pub(super) fn create(host: &Host) {
    let (lab, number, directory) = (&host.lab.name, host.number, host.directory.display());
    let base = quote(&host.distro.vm_image().join("disk").to_string_lossy());
    local(&format!(
        "qemu-img create -q -f qcow2 -F raw -b {base} {directory}/disk
        ip -n {lab} tuntap add host{number} mode tap
        ip -n {lab} link set host{number} master bridge0 up"
    ));
}

fn in_lab(host: &Host, program: &str) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/{}", host.lab.name)).arg(program);
    command
}

pub(super) fn boot_command(host: &Host) -> Command {
    let Host { name, address, number, .. } = host;
    let image = host.distro.vm_image();
    let mut command = in_lab(host, "qemu-system-x86_64");
    command.args([
        "-accel",
        "tcg",
        "-m",
        "1536",
        "-smp",
        "2",
        "-nodefaults",
        "-display",
        "none",
        "-serial",
        "stdio",
    ]);
    command.arg("-kernel").arg(image.join("kernel")).arg("-initrd").arg(image.join("initrd"));
    let options = "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off";
    command.arg("-append").arg(format!("{options} systemd.hostname={name} address={address}/24"));
    command.arg("-drive").arg(format!("file={}/disk,if=virtio", host.directory.display()));
    command.arg("-netdev").arg(format!("tap,id=lan,ifname=host{number},script=no,downscript=no"));
    command
        .arg("-device")
        .arg(format!("virtio-net-pci,netdev=lan,mac=52:54:00:77:00:{number:02x}"));
    command.args(["-device", "virtio-rng-pci"]);
    command
}

pub(super) fn shell_command(host: &Host) -> Command {
    let mut command = in_lab(host, "ssh");
    command.args(["-F", "/dev/null", "-i"]).arg(host.distro.image().join("key"));
    for option in [
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
        "LogLevel=ERROR",
        "ConnectTimeout=20",
        "BatchMode=yes",
    ] {
        command.args(["-o", option]);
    }
    command.arg(format!("root@{}", host.address)).arg("sh -e");
    command
}
