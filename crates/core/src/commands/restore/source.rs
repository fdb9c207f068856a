//! Finds the backup to restore, and decrypts it.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use crate::{
    host::parallel::in_parallel,
    model::finding::{Code, Finding, Level, Result},
    session::{OrStop, Session, installed::Installed},
    spec::{Host, LocalPath, Source},
    store::{backup, encryption::decrypted},
};

const USUAL_KEYS: [&str; 2] = ["~/.ssh/id_ed25519", "~/.ssh/id_rsa"];

/// The backup at `path`, or else the newest scheduled one, with what messages call it.
pub(super) async fn open(
    session: &mut Session<'_>,
    hosts: &[Host],
    controller: &Host,
    path: Option<&Path>,
) -> OrStop<(File, String)> {
    let (file, name) = match path {
        Some(path) => {
            let name = path.display().to_string();
            let unreadable = |error| {
                Finding::error(Code::SourceUnreadable, format!("can't use {name}: {error}"))
            };
            (session.or_stop(File::open(path).map_err(unreadable))?, name)
        }
        None => find_newest(session, hosts).await?,
    };
    let file = decrypted(file, &key_files(session, controller), session.context.operator).await;
    Ok((session.or_stop(file)?, name))
}

/// A host that does not answer has none, as far as this run can know.
async fn find_newest(session: &mut Session<'_>, hosts: &[Host]) -> OrStop<(File, String)> {
    let spec = session.spec;
    let mut hosts = hosts.to_vec();
    if let Ok(installed) = Installed::among(session, spec, &hosts).await {
        let to = installed.record.spec().backups.and_then(|it| it.to);
        hosts.extend(
            installed
                .nodes
                .into_iter()
                .filter(|(node, _)| Some(&node.name) == to.as_ref())
                .map(|it| it.1),
        );
    }
    let name = Some(&spec.name).filter(|_| spec.source != Source::HostsFlag);
    let answers = in_parallel(hosts.iter().filter(|host| !host.is_off()), async |host| {
        let remote = session.connect(host).await?;
        Ok(backup::newest(&remote, name).await?.map(|(time, path)| (time, path, remote)))
    });
    let answers: Vec<Result<_>> = answers.await;
    let failures = answers.iter().filter_map(|it| it.as_ref().err().cloned());
    session.found(failures.map(|it| Finding { level: Level::Warning, ..it }));
    let Some((_, path, remote)) = answers.into_iter().flatten().flatten().max_by_key(|it| it.0)
    else {
        let finding =
            Finding::error(Code::SourceUnreadable, "none of these hosts has a scheduled backup");
        return session.or_stop(Err(finding.remedy("name a backup's file; or add the node that gets the copies, as in `--hosts CONTROLLER,NODE`")));
    };
    session.found([
        Finding::info(Code::Kept, format!("the newest backup is {path}")).on(&remote.label)
    ]);
    let file = backup::fetch(&remote, &path).await;
    session.finished(&remote.label, file.is_ok());
    Ok((session.or_stop(file)?, path))
}

fn key_files(session: &Session<'_>, controller: &Host) -> Vec<PathBuf> {
    let of_login = controller
        .login
        .identity_file
        .iter()
        .chain(&session.spec.ssh.connection.identity_file)
        .cloned();
    let usual = of_login.chain(USUAL_KEYS.map(|path| LocalPath::new(path, "".as_ref())));
    session
        .context
        .options
        .identities
        .iter()
        .cloned()
        .chain(usual.map(|path| path.resolve()))
        .collect()
}
