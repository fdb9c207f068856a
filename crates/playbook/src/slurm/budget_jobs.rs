//! Jobs as the budget needs to know them, and how one waits for money.
//!
//! `scontrol hold` can't be told from an admin's or the owner's hold, so a job is *deferred* instead: its begin time
//! is moved by a fixed offset. One that could also run elsewhere is only kept off some nodes. Its `AdminComment`
//! says why, and which nodes those are. One order to Slurm changes all three.

use std::collections::BTreeSet;

use cluster_core::{
    model::{hostlist, money::Money},
    spec::GroupName,
};
use cluster_host::{remote::Answer, script::Script};

use super::{
    BUDGET_REASON, JobRecord, JobState, expand_nodes,
    job_records::{Fields, QUEUE_FIELDS, given, queued, rows},
    waits::Obstacles,
};
use crate::calls;

/// What is asked of each job, after [`QUEUE_FIELDS`]. `EligibleTime` is its begin time.
const MORE_FIELDS: &str = "BatchFlag Requeue EligibleTime ReqNodes ExcNodes admin_comment";
/// Ten years.
const OFFSET: u64 = 3653 * 86_400;
/// A requeue gives a job a new time of submission, which can be this long after it was deferred.
const REQUEUE_LAG: u64 = 3600;

const ADVICE: &str = ", more than is left this month; a shorter --time may fit";
const DEFERRED: &str = "; its start is put off until it fits";
const KEPT_OFF: &str = "; until then it stays off ";
const KEPT_OFF_BY_0_2: &str = "; until then it can run only on nodes that are always on";

type Names = BTreeSet<String>;

#[derive(Clone, Debug)]
pub struct BudgetJob {
    pub record: JobRecord,
    pub node_count: u64,
    /// Its `--nodelist`.
    pub required: Names,
    /// Its owner's `--exclude`.
    pub excluded: Names,
    /// The nodes that the budget keeps it off.
    pub kept_off: Names,
    pub is_deferred: bool,
    /// Something other than money and free nodes keeps it from starting now.
    pub is_blocked: bool,
    /// What its note says that it could cost. `None` if it has no note.
    pub(crate) noted_cost: Option<Money>,
    /// Release 0.2.0 held jobs with `scontrol hold`.
    is_held_by_0_2: bool,
    has_note_of_0_2: bool,
    /// Its own begin time, or now if that is later.
    begin: u64,
    is_batch: bool,
    may_requeue: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub group: GroupName,
    pub cost: Money,
    /// `None` if it has nowhere else to go, and is deferred.
    pub kept_off: Option<Names>,
}

impl Wait {
    fn note(&self) -> String {
        let Self { group, cost, kept_off } = self;
        let how = match kept_off {
            Some(nodes) => format!("{KEPT_OFF}{}", fold(nodes.iter())),
            None => DEFERRED.into(),
        };
        format!("{BUDGET_REASON}it could cost {cost} on `{group}`{ADVICE}{how}")
    }
}

/// In the order of their numbers, since Slurm limits the length of a comment.
fn fold<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|it| (it.len(), *it));
    hostlist::fold(names)
}

/// The cost in a note, and the words after its advice.
fn parse_note(comment: &str) -> Option<(Money, &str)> {
    let (what, how) = comment.strip_prefix(BUDGET_REASON)?.split_once(ADVICE)?;
    Some((what.strip_prefix("it could cost ")?.split(' ').next()?.parse().ok()?, how))
}

/// Whether a job with this `AdminComment` has a hold of release 0.2.0, if Slurm calls it an admin's.
pub(super) fn is_hold_of_0_2(comment: &str) -> bool {
    parse_note(comment).is_some_and(|(_, how)| how.is_empty())
}

impl BudgetJob {
    pub fn waits_for_money(&self) -> bool {
        self.noted_cost.is_some() || self.is_deferred
    }

    /// Whether it may start on no node at all, for the budget's sake.
    pub fn is_kept_off_all(&self) -> bool {
        self.is_deferred || self.is_held_by_0_2
    }

    /// Whether its own begin time is so late that it could be taken for ours.
    pub fn is_years_off(&self, now: u64) -> bool {
        self.begin > now + OFFSET / 2
    }

    /// Whether it waits in this way already. A price drifts by a little near the end of a month.
    pub fn waits_as(&self, wait: &Wait) -> bool {
        let is_near = |it: Money| {
            it.micros().abs_diff(wait.cost.micros()) <= it.micros().unsigned_abs() / 100 + 10_000
        };
        // A held job's comment can be another's reason for that hold.
        let is_noted = self.noted_cost.map_or(self.record.is_held, is_near);
        let is_same = match &wait.kept_off {
            Some(nodes) => !self.is_deferred && self.kept_off == *nodes,
            None => self.is_deferred,
        };
        is_same && is_noted && !self.has_note_of_0_2
    }

    /// Adds to `script` what makes it wait so, or with `None` what frees it. Slurm refuses a list with a node that
    /// it no longer `knows`.
    pub fn set_wait(
        &self,
        mut script: Script,
        wait: Option<&Wait>,
        knows: impl Fn(&str) -> bool,
    ) -> Script {
        let id = self.record.id.for_order();
        let begin = |offset: u64| format!("StartTime=uts{}", self.begin + offset);
        match (wait.filter(|_| self.record.state != JobState::Pending), self.is_batch) {
            (None, _) => {}
            (Some(_), true) => {
                script = script.call(calls::budget::take_job_back(&id, self.may_requeue));
            }
            (Some(Wait { cost, .. }), false) => {
                let text = format!(
                    "this job could cost {cost}, more than the budget has left; try a shorter --time"
                );
                return script.call(calls::budget::refuse_job(&id, &text));
            }
        }
        if self.is_held_by_0_2 {
            script = script.call(calls::budget::replace_hold(&id, begin(OFFSET)));
        }
        let kept_off = wait.and_then(|it| it.kept_off.as_ref());
        let excluded = self.excluded.iter().chain(kept_off.into_iter().flatten());
        let excluded = fold(excluded.filter(|it| knows(it)));
        let mut arguments = vec![id, format!("ExcNodeList={excluded}")];
        // Only where needed, since a new begin time costs a job the priority that it has from its age.
        match wait.is_some() && kept_off.is_none() {
            true => arguments.push(begin(OFFSET)),
            false => arguments.extend(self.is_kept_off_all().then(|| begin(0))),
        }
        if wait.is_some() || self.noted_cost.is_some() {
            arguments.push(format!("AdminComment={}", wait.map(Wait::note).unwrap_or_default()));
        }
        script.call(calls::budget::update_job(arguments))
    }

    fn read(fields: &Fields, now: u64, obstacles: &Obstacles) -> Option<Self> {
        let text = |name: &str| fields.get(name).copied().unwrap_or_default();
        let names = |list: &str| expand_nodes(&given(list).unwrap_or_default()).collect::<Names>();
        let record = queued(fields, now, obstacles)?;
        let (noted_cost, how) = parse_note(text("admin_comment")).unzip();
        let mut excluded = names(text("ExcNodes"));
        let added = match how {
            Some(KEPT_OFF_BY_0_2) => excluded.clone(),
            _ => names(how.and_then(|it| it.strip_prefix(KEPT_OFF)).unwrap_or_default()),
        };
        // Otherwise its owner has given a new list, and all of that is theirs.
        let kept_off = Some(added).filter(|it| it.is_subset(&excluded)).unwrap_or_default();
        excluded.retain(|it| !kept_off.contains(it));

        let begin: u64 = text("EligibleTime").parse().unwrap_or(0);
        let own_begin = begin.checked_sub(OFFSET).filter(|own| match noted_cost {
            Some(_) => begin > now + OFFSET / 2,
            // Its note has been overwritten.
            None => record.submitted.is_some_and(|it| it <= own + REQUEUE_LAG) && *own <= now,
        });
        let has_note_of_0_2 = matches!(how, Some("" | KEPT_OFF_BY_0_2));
        let reason = text("Reason");
        let is_held_by_0_2 = has_note_of_0_2 && kept_off.is_empty() && reason == "JobHeldAdmin";
        // Slurm itself holds a job that fits none of the nodes left to it, until the job is changed.
        let is_held = record.is_held && !is_held_by_0_2 && reason != "BadConstraints";
        let begin = own_begin.unwrap_or(begin).max(now);
        Some(Self {
            node_count: text("NumNodes")
                .split('-')
                .next()
                .and_then(|it| it.parse().ok())
                .unwrap_or(1),
            required: names(text("ReqNodes")),
            excluded,
            kept_off,
            is_deferred: own_begin.is_some(),
            is_blocked: is_held
                || begin > now
                || reason.starts_with("Dependency")
                || reason == "JobArrayTaskLimit",
            noted_cost,
            is_held_by_0_2,
            has_note_of_0_2,
            begin,
            is_batch: text("BatchFlag") != "0",
            may_requeue: text("Requeue") != "0",
            record,
        })
    }
}

fn fields() -> String {
    format!("{QUEUE_FIELDS} {MORE_FIELDS}")
}

pub fn question() -> Script {
    let script = Script::of(calls::slurm::require_controller()).call(calls::slurm::show_time());
    script.call(calls::job_records::list_queue(fields(), None::<&str>))
}

/// Reads the answer to [`question`]: the controller's time, and the jobs. `None` if slurmctld is not running.
pub fn parse(answer: &Answer) -> Option<(u64, Vec<BudgetJob>)> {
    let now = answer.text("now").parse().ok()?;
    let (obstacles, names) = (Obstacles::parse(answer, now), fields());
    let names = Vec::from_iter(names.split(' '));
    let rows = rows(answer, &names);
    Some((now, rows.iter().filter_map(|it| BudgetJob::read(it, now, &obstacles)).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_800_000_000;

    fn job(more: &[(&str, &str)]) -> BudgetJob {
        let usual = [
            ("JobArrayID", "7"),
            ("JobID", "7"),
            ("State", "PENDING"),
            ("SubmitTime", "1799990000"),
        ];
        let (fields, answer) = (usual.iter().chain(more).copied().collect(), Answer::of(&[]));
        BudgetJob::read(&fields, NOW, &Obstacles::parse(&answer, NOW)).unwrap()
    }

    fn wait(kept_off: Option<&str>) -> Wait {
        let kept_off = kept_off.map(|it| expand_nodes(it).collect());
        Wait { group: "gpu".parse().unwrap(), cost: "12.50".parse().unwrap(), kept_off }
    }

    #[test]
    fn the_owners_list_is_told_from_ours() {
        let wait = wait(Some("gpu-[1-2]"));
        let with = |list| job(&[("admin_comment", &wait.note()), ("ExcNodes", list)]);
        let both = with("box,gpu-[1-3]");
        assert!(both.waits_as(&wait) && hostlist::fold(&both.excluded) == "box,gpu-3");
        let replaced = with("gpu-1");
        assert!(!replaced.waits_as(&wait) && hostlist::fold(&replaced.excluded) == "gpu-1");
    }

    #[test]
    fn a_deferral_outlives_its_note_and_a_late_begin_is_none() {
        let at = |begin: u64, comment: &str| {
            job(&[("EligibleTime", &begin.to_string()), ("admin_comment", comment)])
        };
        let noted = at(NOW + 500 + OFFSET, &wait(None).note());
        assert!(noted.waits_as(&wait(None)) && noted.begin == NOW + 500);
        assert!(at(NOW - 9 + OFFSET, "ask me about `gpu`").is_deferred);
        for weeks in [520, 523, 5000] {
            assert!(!at(NOW + weeks * 7 * 86_400, "(null)").waits_for_money());
        }
    }
}
