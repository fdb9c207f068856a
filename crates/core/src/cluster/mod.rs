//! The cluster that a run aims at: the spec's wishes joined with the hosts' facts.

mod history;
pub(crate) mod link;
mod name_table;
mod node;
mod overview;
pub(crate) mod people;
mod recorded;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use indexmap::IndexMap;

use self::people::Roster;
use crate::{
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

pub(crate) use self::{
    history::{History, Start},
    name_table::NameTable,
    node::{ElasticNode, Gpu, Node},
    overview::Overview,
    recorded::Recorded,
};

/// Our `DefCpuPerGPU` for each partition that has one.
pub(crate) type CpusPerGpu = BTreeMap<PartitionName, u64>;

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub(crate) spec: Spec,
    pub(crate) id: ClusterId,
    pub(crate) ids: ServiceIds,
    pub(crate) controller: Node,
    /// The controller too.
    pub(crate) nodes: Vec<Node>,
    /// The nodes that keep their name and get another machine.
    pub(crate) replaced: BTreeSet<NodeName>,
    /// The nodes whose cards wait for a driver, with the packages that they lack of it.
    pub(crate) new_drivers: BTreeMap<NodeName, Vec<PackageName>>,
    /// What each elastic group's image is made from. Slurm does not know them.
    pub(crate) templates: Vec<Node>,
    /// Exactly one is the default.
    pub(crate) partitions: IndexMap<PartitionName, Partition>,
    /// Those of a cloud that has been taken away. Slurm would end each job that has ever named one, even
    /// in the lab, if it were gone.
    pub(crate) retired_partitions: BTreeSet<PartitionName>,
    pub(crate) cpus_per_gpu: CpusPerGpu,
    pub(crate) shares: Vec<SharedDirectory>,
    pub(crate) admin: Option<Admin>,
    /// The nodes that have no way to the internet but the controller.
    pub(crate) proxy_clients: Vec<Ipv4Addr>,
    pub(crate) roster: Roster,
    /// Empty until the controller has one.
    pub(crate) directory_certificate: String,
    /// The controller's key for sending backups, once it has one.
    pub(crate) backup_key: Option<SshKey>,
    /// Set by a restore, so that no id is used twice.
    pub(crate) first_job_id: Option<u32>,
    /// The run adds these three to what the checks yield.
    pub(crate) gateway: Option<link::GatewayAccess>,
    pub(crate) materials: Arc<Materials>,
    pub(crate) history: History,
}

#[derive(Clone, Debug)]
pub(crate) struct SharedDirectory {
    pub(crate) path: HostPath,
    pub(crate) share: Share,
    pub(crate) origin: Origin,
    /// For a file system that a cloud runs: where it is for the nodes of other zones.
    pub(crate) by_zone: std::collections::BTreeMap<crate::spec::Zone, NfsLocation>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    /// The node at this address exports it.
    Node(Ipv4Addr),
    /// A file system that a cloud runs.
    Managed(NfsLocation),
    Server(NfsLocation),
    Lustre(crate::spec::LustreLocation),
}

impl Cluster {
    pub(crate) fn compute_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.has(Role::Compute))
    }

    /// `None` unless `node` is elastic.
    pub(crate) fn elastic_settings(&self, node: &Node) -> Option<&Elastic> {
        self.spec.elastic_settings(node.group()?)
    }

    /// Whether `node` is in the cloud of a hybrid cluster.
    pub(crate) fn is_beyond_link(&self, node: &Node) -> bool {
        self.spec.is_hybrid() && node.elastic.is_some()
    }

    /// The nodes that dial the gateway.
    pub(crate) fn linked_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| self.spec.is_hybrid() && node.elastic.is_none())
    }

    /// Those in the spec whose server, disk or file system is not there.
    pub(crate) fn missing_shares(&self) -> impl Iterator<Item = &HostPath> {
        self.spec.storage.keys().filter(|path| self.shares.iter().all(|s| s.path != **path))
    }

    /// The config files must suit it.
    pub(crate) fn oldest_slurm(&self) -> Version {
        self.nodes.iter().map(|node| node.slurm).fold(self.controller.slurm, Version::min)
    }
}
