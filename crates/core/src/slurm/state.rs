//! What the controller says of its nodes and jobs.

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
    "cluster: ",
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NodeState {
    pub(crate) name: String,
    /// The base state, then flags, in lower case.
    pub(crate) state: Vec<String>,
    pub(crate) reason: Option<String>,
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
}

impl NodeState {
    fn is(&self, word: &str) -> bool {
        self.state.iter().any(|part| part == word)
    }

    pub(crate) fn health(&self) -> Health {
        let automatic =
            |reason: &str| AUTOMATIC_REASONS.iter().any(|start| reason.starts_with(start));
        let out_of_service = self.is("down") || self.is("drain") || self.is("fail");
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
            cpus_in_use: value("CPUAlloc=")?.parse().ok()?,
            has_registered: value("SlurmdStartTime=")? != "None",
        })
    };
    text.split("\n\n").filter_map(node).collect()
}

/// Reads `squeue --format '%T|%P|%N'`.
pub(crate) fn parse_jobs(text: &str) -> Vec<Job> {
    let job = |line: &str| {
        let mut fields = line.split('|');
        let pending = fields.next()? == "PENDING";
        let partitions = fields.next()?.split(',').map(str::to_owned).collect();
        let patterns = hostlist::split(fields.next()?).into_iter();
        let nodes = patterns.flat_map(|pattern| hostlist::expand(pattern).unwrap_or_default());
        Some(Job { pending, partitions, nodes: nodes.collect() })
    };
    text.lines().filter_map(job).collect()
}
