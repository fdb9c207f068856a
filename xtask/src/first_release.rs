//! The program of the first release, for the `upgrades` scenarios.

use anyhow::Result;
use xshell::{Shell, cmd};

const COMMIT: &str = "527aeba";

/// Builds it once, as `released/bin/cluster` in the target directory.
pub(crate) fn build(shell: &Shell) -> Result<()> {
    let root = std::env::current_exe()?.with_file_name("../released");
    if shell.path_exists(root.join("bin/cluster")) {
        return Ok(());
    }
    let checkout = shell.create_temp_dir()?;
    let source = checkout.path();
    let archive = cmd!(shell, "git archive {COMMIT}").output()?.stdout;
    cmd!(shell, "tar -x -C {source}").stdin(archive).run()?;
    // With a target directory of its own, so that today's `cluster` is not overwritten.
    Ok(cmd!(shell, "cargo install --debug --locked --path {source}/crates/cli --root {root}")
        .env("CARGO_TARGET_DIR", source.join("target"))
        .env("CARGO_PROFILE_DEV_STRIP", "true")
        .run()?)
}
