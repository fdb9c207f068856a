//! Which jobs a change would end.

use std::collections::HashSet;

use crate::{
    cluster::{Cluster, Node},
    hostlist,
    names::NodeName,
    record::Record,
    slurm::Job,
    spec::Role,
};

/// What a new config does to the old cluster that jobs don't survive.
pub(super) struct Disruption {
    /// Compute nodes that stop being so.
    pub(super) leaving: Vec<NodeName>,
    /// Those, and the nodes whose GPUs or isolation change under their jobs.
    nodes: HashSet<String>,
    partitions: HashSet<String>,
}

impl Disruption {
    pub(super) fn between(record: &Record, cluster: &Cluster) -> Self {
        let isolation_changes =
            record.spec().is_ok_and(|old| old.slurm.isolation != cluster.spec.slurm.isolation);
        let successor = |old: &Node| cluster.compute_nodes().find(|new| new.name == old.name);
        let is_disrupted = |old: &&Node| {
            successor(old)
                .is_none_or(|new| isolation_changes || !new.usable_gpus().eq(old.usable_gpus()))
        };
        let old_nodes = || record.nodes.iter().filter(|node| node.has(Role::Compute));
        let old_partitions = old_nodes().flat_map(|node| &node.partitions);
        Self {
            leaving: old_nodes()
                .filter(|old| successor(old).is_none())
                .map(|old| old.name.clone())
                .collect(),
            nodes: old_nodes().filter(is_disrupted).map(|old| old.name.to_string()).collect(),
            partitions: old_partitions
                .filter(|name| !cluster.partitions.contains_key(*name))
                .map(ToString::to_string)
                .collect(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.partitions.is_empty()
    }

    /// What to ask about, if any of `jobs` would end.
    pub(super) fn consequence(&self, jobs: &[Job]) -> Option<String> {
        let mut places = std::collections::BTreeSet::new();
        let mut count = 0;
        for job in jobs {
            let nodes = job.nodes.iter().filter(|node| self.nodes.contains(*node));
            let hit: Vec<_> = nodes
                .chain(job.partitions.iter().filter(|name| self.partitions.contains(*name)))
                .collect();
            count += usize::from(!hit.is_empty());
            places.extend(hit);
        }
        (count > 0).then(|| {
            format!("this change ends {} in {}", count_jobs(count), hostlist::fold(places))
        })
    }
}

pub(super) fn count_jobs(count: usize) -> String {
    format!("{count} job{}", if count == 1 { "" } else { "s" })
}
