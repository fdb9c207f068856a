//! Gives a command its config, its providers, the SSH transport and the console.

use cluster_onprem_ssh::OnController;
use std::{path::PathBuf, sync::Arc};

use cluster_core::{
    model::finding::{Code, Finding, Result},
    sites::provider::Provider,
    spec::Spec,
};
use cluster_onprem_ssh::{Passwords, SshConnector};
use cluster_ops::session::{
    context::Context,
    report::{Outcome, Report},
};
use serde::Serialize;

use crate::{
    args::{Args, Command, Global},
    backend, config,
    fetch::Downloads,
    journal::Journal,
    output::{Console, Summary, summary},
    run_log,
};

/// How a command ends early.
pub(crate) enum Exit {
    Error(Finding),
    Status(u8),
}

impl From<Finding> for Exit {
    fn from(finding: Finding) -> Self {
        Self::Error(finding)
    }
}

/// The config, and what reading it has found.
pub(crate) fn load(
    Args { command, global }: &Args,
    console: &Console,
) -> Result<(Spec, Vec<Finding>), Exit> {
    let loaded = match command.is_for_everyone() {
        true => config::load_for_anyone(global, console)?,
        false => config::load(global, global.backend, console)?,
    };
    let report = Report::of(loaded.findings, &command.policy());
    match loaded.spec.filter(|_| report.is_done()) {
        Some(spec) => Ok((spec, report.findings)),
        None => Err(Exit::Status(console.finish(&report, summary::nothing))),
    }
}

/// One command's way to a cluster.
pub(crate) struct Run<'a> {
    args: &'a Args,
    console: &'a Console,
    pub(crate) spec: Spec,
    config_findings: Vec<Finding>,
    log: Option<PathBuf>,
    pub(crate) connector: OnController,
    provider: Box<dyn Provider>,
    cloud: Option<Box<dyn Provider>>,
    downloads: Downloads,
}

impl<'a> Run<'a> {
    pub(crate) async fn open(args: &'a Args, console: &'a Console) -> Result<Self, Exit> {
        let (spec, config_findings) = load(args, console)?;
        config_findings.iter().for_each(|finding| console.show_finding(finding));
        let journal = args.command.logged_as().and_then(|name| Journal::begin(&spec.name, name));
        let log = run_log::start(journal.as_ref(), args.global.verbose);
        journal.into_iter().for_each(|journal| console.set_journal(journal));
        let connector = OnController(SshConnector::new(
            spec.ssh.connection.clone(),
            passwords(&args.global, console).await?,
            Arc::new(console.clone()),
        )?);
        let (provider, cloud) = backend::providers(&spec, console).await?;
        let downloads = Downloads { region: spec.aws.as_ref().map(|aws| aws.region.clone()) };
        Ok(Self {
            args,
            console,
            spec,
            config_findings,
            log,
            connector,
            provider,
            cloud,
            downloads,
        })
    }

    pub(crate) fn context(&self) -> Context<'_> {
        let mut context = Context::new(&*self.provider, &self.connector, self.console);
        let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
        let user = user.unwrap_or_else(|| "someone".into());
        context.who = format!("{user} on {}", rustix::system::uname().nodename().to_string_lossy());
        context.policy = self.args.command.policy();
        context.own_program = std::env::current_exe().ok();
        context.has_admins_keys = true;
        context.file = self.console.config_file();
        context.fetcher = Some(&self.downloads);
        context.clouds = Some(self.console);
        context.other_sites.extend(self.cloud.as_deref());
        context
    }

    /// Runs `command` until it ends, or until Ctrl-C.
    pub(crate) async fn perform<T>(
        &self,
        command: impl AsyncFnOnce(&Context<'_>, &Spec) -> T,
    ) -> Result<T, Exit> {
        if self.args.command.is_endless() && self.args.global.json {
            let message = "`--json` prints one document at the end, so it can't be used with `--watch` or `--follow`";
            return Err(Finding::error(Code::Usage, message).into());
        }
        let context = self.context();
        tokio::select! {
            report = Box::pin(command(&context, &self.spec)) => Ok(report),
            _ = tokio::signal::ctrl_c() => Err(self.interruption()),
        }
    }

    fn interruption(&self) -> Exit {
        let remedy = match &self.args.command {
            command if command.is_endless() => return Exit::Status(0),
            Command::Exec { .. } | Command::Ssh { .. } => {
                "the command may still be running on the nodes"
            }
            _ if self.spec.aws.is_some() => {
                "run the command again to continue from here; what exists on AWS is billed until `cluster down`"
            }
            _ => "run the command again to continue from here",
        };
        Finding::error(Code::Interrupted, "interrupted").remedy(remedy).into()
    }

    /// Prints the result, and returns the exit status.
    pub(crate) fn finish<T: Serialize, S: Into<Summary>>(
        self,
        mut report: Report<T>,
        summary: impl FnOnce(&Report<T>) -> S,
    ) -> u8 {
        report.findings.splice(..0, self.config_findings);
        let status = self.console.finish(&report, summary);
        if let Some(path) = self.log.filter(|_| report.outcome == Outcome::Failed) {
            self.console.note(&format!("This run's log is {}", path.display()));
        }
        status
    }

    /// [`Self::perform`], and then [`Self::finish`].
    pub(crate) async fn show<T: Serialize, S: Into<Summary>>(
        self,
        command: impl AsyncFnOnce(&Context<'_>, &Spec) -> Report<T>,
        summary: impl FnOnce(&Report<T>) -> S,
    ) -> Result<u8, Exit> {
        let report = self.perform(command).await?;
        Ok(self.finish(report, summary))
    }
}

async fn passwords(global: &Global, console: &Console) -> Result<Passwords> {
    let mut passwords = Passwords::default();
    if global.ask_password {
        passwords.login = Some(console.read_password("SSH password").await?);
    }
    if global.ask_sudo_password {
        passwords.sudo = Some(console.read_password("sudo password").await?);
    }
    Ok(passwords)
}
