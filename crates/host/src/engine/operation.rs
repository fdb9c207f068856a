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
            Self::ManageFile(path, access) => script.call("manage_file", with_access(path, access)),
            Self::WriteFile(path, access) => script.call("write_file", with_access(path, access)),
            Self::EditFile(path, digest) => script.call("edit_file", [path.as_str(), digest]),
            Self::KeepOriginal(path) => script.call("keep_original", [path]),
            Self::KeepEdited(path) => script.call("keep_edited", [path]),
            Self::RestoreOriginal(path) => script.call("restore_original", [path]),
            Self::RemoveFile(path) => script.call("remove_file", [path]),
            Self::RequireSafePlace(path) => script.call("require_safe_place", [path]),
            Self::CheckSlurmConf => script.run("check_slurm_conf"),
            Self::MakeDirectory(path, access) => {
                script.call("make_directory", with_access(path, access))
            }
            Self::RemoveDirectory(path) => script.call("remove_directory", [path]),
            Self::SetAccess(path, access) => script.call("set_access", with_access(path, access)),
            Self::SetTreeAccess(tree) => script.call("set_tree_access", tree.arguments()),
            Self::InstallPackages(names) => script.call("install_packages", names),
            Self::InstallDriver(names) => script.call("install_driver", names),
            Self::EnsureAccount(Account { name, id, directories, .. }) => {
                let (id, directories) = (join(id, ""), directories.iter().map(HostPath::as_str));
                script.call("ensure_account", [name.name(), &id].into_iter().chain(directories))
            }
            Self::MarkRestart(units) => script.call("mark_restart", units),
            Self::PauseServices(units) => script.call("pause_services", units),
            Self::StartService(unit) => script.call("start_service", [unit]),
            Self::StopService(unit) => script.call("stop_service", [unit]),
            Self::EnableService(unit) => script.call("enable_service", [unit]),
            Self::ReloadService(unit) => script.call("reload_service", [unit]),
            Self::AllowPeer(address) => script.call("allow_peer", [address.to_string()]),
            Self::ForgetPeer(address) => script.call("forget_peer", [address.to_string()]),
            Self::FormatDisk(Format { disk, uuid }) => script
                .call("format_disk", [disk.serial.as_str(), &disk.new.to_string(), uuid.as_str()]),
            Self::Mount(Mount { source, path, kind, options, gathers_files }) => {
                let script = match gathers_files {
                    true => script.call("move_homes", [source, options]),
                    false => script,
                };
                script.call("mount_share", [source, path.as_str(), kind, options])
            }
            Self::Unmount(path) => script.call("unmount_share", [path]),
            Self::UnmountIfRemote(path) => script.call("unmount_if_remote", [path]),
            Self::SetShareRoot(ShareRoot { path, open_if_imported: true, .. }) => {
                script.call("open_imported_directory", [path.as_str(), OPEN_MODE])
            }
            Self::SetShareRoot(ShareRoot { path, mode, owner, open_if_new, .. }) => {
                let usual = if *open_if_new { OPEN_MODE } else { "" };
                script.call(
                    "set_share_root",
                    [path.as_str(), &join(mode, ""), &join(owner, ""), usual],
                )
            }
            Self::CreateDatabase(path) => script.call("create_database", [path]),
            Self::MakeBackupKey => script.run("make_backup_key"),
            Self::MakeLinkKey(address) => script.call("make_link_key", [address.to_string()]),
            Self::CreateBackupAccount => script.run("create_backup_account"),
            Self::CreatePerson(person) => script.call("create_person", person.fields()),
            Self::SetLocked(name, locked) => {
                script.call("set_expiry", [name.as_str(), expiry(*locked)])
            }
            Self::EndSessions(name) => script.call("end_sessions", [name]),
            Self::SetHome(name, home) => script.call("set_home", [name.as_str(), home.as_str()]),
            Self::AwaitDirectory(name) => script.call("await_directory", [name]),
            Self::CreateGroup(name, gid) => {
                script.call("create_group", [name.as_str(), &gid.to_string()])
            }
            Self::JoinGroup(Membership { person, group }) => {
                script.call("join_group", [group, person])
            }
            Self::LeaveGroup(Membership { person, group }) => {
                script.call("leave_group", [person, group])
            }
            Self::MakeHome(PersonIds { uid, gid, home }) => {
                script.call("make_home", [home.to_string(), uid.to_string(), gid.to_string()])
            }
            Self::MakeHomes(path) => script.call("make_homes", [path]),
            Self::PutEntry { add, modify } => script.call("put_entry", [add, modify]),
            Self::SetAssociations { cluster, allow, bar } => script.call(
                "set_associations",
                [cluster.as_str(), ACCOUNT, &join(allow, ","), &join(bar, ",")],
            ),
            Self::SetGpuLimit { cluster, person, gpus, qos } => {
                let count = gpus.map_or(-1, i64::from).to_string();
                let (person, qos) = (join(person, ""), join(qos, ""));
                script.call("set_gpu_limit", [cluster.as_str(), ACCOUNT, &count, &person, &qos])
            }
            Self::SetQosLimit(QosLimit { qos, gpus_per_user }) => script
                .call("set_qos_limit", [qos, &gpus_per_user.map_or(-1, i64::from).to_string()]),
            Self::Renumber(Move { kind, name, from, to }) => script
                .call("renumber", [kind.noun(), name.as_str(), &from.to_string(), &to.to_string()]),
            Self::ForgetHooks(ids) => script.call("forget_hooks", ids),
            Self::RunHook { hook, environment } => script
                .call("use_hook_environment", environment)
                .content(&hook.script)
                .call("store_hook", [&hook.id, &hook.name])
                .call("run_hook", hook.arguments()),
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

fn with_access(path: &HostPath, Access { owner, mode }: &Access) -> [String; 3] {
    [path.to_string(), (*owner).to_owned(), format!("{mode:o}")]
}
