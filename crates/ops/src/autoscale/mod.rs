//! What the steward does. The steward is the controller's own `cluster`, which Slurm's power saving
//! and two timers call. It works from the record, and only ever on elastic nodes.
//!
//! It takes no lock on the cluster, so that a waiting `up` holds up no job.

mod admission;
mod allowances;
pub mod files;
pub(crate) mod gateway;
pub(crate) mod launch;
mod ledger_files;
pub(crate) mod meter;
pub(crate) mod reconcile;
pub(crate) mod ship;
pub(crate) mod unavailable;
mod waiting_jobs;
mod waking;

use std::time::Duration;

use cluster_core::spec::{CONTROLLER_NAME, Login};

use crate::{
    prelude::*,
    session::{OrStop, Session},
};

async fn connect_to_controller(session: &Session<'_>) -> Result<Remote> {
    session.connect_as(&Login::local(), CONTROLLER_NAME.into()).await
}

pub(crate) async fn end_machine(
    session: &mut Session<'_>,
    node: &NodeName,
    machine: &MachineId,
) -> OrStop {
    match session.sites.instances()?.end(machine).await {
        Ok(()) => {
            session.working(node.as_str(), "its instance is ended");
            session.report.changes.push(Change::new(node, Action::Remove, "instance"));
        }
        Err(finding) => session.found([finding.on(node)]),
    }
    Ok(())
}

/// Gives up on a host that hangs, with the words `late`. Any failure is only a warning.
async fn in_time<T>(
    host: &Host,
    deadline: Duration,
    late: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let result = tokio::time::timeout(deadline, work).await;
    let result = result.unwrap_or_else(|_| Err(Finding::error(Code::HostUnreachable, late)));
    result.map_err(|it| Finding { level: Level::Warning, ..it }.on(host.label()))
}
