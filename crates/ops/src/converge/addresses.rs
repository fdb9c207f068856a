//! Tries the addresses of new hosts that have several, before the checks choose one.

use std::net::Ipv4Addr;

use cluster_host::facts::Facts;
use cluster_playbook::checks::{Relation, TriedAddresses};

use crate::{
    prelude::*,
    session::hosts::{Live, Machine},
    store::record::Record,
};

/// A failure only leaves an address unproven, since sshd need not listen on all of them.
pub(super) async fn try_addresses(machines: &mut [Machine], record: Option<&Record>) {
    let lab = machines.iter().enumerate().filter(|(_, it)| it.host.instance.is_none());
    let lab: Vec<_> = lab.filter_map(|(index, it)| Some((index, it, it.live.as_ref()?))).collect();
    let Some(&(place, head, controller)) = lab.iter().find(|(_, it, _)| it.is_controller()) else {
        return;
    };
    let probed: Vec<_> = machines.iter().map(Machine::probed).collect();
    let relations = Relation::of_all(&probed, record.map(Record::recorded));
    let needs_address = |index: usize, facts: &Facts| {
        let node = relations[index].node();
        node.is_none_or(|node| facts.addresses.iter().all(|it| it.ip != node.address))
    };
    let is_controller_new = needs_address(place, &controller.facts);
    let others = lab.iter().filter(|(index, it, live)| {
        !it.is_controller() && (is_controller_new || needs_address(*index, &live.facts))
    });
    let tried = in_parallel(others, async |(index, machine, live)| {
        let (reached_at, reaches_controller_at) = tokio::join!(
            reached(controller, machine, &live.facts),
            reached(live, head, &controller.facts)
        );
        (*index, TriedAddresses { reached_at, reaches_controller_at })
    });
    for (index, tried) in tried.await {
        machines[index].tried = tried;
    }
}

/// The addresses at which `from` reaches `to`. None are tried unless there is a choice.
async fn reached(from: &Live, to: &Machine, facts: &Facts) -> Vec<Ipv4Addr> {
    let choices: Vec<_> = facts.addresses.iter().filter(|it| !it.on_local_bridge).collect();
    let has_choice = choices.len() > 1 && to.host.address.is_none();
    let Some(sshd) = facts.sshd.as_ref().filter(|_| has_choice) else { return Vec::new() };
    // From this host, an address that both have leads to itself.
    let is_own = |ip: &Ipv4Addr| from.facts.addresses.iter().any(|it| it.ip == *ip);
    let choices = choices.iter().map(|it| it.ip).filter(|ip| !is_own(ip));
    let port = sshd.port_number().to_string();
    let arguments = choices.clone().flat_map(|ip| [ip.to_string(), port.clone()]);
    let script = Script::of(calls::try_addresses::show_host_keys(arguments));
    let answer = from.remote.query("trying addresses", script).await.unwrap_or_default();
    let shows_its_key = |ip: &Ipv4Addr| {
        let mut lines = sshd.host_keys.iter().map(|key| format!("{ip} {key}"));
        lines.any(|line| answer.text("keys").lines().any(|it| it == line))
    };
    choices.filter(shows_its_key).collect()
}
