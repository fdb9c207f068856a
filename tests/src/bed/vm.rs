//! The VM tier: QEMU under software emulation, for cgroup v2, NFS, disks and a clock of the host's
//! own.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::Command,
};

use super::{Host, local};

pub(super) fn create(host: &Host) {
    let Host { name, address, number, .. } = host;
    let (lab, directory) = (&host.lab.name, host.directory.display());
    local(&format!(
        "mkdir {directory}/seed {directory}/disks
        ip -n {lab} tuntap add host{number} mode tap
        ip -n {lab} link set host{number} master bridge0 up"
    ));
    let init = format!(
        "[ -e /etc/hostname ] || echo {name} >/etc/hostname
        [ -e /etc/cloud/cloud-init.disabled ] || : >/etc/cloud/cloud-init.disabled
        ip address add {address}/24 dev eth0
        ip link set eth0 up
        exec /sbin/init"
    );
    fs_err::write(host.directory.join("seed/init"), init).unwrap();
}

fn in_namespace(namespace: &str, program: &str) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/{namespace}")).arg(program);
    command
}

pub(super) fn boot_command(host: &Host) -> Command {
    let mut command = in_namespace(&host.lab.name, "sh");
    command.args(["-c", include_str!("../../shell/boot-vm.sh"), "sh"]);
    command.arg(host.distro.vm_image()).arg(&host.directory).arg(format!("host{}", host.number));
    command.arg(format!("52:54:00:77:00:{:02x}", host.number));
    command
}

pub(super) fn add_disk(host: &Host, serial: &str, mib: u64) {
    let file = fs_err::File::create(host.directory.join("disks").join(serial)).unwrap();
    file.set_len(mib << 20).unwrap();
    let mut monitor = UnixStream::connect(host.directory.join("monitor")).unwrap();
    let options = "format=raw,discard=unmap,detect-zeroes=unmap";
    writeln!(monitor, "drive_add 0 if=none,id={serial},file=disks/{serial},{options}").unwrap();
    writeln!(monitor, "device_add nvme,id={serial},drive={serial},serial={serial}").unwrap();
    let (mut said, mut buffer) = (String::new(), [0; 4096]);
    while said.matches("(qemu) ").count() < 3 {
        let length = monitor.read(&mut buffer).unwrap();
        assert!(length > 0, "QEMU has ended");
        said += &String::from_utf8_lossy(&buffer[..length]);
    }
    assert!(!said.contains("Error"), "{said}");
}

pub(super) fn shell_command(namespace: &str, key: &Path, address: &str) -> Command {
    let mut command = in_namespace(namespace, "ssh");
    command.args(["-F", "/dev/null", "-i"]).arg(key);
    for option in [
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
        "LogLevel=ERROR",
        "ConnectTimeout=20",
        "BatchMode=yes",
    ] {
        command.args(["-o", option]);
    }
    command.arg(format!("root@{address}")).arg("sh -e");
    command
}
