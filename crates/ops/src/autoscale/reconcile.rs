//! Compares Slurm with the cloud, so that no machine is paid for in vain and no job waits for one
//! that is gone.

use std::time::Duration;

use cluster_core::model::money::seconds_since_1970;
use cluster_playbook::{
    features::steward::STARTER,
    slurm::{LINK_DOWN, NodeFlag, NodeState, Unavailable},
};

use super::{
    connect_to_controller, end_machine, files::StewardFiles, unavailable::set_unavailable,
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        slurmctld::{Snapshot, order_slurm, running_slurm},
    },
};

/// What one node needs, so that Slurm and the cloud agree on it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Correction {
    End,
    SetDown(&'static str),
    /// It has set itself down.
    PowerDown,
    /// A power-down that spares jobs. Only that ends "not responding" for a node that is off.
    Reset,
    PutBack,
    /// Its launch was cut short.
    Resume,
    /// If what it was set up from has changed.
    Refresh,
}

/// How Slurm's own reasons for a drain begin. Each is about one machine, and goes with it.
const FAULTS: [&str; 5] = [
    "Kill task failed",
    "Prolog error",
    "Epilog error",
    "batch job complete failure",
    "Duplicate jobid",
];

/// For a node that no other process is at.
fn correction(
    state: &NodeState,
    has_machine: bool,
    retry_after: Duration,
    now: u64,
) -> Option<Correction> {
    let unavailable = Unavailable::of(state).map(|(why, _)| why);
    let is_for = |start: &str| state.reason.as_deref().is_some_and(|it| it.starts_with(start));
    let is_given_up = |start| state.is(NodeFlag::Down) && is_for(start);
    let is_unheard = state.is(NodeFlag::PoweredDown)
        && state.is(NodeFlag::NotResponding)
        && !state.is_out_of_service();
    let is_unwell = state.health_problem().is_some() || state.is_drained_for_money();
    let has_rested =
        state.reason_time.is_none_or(|at| now.saturating_sub(at) >= retry_after.as_secs());
    match unavailable {
        _ if has_machine && (state.is_asleep() || unavailable.is_some()) => Some(Correction::End),
        _ if state.is(NodeFlag::PowerDown) && !has_machine => None,
        Some(_) if !state.is_asleep() => Some(Correction::PowerDown),
        Some(Unavailable::Paused) => None,
        // The cloud has just answered.
        Some(Unavailable::NotLaunched) if is_for(&Unavailable::NotLaunched.reason(LINK_DOWN)) => {
            Some(Correction::PutBack)
        }
        Some(Unavailable::NotLaunched) => has_rested.then_some(Correction::PutBack),
        Some(_) => Some(Correction::PutBack),
        None if is_given_up("ResumeTimeout") => {
            Some(Correction::SetDown("it was not ready in time"))
        }
        None if is_given_up("Not responding") => Some(Correction::SetDown("it stopped answering")),
        None if state.is_asleep() && FAULTS.into_iter().any(is_for) => Some(Correction::PutBack),
        // Its trouble goes with its machine, so that need not be paid for until the idle time is up.
        None if is_unwell && state.is_asleep() => Some(Correction::PutBack),
        None if is_unwell && state.state == [NodeFlag::Idle, NodeFlag::Cloud, NodeFlag::Drain] => {
            Some(Correction::Reset)
        }
        None if is_unheard => Some(Correction::Reset),
        // The rest of those that are down are so by an admin's word.
        None if state.is_asleep() || state.is(NodeFlag::Down) => None,
        None if state.is(NodeFlag::PoweringUp) => Some(Correction::Resume),
        None if has_machine => Some(Correction::Refresh),
        None => Some(Correction::SetDown("its instance is gone")),
    }
}

/// Whether Slurm says, at this moment, that jobs may run on a machine of `node`.
pub(crate) async fn is_wanted(session: &Session<'_>, node: &NodeName) -> bool {
    let controller = connect_to_controller(session).await.ok();
    let snapshot = Snapshot::if_available(controller.as_ref()).await;
    let state = snapshot.as_ref().and_then(|it| it.nodes.get(node.as_str()));
    state.is_some_and(|it| !it.is_asleep() && Unavailable::of(it).is_none())
}

pub(crate) async fn reconcile(session: &mut Session<'_>) -> OrStop {
    let (files, spec) = (StewardFiles::of(session), session.spec);
    let (cloud, controller) = (session.sites.instances()?, connect_to_controller(session).await?);
    // Without slurmctld nothing can be told. If that lasts, the nodes end themselves.
    let Some(before) = Snapshot::take(&controller, Privilege::Root).await? else {
        return Ok(());
    };
    let awake = cloud.elastic_instances().await?;
    let (after, nodes) = (running_slurm(&controller).await?, files.record()?.nodes);
    let now = seconds_since_1970();
    let is_being_changed = files.try_lock("cluster")?.is_none();

    let (mut corrections, digest) = (Vec::new(), files.set_up_digest());
    for node in &nodes {
        let name = &node.name;
        let state = after.nodes.get(name.as_str());
        let Some((state, elastic_settings)) =
            state.zip(node.group().and_then(|it| spec.elastic_settings(it)))
        else {
            continue;
        };
        // The list of machines may be older than a change of power.
        let power = |it: &NodeState| (it.is_asleep(), it.is(NodeFlag::PoweringUp));
        let is_steady = before.nodes.get(name.as_str()).map(power) == Some(power(state));
        let has_machine = awake.iter().any(|it| it.node == *name && !it.is_useless);
        let correction = correction(state, has_machine, elastic_settings.retry_after.0, now)
            .filter(|correction| match correction {
                Correction::Refresh => !is_being_changed && files.is_due(name, &digest),
                _ => is_steady,
            });
        if let Some(correction) = correction
            && files.try_lock_node(name)?.is_some()
        {
            corrections.push((name, correction));
        }
    }
    for it in &awake {
        let is_known = nodes.iter().any(|node| node.name == it.node && node.elastic.is_some());
        // While `up` runs, the record may not have the node yet.
        if it.is_useless
            || (!is_known && !is_being_changed)
            || (corrections.contains(&(&it.node, Correction::End))
                && !is_wanted(session, &it.node).await)
        {
            session.working(it.node.as_str(), "ending an instance that Slurm has no use for");
            end_machine(session, &it.node, &it.machine).await?;
        }
    }
    // These two end a node's jobs, and ending the machines above can have taken minutes.
    let ends_jobs = |it: &Correction| matches!(it, Correction::SetDown(_) | Correction::PowerDown);
    if corrections.iter().any(|(_, it)| ends_jobs(it)) {
        let latest = running_slurm(&controller).await?;
        let view = |of: &Snapshot, name: &NodeName| {
            of.nodes.get(name.as_str()).map(|it| (it.state.clone(), it.reason.clone()))
        };
        corrections
            .retain(|(name, it)| !ends_jobs(it) || view(&latest, name) == view(&after, name));
    }
    for (name, correction) in &corrections {
        if let Correction::SetDown(cause) = correction {
            let result =
                set_unavailable(session, &controller, &[name], Unavailable::Lost, cause).await;
            session.tolerate(result);
        }
    }
    let those = |wanted: &[Correction]| {
        hostlist::fold(corrections.iter().filter(|it| wanted.contains(&it.1)).map(|it| it.0))
    };
    for (correction, doing, order) in [
        (Correction::PowerDown, "powering down", calls::slurm::power_down as fn(String) -> _),
        (Correction::Reset, "resetting", calls::slurm::power_down_when_idle),
        (Correction::PutBack, "putting back", calls::slurm::resume_nodes),
    ] {
        let names = those(&[correction]);
        if !names.is_empty() {
            order_slurm(session, &controller, &format!("{doing} {names}"), order(names)).await?;
        }
    }
    let due = those(&[Correction::Resume, Correction::Refresh]);
    if !due.is_empty() {
        let script = Script::strict().call(calls::steward::start_resume(STARTER, &due));
        controller.query("resuming nodes", script).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_state_has_its_correction() {
        let (gone, full) =
            (Some(Correction::SetDown("its instance is gone")), "elastic: can't launch: x");
        for (state, reason, has_machine, expected) in [
            ("IDLE+CLOUD+POWERED_DOWN", "", false, None),
            ("IDLE+CLOUD+POWERED_DOWN", "", true, Some(Correction::End)),
            ("IDLE+CLOUD+POWERING_DOWN", "", true, Some(Correction::End)),
            ("MIXED+CLOUD", "", true, Some(Correction::Refresh)),
            ("MIXED+CLOUD+DRAIN", "by ana [ana@5]", true, Some(Correction::Refresh)),
            ("MIXED+CLOUD", "", false, gone),
            ("IDLE+CLOUD+DRAIN", "by ana [ana@5]", false, gone),
            ("IDLE+CLOUD+DRAIN+POWER_DOWN", "by ana [ana@5]", false, None),
            ("IDLE+CLOUD+DRAIN+POWERED_DOWN", "by ana [ana@5]", false, None),
            (
                "IDLE+CLOUD+DRAIN+POWERED_DOWN",
                "Kill task failed [root@5]",
                false,
                Some(Correction::PutBack),
            ),
            ("IDLE+CLOUD+DRAIN", "health: x [root@5]", true, Some(Correction::Reset)),
            ("MIXED+CLOUD+DRAIN", "health: x [root@5]", true, Some(Correction::Refresh)),
            (
                "IDLE+CLOUD+DRAIN+POWERED_DOWN",
                "health: x [root@5]",
                false,
                Some(Correction::PutBack),
            ),
            ("IDLE+CLOUD+POWERED_DOWN+NOT_RESPONDING", "", false, Some(Correction::Reset)),
            ("MIXED+CLOUD+POWERING_UP", "", false, Some(Correction::Resume)),
            ("DOWN+CLOUD+POWERED_DOWN", "bad luck [ana@5]", false, None),
            ("DOWN+CLOUD+POWERED_DOWN", &format!("{full} [root@950]"), false, None),
            (
                "DOWN+CLOUD+POWERED_DOWN",
                &format!("{full} [root@900]"),
                false,
                Some(Correction::PutBack),
            ),
            ("DOWN+CLOUD+POWERED_DOWN", "elastic: group paused: x [root@5]", false, None),
            ("DOWN+CLOUD", "elastic: lost: x [root@5]", true, Some(Correction::End)),
            ("DOWN+CLOUD+POWER_DOWN", "elastic: lost: x [root@5]", false, None),
            (
                "DOWN+CLOUD+POWERING_DOWN",
                "elastic: lost: x [root@5]",
                false,
                Some(Correction::PutBack),
            ),
        ] {
            let reason = if reason.is_empty() { String::new() } else { format!("Reason={reason}") };
            let text =
                format!("NodeName=a State={state} CPUAlloc=0 SlurmdStartTime=None\n   {reason}");
            let node = &cluster_playbook::slurm::parse_nodes(&text)[0];
            assert_eq!(
                correction(node, has_machine, Duration::from_secs(60), 1000),
                expected,
                "{text}"
            );
        }
    }
}
