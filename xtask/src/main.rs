//! Development tasks. Each installs what it needs.

#![allow(clippy::print_stderr)]

mod apt;
mod dist;
mod page;
mod releases;

use std::{
    os::unix::process::CommandExt as _,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Result, bail, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::apt::install;

const USAGE: &str = "\
cargo xtask test [ARGS]   the unit tests, then e2e
cargo xtask e2e [ARGS]    the end-to-end scenarios; `e2e --help` tells how to choose them
cargo xtask demo [ARGS]   a throwaway cluster; takes `--backend aws` or `hybrid`, `-- COMMAND`
cargo xtask bench [ARGS]  times a release build; takes `--hosts 3,16`, `--rounds 1`, `--no-aws`
cargo xtask codegen       writes the generated pages of the manual; `test` checks them
cargo xtask dist          a release archive for this kind of machine, in target/dist
cargo xtask lint          rustfmt, clippy, shellcheck, ruff, mypy, Biome and tsc
cargo xtask screenshot    draws docs/web.png from the demo's cluster";

const CONTAINER_TOOLS: &[&str] = &[
    "apt-utils",
    "debian-archive-keyring",
    "iproute2",
    "mmdebstrap",
    "openssh-client",
    "systemd-container",
];
const SCENARIO_TOOLS: &[&str] = &["nftables", "openssl", "python3-venv", "tmux"];
const BROWSER_TOOLS: &[&str] = &["chromium-driver", "curl", "fonts-dejavu-core", "fonts-inter"];
const VM_TOOLS: &[&str] = &["e2fsprogs", "qemu-system-x86"];

/// Which packages cargo builds.
const EVERYTHING: &[&str] = &["--workspace"];
const WITHOUT_AWS: &[&str] = &["-p", "cluster", "-p", "cluster-tests", "--no-default-features"];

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
        Some(("test", rest)) => test(&shell, rest),
        Some(("e2e", rest)) => e2e(&shell, rest),
        Some(("demo", rest)) => demo(&shell, rest),
        Some(("screenshot", [])) => {
            let file = [shell.current_dir().join("docs/web.png").display().to_string()];
            build_with_images(
                &shell,
                WITHOUT_AWS,
                &[CONTAINER_TOOLS, BROWSER_TOOLS],
                "screenshot",
                &file,
            )?;
            testbed(&shell, &["screenshot"], &file)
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

/// Ends with the demo's own exit status.
fn demo(shell: &Shell, arguments: &[String]) -> Result<()> {
    let mut options = arguments.iter().take_while(|it| *it != "--");
    let (packages, tools): (_, &[_]) =
        if options.any(|it| ["aws", "hybrid"].contains(&it.trim_start_matches("--backend="))) {
            (EVERYTHING, &[CONTAINER_TOOLS, SCENARIO_TOOLS])
        } else {
            (WITHOUT_AWS, &[CONTAINER_TOOLS])
        };
    build_with_images(shell, packages, tools, "demo", arguments)?;
    Err(testbed_command(shell, &["demo"], arguments)?.exec().into())
}

fn test(shell: &Shell, arguments: &[String]) -> Result<()> {
    build_for_e2e(shell, arguments)?;
    cmd!(shell, "cargo test --locked --workspace").run()?;
    for (path, text) in generated_pages(shell)? {
        ensure!(
            shell.read_file(&path)? == text,
            "{path} is out of date; run `cargo xtask codegen`"
        );
    }
    testbed(shell, &["e2e"], arguments)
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
    if arguments.iter().any(|argument| ["--help", "-h", "--list"].contains(&argument.as_str())) {
        cmd!(shell, "cargo build --locked --workspace --bin testbed").run()?;
    } else {
        build_for_e2e(shell, arguments)?;
    }
    testbed(shell, &["e2e"], arguments)
}

fn build_for_e2e(shell: &Shell, arguments: &[String]) -> Result<()> {
    let common = [CONTAINER_TOOLS, SCENARIO_TOOLS, BROWSER_TOOLS].concat();
    let mut tools = vec![common.as_slice()];
    if !arguments.iter().any(|argument| argument == "--no-vm") {
        // One after the other, since apt must be free to remove a qemu-utils of another version.
        tools.extend([VM_TOOLS, &["qemu-utils"]]);
    }
    build_with_images(shell, EVERYTHING, &tools, "e2e", arguments)?;
    let testbed = std::env::current_exe()?.with_file_name("testbed");
    releases::build_for(shell, &cmd!(shell, "{testbed} e2e --list {arguments...}").read()?)
}

/// Builds `packages`, and meanwhile installs `tools` and builds the images that `task` needs.
fn build_with_images(
    shell: &Shell,
    packages: &[&str],
    tools: &[&[&str]],
    task: &str,
    arguments: &[String],
) -> Result<()> {
    let build = |more: &'static [&str]| {
        move |shell: &Shell| Ok(cmd!(shell, "cargo build --locked {packages...} {more...}").run()?)
    };
    at_once(shell, build(&["--bin", "testbed"]), |shell| {
        tools.iter().try_for_each(|group| install(shell, group))
    })?;
    at_once(shell, build(&[]), |shell| testbed(shell, &["--only-images", task], arguments))
}

fn at_once(
    shell: &Shell,
    first: impl FnOnce(&Shell) -> Result<()> + Send,
    second: impl FnOnce(&Shell) -> Result<()>,
) -> Result<()> {
    let own_shell = shell.clone();
    std::thread::scope(|scope| {
        let first = scope.spawn(move || first(&own_shell));
        let second = second(shell);
        first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(second)
    })
}

fn bench(shell: &Shell, arguments: &[String]) -> Result<()> {
    install(shell, &[CONTAINER_TOOLS, SCENARIO_TOOLS].concat())?;
    let no_aws = arguments.iter().find(|it| *it == "--no-aws");
    let binary = dist::release_binary(shell, no_aws.map(|_| "--no-default-features"))?;
    let rest = [arguments, &[format!("--binary={}", binary.display())]].concat();
    cmd!(shell, "cargo build --locked {WITHOUT_AWS...}").run()?;
    testbed(shell, &["bench"], &rest)?;
    for nodes in ["500", "5000"] {
        cmd!(
            shell,
            "cargo bench --quiet --locked --package cluster-ops --bench planning -- {nodes}"
        )
        .quiet()
        .run()?;
    }
    Ok(())
}

/// Not xshell's kind of command, which would close the standard input of the demo's shell.
fn testbed_command(shell: &Shell, task: &[&str], arguments: &[String]) -> Result<Command> {
    // Cargo puts it beside this program.
    let testbed = std::env::current_exe()?.with_file_name("testbed");
    Ok(as_root(shell, testbed).args(task).args(arguments).into())
}

fn testbed(shell: &Shell, task: &[&str], arguments: &[String]) -> Result<()> {
    let status = testbed_command(shell, task, arguments)?.status()?;
    ensure!(status.success(), "`testbed {}` failed", task.join(" "));
    Ok(())
}

fn lint(shell: &Shell) -> Result<()> {
    install(shell, &["python3-venv", "shellcheck"])?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- --deny warnings").run()?;
    let mut scripts = vec![PathBuf::from(".ci/run")];
    scripts.extend(cmd!(shell, "git ls-files *.sh").read()?.lines().map(PathBuf::from));
    cmd!(shell, "shellcheck {scripts...}").quiet().run()?;
    for program in cmd!(shell, "git ls-files *.pl").read()?.lines() {
        cmd!(shell, "perl -c {program}").run()?;
    }
    page::lint(shell)?;

    let python = as_root(shell, "sh").arg("tests/shell/python-env.sh").read()?;
    let _inside = shell.push_dir("tests/cloud");
    cmd!(shell, "{python}/bin/ruff format --no-cache --check").run()?;
    cmd!(shell, "{python}/bin/ruff check --no-cache").run()?;
    Ok(cmd!(shell, "{python}/bin/mypy --cache-dir=/dev/null .").run()?)
}

fn as_root(shell: &Shell, program: impl AsRef<Path>) -> Cmd<'_> {
    if rustix::process::geteuid().is_root() {
        shell.cmd(program)
    } else {
        shell
            .cmd("sudo")
            .arg("--preserve-env=CLUSTER_TESTBED_CACHE,CLUSTER_TESTBED_PATIENCE,UPDATE_EXPECT")
            .arg(program.as_ref())
    }
}
