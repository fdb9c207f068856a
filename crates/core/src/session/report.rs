//! What a command returns.

use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
};

use indexmap::IndexMap;
use serde::Serialize;

use super::slurmctld::Snapshot;
use crate::{
    cluster::{Node, people::Mismatch},
    model::{
        change::Change,
        event::Log,
        finding::{Finding, Policy},
        names::{ClusterName, GpuType, HostPath, NodeName, PartitionName},
    },
    sites::provider::Listing,
    slurm::JobStatus,
    spec::{Host, Role},
};

#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
    pub findings: Vec<Finding>,
    pub changes: Vec<Change>,
    pub nodes: Vec<NodeStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Queue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub storage: Vec<ShareStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Vec<Listing>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub people: Option<Vec<Mismatch>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<Vec<JobStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<Vec<Log>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    #[default]
    Done,
    /// Something was tried and failed, or a host was left out.
    Failed,
    /// A finding stopped the command.
    Refused,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    pub name: NodeName,
    pub roles: BTreeSet<Role>,
    /// Slurm's state in lower case, such as `idle` or `mixed+drain`. Slurm does not watch a node
    /// that runs no jobs: the controller is `up` or `down`, and a login node `unmonitored`.
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub address: Ipv4Addr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_address: Option<Ipv4Addr>,
    /// Like the memory and the GPUs, this counts what jobs can have.
    pub cpus: u64,
    pub cpus_in_use: u64,
    pub memory_mib: u64,
    pub gpus: usize,
    pub gpu_types: IndexMap<GpuType, u32>,
    pub partitions: Vec<PartitionName>,
    /// Only `status` fills it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<CardStatus>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CardStatus {
    /// As nvidia-smi numbers it.
    pub index: usize,
    #[serde(rename = "type")]
    pub kind: GpuType,
    pub job: Option<String>,
    pub user: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Queue {
    pub running: usize,
    pub pending: usize,
}

/// As the controller sees it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShareStatus {
    pub path: HostPath,
    pub kind: &'static str,
    pub available: bool,
    /// Of the whole file system that it is on.
    pub size_mib: Option<u64>,
    pub used_mib: Option<u64>,
}

impl Report {
    /// The report of a command that did no more than find these.
    pub fn of(findings: Vec<Finding>, policy: &Policy) -> Self {
        let mut report = Self { findings, ..Self::default() };
        report.findings.retain(|finding| policy.keeps(finding));
        report.judge(policy, false);
        report
    }

    /// `has_begun` is whether the command did its work on the hosts that had no such finding.
    pub(crate) fn judge(&mut self, policy: &Policy, has_begun: bool) {
        let failing: Vec<_> =
            self.findings.iter().filter(|finding| policy.fails(finding)).collect();
        self.outcome = if failing.is_empty() {
            Outcome::Done
        } else if has_begun || failing.iter().any(|finding| finding.code.is_failure()) {
            Outcome::Failed
        } else {
            Outcome::Refused
        };
    }

    pub(crate) fn describe(&mut self, nodes: &[Node], snapshot: Option<&Snapshot>) {
        self.nodes = nodes.iter().map(|node| node_status(node, snapshot)).collect();
        self.queue = snapshot.map(|Snapshot { jobs, .. }| {
            let pending = jobs.iter().filter(|job| job.pending).count();
            Queue { running: jobs.len() - pending, pending }
        });
    }

    /// Adds what only a cloud knows.
    pub(crate) fn describe_machines(&mut self, hosts: &[Host]) {
        let instances: HashMap<_, _> = hosts
            .iter()
            .filter_map(|host| host.name.as_ref().zip(host.instance.as_ref()))
            .collect();
        for node in &mut self.nodes {
            let Some(instance) = instances.get(&node.name) else { continue };
            node.public_address = instance.public_address;
            if !instance.running {
                node.state = if instance.id.is_some() { "stopped" } else { "missing" }.into();
            }
        }
    }
}

fn node_status(node: &Node, snapshot: Option<&Snapshot>) -> NodeStatus {
    let computes = node.has(Role::Compute);
    let slurm = snapshot.and_then(|snapshot| snapshot.nodes.get(node.name.as_str()));
    let state = match (slurm, node.has(Role::Controller)) {
        (Some(slurm), _) => slurm.state.join("+"),
        (None, true) if snapshot.is_none() => "down".into(),
        (None, _) if computes => "unknown".into(),
        (None, true) => "up".into(),
        (None, false) => "unmonitored".into(),
    };
    NodeStatus {
        name: node.name.clone(),
        roles: node.roles.clone(),
        state,
        reason: slurm.and_then(|slurm| slurm.reason.clone()),
        address: node.address,
        public_address: None,
        cpus: if computes { node.usable_cpus() } else { 0 },
        cpus_in_use: slurm.map_or(0, |slurm| slurm.cpus_in_use),
        memory_mib: if computes { node.usable_memory().mib() } else { 0 },
        gpus: node.usable_gpus().count(),
        gpu_types: node.gpu_counts(),
        partitions: node.partitions.clone(),
        cards: Vec::new(),
    }
}
