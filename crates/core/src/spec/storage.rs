//! The `storage:` section: directories that every node sees.

use std::{fmt, str::FromStr};

use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use super::{
    Backend, FileSystemId, Host, Lustre, Role, SnapshotId, Spec, VolumeId,
    instance::DATA_DIRECTORY,
    keywords,
    read::{Entry, Node, Reader, Section},
};
use crate::model::{
    finding::{Code, Finding, Level},
    names::{
        DiskSerial, HostName, HostPath, NodeName, PartitionName, checked_text, closest, is_word,
    },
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
    pub mode: Option<Mode>,
    pub owner: Option<Owner>,
    /// Whether root on the other nodes is nobody there, as it is by default.
    pub root_squash: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<super::Quota>,
    /// Where a hybrid cluster mounts it. Empty for everywhere.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<super::Site>,
}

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

/// One instance has device names for that many volumes, besides the controller's own.
const MAX_SHARES: usize = 20;
const HOMES: &str = "/home";
/// A share can't be one of these, lie in one, or hold one.
const SYSTEM_DIRECTORIES: [&str; 16] = [
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/root",
    "/run",
    "/sbin",
    "/sys",
    "/tmp",
    "/usr/bin",
    "/usr/lib",
    "/var",
    DATA_DIRECTORY,
];

/// What a share's keys are checked against.
pub(super) struct Setting {
    pub(super) backend: Backend,
    /// `None` where the file alone does not tell.
    pub(super) nodes: Option<Vec<NodeName>>,
}

pub(super) fn read(
    reader: &mut Reader,
    node: Option<&Node>,
    setting: &Setting,
) -> IndexMap<HostPath, Share> {
    let mut shares = IndexMap::<HostPath, Share>::new();
    let entries = reader.entries(node);
    let most = MAX_SHARES + usize::from(entries.iter().any(|it| it.key == HOMES));
    if let Some(entry) = entries.get(most) {
        reader.invalid(entry.key_node, format!("there can be at most {MAX_SHARES} shares"));
    }
    for entry in entries.iter().take(most) {
        let path = reader.parse_with(Some(entry.key_node), |text| path(text, shares.keys()));
        let share =
            reader.section(Some(entry.value), |reader, keys| share(reader, entry, keys, setting));
        let uses_the_same = |other: &Share| match (&share.backing, &other.backing) {
            (Some(Backing::Disk(a)), Some(Backing::Disk(b))) => {
                a == b && share.server == other.server
            }
            (Some(Backing::Ebs(a)), Some(Backing::Ebs(b))) => a.id.is_some() && a.id == b.id,
            _ => false,
        };
        if let Some((other, _)) = shares.iter().find(|(_, other)| uses_the_same(other)) {
            reader.invalid(entry.key_node, format!("{other} is on this disk already"));
        }
        shares.extend(path.map(|path| (path, share)));
    }
    shares
}

/// Adds /home as a plain directory, unless a share is there or in it. Returns whether it did.
pub(super) fn share_homes(shares: &mut IndexMap<HostPath, Share>) -> bool {
    path(HOMES, shares.keys()).map(|homes| shares.insert(homes, Share::default())).is_ok()
}

pub(super) fn path<'a>(
    text: &str,
    mut taken: impl Iterator<Item = &'a HostPath>,
) -> Result<HostPath, String> {
    let path: HostPath = text.trim_end_matches('/').parse().map_err(|_| {
        format!("`{text}` is not a path such as `/shared`, of letters, digits, `-`, `_` and `.`")
    })?;
    let overlaps = |other: &str| {
        let (one, other) = (std::path::Path::new(path.as_str()), std::path::Path::new(other));
        one.starts_with(other) || other.starts_with(one)
    };
    if SYSTEM_DIRECTORIES.into_iter().any(overlaps) {
        return Err(format!("{path} belongs to each node's own system, and can't be shared"));
    }
    match taken.find(|other| overlaps(other.as_str())) {
        Some(other) => Err(format!("{path} and {other} overlap; one share can't hold another")),
        None => Ok(path),
    }
}

fn share(reader: &mut Reader, entry: &Entry, keys: &mut Section, setting: &Setting) -> Share {
    let mut backings = Vec::new();
    backings.extend(reader.parse(keys.get("disk")).map(Backing::Disk));
    backings.extend(keys.entry("ebs").map(|ebs| Backing::Ebs(self::ebs(reader, ebs))));
    backings.extend(keys.entry("efs").map(|efs| Backing::Efs(self::efs(reader, efs))));
    backings
        .extend(keys.entry("lustre").map(|it| Backing::Lustre(super::lustre::read(reader, it))));
    backings.extend(reader.parse(keys.get("nfs")).map(Backing::Nfs));
    if backings.len() > 1 {
        reader.invalid(
            entry.key_node,
            "a share has only one of `disk`, `ebs`, `efs`, `lustre` and `nfs`",
        );
    }
    let mut share = Share {
        backing: backings.into_iter().next(),
        server: reader.parse(keys.get("server")),
        mode: reader.parse(keys.get("mode")),
        owner: reader.parse(keys.get("owner")),
        root_squash: keys.get("root_squash").map(|node| reader.flag(Some(node))),
        quota: reader.parse(keys.get("quota")),
        sites: reader.list(keys.get("sites")),
    };
    match setting.backend {
        Backend::Hybrid => reader
            .findings
            .extend(super::hybrid::unfit_share(&share).map(|it| it.at(entry.key_node.position))),
        _ => share.sites.clear(),
    }
    let kind = share.kind();
    let meaningless: &[&str] = match (&share.backing, setting.backend) {
        (Some(Backing::Nfs(_)), _) => &["server", "mode", "owner", "root_squash"],
        (Some(Backing::Efs(_) | Backing::Lustre(_)), Backend::Aws) => &["server", "root_squash"],
        // The root disk of any other node goes with its instance.
        (None, Backend::Aws) => &["server"],
        _ => &[],
    };
    for key in meaningless {
        if let Some(node) = keys.get(key) {
            reader.invalid(node, format!("`{key}` does not go with a share of the kind `{kind}`"));
        }
    }
    if let (Some(server), Some(node), Some(nodes)) =
        (&share.server, keys.get("server"), &setting.nodes)
        && !nodes.contains(server)
    {
        let remedy = match closest(server.as_str(), nodes.iter().map(AsRef::as_ref)) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "a host that is listed by its address needs a `name`".into(),
        };
        let finding = Finding::error(Code::InvalidValue, format!("there is no node `{server}`"));
        reader.report(node, finding.remedy(remedy));
    }
    match (&share.backing, setting.backend) {
        (Some(Backing::Disk(_)), Backend::Aws) => {
            reader.invalid(entry.key_node, "on AWS, name a disk with `ebs: { id: vol-... }`");
        }
        (Some(Backing::Ebs(_) | Backing::Efs(_) | Backing::Lustre(_)), Backend::Ssh) => {
            let level = if share.is_borrowed() { Level::Warning } else { Level::Info };
            let message =
                format!("`{kind}` is for AWS, so here {} is a plain directory", entry.key);
            reader.report(entry.key_node, Finding::new(level, Code::PlainDirectory, message));
            share.backing = None;
        }
        _ => {}
    }
    share
}

fn ebs(reader: &mut Reader, entry: &Entry) -> Ebs {
    let reported = reader.findings.len();
    let ebs = reader.section(Some(entry.value), |reader, keys| Ebs {
        id: reader.parse(keys.get("id")),
        snapshot: reader.parse(keys.get("snapshot")),
        size: reader.volume_size(keys.get("size")),
        kind: reader.parse(keys.get("type")),
        iops: reader.parse_as(keys.get("iops"), "a number"),
        throughput: reader.parse_as(keys.get("throughput"), "a number of MiB a second"),
    });
    let kind = ebs.kind.unwrap_or_default();
    let mistake = match &ebs {
        _ if reader.findings.len() > reported => return ebs,
        Ebs { id: Some(id), .. } if ebs != Ebs { id: Some(id.clone()), ..Ebs::default() } => {
            "a volume named by `id` is used as it is, so it takes no other key"
        }
        Ebs { id: None, snapshot: None, size: None, .. } => {
            "`ebs` needs a `size`, a `snapshot` or an `id`"
        }
        Ebs { iops: None, .. } if kind == VolumeType::Io2 => "`io2` needs `iops`",
        Ebs { iops: Some(_), .. } if ![VolumeType::Gp3, VolumeType::Io2].contains(&kind) => {
            "only `gp3` and `io2` take `iops`"
        }
        Ebs { throughput: Some(_), .. } if kind != VolumeType::Gp3 => {
            "only `gp3` takes `throughput`"
        }
        _ => return ebs,
    };
    reader.invalid(entry.key_node, mistake);
    ebs
}

fn efs(reader: &mut Reader, entry: &Entry) -> Efs {
    let efs = reader.section(Some(entry.value), |reader, keys| Efs {
        id: reader.parse(keys.get("id")),
        infrequent_access_after: reader.parse(keys.get("infrequent_access_after")),
    });
    if efs.id.is_some() && efs.infrequent_access_after.is_some() {
        let message = "a file system named by `id` is used as it is, so it takes no other key";
        reader.invalid(entry.key_node, message);
    }
    efs
}
