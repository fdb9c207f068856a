//! The `partitions:` section.

use indexmap::IndexMap;
use serde::Serialize;

use super::{
    Settings, accounting, preemption,
    read::{Node, Reader},
    settings::{self, OWNED_IN_PARTITION},
};
use crate::model::{names::PartitionName, units::TimeLimit};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Partition {
    pub default: bool,
    pub max_time: Option<TimeLimit>,
    /// The most GPUs that one person's jobs may hold here at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus_per_user: Option<u32>,
    /// The partitions whose jobs go back to the queue when one of this partition needs their place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preempts: Vec<PartitionName>,
    /// Further keys for the partition's line in slurm.conf.
    pub settings: Settings,
}

pub(super) fn read(
    reader: &mut Reader,
    node: Option<&Node>,
    has_accounting: bool,
) -> IndexMap<PartitionName, Partition> {
    let mut partitions = IndexMap::<PartitionName, Partition>::new();
    let entries = reader.entries(node);
    for entry in &entries {
        let name = reader.parse(Some(entry.key_node));
        let partition = reader.section(Some(entry.value), |reader, keys| Partition {
            default: reader.flag(keys.get("default")),
            max_time: reader.parse(keys.get("max_time")),
            gpus_per_user: accounting::gpu_limit(reader, keys.get("gpus_per_user"), has_accounting),
            preempts: reader.list(keys.get("preempts")),
            settings: settings::read(reader, keys.get("settings"), OWNED_IN_PARTITION),
        });
        if partition.default
            && let Some((other, _)) = partitions.iter().find(|(_, other)| other.default)
        {
            reader.invalid(entry.key_node, format!("`{other}` is the default partition already"));
        }
        if partition.gpus_per_user.is_some() && partition.settings.get("QOS").is_some() {
            reader.invalid(
                entry.key_node,
                "`gpus_per_user` uses a Slurm QOS, and a partition can have only one QOS",
            );
        }
        partitions.extend(name.map(|name| (name, partition)));
    }
    for entry in &entries {
        if let Some(mistake) =
            entry.key.parse().ok().and_then(|name| preemption::mistake(&partitions, &name))
        {
            reader.invalid(entry.key_node, mistake);
        }
    }
    partitions
}
