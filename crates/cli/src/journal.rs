//! The timeline of each run. With its logs, it is all that is kept on the operator's machine.
//!
//! A run has a file of JSON lines, written as it goes, so a run that is killed leaves its part.

use std::{
    collections::HashMap,
    fs::{DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
    time::{Instant, SystemTime},
};

use cluster_core::model::{
    event::Event,
    finding::{Code, Finding, Result},
    names::ClusterName,
};
use cluster_ops::session::report::{Outcome, Report};
use serde::{Deserialize, Serialize};

use crate::old_runs;

const EXTENSION: &str = "jsonl";
const RUNS_IN_A_BUNDLE: usize = 5;

static EARLIER_RUNS: AtomicU32 = AtomicU32::new(0);

pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    began: Instant,
}

/// A reader skips a line that it does not know.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Line {
    Begin { command: String, time: String },
    Work { at: f64, host: String, activity: String },
    Rest { at: f64, host: String },
    Finding { at: f64, host: Option<String>, text: String },
    End { at: f64, outcome: String },
}

#[derive(Default, Serialize)]
pub(crate) struct Timeline {
    pub(crate) id: String,
    pub(crate) command: String,
    pub(crate) began: String,
    /// `unfinished` for one that was killed, or is still going.
    pub(crate) outcome: String,
    pub(crate) seconds: f64,
    pub(crate) events: Vec<Entry>,
}

#[derive(Serialize)]
pub(crate) struct Entry {
    /// Seconds since the run began.
    pub(crate) at: f64,
    /// `None` for a finding, and for work that was cut short.
    pub(crate) seconds: Option<f64>,
    pub(crate) host: Option<String>,
    pub(crate) activity: String,
}

fn directory(name: &ClusterName) -> Option<PathBuf> {
    let state =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    Some(state.join("cluster").join(name.as_str()))
}

/// Fit for a file's name.
pub(crate) fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "")
}

fn rounded(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

impl Journal {
    /// One that can't be written does not stop the run.
    pub(crate) fn begin(name: &ClusterName, command: &str) -> Option<Self> {
        let directory = directory(name)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).ok()?;
        old_runs::remove(&directory);
        // `web` makes many runs in one process.
        let suffix = match EARLIER_RUNS.fetch_add(1, Ordering::Relaxed) {
            0 => String::new(),
            earlier => format!("-{earlier}"),
        };
        let path =
            directory.join(format!("{}-{}{suffix}.{EXTENSION}", timestamp(), std::process::id()));
        let journal = Self { file: File::create(&path).ok()?, path, began: Instant::now() };
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        journal.write(&Line::Begin { command: command.into(), time });
        Some(journal)
    }

    /// For another file of the same run.
    pub(crate) fn beside(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }

    fn write(&self, line: &Line) {
        let _ = (&self.file).write_all(format!("{}\n", serde_json::json!(line)).as_bytes());
    }

    fn now(&self) -> f64 {
        rounded(self.began.elapsed().as_secs_f64())
    }

    pub(crate) fn note(&self, event: &Event) {
        let at = self.now();
        self.write(&match event.clone() {
            Event::Working { host, activity } => Line::Work { at, host, activity },
            Event::Waiting { host } | Event::Finished { host, .. } => Line::Rest { at, host },
            Event::Found(Finding { level, code, message, host, .. }) => Line::Finding {
                at,
                host,
                text: format!("{level:?}[{code}]: ").to_lowercase() + &message,
            },
            _ => return,
        });
    }

    /// For a run that has told nothing as it went.
    pub(crate) fn end_with(&self, report: &Report) {
        report.findings.iter().for_each(|finding| self.note(&Event::Found(finding.clone())));
        self.end(report.outcome);
    }

    pub(crate) fn end(&self, outcome: Outcome) {
        self.write(&Line::End { at: self.now(), outcome: format!("{outcome:?}").to_lowercase() });
    }
}

impl Timeline {
    fn parse(id: &str, text: &str) -> Self {
        let mut run = Self { id: id.into(), outcome: "unfinished".into(), ..Self::default() };
        let mut open = HashMap::<String, usize>::new();
        for line in text.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            let (at, ended) = match line {
                Line::Begin { command, time } => {
                    (run.command, run.began) = (command, time);
                    continue;
                }
                Line::Work { at, host, activity } => {
                    if open.get(&host).is_some_and(|index| run.events[*index].activity == activity)
                    {
                        continue;
                    }
                    let earlier = open.insert(host.clone(), run.events.len());
                    run.events.push(Entry { at, seconds: None, host: Some(host), activity });
                    (at, Vec::from_iter(earlier))
                }
                Line::Rest { at, host } => (at, Vec::from_iter(open.remove(&host))),
                Line::Finding { at, host, text } => {
                    run.events.push(Entry { at, seconds: None, host, activity: text });
                    (at, Vec::new())
                }
                Line::End { at, outcome } => {
                    run.outcome = outcome;
                    (at, open.drain().map(|(_, index)| index).collect())
                }
            };
            run.seconds = at;
            for index in ended {
                run.events[index].seconds = Some(rounded(at - run.events[index].at));
            }
        }
        run
    }
}

/// The oldest first.
fn all(name: &ClusterName) -> Vec<(PathBuf, Timeline)> {
    let entries =
        directory(name).and_then(|path| path.read_dir().ok()).into_iter().flatten().flatten();
    let read = |path: &Path| {
        Some(Timeline::parse(path.file_stem()?.to_str()?, &std::fs::read_to_string(path).ok()?))
    };
    let paths = entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|it| it == EXTENSION));
    let mut runs: Vec<_> = paths.filter_map(|path| read(&path).map(|run| (path, run))).collect();
    runs.sort_by(|a, b| a.1.began.cmp(&b.1.began));
    runs
}

/// Every run, or else the last whose id begins with `wanted`.
pub(crate) fn read(name: &ClusterName, wanted: Option<&str>, every: bool) -> Result<Vec<Timeline>> {
    let runs = all(name).into_iter().map(|(_, run)| run);
    let mut runs: Vec<_> =
        runs.filter(|run| run.id.starts_with(wanted.unwrap_or_default())).collect();
    if let Some(id) = wanted.filter(|_| runs.is_empty()) {
        return Err(Finding::error(Code::Usage, format!("there is no run `{id}`"))
            .remedy("see `cluster events --list`"));
    }
    // One id can be the start of another.
    runs.sort_by_key(|run| !every && Some(run.id.as_str()) == wanted);
    Ok(if every { runs } else { runs.pop().into_iter().collect() })
}

pub(crate) fn latest_files(name: &ClusterName) -> Vec<PathBuf> {
    let runs = all(name).into_iter().rev().take(RUNS_IN_A_BUNDLE);
    runs.flat_map(|(path, _)| [path.with_extension("log"), path]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines are as the first release writes them.
    #[test]
    fn work_lasts_until_the_hosts_next_and_a_killed_run_keeps_its_part() {
        let text = r#"{"kind":"begin","command":"up","time":"2026-01-01T00:00:00.000Z"}
{"kind":"work","at":1.0,"host":"a","activity":"x"}
{"kind":"work","at":1.5,"host":"b","activity":"y"}
{"kind":"work","at":2.0,"host":"a","activity":"x"}
{"kind":"finding","at":2.5,"host":null,"text":"warning[drift]: z"}
{"kind":"rest","at":3.5,"host":"a"}
{"kind":"en"#;
        let run = Timeline::parse("id", text);
        let spans: Vec<_> = run.events.iter().map(|it| it.seconds).collect();
        assert_eq!((spans, &*run.outcome), (vec![Some(2.5), None, None], "unfinished"));
        let ended = Timeline::parse("id", &format!(r#"{text}d","at":4.0,"outcome":"done"}}"#));
        assert_eq!((ended.events[1].seconds, &*ended.outcome), (Some(2.5), "done"));
    }
}
