//! `logs`. It needs no record, so it works on a cluster that was never finished.

use cluster_core::{
    model::{
        event::{Event, Log},
        redaction::blot_secrets,
    },
    sites::transport::Output,
};
use cluster_playbook::features::logs;
use serde::Serialize;

use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        context::Context,
        installed::hosts_named,
        logs::{LogQuery, ask_for_logs, collect_logs, stored_secrets, supplied_secrets},
        report::Report,
    },
};

const MAX_LINE_BYTES: usize = 16 << 10;

#[derive(Debug, Serialize)]
pub struct Logs {
    pub logs: Vec<Log>,
}

pub async fn logs(context: &Context<'_>, spec: &Spec, query: &LogQuery) -> Report<Option<Logs>> {
    Session::run(context, spec, async |session| read(session, query).await).await
}

async fn read(session: &mut Session<'_>, query: &LogQuery) -> OrStop<Option<Logs>> {
    let spec = session.spec;
    let hosts = hosts_named(session, &query.nodes).await?;
    if query.follow {
        let secrets = supplied_secrets(session, spec).await;
        let streams = hosts.iter().map(|host| follow(session, host, query, secrets.clone()));
        session.found(futures::future::join_all(streams).await.into_iter().filter_map(Result::err));
        return Ok(None);
    }
    let (logs, failures) = collect_logs(session, spec, &hosts, query).await;
    session.found(failures);
    Ok(Some(Logs { logs }))
}

async fn follow(
    session: &Session<'_>,
    host: &Host,
    query: &LogQuery,
    mut secrets: Vec<String>,
) -> Result<()> {
    secrets.extend(stored_secrets(&ask_for_logs(session, host, logs::show_secrets()).await?));
    let remote = session.connect(host).await?;
    let mut shell =
        remote.start(Privilege::Root, logs::follow(&query.names(), query.lines)).await?;
    let mut line = Vec::new();
    loop {
        let bytes = match shell.receive().await {
            Ok(Output::Stdout(bytes)) => bytes,
            Ok(Output::Stderr(_)) => continue,
            Ok(Output::Exit(_)) => return Ok(()),
            Err(finding) => {
                // At once, since the other nodes go on.
                let finding = finding.on(&remote.label);
                session.context.operator.tell(Event::Found(finding.clone()));
                return Err(finding);
            }
        };
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece.iter().take(MAX_LINE_BYTES.saturating_sub(line.len())));
            if piece.ends_with(b"\n") {
                if let Some((service, text)) = String::from_utf8_lossy(&line).split_once(": ") {
                    let (node, text) =
                        (remote.label.clone(), blot_secrets(text.trim_end(), &secrets));
                    session.context.operator.tell(Event::Logged(Log {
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
