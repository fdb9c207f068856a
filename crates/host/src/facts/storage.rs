//! A host's disks, and the places where shares go.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::{
    model::names::{FileSystemUuid, HostPath, SshKey},
    sites::provider::ADMIN_KEYS_DIRECTORY,
    spec::{Backing, Host, Share, Spec, instance::Disk},
};

use crate::{calls, remote::Answer, script::Script};

const FILE_SYSTEMS: [&str; 4] = ["ext4", "ext3", "xfs", "btrfs"];

#[derive(Default)]
pub struct Questions {
    places: Vec<HostPath>,
    disks: BTreeMap<HostPath, Disk>,
    admin: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub places: BTreeMap<HostPath, Place>,
    pub disks: BTreeMap<HostPath, (Disk, Contents)>,
    /// Where sshd looks for keys, apart from our own files.
    /// `None` if sshd did not say.
    pub key_files: Option<Vec<String>>,
    pub admin_keys: BTreeSet<SshKey>,
    /// As /proc/self/mounts lists them.
    mounts: String,
}

#[derive(Clone, Debug, Default)]
pub struct Place {
    pub holds_homes: bool,
    /// It is not mounted yet, and the node runs a job.
    pub is_in_use: bool,
    /// The root of a file system is mounted there.
    pub is_whole_file_system: bool,
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    OtherMount,
    NoDirectory,
    File(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    Missing,
    Blank,
    FileSystem {
        uuid: FileSystemUuid,
        kind: &'static str,
    },
    /// Why it can't be used, as in "has a partition table".
    Unusable(String),
}

impl Questions {
    pub fn new(spec: &Spec, host: &Host) -> Self {
        let disk = |(path, share): (&HostPath, &Share)| {
            let disk = match &share.backing {
                Some(Backing::Disk(serial)) => Disk::new(serial.clone(), false),
                _ => host.instance.as_ref()?.disks.get(path)?.clone(),
            };
            share.is_served_by(host).then(|| (path.clone(), disk))
        };
        let admin = host.instance.as_ref().and(host.login.user.as_ref());
        Self {
            places: spec.storage.keys().cloned().collect(),
            disks: spec.storage.iter().filter_map(disk).collect(),
            admin: admin.map(ToString::to_string),
        }
    }

    pub(super) fn ask(&self, mut script: Script) -> Script {
        for disk in self.disks.values() {
            script = script.call(calls::probe_storage::probe_disk(&disk.serial));
        }
        for path in &self.places {
            script = script.call(calls::probe_storage::probe_mount_point(path));
        }
        script.call(calls::probe_storage::probe_admin_keys(
            ADMIN_KEYS_DIRECTORY,
            self.admin.as_deref(),
        ))
    }
}

impl Storage {
    pub(super) fn parse(answer: &Answer, questions: &Questions) -> Self {
        let place =
            |path: &HostPath| (path.clone(), Place::parse(answer.text(&format!("place {path}"))));
        let disk = |(path, disk): (&HostPath, &Disk)| {
            let contents = Contents::parse(answer.text(&format!("disk {}", disk.serial)), disk.new);
            (path.clone(), (disk.clone(), contents))
        };
        let key_files = answer.text("key-files").split_whitespace();
        let key_files =
            key_files.filter(|file| !file.starts_with(ADMIN_KEYS_DIRECTORY) && *file != "none");
        let keys = answer.text("admin-keys").lines();
        Self {
            places: questions.places.iter().map(place).collect(),
            disks: questions.disks.iter().map(disk).collect(),
            key_files: (!answer.text("key-files").is_empty())
                .then(|| key_files.map(str::to_owned).collect()),
            admin_keys: keys.filter_map(|line| SshKey::from_line(line).ok()).collect(),
            mounts: answer.text("mounts").to_owned(),
        }
    }

    /// The mount point, the type and the options of the file system that `path` is on.
    pub fn mount_of(&self, path: &str) -> Option<(&str, &str, &str)> {
        let mounts = self.mounts.lines().filter_map(|line| {
            let [_, place, kind, options, ..] = Vec::from_iter(line.split(' '))[..] else {
                return None;
            };
            std::path::Path::new(path).starts_with(place).then_some((place, kind, options))
        });
        mounts.max_by_key(|(place, ..)| place.len())
    }

    /// The type and the options of that file system, or of the share's disk that is yet to be mounted there.
    pub fn file_system_of(&self, path: &str) -> Option<(&str, &str)> {
        let (place, kind, options) = self.mount_of(path)?;
        let disk = self.disks.iter().find(|(it, _)| it.as_str() == path && place != path);
        Some(match disk.map(|(_, (_, contents))| contents) {
            Some(Contents::FileSystem { kind, .. }) => (kind, ""),
            Some(_) => ("ext4", ""),
            None => (kind, options),
        })
    }
}

impl Place {
    fn parse(text: &str) -> Self {
        let obstacle = text.lines().find_map(|line| match line {
            "taken" => Some(Obstacle::OtherMount),
            "no-directory" => Some(Obstacle::NoDirectory),
            _ => Some(Obstacle::File(line.strip_prefix("file ")?.to_owned())),
        });
        let has = |word| text.lines().any(|it| it == word);
        Self {
            holds_homes: text.lines().next() == Some("homes"),
            is_in_use: has("in-use"),
            is_whole_file_system: has("whole-file-system"),
            obstacle,
        }
    }
}

impl Contents {
    fn parse(text: &str, new: bool) -> Self {
        let all = |key: &'static str| {
            text.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
        };
        let one = |key| all(key).next();
        let known = FILE_SYSTEMS.into_iter().find(|kind| Some(*kind) == one("TYPE"));
        let why = match (one("STATUS"), known, one("UUID").and_then(|uuid| uuid.parse().ok())) {
            (None, ..) => return Self::Missing,
            _ if all("DEVICE").count() > 1 => "is not the only one with that serial".into(),
            (Some("2"), ..) if new || one("ZEROS").is_some() => return Self::Blank,
            _ if one("PTTYPE").is_some() => "has a partition table".into(),
            _ if all("HOLDER").count() > 1 => "has the same UUID as another disk here".into(),
            (Some("0"), Some(kind), Some(uuid)) => return Self::FileSystem { uuid, kind },
            _ => format!("holds {}", one("TYPE").unwrap_or("data of an unknown kind")),
        };
        Self::Unusable(why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_disk_with_nothing_on_it_is_blank() {
        let contents = |lines: &str, new| {
            format!(
                "{:?}",
                Contents::parse(&format!("DEVICE=/dev/a\n{}", lines.replace(' ', "\n")), new)
            )
        };
        assert_eq!(contents("STATUS=2 ZEROS=yes", false), "Blank");
        assert_eq!(contents("STATUS=2", true), "Blank");
        for (lines, why) in [
            ("STATUS=2", "unknown kind"),
            ("STATUS=8 ZEROS=yes", "unknown kind"),
            ("PTTYPE=gpt STATUS=0", "partition table"),
            ("TYPE=linux_raid_member UUID=ab-12 STATUS=0 ZEROS=yes", "holds linux_raid_member"),
            ("DEVICE=/dev/b STATUS=2 ZEROS=yes", "not the only one"),
            ("TYPE=xfs UUID=ab-12 STATUS=0 HOLDER=/dev/a HOLDER=/dev/b", "same UUID"),
            ("TYPE=xfs UUID=ab-12 STATUS=0 HOLDER=/dev/a", "FileSystem"),
        ] {
            assert!(contents(lines, false).contains(why), "{lines}");
        }
        assert!(contents("TYPE=ext4 UUID=ab-12 STATUS=0", true).starts_with("FileSystem"));
        assert_eq!(Contents::parse("", true), Contents::Missing);
    }
}
