//! Slurm's power saving, which is how elastic nodes come and go.

use cluster_core::{
    model::{hostlist, slurm_version::Version},
    spec::Spec,
};

use super::{NodeFlag, NodeState, conf::Options, defaults::turn_off_relays};
use crate::cluster::{Cluster, Node};

pub(crate) const RESUME_PROGRAM: &str = "/etc/slurm/cluster-resume";
pub(crate) const SUSPEND_PROGRAM: &str = "/etc/slurm/cluster-suspend";
pub(crate) const AWAIT_NODES: &str = "/etc/slurm/cluster-await-nodes";

/// Why no node is launched while a hybrid cluster's lab is cut off.
pub const LINK_DOWN: &str = "the link to the cloud is down";
/// After its `orphan_timeout`, for the node's own watchdog and then for the gateway.
const SECONDS_TO_END_AN_ORPHAN: u64 = 180;

/// Why the steward has taken a node out of service. Slurm's state is the only record of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unavailable {
    /// For the group's `retry_after`.
    NotLaunched,
    /// Until its machine is gone, like the next two.
    NotSetUp,
    Lost,
    OverBudget,
    /// Until an admin says so.
    Paused,
}

impl Unavailable {
    const ALL: [Self; 5] =
        [Self::NotLaunched, Self::NotSetUp, Self::Lost, Self::OverBudget, Self::Paused];

    fn prefix(self) -> &'static str {
        match self {
            Self::NotLaunched => "elastic: can't launch: ",
            Self::NotSetUp => "elastic: set-up failed: ",
            Self::Lost => "elastic: lost: ",
            Self::OverBudget => "elastic: budget: ",
            Self::Paused => "elastic: group paused: ",
        }
    }

    pub fn reason(self, cause: &str) -> String {
        let is_plain = |c: &char| !c.is_control() && !"\"[]".contains(*c);
        format!("{}{}", self.prefix(), cause.chars().filter(is_plain).take(300).collect::<String>())
    }

    pub fn of(state: &NodeState) -> Option<(Self, &str)> {
        let reason = state.reason.as_deref().filter(|_| state.is(NodeFlag::Down))?;
        Self::ALL.into_iter().find_map(|it| Some((it, reason.strip_prefix(it.prefix())?)))
    }
}

impl NodeState {
    /// Slurm expects no machine there.
    pub fn is_asleep(&self) -> bool {
        self.is(NodeFlag::PoweredDown) || self.is(NodeFlag::PoweringDown)
    }
}

/// A site's own prolog takes its place, and a time limit on prologs would fail the jobs that wait.
pub(crate) fn awaits_nodes(spec: &Spec) -> bool {
    let theirs = ["PrologSlurmctld", "PrologEpilogTimeout", "PrologTimeout"];
    spec.is_elastic() && theirs.iter().all(|key| spec.slurm.settings.get(key).is_none())
}

pub(super) fn add_general(cluster: &Cluster, options: &mut Options) {
    if !cluster.spec.is_elastic() {
        return;
    }
    options.set("ResumeProgram", RESUME_PROGRAM);
    options.set("SuspendProgram", SUSPEND_PROGRAM);
    options.set("ResumeTimeout", cluster.spec.first_lease().as_secs().min(65_000));
    // Until a node's machine is gone, its address is taken. One with GPUs can need over five minutes.
    let has_gpus =
        cluster.compute_nodes().any(|node| node.elastic.is_some() && !node.gpus.is_empty());
    options.set("SuspendTimeout", if has_gpus { 420 } else { 120 });
    // The steward keeps to the cloud's own limits, with fewer calls for one list than for many.
    options.set("ResumeRate", 0);
    options.set("SuspendRate", 0);
    let lasting = cluster.compute_nodes().filter(|node| node.elastic.is_none());
    let lasting = hostlist::fold(lasting.map(|node| &node.name));
    if !lasting.is_empty() {
        options.set("SuspendExcNodes", lasting);
    }
    if cluster.spec.is_hybrid() {
        add_for_link(&cluster.spec, options);
    }
    if awaits_nodes(&cluster.spec) {
        options.set("PrologSlurmctld", AWAIT_NODES);
    }
    if cluster.controller.slurm < Version(23, 11) {
        // Or it keeps a node's first address for good, whatever slurm.conf says.
        options.add("SlurmctldParameters", "cloud_reg_addrs");
    }
    if cluster.controller.slurm < Version(23, 2) {
        // Despite its name, this shows the nodes that are off.
        options.set("PrivateData", "cloud");
    }
}

fn add_for_link(spec: &Spec, options: &mut Options) {
    // No message for a lab's node is relayed by one in the cloud.
    turn_off_relays(options);
    // The defaults are shorter than the tunnel's recovery.
    options.set("TCPTimeout", 10);
    options.set("MessageTimeout", 30);
    // A node that is cut off must be gone before its jobs start again. Slurm counts from the last answer,
    // which can be a third of this time old when the link drops.
    let gone = spec.longest_orphan_timeout().as_secs() + SECONDS_TO_END_AN_ORPHAN;
    options.set("SlurmdTimeout", (gone * 3 / 2).min(65_533));
}

/// Slurm has one idle time for a partition, and gives a node the longest of its partitions'.
pub(super) fn add_to_partition(cluster: &Cluster, nodes: &[&Node], options: &mut Options) {
    let times =
        nodes.iter().filter_map(|node| Some(cluster.elastic_settings(node)?.idle_timeout.0));
    if let Some(longest) = times.max() {
        options.set("SuspendTime", longest.as_secs());
    }
    // A job that may go to either site tries the higher tier first.
    if nodes.iter().any(|node| cluster.is_beyond_link(node)) {
        options.set("PriorityTier", 0);
    }
}
