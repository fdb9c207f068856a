//! A copy of today's workspace in which some crates are those of a release.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

pub(crate) struct Checkout {
    /// In the copy. It shares the target directory, so no dependency is built again.
    pub(crate) shell: Shell,
}

impl Checkout {
    /// Takes the folders `old` in `crates` from `commit`.
    pub(crate) fn new(shell: &Shell, target: PathBuf, commit: &str, old: &[&str]) -> Result<Self> {
        let name = format!("{commit}-{}", old.join("-"));
        let directory = target.join("released").join(&name);
        shell.remove_path(&directory)?;
        shell.create_dir(&directory)?;
        let today = cmd!(
            shell,
            "tar -c --exclude node_modules Cargo.lock crates docs examples tests xtask"
        )
        .quiet()
        .output()?;
        cmd!(shell, "tar -xm -C {directory}").stdin(today.stdout).quiet().run()?;
        // With a version of their own, cargo can't take these crates' builds for today's.
        let version = format!("version = \"{}\"", env!("CARGO_PKG_VERSION"));
        let manifest = shell.read_file("Cargo.toml")?;
        let manifest = manifest.replacen(&version, &format!("version = \"0.0.0-at-{name}\""), 1);
        shell.write_file(directory.join("Cargo.toml"), manifest)?;

        let folders: Vec<String> = old.iter().map(|name| format!("crates/{name}")).collect();
        // A crate that is newer than the release stays as it is today.
        let listed = cmd!(shell, "git ls-tree --name-only {commit} {folders...}").quiet().read()?;
        let folders = Vec::from_iter(listed.lines());
        for folder in &folders {
            shell.remove_path(directory.join(folder))?;
        }
        let archive = cmd!(shell, "git archive {commit} {folders...}").quiet().output()?.stdout;
        cmd!(shell, "tar -xm -C {directory}").stdin(archive).quiet().run()?;

        let shell = shell.clone();
        shell.change_dir(directory);
        shell.set_var("CARGO_TARGET_DIR", target);
        Ok(Self { shell })
    }
}
