//! The config, once it has been read and found valid.
//!
//! These types serialise in the shape of the config file. That is how the record stores them, so
//! one reader serves both, and the keys that users rely on are the only format to keep.

mod aws;
mod host;
mod layers;
mod read;
mod read_aws;
mod read_hosts;
mod read_storage;
mod reader;
mod settings;
mod storage;
mod yaml;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::read::from_record;
pub use self::{
    aws::{
        AwsNode, AwsSpec, CONTROLLER_NAME, Controller, FileSystemId, Group, GroupName, ImageId,
        InstanceType, KeySource, MachineSpec, PolicyArn, PrefixListId, ProfileName, Region,
        SecurityGroupId, SnapshotId, SshSource, SubnetId, TagKey, TagValue, VolumeId, VpcId, Zone,
    },
    host::{GpuSelector, Gpus, Host, Login, PciAddress, Role},
    layers::Flags,
    read::{Loaded, MAX_CONFIG_BYTES, load},
    settings::Settings,
    storage::{Backing, Days, Ebs, Efs, Mode, NfsLocation, Owner, Share, VolumeType},
};
use crate::{
    names::{ClusterName, HostPath, Jump, PackageName, PartitionName, UserName},
    units::TimeLimit,
};

/// Defines an enum whose values are written as fixed words.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant),+
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::spec::not_one_of(text, &[$($word),+])),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}
use keywords;

fn not_one_of(text: &str, words: &[&str]) -> String {
    let guess = crate::names::closest(text, words.iter().copied());
    let guess = guess.map(|word| format!("; did you mean `{word}`?")).unwrap_or_default();
    format!("`{text}` is not one of {}{guess}", words.join(", "))
}

keywords!(Backend { Ssh = "ssh", Aws = "aws" });
keywords!(#[derive(Default)] Isolation { #[default] Cgroup = "cgroup", None = "none" });
keywords!(
    /// What to do about a host that is not in known_hosts. A changed key is always refused.
    HostKeyChecking { Ask = "ask", AcceptNew = "accept-new", Strict = "strict" }
);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spec {
    pub name: ClusterName,
    /// Has no hosts unless the backend is `ssh`.
    #[serde(skip_serializing_if = "SshSpec::is_unused")]
    pub ssh: SshSpec,
    /// `None` unless the backend is `aws`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aws: Option<AwsSpec>,
    pub partitions: IndexMap<PartitionName, Partition>,
    pub slurm: SlurmSpec,
    pub ids: PinnedIds,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub storage: IndexMap<HostPath, Share>,
    pub packages: Vec<PackageName>,
    #[serde(skip)]
    pub source: Source,
}

/// Where a spec's hosts and settings came from, which decides what the record may add to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    File,
    /// The file's settings with `--hosts`. Recorded hosts stay in the cluster.
    FileAndHostsFlag,
    /// Only `--hosts`. Recorded hosts and settings stay.
    HostsFlag,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SshSpec {
    /// Each admin has their own, so the record leaves it out.
    #[serde(skip)]
    pub connection: Connection,
    pub hosts: Vec<Host>,
}

/// How to log in where a host's own entry does not say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Connection {
    pub user: Option<UserName>,
    pub port: Option<std::num::NonZeroU16>,
    pub identity_file: Option<LocalPath>,
    pub jump: Option<Jump>,
    pub known_hosts: Option<LocalPath>,
    pub host_key_checking: Option<HostKeyChecking>,
}

/// A path on the operator's machine. It may begin with `~/`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LocalPath(PathBuf);

impl LocalPath {
    /// A relative `text` is taken from `base`.
    pub fn new(text: &str, base: &Path) -> Self {
        let path = Path::new(text);
        Self(if path.starts_with("~") { path.to_owned() } else { base.join(path) })
    }

    pub fn resolve(&self) -> PathBuf {
        match (self.0.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.0.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Partition {
    pub default: bool,
    pub max_time: Option<TimeLimit>,
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SlurmSpec {
    pub isolation: Isolation,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PinnedIds {
    pub slurm: Option<AccountId>,
    pub munge: Option<AccountId>,
}

/// A service account's uid, which is its gid too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AccountId(pub(crate) u32);

impl std::str::FromStr for AccountId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(id @ (100..=65_533 | 65_536..=0x7fff_ffff)) => Ok(Self(id)),
            _ => {
                Err(format!("`{text}` is not an id for a service: use a number from 100 to 65533"))
            }
        }
    }
}

impl std::fmt::Display for AccountId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl SshSpec {
    fn is_unused(&self) -> bool {
        self.hosts.is_empty()
    }
}

impl Spec {
    pub fn backend(&self) -> Backend {
        if self.aws.is_some() { Backend::Aws } else { Backend::Ssh }
    }

    /// Adds what `--hosts` leaves unsaid from the spec that the cluster was last given.
    #[must_use]
    pub(crate) fn completed_by(&self, recorded: &Self) -> Self {
        let mut spec = match self.source {
            Source::File => return self.clone(),
            Source::FileAndHostsFlag => self.clone(),
            Source::HostsFlag => Self { source: self.source, aws: None, ..recorded.clone() },
        };
        let mut hosts = recorded.ssh.hosts.clone();
        for named in &self.ssh.hosts {
            let is_controller = |host: &Host| host.roles.contains(&Role::Controller);
            let same = |host: &&mut Host| {
                host.is_same_as(named) || (is_controller(host) && is_controller(named))
            };
            match hosts.iter_mut().find(same) {
                Some(host) if named.only_named => {
                    host.name = host.node_name();
                    host.login = named.login.clone().or(&host.login);
                }
                Some(host) => *host = named.clone(),
                None => hosts.push(named.clone()),
            }
        }
        spec.ssh = SshSpec { connection: self.ssh.connection.clone(), hosts };
        spec
    }
}
