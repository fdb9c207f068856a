//! Everything that reaches the screen. Results go to standard output, all else to standard error.

mod cards;
mod changes;
mod cost;
mod exec;
mod finding;
mod progress;
mod prompt;
pub(crate) mod snapshots;
mod status;
mod stdout;
mod steward_log;
pub(crate) mod summary;
mod tables;
mod timeline;
mod usage;
mod watch;

use std::{
    ffi::OsString,
    io::{IsTerminal, Write, stderr},
    path::Path,
    process::ExitCode,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use async_trait::async_trait;
use clap::error::{ContextKind, ErrorKind};
use cluster_core::{
    model::{
        event::{Event, Log, Operator},
        finding::{Code, Finding, Level, Policy, Result},
        loss::Loss,
    },
    spec::Imported,
};
use cluster_ops::{
    session::report::{Outcome, Report},
    store::record::ConfigFile,
};
use serde::Serialize;

use self::{finding::Source, progress::Progress, stdout::print_result};
use crate::{
    args::Global,
    bundle,
    journal::{Journal, Timeline},
};

pub(crate) use self::{
    stdout::exit_status, steward_log::StewardLog, summary::Summary, watch::Screen,
};

#[derive(Clone)]
pub(crate) struct Console(Arc<Shared>);

struct Shared {
    json: bool,
    quiet: bool,
    yes: bool,
    progress: Progress,
    source: OnceLock<Source>,
    journal: OnceLock<Journal>,
    shown: Mutex<Vec<Finding>>,
    /// One question at a time.
    asking: tokio::sync::Mutex<()>,
}

/// Hosts' words are shown, so no control code may pass.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c == '\t' {
                ' '
            } else if c.is_control() {
                '\u{fffd}'
            } else {
                c
            }
        })
        .collect()
}

/// In its two largest units, as in `2 h 5 min`.
pub(crate) fn duration(seconds: u64) -> String {
    match (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60) {
        (0, 0, 0) => "a minute".into(),
        (0, 0, minutes) => format!("{minutes} min"),
        (0, hours, 0) => format!("{hours} h"),
        (0, hours, minutes) => format!("{hours} h {minutes} min"),
        (days, 0, _) => format!("{days} d"),
        (days, hours, _) => format!("{days} d {hours} h"),
    }
}

/// JSON escapes only the first 32 control codes, and a terminal obeys the others too.
pub(crate) fn escaped(json: &str) -> String {
    let escape =
        |c: char| if c > '~' && c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
    json.chars().map(escape).collect()
}

fn print_json(report: &Report<impl Serialize>) {
    print_result(&escaped(&format!("{:#}\n", serde_json::json!(report))));
}

/// For what clap reports, which includes `--help`.
pub(crate) fn usage_error(error: &clap::Error) -> ExitCode {
    let printed = error.print();
    if !error.use_stderr() {
        stdout::note(printed);
    }
    let words: Vec<_> = std::env::args_os().collect();
    let is_spaced = |words: &[OsString]| {
        let stray = error.get(ContextKind::InvalidArg).map(ToString::to_string);
        words[0] == "--hosts" && stray.as_deref() == words[2].to_str()
    };
    if error.kind() == ErrorKind::UnknownArgument && words.windows(3).any(is_spaced) {
        let _ =
            writeln!(stderr(), "Put commas between the hosts, and no spaces: --hosts head,gpu1");
    }
    let wants_json =
        std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
    if wants_json && error.use_stderr() {
        let text = error.to_string();
        let message = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        print_json(&Report::of(vec![Finding::error(Code::Usage, message)], &Policy::default()));
    }
    ExitCode::from(exit_status(if error.use_stderr() { 2 } else { 0 }))
}

impl Console {
    pub(crate) fn new(global: &Global) -> Self {
        let is_smart =
            stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb");
        Self(Arc::new(Shared {
            json: global.json,
            quiet: global.quiet,
            yes: global.yes,
            progress: Progress::new(is_smart && global.verbose == 0),
            source: OnceLock::new(),
            journal: OnceLock::new(),
            shown: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
        }))
    }

    /// Lets findings quote the config.
    pub(crate) fn set_source(&self, path: &Path, text: &str) {
        self.0.source.get_or_init(|| Source::new(path, text));
    }

    pub(crate) fn config_file(&self) -> Option<ConfigFile> {
        self.0.source.get()?.file.clone()
    }

    pub(crate) fn set_journal(&self, journal: Journal) {
        self.0.journal.get_or_init(|| journal);
    }

    pub(crate) fn note(&self, text: &str) {
        if !self.0.quiet {
            self.0.progress.print(&format!("{text}\n"));
        }
    }

    /// Shows it once, however often it is given.
    pub(crate) fn show_finding(&self, finding: &Finding) {
        let mut shown = self.0.shown.lock().unwrap_or_else(PoisonError::into_inner);
        if shown.contains(finding) {
            return;
        }
        shown.push(finding.clone());
        let Finding { level, code, host, message, remedy, log, .. } = finding;
        tracing::info!(?level, %code, ?host, text = ?message, ?remedy);
        log.iter().for_each(|line| tracing::info!("{}{line:?}", bundle::HOSTS_WORDS));
        self.0.journal.get().inspect(|journal| journal.note(&Event::Found(finding.clone())));
        if !(self.0.quiet && finding.level == Level::Info) {
            self.0.progress.print(&finding::render(finding, self.0.source.get()));
        }
    }

    /// Prints the result, and returns the exit status.
    pub(crate) fn finish<T: Serialize, S: Into<Summary>>(
        &self,
        report: &Report<T>,
        summary: impl FnOnce(&Report<T>) -> S,
    ) -> u8 {
        self.0.progress.end();
        report.findings.iter().for_each(|finding| self.show_finding(finding));
        tracing::info!(outcome = ?report.outcome, changes = report.changes.len());
        self.0.journal.get().inspect(|journal| journal.end(report.outcome));
        if self.0.json {
            print_json(report);
        } else {
            print_result(&summary(report).into().render(report));
        }
        match report.outcome {
            Outcome::Done => 0,
            Outcome::Refused => 2,
            Outcome::Failed => 1,
        }
    }

    /// For the result of a command that goes on after it.
    pub(crate) fn show_result(&self, line: &str, document: &serde_json::Value) {
        match self.0.json {
            true => drop(self.finish_with(document)),
            false => print_result(&(printable(line) + "\n")),
        }
    }

    /// For a result that is a document of its own.
    pub(crate) fn finish_with(&self, document: &serde_json::Value) -> u8 {
        print_result(&escaped(&format!("{document:#}\n")));
        0
    }

    pub(crate) fn finish_with_text(&self, text: &str) -> u8 {
        if self.0.json {
            return self.finish_with(
                &serde_json::json!({ "outcome": Outcome::Done, "findings": [], "text": text }),
            );
        }
        print_result(text);
        0
    }

    pub(crate) fn finish_with_config(&self, Imported { config, findings, .. }: &Imported) -> u8 {
        if self.0.json {
            let document = serde_json::json!({ "outcome": Outcome::Done, "findings": findings, "config": config });
            return self.finish_with(&document);
        }
        findings.iter().for_each(|finding| self.show_finding(finding));
        print_result(config);
        0
    }

    pub(crate) fn finish_with_runs(&self, runs: &[Timeline], as_list: bool) -> u8 {
        if self.0.json {
            return self.finish_with(
                &serde_json::json!({ "outcome": Outcome::Done, "findings": [], "runs": runs }),
            );
        }
        print_result(&timeline::render(runs, as_list));
        0
    }

    /// Whether the user agrees to `consequence`, which is a sentence.
    pub(crate) async fn agrees_to(&self, consequence: &str) -> bool {
        self.0.yes || self.yes_or_no("", &format!("{consequence} Go on?")).await == Some(true)
    }

    pub(crate) fn fail(&self, finding: Finding) -> u8 {
        let mut findings = self.0.shown.lock().unwrap_or_else(PoisonError::into_inner).clone();
        findings.push(finding);
        self.finish(&Report::of(findings, &Policy::default()), summary::nothing)
    }
}

#[async_trait]
impl Operator for Console {
    fn tell(&self, event: Event) {
        match &event {
            Event::Found(finding) => return self.show_finding(finding),
            Event::Logged(log) => {
                let line = printable(&format!("{} {}: {}", log.node, log.service, log.text));
                print_result(&format!("{line}\n"));
                return stdout::exit_if_failed();
            }
            _ => tracing::debug!(?event),
        }
        self.0.journal.get().inspect(|journal| journal.note(&event));
        if !self.0.quiet {
            self.0.progress.update(&event);
        }
    }

    fn keep_logs(&self, logs: &[Log]) -> Result<String> {
        let missing = || {
            Finding::error(
                Code::StepFailed,
                "nothing is rolled back, because the logs can't be saved on this machine",
            )
        };
        let journal = self
            .0
            .journal
            .get()
            .ok_or_else(|| missing().remedy("make $XDG_STATE_HOME writable"))?;
        let path = journal.beside("tar.gz");
        bundle::write(&path, logs, &[journal.beside("log")]).map(|()| path.display().to_string())
    }

    async fn approve(&self, losses: &[Loss]) -> Result<()> {
        if self.0.yes {
            return Ok(());
        }
        match self.yes_or_no(&tables::losses("What this takes away", losses), "Go on?").await {
            Some(true) => Ok(()),
            Some(false) => Err(Finding::error(Code::ConfirmationNeeded, "stopped, as you asked")),
            None if losses.iter().all(|loss| !loss.needs_yes) => Ok(()),
            None => Err(Finding::error(Code::ConfirmationNeeded, Loss::sentence(losses))
                .remedy("pass `--yes` to agree")),
        }
    }

    async fn ask_passphrase(&self, question: &str) -> Option<secrecy::SecretString> {
        cluster_onprem_ssh::Prompter::ask_secret(self, question).await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_codes_do_not_reach_the_terminal() {
        assert_eq!(
            super::printable("a\u{1b}[2J\u{9b}\r\tb 日本"),
            "a\u{fffd}[2J\u{fffd}\u{fffd} b 日本"
        );
    }
}
