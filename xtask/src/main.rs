//! Development tasks. Each installs what it needs.

#![allow(clippy::print_stderr)]

mod dist;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use xshell::{Cmd, Shell, cmd};

const USAGE: &str = "\
cargo xtask test [ARGS]   the unit tests, then e2e
cargo xtask e2e [ARGS]    the end-to-end scenarios; `e2e --help` tells how to choose them
cargo xtask demo          a throwaway cluster of three containers
cargo xtask bench [ARGS]  times a release build; takes `--hosts 3,16`, `--rounds 1`, `--no-aws`
cargo xtask codegen       writes the generated pages of the manual; `test` checks them
cargo xtask dist          a release archive for this kind of machine, in target/dist
cargo xtask lint          rustfmt, clippy, shellcheck, ruff and mypy";

const CONTAINER_TOOLS: &[&str] = &[
    "apt-utils",
    "debian-archive-keyring",
    "iproute2",
    "mmdebstrap",
    "openssh-client",
    "systemd-container",
];
const SCENARIO_TOOLS: &[&str] = &["nftables", "openssl", "python3-venv", "tmux"];
const VM_TOOLS: &[&str] = &["e2fsprogs", "qemu-system-x86"];

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("test", rest)) => {
            cmd!(shell, "cargo test --locked --workspace").run()?;
            for (path, text) in generated_pages(&shell)? {
                ensure!(
                    shell.read_file(&path)? == text,
                    "{path} is out of date; run `cargo xtask codegen`"
                );
            }
            e2e(&shell, rest)
        }
        Some(("e2e", rest)) => e2e(&shell, rest),
        Some(("demo", rest)) => {
            install(&shell, CONTAINER_TOOLS)?;
            testbed(&shell, "demo", rest)
        }
        Some(("bench", rest)) => bench(&shell, rest),
        Some(("codegen", [])) => Ok(generated_pages(&shell)?
            .into_iter()
            .try_for_each(|(path, text)| shell.write_file(path, text))?),
        Some(("dist", [])) => dist::dist(&shell),
        Some(("lint", [])) => lint(&shell),
        _ => bail!("the tasks are\n{USAGE}"),
    }
}

/// Each path, with the text that it should have.
fn generated_pages(shell: &Shell) -> Result<Vec<(String, String)>> {
    cmd!(shell, "cargo build --locked --workspace").run()?;
    let cluster = std::env::current_exe()?.with_file_name("cluster");
    let page = |name| {
        Ok((
            format!("docs/{name}-reference.md"),
            cmd!(shell, "{cluster} reference {name}").read()? + "\n",
        ))
    };
    ["cli", "config"].into_iter().map(page).collect()
}

fn e2e(shell: &Shell, arguments: &[String]) -> Result<()> {
    if arguments.iter().any(|argument| argument == "--real-aws") {
        // As the user, whose credentials it needs.
        cmd!(shell, "cargo build --locked --workspace").run()?;
        let testbed = std::env::current_exe()?.with_file_name("testbed");
        return Ok(cmd!(shell, "{testbed} e2e {arguments...}").run()?);
    }
    install(shell, &[CONTAINER_TOOLS, SCENARIO_TOOLS].concat())?;
    if !arguments.iter().any(|argument| argument == "--no-vm") {
        install(shell, VM_TOOLS)?;
        // Afterwards, since apt must be free to remove a qemu-utils of another version first.
        install(shell, &["qemu-utils"])?;
    }
    testbed(shell, "e2e", arguments)
}

fn bench(shell: &Shell, arguments: &[String]) -> Result<()> {
    install(shell, &[CONTAINER_TOOLS, SCENARIO_TOOLS].concat())?;
    let no_aws = arguments.iter().find(|it| *it == "--no-aws");
    let binary = dist::release_binary(shell, no_aws.map(|_| "--no-default-features"))?;
    let rest = [arguments, &[format!("--binary={}", binary.display())]].concat();
    testbed(shell, "bench", &rest)?;
    for nodes in ["500", "5000"] {
        cmd!(
            shell,
            "cargo bench --quiet --locked --package cluster-core --bench planning -- {nodes}"
        )
        .quiet()
        .run()?;
    }
    Ok(())
}

fn testbed(shell: &Shell, task: &str, arguments: &[String]) -> Result<()> {
    cmd!(shell, "cargo build --locked --workspace").run()?;
    // Cargo puts it beside this program.
    let testbed = std::env::current_exe()?.with_file_name("testbed");
    // xshell would close standard input, and the demo offers a shell.
    let status =
        std::process::Command::from(as_root(shell, testbed).arg(task).args(arguments)).status()?;
    if !status.success() {
        bail!("{task} failed");
    }
    Ok(())
}

fn lint(shell: &Shell) -> Result<()> {
    install(shell, &["python3-venv", "shellcheck"])?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- --deny warnings").run()?;
    let mut scripts = vec![PathBuf::from(".ci/run")];
    for directory in ["crates/core/shell", "examples/hooks", "tests/shell"] {
        scripts.extend(shell.read_dir(directory)?);
    }
    cmd!(shell, "shellcheck {scripts...}").quiet().run()?;

    let python = as_root(shell, "sh").arg("tests/shell/python-env.sh").read()?;
    let _inside = shell.push_dir("tests/cloud");
    cmd!(shell, "{python}/bin/ruff format --no-cache --check").run()?;
    cmd!(shell, "{python}/bin/ruff check --no-cache").run()?;
    Ok(cmd!(shell, "{python}/bin/mypy --cache-dir=/dev/null .").run()?)
}

fn install(shell: &Shell, packages: &[&str]) -> Result<()> {
    let is_installed = |package: &&str| {
        let query = cmd!(shell, "dpkg-query -W").args(["-f", "${db:Status-Status}", package]);
        query.ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    if packages.iter().all(is_installed) {
        return Ok(());
    }
    eprintln!("Installing {} with apt.", packages.join(", "));
    let apt = || as_root(shell, "env").args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    // A source that has nothing to do with us may fail the update; the install decides.
    apt().arg("update").ignore_status().run()?;
    Ok(apt().args(["install", "--no-install-recommends"]).args(packages).ignore_stdout().run()?)
}

fn as_root(shell: &Shell, program: impl AsRef<Path>) -> Cmd<'_> {
    if rustix::process::geteuid().is_root() {
        shell.cmd(program)
    } else {
        shell.cmd("sudo").arg("--preserve-env=CLUSTER_TESTBED_CACHE").arg(program.as_ref())
    }
}
