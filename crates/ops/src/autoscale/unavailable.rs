//! Taking nodes out of service when they can't be had, and telling admins of it.

use std::collections::BTreeMap;

use cluster_playbook::slurm::{NodeFlag, Unavailable};

use super::files::FAILURES_ALLOWED;
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        slurmctld::{Snapshot, order_slurm, running_slurm},
    },
};

/// Sets the nodes down. Their jobs go back to the queue at once, and look for other nodes.
pub(super) async fn set_unavailable(
    session: &mut Session<'_>,
    controller: &Remote,
    names: &[&NodeName],
    why: Unavailable,
    cause: &str,
) -> OrStop {
    let snapshot = running_slurm(controller).await?;
    let is_awake =
        |name: &&&NodeName| snapshot.nodes.get(name.as_str()).is_some_and(|it| !it.is_asleep());
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for name in names {
        // A drain is someone's word, and keeps its reason.
        let drained = snapshot
            .nodes
            .get(name.as_str())
            .filter(|it| it.is(NodeFlag::Drain) && !it.may_get_jobs());
        let reason = drained.and_then(|it| it.reason.clone());
        by_reason.entry(reason.unwrap_or_else(|| why.reason(cause))).or_default().push(name);
    }
    for (reason, names) in by_reason {
        let names = hostlist::fold(names);
        let doing = format!("taking {names} out of service: {reason}");
        order_slurm(session, controller, &doing, calls::slurm::set_nodes_down(&names, &reason))
            .await?;
    }
    let awake = hostlist::fold(names.iter().filter(is_awake));
    if !awake.is_empty() {
        order_slurm(
            session,
            controller,
            &format!("powering {awake} down"),
            calls::slurm::power_down(&awake),
        )
        .await?;
    }
    Ok(())
}

/// Sets down those of `nodes` that are in `group`, have no machine, and that no admin has taken out of service.
pub(super) async fn set_group_unavailable(
    session: &mut Session<'_>,
    controller: &Remote,
    nodes: impl Iterator<Item = &Node>,
    group: &GroupName,
    why: Unavailable,
    cause: &str,
) -> OrStop {
    let snapshot = running_slurm(controller).await?;
    let is_free = |node: &&Node| {
        snapshot.nodes.get(node.name.as_str()).is_some_and(|state| match Unavailable::of(state) {
            Some((earlier, _)) => earlier != Unavailable::Paused,
            None => state.is(NodeFlag::Idle) && state.is_asleep() && !state.is_out_of_service(),
        })
    };
    let names = nodes.filter(|it| it.group() == Some(group)).filter(is_free);
    set_unavailable(session, controller, &names.map(|it| &it.name).collect::<Vec<_>>(), why, cause)
        .await
}

/// A finding for each group that launches nothing now. `level` is that of a pause.
pub(crate) fn group_findings(nodes: &[Node], snapshot: &Snapshot, level: Level) -> Vec<Finding> {
    let mut groups = BTreeMap::new();
    for node in nodes {
        let benching = snapshot.nodes.get(node.name.as_str()).and_then(Unavailable::of);
        let Some((group, (why, cause))) = node.group().zip(benching) else { continue };
        let zone = node.zone.as_ref().filter(|_| why == Unavailable::NotLaunched);
        let place = zone.map(|it| format!(" in {it}")).unwrap_or_default();
        let finding = match why {
            Unavailable::Paused => Finding::new(
                level,
                Code::GroupPaused,
                format!("the group `{group}` is paused: {FAILURES_ALLOWED} launches in a row failed their set-up"),
            )
            .remedy("see `cluster logs controller --service failed-nodes`; fix the cause, and run `cluster up`"),
            Unavailable::NotLaunched => Finding::warning(
                Code::GroupResting,
                format!("the group `{group}` could not launch a node{place}, and is tried again later"),
            )
            .remedy("if AWS has no capacity, list more types in `instance_type`, or more `zones`; `cluster up` tries again at once"),
            Unavailable::NotSetUp | Unavailable::Lost | Unavailable::OverBudget => continue,
        };
        groups.entry((group, zone, why == Unavailable::Paused)).or_insert(finding.log(cause));
    }
    groups.into_values().collect()
}
