//! `restore --check`: proves that a backup opens and is whole.

use std::path::{Path, PathBuf};

use cluster_core::model::{
    event::{Event, Operator},
    finding::Policy,
};

use super::source::{self, Opened};
use crate::{
    prelude::*,
    session::{Session, context::Context, hosts::controller_of, report::Report},
    store::archive::Contents,
};

/// Checks the newest scheduled backup that any host of `spec` has. Changes nothing.
pub async fn check_newest_backup(
    context: &Context<'_>,
    spec: &Spec,
    identities: &[PathBuf],
) -> Report {
    Session::run(context, spec, async |session| {
        let hosts = session.sites.find(spec).await?.hosts;
        let keys = source::key_files(identities, Some(spec), controller_of(&hosts).ok());
        let opened = source::open_newest(session, &hosts, &keys, Level::Error).await?;
        session.report.cluster = Some(opened.contents.record.name.clone());
        session.found([description(&opened)]);
        Ok(())
    })
    .await
}

/// Checks the backup at `path` on this machine alone. `identities` are tried before the keys of `spec`
/// and the usual ones.
pub async fn check_backup(
    path: &Path,
    identities: &[PathBuf],
    spec: Option<&Spec>,
    operator: &dyn Operator,
) -> Report {
    let keys = source::key_files(identities, spec, None);
    let opened = source::open_file(path, &keys, operator).await;
    let finding = opened.as_ref().map_or_else(Clone::clone, description);
    operator.tell(Event::Found(finding.clone()));
    let mut report = Report::of(vec![finding], &Policy::default());
    report.cluster = opened.ok().map(|it| it.contents.record.name);
    report
}

fn description(Opened { name, contents, .. }: &Opened) -> Finding {
    let Contents { made, record, given_ids, last_job_id, .. } = contents;
    let people = given_ids.as_ref().map_or(0, |it| it.uids.len());
    let parts = [
        Some(format!("revision {} of the config", record.revision)),
        Some(format!("the nodes {}", hostlist::fold(record.nodes.iter().map(|it| &it.name)))),
        Some(format!("the queue up to job {last_job_id}")),
        (people > 0).then(|| format!("{people} uid{}", if people == 1 { "" } else { "s" })),
        contents.has_history.then(|| "the job history".into()),
        contents.has_passwords.then(|| "the LDAP passwords".into()),
    ];
    let message = format!(
        "{name} is a whole backup of the cluster `{}` (id {}), made at {made}. It holds the munge key, {}",
        record.name,
        record.id,
        join(parts.iter().flatten(), ", ")
    );
    Finding::info(Code::BackupChecked, message)
}
