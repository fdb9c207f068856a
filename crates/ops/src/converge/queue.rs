//! Keeps a change from harming the jobs that wait.

use std::collections::BTreeSet;

use cluster_playbook::slurm::{
    self,
    budget_jobs::{self, BudgetJob},
};

use super::{hosts::Hosts, target::Target};
use crate::{
    prelude::*,
    session::{OrStop, Session},
    spending::waiting::Places,
};

const JOBS_NAMED: usize = 5;

/// Frees those of the jobs that wait for money that are `chosen`.
async fn free_jobs(target: &Target, chosen: impl Fn(&BudgetJob) -> bool) -> Result<()> {
    let controller = &target.controller.remote;
    let answer = controller.query("looking at the queue", budget_jobs::question()).await?;
    let (now, mut jobs) = budget_jobs::parse(&answer).unwrap_or_default();
    jobs.retain(chosen);
    let places = Places::new(&target.cluster.nodes);
    let changes = places.changes(&jobs, now, None);
    if changes.is_empty() {
        return Ok(());
    }
    let free = |script, (job, _)| places.order(script, job, None);
    let script = changes.into_iter().fold(Script::new(), free);
    controller.query("freeing the jobs that waited for money", script).await.map(drop)
}

/// Holds the jobs that were submitted before their uid came to mean several people.
pub(super) async fn hold_jobs_of_shared_uids(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    target: &Target,
) -> OrStop {
    let uids = target.cluster.roster.shared_uids.newly_shared(&target.cluster.nodes);
    if uids.is_empty() || hosts.record.as_ref().is_none_or(|it| it.nodes.is_empty()) {
        return Ok(());
    }
    let script = Script::of(calls::slurm::require_controller());
    let script = script.call(calls::slurm::hold_jobs_of(uids.iter().map(u32::to_string)));
    let answer = target.controller.remote.query("holding jobs", script).await;
    let ids = join(answer?.text("held").lines(), ", ");
    let message =
        format!("these jobs could run as someone else who has the same uid, and are held: {ids}");
    let remedy =
        "cancel them, run `cluster users align`, and ask their owners to submit them again";
    session
        .found((!ids.is_empty()).then(|| Finding::warning(Code::JobsHeld, message).remedy(remedy)));
    Ok(())
}

/// Slurm refuses every change to a job that excludes a node which is gone. So such a job stops waiting for
/// money while its nodes are still there, and the meter then judges it anew.
pub(super) async fn free_jobs_of_departing_nodes(hosts: &Hosts<'_>, target: &Target) -> OrStop {
    let recorded = hosts.record.iter().flat_map(|it| &it.nodes);
    let departing = recorded
        .filter(|old| target.cluster.nodes.iter().all(|it| it.name != old.name))
        .map(|it| it.name.to_string())
        .collect::<BTreeSet<_>>();
    if departing.is_empty() {
        return Ok(());
    }
    let names_one =
        |job: &BudgetJob| job.excluded.iter().chain(&job.kept_off).any(|it| departing.contains(it));
    Ok(free_jobs(target, names_one).await?)
}

/// With no budget, there may be no meter left that would free the jobs that waited for money.
pub(super) async fn free_jobs_of_budget(hosts: &Hosts<'_>, target: &Target) -> OrStop {
    match hosts.spec.budget {
        Some(_) => Ok(()),
        None => Ok(free_jobs(target, |_| true).await?),
    }
}

/// Leaves a partition its present `DefCpuPerGPU` while a queued job could not start with the new one.
pub(super) async fn spare_queued_jobs(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    cluster: &mut Cluster,
) -> OrStop {
    let present = hosts.record.as_ref().map(|it| it.cpus_per_gpu.clone()).unwrap_or_default();
    let mut changing = cluster.cpus_per_gpu.clone();
    changing.retain(|name, cpus| present.get(name) != Some(cpus));
    let controller = hosts.controller().filter(|it| it.facts.traits.slurm_configured);
    if let Some(controller) = controller.filter(|_| !changing.is_empty()) {
        let script = Script::of(calls::slurm::require_controller());
        let script = script.call(calls::slurm::describe_jobs("--states=PENDING"));
        let answer = controller.remote.query("looking at the queue", script).await?;
        let jobs = slurm::parse_details(&answer);
        for (name, cpus) in &changing {
            let stranded =
                jobs.iter().filter(|job| slurm::would_block(job, name, *cpus, &cluster.nodes));
            let ids = join(stranded.take(JOBS_NAMED).map(|job| job.id), ", ");
            if !ids.is_empty() && hosts.deferred_partitions.insert(name.clone()) {
                let message = format!(
                    "a job in `{name}` does not get {cpus} CPUs for each GPU yet, since these queued jobs might then never start: {ids}"
                );
                let finding = Finding::info(Code::DefaultDeferred, message);
                session
                    .found([finding.remedy("run `cluster up` again once these jobs have started")]);
            }
        }
    }
    for name in changing.into_keys().filter(|name| hosts.deferred_partitions.contains(name)) {
        cluster.cpus_per_gpu.remove(&name);
        cluster.cpus_per_gpu.extend(present.get(&name).map(|cpus| (name, *cpus)));
    }
    Ok(())
}
