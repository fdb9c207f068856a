//! Elastic nodes as Slurm is told of them before any exists, and whether a machine lives up to that.
//!
//! Each has an address for good. So a launch changes nothing on any other node: not its names, its
//! exports or its proxy.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::{GpuType, built_in},
        slurm_version::Version,
        units::Size,
    },
    sites::{
        on_demand::{Hardware, Pool, PoolNetwork, Reserve},
        provider::Inventory,
    },
    spec::{Login, PoolNode, Role},
};
use cluster_host::facts::{self, Cpus, Facts};

use super::{Reference, hardware::usual_reserve};
use crate::cluster::{ElasticNode, Gpu, Node};

/// The type of a group's cards where its instance types have different ones.
const MIXED_GPUS: &str = "mixed";
/// A cloud keeps the first addresses of a network for itself.
const KEPT_ADDRESSES: usize = 3;
const MOST_TMP_MIB: u64 = 1024;

#[derive(Default)]
pub(super) struct ElasticNodes {
    pub(super) nodes: Vec<Node>,
    pub(super) templates: Vec<Node>,
}

/// With no reserve to go by, they stay as recorded.
pub(super) fn elastic_nodes(
    reference: &Reference,
    inventory: &Inventory,
    found: &mut Vec<Finding>,
) -> ElasticNodes {
    if !reference.spec.is_elastic() {
        return ElasticNodes::default();
    }
    let recorded = reference.record.iter().flat_map(|record| record.nodes);
    let recorded = recorded.filter(|node| node.elastic.is_some());
    let Some(Reserve { pools, network, taken }) = &inventory.reserve else {
        return ElasticNodes { nodes: recorded.cloned().collect(), templates: Vec::new() };
    };
    let awake = inventory.hosts.iter().filter(|host| host.is_elastic());
    let mut held: HashMap<_, _> = recorded
        .map(|node| (node.name.clone(), node.address))
        .filter(|(_, address)| !taken.contains(address))
        .chain(awake.filter_map(|host| host.name.clone().zip(host.address)))
        .collect();
    let wanted: Vec<_> = reference.spec.pool_nodes().collect();
    let block = |it: &PoolNode| {
        pools.get(it.group).and_then(|pool| network_of(it, pool)).map_or(*network, |it| it.block)
    };
    // One whose group has got other subnets may have moved.
    for node in &wanted {
        if held.get(&node.name).is_some_and(|address| !block(node).contains(address)) {
            held.remove(&node.name);
        }
    }
    let in_use: HashSet<_> = held.values().chain(taken).collect();
    let mut free = HashMap::new();

    let mut elastic_nodes = ElasticNodes::default();
    for wanted in &wanted {
        let network = block(wanted);
        let free = free.entry(network).or_insert_with(|| {
            Vec::from_iter(network.hosts().skip(KEPT_ADDRESSES)).into_iter().rev()
        });
        let address = held.get(&wanted.name).copied();
        let Some(address) = address.or_else(|| free.find(|it| !in_use.contains(it))) else {
            let message = format!("the subnet {network} has no address left for {}", wanted.name);
            found.push(Finding::error(Code::NoAddress, message).remedy("lower `max`"));
            break;
        };
        let pool = pools.get(wanted.group);
        let mut node = pool.and_then(|pool| node(wanted, pool, address, reference.controller));
        if reference.spec.is_hybrid() && reference.spec.has_usual_image(wanted.group) {
            node.iter_mut().for_each(|node| node.slurm = super::link::USUAL_SLURM);
        }
        match wanted.is_template {
            true => elastic_nodes.templates.extend(node),
            false => elastic_nodes.nodes.extend(node),
        }
    }
    elastic_nodes
}

fn network_of<'a>(node: &PoolNode, pool: &'a Pool) -> Option<&'a PoolNetwork> {
    pool.networks.get(node.position.checked_rem(pool.networks.len())?)
}

/// With the least of each part that any of the pool's machines has, and the controller's software.
fn node(
    wanted: &PoolNode,
    pool: &Pool,
    address: Ipv4Addr,
    controller: Option<&Facts>,
) -> Option<Node> {
    let cpus = |it: &Hardware| Cpus {
        sockets: 1,
        cores_per_socket: it.cores,
        threads_per_core: it.threads_per_core,
    };
    // The kernel and the hypervisor keep some of what the catalogue promises.
    let nominal = pool.hardware.iter().map(|it| it.memory.mib()).min()?;
    let memory = Size::from_mib((nominal * 93 / 100).saturating_sub(256).max(nominal / 2));
    let cards = pool.hardware.iter().map(|it| it.gpus.len()).min()?;
    let kinds = pool.hardware.iter().flat_map(|it| &it.gpus).map(|it| facts::gpu_type(it));
    let kind: Option<GpuType> = kinds.reduce(|a, b| if a == b { a } else { built_in(MIXED_GPUS) });
    let gpu = |minor: u16| {
        Some(Gpu {
            uuid: built_in(&format!("GPU-{minor}")),
            address: format!("0000:{:02x}:00.0", minor.min(0xff)).parse().ok()?,
            kind: kind.clone()?,
            minor,
            excluded: false,
        })
    };
    Some(Node {
        name: wanted.name.clone(),
        login: Login::new(built_in(&address.to_string())),
        machine: None,
        identity: None,
        sshd: None,
        roles: [Role::Compute].into(),
        hostname: built_in(wanted.name.as_str()),
        address,
        other_addresses: Vec::new(),
        link_key: None,
        slurm: controller.and_then(|facts| facts.slurm).unwrap_or(Version(23, 11)),
        has_pmix: controller.is_some_and(|facts| facts.traits.pmix),
        has_task_prolog: true,
        efficiency_cores: false,
        cpus: pool.hardware.iter().map(cpus).min_by_key(|it| it.total())?,
        memory,
        reserved_memory: usual_reserve(memory),
        // Nothing has measured it, and an image may keep /var/tmp in memory.
        tmp_disk: Some(Size::from_mib((memory.mib() / 4).min(MOST_TMP_MIB))),
        reserved_cores: 0,
        gpus: (0..).take(cards).filter_map(gpu).collect(),
        features: wanted.features.to_vec(),
        partitions: wanted.partitions.to_vec(),
        zone: network_of(wanted, pool).map(|it| it.zone.clone()),
        elastic: Some(ElasticNode {
            group: wanted.group.clone(),
            reaches_internet: network_of(wanted, pool)
                .map_or(pool.reaches_internet, |it| it.reaches_internet),
            window: pool.window.clone(),
        }),
    })
}

/// `cards` is the number that work.
pub(super) fn shortfall(node: &Node, facts: &Facts, cards: usize) -> Option<Finding> {
    // Slurm lets a cloud's node have a tenth less.
    let parts = [
        ("CPUs", u64::from(facts.online_cpus), node.cpus.total()),
        ("MiB of memory", facts.memory.mib(), node.memory.mib() * 9 / 10),
        ("GPUs", cards as u64, node.gpus.len() as u64),
    ];
    let (part, has, needs) = parts.into_iter().find(|(_, has, needs)| has < needs)?;
    let message = format!("this node has {has} {part}, but its instance type promises {needs}");
    let remedy = "for GPUs, use an `ami` with NVIDIA's driver, or leave `ami` out";
    Some(Finding::error(Code::LessHardware, message).remedy(remedy))
}
