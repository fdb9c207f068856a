//! Root's view of a test host, which does not go through the product.

use std::{path::PathBuf, process::Command};

use super::{Output, container, quote, vm};

pub(crate) struct Root(pub(super) Way);

pub(super) enum Way {
    /// Into the container in this cgroup.
    Enter(PathBuf),
    /// To a VM, from a network namespace.
    Ssh { namespace: String, key: PathBuf, address: String },
}

impl Root {
    pub(crate) fn run(&self, script: &str) -> Output {
        let mut command: Command = match &self.0 {
            Way::Enter(cgroup) => container::shell_command(cgroup),
            Way::Ssh { namespace, key, address } => vm::shell_command(namespace, key, address),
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
        // A cloud's job may not work in /tmp, which goes with its node.
        let place = "if [ -d /var/lib/cloud/seed ] || [ -d /srv/cloud-mirror ]; then cd /; else cd /var/tmp; fi";
        self.run(&format!("{place}; timeout 120 setpriv --reuid alice --regid alice --init-groups --reset-env sh -ec {}", quote(script)))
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

    pub(super) fn has_booted(&self) -> bool {
        self.test("systemctl is-active ssh.service ssh.socket && [ ! -e /run/nologin ] && systemctl is-active systemd-user-sessions")
    }

    /// For a scenario that has failed.
    pub(super) fn print_logs(&self, name: &str) {
        let logs = self.run("set +e; tail -n 8 /var/log/slurm/*.log; tail -n 40 /var/log/cluster-steward.log; journalctl -q -n 8 -p warning; timeout 5 sinfo -N; timeout 5 squeue");
        eprintln!("----- logs of {name}\n{}", logs.stdout);
    }
}
