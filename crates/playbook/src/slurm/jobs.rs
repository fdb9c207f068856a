//! What the controller says of its jobs. Users write their names, comments and paths, so nothing
//! here trusts a line that one of those could have begun.

use std::collections::HashMap;

use cluster_core::model::hostlist;
use cluster_host::remote::Answer;
use serde::Serialize;

use super::JobState;

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub pending: bool,
    pub partitions: Vec<String>,
    pub nodes: Vec<String>,
    /// Those of its `--nodelist`.
    pub required_nodes: Vec<String>,
    /// When its present run began, in seconds since 1970.
    pub started: Option<u64>,
    pub status: JobStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobStatus {
    pub id: String,
    pub user: String,
    pub state: JobState,
    /// Its partition, or several with commas while it waits.
    pub partition: String,
    /// Its nodes, folded into ranges.
    pub nodes: String,
    /// How long it has run, as `squeue` shows it.
    pub time: String,
    pub reason: Option<String>,
    /// That reason in plain words.
    pub explanation: Option<String>,
    /// How many jobs it stands for: more than one for the waiting tasks of an array.
    pub tasks: usize,
    /// Its priority. Of two that wait, the higher goes first.
    pub priority: u64,
    /// How long it may yet run. `None` if it has no limit.
    pub seconds_left: Option<u64>,
    /// When Slurm expects it to start, in seconds since 1970, while it waits and if Slurm can tell.
    pub expected_start: Option<u64>,
    /// How far off that is. Only `status` fills it.
    pub starts_in_seconds: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub job: String,
    /// The job's id in the queue, which differs for a task of an array.
    pub task: String,
    pub user: String,
}

/// One job as `scontrol show job` describes it, from where its name has ended.
pub struct JobDetails<'a> {
    pub id: &'a str,
    task: &'a str,
    user: &'a str,
    /// Slurm's own fields, and after them free text.
    lines: Vec<&'a str>,
}

pub fn expand(list: &str) -> impl Iterator<Item = String> {
    let patterns = hostlist::split(list).into_iter();
    patterns.flat_map(|pattern| hostlist::expand(pattern).unwrap_or_default())
}

/// Reads a time as Slurm prints it, such as `4:05` or `1-02:03:04`.
pub fn seconds(time: &str) -> Option<u64> {
    let parts = time.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit)).sum()
}

impl JobStatus {
    pub fn count_from(&mut self, now: u64) {
        self.starts_in_seconds =
            self.expected_start.and_then(|at| super::waits::seconds_until(at, now));
        self.expected_start = self.starts_in_seconds.and(self.expected_start);
    }

    pub fn seconds_run(&self) -> u64 {
        seconds(&self.time).unwrap_or(0)
    }
}

/// The number of jobs, with each task of an array as one.
pub fn count_tasks<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> usize {
    jobs.into_iter().map(|job| job.status.tasks).sum()
}

/// `id` is as in `7`, `7_3` or `7_[1-9:2,12%4]`.
pub(super) fn tasks_in(id: &str) -> usize {
    let Some((_, list)) = id.split_once('[') else { return 1 };
    let tasks = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let span = last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)?;
        Some(span.checked_div(step.parse().ok()?)?.saturating_add(1))
    };
    let ranges = list.split(['%', ']']).next().unwrap_or_default().split(',');
    ranges.map(|range| tasks(range).unwrap_or(1)).fold(0, usize::saturating_add)
}

pub fn parse_jobs(answer: &Answer) -> Vec<Job> {
    let job = |(first_line, more): (&str, &str)| {
        let fields = first_line.strip_prefix("job ")?.splitn(11, '|').map(str::to_owned);
        let [state, partition, nodes, id, user, time, left, start, priority, required, reason] =
            Vec::from_iter(fields).try_into().ok()?;
        let state = JobState::of(&state);
        let pending = state == JobState::Pending;
        let reason = pending.then(|| more.lines().fold(reason, |reason, line| reason + " " + line));
        let status = JobStatus {
            explanation: reason.as_deref().map(super::waits::explain),
            tasks: tasks_in(&id),
            priority: priority.parse().unwrap_or(0),
            seconds_left: seconds(&left),
            expected_start: start.parse().ok().filter(|_| pending && priority != "0"),
            starts_in_seconds: None,
            id,
            user,
            state,
            partition,
            nodes,
            time,
            reason,
        };
        Some(Job {
            pending,
            partitions: status.partition.split(',').map(str::to_owned).collect(),
            nodes: expand(&status.nodes).collect(),
            required_nodes: expand(&required).collect(),
            started: start.parse().ok().filter(|_| !pending),
            status,
        })
    };
    answer.sections().filter_map(job).collect()
}

pub fn parse_details(answer: &Answer) -> Vec<JobDetails<'_>> {
    let owners = answer.text("owners").lines().filter_map(|line| {
        let mut words = line.splitn(3, ' ');
        words.next().zip(words.next().zip(words.next()))
    });
    let owners: HashMap<_, _> = owners.collect();
    let mut jobs = Vec::new();
    for (name, text) in answer.sections() {
        if let Some((id, (task, user))) =
            name.strip_prefix("details-").and_then(|id| owners.get_key_value(id))
        {
            // This section has the job's name.
            jobs.push(JobDetails { id, task, user, lines: Vec::new() });
        } else if let Some(job) = jobs.last_mut() {
            job.lines.extend(text.lines().map(str::trim_start));
        }
    }
    jobs
}

/// The job on each card, by node and Slurm's number for the card.
pub fn holders(jobs: &[JobDetails]) -> HashMap<(String, usize), Holder> {
    let held = jobs.iter().flat_map(|job| {
        let holder =
            Holder { job: job.id.to_owned(), task: job.task.to_owned(), user: job.user.to_owned() };
        job.cards().into_iter().map(move |card| (card, holder.clone()))
    });
    held.collect()
}

impl JobDetails<'_> {
    /// Only for a key that every job has, since free text comes after those.
    pub(super) fn field(&self, key: &str) -> Option<&str> {
        let mut words = self.lines.iter().flat_map(|line| line.split(' '));
        words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// In MiB. `None` if it asks for memory by the node.
    pub(super) fn memory_per_cpu(&self) -> Option<u64> {
        let line = self.lines.iter().find(|line| line.starts_with("MinCPUsNode="))?;
        let size = line.split(' ').find_map(|word| word.strip_prefix("MinMemoryCPU="))?;
        Some(format!("{size}iB").parse::<bytesize::ByteSize>().ok()?.as_u64() >> 20)
    }

    /// A job's own text can make this true, and never false.
    pub(super) fn asks_for_gpus(&self) -> bool {
        self.lines.iter().any(|line| line.starts_with("TresPer") && line.contains("gpu"))
    }

    pub fn cards(&self) -> Vec<(String, usize)> {
        // `Socks/Node` is the last line before them that every job has.
        let lines = self.lines.iter().skip_while(|line| !line.starts_with("Socks/Node=")).skip(1);
        let lines = lines.skip_while(|line| line.starts_with("JOB_GRES="));
        cards_in(lines.copied())
    }
}

/// The node and number of each card in the first of `lines`, which are as in
/// `Nodes=a[1-2] CPU_IDs=0 Mem=1 GRES=gpu:a100:2(IDX:0,3)`.
pub fn cards_in<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<(String, usize)> {
    let mut cards = Vec::new();
    for line in lines.map_while(|line| line.trim_start().strip_prefix("Nodes=")) {
        let nodes = line.split(' ').next().unwrap_or_default();
        for number in card_numbers(line.split_once(" GRES=").unwrap_or_default().1) {
            cards.extend(expand(nodes).map(|node| (node, number)));
        }
    }
    cards
}

/// Slurm's numbers of the cards in a list such as `gpu:a100:2(IDX:0,3),gpu:t4:1(IDX:4)`.
pub(super) fn card_numbers(resources: &str) -> Vec<usize> {
    let resources = resources.split("),").filter_map(|it| it.split_once("(IDX:"));
    let of_gpus = resources.filter(|(name, _)| name.split(':').next() == Some("gpu"));
    let numbers = of_gpus.flat_map(|(_, list)| {
        hostlist::expand(&format!("[{}]", list.trim_end_matches(')'))).unwrap_or_default()
    });
    numbers.filter_map(|number| number.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_task_of_an_array_counts() {
        let ids = ["7", "7_3", "7_[1-900]", "7_[1-9:2,12%4]", "7_[9-1]"];
        assert_eq!(ids.map(super::tasks_in), [1, 1, 900, 6, 1]);
    }
}
