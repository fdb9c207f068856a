//! `cluster steward`, which runs on the controller. It reads no config file and no flag.

use std::sync::Arc;

use clap::Subcommand;
use cluster_core::{
    finding::Result,
    run::{Context, Outcome, steward},
};
use cluster_onprem_ssh::{OnController, Passwords, SshConnector};

use crate::{
    args::{Names, Nodes},
    backend,
    output::{Console, StewardLog},
};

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
    /// Count what is spent, compare Slurm with the cloud, and mend what differs
    Tend,
    /// Send what is new in the nodes' logs to the cloud
    ShipLogs,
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
        return backend::iam_policy(None).map(|_| Outcome::Done);
    };
    let spec = steward::spec()?;
    let ssh = SshConnector::new(
        spec.ssh.connection.clone(),
        Passwords::default(),
        Arc::new(console.clone()),
    );
    let (connector, provider) = (OnController(ssh?), backend::provider_for_steward(&spec).await?);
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
    };
    Ok(report.outcome)
}
