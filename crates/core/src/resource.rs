//! The kinds of thing that the playbook can want on a host.

use std::net::Ipv4Addr;

use crate::{
    cluster::ServiceAccount,
    names::{FileSystemUuid, HostPath, PackageName, Unit},
    provider::Disk,
    secret::SecretName,
    spec::{AccountId, Mode, Owner},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Resource {
    Account(Account),
    /// Installed together, and never removed.
    Packages(Vec<PackageName>),
    Directory(Directory),
    File(File),
    HostNames(HostNames),
    /// ufw lets everything from this address in.
    FirewallPeer(Ipv4Addr),
    Service(Service),
    Format(Format),
    Mount(Mount),
    ShareRoot(ShareRoot),
}

/// A user and a group of one name. Never removed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Account {
    pub(crate) name: ServiceAccount,
    /// `None` leaves the choice to the host.
    pub(crate) id: Option<AccountId>,
    /// Where its files are, should it be renumbered.
    pub(crate) directories: Vec<HostPath>,
    /// What must stop while it is renumbered.
    pub(crate) services: Vec<Unit>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Directory {
    pub(crate) path: HostPath,
    pub(crate) access: Access,
    /// Whether it goes, with all in it, once it is not wanted.
    pub(crate) disposable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct File {
    pub(crate) path: HostPath,
    pub(crate) content: Content,
    pub(crate) access: Access,
    /// What must restart when it changes.
    pub(crate) restarts: Vec<Unit>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Content {
    Text(String),
    /// Slurm must be able to read it before it replaces the old one.
    SlurmConf(String),
    Secret(SecretName),
}

/// The owner is the group too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Access {
    pub(crate) owner: &'static str,
    pub(crate) mode: u32,
}

/// A marked block in /etc/hosts, or in a template of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HostNames {
    pub(crate) path: HostPath,
    pub(crate) entries: Vec<(Ipv4Addr, Vec<String>)>,
    pub(crate) own_address: Ipv4Addr,
    /// These must not lead to loopback, or the host would hand that address to its peers.
    pub(crate) own_names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Service {
    pub(crate) unit: Unit,
    pub(crate) state: ServiceState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ServiceState {
    /// Now and after a boot, for as long as the host is in the cluster.
    Running,
    /// As `Running`, but it serves the host too, so we never stop it.
    RunningForGood,
    /// Not ours to start or stop. It is told when its files change.
    Reloaded,
    Off,
}

/// ext4 on a blank disk.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Format {
    pub(crate) disk: Disk,
    pub(crate) uuid: FileSystemUuid,
}

/// A line in /etc/fstab that is in force.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mount {
    pub(crate) source: String,
    pub(crate) path: HostPath,
    pub(crate) kind: &'static str,
    pub(crate) options: String,
}

/// A directory of users' data. Never removed, and what is `None` is left as it is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ShareRoot {
    pub(crate) path: HostPath,
    pub(crate) mode: Option<Mode>,
    pub(crate) owner: Option<Owner>,
    /// While it is empty and root's, it is opened to everyone.
    pub(crate) open_if_new: bool,
}

impl ShareRoot {
    pub(crate) fn as_it_is(path: HostPath) -> Self {
        Self { path, mode: None, owner: None, open_if_new: false }
    }
}

impl Access {
    pub(crate) const ROOT_FILE: Self = Self { owner: "root", mode: 0o644 };
    pub(crate) const ROOT_EXECUTABLE: Self = Self { owner: "root", mode: 0o755 };
}
