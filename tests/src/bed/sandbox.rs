//! Namespaces around a whole run. When it ends, however it ends, its processes, mounts, networks
//! and files go with them. Nothing inside has a route out.

use std::{
    path::{Path, PathBuf},
    process::{Command, ExitCode, ExitStatus},
};

use anyhow::{Context, Result, ensure};

/// Holds the name of the run's cgroup.
const INSIDE: &str = "CLUSTER_TESTBED_SANDBOX";
const GROUP_PREFIX: &str = "cluster-testbed-";
/// On a tmpfs of the sandbox's own.
pub(super) const SCRATCH: &str = "/run/testbed";

pub(crate) fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// The v2 hierarchy, which on a hybrid system is one level down.
fn hierarchy() -> Result<&'static Path> {
    let mut places = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new).into_iter();
    places
        .find(|place| place.join("cgroup.controllers").exists())
        .context("the test bed needs cgroup v2")
}

pub(super) fn cgroup() -> PathBuf {
    hierarchy().unwrap().join(std::env::var_os(INSIDE).unwrap())
}

/// `on_start` is given the id of a process in the sandbox.
pub(crate) fn run_again_inside(on_start: impl FnOnce(u32)) -> Result<ExitCode> {
    let group = format!("{GROUP_PREFIX}{}", std::process::id());
    // The shell is there to reap orphans, and setpriv ends it all if this process is killed.
    let mut sandbox = Command::new("setpriv")
        .args([
            "--pdeathsig",
            "KILL",
            "unshare",
            "--mount",
            "--net",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ])
        .args(["sh", "-c", "\"$@\"; exit $?", "sh"])
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .env(INSIDE, &group)
        .env_remove("RUST_BACKTRACE")
        .spawn()?;
    on_start(sandbox.id());
    let status = sandbox.wait()?;

    // Empty cgroups are all that can outlive a run, so those of killed runs go too.
    for entry in fs_err::read_dir(hierarchy()?)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let owner = name.strip_prefix(GROUP_PREFIX);
        if name == group || owner.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            remove_cgroup(&entry.path());
        }
    }
    Ok(exit_code(status))
}

pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}

pub(super) fn remove_cgroup(group: &Path) {
    for entry in std::fs::read_dir(group).into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            remove_cgroup(&entry.path());
        }
    }
    let _ = std::fs::remove_dir(group);
}

pub(crate) fn furnish() -> Result<()> {
    // Debian 13's systemd needs v2 in the usual place.
    let script = format!(
        "mount -t tmpfs -o size=75%,mode=755 testbed /run
        [ -e /sys/fs/cgroup/cgroup.controllers ] || mount --bind {} /sys/fs/cgroup",
        hierarchy()?.display()
    );
    ensure!(
        Command::new("sh").args(["-ec", &script]).status()?.success(),
        "the sandbox could not be set up"
    );
    Ok(())
}
