//! Elastic nodes in a run: the steward's setting up of some, and what `up` does for all.

use std::time::Duration;

use cluster_playbook::slurm::{NodeFlag, NodeState, Unavailable};
use tokio::time::Instant;

use super::{
    hosts::{CloudState, Hosts},
    inputs::Inputs,
    missing_shares,
    prepare::prepare_once,
    target::{Member, Round, Target, find_target},
    verify::not_ready,
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        slurmctld::{await_slurm, order_slurm, running_slurm},
    },
};

const REGISTRATION_DEADLINE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Sets up the nodes in scope, and changes nothing on the controller. Returns those that work.
pub(crate) async fn set_up_elastic_nodes(
    session: &mut Session<'_>,
    inputs: &mut Inputs,
    inventory: Inventory,
) -> OrStop<Vec<NodeName>> {
    let hosts =
        &mut Hosts::reach(session, session.spec, inputs, inventory, CloudState::Ready).await?;
    let mut target = target_without_controller(session, hosts).await?;
    // Jobs would write to the node's own disk, which goes with it.
    session.report_or_stop(missing_shares(&target.cluster))?;
    // From an image one round is enough, since nothing is installed that could change the facts.
    if target.members().any(|member| member.prepare.installs()) {
        prepare_once(session, hosts, &target).await?;
        target = target_without_controller(session, hosts).await?;
    }
    hosts.load_secrets(&target, Round::Whole).await?;
    hosts.apply(session, &target.others, Round::Whole).await?;

    let deadline = Instant::now() + REGISTRATION_DEADLINE;
    let live = target.others.iter().filter(|member| hosts.is_live(member));
    let (live, controller): (Vec<&Member>, _) = (live.collect(), &target.controller.remote);
    loop {
        // slurmctld may be restarting.
        let states = await_slurm(session, controller).await?.nodes;
        let state = |member: &Member| states.get(member.node.name.as_str());
        let is_late = |it: &NodeState| it.is(NodeFlag::PoweringUp) || it.is(NodeFlag::InvalidReg);
        let (late, ready): (Vec<&Member>, Vec<_>) =
            live.iter().partition(|member| state(member).is_none_or(is_late));
        if late.is_empty() || Instant::now() > deadline {
            for member in late {
                let finding = not_ready(controller, member, state(member)).await;
                session.found([finding]);
            }
            ready.iter().for_each(|member| session.finished(&member.remote.label, true));
            return Ok(ready.iter().map(|member| member.node.name.clone()).collect());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn target_without_controller(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
) -> OrStop<Target> {
    let mut target = find_target(session, hosts).await?;
    let Member { prepare, whole, .. } = &mut target.controller;
    (*prepare, *whole) = Default::default();
    Ok(target)
}

/// Ends pauses and rests, and the drains that were for this run's changes.
pub(super) async fn reopen_elastic(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    cluster: &Cluster,
    controller: &Remote,
) -> OrStop {
    if !cluster.spec.is_elastic() {
        return Ok(());
    }
    let states = running_slurm(controller).await?.nodes;
    let is_due = |state: &NodeState| match Unavailable::of(state) {
        Some((why, _)) => {
            state.is_asleep() && [Unavailable::Paused, Unavailable::NotLaunched].contains(&why)
        }
        None => state.is_held_for_a_change(),
    };
    let elastic = cluster.nodes.iter().filter(|node| node.elastic.is_some()).map(|node| &node.name);
    let due: Vec<_> =
        elastic.filter(|name| states.get(name.as_str()).is_some_and(is_due)).collect();
    // Slurm would give jobs to one whose machine this run has ended.
    let is_ended = |name: &&&NodeName| {
        states.get(name.as_str()).is_some_and(|it| it.is(NodeFlag::Idle) && !it.is_asleep())
            && hosts.machines.iter().all(|it| it.host.name.as_ref() != Some(name))
    };
    let ended = hostlist::fold(due.iter().filter(is_ended));
    if !ended.is_empty() {
        let doing = format!("powering {ended} down");
        order_slurm(session, controller, &doing, calls::slurm::power_down(&ended)).await?;
    }
    if !due.is_empty() {
        let list = hostlist::fold(&due);
        order_slurm(
            session,
            controller,
            &format!("resuming {list}"),
            calls::slurm::resume_nodes(&list),
        )
        .await?;
        session
            .report
            .changes
            .extend(due.iter().map(|name| Change::new(name, Action::Resume, "node")));
    }
    Ok(())
}
