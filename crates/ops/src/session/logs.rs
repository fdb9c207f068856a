//! Reading the nodes' logs, with their secrets taken out.

use cluster_core::{
    model::{event::Log, redaction::blot_secrets},
    sites::instances::Diagnostics,
    spec::inputs::passwords,
};
use cluster_playbook::features::logs;

use super::Session;
use crate::prelude::*;

/// The names of all logs. Only a cloud can show the first.
pub fn log_services() -> impl Iterator<Item = &'static str> {
    ["console"].into_iter().chain(logs::names())
}

#[derive(Clone, Debug, Default)]
pub struct LogQuery {
    /// The nodes whose logs are read. Empty for all.
    pub nodes: Vec<String>,
    /// The logs to read, out of [`log_services`]. Empty for all but `config`, and `console` only if
    /// a node is silent.
    pub services: Vec<String>,
    pub lines: u32,
    /// Whether to go on, with a [`crate::event::Event::Logged`] for each line, until every connection is lost.
    pub follow: bool,
}

impl LogQuery {
    pub fn for_bundle() -> Self {
        Self {
            services: log_services().map(String::from).collect(),
            lines: 5000,
            ..Self::default()
        }
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.services.iter().map(String::as_str));
        if names.is_empty() {
            names.extend(Vec::from_iter(log_services().filter(|it| *it != "config")));
        }
        names
    }
}

pub(crate) async fn ask_for_logs(
    session: &Session<'_>,
    host: &Host,
    script: Script,
) -> Result<Answer> {
    if host.is_off() {
        return Err(Finding::error(Code::Stopped, "it is not running").on(host.label()));
    }
    session.connect(host).await?.query("reading logs", script).await
}

/// The logs that are not empty, and why some hosts gave none.
pub(crate) async fn collect_logs(
    session: &Session<'_>,
    spec: &Spec,
    hosts: &[Host],
    query: &LogQuery,
) -> (Vec<Log>, Vec<Finding>) {
    let wants_console = query.services.iter().any(|it| it == "console");
    let answers = in_parallel(hosts, async |host| {
        let script = logs::show(&query.names(), query.lines).then(logs::show_secrets());
        let answer = match query.services == ["console"] {
            true => Ok(Answer::default()),
            false => ask_for_logs(session, host, script).await,
        };
        let diagnostics = match wants_console || answer.is_err() {
            true => session.sites.diagnostics(host).await,
            false => Ok(Diagnostics::default()),
        };
        (host.label(), answer, diagnostics)
    });
    let answers = answers.await;
    let mut secrets = supplied_secrets(session, spec).await;
    secrets.extend(
        answers.iter().filter_map(|(_, answer, _)| answer.as_ref().ok()).flat_map(stored_secrets),
    );
    secrets.sort();
    secrets.dedup();
    let (mut logs, mut failures) = (Vec::new(), Vec::new());
    for (node, answer, diagnostics) in answers {
        let mut add = |service: &str, text: &str| {
            let log = || Log {
                node: node.clone(),
                service: service.into(),
                text: blot_secrets(text, &secrets),
            };
            logs.extend((!text.is_empty()).then(log));
        };
        match diagnostics {
            Ok(Diagnostics { state, .. }) if state.is_empty() => {}
            Ok(Diagnostics { state, reason, console }) => {
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                add(
                    "console",
                    &format!("{}\n(the instance is {state}{reason})", console.trim_end()),
                );
            }
            Err(finding) => failures.push(finding.on(&node)),
        }
        match answer {
            Ok(answer) => log_services().for_each(|it| add(it, answer.text(&format!("log {it}")))),
            Err(finding) => failures.push(finding),
        }
    }
    (logs, failures)
}

pub(crate) async fn supplied_secrets(session: &Session<'_>, spec: &Spec) -> Vec<String> {
    // These are on an admin's machine.
    let read = spec
        .password_sources()
        .filter(|_| !spec.is_for_steward)
        .map(|source| passwords::read("a", source, session.context.fetcher));
    let found = futures::future::join_all(read).await.into_iter().flatten();
    found.map(|secret| String::from_utf8_lossy(secret.expose()).into_owned()).collect()
}

/// Each as its file has it, and without Slurm's quotes.
pub(crate) fn stored_secrets(answer: &Answer) -> Vec<String> {
    let plain = |line: &str| line.trim_matches('"').replace("\\#", "#").replace("\\\\", "\\");
    answer.text("secrets").lines().flat_map(|line| [line.to_owned(), plain(line)]).collect()
}
