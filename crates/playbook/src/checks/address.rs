//! The address at which the other nodes reach each host.

use std::{
    collections::{BTreeSet, HashMap},
    net::{IpAddr, Ipv4Addr},
};

use cluster_core::{
    model::{
        finding::{Code, Finding, Result},
        names::join,
    },
    spec::Role,
};
use cluster_host::facts::Address;

use super::ProbedHost;
use crate::cluster::Node;

/// Where a host is reached, and where else its packets can come from.
#[derive(Clone)]
pub(super) struct Addresses {
    pub(super) main: Ipv4Addr,
    pub(super) others: Vec<Ipv4Addr>,
}

/// What a host and the controller have found by trying each other's addresses.
#[derive(Default)]
pub struct TriedAddresses {
    /// The host's own, at which the controller reaches it.
    pub reached_at: Vec<Ipv4Addr>,
    pub reaches_controller_at: Vec<Ipv4Addr>,
}

/// One result for each host.
pub(super) fn choose(hosts: &[ProbedHost], recorded: &[Option<&Node>]) -> Vec<Result<Addresses>> {
    // Counted by machine, since one that is listed twice has its own finding.
    let machines: HashMap<_, _> =
        hosts.iter().filter_map(|s| s.facts).map(|f| (&f.boot_id, f)).collect();
    let mut holders = HashMap::<Ipv4Addr, usize>::new();
    for address in machines.values().flat_map(|facts| &facts.addresses) {
        *holders.entry(address.ip).or_default() += 1;
    }
    let is_unique = |ip| holders.get(&ip) == Some(&1);
    let one = |index: usize, peers: &[Ipv4Addr]| {
        let recorded = recorded[index].map(|node| node.address);
        let proofs = |ip| match hosts[index].host.roles.contains(&Role::Controller) {
            true => hosts.iter().filter(|it| it.tried.reaches_controller_at.contains(&ip)).count(),
            false => hosts[index].tried.reached_at.contains(&ip).into(),
        };
        choose_one(&hosts[index], recorded, peers, is_unique, proofs)
    };

    let controller = hosts.iter().position(|probed| probed.host.roles.contains(&Role::Controller));
    let controller_address = controller.and_then(|index| {
        let others =
            hosts.iter().enumerate().filter(|(other, it)| *other != index && !it.host.is_elastic());
        let peers = others.flat_map(|(_, probed)| {
            probed.host.address.map_or_else(|| own_addresses(probed), |ip| vec![ip])
        });
        one(index, &peers.collect::<Vec<_>>()).ok()
    });
    let address = |index| match controller_address {
        Some(address) if Some(index) == controller => Ok(address),
        Some(address) => require_way(&hosts[index], address).and(one(index, &[address])),
        None => one(index, &[]),
    };
    let chosen: Vec<_> = (0..hosts.len()).map(address).collect();
    // An elastic node comes and goes, and the route to it names the main address.
    let lasting = chosen.iter().zip(hosts).filter(|(_, probed)| !probed.host.is_elastic());
    let all: Vec<_> = lasting.filter_map(|(address, _)| address.clone().ok()).collect();
    let with_others = |(index, main): (usize, Result<Ipv4Addr>)| {
        let (main, own) = (main?, hosts[index].facts.map_or(&[][..], |facts| &facts.addresses));
        let mut others = other_sources(own, main, &all);
        others.retain(|ip| is_unique(*ip));
        Ok(Addresses { main, others })
    };
    chosen.into_iter().enumerate().map(with_others).collect()
}

/// The kernel sends from an address on the peer's network, or else from one on the default route's,
/// whichever address the cluster knows the host by. With two there, it depends on which link is up.
pub fn other_sources(own: &[Address], main: Ipv4Addr, nodes: &[Ipv4Addr]) -> Vec<Ipv4Addr> {
    let is_routed = |peer: &Ipv4Addr| own.iter().all(|it| !it.is_on_link_with(*peer));
    let is_source = |it: &&Address| {
        let mut peers = nodes.iter().filter(|peer| **peer != main);
        // The controller's own LDAP server sees `main`, so a cluster of one needs no other.
        peers.any(|peer| it.is_on_link_with(*peer) || (it.has_default_route && is_routed(peer)))
    };
    let others = own.iter().filter(|it| it.ip != main && !it.on_local_bridge).filter(is_source);
    Vec::from_iter(others.map(|it| it.ip).collect::<BTreeSet<_>>())
}

/// Refuses a host that is known to reach the controller only at other addresses than `chosen`.
fn require_way(probed: &ProbedHost, chosen: Ipv4Addr) -> Result<()> {
    let working = &probed.tried.reaches_controller_at;
    if working.is_empty() || working.contains(&chosen) {
        return Ok(());
    }
    let message = format!(
        "the cluster knows the controller by the address {chosen}, but this host reaches it only at {}",
        join(working, ", ")
    );
    Err(Finding::error(Code::NoAddress, message)
        .remedy("set the controller's `address` to one at which every node reaches it"))
}

fn own_addresses(probed: &ProbedHost) -> Vec<Ipv4Addr> {
    probed.facts.iter().flat_map(|facts| &facts.addresses).map(|address| address.ip).collect()
}

fn choose_one(
    probed: &ProbedHost,
    recorded: Option<Ipv4Addr>,
    peers: &[Ipv4Addr],
    is_unique: impl Fn(Ipv4Addr) -> bool,
    proofs: impl Fn(Ipv4Addr) -> usize,
) -> Result<Ipv4Addr> {
    let own = own_addresses(probed);
    if let Some(address) = probed.host.address {
        if own.contains(&address) || address.is_loopback() {
            return Ok(address);
        }
        let message = format!("`address` is {address}, which this host does not have");
        let finding = Finding::error(Code::NoAddress, message);
        return Err(finding.remedy(format!("use one of {}, or remove `address`", join(own, ", "))));
    }
    let candidates = probed.facts.iter().flat_map(|facts| &facts.addresses);
    let merit = |address: &&Address| {
        (
            Some(address.ip) == recorded,
            !address.on_local_bridge,
            proofs(address.ip),
            peers.iter().filter(|peer| address.is_on_link_with(**peer)).count(),
            Some(IpAddr::V4(address.ip)) == probed.answered_at,
            address.has_default_route,
        )
    };
    // Reversed, so that the first of equals wins.
    let best = candidates.filter(|address| is_unique(address.ip)).rev().max_by_key(merit);
    best.map(|address| address.ip).ok_or_else(|| {
        Finding::error(Code::NoAddress, "this host has no IPv4 address of its own")
            .remedy("give the host an IPv4 address; for a cluster of one machine, `address: 127.0.0.1` is enough")
    })
}
