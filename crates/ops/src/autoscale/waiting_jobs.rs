//! Makes jobs wait for money, and frees them when there is some.

use std::{collections::HashMap, time::Duration};

use cluster_playbook::slurm::{
    JobState,
    budget_jobs::{self, BudgetJob},
    expand_nodes,
};
use tokio::time::Instant;

use crate::{
    prelude::*,
    session::{OrStop, Session},
    spending::{
        budget::{FreeMoney, PricedBudget},
        waiting::Places,
    },
};

/// A slurmctld that hangs must not cost the nodes their leases.
const QUEUE_DEADLINE: Duration = Duration::from_secs(20);
/// The rest wait for the next look.
const MOST_CHANGES: usize = 300;

pub(super) struct QueuedJobs {
    /// By the controller's clock.
    pub(super) now: u64,
    pub(super) taken: Instant,
    pub(super) jobs: Vec<BudgetJob>,
}

impl QueuedJobs {
    /// `None` if slurmctld is not running.
    pub(super) async fn fetch(controller: &Remote) -> Result<Option<Self>> {
        let script = budget_jobs::question();
        let taken = Instant::now();
        let answer = controller
            .query_within(QUEUE_DEADLINE, Privilege::Root, "asking Slurm for its jobs", script)
            .await?;
        Ok(budget_jobs::parse(&answer).map(|(now, jobs)| Self { now, taken, jobs }))
    }

    /// The jobs that have been given nodes.
    pub(super) fn placed(&self) -> impl Iterator<Item = &BudgetJob> {
        self.jobs.iter().filter(|it| !it.record.has_ended && it.record.state != JobState::Pending)
    }

    /// For each node with jobs, how long they may yet run. `None` if one of them has no limit.
    pub(super) fn seconds_left(&self) -> HashMap<String, Option<u64>> {
        let mut left = HashMap::new();
        for job in self.placed().map(|it| &it.record) {
            let seconds = match job.state {
                JobState::Configuring => job.seconds_allowed,
                JobState::Completing => Some(0),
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

/// Goes through the jobs that wait. Returns how many wait for money afterwards. `room` is `None` with no budget.
pub(super) async fn review(
    session: &mut Session<'_>,
    controller: &Remote,
    queue: &QueuedJobs,
    nodes: &[Node],
    room: Option<(PricedBudget<'_>, FreeMoney)>,
) -> OrStop<usize> {
    let places = Places::new(nodes);
    let changes = places.changes(&queue.jobs, queue.now, room);
    let waiting =
        queue.jobs.iter().filter(|it| it.record.state == JobState::Pending && it.waits_for_money());
    let mut waiting: usize = waiting.map(|it| it.record.tasks).sum();
    let mut script = Script::new();
    for (job, wait) in changes.iter().take(MOST_CHANGES) {
        waiting += if wait.is_some() { job.record.tasks } else { 0 };
        waiting -= if job.waits_for_money() { job.record.tasks } else { 0 };
        let waits = if wait.is_some() { "waits" } else { "no longer waits" };
        session.working(&controller.label, &format!("job {} {waits} for money", job.record.id));
        script = places.order(script, job, wait.as_ref());
    }
    if !changes.is_empty() {
        controller.query("deferring and freeing jobs", script).await?;
    }
    Ok(waiting)
}
