//! What a cloud adds for nodes that exist only while jobs need them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    ops::Range,
};

use ipnet::Ipv4Net;

use crate::{
    model::units::Size,
    spec::{GroupName, Zone},
};

/// The steward's directory of locks. Only root can write there, and a boot empties it.
pub const RUN_DIRECTORY: &str = "/run/cluster";

/// What is known of elastic nodes without a machine to ask.
#[derive(Clone, Debug, Default)]
pub struct Reserve {
    pub pools: BTreeMap<GroupName, Pool>,
    /// The network from which the nodes' addresses are chosen.
    pub network: Ipv4Net,
    /// The addresses that anything but an elastic node has.
    pub taken: BTreeSet<Ipv4Addr>,
}

/// The machines that one elastic group can get.
#[derive(Clone, Debug, Default)]
pub struct Pool {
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

#[derive(Clone, Debug)]
pub struct PoolNetwork {
    pub block: Ipv4Net,
    pub zone: Zone,
    /// Whether the group's machines there reach the internet without the controller.
    pub reaches_internet: bool,
}

/// The parts of one kind of machine, as a catalogue lists them.
#[derive(Clone, Debug)]
pub struct Hardware {
    pub cores: u16,
    pub threads_per_core: u16,
    /// The memory, before the kernel takes its share.
    pub memory: Size,
    /// The product name of each NVIDIA card.
    pub gpus: Vec<String>,
}
