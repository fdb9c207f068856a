//! `backup`.

use std::path::Path;

use cluster_core::spec::{Recipient, Source};

use crate::{
    prelude::*,
    session::{OrStop, Session, context::Context, installed::Installed, report::Report},
    store::{backup::download, encryption::public_half, own_keys},
};

pub enum Encryption {
    None,
    To(Vec<Recipient>),
    /// The operator's own and the config's. It fails if there are none.
    ToUsualKeys,
}

/// Writes the controller's record, keys, job state and history to `path`, which must not exist.
pub async fn backup(
    context: &Context<'_>,
    spec: &Spec,
    path: &Path,
    encryption: Encryption,
) -> Report {
    Session::run(context, spec, async |session| make(session, path, encryption).await).await
}

async fn make(session: &mut Session<'_>, path: &Path, encryption: Encryption) -> OrStop {
    if path.symlink_metadata().is_ok() {
        let finding = Finding::error(Code::Usage, format!("{} exists already", path.display()));
        return Err(finding.remedy("name another file").into());
    }
    let Installed { controller, record, nodes } = Installed::open_locked(session).await?;
    let (keys, note) = match encryption {
        Encryption::ToUsualKeys => {
            let found = default_keys(session.spec, &record.spec(), nodes.first().map(|it| &it.1));
            found.map(|(keys, note)| (keys, Some(note)))?
        }
        Encryption::To(keys) => (keys, None),
        Encryption::None => (Vec::new(), None),
    };
    session.working(&controller.label, "making the backup");
    download(&controller, &record.name, path, &keys).await?;
    session.finished(&controller.label, true);
    session.found(note);
    if let Some(server) = record.spec().database_server() {
        let note = Finding::info(
            Code::LeftOut,
            format!("the job history at {} is not in the backup", server.host),
        );
        session.found([note.remedy("back up that database separately")]);
    }
    Ok(())
}

/// The keys in `backups.encrypt_to` and those whose private half is on this machine, with a note that names them.
fn default_keys(
    spec: &Spec,
    recorded: &Spec,
    controller: Option<&Host>,
) -> Result<(Vec<Recipient>, Finding)> {
    let config = if spec.source == Source::HostsFlag { recorded } else { spec };
    let listed = Vec::from_iter(config.backups.iter().flat_map(|it| it.encrypt_to.clone()));
    let files = own_keys::files(Some(spec), controller);
    let mut names = Vec::from_iter(files.iter().map(|path| path.display().to_string()));
    names.extend((!listed.is_empty()).then(|| "a private key for `backups.encrypt_to`".into()));
    if names.is_empty() {
        let message = "there is no key to encrypt the backup for: ~/.ssh has no private ed25519 or RSA key, and an SSH agent can't decrypt";
        let remedy = "make one with `ssh-keygen -t ed25519`, or name a public key with `--encrypt-to KEY`; `--no-encrypt` writes the munge key in clear";
        return Err(Finding::error(Code::Usage, message).remedy(remedy));
    }
    let message = format!("the backup is whole, and opens with {}", join(names, ", or with "));
    let keys = files.iter().filter_map(|path| public_half(path)).chain(listed).collect();
    Ok((keys, Finding::info(Code::BackupChecked, message)))
}
