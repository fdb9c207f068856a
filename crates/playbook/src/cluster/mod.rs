//! The cluster that a run aims at: the spec's wishes joined with the hosts' facts.

mod history;
pub mod link;
mod name_table;
mod node;
mod overview;
pub mod people;
mod recorded;
mod safekeeping;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use cluster_core::{
    model::{
        names::{ClusterId, HostPath, NodeName, PackageName, PartitionName, SshKey},
        slurm_version::Version,
    },
    sites::provider::Admin,
    spec::{
        Elastic, NfsLocation, Partition, Role, ServiceIds, Share, Spec,
        inputs::materials::Materials,
    },
};
use indexmap::IndexMap;

use self::people::Roster;

pub use self::{
    history::{History, Start},
    name_table::NameTable,
    node::{ElasticNode, Gpu, Node},
    overview::Overview,
    recorded::Recorded,
    safekeeping::{AdminKey, Safekeeping},
};

/// Our `DefCpuPerGPU` for each partition that has one.
pub type CpusPerGpu = BTreeMap<PartitionName, u64>;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub spec: Spec,
    pub id: ClusterId,
    pub ids: ServiceIds,
    pub controller: Node,
    /// The controller too.
    pub nodes: Vec<Node>,
    /// The nodes that keep their name and get another machine.
    pub replaced: BTreeSet<NodeName>,
    /// The nodes whose cards wait for a driver, with the packages that they lack of it.
    pub new_drivers: BTreeMap<NodeName, Vec<PackageName>>,
    /// What each elastic group's image is made from. Slurm does not know them.
    pub templates: Vec<Node>,
    /// Exactly one is the default.
    pub partitions: IndexMap<PartitionName, Partition>,
    /// Those of a cloud that has been taken away. Slurm would end each job that has ever named one, even
    /// in the lab, if it were gone.
    pub retired_partitions: BTreeSet<PartitionName>,
    pub cpus_per_gpu: CpusPerGpu,
    pub shares: Vec<SharedDirectory>,
    pub admin: Option<Admin>,
    /// The nodes that have no way to the internet but the controller.
    pub proxy_clients: Vec<Ipv4Addr>,
    pub roster: Roster,
    /// Empty until the controller has one.
    pub directory_certificate: String,
    /// The controller's key for sending backups, once it has one.
    pub backup_key: Option<SshKey>,
    pub safekeeping: Safekeeping,
    /// Set by a restore, so that no id is used twice.
    pub first_job_id: Option<u32>,
    /// The run adds these three to what the checks yield.
    pub gateway: Option<link::GatewayAccess>,
    pub materials: Arc<Materials>,
    pub history: History,
}

#[derive(Clone, Debug)]
pub struct SharedDirectory {
    pub path: HostPath,
    pub share: Share,
    pub origin: Origin,
    /// For a file system that a cloud runs: where it is for the nodes of other zones.
    pub by_zone: std::collections::BTreeMap<cluster_core::spec::Zone, NfsLocation>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The node at this address exports it.
    Node(Ipv4Addr),
    /// A file system that a cloud runs.
    Managed(NfsLocation),
    Server(NfsLocation),
    Lustre(cluster_core::spec::LustreLocation),
}

impl Cluster {
    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == *name)
    }

    pub fn compute_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.has(Role::Compute))
    }

    /// `None` unless `node` is elastic.
    pub fn elastic_settings(&self, node: &Node) -> Option<&Elastic> {
        self.spec.elastic_settings(node.group()?)
    }

    /// Whether `node` is in the cloud of a hybrid cluster.
    pub(crate) fn is_beyond_link(&self, node: &Node) -> bool {
        self.spec.is_hybrid() && node.elastic.is_some()
    }

    /// The nodes that dial the gateway.
    pub fn linked_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| self.spec.is_hybrid() && node.elastic.is_none())
    }

    /// Those in the spec whose server, disk or file system is not there.
    pub fn missing_shares(&self) -> impl Iterator<Item = &HostPath> {
        self.spec.storage.keys().filter(|path| self.shares.iter().all(|s| s.path != **path))
    }

    /// The config files must suit it.
    pub(crate) fn oldest_slurm(&self) -> Version {
        self.nodes.iter().map(|node| node.slurm).fold(self.controller.slurm, Version::min)
    }
}
