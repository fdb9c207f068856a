//! Where the cluster is, and where each group's nodes are.

use std::collections::{BTreeSet, HashMap};

use aws_sdk_ec2::types::{Instance, Subnet};
use futures::future::try_join_all;

use super::{
    Place, Reservations, difference,
    machines::about,
    place::{borrow, zone_selling},
    volumes,
};
use crate::{prelude::*, resources::Blocks};

pub(crate) struct Places {
    pub(crate) main: Place,
    /// Only of the groups that are not simply in the main one.
    by_group: HashMap<String, Vec<Place>>,
    /// They must be in the zone of their volumes, which is the main one.
    servers: Vec<NodeName>,
    blocks: Blocks,
}

impl Places {
    pub(super) async fn choose(
        api: &Api,
        aws: &AwsSpec,
        spec: &Spec,
        existing: &Existing,
        reservations: &Reservations,
        findings: &mut Vec<Finding>,
    ) -> Result<Self> {
        let main = Place::main(api, aws, spec, existing).await?;
        let servers = volumes(spec).into_iter().map(|it| it.server).collect();
        let mut places = Self { main, by_group: HashMap::new(), servers, blocks: Blocks::of(aws) };
        let vpc = places.main.borrowed.as_ref().and_then(Subnet::vpc_id);
        for (name, group) in &aws.groups {
            let mut own = try_join_all(group.subnets.iter().map(|id| borrow(api, id, vpc))).await?;
            own.extend(group.zones.iter().map(|zone| Place::own(zone.as_str())));
            let reserved =
                reservations.zone(name.as_str()).filter(|_| own.is_empty() && vpc.is_none());
            own.extend(reserved.map(Place::own));
            if !own.is_empty() {
                places.by_group.insert(name.to_string(), own);
            }
        }
        let nodes = aws.samples();
        if !api.is_steward {
            places.settle_zones(api, spec, &nodes, existing, findings).await?;
        }
        let (elsewhere, here): (Vec<_>, Vec<_>) =
            nodes.iter().cloned().partition(|it| places.has_own(it));
        findings.extend(
            places.main.check_routes(aws, &here).map(|finding| finding.about(spec, "aws.subnet")),
        );
        for node in &elsewhere {
            let finding =
                places.check_group(node).map(|(key, finding)| about(finding, spec, node, key));
            findings.extend(finding.filter(|it| !findings.contains(it)));
        }
        places.main.check_security_groups(api, &nodes, findings).await?;
        Ok(places)
    }

    /// Chooses the main zone if nothing has yet, and checks that each zone sells what is to be launched there.
    async fn settle_zones(
        &mut self,
        api: &Api,
        spec: &Spec,
        nodes: &[AwsNode<'_>],
        existing: &Existing,
        findings: &mut Vec<Finding>,
    ) -> Result<()> {
        let is_settled = |node: &&AwsNode| {
            existing.instance(&node.name).is_some_and(|it| difference(it, node, self).is_none())
        };
        let mut pools: Vec<_> = nodes.iter().filter(|node| !is_settled(node)).collect();
        pools.dedup_by(|a, b| a.pool() == b.pool());
        let (elsewhere, here): (Vec<_>, Vec<_>) =
            pools.into_iter().partition(|it| self.has_own(it));
        // Traffic between zones is billed, so a new cluster goes where a group is, if its own types are sold there.
        let near = elsewhere
            .first()
            .filter(|_| self.main.zone.is_empty())
            .map(|it| self.all_of(it)[0].zone.clone());
        if let Some(zone) = near {
            let mut unsold = Vec::new();
            zone_selling(api, spec, &here, &zone, &mut unsold).await?;
            self.main.zone = if unsold.is_empty() { zone } else { String::new() };
        }
        if !here.is_empty() {
            self.main.zone = zone_selling(api, spec, &here, &self.main.zone, findings).await?;
        }
        for node in elsewhere {
            for zone in BTreeSet::from_iter(self.all_of(node).iter().map(|it| &it.zone)) {
                zone_selling(api, spec, &[node], zone, findings).await?;
            }
        }
        Ok(())
    }

    /// With the key that it is about.
    fn check_group(&self, node: &AwsNode) -> Option<(&'static str, Finding)> {
        let own = self.all_of(node);
        if self.choices(node).is_empty() {
            let message =
                format!("{} serves a volume, and volumes are in {}", node.name, self.main.zone);
            let finding = Finding::error(Code::Unsuitable, message)
                .remedy("add that zone to the node's group, or name another `server`");
            return Some((self.key(), finding));
        }
        let private = own
            .iter()
            .find(|it| !it.has_public_route())
            .filter(|_| node.machine.public_ip == Some(true))?;
        let message = format!(
            "{} has no route to an internet gateway, so a public address would not work",
            private.borrowed.as_ref()?.id()
        );
        Some(("public_ip", Finding::error(Code::NoWayOut, message).remedy("leave `public_ip` out")))
    }

    /// The key of a group that lists its places.
    pub(super) fn key(&self) -> &'static str {
        if self.main.borrowed.is_some() { "subnets" } else { "zones" }
    }

    pub(crate) fn has_own(&self, node: &AwsNode) -> bool {
        self.by_group.contains_key(node.pool())
    }

    /// Those of the node's group, in the config's order. Never empty.
    pub(crate) fn all_of(&self, node: &AwsNode) -> &[Place] {
        self.by_group.get(node.pool()).map_or(std::slice::from_ref(&self.main), Vec::as_slice)
    }

    /// Where the node may be, the best first. An elastic node's address ties it to one.
    pub(crate) fn choices(&self, node: &AwsNode) -> Vec<&Place> {
        let all = self.all_of(node);
        let most = if node.life == Life::Always { all.len() } else { 1 };
        let in_turn = all.iter().cycle().skip(node.position() % all.len()).take(most);
        in_turn
            .filter(|it| it.zone == self.main.zone || !self.servers.contains(&node.name))
            .collect()
    }

    /// `None` if the instance is where its node may not be.
    pub(crate) fn of(&self, node: &AwsNode, instance: &Instance) -> Option<&Place> {
        self.choices(node).into_iter().find(|it| it.holds(instance))
    }

    /// Each once, and the main one first.
    pub(crate) fn all(&self) -> Vec<&Place> {
        let id = |it: &Place| (it.zone.clone(), it.borrowed.as_ref().map(|it| it.id().to_owned()));
        let mut others: Vec<_> =
            self.by_group.values().flatten().filter(|it| id(it) != id(&self.main)).collect();
        others.sort_by_key(|it| id(it));
        others.dedup_by_key(|it| id(it));
        [&self.main].into_iter().chain(others).collect()
    }

    /// The addresses of its subnet.
    pub(crate) fn block(&self, place: &Place) -> String {
        match place.borrowed.as_ref().and_then(Subnet::cidr_block) {
            Some(block) => block.into(),
            None if place.zone == self.main.zone => self.blocks.main(),
            None => self.blocks.of_zone(&place.zone),
        }
    }
}
