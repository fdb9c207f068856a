//! `cluster steward`, which runs on the controller and on a gateway. It reads no config file and no flag.

use std::{
    io::{BufRead, Read, Write, stderr, stdin},
    sync::Arc,
};

use clap::Subcommand;
use cluster_core::{
    model::finding::{Code, Finding, Result},
    spec::Spec,
};
use cluster_onprem_ssh::{OnController, Passwords, SshConnector};
use cluster_ops::{
    commands::steward,
    session::{context::Context, report::Outcome},
};

use crate::{
    args::{Names, Nodes},
    backend,
    output::{Console, StewardLog},
};

/// The longest is a log, of 2 MB before it is escaped.
const MAX_ORDER_BYTES: u64 = 16 << 20;

#[derive(Subcommand)]
pub(crate) enum Task {
    #[command(flatten)]
    StewardCommand(StewardCommand),
    /// Succeed if this build can be a steward
    Check,
}

#[derive(Subcommand)]
pub(crate) enum StewardCommand {
    /// Launch these nodes and set them up
    Resume(Nodes),
    /// End their instances
    Suspend(Nodes),
    /// Count what is spent, compare Slurm with the cloud, and fix what differs
    Tend,
    /// Send what is new in the nodes' logs to the cloud
    ShipLogs,
    /// On a gateway, carry out the lab's order on standard input
    Serve,
}

/// Returns the exit status.
pub(crate) async fn run(task: &Task, console: &Console) -> u8 {
    match work(task, console).await {
        Ok(Outcome::Done) => 0,
        Ok(_) => 1,
        Err(finding) => {
            StewardLog::finding(&finding);
            1
        }
    }
}

async fn work(task: &Task, console: &Console) -> Result<Outcome> {
    let Task::StewardCommand(command) = task else {
        return backend::iam_policy(None, false).await.map(|_| Outcome::Done);
    };
    let spec = steward::spec()?;
    let ssh = SshConnector::new(
        spec.ssh.connection.clone(),
        Passwords::default(),
        Arc::new(console.clone()),
    );
    let connector = OnController(ssh?);
    let provider = match steward::gateway(&connector, &spec) {
        Some(gateway) => gateway,
        None => backend::provider_for_steward(&spec).await?,
    };
    let context = Context::new(&*provider, &connector, &StewardLog);
    let report = match command {
        StewardCommand::Resume(nodes) => {
            steward::resume(&context, &spec, &Names::all(&nodes.names)).await
        }
        StewardCommand::Suspend(nodes) => {
            steward::suspend(&context, &spec, &Names::all(&nodes.names)).await
        }
        StewardCommand::Tend => steward::tend(&context, &spec).await,
        StewardCommand::ShipLogs => steward::ship_logs(&context, &spec).await,
        StewardCommand::Serve => return serve(&context, &spec).await.map(|()| Outcome::Done),
    };
    Ok(report.outcome)
}

async fn serve(context: &Context<'_>, spec: &Spec) -> Result<()> {
    let failed = |error| {
        Finding::error(
            Code::StepFailed,
            format!("the lab's order can't be read or answered: {error}"),
        )
    };
    let mut order = String::new();
    stdin().lock().take(MAX_ORDER_BYTES).read_line(&mut order).map_err(failed)?;
    let reply = steward::serve(context, spec, &order).await;
    // Standard output is the steward's log, as for the other tasks.
    stderr().write_all(reply.as_bytes()).map_err(failed)
}
