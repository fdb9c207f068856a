//! Backups: a gzipped tar that the controller makes and unpacks. shell/backup.sh has its layout.

use std::{
    fs::File,
    io::{Read, Seek, Write},
    path::Path,
    time::Duration,
};

use cluster_core::{model::names::ClusterName, sites::transport::Output, spec::Recipient};
use cluster_host::{remote::QUERY_DEADLINE, stored::Stored};
use cluster_playbook::slurm;

use super::{
    archive::{self, Label},
    encryption::encrypt,
};
use crate::prelude::*;

/// Copying a large database comes before the first byte.
pub(crate) const SILENCE: Duration = Duration::from_secs(60 * 60);

/// Writes a backup of the cluster `name` to `path`, encrypted if there are `keys`.
pub(crate) async fn download(
    controller: &Remote,
    name: &ClusterName,
    path: &Path,
    keys: &[Recipient],
) -> Result<()> {
    let unwritable = |error: std::io::Error| {
        Finding::error(Code::StepFailed, format!("can't write {}: {error}", path.display()))
    };
    // Only its owner can read it, and it gets its name only when it is whole.
    let directory = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let mut file = tempfile::NamedTempFile::new_in(directory).map_err(unwritable)?;
    let script =
        Script::of(calls::backup::make_backup(Label::FORMAT, slurm::state_directory(name)));
    // With no name, nothing of it outlives this program.
    let plain =
        if keys.is_empty() { file.as_file().try_clone() } else { tempfile::tempfile_in(directory) };
    let mut plain = plain.map_err(unwritable)?;
    let copied = receive(controller, "making the backup", script, |bytes| {
        plain.write_all(bytes).map_err(unwritable)
    })
    .await;
    copied.map_err(|finding| finding.on(&controller.label))?;
    archive::inspect(&plain, "the new backup").map_err(|it| {
        Finding { code: Code::StepFailed, ..it }.remedy("run `cluster doctor`; no file was written")
    })?;
    if !keys.is_empty() {
        encrypt(&mut plain, file.as_file_mut(), keys).map_err(unwritable)?;
    }
    file.as_file().sync_all().map_err(unwritable)?;
    file.persist_noclobber(path).map(drop).map_err(|error| unwritable(error.error))
}

/// The scheduled backups of the cluster `name` on a host, each with its time. Any cluster's, if `name` is `None`.
pub(crate) async fn scheduled(
    host: &Remote,
    name: Option<&ClusterName>,
) -> Result<Vec<(u64, String)>> {
    let answer =
        host.query("looking for backups", Script::of(calls::restore::list_backups())).await?;
    let found = answer.text("backups").lines().filter_map(|line| {
        let (time, path) = line.split_once(' ')?;
        let is_wanted = name.is_none_or(|name| path.contains(&format!("/{name}-2")));
        Some((time.split('.').next()?.parse().ok()?, path.to_owned())).filter(|_| is_wanted)
    });
    Ok(found.collect())
}

/// Copies the file at `path` on a host to one with no name here.
pub(crate) async fn fetch(host: &Remote, path: &str) -> Result<File> {
    let unwritable = |error: std::io::Error| {
        Finding::error(Code::StepFailed, format!("can't keep the backup here: {error}"))
    };
    let mut file = tempfile::tempfile().map_err(unwritable)?;
    let script = Script::strict().call(calls::backup::show_backup(path));
    receive(host, "fetching the backup", script, |bytes| file.write_all(bytes).map_err(unwritable))
        .await?;
    file.rewind().map(|()| file).map_err(unwritable)
}

async fn receive(
    remote: &Remote,
    doing: &str,
    script: Script,
    mut sink: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let failure = |how: &str| Finding::error(Code::StepFailed, format!("{doing} {how}"));
    let mut shell = remote.start(Privilege::Root, script).await?;
    let mut complaints = Vec::new();
    loop {
        match tokio::time::timeout(SILENCE, shell.receive())
            .await
            .map_err(|_| failure("stalled"))??
        {
            Output::Stdout(bytes) => sink(&bytes)?,
            Output::Stderr(bytes) => complaints
                .extend(bytes.into_iter().take(65_536_usize.saturating_sub(complaints.len()))),
            Output::Exit(0) => return Ok(()),
            Output::Exit(_) => {
                let finding = failure("failed").log(&String::from_utf8_lossy(&complaints));
                return Err(finding.remedy("the cluster runs as before; a backup needs room for a copy in /var/tmp, and for Slurm's own state"));
            }
        }
    }
}

/// Sends the backup `file` to the controller, which unpacks it in a place of its own. Messages call it `name`.
pub(crate) async fn upload(remote: &Remote, mut file: File, name: &str) -> Result<()> {
    let unreadable =
        |why: String| Finding::error(Code::SourceUnreadable, format!("can't use {name}: {why}"));
    let failed = |error: std::io::Error| unreadable(error.to_string());
    let size = file.metadata().map_err(failed)?.len();
    let script = Script::of(calls::batch::lock_host()).call(calls::restore::unpack_backup(size));
    let mut shell = remote.start(Privilege::Root, script).await?;
    // Before that, the shell could take the archive for more of its script.
    remote
        .read_until(&mut *shell, "sending the backup", QUERY_DEADLINE, |name| name == "ready")
        .await?;
    let mut piece = vec![0; 1 << 16];
    while let length @ 1.. = file.read(&mut piece).map_err(failed)? {
        shell.send(&piece[..length]).await?;
    }
    let answer = remote.read_until(&mut *shell, "unpacking the backup", SILENCE, |_| false).await?;
    if ["No space left", "Read-only file system"].iter().any(|it| answer.last_words().contains(it))
        && !answer.succeeded
    {
        let finding = Finding::error(Code::DiskFull, "the backup can't be unpacked in /var/tmp");
        return Err(finding
            .log(&answer.last_words())
            .remedy("make room in /var/tmp; nothing was changed")
            .on(&remote.label));
    }
    match answer.succeeded {
        true => Ok(()),
        false => {
            let finding = Finding::error(Code::StepFailed, format!("unpacking {name} failed"));
            Err(finding.log(&answer.last_words()).on(&remote.label))
        }
    }
}
