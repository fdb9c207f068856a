//! Questions and orders to a running slurmctld.

use std::{collections::HashMap, time::Duration};

use cluster_playbook::slurm::{self, Health, Job, NodeState};
use tokio::time::Instant;

use super::{OrStop, Session};
use crate::prelude::*;

const LONGEST_OUTAGE: Duration = Duration::from_secs(15 * 60);
const REGISTRATION_DEADLINE: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What slurmctld knows.
pub(crate) struct Snapshot {
    pub(crate) nodes: HashMap<String, NodeState>,
    pub(crate) jobs: Vec<Job>,
}

impl Snapshot {
    /// Slurm's state, if there is a controller and it can say. A broken one must not stop the caller.
    pub(crate) async fn if_available(controller: Option<&Remote>) -> Option<Self> {
        Self::take(controller?, Privilege::Root).await.ok().flatten()
    }

    /// As [`Self::if_available`], and a host that is no controller asks the one that it has.
    pub(crate) async fn as_seen_from(host: &Remote, is_controller: bool) -> Option<Self> {
        if is_controller {
            return Self::if_available(Some(host)).await;
        }
        let script = Script::of(calls::slurm::require_node()).call(calls::slurm::show_jobs());
        let answer = host.query("asking Slurm for its jobs", script).await.ok()?;
        Some(Self { nodes: HashMap::new(), jobs: slurm::parse_jobs(&answer) })
    }

    /// Asks slurmctld. `None` if it is not running.
    pub(crate) async fn take(controller: &Remote, privilege: Privilege) -> Result<Option<Self>> {
        let script = Script::of(calls::slurm::require_controller())
            .call(calls::slurm::show_nodes())
            .call(calls::slurm::show_jobs());
        let answer = controller.query_as(privilege, "asking Slurm for its state", script).await?;
        let nodes = slurm::parse_nodes(answer.text("nodes"))
            .into_iter()
            .map(|node| (node.name.clone(), node));
        let snapshot = Self { nodes: nodes.collect(), jobs: slurm::parse_jobs(&answer) };
        Ok(answer.section("stopped").is_none().then_some(snapshot))
    }
}

pub(crate) fn controller_stopped(controller: &Remote) -> Finding {
    Finding::error(Code::NodeNotReady, "slurmctld is not running")
        .remedy("run `cluster up`, which starts it or shows why it fails")
        .on(&controller.label)
}

/// Slurm's state. Stops if slurmctld is not running.
pub(crate) async fn running_slurm(controller: &Remote) -> OrStop<Snapshot> {
    let snapshot = Snapshot::take(controller, Privilege::Root).await?;
    Ok(snapshot.ok_or_else(|| controller_stopped(controller))?)
}

/// During a long wait, slurmctld may be restarted by a backup or by another run.
pub(crate) async fn await_slurm(
    session: &mut Session<'_>,
    controller: &Remote,
) -> OrStop<Snapshot> {
    let deadline = Instant::now() + LONGEST_OUTAGE;
    while Instant::now() < deadline {
        match Snapshot::take(controller, Privilege::Root).await {
            Ok(Some(snapshot)) => return Ok(snapshot),
            Err(finding) if finding.code != Code::StepFailed => {
                return Err(finding.into());
            }
            _ => session.working(&controller.label, "waiting for slurmctld"),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    running_slurm(controller).await
}

pub(crate) async fn order_slurm(
    session: &mut Session<'_>,
    controller: &Remote,
    doing: &str,
    order: calls::slurm::Call,
) -> OrStop {
    session.working(&controller.label, doing);
    let script = Script::strict().call(order);
    controller.query(doing, script).await?;
    Ok(())
}

/// Waits until the slurmd of each of `nodes` has reported to the controller.
pub(crate) async fn await_registration(controller: &Remote, nodes: &[String]) -> Result<()> {
    let deadline = Instant::now() + REGISTRATION_DEADLINE;
    loop {
        // slurmctld refuses questions for a moment as it starts.
        let snapshot = Snapshot::take(controller, Privilege::Root).await.ok().flatten();
        let is_late = |name: &&String| {
            let state = |snapshot: &Snapshot| snapshot.nodes.get(*name).map(|node| node.health());
            snapshot
                .as_ref()
                .is_none_or(|s| matches!(state(s), Some(Health::NotReady | Health::Resumable)))
        };
        let late: Vec<_> = nodes.iter().filter(is_late).collect();
        if late.is_empty() {
            return Ok(());
        }
        if Instant::now() > deadline {
            let message = format!("{} did not come back into service", hostlist::fold(late));
            return Err(Finding::error(Code::NodeNotReady, message)
                .remedy("run `cluster up`, which fixes the problem or shows its cause"));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
