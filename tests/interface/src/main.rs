//! Checks that code written against a release still builds. Start it with `cargo xtask interface`.

#![allow(clippy::print_stderr)]

mod checkout;
mod listing;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::{checkout::Checkout, listing::Listing};

const LIBRARIES: [&str; 4] = ["cluster_core", "cluster_onprem_ssh", "cluster_aws", "cluster_web"];
/// The folders in `crates` that use `core`.
const USERS_OF_CORE: [&str; 4] = ["onprem-ssh", "aws", "web", "cli"];
/// Has the listing of each release, as `COMMIT.txt`.
const RELEASES: &str = "tests/interface/released";

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?);
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => check(&shell),
        [flag, commit] if flag == "--pin" => pin(&shell, commit),
        _ => bail!("give no arguments, or `--pin COMMIT` to add a release"),
    }
}

fn check(shell: &Shell) -> Result<()> {
    let present = list(shell)?;
    for path in shell.read_dir(RELEASES)? {
        let commit = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let released = Listing::parse(&shell.read_file(&path)?);
        let breaks = released.breaks_in(&present);
        ensure!(breaks.is_empty(), "code written against {commit} breaks:\n{}", breaks.join("\n"));
        eprintln!("All {} items of {commit} are still there.", released.len());

        if cmd!(shell, "git cat-file -e {commit}").quiet().ignore_stderr().run().is_err() {
            eprintln!("SKIPPED: building the crates of {commit}, which this clone does not have.");
            continue;
        }
        let checkout = Checkout::new(shell, target_directory()?, &commit, &USERS_OF_CORE)?;
        cmd!(checkout.shell, "cargo check --quiet --offline --workspace").run()?;
        eprintln!("The crates of {commit} build with today's core.");
    }
    Ok(())
}

fn pin(shell: &Shell, commit: &str) -> Result<()> {
    let crates = [USERS_OF_CORE.as_slice(), &["core"]].concat();
    let checkout = Checkout::new(shell, target_directory()?, commit, &crates)?;
    Ok(shell.write_file(format!("{RELEASES}/{commit}.txt"), list(&checkout.shell)?.to_string())?)
}

/// Lists the libraries of the workspace that `shell` is in.
fn list(shell: &Shell) -> Result<Listing> {
    let rustdoc = concat!(env!("CARGO_MANIFEST_DIR"), "/rustdoc-json.sh");
    let directory = target_directory()?.join("doc");
    let files = LIBRARIES.map(|name| directory.join(name).with_extension("json"));
    // Those of another checkout must not pass for this one's.
    files.iter().try_for_each(|file| shell.remove_path(file))?;
    // With the whole workspace chosen, the dependencies are those that clippy has checked.
    cmd!(shell, "cargo doc --quiet --offline --workspace --lib --no-deps")
        .env("RUSTDOC", rustdoc)
        .run()?;
    Listing::from_rustdoc(&files)
}

fn target_directory() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("..").canonicalize()?)
}
