//! What a command returns.

use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
};

use cluster_core::model::{
    finding::Policy,
    names::{ClusterName, Feature, GpuType, PartitionName},
};
use cluster_playbook::slurm::{count_tasks, explain_drain};
use indexmap::IndexMap;
use serde::Serialize;

use super::slurmctld::Snapshot;
use crate::{prelude::*, spending::forecast::Forecast};

/// What a command found and did. `--json` prints it.
#[derive(Debug, Default, Serialize)]
pub struct Report<T = ()> {
    pub outcome: Outcome,
    /// The cluster's name, once that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
    /// The errors, warnings and notes, in the order in which they were found.
    pub findings: Vec<Finding>,
    /// The changes that were made, or for `plan` would be.
    pub changes: Vec<Change>,
    pub losses: Vec<Loss>,
    pub nodes: Vec<NodeStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Queue>,
    #[serde(flatten)]
    pub result: T,
    /// What a cloud costs: after `plan` and `up`, and for what `stop` and `down` leave.
    #[serde(rename = "cost", skip_serializing_if = "Option::is_none")]
    pub forecast: Option<Forecast>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    #[default]
    Done,
    /// Something was tried and failed, or a host was left out.
    Failed,
    /// A finding stopped the command.
    Refused,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeStatus {
    pub name: NodeName,
    pub roles: BTreeSet<Role>,
    /// Slurm's state in lower case, such as `idle` or `mixed+drain`. Slurm does not watch a node
    /// that runs no jobs: the controller is `up` or `down`, and a login node `unmonitored`.
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub address: Ipv4Addr,
    /// Its address on the internet, if a cloud gave it one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_address: Option<Ipv4Addr>,
    /// The CPUs that jobs can have.
    pub cpus: u64,
    pub cpus_in_use: u64,
    /// The memory that jobs can have.
    pub memory_mib: u64,
    /// The GPUs that jobs can have.
    pub gpus: usize,
    pub gpu_types: IndexMap<GpuType, u32>,
    pub partitions: Vec<PartitionName>,
    /// The state of each GPU. Only `status` fills it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<CardStatus>,
    /// Whether anyone's ordinary job could start there, given room.
    pub takes_jobs: bool,
    /// What `reason` means and what to do, if Slurm itself gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
    /// What `--constraint` can ask of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<Feature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct InstanceStatus {
    pub id: MachineId,
    /// Its type, such as `g6.xlarge`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Its state in the cloud's own words, such as `running`.
    pub state: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CardStatus {
    /// Its number in nvidia-smi.
    pub index: usize,
    #[serde(rename = "type")]
    pub kind: GpuType,
    /// Whether a job holds it. With `PrivateData`, Slurm does not say which.
    pub held: bool,
    /// Whether a default job would start on it now, and find it empty.
    pub free: bool,
    /// Why it is not free, though no job holds it.
    pub unavailable: Option<&'static str>,
    /// Whether something outside Slurm uses more of it than a desktop does.
    pub occupied: bool,
    pub job: Option<String>,
    /// That job's id in the queue, which differs for a task of an array.
    pub task: Option<String>,
    pub user: Option<String>,
    pub seconds_left: Option<u64>,
    /// How busy it was at the node's last sample. `None`, like the next two, if there is no recent one.
    pub use_percent: Option<u8>,
    pub memory_used_mib: Option<u64>,
    pub memory_mib: Option<u64>,
    /// For how long its job has left it unused.
    pub idle_seconds: Option<u64>,
    /// Whether that is half an hour or more.
    pub idle: bool,
    pub strays: Vec<StrayProcess>,
}

/// A process that uses a GPU, and is in no job.
#[derive(Clone, Debug, Serialize)]
pub struct StrayProcess {
    pub pid: u32,
    pub user: String,
    /// Its program's name, with `_` for each unusual character.
    pub name: String,
    /// How much of the card's memory it has, if the driver says.
    pub memory_mib: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Queue {
    pub running: usize,
    pub pending: usize,
}

impl<T> Report<T> {
    pub fn is_done(&self) -> bool {
        self.outcome == Outcome::Done
    }

    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|it| it.is_error())
    }

    pub fn with<U>(self, result: U) -> Report<U> {
        let Self { outcome, cluster, findings, changes, losses, nodes, queue, forecast, .. } = self;
        Report { outcome, cluster, findings, changes, losses, nodes, queue, result, forecast }
    }
}

impl Report {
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

    pub(crate) fn has_error_on(&self, host: &str) -> bool {
        self.errors().any(|it| it.host.as_deref() == Some(host))
    }

    pub(crate) fn describe(&mut self, nodes: &[Node], snapshot: Option<&Snapshot>) {
        self.nodes = nodes.iter().map(|node| node_status(node, snapshot)).collect();
        self.queue = snapshot.map(|Snapshot { jobs, .. }| {
            let count = |pending| count_tasks(jobs.iter().filter(|job| job.pending == pending));
            Queue { running: count(false), pending: count(true) }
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
            node.instance = instance.id.clone().map(|id| InstanceStatus {
                id,
                kind: instance.kind.clone(),
                state: instance.state.clone(),
            });
            if !instance.running {
                node.takes_jobs = false;
                node.state = if instance.id.is_some() { "stopped" } else { "missing" }.into();
            }
        }
    }
}

fn node_status(node: &Node, snapshot: Option<&Snapshot>) -> NodeStatus {
    let computes = node.has(Role::Compute);
    let slurm = snapshot.and_then(|snapshot| snapshot.nodes.get(node.name.as_str()));
    let state = match (slurm, node.has(Role::Controller)) {
        (Some(slurm), _) => slurm.words(),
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
        takes_jobs: slurm.is_some_and(|it| it.takes_jobs()),
        explanation: slurm
            .and_then(|it| explain_drain(it.reason.as_deref()?))
            .map(|(cause, remedy)| format!("{cause}; {remedy}")),
        features: node.features.clone(),
        instance: None,
    }
}
