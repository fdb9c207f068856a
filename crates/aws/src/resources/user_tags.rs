//! Brings `aws.tags` onto what exists already.

use super::Build;
use crate::{prelude::*, tags::Tags};

/// What one CreateTags takes.
const MOST_IDS: usize = 1000;

fn lacking<'a, T: Tagged + 'a>(
    tags: &Tags,
    resources: impl IntoIterator<Item = &'a T>,
) -> Vec<&'a str> {
    resources.into_iter().filter(|resource| !tags.are_on(*resource)).map(Tagged::id).collect()
}

impl Build<'_> {
    pub(super) async fn user_tags(&self) -> Result<()> {
        let (existing, tags) = (self.existing, &Tags::of_user(self.aws));
        let instances = lacking(tags, existing.live_instances());
        let of_those =
            existing.live_instances().filter(|instance| instances.contains(&instance.id()));
        let roots = of_those.filter_map(|instance| {
            let mut disks = instance.block_device_mappings().iter();
            disks.find(|disk| disk.device_name() == instance.root_device_name())?.ebs()?.volume_id()
        });
        let ids = [
            roots.collect(),
            lacking(tags, &existing.key_pairs),
            lacking(tags, &existing.vpcs),
            lacking(tags, &existing.subnets),
            lacking(tags, &existing.gateways),
            lacking(tags, &existing.groups),
            lacking(tags, &existing.addresses),
            lacking(tags, &existing.placement_groups),
            lacking(tags, &existing.volumes),
            instances,
        ];
        for ids in ids.concat().chunks(MOST_IDS) {
            let request = self
                .api
                .ec2
                .create_tags()
                .set_resources(Some(ids.iter().map(|id| (*id).to_owned()).collect()));
            let update = |_| order!(CreateTags, request.set_tags(tags.ec2()));
            self.work.change(self.change(Action::Update, "tags"), Some(ids), update).await?;
        }
        for id in lacking(tags, existing.file_systems.iter().map(|found| &found.about)) {
            let update = |id| {
                order!(
                    TagResource,
                    self.api.efs.tag_resource().resource_id(id).set_tags(tags.efs())
                )
            };
            self.work.change(self.change(Action::Update, "tags"), Some(id), update).await?;
        }
        for found in existing.own_lustre().filter(|it| !tags.are_on(&it.about)) {
            let update = |arn| {
                order!(
                    TagLustre,
                    self.api.fsx.tag_resource().resource_arn(arn).set_tags(tags.fsx())
                )
            };
            self.work
                .change(self.change(Action::Update, "tags"), found.about.resource_arn(), update)
                .await?;
        }
        Ok(())
    }
}
