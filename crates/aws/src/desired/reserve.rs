//! What elastic nodes are launched with: a free address, a prepared image, and the catalogue's word.

use std::{collections::BTreeSet, net::Ipv4Addr};

use aws_sdk_ec2::types::{Image, ImageState, InstanceTypeInfo, NetworkInterface};
use cluster_core::{
    model::units::Size,
    sites::on_demand::{Hardware, Pool, PoolNetwork, Reserve},
    spec::ImageId,
};
use ipnet::{Ipv4AddrRange, Ipv4Net};

use super::{Desired, LaunchSettings, Place, Places, machines::has_gpu};
use crate::prelude::*;

/// The addresses in the subnets that anything but this cluster's elastic nodes has.
pub(crate) async fn taken(
    api: &Api,
    spec: &Spec,
    places: &Places,
    existing: &Existing,
) -> Result<BTreeSet<Ipv4Addr>> {
    let borrowed = places.all().into_iter().filter_map(|it| it.borrowed.as_ref());
    let subnets: Vec<_> = borrowed.chain(&existing.subnets).map(Tagged::id).collect();
    if subnets.is_empty() || !spec.is_elastic() {
        return Ok(BTreeSet::new());
    }
    let request = api.ec2.describe_network_interfaces().filters(filter("subnet-id", subnets));
    let is_ours = |it: &NetworkInterface| {
        let tag = |key| it.tag_set().iter().find(|tag| tag.key() == Some(key))?.value();
        tag(tags::NAME) == Some(spec.name.as_str()) && tag(tags::ELASTIC).is_some()
    };
    let found = pages!(DescribeNetworkInterfaces, request, network_interfaces).await?;
    Ok(found.iter().filter(|it| !is_ours(it)).flat_map(addresses_of).collect())
}

/// With those of the blocks that are delegated to it, as EKS does.
fn addresses_of(interface: &NetworkInterface) -> impl Iterator<Item = Ipv4Addr> {
    let further = interface.private_ip_addresses().iter().filter_map(|it| it.private_ip_address());
    let single = interface.private_ip_address().into_iter().chain(further);
    let blocks = interface.ipv4_prefixes().iter().filter_map(|it| it.ipv4_prefix()?.parse().ok());
    let blocks = blocks.flat_map(|it: Ipv4Net| Ipv4AddrRange::new(it.network(), it.broadcast()));
    single.filter_map(|it| it.parse().ok()).chain(blocks)
}

/// What an image must have been made with to serve `node`'s group.
pub(crate) fn image_shape(node: &AwsNode, pool_settings: &LaunchSettings) -> String {
    format!(
        "ami={} root_volume={} architecture={} gpu={}",
        node.machine.ami.as_ref().map_or("auto", ImageId::as_str),
        node.machine.root_volume.map_or_else(|| "auto".into(), |size| size.gib().to_string()),
        pool_settings.architecture,
        has_gpu(&pool_settings.types),
    )
}

impl Desired {
    /// The newest that was made for `node`'s group as that is now.
    pub(crate) fn image<'h>(&self, node: &AwsNode, existing: &'h Existing) -> Option<&'h Image> {
        let shape = image_shape(node, self.launch_settings.get(node.pool())?);
        let fits = |image: &&Image| {
            image.state() == Some(&ImageState::Available)
                && image.tag(tags::GROUP) == Some(node.pool())
                && image.tag(tags::SHAPE) == Some(&shape)
        };
        existing.images.iter().filter(fits).max_by_key(|image| image.creation_date())
    }

    pub(crate) fn reserve(&self, aws: &AwsSpec, existing: &Existing) -> Reserve {
        let block = |place| self.places.block(place).parse().unwrap_or_default();
        let pools = aws.nodes_that_live(&[Life::Template]).into_iter().filter_map(|node| {
            let ((group, _), settings) = node.group.zip(self.launch_settings.get(node.pool()))?;
            let reaches_internet =
                |place: &Place| place.reaches_internet(place.gives_public_address(&node));
            let places = self.places.all_of(&node);
            let networks = places.iter().filter(|_| self.places.has_own(&node)).filter_map(|it| {
                let zone = it.zone.parse().ok()?;
                Some(PoolNetwork { block: block(it), zone, reaches_internet: reaches_internet(it) })
            });
            let image = self.image(&node, existing).and_then(|it| it.tag(tags::RECIPE));
            let pool = Pool {
                hardware: settings.types.iter().filter_map(|kind| hardware(&node, kind)).collect(),
                reaches_internet: places.iter().all(reaches_internet),
                image: image.map(str::to_owned),
                must_wait_for_image: !self.reservations.has_room(&node),
                is_reserved: node.reservation().is_some(),
                networks: networks.collect(),
                window: self.reservations.window(&node),
            };
            Some((group.clone(), pool))
        });
        Reserve {
            pools: pools.collect(),
            network: block(&self.places.main),
            taken: self.taken.clone(),
        }
    }
}

fn hardware(node: &AwsNode, kind: &InstanceTypeInfo) -> Option<Hardware> {
    let cpus = kind.v_cpu_info()?;
    let threads = cpus.default_threads_per_core().unwrap_or(1).max(1);
    let cores = (cpus.default_v_cpus()? / threads).try_into().ok()?;
    let threads = if node.machine.hyperthreading { threads.try_into().ok()? } else { 1 };
    let memory = Size::from_mib(kind.memory_info()?.size_in_mib()?.try_into().ok()?);
    let gpus = kind.gpu_info().into_iter().flat_map(|info| info.gpus());
    let gpus = gpus.filter(|gpu| gpu.manufacturer() == Some("NVIDIA")).flat_map(|gpu| {
        // A fraction of a card is counted as none.
        (0..gpu.count().unwrap_or(1).max(1)).map(|_| gpu.name().unwrap_or_default().to_owned())
    });
    Some(Hardware { cores, threads_per_core: threads, memory, gpus: gpus.collect() })
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::Ipv4PrefixSpecification;

    use super::*;

    #[test]
    fn a_delegated_block_is_taken_whole() {
        let block = Ipv4PrefixSpecification::builder().ipv4_prefix("10.0.0.16/28").build();
        let interface =
            NetworkInterface::builder().private_ip_address("10.0.0.5").ipv4_prefixes(block);
        let last: Vec<_> = addresses_of(&interface.build()).map(|it| it.octets()[3]).collect();
        assert_eq!(last, Vec::from_iter([5].into_iter().chain(16..32)));
    }
}
