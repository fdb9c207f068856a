//! Why a job waits, in plain words.

use std::collections::{HashMap, HashSet};

use cluster_core::model::hostlist;
use cluster_host::remote::Answer;

use super::{budget_jobs::is_hold_of_0_2, expand_nodes, parse_reservations};

const UNAVAILABLE: &str = "ReqNodeNotAvail, UnavailableNodes:";
const MAY_BE_RESERVED: &str = "ReqNodeNotAvail, May be reserved";
const TOO_FEW_NODES: &str = "Nodes required for job are";
const IN_USE: &str = "a node that it needs is in use, or kept for a job ahead of it";
const ON_HOLD: &str = "it was requeued and is on hold; `scontrol release` frees it";

/// The start of each of Slurm's reasons, and what is true in every case of it. The first that fits is taken.
const REASONS: &[(&str, &str)] = &[
    ("None", "Slurm has not looked at it yet"),
    ("SchedDefer", "Slurm has not looked at it yet"),
    ("Resources", "what it asks for is in use"),
    ("Priority", "other jobs are ahead of it"),
    ("Prolog", "the cluster's prolog is still running for it"),
    (
        "DependencyNeverSatisfied",
        "a job that it depends on did not end as required, so it never starts",
    ),
    ("Dependency", "it depends on another job"),
    ("BeginTime", "it has a later --begin time, or was requeued just now"),
    ("JobHeldUser", "it is on hold; `scontrol release` frees it"),
    ("JobHeldAdmin", "an admin has put it on hold"),
    ("JobHoldMaxRequeue", "it failed to start too often, and is on hold"),
    ("JobArrayTaskLimit", "its array is at its limit of running tasks"),
    ("job requeued in", ON_HOLD),
    ("launch fail", "it could not be started, and is on hold"),
    (
        "user env retrieval failed",
        "its owner's login environment could not be read, and it is on hold",
    ),
    ("JobLaunchFailure", "it could not be started the last time"),
    ("Cleaning", "it was requeued, and its last run is still ending"),
    ("AssocGrpGRES", "its owner is at their GPU limit"),
    ("QOSMaxGRESPerUser", "its owner is at their GPU limit, or at the partition's GPU limit"),
    ("QOSNotAllowed", "its partition does not allow its QOS"),
    ("InvalidQOS", "its QOS does not exist, or its owner may not use it"),
    ("AccountNotAllowed", "its partition does not allow its account"),
    ("InvalidAccount", "Slurm has not accepted its account, which can take a moment"),
    ("AccountingPolicy", "it is held by a limit"),
    ("uid ", "its owner is in no group that may use its partition"),
    ("MaxMemPerLimit", "it asks for more memory than its partition allows"),
    ("Assoc", "it is held by a limit of its owner or its account"),
    ("QOS", "it is held by a limit of its QOS"),
    ("Max", "it is held by a limit of its account"),
    (
        "ReqNodeNotAvail, Reserved",
        "it would not end before maintenance begins; a shorter --time may fit",
    ),
    (MAY_BE_RESERVED, "a node that it needs is in use, or kept for others"),
    ("ReqNodeNotAvail", "a node that it needs is out of service, or kept for others"),
    (TOO_FEW_NODES, "too many of its partition's nodes are out of service, or kept for others"),
    ("NodeDown", "a node that it needs is down, or failed under its last run"),
    ("ReservationDeleted", "its reservation was deleted, and it is on hold"),
    ("ReservationInvalid", "its reservation can't be used"),
    ("Reservation ", "its reservation is gone or can't be used"),
    ("Reservation", "its reservation has not begun or is full, or another one is in its way"),
    ("PartitionTimeLimit", "it asks for more time than its partition allows"),
    ("PartitionNodeLimit", "its partition can't give it that number of nodes"),
    ("PartitionConfig", "it asks for more than its partition has or allows"),
    ("PartitionDown", "its partition is closed"),
    ("PartitionInactive", "its partition is closed"),
    ("BadConstraints", "no node has what it asks for"),
    ("Constraints", "no node has what it asks for just now"),
    ("Licenses", "a license that it asks for is in use"),
    ("MpiPortsBusy", "the ports that MPI needs are in use"),
    ("DeadLine", "it can't end before its --deadline"),
    ("SystemFailure", "Slurm failed to start it"),
];

/// A reason that is not known stays as it is.
pub fn explain(reason: &str) -> String {
    match REASONS.iter().find(|(start, _)| reason.starts_with(start)) {
        Some(("Assoc" | "QOS" | "Max", meaning)) => format!("{meaning} ({reason})"),
        Some((_, meaning)) => (*meaning).to_owned(),
        None => reason.to_owned(),
    }
}

/// What tells apart the cases for which Slurm has one reason.
pub struct Obstacles<'a> {
    requeued: HashSet<&'a str>,
    /// Each job's `AdminComment`.
    comments: HashMap<&'a str, &'a str>,
    out_of_service: HashSet<String>,
    /// The partitions that have a node out of service.
    short_partitions: HashSet<&'a str>,
    /// The partitions that have a node in a reservation.
    reserved_partitions: HashSet<&'a str>,
}

impl<'a> Obstacles<'a> {
    pub fn parse(answer: &'a Answer, now: u64) -> Self {
        let reservations = parse_reservations(answer.text("reservations"), now);
        let reserved: HashSet<_> =
            reservations.iter().flat_map(|it| expand_nodes(&it.nodes)).collect();
        let mut obstacles = Self {
            requeued: HashSet::new(),
            comments: HashMap::new(),
            out_of_service: HashSet::new(),
            short_partitions: HashSet::new(),
            reserved_partitions: HashSet::new(),
        };
        for line in answer.text("waiting").lines() {
            let [id, restarts, comment] = Vec::from_iter(line.splitn(3, '|'))[..] else { continue };
            obstacles.requeued.extend((restarts != "0").then_some(id));
            obstacles.comments.insert(id, comment);
        }
        for line in answer.text("node-states").lines() {
            let [partition, state, nodes] = Vec::from_iter(line.split(' '))[..] else { continue };
            let works = ["idle", "mix", "alloc", "comp", "plnd", "resv", "maint"];
            if state.ends_with('*') || !works.iter().any(|it| state.starts_with(it)) {
                obstacles.short_partitions.insert(partition);
                obstacles.out_of_service.extend(expand_nodes(nodes));
            }
            if !reserved.is_empty() && expand_nodes(nodes).any(|it| reserved.contains(&it)) {
                obstacles.reserved_partitions.insert(partition);
            }
        }
        obstacles
    }

    /// Why the job `id` waits in `partitions`, which are a list with commas.
    pub fn explain(&self, reason: &str, id: &str, partitions: &str) -> String {
        let comment = self.comments.get(id).copied().unwrap_or_default();
        if let Some(explanation) = for_own_hold(comment, reason) {
            return explanation;
        }
        let is_in = |set: &HashSet<&str>| partitions.split(',').any(|it| set.contains(it));
        let named = reason.strip_prefix(UNAVAILABLE).into_iter().flat_map(expand_nodes);
        let broken = hostlist::fold(named.filter(|it| self.out_of_service.contains(it)));
        let lacks_nodes =
            [UNAVAILABLE, MAY_BE_RESERVED, TOO_FEW_NODES].iter().any(|it| reason.starts_with(it));
        match reason {
            "BeginTime" if self.requeued.contains(id) => {
                "it was requeued, and may start again about two minutes after that".into()
            }
            "BeginTime" => "its start time has not come".into(),
            _ if !lacks_nodes => explain(reason),
            _ if !broken.is_empty() => format!("it may need {broken}, which is out of service"),
            _ if reason.starts_with(TOO_FEW_NODES) && is_in(&self.short_partitions) => {
                explain(reason)
            }
            _ if is_in(&self.reserved_partitions) => {
                "its nodes are in use, or it would not end before a reservation begins".into()
            }
            _ => IN_USE.into(),
        }
    }
}

/// Why a job waits, if `cluster` has held or deferred it, and said why in its `AdminComment`.
pub fn for_own_hold(comment: &str, reason: &str) -> Option<String> {
    if comment.starts_with(super::BUDGET_REASON) {
        // Slurm's other reasons come from the budget's own doing, or are stale.
        let lasts = ["JobHeld", "JobHold", "Dependency", "job requeued in", "PartitionInactive"];
        let has_other_cause = lasts.iter().any(|it| reason.starts_with(it));
        return Some(match has_other_cause && !is_hold_of_0_2(comment) {
            true => format!("{}; also {comment}", explain(reason)),
            false => comment.to_owned(),
        });
    }
    // These comments stay when the owner releases the job.
    let is_held = reason.starts_with("JobHeld") || reason.starts_with("job requeued in");
    let advice = match comment.split_once(": ")?.0 {
        "restore" => "it may have run already, before a restore; `scontrol release` runs it",
        "uid" => "its uid belongs to several people, so it could run as someone else",
        _ => return None,
    };
    is_held.then(|| advice.to_owned())
}

/// How far off an expected start is. Slurm takes a job with no limit to run for a year, which is no forecast.
pub fn seconds_until(start: u64, now: u64) -> Option<u64> {
    Some(start.saturating_sub(now)).filter(|it| *it < 300 * 86_400)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_reason_is_hidden_by_an_earlier_one() {
        for (index, (reason, _)) in REASONS.iter().enumerate() {
            assert_eq!(
                REASONS.iter().position(|(start, _)| reason.starts_with(start)),
                Some(index)
            );
        }
        assert!(explain("AssocMaxJobsLimit").ends_with("or its account (AssocMaxJobsLimit)"));
    }

    #[test]
    fn a_released_job_no_longer_waits_for_a_restore() {
        let answer = Answer::of(&[("waiting", "7|0|restore: it may have run already")]);
        let why = |reason| Obstacles::parse(&answer, 0).explain(reason, "7", "main");
        assert!(why("JobHeldUser").contains("may have run already"));
        assert_eq!(why("Priority"), "other jobs are ahead of it");
    }

    #[test]
    fn a_wait_for_money_hides_no_hold() {
        let why = |reason| for_own_hold("budget: too dear", reason).unwrap();
        assert_eq!(why("BeginTime"), "budget: too dear");
        assert_eq!(why("JobHeldAdmin"), "an admin has put it on hold; also budget: too dear");
    }

    #[test]
    fn nothing_is_blamed_that_is_not_there() {
        let why = |reason: &str, state: &str, reservations| {
            let states = format!("main {state} gpu[1-2]\nother drain cpu1");
            let sections = [
                ("node-states", &*states),
                ("reservations", reservations),
                ("waiting", "7|1|(null)"),
            ];
            Obstacles::parse(&Answer::of(&sections), 0).explain(reason, "7", "main")
        };
        let unavailable = format!("{UNAVAILABLE}gpu1");
        for reason in [MAY_BE_RESERVED, TOO_FEW_NODES, &unavailable] {
            assert_eq!(why(reason, "mix", ""), IN_USE);
        }
        assert_eq!(why(&unavailable, "drng", ""), "it may need gpu1, which is out of service");
        assert!(why(TOO_FEW_NODES, "idle*", "").contains("out of service"));
        let reservation = "ReservationName=r StartTime=5 EndTime=9 Nodes=gpu2";
        assert!(why(MAY_BE_RESERVED, "idle", reservation).contains("reservation"));
        assert!(why("BeginTime", "idle", "").starts_with("it was requeued"));
    }
}
