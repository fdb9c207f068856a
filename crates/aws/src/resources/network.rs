//! A network of the cluster's own: a VPC, a subnet in each zone, a gateway and a route. A user's network is
//! never changed.

use std::net::Ipv4Addr;

use aws_sdk_ec2::types::{InternetGateway, ResourceType, Subnet, Vpc};
use futures::FutureExt;

use super::{Build, Removal};
use crate::{
    desired::{Place, is_main},
    prelude::*,
    work::all,
};

pub(super) const EVERYWHERE: &str = "0.0.0.0/0";

/// How the /16 of a network of our own is divided.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    start: [u8; 2],
    has_gateway: bool,
}

impl Blocks {
    pub(crate) fn of(aws: &AwsSpec) -> Self {
        let [first, second, ..] = aws.network.addr().octets();
        Self { start: [first, second], has_gateway: aws.gateway().is_some() }
    }

    fn address(self, third: u8, fourth: u8) -> Ipv4Addr {
        Ipv4Addr::new(self.start[0], self.start[1], third, fourth)
    }

    /// With a gateway, its second half is left for that.
    pub(crate) fn main(self) -> String {
        format!("{}/{}", self.address(0, 0), if self.has_gateway { 19 } else { 18 })
    }

    /// Each zone has a block of its own after the main one, so adding a zone moves no other.
    pub(crate) fn of_zone(self, zone: &str) -> String {
        let letter = zone.bytes().last().unwrap_or(b'a').saturating_sub(b'a') % 12;
        format!("{}/20", self.address(64 + 16 * letter, 0))
    }

    pub(super) fn of_gateway(self) -> String {
        format!("{}/28", self.address(32, 0))
    }
}

pub(super) fn attached_to(gateway: &InternetGateway) -> Option<&str> {
    gateway.attachments().iter().find_map(|attachment| attachment.vpc_id())
}

impl<'a> Build<'a> {
    /// Of two, the one that is further along.
    pub(super) fn vpc(&self) -> Option<&'a str> {
        if let Some(subnet) = &self.desired.places.main.borrowed {
            return subnet.vpc_id();
        }
        let (existing, mut memory) = (self.existing, self.work.memory());
        let unfitness = |vpc: &&Vpc| {
            let id = Some(vpc.id());
            (
                existing.live_instances().all(|instance| instance.vpc_id() != id),
                memory.vpc.as_deref() != id,
                existing
                    .all_file_systems()
                    .flat_map(|found| &found.targets)
                    .all(|target| target.vpc_id() != id),
                existing.subnets.iter().all(|subnet| subnet.vpc_id() != id),
            )
        };
        let chosen = existing.vpcs.iter().min_by_key(unfitness)?.id();
        memory.vpc = Some(chosen.to_owned());
        Some(chosen)
    }

    pub(super) fn subnet(&self, place: &'a Place) -> Option<&'a str> {
        let is_there = |it: &&Subnet| {
            it.vpc_id() == self.vpc()
                && it.availability_zone() == Some(&place.zone)
                && Some(it.id()) != self.gateway_subnet()
        };
        let own = || self.existing.subnets.iter().find(is_there);
        place.borrowed.as_ref().or_else(own).map(Tagged::id)
    }

    pub(super) fn gateway(&self) -> Option<&'a InternetGateway> {
        let with = |vpc| self.existing.gateways.iter().find(|gateway| attached_to(gateway) == vpc);
        with(self.vpc()).or_else(|| with(None))
    }

    /// Whether an Elastic IP can be used.
    pub(super) fn is_connected(&self) -> bool {
        self.desired.places.main.borrowed.is_some()
            || self.gateway().and_then(attached_to).is_some()
    }

    pub(super) async fn network(&self) -> Result<()> {
        if self.desired.places.main.borrowed.is_some() {
            return Ok(());
        }
        let (ec2, work, tags) = (&self.api.ec2, self.work, self.tags(""));
        let (key_pair_id, vpc, gateway) = (self.key_pair_id(), self.vpc(), self.gateway());
        let mut steps = Vec::new();
        if vpc.is_none() {
            let request = ec2
                .create_vpc()
                .cidr_block(self.aws.network.to_string())
                .tag_specifications(tags.on(ResourceType::Vpc));
            steps.push(
                work.change(self.change(Action::Create, "VPC"), key_pair_id, |_| {
                    order!(CreateVpc, request)
                })
                .boxed(),
            );
        }
        for place in self.desired.places.all().into_iter().filter(|it| self.subnet(it).is_none()) {
            let zone = &place.zone;
            let request = ec2
                .create_subnet()
                .cidr_block(self.desired.places.block(place))
                .availability_zone(zone);
            let request = request.tag_specifications(tags.on(ResourceType::Subnet));
            let change = self.change(Action::Create, format!("subnet in {zone}"));
            steps.push(
                work.change(change, key_pair_id.and(vpc), |vpc| {
                    order!(CreateSubnet, request.vpc_id(vpc))
                })
                .boxed(),
            );
        }
        if gateway.is_none() {
            let request = ec2
                .create_internet_gateway()
                .tag_specifications(tags.on(ResourceType::InternetGateway));
            let change = self.change(Action::Create, "internet gateway");
            steps.push(
                work.change(change, key_pair_id, |_| order!(CreateInternetGateway, request))
                    .boxed(),
            );
        }
        let attached = gateway.filter(|gateway| attached_to(gateway).is_some()).map(Tagged::id);
        if attached.is_none() {
            let attach = |(vpc, gateway)| {
                order!(
                    AttachInternetGateway,
                    ec2.attach_internet_gateway().vpc_id(vpc).internet_gateway_id(gateway)
                )
            };
            let change = self.change(Action::Attach, "internet gateway");
            steps.push(work.change(change, vpc.zip(gateway.map(Tagged::id)), attach).boxed());
        }
        let table =
            self.existing.route_tables.iter().find(|table| table.vpc_id() == vpc && is_main(table));
        if !table
            .iter()
            .flat_map(|table| table.routes())
            .any(|route| route.destination_cidr_block() == Some(EVERYWHERE))
        {
            let request = ec2.create_route().destination_cidr_block(EVERYWHERE);
            let create = |(table, gateway)| {
                order!(CreateRoute, request.route_table_id(table).gateway_id(gateway))
            };
            let needs = table.and_then(|table| table.route_table_id()).zip(attached);
            steps.push(
                work.change(self.change(Action::Create, "route to the internet"), needs, create)
                    .boxed(),
            );
        }
        all(steps).await
    }
}

impl Removal<'_> {
    pub(super) async fn network(&self) -> Result<()> {
        for subnet in
            self.existing.subnets.iter().filter(|it| self.removes(*it) && self.keeps_vpc_of(it))
        {
            let id = subnet.id();
            let is_empty = self.existing.present_instances().all(|it| it.subnet_id() != Some(id))
                && self.our_mount_targets().all(|(_, target)| target.subnet_id() != id);
            let what = format!("subnet in {}", subnet.availability_zone().unwrap_or_default());
            self.remove_subnet(what, is_empty.then_some(id)).await?;
        }
        self.spare_networks().await
    }

    fn keeps_vpc_of(&self, subnet: &Subnet) -> bool {
        self.existing.vpcs.iter().any(|it| Some(it.id()) == subnet.vpc_id() && !self.removes(it))
    }

    async fn remove_subnet(&self, what: String, id: Option<&str>) -> Result<()> {
        let delete = |id| order!(DeleteSubnet, self.api.ec2.delete_subnet().subnet_id(id));
        self.work.change(self.removal(what), id, delete).await
    }

    /// Leaves the subnets of a VPC that stays, since nodes may still mount through them.
    pub(super) async fn spare_networks(&self) -> Result<()> {
        let (ec2, work, existing) = (&self.api.ec2, self.work, self.existing);
        for subnet in
            existing.subnets.iter().filter(|it| self.removes(*it) && !self.keeps_vpc_of(it))
        {
            self.remove_subnet(
                "subnet".into(),
                self.has_left(subnet.vpc_id()).then(|| subnet.id()),
            )
            .await?;
        }
        for gateway in existing.gateways.iter().filter(|gateway| self.removes(*gateway)) {
            let (id, vpc) = (gateway.id(), attached_to(gateway));
            if let Some(vpc) = vpc {
                let request = ec2.detach_internet_gateway().internet_gateway_id(id).vpc_id(vpc);
                let change = Change::new(self.name, Action::Detach, "internet gateway");
                work.change(change, self.has_left(Some(vpc)).then_some(id), |_| {
                    order!(DetachInternetGateway, request)
                })
                .await?;
            }
            let delete = |id| {
                order!(DeleteInternetGateway, ec2.delete_internet_gateway().internet_gateway_id(id))
            };
            work.change(self.removal("internet gateway"), vpc.is_none().then_some(id), delete)
                .await?;
        }
        self.route_tables().await?;
        for vpc in existing.vpcs.iter().filter(|vpc| self.removes(*vpc)) {
            let id = Some(vpc.id());
            let is_empty = existing.subnets.iter().all(|subnet| subnet.vpc_id() != id)
                && existing.own_route_tables().all(|table| table.vpc_id() != id)
                && existing.groups.iter().all(|group| group.vpc_id() != id)
                && existing.gateways.iter().all(|gateway| attached_to(gateway) != id);
            work.change(self.removal("VPC"), id.filter(|_| is_empty), |id| {
                order!(DeleteVpc, ec2.delete_vpc().vpc_id(id))
            })
            .await?;
        }
        Ok(())
    }
}
