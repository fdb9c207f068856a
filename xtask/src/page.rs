//! The checks of the page of `cluster web`. Only they need Node.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::apt::install;

/// Each file of assets/vendor, and the file of an npm package that it is a copy of.
const VENDORED: [(&str, &str); 5] = [
    ("preact.js", "preact/dist/preact.mjs"),
    ("preact-LICENSE", "preact/LICENSE"),
    ("uplot.js", "uplot/dist/uPlot.esm.js"),
    ("uplot.css", "uplot/dist/uPlot.min.css"),
    ("uplot-LICENSE", "uplot/LICENSE"),
];

pub(crate) fn lint(shell: &Shell) -> Result<()> {
    if cmd!(shell, "npm --version").ignore_stderr().read().is_err() {
        install(shell, &["nodejs", "npm"])?;
    }
    let _inside = shell.push_dir("crates/web");
    cmd!(shell, "npm ci --ignore-scripts --no-audit --no-fund").run()?;
    cmd!(shell, "node_modules/.bin/biome ci --error-on-warnings").run()?;
    cmd!(shell, "node_modules/.bin/tsc").run()?;
    for (ours, theirs) in VENDORED {
        let (ours, theirs) = (format!("assets/vendor/{ours}"), format!("node_modules/{theirs}"));
        ensure!(
            shell.read_file(&ours)? == shell.read_file(&theirs)?,
            "in crates/web, copy {theirs} to {ours}"
        );
    }
    Ok(())
}
