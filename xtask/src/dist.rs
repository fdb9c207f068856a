//! The archive that is handed out.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

/// That of Ubuntu 24.04, the system of a controller on AWS.
const NEWEST_LIBC: u32 = 39;
const USUAL_LIBRARIES: [&str; 4] = ["libc.so", "libm.so", "libgcc_s.so", "ld-linux"];

pub(crate) fn release_binary(shell: &Shell, features: Option<&str>) -> Result<PathBuf> {
    cmd!(shell, "cargo build --locked --release --package cluster {features...}").run()?;
    Ok(std::env::current_exe()?.with_file_name("../release/cluster").canonicalize()?)
}

pub(crate) fn dist(shell: &Shell) -> Result<()> {
    let binary = release_binary(shell, None)?;
    let (system, processor) = (std::env::consts::OS, std::env::consts::ARCH);
    if system == "linux" {
        require_portable(&cmd!(shell, "objdump --private-headers {binary}").read()?)?;
    }
    let name = format!("cluster-{}-{system}-{processor}", env!("CARGO_PKG_VERSION"));
    let place = format!("target/dist/{name}");
    shell.remove_path(&place)?;
    shell.create_dir(&place)?;
    cmd!(shell, "cp -R {binary} README.md LICENSE docs examples {place}").run()?;
    cmd!(shell, "{binary} man --into {place}/man/man1").run()?;
    for (kind, file) in [("bash", "cluster.bash"), ("zsh", "_cluster"), ("fish", "cluster.fish")] {
        let script = cmd!(shell, "{binary} completions {kind}").read()?;
        shell.write_file(format!("{place}/completions/{file}"), script + "\n")?;
    }
    cmd!(shell, "tar -czf {place}.tar.gz -C target/dist {name}").run()?;
    eprintln!("Wrote {place}.tar.gz, and the program alone as {place}/cluster.");
    Ok(())
}

fn require_portable(headers: &str) -> Result<()> {
    for library in
        headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED")).map(str::trim)
    {
        ensure!(USUAL_LIBRARIES.iter().any(|it| library.starts_with(it)), "it needs {library}");
    }
    let versions =
        headers.split_whitespace().filter_map(|it| it.strip_prefix("GLIBC_2.")?.parse().ok());
    let libc: u32 = versions.max().context("it names no version of glibc")?;
    ensure!(
        libc <= NEWEST_LIBC,
        "it needs glibc 2.{libc}; build it on Ubuntu 24.04 or an older system"
    );
    eprintln!("It needs glibc 2.{libc} or later, and no other library.");
    Ok(())
}
