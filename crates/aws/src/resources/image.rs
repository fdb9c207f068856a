//! The images that elastic nodes start from.

use aws_sdk_ec2::types::{DeleteSnapshotReturnCode, ImageState, ResourceType, SnapshotReturnCodes};

use super::{Build, Removal};
use crate::{desired::image_shape, prelude::*};

impl Build<'_> {
    /// EC2 shuts the instance down for a moment, so that its disk is whole.
    pub(crate) async fn image(
        &self,
        template: &AwsNode<'_>,
        instance: &str,
        recipe: &str,
    ) -> Result<()> {
        let group = template.pool();
        // No two images can have one name, so a repeat makes no second one.
        let name = self.unique_name(&format!("{group}-{instance}"));
        let Some(image) = self.existing.images.iter().find(|image| image.name() == Some(&name))
        else {
            let shape = self.desired.launch_settings.get(group).map(|it| image_shape(template, it));
            let tags = self.tags(group).with(tags::GROUP, group);
            let own = tags
                .clone()
                .with(tags::RECIPE, recipe)
                .with(tags::SHAPE, shape.unwrap_or_default());
            let request = self.api.ec2.create_image().instance_id(instance).name(name);
            let request = request
                .tag_specifications(own.on(ResourceType::Image))
                .tag_specifications(tags.on(ResourceType::Snapshot));
            let change = Change::new(group, Action::Create, "image for its elastic nodes");
            return self.work.change(change, Some(()), |()| order!(CreateImage, request)).await;
        };
        match image.state() {
            Some(ImageState::Available) => {}
            Some(ImageState::Pending | ImageState::Transient) | None => {
                self.work.wait_long_for(&format!("image of {group}, which takes minutes"));
            }
            Some(_) => {
                let why = image.state_reason().and_then(|it| it.message()).unwrap_or_default();
                let finding =
                    Finding::error(Code::CloudFailed, "AWS could not make the group's image");
                return Err(finding.log(why).remedy("run the command again").into());
            }
        }
        Ok(())
    }
}

impl Removal<'_> {
    pub(super) async fn images(&self) -> Result<()> {
        for image in self.existing.images.iter().filter(|image| self.removes(*image)) {
            let request = self.api.ec2.deregister_image().delete_associated_snapshots(true);
            let group = image.tag(tags::GROUP).unwrap_or_default();
            let remove = |id| async move {
                let reply = call!(DeregisterImage, request.image_id(id)).await?;
                left_behind(reply.delete_snapshot_results()).map_or(Ok(()), |it| Err(it.into()))
            };
            self.work
                .change(self.removal(format!("image of {group}")), Some(image.id()), remove)
                .await?;
        }
        Ok(())
    }
}

/// An image goes even if its snapshots don't.
fn left_behind(results: &[DeleteSnapshotReturnCode]) -> Option<Finding> {
    let left = results.iter().filter(|it| it.return_code() != Some(&SnapshotReturnCodes::Success));
    let ids = join(left.filter_map(|it| it.snapshot_id()), ", ");
    (!ids.is_empty()).then(|| {
        Finding::error(
            Code::StillBilled,
            format!("an image is removed, but not its snapshot {ids}"),
        )
        .remedy("delete the snapshot with `aws ec2 delete-snapshot`, and run the command again")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_that_stays_is_named() {
        let result = |id, code: &str| {
            DeleteSnapshotReturnCode::builder().snapshot_id(id).return_code(code.into()).build()
        };
        let results = [result("snap-1", "success"), result("snap-2", "missing-permissions")];
        assert!(left_behind(&results[..1]).is_none());
        assert!(left_behind(&results).unwrap().message.ends_with("its snapshot snap-2"));
    }
}
