//! What a cloud adds for nodes that exist only while jobs need them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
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
    spec::{GroupName, Spec},
};

#[async_trait]
pub trait OnDemand: Send + Sync {
    /// Lets the controller launch and end elastic nodes, and store logs.
    async fn entrust(&self, spec: &Spec) -> Result<()>;

    /// Gives each of `nodes` a running machine at its address, unless it has one. For one that
    /// can't be had, the inventory has a finding. A group's template is woken like a node.
    async fn wake(&self, spec: &Spec, nodes: &[(NodeName, Ipv4Addr)]) -> Result<Inventory>;

    /// The machines of elastic nodes that cost money.
    async fn awake(&self) -> Result<Vec<Awake>>;

    /// Does not wait until it is gone.
    async fn end(&self, machine: &MachineId) -> Result<()>;

    /// From now on the group's nodes start from the disk of `template`. `recipe` is stored with it.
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

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Awake {
    pub node: NodeName,
    pub machine: MachineId,
    /// It is stopped, or the node has another.
    pub is_useless: bool,
}

/// What is known of elastic nodes without a machine to ask.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reserve {
    pub pools: BTreeMap<GroupName, Pool>,
    pub network: Ipv4Net,
    /// The addresses that anything but an elastic node has.
    pub taken: BTreeSet<Ipv4Addr>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pool {
    /// One for each kind of machine that a node may get.
    pub hardware: Vec<Hardware>,
    pub reaches_internet: bool,
    /// The recipe of its image, if it has one.
    pub image: Option<String>,
}

/// As a catalogue has it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hardware {
    pub cores: u16,
    pub threads_per_core: u16,
    pub memory: Size,
    /// The product name of each NVIDIA card.
    pub gpus: Vec<String>,
}

impl Awake {
    pub fn new(node: NodeName, machine: MachineId, is_useless: bool) -> Self {
        Self { node, machine, is_useless }
    }
}

impl Hardware {
    pub fn new(cores: u16, threads_per_core: u16, memory: Size, gpus: Vec<String>) -> Self {
        Self { cores, threads_per_core, memory, gpus }
    }
}
