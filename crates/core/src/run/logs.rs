//! `logs`. It needs no record, so it works on a cluster that was never finished.

use super::{
    Context, Report, Run, Stopped,
    fleet::{self, in_parallel},
    installed::{Installed, require_known},
};
use crate::{
    host::{
        remote::Answer,
        script::{self, Script},
    },
    model::{
        event::{Event, Log},
        finding::{Code, Finding, Result},
        redaction::blot_secrets,
    },
    sites::{
        provider::Testimony,
        transport::{Output, Privilege},
    },
    spec::{Host, Spec, inputs::passwords},
};

pub const LOG_SERVICES: [&str; 11] = [
    "console",
    "cloud-init",
    "apt",
    "hooks",
    "munge",
    "slurmctld",
    "slurmd",
    "slurmdbd",
    "database",
    "directory",
    "config",
];
const MAX_LINE_BYTES: usize = 16 << 10;

/// [`LOG_SERVICES`], and those that only a controller with a steward has.
pub fn log_services() -> impl Iterator<Item = &'static str> {
    LOG_SERVICES.into_iter().chain(["steward", "failed-nodes"])
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LogQuery {
    /// Empty for all.
    pub nodes: Vec<String>,
    /// Some of [`log_services`]. Empty for all but `config`, and `console` only if a node is silent.
    pub services: Vec<String>,
    /// The last so many of each log.
    pub lines: u32,
    /// Go on, with an [`Event::Logged`] for each line, until every connection is lost.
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

    fn arguments(&self) -> Vec<String> {
        let usual = log_services().filter(|it| self.services.is_empty() && *it != "config");
        let services = self.services.iter().cloned().chain(usual.map(String::from));
        [self.lines.to_string()].into_iter().chain(services).collect()
    }
}

pub async fn logs(context: &Context<'_>, spec: &Spec, query: &LogQuery) -> Report {
    let mut run = Run::new(context, spec);
    let _ = read(&mut run, query).await;
    run.finish()
}

async fn read(run: &mut Run<'_>, query: &LogQuery) -> std::result::Result<(), Stopped> {
    let (context, spec) = (run.context, run.spec);
    run.report.cluster = Some(spec.name.clone());
    let listed = run.or_stop(context.provider.find(spec).await)?.hosts;
    let mut hosts =
        Installed::open(context, spec, &listed).await.map(|it| it.hosts()).unwrap_or_default();
    let is_new = |host: &Host| hosts.iter().all(|known| known.login != host.login);
    hosts.extend(listed.into_iter().filter(is_new).collect::<Vec<_>>());
    run.or_stop(require_known(&query.nodes, &hosts.iter().map(Host::label).collect::<Vec<_>>()))?;
    hosts.retain(|host| query.nodes.is_empty() || query.nodes.contains(&host.label()));
    if query.follow {
        let secrets = supplied_secrets(context, spec).await;
        let streams = hosts.iter().map(|host| follow(context, host, query, secrets.clone()));
        run.found(futures::future::join_all(streams).await.into_iter().filter_map(Result::err));
    } else {
        let (logs, failures) = collect(context, spec, &hosts, query).await;
        run.report.logs = Some(logs);
        run.found(failures);
    }
    Ok(())
}

async fn ask(context: &Context<'_>, host: &Host, script: Script) -> Result<Answer> {
    if host.is_off() {
        return Err(Finding::error(Code::Stopped, "it is not running").on(host.label()));
    }
    fleet::connect(context, &host.login, host.label()).await?.query("reading logs", script).await
}

/// The logs that are not empty, and why some hosts gave none.
pub(super) async fn collect(
    context: &Context<'_>,
    spec: &Spec,
    hosts: &[Host],
    query: &LogQuery,
) -> (Vec<Log>, Vec<Finding>) {
    let wants_console = query.services.iter().any(|it| it == "console");
    let answers = in_parallel(hosts, async |host| {
        let script =
            Script::new(script::LOGS).call("show_logs", query.arguments()).run("show_secrets");
        let answer = match query.services == ["console"] {
            true => Ok(Answer::default()),
            false => ask(context, host, script).await,
        };
        let witness = context.provider.cloud().zip(host.name.as_ref());
        let testimony = match witness.filter(|_| wants_console || answer.is_err()) {
            Some((cloud, name)) => cloud.testimony(name).await,
            None => Ok(Testimony::default()),
        };
        (host.label(), answer, testimony)
    });
    let answers = answers.await;
    let mut secrets = supplied_secrets(context, spec).await;
    secrets.extend(
        answers.iter().filter_map(|(_, answer, _)| answer.as_ref().ok()).flat_map(stored_secrets),
    );
    secrets.sort();
    secrets.dedup();
    let (mut logs, mut failures) = (Vec::new(), Vec::new());
    for (node, answer, testimony) in answers {
        let mut add = |service: &str, text: &str| {
            let log = || Log {
                node: node.clone(),
                service: service.into(),
                text: blot_secrets(text, &secrets),
            };
            logs.extend((!text.is_empty()).then(log));
        };
        match testimony {
            Ok(Testimony { state, .. }) if state.is_empty() => {}
            Ok(Testimony { state, reason, console }) => {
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

async fn follow(
    context: &Context<'_>,
    host: &Host,
    query: &LogQuery,
    mut secrets: Vec<String>,
) -> Result<()> {
    secrets.extend(stored_secrets(
        &ask(context, host, Script::new(script::LOGS).run("show_secrets")).await?,
    ));
    let remote = fleet::connect(context, &host.login, host.label()).await?;
    let mut shell = remote
        .start(Privilege::Root, Script::new(script::LOGS).call("follow_logs", query.arguments()))
        .await?;
    let mut line = Vec::new();
    loop {
        let bytes = match shell.receive().await {
            Ok(Output::Stdout(bytes)) => bytes,
            Ok(Output::Stderr(_)) => continue,
            Ok(Output::Exit(_)) => return Ok(()),
            Err(finding) => {
                // At once, since the other nodes go on.
                let finding = finding.on(&remote.label);
                context.operator.tell(Event::Found(finding.clone()));
                return Err(finding);
            }
        };
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece.iter().take(MAX_LINE_BYTES.saturating_sub(line.len())));
            if piece.ends_with(b"\n") {
                if let Some((service, text)) = String::from_utf8_lossy(&line).split_once(": ") {
                    let (node, text) =
                        (remote.label.clone(), blot_secrets(text.trim_end(), &secrets));
                    context.operator.tell(Event::Logged(Log {
                        node,
                        service: service.into(),
                        text,
                    }));
                }
                line.clear();
            }
        }
    }
}

async fn supplied_secrets(context: &Context<'_>, spec: &Spec) -> Vec<String> {
    // These are on an admin's machine.
    let read = spec
        .password_sources()
        .filter(|_| !spec.scope.is_steward)
        .map(|source| passwords::read("a", source, context.fetcher));
    let found = futures::future::join_all(read).await.into_iter().flatten();
    found.map(|secret| String::from_utf8_lossy(secret.expose()).into_owned()).collect()
}

/// Each as its file has it, and without Slurm's quotes.
pub(super) fn stored_secrets(answer: &Answer) -> Vec<String> {
    let plain = |line: &str| line.trim_matches('"').replace("\\#", "#").replace("\\\\", "\\");
    answer.text("secrets").lines().flat_map(|line| [line.to_owned(), plain(line)]).collect()
}
