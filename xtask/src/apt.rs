//! The Debian packages that the tasks need on this machine.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

use crate::as_root;

/// A new machine often starts with a run of unattended-upgrades.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

pub(crate) fn install(shell: &Shell, packages: &[&str]) -> Result<()> {
    let is_installed = |package: &&str| {
        let query = cmd!(shell, "dpkg-query -W").args(["-f", "${db:Status-Status}", package]);
        query.ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    if packages.iter().all(is_installed) {
        return Ok(());
    }
    eprintln!("Installing {} with apt.", packages.join(", "));
    // A source that has nothing to do with us may fail the update; the install decides.
    if let Err(error) = apt_get(shell, &["update"]) {
        eprintln!("{error:#}");
    }
    apt_get(shell, &[&["install", "--no-install-recommends"], packages].concat())
}

/// Waits for any other apt. apt's own timeout covers only one of its three locks.
fn apt_get(shell: &Shell, arguments: &[&str]) -> Result<()> {
    let (deadline, mut is_waiting) = (Instant::now() + LONGEST_WAIT, false);
    loop {
        let apt = ["LC_ALL=C", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"];
        let output = as_root(shell, "env").args(apt).args(arguments).ignore_status().output()?;
        if output.status.success() {
            return Ok(());
        }
        let errors = String::from_utf8_lossy(&output.stderr);
        if !errors.contains("Could not get lock") || Instant::now() > deadline {
            bail!("`apt-get {}` failed:\n{errors}", arguments.join(" "));
        }
        if !std::mem::replace(&mut is_waiting, true) {
            eprintln!("Waiting for another apt to finish.");
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}
