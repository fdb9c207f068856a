//! `cargo xtask demo`: the real `cluster up` on throwaway hosts, and then a shell or a command.

mod cloud;
mod hybrid;
mod machines;
mod port;

use std::{
    io::IsTerminal,
    process::{Command, ExitCode},
};

use anyhow::Result;

pub(crate) use self::{machines::screenshot, port::join};
use crate::bed::{self, Distro, Lab, WebServer, quote, sandbox};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    /// Three containers with stand-in GPUs
    Ssh,
    /// A simulated account, with an elastic group named `cloud`
    Aws,
    /// Two containers behind a NAT, joined to that group
    Hybrid,
}

#[derive(clap::Args)]
pub(crate) struct Demo {
    #[arg(long, value_enum, default_value = "ssh")]
    backend: Backend,
    #[arg(long, default_value = "debian13")]
    distro: Distro,
    /// The port of its page, on this machine's loopback
    #[arg(long, default_value_t = 8477)]
    port: u16,
    /// Runs beside the cluster.yaml in place of the tour and the shell. A single word is a line of shell
    #[arg(last = true)]
    command: Vec<String>,
}

impl Demo {
    pub(crate) fn prepare_images(&self) -> Result<()> {
        match self.backend {
            Backend::Ssh => self.distro.prepare_image(),
            Backend::Aws => self.distro.prepare_cloud_image().and(bed::python("cloud")).map(drop),
            Backend::Hybrid => {
                self.distro.prepare_installed_image()?;
                self.distro.prepare_cloud_image().and(bed::python("cloud")).map(drop)
            }
        }
    }

    pub(crate) fn enter_sandbox(&self) -> Result<ExitCode> {
        if self.command.is_empty() {
            sandbox::run_again_inside(port::offer_port(self.port)?)
        } else {
            sandbox::run_again_inside(drop)
        }
    }

    pub(crate) fn run(&self) -> ExitCode {
        let lab = Lab::new(self.distro);
        match self.backend {
            Backend::Ssh => machines::run(self, &lab),
            Backend::Aws => cloud::run(self, &lab),
            Backend::Hybrid => hybrid::run(self, &lab),
        }
    }

    /// Runs `up`, and then the user's command, or else `tour`, the page and a shell.
    fn lead(&self, operator: &Operator, up: &str, tour: impl FnOnce() -> bool) -> ExitCode {
        if !operator.show(&["cat cluster.yaml", up]) {
            return ExitCode::FAILURE;
        }
        match self.command.as_slice() {
            [] if tour() => operator.offer_page_and_shell(self.port),
            [] => ExitCode::FAILURE,
            [line] => operator.run(line),
            words => operator.run(&Vec::from_iter(words.iter().map(|it| quote(it))).join(" ")),
        }
    }
}

/// The machine on which `cluster` runs.
struct Operator<'a> {
    lab: &'a Lab,
    command: &'a dyn Fn(&str) -> Command,
}

impl Operator<'_> {
    fn run(&self, script: &str) -> ExitCode {
        let mut command = (self.command)(script);
        command.envs(std::env::var_os("TERM").map(|kind| ("TERM", kind)));
        sandbox::exit_code(command.status().unwrap())
    }

    /// Leaves standard input and output to the user's command.
    fn show(&self, steps: &[&str]) -> bool {
        steps.iter().all(|step| {
            eprintln!("\n$ {step}");
            self.run(&format!("exec >&2 </dev/null; {step}")) == ExitCode::SUCCESS
        })
    }

    fn offer_page_and_shell(&self, port: u16) -> ExitCode {
        let web = format!("cluster web --no-open --allow-changes --port {port}");
        let server = WebServer::start(self.lab, (self.command)(&format!("exec {web}")));
        eprintln!("\n$ {web} &\n{}", server.url);
        if !std::io::stdin().is_terminal() {
            return ExitCode::SUCCESS;
        }
        eprintln!(
            "\nOpen that address in a browser. This shell is the operator's: try `cluster status`, `cluster ssh`,"
        );
        eprintln!(
            "or edit cluster.yaml and run `cluster plan`. When you `exit`, the hosts are thrown away."
        );
        self.run("PS1='demo$ ' exec bash --norc")
    }
}
