//! `exec`. What it runs is the admin's own, so it takes no lock.

use std::time::Duration;

use cluster_core::sites::transport::Output;
use serde::Serialize;

use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        context::Context,
        hosts::soften_if_elastic,
        installed::{hosts_named, require_running},
        report::Report,
    },
};

const MAX_OUTPUT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct ExecQuery {
    /// The nodes' names. Empty for all that are on.
    pub nodes: Vec<String>,
    /// A program and its arguments, or else one line for the shell.
    pub command: Vec<String>,
    pub sudo: bool,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Serialize)]
pub struct Results {
    /// One for each node that was reached.
    pub results: Vec<CommandResult>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CommandResult {
    pub node: String,
    /// Its exit status. `None` if it was not seen to end.
    pub status: Option<u32>,
    pub stdout: String,
    pub stderr: String,
}

pub async fn exec(
    context: &Context<'_>,
    spec: &Spec,
    query: &ExecQuery,
) -> Report<Option<Results>> {
    Session::run(context, spec, async |session| on_all(session, query).await.map(Some)).await
}

async fn on_all(session: &mut Session<'_>, query: &ExecQuery) -> OrStop<Results> {
    let mut hosts = hosts_named(session, &query.nodes).await?;
    if query.nodes.is_empty() && hosts.iter().any(|host| !host.is_off()) {
        hosts.retain(|host| !host.is_off());
    }
    let outcomes = in_parallel(&hosts, async |host| on_one(session, host, query).await).await;
    let mut results = Vec::new();
    for (host, (result, failure)) in hosts.iter().zip(outcomes) {
        let is_blank = failure.is_some() && result.stdout.is_empty() && result.stderr.is_empty();
        results.extend((!is_blank).then_some(result));
        session.found(failure.map(|it| soften_if_elastic(session, host, it.on(host.label()))));
    }
    let failed = results.iter().filter(|it| it.status.is_some_and(|status| status != 0));
    let failed = hostlist::fold(failed.map(|it| &it.node));
    if !failed.is_empty() {
        session
            .report
            .findings
            .push(Finding::error(Code::CommandFailed, format!("the command failed on {failed}")));
    }
    Ok(Results { results })
}

/// With what it had printed, even if it was not seen to end.
async fn on_one(
    session: &Session<'_>,
    host: &Host,
    query: &ExecQuery,
) -> (CommandResult, Option<Finding>) {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let running = run(session, host, query, &mut stdout, &mut stderr);
    let limit = query.timeout.unwrap_or(Duration::MAX);
    let late = |_| {
        let message = format!(
            "the command did not end in {}, and may still be running",
            humantime::format_duration(limit)
        );
        Err(Finding::error(Code::CommandFailed, message))
    };
    let status = tokio::time::timeout(limit, running).await.unwrap_or_else(late);
    let [stdout, stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    (
        CommandResult { node: host.label(), status: status.as_ref().ok().copied(), stdout, stderr },
        status.err(),
    )
}

async fn run(
    session: &Session<'_>,
    host: &Host,
    query: &ExecQuery,
    stdout: &mut Vec<u8>,
    stderr: &mut Vec<u8>,
) -> Result<u32> {
    require_running(host)?;
    let privilege = if query.sudo { Privilege::Root } else { Privilege::LoginUser };
    let script = Script::in_users_environment().call(calls::exec::run_command(&query.command));
    let mut shell = session.connect(host).await?.start(privilege, script).await?;
    while stdout.len() + stderr.len() <= MAX_OUTPUT_BYTES {
        match shell.receive().await? {
            Output::Stdout(bytes) => stdout.extend(bytes),
            Output::Stderr(bytes) => stderr.extend(bytes),
            Output::Exit(status) => return Ok(status),
        }
    }
    let message =
        format!("the command printed more than {} MiB, and was cut off", MAX_OUTPUT_BYTES >> 20);
    Err(Finding::error(Code::CommandFailed, message)
        .remedy("use `cluster ssh`, which has no limit on output"))
}
