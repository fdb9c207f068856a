//! Jobs with their names, from the queue and from the history. shell/job-records.sh asks for them.

use std::collections::HashMap;

use cluster_host::remote::Answer;
use serde::Serialize;

use super::{
    JobId, JobState,
    jobs::{seconds, tasks_in},
    output_path::OutputNames,
    waits::{self, Obstacles},
};

pub const QUEUE_FIELDS: &str = "JobArrayID JobID UserName State Partition NodeList SubmitTime StartTime \
    EndTime TimeUsed TimeLimit TimeLeft PriorityLong NumNodes NumCPUs NumTasks tres-alloc tres-per-job \
    tres-per-node tres-per-task exit_code Reason Name";
/// What is asked of one job, after [`QUEUE_FIELDS`].
pub const DETAIL_FIELDS: &str =
    "BatchFlag BatchHost Account QOS Feature Dependency Comment Command WorkDir STDOUT STDERR";
/// Each job's line begins with its end's time, and these follow.
pub const HISTORY_FIELDS: &str = "JobID,JobIDRaw,User,State,Partition,NodeList,ElapsedRaw,Timelimit,AllocTRES,ReqTRES,ExitCode,JobName";

/// One job that waits, runs or has ended. Its times are in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobRecord {
    pub id: JobId,
    /// Its own number, which differs for a task of an array.
    pub number: u64,
    pub name: String,
    pub user: String,
    pub state: JobState,
    pub has_ended: bool,
    pub is_held: bool,
    /// Why it waits, in plain words.
    pub explanation: Option<String>,
    /// Its partition, or several with commas while it waits.
    pub partition: String,
    /// Its nodes, folded into ranges.
    pub nodes: String,
    /// How many jobs it stands for: more than one for the waiting tasks of an array.
    pub tasks: usize,
    /// Its priority, while it is in the queue.
    pub priority: Option<u64>,
    /// The CPUs that it has or asks for.
    pub cpus: u64,
    /// The GPUs that it has or asks for.
    pub gpus: u64,
    /// The memory that it has or asks for, as in `16G`.
    pub memory: Option<String>,
    /// When it was submitted, while it is in the queue.
    pub submitted: Option<u64>,
    pub started: Option<u64>,
    pub ended: Option<u64>,
    /// How far off Slurm expects its start to be, while it waits.
    pub starts_in_seconds: Option<u64>,
    pub seconds_run: u64,
    /// How long it may run. `None` if it has no limit.
    pub seconds_allowed: Option<u64>,
    /// How long it may yet run, while it does.
    pub seconds_left: Option<u64>,
    /// Its exit status, if it ended by itself.
    pub exit_status: Option<u32>,
}

/// One job with all that it asked for. Slurm's history keeps only some of the fields.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobDescription {
    #[serde(flatten)]
    pub record: JobRecord,
    pub account: Option<String>,
    pub qos: Option<String>,
    /// Its `--constraint`.
    pub features: Option<String>,
    pub dependency: Option<String>,
    pub comment: Option<String>,
    /// Its script, or the line that submitted it.
    pub command: Option<String>,
    pub directory: Option<String>,
    /// The file of its standard output. `None` for a job that is no batch job, or has not started.
    pub stdout: Option<String>,
    /// The file of its standard error, if that is another one.
    pub stderr: Option<String>,
    pub script_node: Option<String>,
}

pub(super) type Fields<'a> = HashMap<&'a str, &'a str>;

/// `None` for each of Slurm's ways to say that there is none.
pub(super) fn given(text: &str) -> Option<String> {
    (!["", "(null)", "N/A", "n/a", "None assigned"].contains(&text)).then(|| text.to_owned())
}

/// The value of `key` in a list such as `cpu=4,mem=16G`.
fn resource<'a>(list: &'a str, key: &str) -> Option<&'a str> {
    list.split(',').find_map(|it| it.strip_prefix(key)?.strip_prefix('='))
}

/// The GPUs in a request such as `gres:gpu:a100:2`, `gres/gpu=2` or `gres/gpu`.
fn gpus_asked(list: &str) -> u64 {
    let of_gpus = |request: &str| {
        let words = request.strip_prefix("gres").unwrap_or(request).trim_start_matches([':', '/']);
        let mut words = words.split([':', '=']);
        (words.next() == Some("gpu"))
            .then(|| words.next_back().and_then(|it| it.parse::<u32>().ok()).unwrap_or(1))
    };
    list.split(',').filter_map(of_gpus).map(u64::from).sum()
}

/// Slurm counts the cards of each type, and all of them, where it keeps a history.
fn gpus_held(list: &str) -> Option<u64> {
    resource(list, "gres/gpu")
        .and_then(|it| it.parse().ok())
        .or(Some(gpus_asked(list)))
        .filter(|it| *it > 0)
}

pub(super) fn rows<'a>(answer: &'a Answer, names: &'a [&'a str]) -> Vec<Fields<'a>> {
    let pieces = Vec::from_iter(answer.pieces_after("queue"));
    let row = |values: &[&'a str]| names.iter().copied().zip(values.iter().copied()).collect();
    pieces.chunks_exact(names.len()).map(row).collect()
}

pub(super) fn queued(fields: &Fields, now: u64, obstacles: &Obstacles) -> Option<JobRecord> {
    let text = |name: &str| fields.get(name).copied().unwrap_or_default();
    let number = |name: &str| text(name).split('-').next()?.parse::<u64>().ok();
    let (id, state) = (text("JobArrayID").trim(), JobState::of(text("State")));
    let (waits, has_ended) = (state == JobState::Pending, state.is_final());
    let nodes = given(text("NodeList")).unwrap_or_default();
    let times = |field, count| gpus_asked(text(field)).saturating_mul(number(count).unwrap_or(1));
    let asked = [
        gpus_asked(text("tres-per-job")),
        times("tres-per-node", "NumNodes"),
        times("tres-per-task", "NumTasks"),
    ];
    Some(JobRecord {
        id: id.parse().ok()?,
        number: number("JobID")?,
        name: text("Name").into(),
        user: text("UserName").into(),
        has_ended,
        is_held: waits && number("PriorityLong") == Some(0),
        explanation: waits.then(|| obstacles.explain(text("Reason"), id, text("Partition"))),
        partition: text("Partition").into(),
        tasks: tasks_in(id),
        priority: number("PriorityLong").filter(|_| !has_ended),
        cpus: number("NumCPUs").unwrap_or(0),
        gpus: gpus_held(text("tres-alloc")).or(asked.into_iter().max()).unwrap_or(0),
        memory: resource(text("tres-alloc"), "mem").map(String::from),
        submitted: number("SubmitTime"),
        started: number("StartTime").filter(|_| !waits && !nodes.is_empty()),
        ended: number("EndTime").filter(|_| has_ended),
        starts_in_seconds: number("StartTime")
            .filter(|_| waits && number("PriorityLong") != Some(0))
            .and_then(|at| waits::seconds_until(at, now)),
        seconds_run: seconds(text("TimeUsed")).unwrap_or(0),
        seconds_allowed: seconds(text("TimeLimit")),
        seconds_left: seconds(text("TimeLeft")).filter(|_| !waits && !has_ended),
        exit_status: exit_status(&state, text("exit_code")),
        nodes,
        state,
    })
}

/// `code` is `STATUS:SIGNAL`, or from an older squeue as wait(2) gives it.
fn exit_status(state: &JobState, code: &str) -> Option<u32> {
    let from_wait =
        || code.parse::<u32>().ok().filter(|it| it & 0x7f == 0).map(|it| it >> 8 & 0xff);
    let status = code.strip_suffix(":0").and_then(|it| it.parse().ok()).or_else(from_wait);
    status.filter(|_| matches!(state, JobState::Completed | JobState::Failed))
}

/// Reads what `list_queue` prints for [`QUEUE_FIELDS`], after `show_time`.
pub fn parse_queue(answer: &Answer) -> Vec<JobRecord> {
    let (names, now) =
        (Vec::from_iter(QUEUE_FIELDS.split(' ')), answer.text("now").parse().unwrap_or(0));
    let obstacles = Obstacles::parse(answer, now);
    rows(answer, &names).iter().filter_map(|fields| queued(fields, now, &obstacles)).collect()
}

/// Reads the same for those fields and [`DETAIL_FIELDS`].
pub fn parse_descriptions(answer: &Answer) -> Vec<JobDescription> {
    let names = Vec::from_iter(QUEUE_FIELDS.split(' ').chain(DETAIL_FIELDS.split(' ')));
    let now = answer.text("now").parse().unwrap_or(0);
    let obstacles = Obstacles::parse(answer, now);
    let describe = |fields: &Fields| {
        let text = |name: &str| given(fields.get(name)?);
        let mut job = JobDescription {
            account: text("Account"),
            qos: text("QOS"),
            features: text("Feature"),
            dependency: text("Dependency"),
            comment: text("Comment"),
            command: text("Command"),
            directory: text("WorkDir"),
            script_node: text("BatchHost"),
            ..JobDescription::of(queued(fields, now, &obstacles)?)
        };
        if text("BatchFlag").is_some_and(|it| it != "0") {
            job.set_output(text("STDOUT"), text("STDERR"));
        }
        Some(job)
    };
    rows(answer, &names).iter().filter_map(describe).collect()
}

/// Reads what `list_history` prints for [`HISTORY_FIELDS`].
pub fn parse_history(answer: &Answer) -> Vec<JobRecord> {
    let job = |line: &str| {
        let fields = line.strip_suffix('\n').unwrap_or(line).splitn(13, '|');
        let [
            end,
            id,
            number,
            user,
            state,
            partition,
            nodes,
            run,
            allowed,
            held,
            asked,
            status,
            name,
        ] = Vec::from_iter(fields).try_into().ok()?;
        // As in `CANCELLED by 1000`.
        let state = JobState::of(state.split(' ').next()?);
        let (ended, seconds_run): (u64, u64) = (end.parse().ok()?, run.parse().ok()?);
        let resources = if held.is_empty() { asked } else { held };
        Some(JobRecord {
            id: id.parse().ok()?,
            number: number.parse().ok()?,
            name: name.into(),
            user: user.into(),
            has_ended: true,
            is_held: false,
            explanation: None,
            partition: partition.into(),
            nodes: given(nodes).unwrap_or_default(),
            tasks: tasks_in(id),
            priority: None,
            cpus: resource(resources, "cpu").and_then(|it| it.parse().ok()).unwrap_or(0),
            gpus: gpus_held(resources).unwrap_or(0),
            memory: resource(resources, "mem").map(String::from),
            submitted: None,
            started: given(nodes).map(|_| ended.saturating_sub(seconds_run)),
            ended: Some(ended),
            starts_in_seconds: None,
            seconds_run,
            seconds_allowed: seconds(allowed),
            seconds_left: None,
            exit_status: exit_status(&state, status),
            state,
        })
    };
    answer.pieces_after("history").filter_map(job).collect()
}

/// Reads what `list_history` prints of one job for `JobIDRaw` and one free text.
pub fn parse_history_text(answer: &Answer, number: u64) -> Option<String> {
    answer.pieces_after("history").find_map(|line| {
        let text = line.split_once('|')?.1.strip_prefix(&format!("{number}|"))?;
        given(text.strip_suffix('\n').unwrap_or(text))
    })
}

impl JobRecord {
    /// How well it fits `wanted`, if at all. The waiting tasks of an array change as they start.
    pub fn likeness(&self, wanted: &JobId) -> Option<u8> {
        let is_of_array = self.id.whole() == wanted.whole();
        match self.id == *wanted {
            true => Some(3),
            false if wanted.is_list() => (is_of_array && self.id.is_list()).then_some(2),
            false => (self.number.to_string() == wanted.as_str()).then_some(1),
        }
    }
}

impl JobDescription {
    pub fn of(record: JobRecord) -> Self {
        Self {
            record,
            account: None,
            qos: None,
            features: None,
            dependency: None,
            comment: None,
            command: None,
            directory: None,
            stdout: None,
            stderr: None,
            script_node: None,
        }
    }

    /// Takes the patterns of `--output` and `--error`.
    pub fn set_output(&mut self, stdout: Option<String>, stderr: Option<String>) {
        let (Some(directory), Some(_)) = (&self.directory, self.record.started) else { return };
        let node = self.script_node.as_deref().unwrap_or_default();
        let names = OutputNames { job: &self.record, directory, node };
        self.stdout = Some(names.path(stdout.as_deref()));
        self.stderr =
            stderr.map(|it| names.path(Some(&it))).filter(|it| Some(it) != self.stdout.as_ref());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORGERY: &str = " <b>|x\n9|9|root|FAILED\n";

    #[test]
    fn gpus_are_counted_as_each_slurm_writes_them() {
        let lists = [
            "gres:gpu:2",
            "gres/gpu:a100:2",
            "gres/gpu:t4=2",
            "gres:gpu",
            "gres:gpu:t4",
            "gres:gpux:3",
            "N/A",
            "cpu=8",
        ];
        assert_eq!(lists.map(gpus_asked), [2, 2, 2, 1, 1, 0, 0, 0]);
        assert_eq!(gpus_held("cpu=1,gres/gpu:t4=1,gres/gpu=3,gres/gpu:a100=2"), Some(3));
    }

    #[test]
    fn a_signal_is_no_exit_status() {
        let statuses = ["3:0", "768", "0:9", "9"].map(|code| exit_status(&JobState::Failed, code));
        assert_eq!(statuses, [Some(3), Some(3), None, None]);
    }

    #[test]
    fn a_name_is_kept_whole_and_forges_no_job() {
        let values = format!(
            "7_3@9@ada@FAILED@main@gpu1@1@2@62@1:00@1:00:00@59:00@5@2@4@1@cpu=4,mem=1G@N/A@gres:gpu:2@N/A@768@None@{FORGERY}@"
        );
        let jobs = parse_queue(&Answer::marked(&format!("@queue\n@{values}\n{values}"), "@"));
        let seen =
            jobs.iter().map(|it| (it.id.as_str(), &*it.name, it.gpus, it.exit_status, it.ended));
        assert_eq!(Vec::from_iter(seen), [("7_3", FORGERY, 4, Some(3), Some(62)); 2]);

        let line = format!(
            "@62|7|7|ada|CANCELLED by 0|main|None assigned|0|UNLIMITED||cpu=2,gres/gpu=1|0:0|{FORGERY}\n"
        );
        let jobs =
            parse_history(&Answer::marked(&format!("@history\nrest of a name\n{line}{line}"), "@"));
        let seen =
            jobs.iter().map(|it| (&it.state, &*it.name, it.gpus, it.started, it.exit_status));
        assert_eq!(Vec::from_iter(seen), [(&JobState::Cancelled, FORGERY, 1, None, None); 2]);
    }

    #[test]
    fn an_outputs_pattern_is_filled_in_as_slurm_does() {
        let line = "@history\n@62|7_3|9|ada|FAILED|main|gpu1|1|1:00|||0:0|train\n";
        let job = &parse_history(&Answer::marked(line, "@"))[0];
        let path = |pattern| OutputNames { job, directory: "/h", node: "gpu1" }.path(pattern);
        assert_eq!([None, Some("/h/slurm-9.out")].map(path), ["/h/slurm-7_3.out"; 2]);
        assert_eq!(path(Some("%x/%u-%N-%A_%3a-%j%%%q%")), "/h/train/ada-gpu1-7_003-9%%q%");
        assert_eq!(path(Some("/o/\\%j")), "/o/%j");
    }
}
