//! Further slurm.conf keys, as users give them.

use indexmap::IndexMap;
use serde::Serialize;

use super::{
    Isolation,
    read::{Node, Reader, items},
};

/// Keys that the rest of what we write depends on, each with what to use instead.
pub(super) const OWNED_BY_CLUSTER: &[(&str, &str)] = &[
    ("ClusterName", "`name`"),
    ("SlurmctldHost", "`roles`"),
    ("SlurmctldAddr", "a host's `address`"),
    ("ControlMachine", "`roles`"),
    ("ControlAddr", "a host's `address`"),
    ("NodeName", "`ssh.hosts`"),
    ("PartitionName", "`partitions`"),
    ("ProctrackType", "`slurm.isolation`"),
    ("TaskPlugin", "`slurm.isolation`"),
    ("AuthType", ""),
    ("CredType", ""),
    ("Include", ""),
    ("SelectType", ""),
    ("SlurmUser", ""),
    ("SlurmdUser", ""),
    ("SlurmctldPort", ""),
    ("SlurmdPort", ""),
    ("SlurmctldPidFile", ""),
    ("SlurmdPidFile", ""),
    ("SlurmctldLogFile", ""),
    ("SlurmdLogFile", ""),
    ("SlurmdSpoolDir", ""),
    ("StateSaveLocation", ""),
];

pub(super) const OWNED_IF_ELASTIC: &[(&str, &str)] = &[
    ("ResumeProgram", ""),
    ("SuspendProgram", ""),
    ("SuspendTime", "a group's `idle_timeout`"),
    ("SuspendExcNodes", "a group's `min`"),
];

pub(super) const OWNED_IN_PARTITION: &[(&str, &str)] = &[
    ("PartitionName", "the partition's key"),
    ("Nodes", "a host's `partitions`"),
    ("Default", "`default`"),
    ("MaxTime", "`max_time`"),
];

/// The user's own options for Slurm. Keys are letters and digits, and differ in more than letter
/// case. Values are one line.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Settings(IndexMap<String, String>);

impl Settings {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The value of `key`, in any letter case, as Slurm reads it.
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
    }

    pub(super) fn insert(
        &mut self,
        key: &str,
        value: String,
        owned: &[(&str, &str)],
    ) -> Result<(), String> {
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Err(format!(
                "`{key}` is not a Slurm option; an example is `OverTimeLimit: 10`"
            ));
        }
        match owned.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
            Some((name, "")) => {
                return Err(format!("`{name}` can't be set: `cluster` depends on it"));
            }
            Some((name, other)) => return Err(format!("`{name}` can't be set here; use {other}")),
            None => {}
        }
        if self.get(key).is_some() {
            return Err(format!("`{key}` is set twice; Slurm ignores letter case"));
        }
        if value.is_empty() || value.contains(|c: char| c.is_control() || c == '"' || c == '\\') {
            return Err(format!("`{key}` needs a value of one line, with no `\"` or `\\` in it"));
        }
        self.0.insert(key.to_owned(), value);
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SlurmSpec {
    pub isolation: Isolation,
    /// Further lines for slurm.conf.
    pub settings: Settings,
}

pub(super) fn read(reader: &mut Reader, node: Option<&Node>, owned: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    for entry in reader.entries(node) {
        let parts = items(Some(entry.value)).iter().map(|item| reader.text(item));
        let Some(parts) = parts.collect::<Option<Vec<_>>>() else { continue };
        if let Err(message) = settings.insert(entry.key, parts.join(","), owned) {
            reader.invalid(entry.key_node, message);
        }
    }
    settings
}
