//! The operations that steps are made of, and the shell function behind each.

use std::{net::Ipv4Addr, sync::Arc};

use cluster_core::{
    model::{
        finding::Result,
        names::{ClusterName, HostPath, PackageName, Unit, join},
        secret::SecretName,
    },
    spec::{AccountName, PersonId},
};

use super::secrets::Secrets;
use crate::{
    calls,
    facts::{Move, PersonIds},
    names::ACCOUNT,
    resource::{
        Access, Account, Format, Hook, Membership, Mount, PasswordName, QosLimit, ShareRoot,
        TreePermissions,
    },
    script::Script,
};

/// The day on which an account that we locked has expired.
pub(super) const LOCKED: &str = "1";
/// The mode of a new share: anyone may make files there, and remove only their own.
const OPEN_MODE: &str = "1777";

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
    KeepOriginal(HostPath),
    KeepEdited(HostPath),
    RestoreOriginal(HostPath),
    RemoveFile(HostPath),
    RequireSafePlace(HostPath),
    CheckSlurmConf,
    MakeDirectory(HostPath, Access),
    RemoveDirectory(HostPath),
    SetAccess(HostPath, Access),
    SetTreeAccess(TreePermissions),
    InstallPackages(Vec<PackageName>),
    InstallDriver(Vec<PackageName>),
    EnsureAccount(Account),
    MarkRestart(Vec<Unit>),
    PauseServices(Vec<Unit>),
    StartService(Unit),
    StopService(Unit),
    EnableService(Unit),
    ReloadService(Unit),
    AllowPeer(Ipv4Addr),
    ForgetPeer(Ipv4Addr),
    FormatDisk(Format),
    Mount(Mount),
    Unmount(HostPath),
    UnmountIfRemote(HostPath),
    SetShareRoot(ShareRoot),
    CreateDatabase(HostPath),
    MakeBackupKey,
    MakeLinkKey(std::net::Ipv4Addr),
    CreateBackupAccount,
    CreatePerson(NewPerson),
    SetLocked(AccountName, bool),
    EndSessions(AccountName),
    SetHome(AccountName, HostPath),
    /// Waits until the directory service shows this person.
    AwaitDirectory(AccountName),
    CreateGroup(AccountName, PersonId),
    JoinGroup(Membership),
    LeaveGroup(Membership),
    MakeHome(PersonIds),
    MakeHomes(HostPath),
    /// Adds an LDAP entry with the first LDIF, or changes it with the second.
    PutEntry {
        add: String,
        modify: String,
    },
    SetAssociations {
        cluster: ClusterName,
        allow: Vec<AccountName>,
        bar: Vec<AccountName>,
    },
    /// With no person, for everyone.
    SetGpuLimit {
        cluster: ClusterName,
        person: Option<AccountName>,
        gpus: Option<u32>,
        /// The QOS that holds it too, and that their jobs are moved to.
        qos: Option<String>,
    },
    SetQosLimit(QosLimit),
    Renumber(Move),
    ForgetHooks(Vec<String>),
    RunHook {
        hook: Hook,
        environment: Vec<String>,
    },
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

fn expiry(is_locked: bool) -> &'static str {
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

impl Operation {
    /// Adds the call of its function in `shell/` to `script`.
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
            Self::EditFile(path, digest) => script.call(calls::files::edit_file(&path, digest)),
            Self::KeepOriginal(path) => script.call(calls::files::keep_original(path)),
            Self::KeepEdited(path) => script.call(calls::files::keep_edited(path)),
            Self::RestoreOriginal(path) => script.call(calls::files::restore_original(path)),
            Self::RemoveFile(path) => script.call(calls::files::remove_file(path)),
            Self::RequireSafePlace(path) => script.call(calls::files::require_safe_place(path)),
            Self::CheckSlurmConf => script.call(calls::files::check_slurm_conf()),
            Self::MakeDirectory(path, access) => {
                script.call(calls::files::make_directory(path, access.owner, access.octal()))
            }
            Self::RemoveDirectory(path) => script.call(calls::files::remove_directory(path)),
            Self::SetAccess(path, access) => {
                script.call(calls::files::set_access(path, access.owner, access.octal()))
            }
            Self::SetTreeAccess(tree) => script.call(calls::files::set_tree_access(
                &tree.path,
                tree.owner,
                tree.needed,
                tree.read_only_for,
            )),
            Self::InstallPackages(names) => script.call(calls::packages::install_packages(names)),
            Self::InstallDriver(names) => script.call(calls::packages::install_driver(names)),
            Self::EnsureAccount(Account { name, id, directories, .. }) => {
                let (id, directories) = (join(id, ""), directories.iter().map(HostPath::as_str));
                script.call(calls::accounts::ensure_account(name.name(), &id, directories))
            }
            Self::MarkRestart(units) => script.call(calls::batch::mark_restart(units)),
            Self::PauseServices(units) => script.call(calls::services::pause_services(units)),
            Self::StartService(unit) => script.call(calls::services::start_service(unit)),
            Self::StopService(unit) => script.call(calls::services::stop_service(unit)),
            Self::EnableService(unit) => script.call(calls::services::enable_service(unit)),
            Self::ReloadService(unit) => script.call(calls::services::reload_service(unit)),
            Self::AllowPeer(address) => script.call(calls::batch::allow_peer(&address)),
            Self::ForgetPeer(address) => script.call(calls::batch::forget_peer(&address)),
            Self::FormatDisk(Format { disk, uuid }) => {
                script.call(calls::mounts::format_disk(&disk.serial, &disk.new, &uuid))
            }
            Self::Mount(Mount { source, path, kind, options, gathers_files }) => {
                let script = match gathers_files {
                    true => script.call(calls::move_homes::move_homes(source, options)),
                    false => script,
                };
                script.call(calls::mounts::mount_share(source, &path, kind, options))
            }
            Self::Unmount(path) => script.call(calls::mounts::unmount_share(path)),
            Self::UnmountIfRemote(path) => script.call(calls::mounts::unmount_if_remote(path)),
            Self::SetShareRoot(ShareRoot { path, open_if_imported: true, .. }) => {
                script.call(calls::mounts::open_imported_directory(&path, OPEN_MODE))
            }
            Self::SetShareRoot(ShareRoot { path, mode, owner, open_if_new, .. }) => {
                let usual = if *open_if_new { OPEN_MODE } else { "" };
                script.call(calls::mounts::set_share_root(
                    &path,
                    join(mode, ""),
                    join(owner, ""),
                    usual,
                ))
            }
            Self::CreateDatabase(path) => script.call(calls::people::create_database(path)),
            Self::MakeBackupKey => script.call(calls::backup_accounts::make_backup_key()),
            Self::MakeLinkKey(address) => script.call(calls::link_checks::make_link_key(&address)),
            Self::CreateBackupAccount => {
                script.call(calls::backup_accounts::create_backup_account())
            }
            Self::CreatePerson(NewPerson { name, ids: PersonIds { uid, gid, home }, locked }) => {
                script.call(calls::people::create_person(name, uid, gid, home, expiry(*locked)))
            }
            Self::SetLocked(name, locked) => {
                script.call(calls::people::set_expiry(&name, expiry(*locked)))
            }
            Self::EndSessions(name) => script.call(calls::sessions::end_sessions(name)),
            Self::SetHome(name, home) => script.call(calls::people::set_home(&name, &home)),
            Self::AwaitDirectory(name) => script.call(calls::people::await_directory(name)),
            Self::CreateGroup(name, gid) => script.call(calls::people::create_group(&name, &gid)),
            Self::JoinGroup(Membership { person, group }) => {
                script.call(calls::people::join_group(group, [person]))
            }
            Self::LeaveGroup(Membership { person, group }) => {
                script.call(calls::people::leave_group(person, group))
            }
            Self::MakeHome(PersonIds { uid, gid, home }) => {
                script.call(calls::people::make_home(&home, &uid, &gid))
            }
            Self::MakeHomes(path) => script.call(calls::people::make_homes(path)),
            Self::PutEntry { add, modify } => script.call(calls::people::put_entry(add, modify)),
            Self::SetAssociations { cluster, allow, bar } => {
                script.call(calls::people::set_associations(
                    &cluster,
                    ACCOUNT,
                    join(allow, ","),
                    join(bar, ","),
                ))
            }
            Self::SetGpuLimit { cluster, person, gpus, qos } => {
                let count = gpus.map_or(-1, i64::from).to_string();
                let (person, qos) = (join(person, ""), join(qos, ""));
                script.call(calls::people::set_gpu_limit(&cluster, ACCOUNT, &count, &person, &qos))
            }
            Self::SetQosLimit(QosLimit { qos, gpus_per_user }) => {
                script.call(calls::people::set_qos_limit(qos, gpus_per_user.map_or(-1, i64::from)))
            }
            Self::Renumber(Move { kind, name, from, to }) => {
                script.call(calls::renumber::renumber(kind.noun(), &name, &from, &to))
            }
            Self::ForgetHooks(ids) => script.call(calls::hooks::forget_hooks(ids)),
            Self::RunHook { hook, environment } => script
                .call(calls::hooks::use_hook_environment(environment))
                .content(&hook.script)
                .call(calls::hooks::store_hook(&hook.id, &hook.name))
                .call(calls::hooks::run_hook(&hook.id, hook.timeout.as_secs(), &hook.args)),
        })
    }

    /// The file that it writes, if any.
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
