//! Placement groups, which keep a group's instances close together.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{PlacementStrategy, ResourceType};

use super::{Build, Removal};
use crate::{desired::Place, prelude::*};

impl Build<'_> {
    /// A placement group is in one zone.
    pub(super) fn placement_name(&self, node: &AwsNode, place: &Place) -> Option<String> {
        let suffix = if place.zone == self.desired.places.main.zone {
            String::new()
        } else {
            format!(".{}", place.zone)
        };
        node.group
            .filter(|(_, group)| group.placement_group)
            .map(|_| self.unique_name(node.pool()) + &suffix)
    }

    /// Each with its group of nodes.
    pub(super) fn wanted_placement_groups(&self) -> BTreeSet<(String, String)> {
        let nodes = self.aws.samples();
        let places = nodes.iter().flat_map(|node| {
            self.desired.places.all_of(node).iter().map(move |place| (node, place))
        });
        places
            .filter_map(|(node, place)| {
                Some((node.pool().to_owned(), self.placement_name(node, place)?))
            })
            .collect()
    }

    pub(super) fn has_placement_group(&self, name: &str) -> bool {
        self.existing.placement_groups.iter().any(|group| group.group_name() == Some(name))
    }

    pub(super) async fn placement_groups(&self) -> Result<()> {
        let wanted = self.wanted_placement_groups();
        for (pool, name) in wanted.into_iter().filter(|(_, name)| !self.has_placement_group(name)) {
            // Two changes with one text would count as one.
            let zone =
                name.split_once('.').map(|(_, zone)| format!(" in {zone}")).unwrap_or_default();
            let request = self
                .api
                .ec2
                .create_placement_group()
                .group_name(name)
                .strategy(PlacementStrategy::Cluster);
            let request =
                request.tag_specifications(self.tags(&pool).on(ResourceType::PlacementGroup));
            let change = self.change(Action::Create, format!("placement group for {pool}{zone}"));
            self.work
                .change(change, self.key_pair_id(), |_| order!(CreatePlacementGroup, request))
                .await?;
        }
        Ok(())
    }
}

impl Removal<'_> {
    pub(super) async fn placement_groups(&self) -> Result<()> {
        let names = self.existing.placement_groups.iter().filter_map(|group| group.group_name());
        for name in names.filter(|name| !self.keep.contains(*name)) {
            let is_empty = self
                .existing
                .present_instances()
                .all(|it| it.placement().and_then(|p| p.group_name()) != Some(name));
            let delete = |name| {
                order!(DeletePlacementGroup, self.api.ec2.delete_placement_group().group_name(name))
            };
            self.work
                .change(
                    self.removal(format!("placement group {name}")),
                    is_empty.then_some(name),
                    delete,
                )
                .await?;
        }
        Ok(())
    }
}
