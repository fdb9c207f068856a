//! A run's claim on the nodes that it reboots or upgrades, which keeps other runs from putting them back in service.
//!
//! Unlike the cluster's lock, a claim holds up no work on other nodes, so it can last for days.

use std::collections::BTreeMap;

use cluster_host::remote::{LockWatch, QUERY_DEADLINE};
use cluster_playbook::slurm::NodeState;

use super::{
    OrStop, Session,
    lock::{Lock, SILENCE_SECONDS},
};
use crate::prelude::*;

/// Runs `work` with a claim on `nodes`, or stops if another run has one. `command` is as in `node reboot`.
pub(crate) async fn with_claim<T>(
    session: &mut Session<'_>,
    controller: &Remote,
    command: &str,
    nodes: &[String],
    work: impl AsyncFnOnce(&mut Session<'_>) -> OrStop<T>,
) -> OrStop<T> {
    if nodes.is_empty() {
        return work(session).await;
    }
    let holder = format!("`cluster {command}` of {}", session.context.who);
    let claim = take(controller, &holder, nodes).await?;
    let result = Box::pin(work(session)).await;
    claim.release().await;
    result
}

async fn take(controller: &Remote, holder: &str, nodes: &[String]) -> Result<Lock> {
    let script = Script::of(calls::claims::hold_claim(holder, SILENCE_SECONDS, nodes));
    let mut shell = controller.start(Privilege::Root, script).await?;
    let doing = "claiming the nodes";
    let answer =
        controller.read_until(&mut *shell, doing, QUERY_DEADLINE, |it| it == "held").await?;
    if answer.section("held").is_some() {
        // It ends with the controller's own reboot, and a run goes on without it.
        return Ok(Lock::keep(shell, LockWatch::default()));
    }
    Err(refusal(claims(&answer)).unwrap_or_else(|| {
        Finding::error(Code::StepFailed, format!("{doing} failed"))
            .log(&answer.last_words())
            .on(&controller.label)
    }))
}

/// For a node that is done while others are not. If this fails, the claim ends with the run.
pub(crate) async fn release_claim(controller: &Remote, node: &str) {
    let script = Script::of(calls::claims::release_claim(node));
    let _ = controller.query("releasing the node", script).await;
}

/// Fails if a run that is still going needs one of `nodes` to stay out of service.
pub(crate) async fn require_unclaimed(controller: &Remote, nodes: &[&NodeState]) -> Result<()> {
    let names = nodes.iter().map(|it| &it.name);
    let script =
        Script::of(calls::claims::show_claims(names)).call(calls::claims::show_lock_holder());
    let answer = controller.query("looking for other runs", script).await?;
    let mut claims = claims(&answer);
    if let Some(holder) = answer.section("lock-holder") {
        let drained = nodes.iter().filter(|it| it.is_held_for_a_change());
        claims.extend(drained.map(|it| (it.name.as_str(), holder)));
    }
    refusal(claims).map_or(Ok(()), Err)
}

/// Each claimed node with its holder.
fn claims(answer: &Answer) -> BTreeMap<&str, &str> {
    answer
        .sections()
        .filter_map(|(name, text)| Some((name.strip_prefix("claim ")?, text)))
        .collect()
}

fn refusal(claims: BTreeMap<&str, &str>) -> Option<Finding> {
    let holder = *claims.values().next()?;
    let nodes =
        hostlist::fold(claims.iter().filter(|(_, it)| **it == holder).map(|(node, _)| node));
    let finding =
        Finding::error(Code::Locked, format!("another run is working on {nodes}: {holder}"));
    Some(finding.remedy("wait for that run to finish, or interrupt it; or name only other nodes"))
}
