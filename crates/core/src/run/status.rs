//! `status`, and the look-up behind `ssh`. Both need only the controller, and no sudo.

use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
};

use indexmap::IndexMap;
use serde::Serialize;

use super::{Context, Report, Run, fleet};
use crate::{
    cluster::Node,
    finding::{Code, Finding, Result},
    names::{GpuType, HostPath, NodeName, PartitionName, closest, join},
    record::Record,
    remote::{Answer, Remote},
    script::{self, Script},
    slurm::{self, Job, NodeState},
    spec::{Backing, Host, Login, Role, Share, Source, Spec},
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
        public_address: None,
        cpus: if computes { node.usable_cpus() } else { 0 },
        cpus_in_use: slurm.map_or(0, |slurm| slurm.cpus_in_use),
        memory_mib: if computes { node.usable_memory().mib() } else { 0 },
        gpus: node.usable_gpus().count(),
        gpu_types: node.gpu_counts(),
        partitions: node.partitions.clone(),
    }
}

pub async fn status(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context, spec);
    let looked = async {
        let hosts = context.provider.find(spec).await?.hosts;
        run.report.look(context, spec, &hosts).await
    };
    let failure = looked.await.err();
    run.found(failure);
    run.finish()
}

impl Report {
    pub(super) async fn look(
        &mut self,
        context: &Context<'_>,
        spec: &Spec,
        hosts: &[Host],
    ) -> Result<()> {
        if fleet::controller_of(hosts)?.is_off() {
            self.cluster = Some(spec.name.clone());
            self.nodes = hosts.iter().filter_map(unmeasured_status).collect();
            self.describe_machines(hosts);
            return Ok(());
        }
        let (controller, record) = recorded_cluster(context, spec, hosts).await?;
        let shares = record.spec()?.storage;
        let script = Script::new(script::SLURM).call("show_shares", shares.keys());
        let usage = async {
            match shares.is_empty() {
                true => Ok(Answer::default()),
                false => {
                    controller.query_as(Privilege::LoginUser, "measuring the shares", script).await
                }
            }
        };
        let (snapshot, usage) =
            tokio::try_join!(Snapshot::take(&controller, Privilege::LoginUser), usage)?;
        self.cluster = Some(record.name);
        self.describe(&record.nodes, snapshot.as_ref());
        self.describe_machines(hosts);
        self.storage =
            shares.iter().map(|(path, share)| share_status(path, share, &usage)).collect();
        snapshot.map(drop).ok_or_else(|| controller_stopped(&controller))
    }

    /// Adds what only a cloud knows.
    pub(super) fn describe_machines(&mut self, hosts: &[Host]) {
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

/// For when the controller is not there to ask.
fn unmeasured_status(host: &Host) -> Option<NodeStatus> {
    Some(NodeStatus {
        name: host.name.clone()?,
        roles: host.roles.clone(),
        state: "unknown".into(),
        reason: None,
        address: host.address?,
        public_address: None,
        cpus: 0,
        cpus_in_use: 0,
        memory_mib: 0,
        gpus: 0,
        gpu_types: IndexMap::new(),
        partitions: host.partitions.clone(),
    })
}

fn share_status(path: &HostPath, share: &Share, usage: &Answer) -> ShareStatus {
    let mut numbers = usage.text(&format!("share {path}")).split_whitespace().map(str::parse);
    let (size, used_mib) =
        (numbers.next().and_then(|n| n.ok()), numbers.next().and_then(|n| n.ok()));
    // EFS reports a size of 8 EiB.
    let size_mib = size.filter(|_| !matches!(share.backing, Some(Backing::Efs(_))));
    ShareStatus {
        path: path.clone(),
        kind: share.kind(),
        available: size.is_some(),
        size_mib,
        used_mib,
    }
}

async fn recorded_cluster(
    context: &Context<'_>,
    spec: &Spec,
    hosts: &[Host],
) -> Result<(Remote, Record)> {
    let host = fleet::controller_of(hosts)?;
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

fn running(host: &Host) -> Result<Login> {
    let (message, remedy) = match host.machine_id() {
        _ if !host.is_off() => return Ok(host.login.clone()),
        Some(_) => ("it is not running", "run `cluster start`"),
        None => ("it does not exist", "run `cluster up`"),
    };
    Err(Finding::error(Code::Stopped, message).remedy(remedy).on(host.label()))
}

/// The way to the node named `wanted`, or to the controller.
pub async fn login(context: &Context<'_>, spec: &Spec, wanted: Option<&str>) -> Result<Login> {
    let hosts = context.provider.find(spec).await?.hosts;
    let controller = running(fleet::controller_of(&hosts)?)?;
    let Some(wanted) = wanted else { return Ok(controller) };
    if let Some(host) =
        hosts.iter().find(|host| host.label() == wanted || host.login.host.as_str() == wanted)
    {
        return running(host);
    }
    let mut names: BTreeSet<String> =
        hosts.iter().filter_map(|host| Some(host.node_name()?.to_string())).collect();
    // Only the cluster knows the names of hosts that were given by address, or by an earlier run.
    if names.len() < hosts.len() || spec.source != Source::File {
        let (_, record) = recorded_cluster(context, spec, &hosts).await?;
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
