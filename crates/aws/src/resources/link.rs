//! What joins a network of the cluster's own to a lab: the gateway's subnet, and routes and rules for the lab's addresses.
//!
//! The gateway has a route table of its own. A lab host with a public address has the same one inside the tunnel
//! and outside, so the nodes' routes would lead the tunnel's own packets back into it.

use std::net::Ipv4Addr;

use aws_sdk_ec2::types::{AttributeBooleanValue, IpPermission, IpRange, ResourceType, RouteTable};
use cluster_core::spec::GATEWAY_NAME;
use futures::FutureExt;
use ipnet::Ipv4Net;

use super::{
    Blocks, Build, Removal,
    network::{EVERYWHERE, attached_to},
    security_group::ANY_PROTOCOL,
};
use crate::{desired::is_main, prelude::*, work::all};

/// A route table takes 50 routes by default, and a security group 60 rules.
const MOST_BLOCKS: usize = 30;
const UDP: &str = "udp";

fn change(action: Action, resource: impl Into<String>) -> Change {
    Change::new(GATEWAY_NAME, action, resource)
}

/// Few enough blocks to cover `addresses`. The gateway itself passes on only what is for one of the addresses.
fn covering(addresses: &[Ipv4Addr]) -> Vec<String> {
    let widened = |length| {
        let blocks = addresses.iter().map(|it| Ipv4Net::new_assert(*it, length).trunc());
        Ipv4Net::aggregate(&blocks.collect())
    };
    let blocks = (8..=32)
        .rev()
        .map(widened)
        .find(|it| it.len() <= MOST_BLOCKS)
        .unwrap_or_else(|| widened(8));
    blocks.iter().map(ToString::to_string).collect()
}

fn rule(protocol: &str, port: Option<i32>, source: &str) -> IpPermission {
    let rule = IpPermission::builder().ip_protocol(protocol).set_from_port(port).set_to_port(port);
    rule.ip_ranges(IpRange::builder().cidr_ip(source).build()).build()
}

fn leads_out(table: &RouteTable) -> bool {
    table.routes().iter().any(|route| route.destination_cidr_block() == Some(EVERYWHERE))
}

impl<'a> Build<'a> {
    pub(super) fn gateway_subnet(&self) -> Option<&'a str> {
        let block = self.aws.gateway().map(|_| Blocks::of(self.aws).of_gateway())?;
        let mut subnets = self.existing.subnets.iter();
        subnets
            .find(|it| it.vpc_id() == self.vpc() && it.cidr_block() == Some(&block))
            .map(Tagged::id)
    }

    /// Of two, the one that is in use.
    pub(super) fn gateway_table(&self) -> Option<&'a RouteTable> {
        let tables = self
            .existing
            .own_route_tables()
            .filter(|it| self.aws.gateway().is_some() && it.vpc_id() == self.vpc());
        tables.min_by_key(|it| it.associations().is_empty())
    }

    /// Only once it has its own way out.
    pub(super) fn connected_gateway_subnet(&self) -> Option<&'a str> {
        self.gateway_table()
            .filter(|it| leads_out(it) && !it.associations().is_empty())
            .and(self.gateway_subnet())
    }

    pub(super) async fn gateway_network(&self) -> Result<()> {
        let Some(gateway) = self.aws.gateway() else { return Ok(()) };
        let (ec2, work, tags) = (&self.api.ec2, self.work, self.tags(GATEWAY_NAME));
        let (vpc, subnet, table) =
            (self.key_pair_id().and(self.vpc()), self.gateway_subnet(), self.gateway_table());
        let mut steps = Vec::new();
        if subnet.is_none() {
            let request = ec2.create_subnet().cidr_block(Blocks::of(self.aws).of_gateway());
            let request = request
                .availability_zone(&self.desired.places.main.zone)
                .tag_specifications(tags.on(ResourceType::Subnet));
            steps.push(
                work.change(change(Action::Create, "subnet"), vpc, |vpc| {
                    order!(CreateSubnet, request.vpc_id(vpc))
                })
                .boxed(),
            );
        }
        if table.is_none() {
            let request =
                ec2.create_route_table().tag_specifications(tags.on(ResourceType::RouteTable));
            steps.push(
                work.change(change(Action::Create, "route table"), vpc, |vpc| {
                    order!(CreateRouteTable, request.vpc_id(vpc))
                })
                .boxed(),
            );
        }
        if !table.is_some_and(leads_out) {
            let way_out = self.gateway().filter(|it| attached_to(it).is_some()).map(Tagged::id);
            let request = ec2.create_route().destination_cidr_block(EVERYWHERE);
            let create = |(table, way_out)| {
                order!(CreateRoute, request.route_table_id(table).gateway_id(way_out))
            };
            steps.push(
                work.change(
                    change(Action::Create, "route to the internet"),
                    table.map(Tagged::id).zip(way_out),
                    create,
                )
                .boxed(),
            );
        }
        if table.is_none_or(|it| it.associations().is_empty()) {
            let attach = |(table, subnet)| {
                order!(
                    AssociateRouteTable,
                    ec2.associate_route_table().route_table_id(table).subnet_id(subnet)
                )
            };
            steps.push(
                work.change(
                    change(Action::Attach, "route table"),
                    table.map(Tagged::id).zip(subnet),
                    attach,
                )
                .boxed(),
            );
        }
        let instance = self.existing.first_instance();
        if instance.is_none_or(|it| it.source_dest_check() != Some(false)) {
            let request = ec2
                .modify_instance_attribute()
                .source_dest_check(AttributeBooleanValue::builder().value(false).build());
            let allow = |id| order!(ModifyInstanceAttribute, request.instance_id(id));
            steps.push(
                work.change(
                    change(Action::Update, "source/destination check"),
                    instance.map(Tagged::id),
                    allow,
                )
                .boxed(),
            );
        }
        // WireGuard answers nobody who lacks a key, and a campus's address can change.
        let wanted = [(Some(gateway.port.get().into()), EVERYWHERE.to_owned())];
        steps.push(self.rules(UDP, wanted.into(), "rule for WireGuard").boxed());
        all(steps).await
    }

    /// Leaves the security group with exactly these ports and sources for `protocol`.
    async fn rules(
        &self,
        protocol: &str,
        wanted: Vec<(Option<i32>, String)>,
        what: &str,
    ) -> Result<()> {
        let (ec2, group) = (&self.api.ec2, self.group());
        let rules = group
            .iter()
            .flat_map(|it| it.ip_permissions())
            .filter(|it| it.ip_protocol() == Some(protocol));
        let present = rules.flat_map(|rule| {
            let port = rule.from_port().filter(|_| protocol != ANY_PROTOCOL);
            rule.ip_ranges().iter().filter_map(move |it| Some((port, it.cidr_ip()?.to_owned())))
        });
        let (present, id) = (Vec::from_iter(present), group.map(Tagged::id));
        let named = |action, (port, source): &(Option<i32>, String)| match port {
            Some(port) => change(action, format!("{what} on port {port}")),
            None => change(action, format!("{what} from {source}")),
        };
        for it in wanted.iter().filter(|it| !present.contains(it)) {
            let request =
                ec2.authorize_security_group_ingress().ip_permissions(rule(protocol, it.0, &it.1));
            self.work
                .change(named(Action::Create, it), id, |id| {
                    order!(AuthorizeSecurityGroupIngress, request.group_id(id))
                })
                .await?;
        }
        for it in present.iter().filter(|it| !wanted.contains(it)) {
            let request =
                ec2.revoke_security_group_ingress().ip_permissions(rule(protocol, it.0, &it.1));
            self.work
                .change(named(Action::Remove, it), id, |id| {
                    order!(RevokeSecurityGroupIngress, request.group_id(id))
                })
                .await?;
        }
        Ok(())
    }

    /// One pass towards routes and rules for exactly the hosts at `lab`.
    pub(crate) async fn route_to_lab(&self, lab: &[Ipv4Addr]) -> Result<()> {
        let (ec2, blocks) = (&self.api.ec2, covering(lab));
        let table =
            self.existing.route_tables.iter().find(|it| it.vpc_id() == self.vpc() && is_main(it));
        let interface = self
            .existing
            .first_instance()
            .and_then(|it| it.network_interfaces().first()?.network_interface_id());
        let routes = table.iter().flat_map(|it| it.routes());
        let routes = Vec::from_iter(
            routes.filter_map(|it| it.destination_cidr_block().zip(it.network_interface_id())),
        );
        let (id, route) = (table.map(Tagged::id), |action, block: &str| {
            change(action, format!("route to {block} in the lab"))
        });
        let is_right = |(block, to): &(&str, &str)| {
            Some(*to) == interface && blocks.iter().any(|it| it == block)
        };
        for (block, to) in routes.iter().filter(|it| !is_right(it)) {
            let request = ec2.delete_route().destination_cidr_block(*block);
            self.work
                .change(route(Action::Remove, block), id.map(|id| (id, to)), |(id, _)| {
                    order!(DeleteRoute, request.route_table_id(id))
                })
                .await?;
        }
        for block in
            blocks.iter().filter(|block| !routes.iter().any(|it| it.0 == *block && is_right(it)))
        {
            let request = ec2.create_route().destination_cidr_block(block);
            let needs = id.zip(interface).filter(|_| routes.iter().all(|it| it.0 != block));
            let create = |(id, interface)| {
                order!(CreateRoute, request.route_table_id(id).network_interface_id(interface))
            };
            self.work.change(route(Action::Create, block), needs, create).await?;
        }
        self.rules(
            ANY_PROTOCOL,
            blocks.iter().map(|it| (None, it.clone())).collect(),
            "rule for the lab's traffic",
        )
        .await
    }
}

impl Removal<'_> {
    pub(super) async fn route_tables(&self) -> Result<()> {
        let ec2 = &self.api.ec2;
        for table in self.existing.own_route_tables().filter(|it| self.removes(*it)) {
            for id in table.associations().iter().filter_map(|it| it.route_table_association_id()) {
                let detach = |id| {
                    order!(
                        DisassociateRouteTable,
                        ec2.disassociate_route_table().association_id(id)
                    )
                };
                self.work
                    .change(
                        change(Action::Detach, "route table"),
                        self.has_left(table.vpc_id()).then_some(id),
                        detach,
                    )
                    .await?;
            }
            let delete = |id| order!(DeleteRouteTable, ec2.delete_route_table().route_table_id(id));
            self.work
                .change(
                    change(Action::Remove, "route table"),
                    table.associations().is_empty().then(|| table.id()),
                    delete,
                )
                .await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_lab_gets_wider_blocks() {
        let lab = |count: u8, step: u8| {
            Vec::from_iter((1..=count).map(|it| Ipv4Addr::new(192, 168, 1, it * step)))
        };
        assert_eq!(covering(&lab(3, 1)), ["192.168.1.1/32", "192.168.1.2/31"]);
        assert_eq!(covering(&lab(30, 2)).len(), 30);
        assert_eq!(covering(&lab(100, 2)).len(), 9);
    }
}
