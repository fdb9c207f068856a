//! Which of the nodes that Slurm asks for the budget can pay for.

use std::cmp::Reverse;

use super::{
    ledger_files::OpenLedger,
    meter::{count, terms},
    waiting_jobs::{Partitions, Queue, review},
};
use crate::{
    cluster::Node,
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        finding::{Code, Result},
        hostlist,
        names::NodeName,
    },
    session::{
        Session,
        slurmctld::{controller_stopped, order_slurm},
    },
    sites::provider::Inventory,
    slurm::expand_nodes,
    spending::budget::Request,
};

/// What the budget has said to a launch.
#[derive(Default)]
pub(super) struct Admission {
    /// The nodes that may get a machine.
    pub(super) paid_for: Vec<NodeName>,
    /// Those that may not. Their jobs wait, and Slurm has been told that they are off.
    pub(super) refused: Vec<NodeName>,
    /// The moment of the ledger's entries.
    at: u64,
}

/// Enters the launches of `wanted` in the ledger, job by job, as far as the money goes. `nodes` are all that the record has.
pub(super) async fn admit(
    session: &mut Session<'_>,
    controller: &Remote,
    nodes: &[Node],
    wanted: &[&Node],
) -> Result<Admission> {
    let spec = session.spec;
    if spec.budget.is_none() {
        return Ok(Admission::default());
    }
    let Some((mut open, _)) = count(session).await? else { return Ok(Admission::default()) };
    let has_machine =
        |node: &&Node| open.ledger.machines.iter().any(|it| it.period.node == node.name);
    let new: Vec<_> = wanted.iter().copied().filter(|it| !has_machine(it)).collect();
    let tariff = open.tariff.clone();
    let Some(terms) = terms(spec, &tariff).filter(|_| !new.is_empty()) else {
        return Ok(Admission::default());
    };
    let queue = Queue::fetch(controller).await?.ok_or_else(|| controller_stopped(controller))?;
    let mut jobs = Vec::from_iter(queue.placed());
    jobs.sort_by_key(|it| (Reverse(it.record.priority), it.record.number));

    let place = |node: &Node| Some((node.name.clone(), node.group()?.clone()));
    let (partitions, mut script) = (Partitions::new(nodes), Script::new(script::BUDGET));
    let (mut admission, mut asked_for) =
        (Admission { at: open.ledger.now, ..Admission::default() }, Vec::new());
    for job in jobs {
        let names = Vec::from_iter(expand_nodes(&job.record.nodes));
        let is_its = |node: &&Node| names.iter().any(|it| it == node.name.as_str());
        let Some(group) = new.iter().copied().filter(is_its).find_map(Node::group) else {
            continue;
        };
        let its_new = new.iter().copied().filter(is_its).map(|it| it.name.clone());
        asked_for.extend(its_new.clone());
        let request = Request {
            nodes: nodes.iter().filter(is_its).filter_map(place).collect(),
            seconds: job.record.seconds_allowed,
        };
        match open.ledger.reserve(terms, &request) {
            Ok(()) => admission.paid_for.extend(its_new),
            Err(cost) => {
                session.working(
                    &controller.label,
                    &format!("job {} could cost {cost}, and waits for money", job.record.id),
                );
                script = partitions.make_wait(script, job, group, cost);
            }
        }
    }
    // An admin has asked for these, or their job has gone.
    for node in new.iter().filter(|it| !asked_for.contains(&it.name)) {
        let request = Request { nodes: Vec::from_iter(place(node)), seconds: Some(0) };
        admission
            .paid_for
            .extend(open.ledger.reserve(terms, &request).ok().map(|()| node.name.clone()));
    }
    open.save()?;
    let room = open.ledger.room_for_launches(terms);
    drop(open);

    admission.refused = new
        .iter()
        .map(|it| it.name.clone())
        .filter(|it| !admission.paid_for.contains(it))
        .collect();
    // Or Slurm would give the nodes to the next job that is too dear.
    let _ = review(session, controller, &queue, nodes, Some((terms, room))).await;
    let held = controller.query("making jobs wait for money", script).await;
    session.found(held.err());
    let names = hostlist::fold(&admission.refused);
    if !names.is_empty() {
        let _ = order_slurm(
            session,
            controller,
            &format!("powering {names} down"),
            "power_down",
            [&names],
        )
        .await;
    }
    Ok(admission)
}

impl Admission {
    /// Counts the new machines, and gives back what was reserved for nodes that are known to have got none.
    pub(super) async fn settle(&self, session: &Session<'_>, inventory: &Inventory) -> Result<()> {
        let Some((mut open, _)) = count(session).await? else { return Ok(()) };
        let OpenLedger { ledger, .. } = &mut open;
        for node in &self.paid_for {
            let is_counted = ledger.machines.iter().any(|it| it.period.node == *node);
            let is_launched = inventory.hosts.iter().any(|it| it.name.as_ref() == Some(node));
            let mut refusals =
                inventory.findings.iter().filter(|it| it.host.as_deref() == Some(node.as_str()));
            let is_clear = refusals.all(|it| {
                [Code::NoCapacity, Code::Quota, Code::NoAddress, Code::AccessDenied]
                    .contains(&it.code)
            });
            if is_counted || (!is_launched && is_clear) {
                ledger.cancel_launch(node, self.at);
            }
        }
        open.save()
    }
}
