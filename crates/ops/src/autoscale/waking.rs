//! Slurm's side of a launch: which jobs ask for the nodes, and what becomes of those that the budget refuses.

use std::cmp::Reverse;

use cluster_playbook::slurm::{budget_jobs::BudgetJob, expand_nodes};

use super::{
    admission::{Admission, Launched, launch_machines, place},
    meter::terms,
    waiting_jobs::{QueuedJobs, review},
};
use crate::{
    prelude::*,
    session::{
        Session,
        slurmctld::{await_slurm, controller_stopped, order_slurm},
    },
    spending::{budget::Request, waiting::Places},
};

/// Gets machines for those of `wanted` that the budget can pay for. The others are left out of the
/// inventory, and their jobs wait. `nodes` are all that the record has.
pub(super) async fn wake(
    session: &mut Session<'_>,
    controller: &Remote,
    nodes: &[Node],
    wanted: &[&Node],
) -> Result<Inventory> {
    let queue = match session.spec.budget {
        Some(_) => Some(await_queue(session, controller).await?),
        None => None,
    };
    let mut placed = Vec::from_iter(queue.iter().flat_map(QueuedJobs::placed));
    placed.sort_by_key(|it| (Reverse(it.record.priority), it.record.number));
    let asking = placed.into_iter().filter_map(|job| {
        let names = Vec::from_iter(expand_nodes(&job.record.nodes));
        let is_its = |node: &&Node| names.iter().any(|it| it == node.name.as_str());
        wanted.iter().copied().find(is_its)?;
        let nodes = nodes.iter().filter(is_its).filter_map(place).collect();
        Some((job, Request { nodes, seconds: job.record.seconds_allowed }))
    });
    let asking = Vec::from_iter(asking);
    let requests = asking.iter().map(|(_, request)| request.clone()).collect();
    let Launched { admission, machines } = launch_machines(session, wanted, requests).await?;
    make_refused_wait(session, controller, nodes, &asking, &admission).await;
    machines
}

/// slurmctld may be restarting.
async fn await_queue(session: &mut Session<'_>, controller: &Remote) -> Result<QueuedJobs> {
    if let Some(queue) = QueuedJobs::fetch(controller).await? {
        return Ok(queue);
    }
    let result = await_slurm(session, controller).await;
    session.tolerate(result);
    QueuedJobs::fetch(controller).await?.ok_or_else(|| controller_stopped(controller))
}

async fn make_refused_wait(
    session: &mut Session<'_>,
    controller: &Remote,
    nodes: &[Node],
    asking: &[(&BudgetJob, Request)],
    Admission { refused, too_dear, look, .. }: &Admission,
) {
    let Some((look, terms)) =
        look.as_ref().and_then(|it| Some((it, terms(session.spec, &it.tariff)?)))
    else {
        return;
    };
    // First, or Slurm would give the nodes to the next job that is too dear.
    if let Ok(Some(queue)) = QueuedJobs::fetch(controller).await {
        let room = Some((terms, look.ledger.room_for_launches(terms)));
        let result = review(session, controller, &queue, nodes, room).await;
        session.tolerate(result);
    }
    let (places, mut script) = (Places::new(nodes), Script::new());
    for ((job, request), cost) in
        too_dear.iter().filter_map(|(index, cost)| Some((asking.get(*index)?, cost)))
    {
        let groups = Vec::from_iter(request.nodes.iter().map(|(_, group)| group));
        let Some(wait) = places.after_refusal(job, &groups, *cost) else { continue };
        session.working(
            &controller.label,
            &format!("job {} could cost {cost}, and waits for money", job.record.id),
        );
        script = places.order(script, job, Some(&wait));
    }
    let held = controller.query("making jobs wait for money", script).await;
    session.found(held.err());
    let names = hostlist::fold(refused);
    if !names.is_empty() {
        let result = order_slurm(
            session,
            controller,
            &format!("powering {names} down"),
            calls::slurm::power_down(&names),
        )
        .await;
        session.tolerate(result);
    }
}
