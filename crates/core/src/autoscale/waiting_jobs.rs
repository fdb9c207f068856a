//! Makes jobs wait for money, and frees them when there is some.
//!
//! A job that has only elastic nodes to go to is held. One that could also run on a node that is always on is
//! only kept off the elastic ones. Its `AdminComment` says why, and is written first and cleared last.

use std::{collections::HashMap, time::Duration};

use indexmap::IndexSet;
use tokio::time::Instant;

use crate::{
    cluster::Node,
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{finding::Result, hostlist, money::Money},
    session::{OrStop, Session},
    sites::transport::Privilege,
    slurm::{
        budget_jobs::{self, BudgetJob, Note},
        expand_nodes,
    },
    spec::GroupName,
    spending::budget::{Room, Terms},
};

/// A slurmctld that hangs must not cost the nodes their leases.
const QUEUE_DEADLINE: Duration = Duration::from_secs(20);
/// The rest wait for the next look.
const MOST_CHANGES: usize = 300;

pub(super) struct Queue {
    /// By the controller's clock.
    pub(super) now: u64,
    pub(super) taken: Instant,
    pub(super) jobs: Vec<BudgetJob>,
}

/// The nodes of each partition, in short.
pub(super) struct Partitions<'a> {
    /// A node of each elastic group. `None` stands for the nodes that are always on.
    samples: HashMap<&'a str, HashMap<Option<&'a GroupName>, &'a Node>>,
    /// All elastic nodes, folded.
    elastic: String,
}

enum Decision {
    Wait(GroupName, Money),
    Free,
}

impl Queue {
    /// `None` if slurmctld is not running.
    pub(super) async fn fetch(controller: &Remote) -> Result<Option<Self>> {
        let script = Script::new(script::JOB_RECORDS).run("require_controller").run("show_time");
        let script = script.call("list_queue", [budget_jobs::fields()]);
        let taken = Instant::now();
        let answer = controller
            .query_within(QUEUE_DEADLINE, Privilege::Root, "asking Slurm for its jobs", script)
            .await?;
        Ok(answer.text("now").parse().ok().map(|now| Self {
            now,
            taken,
            jobs: budget_jobs::parse(&answer, now),
        }))
    }

    /// The jobs that have been given nodes.
    pub(super) fn placed(&self) -> impl Iterator<Item = &BudgetJob> {
        self.jobs.iter().filter(|it| !it.record.has_ended && it.record.state != "pending")
    }

    /// For each node with jobs, how long they may yet run. `None` if one of them has no limit.
    pub(super) fn seconds_left(&self) -> HashMap<String, Option<u64>> {
        let mut left = HashMap::new();
        for job in self.placed().map(|it| &it.record) {
            let seconds = match job.state.as_str() {
                "configuring" => job.seconds_allowed,
                "completing" => Some(0),
                _ => job.seconds_allowed.map(|_| job.seconds_left.unwrap_or(0)),
            };
            for node in expand_nodes(&job.nodes) {
                let known: &mut Option<u64> = left.entry(node).or_insert(Some(0));
                *known = known.zip(seconds).map(|(a, b)| a.max(b));
            }
        }
        left
    }
}

impl<'a> Partitions<'a> {
    pub(super) fn new(nodes: &'a [Node]) -> Self {
        let mut samples = HashMap::<_, HashMap<_, _>>::new();
        for node in nodes {
            for name in &node.partitions {
                samples.entry(name.as_str()).or_default().insert(node.group(), node);
            }
        }
        Self {
            samples,
            elastic: hostlist::fold(
                nodes.iter().filter(|it| it.elastic.is_some()).map(|it| &it.name),
            ),
        }
    }

    fn nodes_for(&self, job: &BudgetJob) -> impl Iterator<Item = &'a Node> {
        job.record
            .partition
            .split(',')
            .filter_map(|it| self.samples.get(it))
            .flat_map(|it| it.values().copied())
    }

    /// The group that the job was last given, or else those that could take it.
    fn groups_for<'j>(&self, job: &'j BudgetJob) -> IndexSet<&'j GroupName>
    where
        'a: 'j,
    {
        let fitting = self.nodes_for(job).filter(|it| job.record.gpus == 0 || !it.gpus.is_empty());
        let mut groups: IndexSet<_> = fitting.filter_map(Node::group).collect();
        if let Some(note) = job.note.as_ref().filter(|it| groups.contains(&it.group)) {
            groups = [&note.group].into();
        }
        groups
    }

    /// Adds to `script` what makes `job` wait, since it could cost `cost` on `group`.
    pub(super) fn make_wait(
        &self,
        script: Script,
        job: &BudgetJob,
        group: &GroupName,
        cost: Money,
    ) -> Script {
        let id = job.record.id.for_order();
        // A list of nodes that its owner gave is left as it is.
        let may_exclude = !job.excludes_nodes || job.note.as_ref().is_some_and(|it| it.stays_off);
        let stays_off = may_exclude && self.nodes_for(job).any(|it| it.elastic.is_none());
        let text = Note { group: group.clone(), stays_off }.text(cost);
        let mut script = script.call("note_job", [&id, &text]);
        match (job.record.state == "pending", job.is_batch) {
            (true, _) => {}
            (false, true) => {
                script = script.call("take_job_back", [&id, &job.may_requeue.to_string()])
            }
            (false, false) => {
                let text = format!(
                    "this job could cost {cost}, more than the budget has left; try a shorter --time"
                );
                return script.call("refuse_job", [&id, &text]);
            }
        }
        match stays_off {
            true => script.call("keep_job_off", [&id, &self.elastic]),
            false => script.call("hold_job", [&id]),
        }
    }
}

fn is_waiting(job: &BudgetJob) -> bool {
    job.note.as_ref().is_some_and(|it| job.record.is_held || (it.stays_off && job.excludes_nodes))
}

/// A job begins to wait if it does not fit by itself. It is freed when it fits after all older jobs, so that those go first.
fn decide<'j>(
    jobs: &[&'j BudgetJob],
    partitions: &Partitions,
    room: Option<(Terms, Room)>,
) -> Vec<(&'j BudgetJob, Decision)> {
    let Some((terms, whole)) = room else {
        return jobs
            .iter()
            .filter(|it| it.note.is_some())
            .map(|it| (*it, Decision::Free))
            .collect();
    };
    let (mut rest, mut decisions) = (whole, Vec::new());
    for job in jobs.iter().copied().filter(|it| it.note.is_some() || !it.record.is_held) {
        let after =
            |room, group| terms.after_job(room, group, job.node_count, job.record.seconds_allowed);
        let choices =
            partitions.groups_for(job).into_iter().filter_map(|it| Some((it, after(whole, it)?)));
        let Some((group, alone)) = choices.min_by_key(|(_, room)| room.taken_from(whole)) else {
            decisions.extend(job.note.as_ref().map(|_| (job, Decision::Free)));
            continue;
        };
        match (after(rest, group).filter(|it| it.is_enough()), alone.is_enough()) {
            (Some(room), _) => {
                rest = room;
                decisions.extend(job.note.as_ref().map(|_| (job, Decision::Free)));
            }
            _ if is_waiting(job) => {}
            (None, true) if job.note.is_none() => {}
            (None, _) => {
                decisions.push((job, Decision::Wait(group.clone(), alone.taken_from(whole))))
            }
        }
    }
    decisions
}

/// Goes through the jobs that wait. Returns how many wait for money afterwards. `room` is `None` with no budget.
pub(super) async fn review(
    session: &mut Session<'_>,
    controller: &Remote,
    queue: &Queue,
    nodes: &[Node],
    room: Option<(Terms<'_>, Room)>,
) -> OrStop<usize> {
    let mut pending = Vec::from_iter(queue.jobs.iter().filter(|it| it.record.state == "pending"));
    pending.sort_by_key(|it| it.record.number);
    let partitions = Partitions::new(nodes);
    let decisions = decide(&pending, &partitions, room);
    let mut waiting: usize =
        pending.iter().filter(|it| it.note.is_some()).map(|it| it.record.tasks).sum();
    let mut script = Script::new(script::BUDGET);
    for (job, decision) in decisions.iter().take(MOST_CHANGES) {
        let id = job.record.id.for_order();
        match decision {
            Decision::Wait(group, cost) => {
                session.working(&controller.label, &format!("job {id} waits for money"));
                waiting += if job.note.is_none() { job.record.tasks } else { 0 };
                script = partitions.make_wait(script, job, group, *cost);
            }
            Decision::Free => {
                session.working(&controller.label, &format!("job {id} no longer waits for money"));
                waiting -= job.record.tasks;
                let is_kept_off =
                    job.note.as_ref().is_some_and(|it| it.stays_off) && job.excludes_nodes;
                if is_kept_off {
                    script = script.call("keep_job_off", [&id, ""]);
                }
                if job.record.is_held && !(is_kept_off && job.is_held_by_someone) {
                    script = script.call("release_job", [&id]);
                }
                script = script.call("note_job", [&id, ""]);
            }
        }
    }
    if !decisions.is_empty() {
        session.or_stop(controller.query("holding and freeing jobs", script).await)?;
    }
    Ok(waiting)
}
