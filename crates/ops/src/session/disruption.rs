//! Which jobs a change would end, and the wait that spares them.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use cluster_core::{model::change::Impact, spec::Share};
use cluster_playbook::slurm::{Job, JobState, NodeFlag, NodeState, OUR_REASON, count_tasks};
use tokio::time::Instant;

use super::{
    OrStop, Session,
    slurmctld::{Snapshot, await_slurm, order_slurm},
};
use crate::{prelude::*, store::record::Record};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// A job that has ended, and whose process can't be killed, can stay so for ever. So can one on a silent node.
const LONGEST_COMPLETION: Duration = Duration::from_secs(10 * 60);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const JOBS_NAMED: usize = 5;

/// The places where jobs would not survive what is about to happen.
#[derive(Default)]
pub(crate) struct Disruption {
    pub(crate) nodes: Vec<String>,
    partitions: BTreeSet<String>,
    /// Those of `nodes` that Slurm will not have any more.
    removed: BTreeSet<String>,
}

impl Disruption {
    pub(crate) fn of<T: ToString>(nodes: impl IntoIterator<Item = T>) -> Self {
        Self { nodes: nodes.into_iter().map(|name| name.to_string()).collect(), ..Self::default() }
    }

    /// The nodes, which leave Slurm for good.
    pub(crate) fn removing<T: ToString>(nodes: impl IntoIterator<Item = T>) -> Self {
        let places = Self::of(nodes);
        Self { removed: places.nodes.iter().cloned().collect(), ..places }
    }

    /// Nodes that stop computing or whose GPUs, cores, isolation or shares change, and partitions that go.
    pub(crate) fn between(record: &Record, cluster: &Cluster) -> Self {
        let old = record.recorded().spec;
        let is_unmounted = |(path, old): (&HostPath, &Share)| {
            let new = cluster.spec.storage.get(path);
            new.is_none_or(|new| old.is_borrowed() && new.backing != old.backing)
        };
        let hits_all = old.slurm.isolation != cluster.spec.slurm.isolation
            || old.storage.iter().any(is_unmounted);
        let leaves_cloud = |(path, old): (&HostPath, &Share)| {
            old.reaches_cloud()
                && cluster.spec.storage.get(path).is_some_and(|it| !it.reaches_cloud())
        };
        let hits_cloud = old.is_hybrid() && old.storage.iter().any(leaves_cloud);
        let new: HashMap<_, _> = cluster.compute_nodes().map(|node| (&node.name, node)).collect();
        let is_disrupted = |old: &&Node| {
            new.get(&old.name).is_none_or(|new| {
                hits_all
                    || (hits_cloud && old.elastic.is_some())
                    || cluster.replaced.contains(&old.name)
                    || new.efficiency_cores != old.efficiency_cores
                    || !new.usable_gpus().eq(old.usable_gpus())
            })
        };
        let old_nodes = || record.nodes.iter().filter(|node| node.has(Role::Compute));
        let old_partitions = old_nodes().flat_map(|node| &node.partitions);
        Self {
            nodes: old_nodes().filter(is_disrupted).map(|old| old.name.to_string()).collect(),
            removed: old_nodes()
                .filter(|old| !new.contains_key(&old.name))
                .map(|old| old.name.to_string())
                .collect(),
            partitions: old_partitions
                .filter(|name| {
                    !cluster.partitions.contains_key(*name)
                        && !cluster.retired_partitions.contains(*name)
                })
                .map(ToString::to_string)
                .collect(),
        }
    }

    /// The nodes and partitions that `new` has, and `old` does not.
    pub(crate) fn back_to(old: &Record, new: &Record) -> Self {
        let is_new =
            |node: &&Node| old.node(&node.name).is_none_or(|was| was.machine != node.machine);
        let partitions = |record: &Record| -> BTreeSet<_> {
            record.nodes.iter().flat_map(|node| &node.partitions).map(ToString::to_string).collect()
        };
        Self {
            partitions: &partitions(new) - &partitions(old),
            ..Self::of(new.nodes.iter().filter(is_new).map(|node| &node.name))
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.partitions.is_empty()
    }

    fn is_in_partition(&self, job: &Job) -> bool {
        job.partitions.iter().any(|name| self.partitions.contains(name))
    }

    /// The jobs that run in these places.
    fn running<'s>(&self, snapshot: &'s Snapshot) -> Vec<&'s Job> {
        let nodes: BTreeSet<_> = self.nodes.iter().collect();
        let is_hit =
            |job: &&Job| self.is_in_partition(job) || job.nodes.iter().any(|it| nodes.contains(it));
        snapshot.jobs.iter().filter(|job| !job.pending).filter(is_hit).collect()
    }

    /// The running jobs that are in the way. One on a node that is off would never be seen to end.
    fn obstacles<'s>(&self, snapshot: &'s Snapshot) -> Vec<&'s Job> {
        let nodes: BTreeSet<_> = self.nodes.iter().collect();
        let answers = |node: &String| {
            snapshot.nodes.get(node).is_some_and(|it| !it.is(NodeFlag::NotResponding))
        };
        let is_in_the_way = |job: &&Job| {
            job.nodes
                .iter()
                .any(|node| (nodes.contains(node) || self.is_in_partition(job)) && answers(node))
        };
        snapshot.jobs.iter().filter(|job| !job.pending).filter(is_in_the_way).collect()
    }

    /// The queued jobs that end with a partition, and those that end with a node.
    fn queued<'s>(&self, snapshot: &'s Snapshot) -> [Vec<&'s Job>; 2] {
        let queued = snapshot.jobs.iter().filter(|job| job.pending);
        let (in_partition, mut for_node): (Vec<_>, Vec<_>) =
            queued.partition(|job| self.is_in_partition(job));
        for_node.retain(|job| job.required_nodes.iter().any(|it| self.removed.contains(it)));
        [in_partition, for_node]
    }

    /// As in "2 jobs on gpu[1-2]".
    pub(crate) fn awaited(&self, snapshot: &Snapshot) -> Option<String> {
        let jobs = self.obstacles(snapshot);
        (!jobs.is_empty()).then(|| format!("{} {}", count_jobs(jobs.len()), place_of(&jobs)))
    }

    /// The jobs that are not waited for. `end_jobs` is whether the operator has asked to cancel those that run.
    pub(crate) fn losses(&self, snapshot: Option<&Snapshot>, end_jobs: bool) -> Vec<Loss> {
        let Some(snapshot) = snapshot else {
            return vec![Loss::serious(
                LossKind::Jobs,
                "may end jobs (slurmctld is not running, so they can't be listed)",
            )];
        };
        let ([in_partition, for_node], awaited) = (self.queued(snapshot), self.obstacles(snapshot));
        let mut ended = self.running(snapshot);
        ended.retain(|job| end_jobs || !awaited.contains(job));
        [
            (&in_partition, format!("waiting in {}", join(&self.partitions, ", ")), true),
            (&for_node, format!("waiting for {}", hostlist::fold(&self.removed)), true),
            (&ended, place_of(&ended), false),
        ]
        .into_iter()
        .filter_map(|(jobs, place, needs_yes)| {
            job_loss(jobs, needs_yes, |count| format!("ends {count} {place}"))
        })
        .collect()
    }

    /// Marks the changes that are the reason for it.
    pub(crate) fn mark(&self, changes: &mut [Change]) {
        let nodes: BTreeSet<_> = self.nodes.iter().collect();
        for change in changes {
            let is_cause = match change.resource.as_str() {
                "file /etc/slurm/slurm.conf" => !self.partitions.is_empty(),
                resource => {
                    let is_machine =
                        resource.starts_with("instance") && change.action == Action::Remove;
                    nodes.contains(&change.target)
                        && (is_machine
                            || resource == "service slurmd"
                            || change.action == Action::Unmount)
                }
            };
            if is_cause {
                change.impact = Impact::InterruptsJobs;
            }
        }
    }
}

/// Lets no job start in those places, and waits until none runs there. A node that someone has taken out of
/// service keeps its reason. Returns whether it had to wait.
pub(crate) async fn drain_with_reason(
    session: &mut Session<'_>,
    controller: &Remote,
    places: &Disruption,
    reason: &str,
) -> OrStop<bool> {
    drain_until(session, controller, places, reason, |_| false).await
}

/// Drains `nodes`, waits until one or more have no job, and returns those.
pub(crate) async fn drain_until_some_are_free(
    session: &mut Session<'_>,
    controller: &Remote,
    nodes: &[String],
    reason: &str,
) -> OrStop<Vec<String>> {
    let (mut free, places) = (Vec::new(), Disruption::of(nodes));
    let are_some_free = |awaited: &[&Job]| {
        let busy: BTreeSet<_> = awaited.iter().flat_map(|job| &job.nodes).collect();
        free = nodes.iter().filter(|node| !busy.contains(node)).cloned().collect();
        !free.is_empty()
    };
    drain_until(session, controller, &places, reason, are_some_free).await?;
    Ok(if free.is_empty() { nodes.to_vec() } else { free })
}

/// Ends with a look at which the places were closed, and the operator had agreed to each job that is lost.
async fn drain_until(
    session: &mut Session<'_>,
    controller: &Remote,
    places: &Disruption,
    reason: &str,
    mut is_enough: impl FnMut(&[&Job]) -> bool,
) -> OrStop<bool> {
    let (mut is_closed, mut is_told) = (places.partitions.is_empty(), false);
    let (mut pause, mut last_ran, mut has_waited) = (SHORTEST_PAUSE, Instant::now(), false);
    while !places.is_empty() {
        let snapshot = await_slurm(session, controller).await?;
        let is_open =
            |name: &&String| snapshot.nodes.get(*name).is_some_and(NodeState::may_get_jobs);
        let open = hostlist::fold(places.nodes.iter().filter(is_open));
        // After either, a job may have started since the look.
        if !std::mem::replace(&mut is_closed, true) {
            order_slurm(
                session,
                controller,
                "closing partitions",
                calls::slurm::close_partitions(&places.partitions),
            )
            .await?;
            continue;
        } else if !open.is_empty() {
            order_slurm(
                session,
                controller,
                &format!("draining {open}"),
                calls::slurm::drain_nodes(&open, reason),
            )
            .await?;
            continue;
        }
        let (obstacles, mut awaited) = (places.obstacles(&snapshot), places.running(&snapshot));
        // A node also looks silent for a moment after a resume, and after a restart of its slurmd.
        awaited.retain(|job| obstacles.contains(job) || !is_listed(session, job));
        if obstacles.iter().any(|job| job.status.state != JobState::Completing) {
            last_ran = Instant::now();
        }
        let is_enough = is_enough(&awaited);
        let is_stuck = !is_enough && last_ran.elapsed() > LONGEST_COMPLETION;
        let is_over = is_enough || is_stuck || awaited.is_empty();
        let ends_jobs = session.ends_jobs && !is_over;
        let mut losses = Vec::new();
        if is_stuck || ends_jobs {
            let ended =
                awaited.iter().copied().filter(|job| job.status.state != JobState::Completing);
            losses.extend(unlisted_jobs(session, ended, false));
        }
        if is_over {
            let queued = places.queued(&snapshot).concat();
            losses.extend(unlisted_jobs(session, queued, !session.may_end_jobs));
        }
        if session.approve(losses).await?.is_stale() {
            has_waited = true;
            continue;
        } else if is_over {
            break;
        }
        let words = format!("{} {}", count_jobs(awaited.len()), place_of(&awaited));
        if ends_jobs {
            let jobs = awaited.iter().map(|job| &job.status.id);
            order_slurm(
                session,
                controller,
                &format!("ending {words}"),
                calls::slurm::cancel_some(jobs),
            )
            .await?;
        } else {
            session.working(&controller.label, &format!("waiting for {words}"));
            let note = Finding::info(Code::WaitingForJobs, format!("waiting for {words}"))
                .remedy("it is safe to interrupt this command and run it again; `--end-jobs` cancels the jobs");
            session.found((!std::mem::replace(&mut is_told, true)).then_some(note));
        }
        tokio::time::sleep(pause).await;
        (pause, has_waited) = (LONGEST_PAUSE.min(pause.mul_f32(1.2)), true);
    }
    Ok(has_waited)
}

/// Drains the places and waits for their jobs, for a change after which `up` puts them back.
pub(crate) async fn drain_and_wait(
    session: &mut Session<'_>,
    controller: &Remote,
    places: &Disruption,
) -> OrStop {
    drain_with_reason(session, controller, places, &reason_of_up()).await.map(drop)
}

/// Whether `node` takes no jobs, and runs none that the operator has not given up.
pub(crate) fn is_emptied(session: &Session<'_>, snapshot: &Snapshot, node: &str) -> bool {
    let is_given_up =
        |job: &&Job| job.status.state == JobState::Completing || is_listed(session, job);
    !snapshot.nodes.get(node).is_some_and(NodeState::may_get_jobs)
        && Disruption::of([node]).running(snapshot).iter().all(is_given_up)
}

/// The reason of the drains that `up` ends.
pub(crate) fn reason_of_up() -> String {
    format!("{OUR_REASON}waiting to be changed")
}

pub(crate) fn count_jobs(count: usize) -> String {
    format!("{count} job{}", if count == 1 { "" } else { "s" })
}

/// As in "on gpu[1-2]".
fn place_of(jobs: &[&Job]) -> String {
    let nodes: BTreeSet<_> = jobs.iter().flat_map(|job| &job.nodes).collect();
    format!("on {}", hostlist::fold(nodes))
}

/// What a loss calls `job`. The id of an array's waiting tasks changes as they start, so its number stands for them.
fn name_in_losses(job: &Job) -> String {
    match job.pending {
        true => format!("queued job {}", job.status.id.split('_').next().unwrap_or_default()),
        false => running_job(&job.status.id),
    }
}

/// What a loss calls the running job `id`.
pub(crate) fn running_job(id: &str) -> String {
    format!("running job {id}")
}

fn is_listed(session: &Session<'_>, job: &Job) -> bool {
    let name = name_in_losses(job);
    session.report.losses.iter().any(|loss| loss.covers(&name))
}

/// The loss of `jobs`, if there are any. `message` gets their number, as in "2 jobs".
pub(crate) fn job_loss(
    jobs: &[&Job],
    needs_yes: bool,
    message: impl FnOnce(String) -> String,
) -> Option<Loss> {
    let count = count_tasks(jobs.iter().copied());
    let loss =
        (count > 0).then(|| Loss::new(LossKind::Jobs, message(count_jobs(count)), needs_yes));
    Some(loss?.covering(jobs.iter().copied().map(name_in_losses)))
}

/// The loss of `jobs`, if there are any.
pub(crate) fn ending<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Option<Loss> {
    job_loss(&Vec::from_iter(jobs), true, |count| format!("ends {count}"))
}

/// The loss of those of `jobs` that have come or started since the operator was asked.
pub(crate) fn unlisted_jobs<'a>(
    session: &Session<'_>,
    jobs: impl IntoIterator<Item = &'a Job>,
    needs_yes: bool,
) -> Option<Loss> {
    let new = Vec::from_iter(jobs.into_iter().filter(|job| !is_listed(session, job)));
    let named =
        new.iter().take(JOBS_NAMED).map(|it| format!("{} of {}", it.status.id, it.status.user));
    let more = if new.len() > JOBS_NAMED { " and more" } else { "" };
    job_loss(&new, needs_yes, |count| format!("also ends {count} ({}{more})", join(named, ", ")))
}

/// Returns the jobs that `look` finds, once the operator has agreed to the end of each.
pub(crate) async fn approve_latest_jobs(
    session: &mut Session<'_>,
    look: impl AsyncFn() -> Vec<Job>,
) -> OrStop<Vec<Job>> {
    loop {
        let jobs = look().await;
        if !session.approve(unlisted_jobs(session, &jobs, true)).await?.is_stale() {
            return Ok(jobs);
        }
    }
}
