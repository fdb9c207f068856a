//! What AWS charges for: in what exists, and in what a config asks for.

use aws_sdk_ec2::types::{Instance, InstanceStateName, Volume};
use cluster_core::{
    sites::billing::{Billed, Charge, Charges},
    spec::{LOGS_PRICE, MONTHLY_LOGS_GIB, TRAFFIC_PRICE, instance::DATA_DIRECTORY},
};
use indexmap::IndexMap;

use crate::{
    bill::PREPAID,
    desired::{self, Wanted, deployment, wanted_lustre},
    existing::{is_elastic, state},
    prelude::*,
    provider::spent,
    resources::Build,
};

/// What a gp3 volume has at no charge: operations, and MiB, a second.
const FREE_WITH_GP3: (u64, u64) = (3000, 125);

fn amount(number: Option<i32>) -> u64 {
    number.unwrap_or(0).unsigned_abs().into()
}

fn machine(pool: &str, kinds: Vec<String>) -> Charge {
    let what = format!("{pool}: {}", kinds.join(" or "));
    Charge { what, prices: kinds, quantity: 1, billed: Billed::AsMachine }
}

fn running(instance: &Instance) -> Charge {
    let node = instance.tag(tags::NODE).unwrap_or_default();
    let pool = node.rsplit_once('-').map_or(node, |(group, _)| group);
    machine(pool, Vec::from_iter(instance.instance_type().map(ToString::to_string)))
}

fn root_disk(gib: u64) -> Charge {
    Charge::new("root disks", "gp3", gib, Billed::UntilDown)
}

fn address(is_elastic_ip: bool, count: usize) -> Charge {
    match is_elastic_ip {
        true => Charge::new("the Elastic IP", "ipv4", count as u64, Billed::UntilDown),
        false => Charge::new("public addresses", "ipv4", count as u64, Billed::WhileOn),
    }
}

/// Only the blocks that are in use are billed, and AWS does not say how many those are.
fn image(gib: u64) -> Charge {
    Charge::new("images, at most", "snapshot", gib, Billed::UntilDown)
}

fn lustre(path: &str, gib: u64, throughput: Option<i32>) -> Charge {
    let price = throughput.map_or("lustre-scratch".into(), |it| format!("lustre-{it}"));
    Charge::new(format!("Lustre for {path}"), &price, gib, Billed::UntilDeleted)
}

/// A volume as it is, or with `wanted` as it will be.
fn volume(path: &str, found: Option<&Volume>, wanted: Option<&Wanted>) -> [Charge; 3] {
    let ebs = wanted.map(|it| it.ebs.clone()).unwrap_or_default();
    let had = found.and_then(|it| it.volume_type()).map(ToString::to_string);
    let kind = ebs.kind.map(|it| it.to_string()).or(had).unwrap_or_else(|| "gp3".into());
    // Nothing is ever lowered.
    let larger = |wanted: Option<u64>, had: fn(&Volume) -> Option<i32>| {
        wanted.unwrap_or(0).max(amount(found.and_then(had)))
    };
    let (iops, throughput) = (
        larger(ebs.iops.map(u64::from), Volume::iops),
        larger(ebs.throughput.map(u64::from), Volume::throughput),
    );
    let (iops, throughput) = match kind.as_str() {
        "gp3" => (iops.saturating_sub(FREE_WITH_GP3.0), throughput.saturating_sub(FREE_WITH_GP3.1)),
        "io2" => (iops, 0),
        _ => (0, 0),
    };
    let what = if path == DATA_DIRECTORY {
        "the data volume".into()
    } else {
        format!("the volume of {path}")
    };
    [
        Charge::new(
            &what,
            &kind,
            larger(ebs.size.map(|it| it.gib()), Volume::size),
            Billed::UntilDeleted,
        ),
        Charge::new(format!("{what}: IOPS"), &format!("{kind}-iops"), iops, Billed::UntilDeleted),
        Charge::new(
            format!("{what}: throughput"),
            "gp3-throughput",
            throughput,
            Billed::UntilDeleted,
        ),
    ]
}

/// Equal things as one.
fn summed(charges: impl IntoIterator<Item = Charge>) -> Vec<Charge> {
    let mut sums = IndexMap::<_, Charge>::new();
    for charge in charges.into_iter().filter(|it| it.quantity > 0) {
        let quantity = charge.quantity;
        sums.entry((charge.what.clone(), charge.prices.clone()))
            .and_modify(|it| it.quantity += quantity)
            .or_insert(charge);
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by_key(|it| it.billed != Billed::AsMachine);
    for charge in sums.iter_mut().filter(|it| it.billed == Billed::AsMachine && it.quantity > 1) {
        charge.what = charge.what.replacen(": ", &format!(": {} of ", charge.quantity), 1);
    }
    sums
}

impl Existing {
    fn root_gib(&self, instance: &Instance) -> Option<u64> {
        let is_its = |it: &&Volume| {
            it.attachments().iter().any(|it| it.instance_id() == Some(instance.id()))
        };
        self.root_volumes.iter().find(is_its).map(|it| amount(it.size()))
    }

    /// The data that stays whatever the config says, but for what `is_wanted`.
    fn data(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Charge> {
        let volumes = self.volumes.iter().filter(|it| !is_wanted(it.id()));
        let volumes =
            volumes.flat_map(|it| volume(it.tag(tags::SHARE).unwrap_or_default(), Some(it), None));
        let efs = self.file_systems.iter().map(|it| {
            let gib = it.about.size_in_bytes().map_or(0, |it| it.value().unsigned_abs()) >> 30;
            let what = format!(
                "EFS for {}, at its present size",
                it.about.tag(tags::SHARE).unwrap_or_default()
            );
            Charge::new(what, "efs", gib, Billed::UntilDeleted)
        });
        let others =
            self.own_lustre().map(|it| &it.about).filter(|it| !is_wanted(it.id())).map(|it| {
                let throughput =
                    it.lustre_configuration().and_then(|it| it.per_unit_storage_throughput());
                lustre(
                    it.tag(tags::SHARE).unwrap_or_default(),
                    amount(it.storage_capacity()),
                    throughput,
                )
            });
        volumes.chain(efs).chain(others).collect()
    }

    /// What exists, as both what is present and what is standing.
    pub(crate) fn charges(&self) -> Charges {
        let lasting = || self.live_instances().filter(|it| !is_elastic(it));
        let on = || {
            lasting().filter(|it| {
                matches!(state(it), InstanceStateName::Pending | InstanceStateName::Running)
            })
        };
        let is_own_address =
            |address: &&str| self.addresses.iter().all(|it| it.public_ip() != Some(address));
        let public = on().filter_map(Instance::public_ip_address).filter(is_own_address).count();
        let images = self
            .images
            .iter()
            .flat_map(|it| it.block_device_mappings())
            .map(|it| image(amount(it.ebs().and_then(|it| it.volume_size()))));
        let all = (on().map(running))
            .chain(lasting().filter_map(|it| self.root_gib(it)).map(root_disk))
            .chain([address(false, public), address(true, self.addresses.len())])
            .chain(images)
            .chain(self.data(|_| false));
        let (present, spent_when_off) = (summed(all), self.volumes.iter().find_map(spent::of));
        Charges { standing: present.clone(), present, spent_when_off, ..Charges::default() }
    }
}

impl Build<'_> {
    /// The instance, root disk and address of `node`.
    fn charges_of(&self, node: &AwsNode) -> [Charge; 3] {
        let stays = |it: &&Instance| node.life == Life::Always && self.outdates(node, it).is_none();
        let found = self.existing.instance(&node.name).filter(stays);
        let listed = || {
            let kinds = match self.desired.reservations.is_block(node) {
                true => vec![PREPAID.into()],
                false => node.machine.instance_type.iter().map(ToString::to_string).collect(),
            };
            machine(node.pool(), kinds)
        };
        let planned_gib = self.desired.launch_settings.get(node.pool()).map(|it| it.root_gib);
        let has_elastic_ip = node.group.is_none() && self.aws.first.has_elastic_ip();
        let is_public =
            self.desired.places.choices(node).iter().any(|it| it.gives_public_address(node));
        [
            found.filter(|it| !self.resizes(node, it)).map_or_else(listed, running),
            root_disk(found.and_then(|it| self.existing.root_gib(it)).or(planned_gib).unwrap_or(0)),
            address(has_elastic_ip, (has_elastic_ip || is_public).into()),
        ]
    }

    pub(crate) fn charges(&self) -> Charges {
        let Build { spec, aws, existing, .. } = self;
        let (mut standing, mut wanted_ids) =
            (Vec::from_iter(aws.nodes().iter().flat_map(|it| self.charges_of(it))), Vec::new());
        let mut charges = existing.charges();
        for template in aws.nodes_that_live(&[Life::Template]) {
            let parts = self.charges_of(&template);
            standing.push(image(parts[1].quantity));
            charges.groups.extend(template.group.map(|(name, _)| (name.clone(), parts.into())));
        }
        for wanted in desired::volumes(spec).iter().filter(|it| it.ebs.id.is_none()) {
            let found = wanted.find(existing);
            wanted_ids.extend(found.map(Tagged::id));
            standing.extend(volume(wanted.path.as_str(), found, Some(wanted)));
        }
        for (path, wanted) in wanted_lustre(spec).filter(|(_, it)| it.id.is_none()) {
            wanted_ids.extend(existing.lustre_for(path, wanted).map(|it| it.about.id()));
            standing.push(lustre(
                path.as_str(),
                wanted.size.map_or(0, |it| it.gib()),
                deployment(wanted).1,
            ));
        }
        standing.extend(existing.data(|id| wanted_ids.contains(&id)));
        if spec.budget.is_some() && spec.ships_logs() {
            let what = "CloudWatch logs, at most";
            standing.push(Charge::new(what, LOGS_PRICE, MONTHLY_LOGS_GIB, Billed::WhileOn));
        }
        (charges.standing, charges.channels) = (summed(standing), spec.channels());
        let traffic = Charge::new("traffic to the lab", TRAFFIC_PRICE, 1, Billed::WhileOn);
        charges.traffic = aws.gateway().map(|_| traffic);
        charges
    }
}
