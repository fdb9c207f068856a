//! `status`, and the look-up behind `ssh`. Both need only the controller, and no sudo.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use serde::Serialize;

use super::{Context, Report, Run, fleet};
use crate::{
    cluster::Node,
    finding::{Code, Finding, Result},
    names::{GpuType, NodeName, PartitionName, closest, join},
    record::Record,
    remote::Remote,
    script::{self, Script},
    slurm::{self, Job, NodeState},
    spec::{Login, Role, Source, Spec},
    transport::Privilege,
};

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
    pub address: std::net::Ipv4Addr,
    /// Like the memory and the GPUs, this counts what jobs can have.
    pub cpus: u64,
    pub cpus_in_use: u64,
    pub memory_mib: u64,
    pub gpus: usize,
    pub gpu_types: IndexMap<GpuType, u32>,
    pub partitions: Vec<PartitionName>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Queue {
    pub running: usize,
    pub pending: usize,
}

/// What slurmctld knows.
pub(super) struct Snapshot {
    pub(super) nodes: HashMap<String, NodeState>,
    pub(super) jobs: Vec<Job>,
}

impl Snapshot {
    /// `None` if slurmctld is not running.
    pub(super) async fn take(controller: &Remote, privilege: Privilege) -> Result<Option<Self>> {
        let script =
            Script::new(script::SLURM).run("require_controller").run("show_nodes").run("show_jobs");
        let answer = controller.query_as(privilege, "asking Slurm for its state", script).await?;
        let nodes = slurm::parse_nodes(answer.text("nodes"))
            .into_iter()
            .map(|node| (node.name.clone(), node));
        let snapshot =
            Self { nodes: nodes.collect(), jobs: slurm::parse_jobs(answer.text("jobs")) };
        Ok(answer.section("stopped").is_none().then_some(snapshot))
    }
}

pub(super) fn controller_stopped(controller: &Remote) -> Finding {
    Finding::error(Code::NodeNotReady, "slurmctld is not running")
        .remedy("run `cluster up`, which starts it or shows why it fails")
        .on(&controller.label)
}

impl Report {
    pub(super) fn describe(&mut self, nodes: &[Node], snapshot: Option<&Snapshot>) {
        self.nodes = nodes.iter().map(|node| node_status(node, snapshot)).collect();
        self.queue = snapshot.map(|Snapshot { jobs, .. }| {
            let pending = jobs.iter().filter(|job| job.pending).count();
            Queue { running: jobs.len() - pending, pending }
        });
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
        cpus: if computes { node.usable_cpus() } else { 0 },
        cpus_in_use: slurm.map_or(0, |slurm| slurm.cpus_in_use),
        memory_mib: if computes { node.usable_memory().mib() } else { 0 },
        gpus: node.usable_gpus().count(),
        gpu_types: node.gpu_counts(),
        partitions: node.partitions.clone(),
    }
}

pub async fn status(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context);
    let looked = async {
        let (controller, record) = recorded_cluster(context, spec).await?;
        let snapshot = Snapshot::take(&controller, Privilege::LoginUser).await?;
        run.report.cluster = Some(record.name);
        run.report.describe(&record.nodes, snapshot.as_ref());
        snapshot.map(drop).ok_or_else(|| controller_stopped(&controller))
    };
    let failure = looked.await.err();
    run.found(failure);
    run.finish()
}

async fn recorded_cluster(context: &Context<'_>, spec: &Spec) -> Result<(Remote, Record)> {
    let inventory = context.provider.find(spec).await?;
    let host = fleet::controller_of(&inventory.hosts)?;
    let controller = fleet::connect(context, &host.login, host.label()).await?;
    let message = match Record::fetch(&controller).await? {
        Some(record) if spec.source == Source::HostsFlag || record.name == spec.name => {
            return Ok((controller, record));
        }
        Some(record) => {
            format!("this host runs the cluster `{}`, not `{}`", record.name, spec.name)
        }
        None => "this host is not the controller of any cluster".into(),
    };
    Err(Finding::error(Code::NoCluster, message).remedy("`cluster up` makes one").on(host.label()))
}

/// The way to the node named `wanted`, or to the controller.
pub async fn login(context: &Context<'_>, spec: &Spec, wanted: Option<&str>) -> Result<Login> {
    let hosts = context.provider.find(spec).await?.hosts;
    let Some(wanted) = wanted else { return Ok(fleet::controller_of(&hosts)?.login.clone()) };
    if let Some(host) =
        hosts.iter().find(|host| host.label() == wanted || host.login.host.as_str() == wanted)
    {
        return Ok(host.login.clone());
    }
    let mut names: BTreeSet<String> =
        hosts.iter().filter_map(|host| Some(host.node_name()?.to_string())).collect();
    // Only the cluster knows the names of hosts that were given by address, or by an earlier run.
    if names.len() < hosts.len() || spec.source != Source::File {
        let (_, record) = recorded_cluster(context, spec).await?;
        if let Some(node) = record.nodes.iter().find(|node| node.name.as_str() == wanted) {
            let listed =
                hosts.iter().map(|host| &host.login).find(|login| login.is_same_place(&node.login));
            return Ok(listed.unwrap_or(&node.login).clone());
        }
        names.extend(record.nodes.iter().map(|node| node.name.to_string()));
    }
    let remedy = match closest(wanted, names.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the nodes are {}; a command goes after `--`", join(&names, ", ")),
    };
    Err(Finding::error(Code::Usage, format!("there is no node `{wanted}`")).remedy(remedy))
}
