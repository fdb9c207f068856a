//! The kinds of thing that the playbook can want on a host.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use cluster_core::{
    model::{
        change::Action,
        names::{ClusterName, FileSystemUuid, HostPath, PackageName, Unit},
        secret::{SecretName, digest},
    },
    spec::{
        AccountId, AccountName, HookPhase, Mode, Owner, PersonId, ServiceAccount, instance::Disk,
    },
};

use crate::{facts::PersonIds, script::Script};

#[derive(Clone, Debug, PartialEq)]
pub enum Resource {
    Account(Account),
    /// Installed together, and never removed.
    Packages(Vec<PackageName>),
    /// The packages of NVIDIA's driver, while the host lacks it.
    Driver(Vec<PackageName>),
    Directory(Directory),
    File(File),
    Permissions(Permissions),
    TreePermissions(TreePermissions),
    HostNames(HostNames),
    /// ufw lets everything from this address in.
    FirewallPeer(Ipv4Addr),
    Service(Service),
    Format(Format),
    Mount(Mount),
    ShareRoot(ShareRoot),
    Block(Block),
    Person(Person),
    Group(Group),
    Membership(Membership),
    /// Never removed.
    Home(PersonIds),
    /// The directory in which homes are made at a first login. Never removed.
    Homes(HostPath),
    DirectoryEntry(DirectoryEntry),
    Associations(Associations),
    GpuLimit(GpuLimit),
    QosLimit(QosLimit),
    Hooks(Hooks),
    OneTimeTask(OneTimeTask),
}

/// A user and a group of one name. Never removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub name: ServiceAccount,
    /// `None` leaves the choice to the host.
    pub id: Option<AccountId>,
    /// Where its files are, should it be renumbered.
    pub directories: Vec<HostPath>,
    /// What must stop while it is renumbered.
    pub services: Vec<Unit>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Directory {
    pub path: HostPath,
    pub access: Access,
    /// Whether it goes, with all in it, once it is not wanted.
    pub disposable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub path: HostPath,
    pub content: Content,
    pub access: Access,
    /// What must restart when it changes.
    pub restarts: Vec<Unit>,
}

/// The owner and mode of something that a daemon or a package makes, if it is there. Never undone.
#[derive(Clone, Debug, PartialEq)]
pub struct Permissions {
    pub path: HostPath,
    pub access: Access,
}

/// The owner of a path and of all under it, and some bits of their modes. Never undone.
#[derive(Clone, Debug, PartialEq)]
pub struct TreePermissions {
    pub path: HostPath,
    pub owner: &'static str,
    /// As `chmod` adds it, such as `u+rwX`.
    pub needed: &'static str,
    /// Who must not write, such as `go`.
    pub read_only_for: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Text(String),
    /// Slurm must be able to read it before it replaces the old one.
    SlurmConf(String),
    Bytes(Arc<[u8]>),
    Secret(SecretName),
    /// The text, then the password and a line end.
    WithPassword(String, PasswordName),
}

/// The owner is the group too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    pub owner: &'static str,
    pub mode: u32,
}

/// A marked block in /etc/hosts, or in a template of it.
#[derive(Clone, Debug, PartialEq)]
pub struct HostNames {
    pub path: HostPath,
    /// The same for all nodes.
    pub common_lines: Arc<str>,
    pub own_lines: Vec<String>,
    pub own_address: Ipv4Addr,
    /// These must not lead to loopback, or the host would hand that address to its peers.
    pub own_names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub unit: Unit,
    pub state: ServiceState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServiceState {
    /// Now and after a boot, for as long as the host is in the cluster.
    Running,
    /// As `Running`, but it serves the host too, so we never stop it.
    RunningForGood,
    /// Not ours to start or stop. It is told when its files change.
    Reloaded,
    /// It runs at each boot, and not now.
    AtBoot,
    Off,
}

/// ext4 on a blank disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Format {
    pub disk: Disk,
    pub uuid: FileSystemUuid,
}

/// A line in /etc/fstab that is in force.
#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    /// The files that it would hide are copied to it first.
    pub gathers_files: bool,
    pub source: String,
    pub path: HostPath,
    pub kind: &'static str,
    pub options: String,
}

/// A directory of users' data. Never removed, and what is `None` is left as it is.
#[derive(Clone, Debug, PartialEq)]
pub struct ShareRoot {
    pub path: HostPath,
    pub mode: Option<Mode>,
    pub owner: Option<Owner>,
    /// While it is empty and root's, it is opened to everyone.
    pub open_if_new: bool,
    /// The same while it is root's with mode 755, whatever it holds. Then nothing else is set.
    pub open_if_imported: bool,
}

/// Marked lines at the top of a file that is not ours.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub path: HostPath,
    pub lines: Vec<String>,
}

/// A person's local account. Never removed, and renumbered only by `users align`.
#[derive(Clone, Debug, PartialEq)]
pub struct Person {
    pub name: AccountName,
    /// How to make it if there is none. `None` where a directory has it.
    pub new: Option<PersonIds>,
    /// `None` leaves an account's home as it is.
    pub home: Option<HostPath>,
    pub locked: bool,
}

/// One that the host has already keeps its gid. Never removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: AccountName,
    pub gid: PersonId,
    /// Someone in the directory, if there is one. Until it shows them, it shows no group either.
    pub known_person: Option<AccountName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Membership {
    pub person: AccountName,
    pub group: AccountName,
}

/// In our own LDAP server. Its other attributes, such as a password, stay. Never removed.
#[derive(Clone, Debug, PartialEq)]
pub struct DirectoryEntry {
    pub name: String,
    pub classes: &'static [&'static str],
    pub attributes: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Associations {
    pub cluster: ClusterName,
    pub allowed: BTreeSet<AccountName>,
    pub barred: BTreeSet<AccountName>,
}

/// On each of those associations.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuLimit {
    pub cluster: ClusterName,
    pub gpus: Option<u32>,
    /// Those who have another.
    pub own: BTreeMap<AccountName, u32>,
    /// Whether a QOS holds each limit too. An association counts only the jobs of one Slurm account.
    pub has_qos: bool,
}

/// The limit in a partition's QOS.
#[derive(Clone, Debug, PartialEq)]
pub struct QosLimit {
    pub qos: String,
    pub gpus_per_user: Option<u32>,
}

/// All that one node has in one phase, in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Hooks {
    pub phase: HookPhase,
    pub hooks: Vec<Hook>,
    /// Each is `NAME=VALUE`.
    pub environment: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    /// Its fingerprint, and a number that tells equal hooks apart.
    pub id: String,
    pub name: String,
    pub script: Arc<[u8]>,
    pub args: Vec<String>,
    pub timeout: Duration,
    pub every_boot: bool,
}

/// The playbook asks for one only while the facts call for it.
#[derive(Clone, Debug, PartialEq)]
pub struct OneTimeTask {
    /// After an installation, the facts are read again.
    pub action: Action,
    pub description: String,
    pub restarts: Vec<Unit>,
    pub script: Script,
}

impl Hook {
    pub fn fingerprint(phase: HookPhase, script: &[u8], args: &[String]) -> String {
        let args = digest(serde_json::json!(args).to_string());
        format!("{phase}/{}-{}", &digest(script)[..24], &args[..24])
    }

    pub(crate) fn has_same_script(id: &str, other: &str) -> bool {
        id.split('-').next() == other.split('-').next()
    }
}

impl ShareRoot {
    pub fn as_it_is(path: HostPath) -> Self {
        Self { path, mode: None, owner: None, open_if_new: false, open_if_imported: false }
    }
}

impl Access {
    pub const ROOT_FILE: Self = Self { owner: "root", mode: 0o644 };
    pub const ROOT_EXECUTABLE: Self = Self { owner: "root", mode: 0o755 };

    pub(crate) fn octal(self) -> String {
        format!("{:o}", self.mode)
    }
}

/// How the playbook refers to a password that the operator supplies, without holding it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PasswordName(pub &'static str);
