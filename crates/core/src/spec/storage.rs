//! The `storage:` section: directories that every node sees.

use std::{fmt, str::FromStr};

use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use super::{FileSystemId, Host, Lustre, Role, SnapshotId, Spec, VolumeId, keywords};
use crate::model::{
    names::{DiskSerial, HostName, HostPath, NodeName, PartitionName, checked_text, is_word},
    units::Size,
};

keywords!(
    #[derive(Default)]
    VolumeType { #[default] Gp3 = "gp3", Gp2 = "gp2", Io2 = "io2", St1 = "st1", Sc1 = "sc1" }
);

checked_text!(Owner, "an owner: write `user` or `user:group`, as names or numbers", |text| {
    text.splitn(2, ':').all(|part| is_word(part.trim_start_matches('_'), 64, "-_."))
});
checked_text!(NfsLocation, "an NFS export such as `nas.example.org:/export/data`", |text| {
    text.split_once(":/").is_some_and(|(host, path)| {
        is_word(host, 253, "-_.")
            && host.parse::<HostName>().is_ok()
            && path.len() < 1024
            && path.chars().all(|c| c.is_alphanumeric() || "/-_.+@=:".contains(c))
    })
});

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Share {
    /// What is behind it. `None` for a plain directory.
    #[serde(flatten)]
    pub backing: Option<Backing>,
    /// The node that exports it, if that is not the controller.
    pub server: Option<NodeName>,
    /// The permissions of its top directory.
    pub mode: Option<Mode>,
    /// The owner of its top directory.
    pub owner: Option<Owner>,
    /// Whether root on the other nodes is nobody there, as it is by default.
    pub root_squash: Option<bool>,
    /// Where a hybrid cluster mounts it. Empty for everywhere.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<super::Site>,
}

/// What holds the files of a share.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Backing {
    Disk(DiskSerial),
    Ebs(Ebs),
    Efs(Efs),
    /// An NFS server outside the cluster.
    Nfs(NfsLocation),
    Lustre(Lustre),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Ebs {
    /// A volume that is only borrowed. Then nothing else is set.
    pub id: Option<VolumeId>,
    pub snapshot: Option<SnapshotId>,
    pub size: Option<Size>,
    #[serde(rename = "type")]
    pub kind: Option<VolumeType>,
    pub iops: Option<u32>,
    /// Its throughput, in MiB a second.
    pub throughput: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Efs {
    /// A file system that is only borrowed. Then nothing else is set.
    pub id: Option<FileSystemId>,
    /// How long a file is unused before it moves to cheaper storage.
    pub infrequent_access_after: Option<Days>,
}

/// One of the periods that EFS knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Days(u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl Share {
    /// Whether what it holds was there before the cluster.
    pub fn is_borrowed(&self) -> bool {
        match &self.backing {
            None | Some(Backing::Disk(_)) => false,
            Some(Backing::Ebs(ebs)) => ebs.id.is_some(),
            Some(Backing::Efs(efs)) => efs.id.is_some(),
            Some(Backing::Lustre(lustre)) => lustre.id.is_some(),
            Some(Backing::Nfs(_)) => true,
        }
    }

    /// The key that says what is behind it.
    pub fn kind(&self) -> &'static str {
        match self.backing {
            None => "directory",
            Some(Backing::Disk(_)) => "disk",
            Some(Backing::Ebs(_)) => "ebs",
            Some(Backing::Efs(_)) => "efs",
            Some(Backing::Nfs(_)) => "nfs",
            Some(Backing::Lustre(_)) => "lustre",
        }
    }

    /// Whether it is a file system that a cloud runs, which grows as it is filled.
    pub fn is_managed(&self) -> bool {
        matches!(self.backing, Some(Backing::Efs(_)))
    }

    pub fn lustre(&self) -> Option<&Lustre> {
        match &self.backing {
            Some(Backing::Lustre(lustre)) => Some(lustre),
            _ => None,
        }
    }

    /// Whether it is on a disk that a cloud attaches to its server.
    pub fn is_on_volume(&self) -> bool {
        matches!(self.backing, Some(Backing::Ebs(_)))
    }

    /// Whether one of the cluster's nodes exports it.
    pub fn is_served(&self) -> bool {
        !matches!(self.backing, Some(Backing::Efs(_) | Backing::Nfs(_) | Backing::Lustre(_)))
    }

    pub fn is_served_by(&self, host: &Host) -> bool {
        self.is_served()
            && match &self.server {
                Some(server) => host.node_name().as_ref() == Some(server),
                None => host.roles.contains(&Role::Controller),
            }
    }
}

impl Spec {
    /// `None` for a cluster with no cloud.
    pub fn cloud_region(&self) -> Option<&super::Region> {
        self.aws.as_ref().map(|it| &it.region)
    }

    /// Each partition with a cloud's nodes, and the shares and the scratch directory that all of those have.
    pub fn lasting_paths(&self) -> Vec<(&PartitionName, Vec<&HostPath>)> {
        let shares = self.storage.iter().filter(|(_, it)| !self.is_hybrid() || it.reaches_cloud());
        let shares = shares.map(|(path, _)| path);
        let mut scratch = IndexMap::<_, Option<&HostPath>>::new();
        let groups = self.aws.iter().flat_map(|aws| aws.groups.values());
        for group in groups.filter(|it| it.roles.contains(&Role::Compute)) {
            for partition in &group.partitions {
                let known = scratch.entry(partition).or_insert(group.scratch.as_ref());
                *known = known.filter(|it| Some(*it) == group.scratch.as_ref());
            }
        }
        scratch.into_iter().map(|(name, own)| (name, shares.clone().chain(own).collect())).collect()
    }

    /// Whether a node's own files under `path` move to the share, which would otherwise hide them.
    pub fn gathers_files(&self, path: &HostPath) -> bool {
        let is_plain = self.storage.get(path).is_some_and(|it| it.backing.is_none());
        self.aws.is_some() && !self.is_hybrid() && path.as_str() == "/home" && is_plain
    }
}

impl Days {
    pub fn count(self) -> u16 {
        self.0
    }
}

impl FromStr for Days {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = humantime::parse_duration(text).ok().map(|period| period.as_secs());
        let mut known = [1, 7, 14, 30, 60, 90, 180, 270, 365].into_iter();
        known.find(|days| seconds == Some(u64::from(*days) * 86_400)).map(Self).ok_or_else(|| {
            format!("`{text}` is not one of 1d, 7d, 14d, 30d, 60d, 90d, 180d, 270d and 365d")
        })
    }
}

impl Serialize for Days {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}d", self.0))
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match u32::from_str_radix(text, 8) {
            Ok(mode @ 0o400..=0o7777) => Ok(Self(mode)),
            _ => Err(format!("`{text}` is not a mode such as `755` or `1777`")),
        }
    }
}

/// As `stat` prints it.
impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:o}", self.0)
    }
}

impl Serialize for Mode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
