//! Names that resolve on every node, and a firewall that lets the nodes talk.

use crate::features::prelude::*;

pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    let NodeContext { cluster, config, node, facts, .. } = context;
    let host_names = HostNames {
        path: built_in("/etc/hosts"),
        common_lines: config.names.lines.clone(),
        own_lines: config.names.further_lines(node),
        own_address: node.address,
        own_names: names(node).map(str::to_owned).collect(),
    };
    if facts.traits.cloud_init_hosts {
        resources.configure.push(Resource::HostNames(HostNames {
            path: built_in("/etc/cloud/templates/hosts.debian.tmpl"),
            own_names: vec!["{{hostname}}".into(), "{{fqdn}}".into()],
            ..host_names.clone()
        }));
    }
    resources.configure.push(Resource::HostNames(host_names));

    // All ports, because MPI and NCCL listen wherever they like.
    if facts.traits.ufw {
        let peers = cluster.nodes.iter().filter(|peer| peer.address != node.address);
        let is_needed_early = context.exports() || context.is_proxy();
        let round = if is_needed_early { &mut resources.prepare } else { &mut resources.configure };
        round.extend(peers.flat_map(Node::source_addresses).map(Resource::FirewallPeer));
    }
}

/// The node's name, and its host name where that differs.
fn names(node: &Node) -> impl Iterator<Item = &str> {
    let (name, hostname) = (node.name.as_str(), node.hostname.as_str());
    let differs = !hostname.eq_ignore_ascii_case(name) && hostname != "localhost";
    std::iter::once(name).chain(differs.then_some(hostname))
}
