//! `backup`.

use std::{io::Write, path::Path, time::Duration};

use super::{Context, Report, Run, Stopped, installed::Installed};
use crate::{
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::finding::{Code, Finding, Result},
    sites::transport::{Output, Privilege},
    slurm,
    spec::Spec,
};

/// Copying a large database comes before the first byte.
pub(super) const SILENCE: Duration = Duration::from_secs(60 * 60);

/// Writes the controller's record, keys, job state and history to `path`, which must not exist.
pub async fn backup(context: &Context<'_>, spec: &Spec, path: &Path) -> Report {
    let mut run = Run::new(context, spec);
    if path.symlink_metadata().is_ok() {
        let finding = Finding::error(Code::Usage, format!("{} exists already", path.display()));
        run.found([finding.remedy("name another file")]);
    } else {
        let _ = run.locked(async |run, installed| make(run, &installed, path).await).await;
    }
    run.finish()
}

async fn make(
    run: &mut Run<'_>,
    installed: &Installed,
    path: &Path,
) -> std::result::Result<(), Stopped> {
    let Installed { controller, record, .. } = installed;
    let unwritable = |error: std::io::Error| {
        Finding::error(Code::StepFailed, format!("can't write {}: {error}", path.display()))
    };
    // Only its owner can read it, and it gets its name only when it is whole.
    let directory = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let mut file = run.or_stop(tempfile::NamedTempFile::new_in(directory).map_err(unwritable))?;
    run.working(&controller.label, "making the backup");
    let arguments = [record.format.to_string(), slurm::state_directory(&record.name)];
    let script = Script::new(script::APPLY).call("make_backup", arguments);
    let copied =
        receive(controller, script, |bytes| file.write_all(bytes).map_err(unwritable)).await;
    run.or_stop(copied.map_err(|finding| finding.on(&controller.label)))?;
    run.or_stop(file.as_file().sync_all().map_err(unwritable))?;
    run.or_stop(file.persist_noclobber(path).map_err(|error| unwritable(error.error)))?;
    run.finished(&controller.label, true);
    if let Some(server) = record.spec().ok().as_ref().and_then(Spec::database_server) {
        let message = format!("the job history at {} is not in it", server.host);
        run.found([
            Finding::info(Code::LeftOut, message).remedy("back that database up by its own means")
        ]);
    }
    Ok(())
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
