//! Names that resolve on every node, and a firewall that lets the nodes talk.

use std::collections::HashMap;

use super::{Context, Play};
use crate::{
    cluster::Node,
    names::fixed,
    resource::{HostNames, Resource},
    secret::DIRECTORY_HOST,
    spec::{Role, UserDirectory},
};

pub(super) fn add(context: &Context, play: &mut Play) {
    let Context { cluster, node, facts, .. } = context;
    // slurmctld stalls for seconds on a host name that does not resolve. So one that several
    // machines have, like `ubuntu`, still leads somewhere: to this node if it is one of them.
    let mut holders = HashMap::new();
    let node_names = cluster.nodes.iter().map(|node| (node.name.as_str(), node));
    let by_rank = std::iter::once(*node).chain(&cluster.nodes);
    for (name, holder) in node_names.chain(by_rank.map(|node| (node.hostname.as_str(), node))) {
        holders.entry(name.to_lowercase()).or_insert(holder.address);
    }
    let telling_names = |node: &Node| -> Vec<String> {
        let is_holder = |name: &&str| holders.get(&name.to_lowercase()) == Some(&node.address);
        let serves_people =
            cluster.spec.users.directory == UserDirectory::Ldap && node.has(Role::Controller);
        names(node)
            .filter(is_holder)
            .chain(serves_people.then_some(DIRECTORY_HOST))
            .map(str::to_owned)
            .collect()
    };
    let host_names = HostNames {
        path: fixed("/etc/hosts"),
        entries: cluster.nodes.iter().map(|node| (node.address, telling_names(node))).collect(),
        own_address: node.address,
        own_names: names(node).map(str::to_owned).collect(),
    };
    if facts.traits.cloud_init_hosts {
        play.configure.push(Resource::HostNames(HostNames {
            path: fixed("/etc/cloud/templates/hosts.debian.tmpl"),
            own_names: vec!["{{hostname}}".into(), "{{fqdn}}".into()],
            ..host_names.clone()
        }));
    }
    play.configure.push(Resource::HostNames(host_names));

    // All ports, because MPI and NCCL listen wherever they like.
    if facts.traits.ufw {
        let peers = cluster.nodes.iter().filter(|peer| peer.address != node.address);
        let is_needed_early = context.exports() || context.is_proxy();
        let round = if is_needed_early { &mut play.prepare } else { &mut play.configure };
        round.extend(peers.map(|peer| Resource::FirewallPeer(peer.address)));
    }
}

/// The node's name, and its host name where that differs.
fn names(node: &Node) -> impl Iterator<Item = &str> {
    let (name, hostname) = (node.name.as_str(), node.hostname.as_str());
    let differs = !hostname.eq_ignore_ascii_case(name) && hostname != "localhost";
    std::iter::once(name).chain(differs.then_some(hostname))
}
