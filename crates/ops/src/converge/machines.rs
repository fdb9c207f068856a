//! The making and replacing of a cloud's machines, with the lock and the questions around it.

use std::time::Duration;

use cluster_core::sites::provider::Proposal;
use cluster_playbook::slurm::NodeState;

use super::{inputs::Inputs, losses::config_losses};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        cloud::{proposal_losses, save_state},
        disruption::{Disruption, drain_and_wait},
        first_login::await_login,
        hosts::controller_of,
        lock::lock_if_reachable,
        slurmctld::Snapshot,
        spending::gateway_if_reachable,
    },
    store::record::Record,
};

/// slurmctld refuses questions for a moment as it starts, and under load.
const SLURM_ATTEMPTS: usize = 3;
const SLURM_PAUSE: Duration = Duration::from_secs(3);

/// The machines whose jobs must end first. A second one under a name that stays is not the one
/// that Slurm knows.
pub(crate) fn ending_machines(proposal: &Proposal) -> Disruption {
    let stays = |name: &_| proposal.inventory.hosts.iter().any(|h| h.name.as_ref() == Some(name));
    Disruption::of(
        proposal.replaced.iter().chain(proposal.surplus.iter().filter(|name| !stays(name))),
    )
}

/// The elastic nodes that are off, and that the controller would launch as they must not be.
async fn outdated_powered_down(
    controller: &Remote,
    spec: &Spec,
    snapshot: &Snapshot,
) -> Result<Disruption> {
    let record = Record::fetch(controller).await?;
    let changed = record.iter().flat_map(|it| it.recorded().spec.elastic_nodes_changed_by(spec));
    let is_off =
        |name: &NodeName| snapshot.nodes.get(name.as_str()).is_some_and(NodeState::is_asleep);
    Ok(Disruption::of(changed.filter(is_off)))
}

/// `None` if there is no controller, or its slurmctld is stopped or keeps failing to answer.
async fn ask_slurm(
    session: &mut Session<'_>,
    controller: Option<&Remote>,
) -> OrStop<Option<Snapshot>> {
    let Some(controller) = controller else { return Ok(None) };
    for _ in 0..SLURM_ATTEMPTS {
        match Snapshot::take(controller, Privilege::Root).await {
            Err(finding) if finding.code == Code::StepFailed => {
                session.working(&controller.label, "waiting for slurmctld");
                tokio::time::sleep(SLURM_PAUSE).await;
            }
            other => return Ok(other?),
        }
    }
    Ok(None)
}

/// The jobs on the `ending` machines that are not waited for.
fn job_losses(
    session: &Session<'_>,
    ending: &Disruption,
    snapshot: Option<&Snapshot>,
) -> Vec<Loss> {
    match snapshot {
        Some(_) => ending.losses(snapshot, session.ends_jobs),
        None if ending.is_empty() => Vec::new(),
        None => {
            vec![Loss::serious(
                LossKind::Jobs,
                "can't wait for jobs, since slurmctld does not answer",
            )]
        }
    }
}

/// Carries out `proposal` once the jobs in its way have ended, and returns the machines of all sites.
pub(crate) async fn provision(
    session: &mut Session<'_>,
    spec: &Spec,
    inputs: &Inputs,
    proposal: &Proposal,
) -> OrStop<Inventory> {
    let mut controller = lock_if_reachable(session, &proposal.inventory.hosts).await?;
    let ending = ending_machines(proposal);
    let mut snapshot = ask_slurm(session, controller.as_ref()).await?;
    let mut losses = proposal_losses(proposal);
    losses.extend(job_losses(session, &ending, snapshot.as_ref()));
    if let Some(controller) = &controller {
        // A controller that can't say must not keep its cluster from being mended.
        if let Ok(Some(record)) = Record::fetch_with_urls(controller).await {
            losses.extend(
                config_losses(session, controller, &record, spec, &inputs.materials, &[]).await?,
            );
            losses.extend(inputs.losses(&record, spec));
        }
    }
    session.found(super::costs::addition(&session.report));
    let consent = session.approve(losses).await?;
    if consent.is_stale() && snapshot.is_none() {
        // It may have come back while the question stood.
        if controller.is_none() {
            controller = lock_if_reachable(session, &proposal.inventory.hosts).await?;
        }
        snapshot = ask_slurm(session, controller.as_ref()).await?;
    }
    session.begin(consent);
    if let Some((controller, snapshot)) = controller.as_ref().zip(snapshot.as_ref()) {
        let outdated = outdated_powered_down(controller, spec, snapshot).await?;
        drain_and_wait(session, controller, &outdated).await?;
        drain_and_wait(session, controller, &ending).await?;
        // Since the plan was made, a job may have woken a node, or another run may have added one.
        let latest = session.sites.plan(spec).await?;
        session.approve(proposal_losses(&latest)).await?;
        drain_and_wait(session, controller, &ending_machines(&latest)).await?;
    }
    let gateway = gateway_if_reachable(session, &proposal.inventory).await;
    let keeper = if spec.is_hybrid() { &gateway } else { &controller };
    if let Some((costs, keeper)) = inputs.costs.as_ref().zip(keeper.as_ref()) {
        costs.announce(session, keeper).await;
    }
    if spec.is_hybrid() {
        let silent = || {
            Finding::error(Code::HostUnreachable, "the controller no longer answers")
                .remedy("run the command again; the cloud has not been changed")
        };
        let controller = controller.as_ref().ok_or_else(silent)?;
        super::gateway::note_cloud(controller, spec).await?;
    }
    session.stop_if_lock_lost()?;
    if let Some(gateway) = &proposal.inventory.gateway {
        // It may be about to restart, or to let this machine in.
        let behind = proposal.inventory.hosts.iter().filter(|it| it.instance.is_some());
        for host in behind.chain([gateway]) {
            session.disconnect(host).await;
        }
    } else if proposal.moves_controller {
        if let Some(controller) = controller.as_ref().filter(|_| !proposal.restarted.is_empty()) {
            save_state(session, controller).await;
        }
        // Or it would stay taken for a minute, by a connection that is gone.
        session.unlock().await;
        for host in &proposal.inventory.hosts {
            session.disconnect(host).await;
        }
    }
    let created = session.sites.create(spec).await;
    if created.is_err() && !proposal.restarted.is_empty() {
        let failure = restart_controller(session, spec).await.err();
        let name = hostlist::fold(&proposal.restarted);
        session.found(failure.map(|it| it.remedy(format!("the {name} is down; run `cluster up`"))));
    }
    let mut inventory = created?;
    session.found(inventory.findings.clone());
    inventory.hosts.retain(|host| !host.is_waking());
    Ok(inventory)
}

/// Brings back a controller that was stopped for a change which then failed.
async fn restart_controller(session: &Session<'_>, spec: &Spec) -> Result<()> {
    let hosts = session.sites.start(spec).await?.hosts;
    let controller = await_login(session, controller_of(&hosts)?, true).await?;
    let script = Script::of(calls::services::resume_stateful_services());
    controller.query("starting Slurm", script).await.map(drop)
}
