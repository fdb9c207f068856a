//! One test host, and root's view of it, which does not go through the product.

use std::{
    cell::RefCell,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use super::{Distro, Lab, Output, container, quote, vm, wait_until};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tier {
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
    tier: Tier,
    /// systemd-nspawn or QEMU, while the host is on.
    pub(super) process: RefCell<Option<Child>>,
}

/// A stand-in for a card: the end of its product name, and the N of /dev/nvidiaN.
pub(crate) struct Gpu(pub(crate) &'static str, pub(crate) u8);

impl<'a> Host<'a> {
    pub(super) fn new(lab: &'a Lab, name: &str, number: u8, distro: Distro, tier: Tier) -> Self {
        let (address, directory) = (format!("10.77.0.{number}"), lab.directory.join(name));
        fs_err::create_dir_all(directory.join("pci")).unwrap();
        let host = Self {
            lab,
            name: name.into(),
            address,
            number,
            distro,
            directory,
            tier,
            process: RefCell::default(),
        };
        match tier {
            Tier::Container => container::create(&host),
            Tier::Vm => vm::create(&host),
        }
        host
    }

    pub(super) fn press_power_button(&self) {
        let mut command = match self.tier {
            Tier::Container => container::boot_command(self),
            Tier::Vm => vm::boot_command(self),
        };
        let console = std::fs::File::create(self.directory.join("console")).unwrap();
        command.stdin(Stdio::null()).stderr(console.try_clone().unwrap()).stdout(console);
        self.process.replace(Some(command.spawn().unwrap()));
    }

    pub(super) fn wait_for_boot(&self) {
        let ready = "systemctl is-active ssh.service ssh.socket && [ ! -e /run/nologin ] && systemctl is-active systemd-user-sessions";
        wait_until(&format!("{} has booted", self.name), || {
            let has_died =
                self.process.borrow_mut().as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(
                !has_died,
                "{} died: {}",
                self.name,
                fs_err::read_to_string(self.directory.join("console")).unwrap()
            );
            self.test(ready)
        });
    }

    pub(crate) fn power_on(&self) {
        self.press_power_button();
        self.wait_for_boot();
    }

    /// Nothing gets to shut down.
    pub(crate) fn cut_power(&self) {
        let Some(mut process) = self.process.take() else { return };
        match self.tier {
            Tier::Container => container::kill(self),
            Tier::Vm => process.kill().unwrap(),
        }
        process.wait().unwrap();
    }

    pub(crate) fn run(&self, script: &str) -> Output {
        let mut command: Command = match self.tier {
            Tier::Container => container::shell_command(self),
            Tier::Vm => vm::shell_command(self),
        };
        Output::of(&mut command, &format!("{{\n{script}\n}} </dev/null\n"))
    }

    /// Runs shell text as root. It must succeed.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.run(script).succeeded().stdout
    }

    pub(crate) fn test(&self, script: &str) -> bool {
        self.run(script).status == Some(0)
    }

    /// As `alice`, who has no sudo.
    pub(crate) fn run_as_user(&self, script: &str) -> Output {
        self.run(&format!("cd /tmp; timeout 120 setpriv --reuid alice --regid alice --init-groups --reset-env sh -ec {}", quote(script)))
    }

    #[track_caller]
    pub(crate) fn as_user(&self, script: &str) -> String {
        self.run_as_user(script).succeeded().stdout
    }

    pub(crate) fn write(&self, path: &str, text: &str) {
        self.sh(&format!("mkdir -p \"$(dirname {path})\"; printf %s {} >{path}", quote(text)));
    }

    pub(crate) fn install(&self, packages: &str) {
        self.sh(&format!(
            "apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qq {packages}"
        ));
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
            fs_err::write(card.join("class"), "0x030000\n").unwrap();
            list += &format!("{slot:02X} {minor} NVIDIA GeForce {product}\n");
        }
        self.write("/etc/stand-in-gpus", &list);
        self.write("/usr/bin/nvidia-smi", include_str!("../../shell/nvidia-smi.sh"));
        self.sh("chmod 755 /usr/bin/nvidia-smi");
    }

    /// The container's files, from outside.
    pub(crate) fn root_directory(&self) -> PathBuf {
        format!("/proc/{}/root", container::init_pid(self).unwrap()).into()
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && self.process.borrow().is_some() {
            let logs = self.run("set +e; tail -n 15 /var/log/slurm/*.log; journalctl -q -n 15 -p warning; timeout 5 sinfo -N; timeout 5 squeue");
            eprintln!("----- logs of {}\n{}", self.name, logs.stdout);
        }
        self.cut_power();
        if self.tier == Tier::Container {
            container::destroy(self);
        }
    }
}
