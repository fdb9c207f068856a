//! What a cloud adds for nodes that exist only while jobs need them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    ops::Range,
};

use async_trait::async_trait;
use ipnet::Ipv4Net;

use super::provider::Inventory;
use crate::{
    model::{
        event::Log,
        finding::Result,
        names::{MachineId, NodeName},
        units::Size,
    },
    spec::{GroupName, Spec, Zone},
};

/// The steward's directory of locks. Only root can write there, and a boot empties it.
pub const RUN_DIRECTORY: &str = "/run/cluster";

/// The part of a cloud that launches and ends elastic nodes.
#[async_trait]
pub trait OnDemand: Send + Sync {
    /// Lets the controller launch and end elastic nodes, and store logs.
    async fn entrust(&self, spec: &Spec) -> Result<()>;

    /// Gives each of `nodes` a running machine at its address, unless it has one. For one that
    /// can't be had, the inventory has a finding. A group's template is woken like a node.
    /// One whose last machine is still ending may be left out of both, so that the others need not wait.
    async fn wake(&self, spec: &Spec, nodes: &[(NodeName, Ipv4Addr)]) -> Result<Inventory>;

    /// The machines of elastic nodes that cost money.
    async fn awake(&self) -> Result<Vec<Awake>>;

    /// Ends a machine, and does not wait until it is gone.
    async fn end(&self, machine: &MachineId) -> Result<()>;

    /// Makes the disk of `template` the image that the group's nodes start from. `recipe` is stored
    /// with it.
    async fn make_image(
        &self,
        spec: &Spec,
        group: &GroupName,
        template: &MachineId,
        recipe: &str,
    ) -> Result<()>;

    /// Appends to what is stored of that log of `machine`.
    async fn store_log(&self, machine: &MachineId, log: &Log) -> Result<()>;
}

/// The machine of an elastic node.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Awake {
    /// The node's name.
    pub node: NodeName,
    /// The machine's id.
    pub machine: MachineId,
    /// Whether it is stopped, or the node has another.
    pub is_useless: bool,
}

/// What is known of elastic nodes without a machine to ask.
#[derive(Clone, Debug, Default)]
pub struct Reserve {
    /// The pool of each elastic group.
    pub pools: BTreeMap<GroupName, Pool>,
    /// The network from which the nodes' addresses are chosen.
    pub network: Ipv4Net,
    /// The addresses that anything but an elastic node has.
    pub taken: BTreeSet<Ipv4Addr>,
}

/// The machines that one elastic group can get.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// One for each kind of machine that a node may get.
    pub hardware: Vec<Hardware>,
    /// Whether they reach the internet without the controller.
    pub reaches_internet: bool,
    /// The recipe of its image, if it has one.
    pub image: Option<String>,
    /// Whether no machine can be had just now to make an image from.
    pub must_wait_for_image: bool,
    /// Whether it has a fixed number of places, so that making an image takes one from its nodes.
    pub is_reserved: bool,
    /// The networks that its nodes take in turn. Empty for that of the [`Reserve`].
    pub networks: Vec<PoolNetwork>,
    /// The only time in which its machines can run, in seconds since 1970.
    pub window: Option<Range<u64>>,
}

/// One of the networks of an elastic group.
#[derive(Clone, Debug)]
pub struct PoolNetwork {
    /// Its addresses.
    pub block: Ipv4Net,
    /// The zone that it is in.
    pub zone: Zone,
    /// Whether the group's machines there reach the internet without the controller.
    pub reaches_internet: bool,
}

impl PoolNetwork {
    /// The network `block` in `zone`.
    pub fn new(block: Ipv4Net, zone: Zone, reaches_internet: bool) -> Self {
        Self { block, zone, reaches_internet }
    }
}

/// The parts of one kind of machine, as a catalogue lists them.
#[derive(Clone, Debug)]
pub struct Hardware {
    /// The number of cores.
    pub cores: u16,
    /// The number of threads on each core.
    pub threads_per_core: u16,
    /// The memory, before the kernel takes its share.
    pub memory: Size,
    /// The product name of each NVIDIA card.
    pub gpus: Vec<String>,
}

impl Awake {
    /// The machine `machine` of `node`.
    pub fn new(node: NodeName, machine: MachineId, is_useless: bool) -> Self {
        Self { node, machine, is_useless }
    }
}

impl Hardware {
    /// A kind of machine with these parts.
    pub fn new(cores: u16, threads_per_core: u16, memory: Size, gpus: Vec<String>) -> Self {
        Self { cores, threads_per_core, memory, gpus }
    }
}
