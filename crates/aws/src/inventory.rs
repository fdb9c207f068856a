//! From what exists in the account to the inventory that core works with.

use std::{collections::HashMap, num::NonZeroU16};

use aws_sdk_ec2::{types as ec2, types::InstanceStateName};
use cluster_core::{
    sites::provider::Inventory,
    spec::{
        Host, Login,
        instance::{DATA_DIRECTORY, Disk, Instance},
    },
};

use crate::{
    desired::{self, USER, identity_file},
    existing::state,
    prelude::*,
    resources::{Build, location},
    work::Memory,
};

/// Enough to reach the machines.
pub(crate) fn machines(
    spec: &Spec,
    aws: &AwsSpec,
    existing: &Existing,
    memory: &Memory,
) -> Inventory {
    with_gateway_apart(aws, all_as_hosts(spec, aws, existing, memory))
}

fn with_gateway_apart(aws: &AwsSpec, mut inventory: Inventory) -> Inventory {
    inventory.gateway = aws.gateway().map(|_| inventory.hosts.remove(0));
    inventory
}

/// The controller or the gateway is the first.
fn all_as_hosts(spec: &Spec, aws: &AwsSpec, existing: &Existing, memory: &Memory) -> Inventory {
    let mut hosts: Vec<Host> = Vec::new();
    // A template counts only for the run that has woken it.
    let is_awake = |node: &AwsNode| {
        let found =
            existing.instance(&node.name).filter(|it| state(it) == InstanceStateName::Running);
        found.is_some_and(|it| it.tag(tags::ELASTIC) == tags::of_life(node.life))
            && (node.life == Life::Elastic || memory.addresses.contains_key(&node.name))
    };
    let others = aws.nodes_that_live(&[Life::Elastic, Life::Template]);
    for node in aws.nodes().iter().chain(others.iter().filter(|node| is_awake(node))) {
        let mut host = host(node, existing.instance(&node.name), memory);
        host.login.identity_file = Some(identity_file(spec, aws));
        match hosts.first() {
            // Then only the controller need be open to the operator, and one login is asked for.
            Some(controller) => host.login.via = Some(Box::new(controller.login.clone())),
            None if spec.is_for_steward => host.login = Login::local(),
            // Not the lab's jump host.
            None if node.is_gateway() => {
                host.login.jump = aws.jump.clone().or_else(|| "none".parse().ok())
            }
            None => host.login.jump.clone_from(&aws.jump),
        }
        hosts.push(host);
    }
    let nodes = aws.nodes().into_iter().chain(others);
    let failures = nodes.filter_map(|node| memory.failed.get(&node.name).cloned());
    let findings = failures.chain(memory.not_resized.clone()).collect();
    Inventory { hosts, cluster_id: existing.cluster_id(), findings, ..Inventory::default() }
}

fn host(node: &AwsNode, found: Option<&ec2::Instance>, memory: &Memory) -> Host {
    let key = |tag| found?.tag(tag)?.parse().ok();
    let instance = Instance {
        id: found.and_then(|found| found.id().parse().ok()),
        running: found.is_some_and(|found| state(found) == InstanceStateName::Running),
        kind: found.and_then(|found| found.instance_type()).map(ToString::to_string),
        state: found.map(|found| state(found).to_string()),
        elastic: node.life != Life::Always,
        architecture: found.and_then(|it| it.architecture()).map(|it| as_uname(it.as_str())),
        booting: memory.booting.contains_key(&node.name),
        launch_key: key(tags::LAUNCH_KEY),
        public_address: found.and_then(|found| found.public_ip_address()?.parse().ok()),
        ..Instance::default()
    };

    let address = found.and_then(|found| found.private_ip_address()?.parse().ok());
    let way_in = instance.public_address.filter(|_| node.group.is_none()).or(address);
    let mut login =
        Login::new(built_in(&way_in.map_or_else(|| node.name.to_string(), |ip| ip.to_string())));
    (login.user, login.port) = (Some(built_in(USER)), NonZeroU16::new(22));
    login.host_keys =
        Some([tags::HOST_KEY, tags::LAUNCH_KEY].into_iter().filter_map(key).collect());
    let mut host = node.host(login);
    (host.address, host.instance) = (address, Some(instance));
    host
}

fn as_uname(architecture: &str) -> String {
    architecture.replace("arm64", "aarch64")
}

/// With disks, file systems and admins.
pub(crate) fn whole(build: &Build) -> Inventory {
    let Build { spec, aws, existing, desired, .. } = build;
    let mut inventory = all_as_hosts(spec, aws, existing, &build.work.memory());
    // The others are about to be ended.
    let kept = build.elastic_instances();
    inventory.hosts.retain(|host| {
        let is_woken =
            host.name.as_ref().is_some_and(|it| build.work.memory().addresses.contains_key(it));
        let elastic = host.instance.iter().filter(|it| it.elastic && !is_woken);
        elastic.flat_map(|it| &it.id).all(|id| kept.contains(&id.as_str()))
    });
    if let Some(controller) = inventory.hosts.first_mut().and_then(|host| host.instance.as_mut()) {
        let planned =
            desired.launch_settings.get(aws.first.name()).map(|it| as_uname(&it.architecture));
        controller.architecture = controller.architecture.take().or(planned);
    }
    inventory.reserve =
        (spec.is_elastic() && !build.api.is_steward).then(|| desired.reserve(aws, existing));
    let volumes = desired::volumes(spec);
    let nodes = aws.nodes_that_live(&[Life::Always, Life::Elastic, Life::Template]);
    let nodes: HashMap<_, _> = nodes.iter().map(|node| (&node.name, node)).collect();
    for Host { name, instance, .. } in &mut inventory.hosts {
        let Some((instance, node)) =
            instance.as_mut().zip(name.as_ref().and_then(|it| nodes.get(it)))
        else {
            continue;
        };
        let places = &desired.places;
        let place = existing
            .instance(&node.name)
            .and_then(|it| places.of(node, it))
            .unwrap_or(&places.all_of(node)[0]);
        instance.reaches_internet = place.reaches_internet(instance.public_address.is_some());
        instance.zone = place.zone.parse().ok().filter(|_| places.has_own(node));
        for wanted in volumes.iter().filter(|wanted| Some(&wanted.server) == name.as_ref()) {
            let holder = instance.id.as_ref().map(AsRef::as_ref);
            let is_attached = |volume: &&ec2::Volume| {
                volume.attachments().iter().any(|it| it.instance_id() == holder)
            };
            let Some(disk) = wanted.find(existing).filter(is_attached).and_then(|volume| {
                let is_new = wanted.ebs.id.is_none() && volume.tag(tags::BLANK).is_some();
                // Nitro shows a volume's id, less its hyphen, as the disk's serial.
                Some(Disk::new(volume.id().replace('-', "").parse().ok()?, is_new))
            }) else {
                continue;
            };
            match wanted.path.as_str() {
                DATA_DIRECTORY => instance.data_disk = Some(disk),
                _ => instance.disks.extend([(wanted.path.clone(), disk)]),
            }
        }
    }
    let file_systems = build.wanted_file_systems().filter_map(|(path, efs)| {
        Some((path.clone(), location(existing.file_system(path, efs)?, &desired.places.main.zone)?))
    });
    inventory.file_systems = file_systems.collect();
    for (path, efs) in build.wanted_file_systems() {
        let found = existing.file_system(path, efs);
        let zones = desired
            .places
            .all()
            .into_iter()
            .filter_map(|it| Some((it.zone.parse().ok()?, location(found?, &it.zone)?)));
        inventory.file_systems_by_zone.insert(path.clone(), zones.collect());
    }
    let lustre = desired::wanted_lustre(spec)
        .filter_map(|(path, it)| Some((path.clone(), existing.lustre_for(path, it)?.location()?)));
    (inventory.lustre, inventory.has_unfinished_storage) = (lustre.collect(), build.lacks_lustre());
    inventory.admin = Some(desired.admins.permanent(existing));
    with_gateway_apart(aws, inventory)
}
