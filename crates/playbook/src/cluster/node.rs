//! One node, as the other nodes and the record know it.

use std::{
    collections::BTreeSet,
    net::Ipv4Addr,
    ops::{Not, Range},
};

use cluster_core::{
    model::{
        identity::Identity,
        names::{
            Feature, GpuType, GpuUuid, LinkKey, MachineId, NodeName, PartitionName, ShortHostName,
        },
        slurm_version::Version,
        units::Size,
    },
    spec::{GroupName, Login, PciAddress, Role, Zone},
};
use cluster_host::facts::{Cpus, Sshd};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// All that other hosts need to know of a node. The record keeps it for when the node is off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub login: Login,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineId>,
    /// `None` for a cloud's machine, and for one that no run has reached since format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// For an admin who goes through the controller. `None` as for `identity`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sshd: Option<Sshd>,
    pub roles: BTreeSet<Role>,
    pub hostname: ShortHostName,
    pub address: Ipv4Addr,
    /// Its packets to other nodes can come from these too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_addresses: Vec<Ipv4Addr>,
    /// The public half of its WireGuard key, if it is in the lab of a hybrid cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_key: Option<LinkKey>,
    pub slurm: Version,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_pmix: bool,
    /// False for one that no run has reached since format 1.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_task_prolog: bool,
    pub cpus: Cpus,
    /// `cpus` counts efficiency cores, which Slurm must be told to use.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub efficiency_cores: bool,
    pub memory: Size,
    pub reserved_memory: Size,
    /// What `sbatch --tmp` can ask for. `None` for one that no run has reached since format 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tmp_disk: Option<Size>,
    pub reserved_cores: u16,
    /// The working cards in PCI order, excluded ones too.
    pub gpus: Vec<Gpu>,
    pub features: Vec<Feature>,
    pub partitions: Vec<PartitionName>,
    /// `None` unless its group has zones of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
    /// An elastic node is the same here whether or not it has a machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elastic: Option<ElasticNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ElasticNode {
    pub group: GroupName,
    pub reaches_internet: bool,
    /// The only time in which it can have a machine, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Range<u64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: GpuUuid,
    pub address: PciAddress,
    pub kind: GpuType,
    pub minor: u16,
    pub excluded: bool,
}

impl Node {
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// All that a server must let in.
    pub(crate) fn source_addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        std::iter::once(self.address).chain(self.other_addresses.iter().copied())
    }

    /// `None` unless it is elastic.
    pub fn group(&self) -> Option<&GroupName> {
        self.elastic.as_ref().map(|it| &it.group)
    }

    /// The name of its group in a cloud, elastic or not. A lab's host has none, whatever it is called.
    pub(crate) fn cloud_group(&self) -> Option<&str> {
        let of_machine = || Some(self.machine.as_ref().and(self.name.as_str().rsplit_once('-'))?.0);
        self.group().map(GroupName::as_str).or_else(of_machine)
    }

    pub fn usable_gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().filter(|gpu| !gpu.excluded)
    }

    pub fn gpu_counts(&self) -> IndexMap<GpuType, u32> {
        let mut counts = IndexMap::new();
        for gpu in self.usable_gpus() {
            *counts.entry(gpu.kind.clone()).or_default() += 1;
        }
        counts
    }

    /// The CPUs that jobs can have.
    pub fn usable_cpus(&self) -> u64 {
        let cores = self.cpus.cores().saturating_sub(self.reserved_cores.into());
        cores * u64::from(self.cpus.threads_per_core)
    }

    pub fn usable_memory(&self) -> Size {
        Size::from_mib(self.memory.mib().saturating_sub(self.reserved_memory.mib()))
    }
}

#[cfg(test)]
mod tests {
    use cluster_core::{fixtures::spec_with, model::names::built_in};
    use cluster_host::fixtures::plain_boxes;

    use crate::fixtures::cluster_of;

    #[test]
    fn a_labs_host_is_in_no_group_whatever_its_name() {
        let mut node = cluster_of(&spec_with("", ""), &plain_boxes(1)).controller;
        node.name = built_in("gpu-a");
        assert_eq!(node.cloud_group(), None);
        node.machine = Some(built_in("i-0123"));
        assert_eq!(node.cloud_group(), Some("gpu"));
    }
}
