//! Backups: a gzipped tar that the controller makes and unpacks. shell/backup.sh has its layout.

use std::{
    io::{Read, Write},
    path::Path,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::{
    cluster::people::Ledger,
    host::{
        remote::{QUERY_DEADLINE, Remote},
        script::{self, Script},
        stored::{self, Stored},
    },
    model::{
        finding::{Code, Finding, Result},
        names::ClusterName,
    },
    sites::transport::{Output, Privilege},
    slurm,
};

/// Copying a large database comes before the first byte.
pub(crate) const SILENCE: Duration = Duration::from_secs(60 * 60);

/// The content of `backup.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    made: String,
}

/// Format 2 adds `urls.json`.
impl Stored for Label {
    const NAME: &'static str = "backup";
    const FORMAT: u32 = 2;
}

/// What a backup says of itself, once it is unpacked on the controller.
pub(crate) struct Unpacked {
    /// When it was made, in words.
    pub(crate) made: String,
    pub(crate) record: Record,
    pub(crate) ledger: Option<Ledger>,
}

/// Writes a backup of the cluster `name` to `path`.
pub(crate) async fn download(controller: &Remote, name: &ClusterName, path: &Path) -> Result<()> {
    let unwritable = |error: std::io::Error| {
        Finding::error(Code::StepFailed, format!("can't write {}: {error}", path.display()))
    };
    // Only its owner can read it, and it gets its name only when it is whole.
    let directory = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let mut file = tempfile::NamedTempFile::new_in(directory).map_err(unwritable)?;
    let arguments = [Label::FORMAT.to_string(), slurm::state_directory(name)];
    let script = Script::new(script::APPLY).call("make_backup", arguments);
    let copied =
        receive(controller, script, |bytes| file.write_all(bytes).map_err(unwritable)).await;
    copied.map_err(|finding| finding.on(&controller.label))?;
    file.as_file().sync_all().map_err(unwritable)?;
    file.persist_noclobber(path).map(drop).map_err(|error| unwritable(error.error))
}

async fn receive(
    remote: &Remote,
    script: Script,
    mut sink: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let failure = |how: &str| Finding::error(Code::StepFailed, format!("making the backup {how}"));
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
                return Err(finding.remedy("it needs room for a copy in /var/tmp there"));
            }
        }
    }
}

/// Sends the backup at `path` to the controller, which unpacks it in a place of its own.
pub(crate) async fn upload(remote: &Remote, path: &Path) -> Result<Unpacked> {
    let unreadable = |why: String| {
        Finding::error(Code::SourceUnreadable, format!("can't use {}: {why}", path.display()))
    };
    let failed = |error: std::io::Error| unreadable(error.to_string());
    let mut file = std::fs::File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    let script =
        Script::new(script::APPLY).run("lock_host").call("unpack_backup", [size.to_string()]);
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
    let parts = match answer.succeeded {
        true => stored::read(&answer)?.zip(Record::read(&answer)?),
        false => None,
    };
    let (Label { made }, record) = parts
        .ok_or_else(|| unreadable("it is not a whole backup".into()).log(&answer.last_words()))?;
    Ok(Unpacked { made, record, ledger: stored::read(&answer)? })
}
