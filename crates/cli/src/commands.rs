//! Wires each command to a provider, the SSH transport and the console.

use std::sync::Arc;

use cluster_core::{
    finding::{Code, Finding, Policy, Result},
    provider::{Data, Provider},
    run::{self, Context, Outcome, Report},
    spec::Spec,
};
use cluster_onprem_ssh::{ExistingMachines, Passwords, SshConnector};

use crate::{
    args::{Args, Command, Global},
    config, init,
    output::{Console, Summary},
    run_log, ssh,
};

const CHANGES_PENDING: u8 = 3;

/// Returns the exit status.
pub(crate) async fn run(args: Args, console: &Console) -> u8 {
    let Args { command, global } = args;
    let outcome = match command {
        Command::Init => init::write(&global)
            .map(|()| console.finish(&Report::default(), Summary::Init(&global))),
        _ => with_config(&command, &global, console).await,
    };
    outcome.unwrap_or_else(|finding| console.fail(finding))
}

async fn with_config(command: &Command, global: &Global, console: &Console) -> Result<u8> {
    let policy = command.policy();
    let loaded = config::load(global, console)?;
    let early = Report::of(loaded.findings, &policy);
    let Some(spec) = loaded.spec.filter(|_| early.outcome == Outcome::Done) else {
        return Ok(console.finish(&early, Summary::Nothing));
    };
    if let Command::Validate(_) = command {
        return Ok(console.finish(&early, Summary::Valid(&spec)));
    }
    early.findings.iter().for_each(|finding| console.show_finding(finding));

    let keeps_log = matches!(command, Command::Up { dry_run: false, .. } | Command::Down { .. });
    let log = run_log::start(&spec.name, keeps_log, global.verbose);
    let connector = SshConnector::new(
        spec.ssh.connection.clone(),
        passwords(global, console).await?,
        Arc::new(console.clone()),
    )?;
    let context = context(&ExistingMachines, &connector, console, policy);
    if let Command::Ssh { node, command } = command {
        return ssh::run(&context, &connector, &spec, node.as_deref(), command).await;
    }

    let (mut report, summary) = tokio::select! {
        done = on_hosts(command, global, &context, &spec) => done,
        _ = tokio::signal::ctrl_c() => {
            let finding = Finding::error(Code::Interrupted, "interrupted");
            return Err(finding.remedy("run the command again; it goes on from here"));
        }
    };
    report.findings.splice(..0, early.findings);
    let status = console.finish(&report, summary);
    if let Some(path) = log.filter(|_| report.outcome == Outcome::Failed) {
        console.note(&format!("This run's log is {}", path.display()));
    }
    let pending =
        matches!(command, Command::Plan { check: true, .. }) && !report.changes.is_empty();
    Ok(if status == 0 && pending { CHANGES_PENDING } else { status })
}

async fn on_hosts<'g>(
    command: &Command,
    global: &'g Global,
    context: &Context<'_>,
    spec: &Spec,
) -> (Report, Summary<'g>) {
    match command {
        Command::Up { dry_run: false, .. } => (run::up(context, spec).await, Summary::Up(global)),
        Command::Plan { .. } | Command::Up { .. } => {
            (run::plan(context, spec).await, Summary::Plan)
        }
        Command::Down { delete_data } => {
            let data = if *delete_data { Data::Delete } else { Data::Keep };
            (run::down(context, spec, data).await, Summary::Down)
        }
        _ => (run::status(context, spec).await, Summary::Status),
    }
}

fn context<'a>(
    provider: &'a dyn Provider,
    connector: &'a SshConnector,
    console: &'a Console,
    policy: Policy,
) -> Context<'a> {
    let mut context = Context::new(provider, connector, console);
    let user = std::env::var("USER").unwrap_or_else(|_| "someone".into());
    context.who = format!("{user} on {}", rustix::system::uname().nodename().to_string_lossy());
    context.policy = policy;
    context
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
