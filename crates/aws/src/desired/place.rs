//! One zone or subnet, and what can be reached from there.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::{Instance, LocationType, RouteState, RouteTable, Subnet};
use cluster_core::spec::{CONTROLLER_NAME, SubnetId};

use super::{TYPE_KEY, machines::about, storage::volumes};
use crate::{prelude::*, resources::Blocks};

#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) zone: String,
    /// The user's subnet. `None` in a network of our own.
    pub(crate) borrowed: Option<Subnet>,
    /// The way out for a machine that has a public address.
    has_gateway: bool,
    /// The way out for one that has none.
    has_nat: bool,
}

impl Place {
    /// The cluster's own place. For a new network, its zone is empty unless something settles it.
    pub(super) async fn main(
        api: &Api,
        aws: &AwsSpec,
        spec: &Spec,
        existing: &Existing,
    ) -> Result<Self> {
        // A volume can't leave its zone.
        let disk_zone =
            volumes(spec).iter().find_map(|wanted| wanted.find(existing)?.availability_zone());
        let place = match &aws.subnet {
            Some(id) => borrow(api, id, aws.vpc.as_ref().map(AsRef::as_ref)).await?,
            None => {
                let block = Blocks::of(aws).main();
                let own = existing.subnets.iter().filter(|it| it.cidr_block() == Some(&block));
                let zone = own.filter_map(Subnet::availability_zone).chain(disk_zone).next();
                Self::own(zone.or(aws.zone.as_ref().map(AsRef::as_ref)).unwrap_or_default())
            }
        };
        check_kind_and_network(aws, spec, existing)?;
        place.check_unmoved(existing)?;
        if let Some(zone) = aws.zone.as_ref().filter(|zone| zone.as_str() != place.zone) {
            let message =
                format!("`zone` is {zone}, but the cluster's subnet or data is in {}", place.zone);
            let remedy = "volumes can't leave their zone; if they hold nothing of value, run `cluster down --delete-data`";
            return Err(Finding::error(Code::RefusedChange, message).remedy(remedy).into());
        }
        Ok(place)
    }

    /// A zone of the cluster's own network.
    pub(super) fn own(zone: &str) -> Self {
        Self { zone: zone.into(), borrowed: None, has_gateway: true, has_nat: false }
    }

    pub(super) fn holds(&self, instance: &Instance) -> bool {
        match &self.borrowed {
            Some(subnet) => instance.subnet_id() == Some(subnet.id()),
            None => instance.placement().and_then(|it| it.availability_zone()) == Some(&self.zone),
        }
    }

    pub(super) fn has_public_route(&self) -> bool {
        self.has_gateway
    }

    pub(crate) fn gives_public_address(&self, node: &AwsNode) -> bool {
        let by_subnet = self
            .borrowed
            .as_ref()
            .is_none_or(|subnet| subnet.map_public_ip_on_launch() == Some(true));
        node.machine.public_ip.unwrap_or(self.has_gateway && (by_subnet || node.group.is_none()))
    }

    pub(crate) fn reaches_internet(&self, has_public_address: bool) -> bool {
        self.has_nat || (self.has_gateway && has_public_address)
    }

    fn check_unmoved(&self, existing: &Existing) -> Result<()> {
        let is_here = |vpc: Option<&str>| match &self.borrowed {
            Some(subnet) => vpc == subnet.vpc_id(),
            None => existing.vpcs.iter().any(|own| Some(own.id()) == vpc),
        };
        let is_in_subnet = |id| self.borrowed.as_ref().is_none_or(|subnet| Some(subnet.id()) == id);
        if existing.groups.iter().all(|group| is_here(group.vpc_id()))
            && existing
                .instance(&built_in(CONTROLLER_NAME))
                .is_none_or(|it| is_in_subnet(it.subnet_id()))
            && (self.borrowed.is_none() || existing.vpcs.is_empty())
        {
            return Ok(());
        }
        let finding = Finding::error(
            Code::RefusedChange,
            "the cluster is in another network than the config says",
        );
        let remedy = match existing.own_lustre().next() {
            Some(_) => {
                "the cluster's Lustre file system can't leave its network, so undo this change in the config"
            }
            None => {
                "to move the cluster within its zone, run `cluster down`, which keeps the data, then `cluster up`"
            }
        };
        Err(finding.remedy(remedy).into())
    }

    pub(super) fn check_routes(&self, aws: &AwsSpec, nodes: &[AwsNode]) -> Option<Finding> {
        let wants_public = nodes.iter().any(|node| node.machine.public_ip == Some(true));
        let is_public = aws.first.has_elastic_ip() || self.gives_public_address(&nodes[0]);
        if (wants_public || aws.first.has_elastic_ip()) && !self.has_gateway {
            let message = "the subnet has no route to an internet gateway, so a public address would not work";
            let remedy =
                "use a public subnet; or leave out `elastic_ip` and `public_ip`, and set `jump`";
            Some(Finding::error(Code::NoWayOut, message).remedy(remedy))
        } else if self.borrowed.is_none() && !is_public {
            let message = "in the cluster's own network, a controller with no public address can't be reached";
            Some(
                Finding::error(Code::Unsuitable, message)
                    .remedy("remove the controller's `public_ip: false`"),
            )
        } else {
            let message = "the controller will have no route to the internet, which it needs to download packages";
            let remedy =
                "give the subnet a NAT gateway, unless the image uses a mirror of your own";
            (!self.reaches_internet(is_public))
                .then(|| Finding::warning(Code::NoWayOut, message).remedy(remedy))
        }
    }

    pub(super) async fn check_security_groups(
        &self,
        api: &Api,
        nodes: &[AwsNode<'_>],
        findings: &mut Vec<Finding>,
    ) -> Result<()> {
        let ids: BTreeSet<_> =
            nodes.iter().flat_map(|node| &node.machine.security_groups).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let request = api.ec2.describe_security_groups().filters(filter("group-id", &ids));
        let found = pages!(DescribeSecurityGroups, request, security_groups).await?;
        for id in ids {
            let group = found.iter().find(|group| group.id() == id.as_str());
            let vpc = self.borrowed.as_ref().and_then(Subnet::vpc_id);
            findings.extend(match group {
                None => Some(not_in_account(api, id)),
                Some(group) if group.vpc_id() == vpc => None,
                Some(_) => Some(
                    Finding::error(
                        Code::Unsuitable,
                        format!("{id} is in another VPC than the cluster"),
                    )
                    .remedy("set `subnet` to a subnet in that VPC"),
                ),
            });
        }
        Ok(())
    }
}

/// A hybrid cluster and one that is all in the cloud can't become each other, and a VPC keeps its addresses.
fn check_kind_and_network(aws: &AwsSpec, spec: &Spec, existing: &Existing) -> Result<()> {
    let first = existing.first_instance().and_then(|it| it.tag(crate::tags::NODE));
    if let Some(name) = first.filter(|name| *name != aws.first.name()) {
        let message = format!(
            "{} has a cluster named `{}` of another backend, with an instance named `{name}`",
            aws.region, spec.name
        );
        let finding = Finding::error(Code::RefusedChange, message).about(spec, "backend");
        return Err(finding
            .remedy("use the config that made that cluster, or give this cluster another `name`")
            .into());
    }
    let wanted = aws.network.to_string();
    let Some(block) =
        existing.vpcs.iter().filter_map(|it| it.cidr_block()).find(|it| *it != wanted)
    else {
        return Ok(());
    };
    let remedy = match spec.is_hybrid() {
        true => {
            "to change the network, run `cluster up --backend ssh`, which removes the cloud, and then `cluster up`"
        }
        false => {
            "to change the network, run `cluster down`, which keeps the data, and then `cluster up`"
        }
    };
    let finding = Finding::error(
        Code::RefusedChange,
        format!("the cluster's network is {block}, not {wanted}"),
    );
    Err(finding.about(spec, "aws.network").remedy(remedy).into())
}

pub(super) fn not_in_account(api: &Api, id: impl std::fmt::Display) -> Finding {
    Finding::error(Code::NotInAccount, format!("there is no {id} in {}", api.region))
        .remedy("check the id, `region` and AWS_PROFILE")
}

pub(super) async fn borrow(api: &Api, id: &SubnetId, wanted_vpc: Option<&str>) -> Result<Place> {
    let found = pages!(
        DescribeSubnets,
        api.ec2.describe_subnets().filters(filter("subnet-id", [id])),
        subnets
    );
    let subnet = found.await?.into_iter().next().ok_or_else(|| not_in_account(api, id))?;
    let vpc = subnet.vpc_id().unwrap_or_default();
    if let Some(wanted) = wanted_vpc.filter(|wanted| *wanted != vpc) {
        let finding =
            Finding::error(Code::Unsuitable, format!("{id} is in {vpc}, not in {wanted}"));
        return Err(finding
            .remedy("all of a cluster's subnets must be in one VPC; correct the subnet or `vpc`")
            .into());
    }
    let request = api.ec2.describe_route_tables().filters(filter("vpc-id", [vpc]));
    let tables = pages!(DescribeRouteTables, request, route_tables).await?;
    let own = tables
        .iter()
        .find(|table| table.associations().iter().any(|a| a.subnet_id() == Some(id.as_str())));
    let table = own.or_else(|| tables.iter().find(|table| is_main(table)));
    let way_out = table.into_iter().flat_map(RouteTable::routes).find(|route| {
        route.destination_cidr_block() == Some("0.0.0.0/0")
            && route.state() != Some(&RouteState::Blackhole)
    });
    let has_gateway =
        way_out.and_then(|route| route.gateway_id()).is_some_and(|id| id.starts_with("igw-"));
    Ok(Place {
        zone: subnet.availability_zone().unwrap_or_default().to_owned(),
        has_gateway,
        has_nat: way_out.is_some() && !has_gateway,
        borrowed: Some(subnet),
    })
}

pub(crate) fn is_main(table: &RouteTable) -> bool {
    table.associations().iter().any(|association| association.main() == Some(true))
}

/// `fixed` unless that is empty, and otherwise the first that sells the most of the pools' types.
pub(super) async fn zone_selling(
    api: &Api,
    spec: &Spec,
    pools: &[&AwsNode<'_>],
    fixed: &str,
    findings: &mut Vec<Finding>,
) -> Result<String> {
    let types: BTreeSet<_> = pools.iter().flat_map(|node| &node.machine.instance_type).collect();
    let request =
        api.ec2.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
    let request = request.filters(filter("instance-type", types));
    let offerings = pages!(DescribeInstanceTypeOfferings, request, instance_type_offerings).await?;
    let mut zones = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (zone, kind) in
        offerings.iter().filter_map(|offer| offer.location().zip(offer.instance_type()))
    {
        // Local Zones have longer names, and no EFS.
        if zone == fixed || zone.len() == api.region.as_str().len() + 1 {
            zones.entry(zone).or_default().insert(kind.as_str());
        }
    }
    let best = zones.iter().rev().max_by_key(|(_, sold)| sold.len()).map(|(zone, _)| *zone);
    let zone = best.filter(|_| fixed.is_empty()).unwrap_or(fixed);
    for (node, kind) in pools
        .iter()
        .flat_map(|node| node.machine.instance_type.iter().map(move |kind| (node, kind)))
    {
        let selling = zones.iter().filter(|(_, sold)| sold.contains(kind.as_str()));
        let selling: Vec<_> = selling.map(|(zone, _)| *zone).collect();
        let finding = match selling[..] {
            _ if selling.contains(&zone) => continue,
            [] => Finding::error(
                Code::UnknownInstanceType,
                format!("{kind} is not sold in {}, or is misspelt", api.region),
            )
            .remedy("`aws ec2 describe-instance-type-offerings` lists the types that are sold"),
            _ => {
                Finding::error(Code::NotSoldInZone, format!("the zone {zone} does not sell {kind}"))
                    .remedy(format!(
                        "choose another type or zone; this type is sold in {}",
                        join(selling, ", ")
                    ))
            }
        };
        findings.push(about(finding, spec, node, TYPE_KEY));
    }
    Ok(zone.to_owned())
}
