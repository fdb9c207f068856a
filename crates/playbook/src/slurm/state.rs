//! What the controller says of its nodes.

use cluster_core::model::names::join;

use super::{NodeFlag, jobs::card_numbers, samples::Samples};

/// The starts of the reasons that Slurm, or a run of ours, gives for taking a node out of
/// service, and that a good registration settles. Any other reason is someone's decision.
const AUTOMATIC_REASONS: [&str; 9] = [
    "Low RealMemory",
    "Low TmpDisk",
    "Low socket",
    "Low CPUs",
    "gres/",
    "Count changed",
    "Not responding",
    "Node unexpectedly rebooted",
    OUR_REASON,
];
/// Begins the reason of a drain that the next `up` ends, if this one does not.
pub const OUR_REASON: &str = "cluster: ";
/// Begins the reason with which a node drains itself. It resumes itself too, as long as it has that reason.
pub const HEALTH_REASON: &str = "health: ";
/// Begins the reason of a node that the steward has drained for lack of money, and the `AdminComment` of a job that waits for money.
pub const BUDGET_REASON: &str = "budget: ";

#[derive(Clone, Debug, PartialEq)]
pub struct NodeState {
    pub name: String,
    /// The base state, then flags.
    pub state: Vec<NodeFlag>,
    pub reason: Option<String>,
    /// When that was given, in seconds since 1970.
    pub reason_time: Option<u64>,
    pub cpus_in_use: u64,
    pub memory_in_use_mib: u64,
    /// Slurm's numbers of the cards that jobs hold, also where it hides those jobs.
    pub held_cards: Vec<usize>,
    pub samples: Option<Samples>,
    /// Since the controller last started.
    has_registered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Free,
    Busy,
    /// Out of service by someone's decision.
    Held,
    /// Out of service for a reason that no longer holds.
    Resumable,
    NotReady,
}

impl NodeState {
    pub fn is_out_of_service(&self) -> bool {
        self.is(NodeFlag::Down) || self.is(NodeFlag::Drain) || self.is(NodeFlag::Fail)
    }

    pub fn is_held_for_a_change(&self) -> bool {
        self.reason.as_deref().is_some_and(|it| it.starts_with(OUR_REASON))
    }

    /// What its own checks have found, if they have drained it.
    pub fn health_problem(&self) -> Option<&str> {
        self.reason.as_deref()?.strip_prefix(HEALTH_REASON)
    }

    pub fn is_drained_for_money(&self) -> bool {
        self.reason.as_deref().is_some_and(|it| it.starts_with(BUDGET_REASON))
    }

    /// Whether a job could start there before someone says so.
    pub fn may_get_jobs(&self) -> bool {
        !self.is_out_of_service() || self.health_problem().is_some() || self.is_drained_for_money()
    }

    /// Whether anyone's ordinary job could start there now, given room.
    pub fn takes_jobs(&self) -> bool {
        let closed = [
            NodeFlag::NotResponding,
            NodeFlag::Reserved,
            NodeFlag::Maintenance,
            NodeFlag::InvalidReg,
            NodeFlag::Unknown,
            NodeFlag::Future,
        ];
        !self.is_out_of_service() && !closed.into_iter().any(|it| self.is(it))
    }

    pub fn is(&self, flag: NodeFlag) -> bool {
        self.state.contains(&flag)
    }

    /// As in `idle+drain`.
    pub fn words(&self) -> String {
        join(&self.state, "+")
    }

    pub fn health(&self) -> Health {
        let automatic =
            |reason: &str| AUTOMATIC_REASONS.iter().any(|start| reason.starts_with(start));
        let out_of_service = self.is_out_of_service();
        if !self.has_registered
            || self.is(NodeFlag::NotResponding)
            || self.is(NodeFlag::InvalidReg)
            || self.is(NodeFlag::Unknown)
        {
            Health::NotReady
        } else if out_of_service && self.reason.as_deref().is_some_and(automatic) {
            Health::Resumable
        } else if out_of_service {
            Health::Held
        } else if self.state == [NodeFlag::Idle] {
            Health::Free
        } else {
            Health::Busy
        }
    }
}

pub fn parse_nodes(text: &str) -> Vec<NodeState> {
    let node = |block: &str| {
        // These two are an admin's free text, and come last.
        let extra = block.rsplit_once("\n   Extra=").and_then(|(_, rest)| rest.lines().next());
        let block = block.split("\n   Comment=").next()?.split("\n   Extra=").next()?;
        let (fields, reason) = match block.split_once("\n   Reason=") {
            Some((fields, reason)) => (fields, Some(parse_reason(reason))),
            None => (block, None),
        };
        let value = |key: &str| fields.split_whitespace().find_map(|word| word.strip_prefix(key));
        let state = value("State=")?.to_lowercase().replace('*', "+not_responding");
        let flags = Vec::from_iter(state.split('+').map(NodeFlag::of));
        // With no accounting, a resume leaves the reason behind.
        let is_current = state.contains("reboot")
            || flags.iter().any(|it| {
                matches!(
                    it,
                    NodeFlag::Down | NodeFlag::Drain | NodeFlag::Fail | NodeFlag::InvalidReg
                )
            });
        let (reason, reason_time) = reason.filter(|_| is_current).unzip();
        Some(NodeState {
            name: fields.trim_start().strip_prefix("NodeName=")?.split_whitespace().next()?.into(),
            state: flags,
            reason,
            reason_time: reason_time.flatten(),
            cpus_in_use: value("CPUAlloc=")?.parse().ok()?,
            memory_in_use_mib: value("AllocMem=").and_then(|it| it.parse().ok()).unwrap_or(0),
            held_cards: value("GresUsed=").map(card_numbers).unwrap_or_default(),
            samples: extra.and_then(Samples::parse),
            has_registered: value("SlurmdStartTime=")? != "None",
        })
    };
    text.split("\n\n").filter_map(node).collect()
}

/// The reason as one line, and its time. Its first line ends in "[who@when]", and further ones are
/// indented more deeply than the fields that follow.
fn parse_reason(text: &str) -> (String, Option<u64>) {
    let mut lines = text.lines();
    let first = lines.next().unwrap_or_default();
    let (first, stamp) = first.rsplit_once(" [").unwrap_or((first, ""));
    let further = lines.map_while(|line| line.strip_prefix("          "));
    let time = || stamp.rsplit_once('@')?.1.strip_suffix(']')?.parse().ok();
    (join([first].into_iter().chain(further), " "), time())
}
