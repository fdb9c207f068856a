//! A controller that a restore has replaced still has its record, and that names nodes which are no longer its own.

use std::net::Ipv4Addr;

use super::hosts::{Live, Machine};
use crate::prelude::*;

/// The controller that the nodes follow in place of this one.
pub(crate) struct Successor {
    pub(crate) address: Ipv4Addr,
    pub(crate) answers: bool,
}

/// Asks no host unless a node follows an address that the controller lacks.
pub(crate) async fn find_successor(machines: &[Machine]) -> Option<Successor> {
    let Live { facts, record, .. } =
        machines.iter().find(|it| it.is_controller())?.live.as_ref()?;
    let record = record.as_ref()?;
    let recorded = record.nodes.iter().find(|node| node.has(Role::Controller))?.address;
    let own = Vec::from_iter(facts.addresses.iter().map(|it| it.ip));
    let nodes = machines.iter().filter_map(|it| it.live.as_ref());
    let strayed = nodes.filter(|it| it.manifest_of(&record.id).is_some()).filter_map(|live| {
        Some((live, live.facts.controller_address().filter(|it| !own.contains(it))?))
    });
    let asked = in_parallel(strayed, async |(live, address)| {
        let script = calls::restore_survey::ping_controller(&own);
        let answer = live.remote.query("asking which controller it follows", script).await;
        Successor { address, answers: answer.is_ok_and(|it| it.section("controller").is_some()) }
    });
    // If nothing answers at the recorded address, it is only this controller's address that has changed.
    let successors = asked.await.into_iter().filter(|it| it.answers || it.address != recorded);
    successors.max_by_key(|it| it.answers)
}
