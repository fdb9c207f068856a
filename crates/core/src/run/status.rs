//! `status`. It needs only the controller, and no sudo.

use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
    time::Duration,
};

use indexmap::IndexMap;
use serde::Serialize;

use super::{Context, Report, Run, fleet, installed::Installed, steward};
use crate::{
    cluster::Node,
    host::{
        remote::{Answer, Remote},
        script::{self, Script},
    },
    model::{
        finding::{Code, Finding, Level, Result},
        names::{GpuType, HostPath, NodeName, PartitionName},
    },
    sites::transport::Privilege,
    slurm::{self, Holder, Job, NodeState},
    spec::{Backing, Host, Role, Share, Spec},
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

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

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
        let snapshot = Self { nodes: nodes.collect(), jobs: slurm::parse_jobs(&answer) };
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
        cards: Vec::new(),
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

/// Shows the status again and again, also after the controller has been away. Never returns.
pub async fn watch(context: &Context<'_>, spec: &Spec, mut show: impl FnMut(&Report)) -> Report {
    loop {
        let mut report = Report::default();
        let looked = async {
            let hosts = context.provider.find(spec).await?.hosts;
            let looked = report.look(context, spec, &hosts).await;
            if looked.as_ref().is_err_and(|finding| finding.code == Code::HostUnreachable) {
                context.connector.forget(&fleet::controller_of(&hosts)?.login).await;
            }
            looked
        };
        let failure = looked.await.err();
        report.findings.extend(failure);
        show(&report);
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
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
        let Installed { controller, record, .. } = Installed::open(context, spec, hosts).await?;
        let shares = record.spec()?.storage;
        let mut script = Script::new(script::SLURM).call("show_shares", shares.keys());
        let has_gpus = record.nodes.iter().any(|node| !node.gpus.is_empty());
        if has_gpus {
            script = script.run("require_controller").run("describe_jobs_on_gpu_nodes");
        }
        let usage = async {
            match shares.is_empty() && !has_gpus {
                true => Ok(Answer::default()),
                false => {
                    controller
                        .query_as(Privilege::LoginUser, "measuring what is in use", script)
                        .await
                }
            }
        };
        let (snapshot, usage) =
            tokio::try_join!(Snapshot::take(&controller, Privilege::LoginUser), usage)?;
        self.cluster = Some(record.name);
        self.describe(&record.nodes, snapshot.as_ref());
        self.describe_machines(hosts);
        let groups =
            snapshot.iter().flat_map(|it| steward::findings(&record.nodes, it, Level::Warning));
        self.findings.extend(groups);
        let holders = slurm::holders(&slurm::parse_details(&usage));
        for (status, node) in self.nodes.iter_mut().zip(&record.nodes) {
            status.cards = cards(node, &holders);
        }
        self.jobs =
            snapshot.as_ref().map(|it| it.jobs.iter().map(|job| job.status.clone()).collect());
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

fn cards(node: &Node, holders: &HashMap<(String, usize), Holder>) -> Vec<CardStatus> {
    let order = slurm::slurm_order(node);
    let card = |(index, gpu): (usize, &crate::cluster::Gpu)| {
        let holder = holders.get(&(node.name.to_string(), order.iter().position(|it| *it == gpu)?));
        let (job, user) = holder.map(|it| (it.job.clone(), it.user.clone())).unzip();
        Some(CardStatus { index, kind: gpu.kind.clone(), job, user })
    };
    node.gpus.iter().enumerate().filter_map(card).collect()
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
        cards: Vec::new(),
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
