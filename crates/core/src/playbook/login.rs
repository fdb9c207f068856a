//! The login role: Slurm's commands, and no daemon of Slurm's.

use super::{
    NodeContext, NodeResources, file,
    resource::{Access, Content},
};
use crate::spec::Role;

pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    // The other roles bring the config with them. Here a copy would hide the one that is served.
    if context.node.roles.iter().all(|role| *role == Role::Login) {
        let copy = Content::Text(context.config.slurm.clone());
        resources.configure.push(file("/etc/slurm/slurm.conf", copy, Access::ROOT_FILE, &[]));
    }
}
