//! Chooses the nodes that keep the copies of the backups, and the snapshots.

use std::{cmp::Reverse, collections::BTreeSet};

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::NodeName,
    },
    spec::{Role, Spec},
};
use cluster_host::facts::Facts;

use super::{ProbedHost, Reference};
use crate::cluster::{Node, Safekeeping};

const LEAST_FREE_MIB: u64 = 1024;

/// Whether other nodes log in to this machine of a cloud, or it to them.
pub(super) fn needs_host_keys(
    spec: &Spec,
    name: Option<&NodeName>,
    roles: &BTreeSet<Role>,
) -> bool {
    let of_backups = spec.backups.as_ref().and_then(|it| it.to.as_ref());
    let of_snapshots = spec.snapshots.as_ref().and_then(|it| it.to.as_ref());
    [of_backups, of_snapshots, spec.server_of_homes()].contains(&name)
        || (spec.snapshots.is_some() && roles.iter().any(|it| *it != Role::Compute))
}

/// The refusals, if the config names nodes that can't keep the copies.
pub(super) fn unknown_nodes(
    spec: &Spec,
    hosts: &[ProbedHost],
    names: &[Option<NodeName>],
) -> Vec<Finding> {
    let host_of = |name: &NodeName| {
        let mut named = names.iter().zip(hosts);
        named.find(|(it, _)| it.as_ref() == Some(name)).map(|(_, probed)| probed.host)
    };
    let of_backups = spec.backups.as_ref().and_then(|it| it.to.as_ref());
    let of_backups = of_backups
        .filter(|name| host_of(name).is_none_or(|it| it.roles.contains(&Role::Controller)))
        .map(|name| {
            Finding::error(Code::InvalidValue, format!("backups can't be copied to `{name}`"))
                .about(spec, "backups")
                .remedy("name a node other than the controller in `backups.to`")
        });
    let of_snapshots = spec.snapshots.as_ref().and_then(|it| it.to.as_ref());
    let of_snapshots = of_snapshots.filter(|name| host_of(name).is_none()).map(|name| {
        Finding::error(Code::InvalidValue, format!("there is no node `{name}` for the snapshots"))
            .about(spec, "snapshots")
            .remedy("name one of the nodes in `snapshots.to`")
    });
    // A host whose name is unknown could be the one.
    of_backups
        .into_iter()
        .chain(of_snapshots)
        .filter(|_| names.iter().all(Option::is_some))
        .collect()
}

/// A node that has been chosen stays so while it is in the cluster, even if it is off.
pub(super) fn choose(
    Reference { spec, record, .. }: &Reference,
    hosts: &[ProbedHost],
    members: &[Option<Node>],
    nodes: &[Node],
) -> Safekeeping {
    let recorded = record.map(|it| it.safekeeping.clone()).unwrap_or_default();
    let live = members.iter().zip(hosts).filter_map(|(node, it)| node.as_ref().zip(it.facts));
    let choose = |sender: &Node, named: Option<&NodeName>, earlier: Option<NodeName>| {
        let is_node =
            |name: &NodeName| nodes.iter().any(|it| it.name == *name && it.sshd.is_some());
        let others = live.clone().filter(|(node, _)| node.name != sender.name);
        let chosen = match named {
            Some(name) => Some(name.clone()).filter(is_node).or(earlier.filter(is_node)),
            None => {
                earlier.filter(|it| is_node(it) && *it != sender.name).or_else(|| roomiest(others))
            }
        };
        chosen.filter(|it| *it != sender.name)
    };
    let controller = nodes.iter().find(|node| node.has(Role::Controller));
    let backups = spec.backups.as_ref().zip(controller);
    let snapshots = spec.snapshots.as_ref().zip(Safekeeping::server(spec, nodes));
    Safekeeping {
        backups_on: backups
            .and_then(|(it, from)| choose(from, it.to.as_ref(), recorded.backups_on)),
        snapshots_on: snapshots.and_then(|(it, from)| {
            let named = newest_store(from, live.clone()).or(it.to.as_ref());
            choose(from, named, recorded.snapshots_on)
        }),
        admin_keys: match Safekeeping::takes_admin_keys(spec) {
            true => recorded.admin_keys,
            false => Vec::new(),
        },
    }
}

/// For a server that waits for its homes. The backup's config may be from before a change of the target.
fn newest_store<'a>(
    server: &Node,
    mut nodes: impl Iterator<Item = (&'a Node, &'a Facts)> + Clone,
) -> Option<&'a NodeName> {
    let stores = nodes
        .clone()
        .filter_map(|(node, facts)| Some((facts.traits.stored_snapshots?, &node.name)));
    let awaits = nodes.any(|(node, facts)| node.name == server.name && facts.traits.awaits_homes);
    stores.max().map(|(_, name)| name).filter(|_| awaits)
}

/// A cloud's node can be replaced at any time, and its disk with it.
fn roomiest<'a>(nodes: impl Iterator<Item = (&'a Node, &'a Facts)>) -> Option<NodeName> {
    let fit = nodes.filter(|(node, facts)| {
        let has_room =
            facts.free_room.mib() >= LEAST_FREE_MIB || facts.traits.stored_snapshots.is_some();
        node.identity.is_some() && node.sshd.is_some() && has_room
    });
    let best = fit.max_by_key(|(node, Facts { traits, free_room, .. })| {
        // In coarse steps, so that installing packages does not change the choice within a run.
        let room = (free_room.mib() >> 16, free_room.mib().max(1).ilog2());
        (traits.stored_snapshots, !traits.sshd_allow_list, room, Reverse(&node.name))
    });
    best.map(|(node, _)| node.name.clone())
}
