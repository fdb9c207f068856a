//! One test host of a lab.

use std::{
    cell::RefCell,
    path::PathBuf,
    process::{Child, Stdio},
};

use super::{Distro, Lab, Root, container, root::Way, vm, wait_until};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tier {
    /// With no Slurm on it.
    BareContainer,
    Container,
    Vm,
}

pub(crate) struct Host<'a> {
    pub(super) lab: &'a Lab,
    pub(crate) name: String,
    pub(crate) address: String,
    pub(super) number: u8,
    pub(super) distro: Distro,
    pub(super) directory: PathBuf,
    pub(super) tier: Tier,
    root: Root,
    /// systemd-nspawn or QEMU, while the host is on.
    pub(super) process: RefCell<Option<Child>>,
}

/// A stand-in for a card: the end of its product name, and the N of /dev/nvidiaN.
pub(crate) struct Gpu(pub(crate) &'static str, pub(crate) u8);

impl<'a> Host<'a> {
    pub(super) fn new(lab: &'a Lab, name: &str, number: u8, distro: Distro, tier: Tier) -> Self {
        let (address, directory) = (format!("10.77.0.{number}"), lab.directory.join(name));
        fs_err::create_dir_all(directory.join("pci")).unwrap();
        let root = Root(match tier {
            Tier::BareContainer | Tier::Container => Way::Enter(container::cgroup(lab, number)),
            Tier::Vm => Way::Ssh {
                namespace: lab.name.clone(),
                key: distro.image().join("key"),
                address: address.clone(),
            },
        });
        let host = Self {
            lab,
            name: name.into(),
            address,
            number,
            distro,
            directory,
            tier,
            root,
            process: RefCell::default(),
        };
        match tier {
            Tier::BareContainer | Tier::Container => container::create(&host),
            Tier::Vm => vm::create(&host),
        }
        host
    }

    pub(super) fn press_power_button(&self) {
        let mut command = match self.tier {
            Tier::BareContainer | Tier::Container => container::boot_command(self),
            Tier::Vm => vm::boot_command(self),
        };
        let console = std::fs::File::create(self.directory.join("console")).unwrap();
        command.stdin(Stdio::null()).stderr(console.try_clone().unwrap()).stdout(console);
        self.process.replace(Some(command.spawn().unwrap()));
    }

    pub(super) fn wait_for_boot(&self) {
        wait_until(&format!("{} has booted", self.name), || {
            let has_died =
                self.process.borrow_mut().as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(
                !has_died,
                "{} died: {}",
                self.name,
                fs_err::read_to_string(self.directory.join("console")).unwrap()
            );
            self.has_booted()
        });
    }

    pub(crate) fn power_on(&self) {
        self.press_power_button();
        self.wait_for_boot();
    }

    /// As DHCP would, for a container.
    pub(crate) fn move_to(&self, address: &str) {
        let ip = format!("ip -n {} address", container::id(self));
        super::local(&format!("{ip} flush dev eth0; {ip} add {address}/24 dev eth0"));
    }

    /// A container that is told to reboot only shuts down. This waits for that, and turns it on.
    pub(crate) fn see_through_reboot(&self) {
        wait_until(&format!("{} has shut down", self.name), || {
            self.process.borrow_mut().as_mut().unwrap().try_wait().unwrap().is_some()
        });
        self.cut_power();
        self.power_on();
    }

    /// Nothing gets to shut down.
    pub(crate) fn cut_power(&self) {
        let Some(mut process) = self.process.take() else { return };
        match self.tier {
            Tier::BareContainer | Tier::Container => container::kill(self),
            Tier::Vm => process.kill().unwrap(),
        }
        process.wait().unwrap();
    }

    /// Plugs a blank NVMe disk into a running VM. It stays across power cuts.
    pub(crate) fn add_disk(&self, serial: &str, mib: u64) {
        assert!(self.tier == Tier::Vm, "only a VM takes disks");
        vm::add_disk(self, serial, mib);
    }

    pub(crate) fn public_key(&self) -> String {
        self.sh("cut -d' ' -f1,2 /etc/ssh/ssh_host_ed25519_key.pub")
    }

    /// Adds lines to sshd's config.
    pub(crate) fn configure_sshd(&self, lines: &str) {
        self.write("/etc/ssh/sshd_config.d/test.conf", lines);
        self.sh("systemctl reset-failed ssh; systemctl restart ssh");
    }

    /// Changes whenever a file of the system or a daemon of the cluster does.
    pub(crate) fn fingerprint(&self) -> String {
        self.sh(include_str!("../../shell/fingerprint.sh"))
    }

    /// Puts stand-in cards on the PCI bus, in this order, with a stand-in driver.
    pub(crate) fn set_gpus(&self, gpus: &[Gpu]) {
        let bus = self.directory.join("pci");
        for card in fs_err::read_dir(&bus).unwrap() {
            fs_err::remove_dir_all(card.unwrap().path()).unwrap();
        }
        let mut list = String::new();
        for (Gpu(product, minor), slot) in gpus.iter().zip(1..) {
            let card = bus.join(format!("0000:{slot:02x}:00.0"));
            fs_err::create_dir(&card).unwrap();
            fs_err::write(card.join("vendor"), "0x10de\n").unwrap();
            fs_err::write(card.join("device"), "0x2206\n").unwrap();
            fs_err::write(card.join("class"), "0x030000\n").unwrap();
            list += &format!("{slot:02X} {minor} NVIDIA GeForce {product}\n");
        }
        self.write("/etc/stand-in-gpus", &list);
        self.write("/usr/bin/nvidia-smi", include_str!("../../shell/nvidia-smi.sh"));
        self.sh("chmod 755 /usr/bin/nvidia-smi");
    }

    /// Gives the first card the PCI device id of another product.
    pub(crate) fn set_device_id(&self, id: &str) {
        fs_err::write(self.directory.join("pci/0000:01:00.0/device"), format!("0x{id}\n")).unwrap();
    }

    /// Has Slurm find the processor that hwloc reads from `variable`, such as `HWLOC_XMLFILE=/a`.
    /// Comes after the first `up`.
    pub(crate) fn set_processor(&self, variable: &str) {
        self.write(
            "/usr/local/sbin/slurmd",
            &format!("#!/bin/sh\nexec env '{variable}' /usr/sbin/slurmd \"$@\"\n"),
        );
        self.write(
            "/etc/systemd/system/slurmd.service.d/processor.conf",
            &format!("[Service]\nEnvironment=\"{variable}\"\n"),
        );
        self.sh("chmod 755 /usr/local/sbin/slurmd; systemctl daemon-reload");
    }

    /// For a container: sets the MTU of its card, and that of its port on the switch.
    pub(crate) fn set_mtu(&self, own: u16, switch: u16) {
        let (id, lab, number) = (container::id(self), &self.lab.name, self.number);
        // Segmentation offload would carry a packet of any size across the bridge.
        super::local(&format!(
            "ip -n {id} link set eth0 mtu {own} gso_max_segs 1; ip -n {lab} link set host{number} mtu {switch}"
        ));
    }

    /// The container's files, from outside.
    pub(crate) fn root_directory(&self) -> PathBuf {
        let pid = container::init_pid(&container::cgroup(self.lab, self.number));
        format!("/proc/{}/root", pid.unwrap()).into()
    }
}

impl std::ops::Deref for Host<'_> {
    type Target = Root;

    fn deref(&self) -> &Root {
        &self.root
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && self.process.borrow().is_some() {
            self.print_logs(&self.name);
            if !self.has_booted() {
                eprintln!(
                    "{}",
                    std::fs::read_to_string(self.directory.join("console")).unwrap_or_default()
                );
            }
        }
        self.cut_power();
        if self.tier != Tier::Vm {
            container::destroy(self);
        }
    }
}
