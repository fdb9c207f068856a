//! The operations that steps are made of, and the shell function behind each.

use std::{net::Ipv4Addr, sync::Arc};

use cluster_core::{
    model::{
        finding::Result,
        names::{HostPath, PackageName, Unit},
        secret::SecretName,
    },
    spec::AccountName,
};

use super::secrets::Secrets;
use crate::{
    call::Call,
    calls,
    facts::PersonIds,
    resource::{Access, Membership, Mount, PasswordName},
    script::Script,
};

/// The day on which an account that we locked has expired.
pub(super) const LOCKED: &str = "1";

/// One change to a host. Each can be cut short and made again.
#[derive(Debug, PartialEq)]
pub(super) enum Operation {
    /// Sets what the next operation that writes a file will write.
    UseContent(Payload),
    /// Writes a file of ours, so that a later change by anyone else will show.
    ManageFile(HostPath, Access),
    WriteFile(HostPath, Access),
    /// Rewrites a file that is not ours, if it still has this digest.
    EditFile(HostPath, String),
    KeepEdited(HostPath),
    RestoreOriginal(HostPath),
    RemoveFile(HostPath),
    CheckSlurmConf,
    InstallPackages(Vec<PackageName>),
    InstallDriver(Vec<PackageName>),
    MarkRestart(Vec<Unit>),
    StartService(Unit),
    StopService(Unit),
    EnableService(Unit),
    AllowPeer(Ipv4Addr),
    ForgetPeer(Ipv4Addr),
    Mount(Mount),
    Unmount(HostPath),
    CreatePerson(NewPerson),
    EndSessions(AccountName),
    JoinGroup(Membership),
    RunHook(Script),
    /// Any that the engine need not tell apart later.
    Other(Script),
}

#[derive(Debug, PartialEq)]
pub(super) struct NewPerson {
    pub(super) name: AccountName,
    pub(super) ids: PersonIds,
    pub(super) locked: bool,
}

impl NewPerson {
    pub(super) fn fields(&self) -> [String; 5] {
        let Self { name, ids: PersonIds { uid, gid, home }, locked } = self;
        let expiry = expiry(*locked).to_owned();
        [name.to_string(), uid.to_string(), gid.to_string(), home.to_string(), expiry]
    }
}

pub(super) fn expiry(is_locked: bool) -> &'static str {
    if is_locked { LOCKED } else { "" }
}

/// What a file is to hold.
#[derive(Debug, PartialEq)]
pub(super) enum Payload {
    Bytes(Arc<[u8]>),
    /// Three parts, of which the middle one is large and the same for all hosts.
    Joined([Arc<[u8]>; 3]),
    Secret(SecretName),
    WithPassword(String, PasswordName),
}

pub(super) fn call(call: impl Call) -> Operation {
    Operation::Other(call.into())
}

impl Operation {
    pub(super) fn add_to(&self, script: Script, secrets: &Secrets) -> Result<Script> {
        Ok(match self {
            Self::UseContent(Payload::Bytes(bytes)) => script.content(bytes),
            Self::UseContent(Payload::Joined(parts)) => script.content(parts.concat()),
            Self::UseContent(Payload::Secret(name)) => script.secret_content(secrets.get(*name)?),
            Self::UseContent(Payload::WithPassword(text, name)) => {
                script.secret_content(&secrets.ending_in(text, *name)?)
            }
            Self::ManageFile(path, access) => {
                script.call(calls::files::manage_file(path, access.owner, access.octal()))
            }
            Self::WriteFile(path, access) => {
                script.call(calls::files::write_file(path, access.owner, access.octal()))
            }
            Self::EditFile(path, digest) => script.call(calls::files::edit_file(path, digest)),
            Self::KeepEdited(path) => script.call(calls::files::keep_edited(path)),
            Self::RestoreOriginal(path) => script.call(calls::files::restore_original(path)),
            Self::RemoveFile(path) => script.call(calls::files::remove_file(path)),
            Self::CheckSlurmConf => script.call(calls::files::check_slurm_conf()),
            Self::InstallPackages(names) => script.call(calls::packages::install_packages(names)),
            Self::InstallDriver(names) => script.call(calls::packages::install_driver(names)),
            Self::MarkRestart(units) => script.call(calls::batch::mark_restart(units)),
            Self::StartService(unit) => script.call(calls::services::start_service(unit)),
            Self::StopService(unit) => script.call(calls::services::stop_service(unit)),
            Self::EnableService(unit) => script.call(calls::services::enable_service(unit)),
            Self::AllowPeer(address) => script.call(calls::batch::allow_peer(address)),
            Self::ForgetPeer(address) => script.call(calls::batch::forget_peer(address)),
            Self::Mount(Mount { source, path, kind, options, gathers_files }) => {
                let script = match gathers_files {
                    true => script.call(calls::move_homes::move_homes(source, options)),
                    false => script,
                };
                script.call(calls::mounts::mount_share(source, path, kind, options))
            }
            Self::Unmount(path) => script.call(calls::mounts::unmount_share(path)),
            Self::CreatePerson(NewPerson { name, ids: PersonIds { uid, gid, home }, locked }) => {
                script.call(calls::people::create_person(name, uid, gid, home, expiry(*locked)))
            }
            Self::EndSessions(name) => script.call(calls::sessions::end_sessions(name)),
            Self::JoinGroup(Membership { person, group }) => {
                script.call(calls::people::join_group(group, [person]))
            }
            Self::RunHook(calls) | Self::Other(calls) => script.then(calls.clone()),
        })
    }

    pub(super) fn written_file(&self) -> Option<&HostPath> {
        match self {
            Self::ManageFile(path, _) | Self::WriteFile(path, _) | Self::EditFile(path, _) => {
                Some(path)
            }
            _ => None,
        }
    }

    /// Whether systemd must read its units again afterwards. Starting a unit does that by itself.
    pub(super) fn leaves_reload_due(&self) -> bool {
        match self {
            Self::EnableService(_) | Self::StopService(_) | Self::Unmount(_) => true,
            Self::RemoveFile(path) | Self::RestoreOriginal(path) => is_unit_file(path),
            _ => false,
        }
    }

    /// Whether it leads to a reload of systemd, now or later. The scripts of packages do too.
    pub(super) fn reloads_systemd(&self) -> bool {
        match self {
            Self::InstallPackages(_) | Self::InstallDriver(_) | Self::Mount(_) => true,
            Self::ManageFile(path, _) => is_unit_file(path),
            other => other.leaves_reload_due(),
        }
    }
}

fn is_unit_file(path: &HostPath) -> bool {
    path.as_str().starts_with("/etc/systemd/system")
}
