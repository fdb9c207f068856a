//! Which jobs a change would end, and the ending of them.

use std::collections::HashSet;

use super::{Run, Stopped};
use crate::{
    cluster::{Cluster, Node},
    hostlist,
    names::{HostPath, NodeName},
    record::Record,
    remote::Remote,
    script::{self, Script},
    slurm::Job,
    spec::{Role, Share},
};

/// What a new config does to the old cluster that jobs don't survive.
pub(super) struct Disruption {
    /// Compute nodes that stop being so.
    pub(super) leaving: Vec<NodeName>,
    /// Those, and the nodes whose GPUs, isolation or shares change under their jobs.
    nodes: HashSet<String>,
    partitions: HashSet<String>,
}

impl Disruption {
    pub(super) fn between(record: &Record, cluster: &Cluster) -> Self {
        let hits_all = record.spec().is_ok_and(|old| {
            let is_unmounted = |(path, old): (&HostPath, &Share)| {
                let new = cluster.spec.storage.get(path);
                new.is_none_or(|new| old.is_borrowed() && new.backing != old.backing)
            };
            old.slurm.isolation != cluster.spec.slurm.isolation
                || old.storage.iter().any(is_unmounted)
        });
        let successor = |old: &Node| cluster.compute_nodes().find(|new| new.name == old.name);
        let is_disrupted = |old: &&Node| {
            successor(old).is_none_or(|new| hits_all || !new.usable_gpus().eq(old.usable_gpus()))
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

impl Run<'_> {
    pub(super) async fn drain(
        &mut self,
        controller: &Remote,
        nodes: &[NodeName],
    ) -> Result<(), Stopped> {
        self.on_nodes(controller, "draining", "drain_nodes", nodes).await
    }

    pub(super) async fn end_jobs(
        &mut self,
        controller: &Remote,
        nodes: &[NodeName],
    ) -> Result<(), Stopped> {
        self.on_nodes(controller, "ending the jobs on", "cancel_jobs", nodes).await
    }

    async fn on_nodes(
        &mut self,
        controller: &Remote,
        doing: &str,
        function: &'static str,
        nodes: &[NodeName],
    ) -> Result<(), Stopped> {
        if nodes.is_empty() {
            return Ok(());
        }
        let nodes = hostlist::fold(nodes);
        let doing = format!("{doing} {nodes}");
        self.working(&controller.label, &doing);
        let script = Script::new(script::SLURM).run("require_controller").call(function, [nodes]);
        self.or_stop(controller.query(&doing, script).await).map(drop)
    }
}

pub(super) fn count_jobs(count: usize) -> String {
    format!("{count} job{}", if count == 1 { "" } else { "s" })
}
