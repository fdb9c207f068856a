//! The cluster that a run aims at: the spec's wishes joined with the hosts' facts.

use std::{collections::BTreeSet, fmt, net::Ipv4Addr, ops::Not, sync::Arc};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{
    materials::Materials,
    names::{
        ClusterId, Feature, GpuType, GpuUuid, HostPath, MachineId, NodeName, PartitionName,
        ShortHostName,
    },
    people::Roster,
    provider::Admin,
    slurm::{CpusPerGpu, History, Version},
    spec::{
        AccountId, Elastic, GroupName, Login, NfsLocation, Partition, PciAddress, Role, Share, Spec,
    },
    units::Size,
};

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub(crate) spec: Spec,
    pub(crate) id: ClusterId,
    pub(crate) ids: Ids,
    pub(crate) controller: Node,
    /// The controller too.
    pub(crate) nodes: Vec<Node>,
    /// What each elastic group's image is made from. Slurm does not know them.
    pub(crate) templates: Vec<Node>,
    /// Exactly one is the default.
    pub(crate) partitions: IndexMap<PartitionName, Partition>,
    pub(crate) cpus_per_gpu: CpusPerGpu,
    pub(crate) shares: Vec<SharedDirectory>,
    pub(crate) admin: Option<Admin>,
    /// The nodes that have no way to the internet but the controller.
    pub(crate) proxy_clients: Vec<Ipv4Addr>,
    pub(crate) roster: Roster,
    /// Empty until the controller has one.
    pub(crate) directory_certificate: String,
    /// The run adds these two to what the checks yield.
    pub(crate) materials: Arc<Materials>,
    pub(crate) history: History,
}

#[derive(Clone, Debug)]
pub(crate) struct SharedDirectory {
    pub(crate) path: HostPath,
    pub(crate) share: Share,
    pub(crate) origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    /// The node at this address exports it.
    Node(Ipv4Addr),
    Efs(NfsLocation),
    Server(NfsLocation),
}

/// All that other hosts need to know of a node. The record keeps it for when the node is off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) name: NodeName,
    pub(crate) login: Login,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) machine: Option<MachineId>,
    pub(crate) roles: BTreeSet<Role>,
    pub(crate) hostname: ShortHostName,
    pub(crate) address: Ipv4Addr,
    /// Its packets to other nodes can come from these too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) other_addresses: Vec<Ipv4Addr>,
    pub(crate) slurm: Version,
    /// Its Slurm can start MPI programs with PMIx.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) has_pmix: bool,
    /// False for one that no run has reached since format 1.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) has_task_prolog: bool,
    pub(crate) cpus: Cpus,
    /// `cpus` counts efficiency cores, which Slurm must be told to use.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) efficiency_cores: bool,
    pub(crate) memory: Size,
    pub(crate) reserved_memory: Size,
    pub(crate) reserved_cores: u16,
    /// The working cards in PCI order, excluded ones too.
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) features: Vec<Feature>,
    pub(crate) partitions: Vec<PartitionName>,
    /// An elastic node is the same here whether or not it has a machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) elastic: Option<ElasticNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ElasticNode {
    pub(crate) group: GroupName,
    pub(crate) reaches_internet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cpus {
    pub(crate) sockets: u16,
    pub(crate) cores_per_socket: u16,
    pub(crate) threads_per_core: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gpu {
    pub(crate) uuid: GpuUuid,
    pub(crate) address: PciAddress,
    pub(crate) kind: GpuType,
    pub(crate) minor: u16,
    pub(crate) excluded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ids {
    pub(crate) slurm: AccountId,
    pub(crate) munge: AccountId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ServiceAccount {
    Munge,
    Slurm,
}

impl Cluster {
    pub(crate) fn compute_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.has(Role::Compute))
    }

    /// `None` unless `node` is elastic.
    pub(crate) fn terms(&self, node: &Node) -> Option<&Elastic> {
        self.spec.terms(node.group()?)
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

impl Node {
    pub(crate) fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// All that a server must let in.
    pub(crate) fn source_addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        std::iter::once(self.address).chain(self.other_addresses.iter().copied())
    }

    /// `None` unless it is elastic.
    pub(crate) fn group(&self) -> Option<&GroupName> {
        self.elastic.as_ref().map(|it| &it.group)
    }

    pub(crate) fn usable_gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().filter(|gpu| !gpu.excluded)
    }

    pub(crate) fn gpu_counts(&self) -> IndexMap<GpuType, u32> {
        let mut counts = IndexMap::new();
        for gpu in self.usable_gpus() {
            *counts.entry(gpu.kind.clone()).or_default() += 1;
        }
        counts
    }

    /// The CPUs that jobs can have.
    pub(crate) fn usable_cpus(&self) -> u64 {
        let cores = self.cpus.cores().saturating_sub(self.reserved_cores.into());
        cores * u64::from(self.cpus.threads_per_core)
    }

    pub(crate) fn usable_memory(&self) -> Size {
        Size::from_mib(self.memory.mib().saturating_sub(self.reserved_memory.mib()))
    }
}

impl Cpus {
    /// Reads the node line of `slurmd -C`, which is what Slurm will check a config against.
    pub(crate) fn from_slurmd(output: &str) -> Option<Self> {
        let number = |key| slurmd_number(output, key);
        Some(Self {
            sockets: number("Boards=")?.checked_mul(number("SocketsPerBoard=")?)?,
            cores_per_socket: number("CoresPerSocket=")?,
            threads_per_core: number("ThreadsPerCore=")?,
        })
    }

    /// The layout with the efficiency cores, if `slurmd -C` has left any out. It has no switch to
    /// show that, so this follows its arithmetic from the kernel's counts.
    pub(crate) fn with_efficiency_cores(output: &str, online: u32, cores: usize) -> Option<Self> {
        let (seen, online) = (Self::from_slurmd(output)?, u16::try_from(online).ok()?);
        // Efficiency cores never have a second thread.
        let cores = if seen.threads_per_core == 1 { online } else { u16::try_from(cores).ok()? };
        let threads_per_core = online.checked_div(cores).filter(|threads| *threads > 0)?;
        (seen.sockets == 1 && slurmd_number(output, "CPUs=")? < online).then_some(Self {
            sockets: 1,
            cores_per_socket: cores,
            threads_per_core,
        })
    }

    /// Stands in until Slurm is installed.
    pub(crate) fn estimate(online: u32) -> Self {
        let cores_per_socket = u16::try_from(online).unwrap_or(u16::MAX).max(1);
        Self { sockets: 1, cores_per_socket, threads_per_core: 1 }
    }

    pub(crate) fn cores(self) -> u64 {
        u64::from(self.sockets) * u64::from(self.cores_per_socket)
    }

    pub(crate) fn total(self) -> u64 {
        self.cores() * u64::from(self.threads_per_core)
    }
}

fn slurmd_number(output: &str, key: &str) -> Option<u16> {
    let value = output.split_whitespace().find_map(|word| word.strip_prefix(key))?;
    value.parse().ok().filter(|count| *count > 0)
}

impl Ids {
    pub(crate) fn of(self, account: ServiceAccount) -> AccountId {
        match account {
            ServiceAccount::Munge => self.munge,
            ServiceAccount::Slurm => self.slurm,
        }
    }
}

impl ServiceAccount {
    pub(crate) const ALL: [Self; 2] = [Self::Munge, Self::Slurm];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Munge => "munge",
            Self::Slurm => "slurm",
        }
    }
}

impl fmt::Display for ServiceAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
