//! `backup`.

use std::path::Path;

use crate::{
    model::finding::{Code, Finding},
    session::{OrStop, Session, context::Context, installed::Installed, report::Report},
    spec::Spec,
    store::backup::download,
};

/// Writes the controller's record, keys, job state and history to `path`, which must not exist.
pub async fn backup(context: &Context<'_>, spec: &Spec, path: &Path) -> Report {
    Session::run(context, spec, async |session| make(session, path).await).await
}

async fn make(session: &mut Session<'_>, path: &Path) -> OrStop {
    if path.symlink_metadata().is_ok() {
        let finding = Finding::error(Code::Usage, format!("{} exists already", path.display()));
        return session.or_stop(Err(finding.remedy("name another file")));
    }
    let Installed { controller, record, .. } = Installed::open_locked(session).await?;
    session.working(&controller.label, "making the backup");
    let keys = &session.context.options.encrypt_to;
    session.or_stop(download(&controller, &record.name, path, keys).await)?;
    session.finished(&controller.label, true);
    if let Some(server) = record.spec().database_server() {
        let note = Finding::info(
            Code::LeftOut,
            format!("the job history at {} is not in the backup", server.host),
        );
        session.found([note.remedy("back up that database separately")]);
    }
    Ok(())
}
