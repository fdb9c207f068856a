//! Gets machines for the nodes that the budget can pay for. This runs where the ledger is.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::{
    gateway::{CloudInventory, Order, client::GatewayClient},
    meter::{Counted, count, terms},
};
use crate::{
    prelude::*,
    session::Session,
    spending::budget::{LAUNCH_WINDOW, Request},
};

/// What the budget has said to a launch.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Admission {
    paid_for: Vec<NodeName>,
    pub(super) refused: Vec<NodeName>,
    /// The jobs that do not fit, each by its place among those that asked, with what it could cost.
    pub(super) too_dear: Vec<(usize, Money)>,
    /// The ledger with its new entries. `None` if nothing had to be paid for.
    pub(super) look: Option<Counted>,
}

/// The outcome of [`launch_machines`]. The nodes that the budget has refused are not among the machines.
#[derive(Serialize, Deserialize)]
pub(super) struct Launched<T> {
    pub(super) admission: Admission,
    pub(super) machines: Result<T>,
}

impl<T> Launched<T> {
    pub(super) fn try_map<U>(self, convert: impl FnOnce(T) -> Result<U>) -> Launched<U> {
        Launched { admission: self.admission, machines: self.machines.and_then(convert) }
    }
}

/// `jobs` are those that have been given any of `wanted`, the most urgent first.
pub(super) async fn launch_machines(
    session: &mut Session<'_>,
    wanted: &[&Node],
    jobs: Vec<Request>,
) -> Result<Launched<Inventory>> {
    if let Some(gateway) = GatewayClient::of(session) {
        let nodes = wanted.iter().map(|it| it.name.clone()).collect();
        let launched: Launched<CloudInventory> =
            gateway.ask(&Order::Launch { nodes, jobs }).await?;
        return Ok(launched.try_map(|it| gateway.inventory(session.spec, it)));
    }
    let (sites, spec) = (session.sites.clone(), session.spec);
    let deadline = Instant::now() + Duration::from_secs(LAUNCH_WINDOW);
    let mut admission = admit(session, wanted, &jobs).await?;
    let admitted = wanted.iter().filter(|it| !admission.refused.contains(&it.name));
    let admitted = Vec::from_iter(admitted.map(|it| (it.name.clone(), it.address)));
    let machines = match spec.budget {
        None => sites.wake(spec, &admitted, &admission.paid_for).await,
        Some(_) if admitted.is_empty() => Ok(Inventory::default()),
        // The ledger has made room only for launches within this time. The timer asks for the rest again.
        Some(_) => {
            match timeout_at(deadline, sites.wake(spec, &admitted, &admission.paid_for)).await {
                Ok(Ok(inventory)) => {
                    let settled = admission.settle(session, &inventory).await;
                    session.found(settled.err());
                    Ok(inventory)
                }
                other => other.unwrap_or_else(|_| Ok(Inventory::default())),
            }
        }
    };
    Ok(Launched { admission, machines })
}

/// Enters the launches of `wanted` in the ledger, job by job, as far as the money goes.
async fn admit(session: &Session<'_>, wanted: &[&Node], jobs: &[Request]) -> Result<Admission> {
    let (spec, mut admission) = (session.spec, Admission::default());
    if spec.budget.is_none() {
        return Ok(admission);
    }
    let Some(mut open) = count(session).await? else { return Ok(admission) };
    let has_machine =
        |node: &&Node| open.ledger.machines.iter().any(|it| it.period.node == node.name);
    let new: Vec<_> = wanted.iter().copied().filter(|it| !has_machine(it)).collect();
    let tariff = open.tariff.clone();
    let Some(terms) = terms(spec, &tariff).filter(|_| !new.is_empty()) else {
        return Ok(admission);
    };
    let is_for = |job: &Request, node: &Node| job.nodes.iter().any(|(name, _)| *name == node.name);
    for (index, job) in jobs.iter().enumerate() {
        let its_new =
            Vec::from_iter(new.iter().filter(|it| is_for(job, it)).map(|it| it.name.clone()));
        if its_new.is_empty() {
            continue;
        }
        match open.ledger.reserve(terms, job) {
            Ok(()) => admission.paid_for.extend(its_new),
            Err(cost) => admission.too_dear.push((index, cost)),
        }
    }
    // An admin has asked for these, or their job has gone.
    for node in new.iter().filter(|node| !jobs.iter().any(|job| is_for(job, node))) {
        let request = Request { nodes: Vec::from_iter(place(node)), seconds: Some(0) };
        admission
            .paid_for
            .extend(open.ledger.reserve(terms, &request).ok().map(|()| node.name.clone()));
    }
    open.save()?;
    let names = new.iter().map(|it| it.name.clone());
    admission.refused = names.filter(|it| !admission.paid_for.contains(it)).collect();
    admission.look = Some(Counted::new(open, session.spec));
    Ok(admission)
}

/// An elastic node's entry in a [`Request`].
pub(super) fn place(node: &Node) -> Option<(NodeName, cluster_core::spec::GroupName)> {
    Some((node.name.clone(), node.group()?.clone()))
}

impl Admission {
    /// Counts the new machines, and gives back what was reserved for nodes that are known to have got none.
    async fn settle(&mut self, session: &Session<'_>, inventory: &Inventory) -> Result<()> {
        let Some(reserved_at) = self.look.as_ref().map(|it| it.ledger.now) else { return Ok(()) };
        let Some(mut open) = count(session).await? else { return Ok(()) };
        for node in &self.paid_for {
            let is_counted = open.ledger.machines.iter().any(|it| it.period.node == *node);
            let is_launched = inventory.hosts.iter().any(|it| it.name.as_ref() == Some(node));
            let mut refusals =
                inventory.findings.iter().filter(|it| it.host.as_deref() == Some(node.as_str()));
            let is_clear = refusals.all(|it| {
                [Code::NoCapacity, Code::Quota, Code::NoAddress, Code::AccessDenied]
                    .contains(&it.code)
            });
            if is_counted || (!is_launched && is_clear) {
                open.ledger.cancel_launch(node, reserved_at);
            }
        }
        open.save()?;
        self.look = Some(Counted::new(open, session.spec));
        Ok(())
    }
}
