//! Which partitions there are, and which hosts are in each.

use std::collections::BTreeSet;

use cluster_core::{
    model::names::{PartitionName, built_in},
    spec::{Host, Partition, Role, Spec},
};
use indexmap::IndexMap;

use crate::cluster::{Node, Recorded};

type Partitions = IndexMap<PartitionName, Partition>;

/// A compute host that names no partition joins the default one, and each that no host names.
pub(super) fn assign<'a>(
    spec: &Spec,
    hosts: impl Iterator<Item = &'a Host> + Clone,
) -> (Partitions, Vec<Vec<PartitionName>>) {
    let compute = hosts.clone().filter(|host| host.roles.contains(&Role::Compute));
    let in_cloud = spec.cloud_partitions();
    let named = compute.clone().flat_map(|host| &host.partitions).chain(in_cloud.iter().copied());
    let named: indexmap::IndexSet<_> = named.collect();
    let mut open: Vec<_> =
        spec.partitions.keys().filter(|name| !named.contains(name)).cloned().collect();
    let any_unassigned = compute.clone().any(|host| host.partitions.is_empty());

    let mut partitions = spec.partitions.clone();
    for name in named {
        partitions.entry(name.clone()).or_default();
    }
    let marked = partitions.iter().find(|(_, partition)| partition.default).map(|(name, _)| name);
    let fitting = if any_unassigned {
        open.first()
    } else {
        compute.flat_map(|host| &host.partitions).find(|name| !in_cloud.contains(name))
    };
    let default = marked.or(fitting).cloned().unwrap_or_else(|| built_in("main"));
    partitions.entry(default.clone()).or_default().default = true;
    if !open.contains(&default) {
        open.insert(0, default);
    }

    let membership =
        |host: &Host| match (host.roles.contains(&Role::Compute), host.partitions.is_empty()) {
            (false, _) => Vec::new(),
            (true, true) => open.clone(),
            (true, false) => host.partitions.clone(),
        };
    (partitions, hosts.map(membership).collect())
}

/// `None` unless some nodes are elastic, and so not always among the hosts.
pub(super) fn of_all_groups(spec: &Spec) -> Option<Partitions> {
    spec.is_elastic().then(|| assign(spec, spec.sample_hosts().iter()).0)
}

/// See [`crate::cluster::Cluster::retired_partitions`].
pub(super) fn retired(record: Recorded, partitions: &Partitions) -> BTreeSet<PartitionName> {
    let earlier = record.retired_partitions.iter().chain(record.spec.cloud_partitions());
    // Slurm takes two names that differ only in case for one.
    let is_in_use = |name: &PartitionName| {
        partitions.keys().any(|it| it.as_str().eq_ignore_ascii_case(name.as_str()))
    };
    earlier.filter(|name| !is_in_use(name)).cloned().collect()
}

/// Adds those that only a node kept from the record is in.
pub(super) fn covering(mut partitions: Partitions, nodes: &[Node]) -> Partitions {
    for name in nodes.iter().flat_map(|node| &node.partitions) {
        partitions.entry(name.clone()).or_default();
    }
    partitions
}
