//! Which jobs have had the elastic nodes, as the meter sees them in Slurm's queue.

use std::collections::HashMap;

use cluster_core::model::{money::Month, units::Size};
use cluster_playbook::slurm::{JobRecord, JobState, expand_nodes};
use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, Line};
use crate::prelude::*;

/// A whole node, in the unit of [`JobRun::shares`].
pub(super) const WHOLE: u64 = 1_000_000;

/// One run of a job. A requeued job has several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobRun {
    pub(crate) id: String,
    pub(crate) user: String,
    /// Its elastic nodes, each with the millionths of it that the job held.
    pub(crate) shares: Vec<(NodeName, u64)>,
    /// Its start by Slurm's clock, which tells this run from the job's others.
    pub(crate) started: u64,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

/// A job's largest part of each of its elastic nodes: of the CPUs, the GPUs or the memory.
fn shares(job: &JobRecord, nodes: &HashMap<&str, &Node>) -> Vec<(NodeName, u64)> {
    let names = Vec::from_iter(expand_nodes(&job.nodes));
    let memory = job.memory.as_ref().and_then(|it| it.parse().ok()).map_or(0, Size::mib);
    let share = |node: &&Node| {
        let parts = [
            (job.cpus, node.usable_cpus()),
            (job.gpus, node.usable_gpus().count() as u64),
            (memory, node.usable_memory().mib()),
        ];
        let parts = parts.into_iter().filter_map(|(held, all)| {
            held.saturating_mul(WHOLE).checked_div(all * names.len() as u64)
        });
        (node.name.clone(), parts.max().unwrap_or(WHOLE).min(WHOLE))
    };
    names.iter().filter_map(|name| nodes.get(name.as_str())).map(share).collect()
}

/// A job that has started, as the queue shows it.
#[derive(Serialize, Deserialize)]
pub(crate) struct SeenJob {
    id: String,
    user: String,
    shares: Vec<(NodeName, u64)>,
    started: u64,
    ended: Option<u64>,
}

/// Those of `queue` that have had one of the elastic ones among `nodes`, or have no nodes left to tell by.
pub(crate) fn seen_jobs<'a>(
    queue: impl Iterator<Item = &'a JobRecord>,
    nodes: &[Node],
) -> Vec<SeenJob> {
    let elastic = nodes.iter().filter(|it| it.elastic.is_some());
    let elastic = elastic.map(|it| (it.name.as_str(), it)).collect();
    let seen = queue.filter(|it| it.state != JobState::Configuring).filter_map(|job| {
        let shares =
            Some(shares(job, &elastic)).filter(|it| !it.is_empty() || job.nodes.is_empty());
        let (id, user) = (job.id.to_string(), job.user.clone());
        Some(SeenJob { id, user, shares: shares?, started: job.started?, ended: job.ended })
    });
    seen.collect()
}

impl Ledger {
    /// Takes in the queue as it was at `slurm_now`, which is `age` seconds ago. Slurm keeps ended jobs there for some minutes.
    pub(crate) fn note_jobs(&mut self, queue: &[SeenJob], slurm_now: u64, age: u64) {
        let now = self.now;
        let on_our_clock =
            |at: u64| now.saturating_sub(age.saturating_add(slurm_now.saturating_sub(at)));
        let open = self.jobs.drain(..).map(|it| ((it.id.clone(), it.started), it));
        let mut open: HashMap<_, _> = open.collect();
        let mut closed = Vec::new();
        for job in queue {
            let started = job.started;
            // Another job can still end in this very second.
            let ended = job.ended.filter(|at| *at < slurm_now);
            let is_new = ended.is_none_or(|at| at > self.jobs_until);
            let first_seen = || JobRun {
                id: job.id.clone(),
                user: job.user.clone(),
                shares: job.shares.clone(),
                started,
                start: on_our_clock(started),
                end: now,
            };
            let run = open.remove(&(job.id.clone(), started)).or_else(|| is_new.then(first_seen));
            let Some(run) = run.filter(|it| !it.shares.is_empty()) else { continue };
            match ended {
                Some(at) => closed.push(JobRun {
                    end: run.start.saturating_add(at.saturating_sub(started)).min(now),
                    ..run
                }),
                None => self.jobs.push(JobRun { end: now, ..run }),
            }
        }
        // The rest have been requeued or forgotten since they were last seen.
        for run in closed.into_iter().chain(open.into_values()) {
            let months = Month::all_in(&(run.start..run.end));
            self.unsaved.extend(months.map(|month| (month, Line::Job(run.clone()))));
        }
        self.jobs_until = slurm_now.saturating_sub(1);
    }
}
