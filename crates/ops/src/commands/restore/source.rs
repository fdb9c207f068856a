//! Finds the backup to restore, decrypts it, and checks it.

use std::{
    cmp::Reverse,
    fs::File,
    path::{Path, PathBuf},
};

use cluster_core::{model::event::Operator, spec::Source};

use crate::{
    prelude::*,
    session::{OrStop, Session, installed::Installed},
    store::{
        archive::{self, Contents},
        backup,
        encryption::{Undecrypted, decrypted},
        own_keys,
    },
};

/// A backup that is whole, and no longer encrypted.
pub(super) struct Opened {
    pub(super) file: File,
    /// What messages call it.
    pub(super) name: String,
    pub(super) contents: Contents,
}

impl Opened {
    fn new(file: File, name: String) -> Result<Self> {
        Ok(Self { contents: archive::inspect(&file, &name)?, file, name })
    }
}

pub(super) fn key_files(
    identities: &[PathBuf],
    spec: Option<&Spec>,
    controller: Option<&Host>,
) -> Vec<PathBuf> {
    [identities, &own_keys::files(spec, controller)].concat()
}

pub(super) async fn open_file(
    path: &Path,
    keys: &[PathBuf],
    operator: &dyn Operator,
) -> Result<Opened> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| {
        Finding::error(Code::SourceUnreadable, format!("can't use {name}: {error}"))
    })?;
    let file = decrypted(file, keys, operator).await.map_err(|why| why.finding(&name))?;
    Opened::new(file, name)
}

/// The newest scheduled backup that is whole. Each newer one is reported at `level`.
pub(super) async fn open_newest(
    session: &mut Session<'_>,
    hosts: &[Host],
    keys: &[PathBuf],
    level: Level,
) -> OrStop<Opened> {
    let spec = session.spec;
    let name = Some(&spec.name).filter(|_| spec.source != Source::HostsFlag);
    let hosts = with_backup_node(session, hosts).await;
    let answers = in_parallel(hosts.iter().filter(|host| !host.is_off()), async |host| {
        let remote = session.connect(host).await?;
        let found = backup::scheduled(&remote, name).await?.into_iter();
        Ok(Vec::from_iter(found.map(|(time, path)| (time, path, remote.clone()))))
    });
    let answers: Vec<Result<_>> = answers.await;
    // A host that does not answer has none, as far as this run can know.
    let failures = answers.iter().filter_map(|it| it.as_ref().err().cloned());
    session.found(failures.map(|it| Finding { level: Level::Warning, ..it }));
    let mut candidates: Vec<_> = answers.into_iter().flatten().flatten().collect();
    candidates.sort_by_key(|(time, ..)| Reverse(*time));

    let mut which = "the newest backup";
    for (_, path, remote) in &candidates {
        let file = backup::fetch(remote, path).await;
        session.finished(&remote.label, file.is_ok());
        let opened = match file {
            Ok(file) => match decrypted(file, keys, session.context.operator).await {
                // An older one is no answer to a key that was not given.
                Err(why @ Undecrypted::NoKey(_)) => return Err(why.finding(path).into()),
                Err(why) => Err(why.finding(path)),
                Ok(file) => Opened::new(file, path.clone()),
            },
            Err(finding) => return Err(finding.on(&remote.label).into()),
        };
        match opened {
            Ok(opened) => {
                let note = Finding::info(Code::Kept, format!("{which} is {path}"));
                session.found([note.on(&remote.label)]);
                let other = candidates.iter().find(|(_, it, _)| is_of_other_cluster(it, path));
                session.found(other.map(|(_, other, host)| {
                    let message = format!(
                        "an earlier cluster of this name has backups too, and its newest is {other}"
                    );
                    Finding::warning(Code::OldBackup, message)
                        .remedy(
                            "to restore that cluster, copy the file to your machine, and name it",
                        )
                        .on(&host.label)
                }));
                return Ok(opened);
            }
            Err(finding) if finding.code == Code::NewerFormat => {
                return Err(finding.into());
            }
            Err(finding) => session.found([Finding { level, ..finding }.on(&remote.label)]),
        }
        which = "the newest whole backup";
    }
    let what = if candidates.is_empty() { "a scheduled backup" } else { "a whole backup" };
    let finding = Finding::error(Code::SourceUnreadable, format!("none of these hosts has {what}"));
    Err(finding.remedy(
        "name a backup's file; or add the node that gets the copies, as in `--hosts CONTROLLER,NODE`",
    ).into())
}

/// By the ids that end the names of the two scheduled backups.
fn is_of_other_cluster(one: &str, other: &str) -> bool {
    let id = |path: &str| Some(path.rsplit_once("Z-")?.1.split('.').next()?.to_owned());
    id(one).zip(id(other)).is_some_and(|(one, other)| one != other)
}

async fn with_backup_node(session: &Session<'_>, hosts: &[Host]) -> Vec<Host> {
    let mut hosts = hosts.to_vec();
    if let Ok(installed) = Installed::among(session, session.spec, &hosts).await {
        let named = installed.record.spec().backups.and_then(|it| it.to);
        let to = installed.record.safekeeping.backups_on.clone().or(named);
        let node = installed.nodes.into_iter().find(|(node, _)| Some(&node.name) == to.as_ref());
        let is_new = |host: &Host| hosts.iter().all(|it| !it.login.is_same_place(&host.login));
        hosts.extend(node.map(|(_, host)| host).filter(is_new));
    }
    hosts
}
