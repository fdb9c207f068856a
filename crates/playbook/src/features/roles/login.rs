//! The login role: Slurm's commands, and no daemon of Slurm's.

use cluster_host::stored;

use crate::{cluster::Overview, features::prelude::*};

pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    let NodeContext { cluster, node, .. } = context;
    if node.has(Role::Login) && !node.has(Role::Controller) {
        let overview = stored::text(&Overview {
            name: cluster.spec.name.clone(),
            nodes: cluster.nodes.clone(),
        });
        let content = Content::Bytes(overview.into_bytes().into());
        resources.configure.push(plain_file("/var/lib/cluster/overview.json", content, &[]));
    }
    // The other roles bring the config with them. Here a copy would hide the one that is served.
    if context.node.roles.iter().all(|role| *role == Role::Login) {
        let copy = Content::Text(context.config.slurm.clone());
        resources.configure.push(plain_file("/etc/slurm/slurm.conf", copy, &[]));
    }
}
