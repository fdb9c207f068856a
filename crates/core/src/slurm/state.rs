//! What the controller says of its nodes and jobs.

use std::collections::HashMap;

use serde::Serialize;

use crate::hostlist;

/// The starts of the reasons that Slurm, or a run of ours, gives for taking a node out of
/// service, and that a good registration settles. Any other reason is someone's decision.
const AUTOMATIC_REASONS: [&str; 8] = [
    "Low RealMemory",
    "Low socket",
    "Low CPUs",
    "gres/",
    "Count changed",
    "Not responding",
    "Node unexpectedly rebooted",
    OUR_REASON,
];
/// Begins the reason of a drain that the next `up` ends, if this one does not.
pub(crate) const OUR_REASON: &str = "cluster: ";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NodeState {
    pub(crate) name: String,
    /// The base state, then flags, in lower case.
    pub(crate) state: Vec<String>,
    pub(crate) reason: Option<String>,
    /// When that was given, in seconds since 1970.
    pub(crate) reason_time: Option<u64>,
    pub(crate) cpus_in_use: u64,
    /// Since the controller last started.
    has_registered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Health {
    Free,
    Busy,
    /// Out of service by someone's decision.
    Held,
    /// Out of service for a reason that no longer holds.
    Resumable,
    NotReady,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) pending: bool,
    pub(crate) partitions: Vec<String>,
    pub(crate) nodes: Vec<String>,
    pub(crate) status: JobStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    pub id: String,
    pub user: String,
    /// Slurm's, in lower case.
    pub state: String,
    pub partition: String,
    /// Folded into ranges.
    pub nodes: String,
    pub time: String,
    /// Why it waits.
    pub reason: Option<String>,
}

/// A running job's hold on one card.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holder {
    pub(crate) job: String,
    pub(crate) user: String,
}

impl NodeState {
    pub(crate) fn is_out_of_service(&self) -> bool {
        self.is("down") || self.is("drain") || self.is("fail")
    }

    pub(crate) fn is_held_for_a_change(&self) -> bool {
        self.reason.as_deref().is_some_and(|it| it.starts_with(OUR_REASON))
    }

    pub(crate) fn is(&self, word: &str) -> bool {
        self.state.iter().any(|part| part == word)
    }

    pub(crate) fn health(&self) -> Health {
        let automatic =
            |reason: &str| AUTOMATIC_REASONS.iter().any(|start| reason.starts_with(start));
        let out_of_service = self.is_out_of_service();
        if !self.has_registered
            || self.is("not_responding")
            || self.is("invalid_reg")
            || self.is("unknown")
        {
            Health::NotReady
        } else if out_of_service && self.reason.as_deref().is_some_and(automatic) {
            Health::Resumable
        } else if out_of_service {
            Health::Held
        } else if self.state == ["idle"] {
            Health::Free
        } else {
            Health::Busy
        }
    }
}

/// Reads `scontrol show nodes`.
pub(crate) fn parse_nodes(text: &str) -> Vec<NodeState> {
    let node = |block: &str| {
        let value = |key: &str| block.split_whitespace().find_map(|word| word.strip_prefix(key));
        let state = value("State=")?.to_lowercase().replace('*', "+not_responding");
        let reason = block.lines().find_map(|line| line.trim().strip_prefix("Reason="));
        Some(NodeState {
            name: value("NodeName=")?.to_owned(),
            state: state.split('+').map(str::to_owned).collect(),
            // It ends in "[who@when]".
            reason: reason
                .map(|text| text.rsplit_once(" [").map_or(text, |(text, _)| text).to_owned()),
            reason_time: reason
                .and_then(|it| it.rsplit_once('@')?.1.strip_suffix(']')?.parse().ok()),
            cpus_in_use: value("CPUAlloc=")?.parse().ok()?,
            has_registered: value("SlurmdStartTime=")? != "None",
        })
    };
    text.split("\n\n").filter_map(node).collect()
}

fn expand(list: &str) -> impl Iterator<Item = String> {
    let patterns = hostlist::split(list).into_iter();
    patterns.flat_map(|pattern| hostlist::expand(pattern).unwrap_or_default())
}

/// Reads what `show_jobs` prints.
pub(crate) fn parse_jobs(text: &str) -> Vec<Job> {
    let job = |line: &str| {
        let fields: Vec<_> = line.splitn(7, '|').map(str::to_owned).collect();
        let [state, partition, nodes, id, user, time, reason] = fields.try_into().ok()?;
        let (pending, state) = (state == "PENDING", state.to_lowercase());
        let reason = pending.then_some(reason);
        let status = JobStatus { id, user, state, partition, nodes, time, reason };
        Some(Job {
            pending,
            partitions: status.partition.split(',').map(str::to_owned).collect(),
            nodes: expand(&status.nodes).collect(),
            status,
        })
    };
    text.lines().filter_map(job).collect()
}

/// Reads what `show_gpu_holders` prints, by node and Slurm's number for the card.
pub(crate) fn parse_holders(text: &str) -> HashMap<(String, usize), Holder> {
    let mut holders = HashMap::new();
    let mut holder = Holder { job: String::new(), user: String::new() };
    for line in text.lines() {
        let first = line.split_whitespace().next().and_then(|word| word.split_once('='));
        match first {
            Some(("JobId", id)) => id.clone_into(&mut holder.job),
            Some(("UserId", user)) => {
                user.split('(').take(1).for_each(|name| name.clone_into(&mut holder.user))
            }
            Some(("Nodes", nodes)) => {
                // As in `GRES=gpu:a100:2(IDX:0,3),gpu:t4:1(IDX:4)`.
                let lists = line.split("(IDX:").skip(1).filter_map(|rest| rest.split(')').next());
                let numbers = lists
                    .flat_map(|list| hostlist::expand(&format!("[{list}]")).unwrap_or_default());
                for number in numbers.filter_map(|number| number.parse().ok()) {
                    holders.extend(expand(nodes).map(|node| ((node, number), holder.clone())));
                }
            }
            _ => {}
        }
    }
    holders
}
