//! The security groups and the profile of an instance that exists. What an organisation's own
//! tools have attached stays.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::Instance;

use super::{Build, iam::profile_of, interfaces::EFA_ONLY};
use crate::{prelude::*, tags::Tags};

fn we_attached(instance: &Instance, name: &str) -> bool {
    instance.tag(tags::ATTACHED).is_some_and(|names| names.split(' ').any(|ours| ours == name))
}

impl Build<'_> {
    pub(super) fn security_groups(&self, node: &AwsNode) -> Option<Vec<String>> {
        let extra = node.machine.security_groups.iter().map(ToString::to_string);
        Some(std::iter::once(self.group()?.id().to_owned()).chain(extra).collect())
    }

    /// The value of [`tags::ATTACHED`].
    pub(super) fn attached(&self, node: &AwsNode) -> String {
        let extra = node.machine.security_groups.iter().map(ToString::to_string);
        join(extra.chain(self.profile_name(node)), " ")
    }

    pub(super) async fn attachments(
        &self,
        node: &AwsNode<'_>,
        instance: &Instance,
        is_running: bool,
    ) -> Result<()> {
        let has_groups = self.extra_groups(node, instance).await?;
        let has_profile = self.instance_profile(node, instance, is_running).await?;
        let attached = self.attached(node);
        if instance.tag(tags::ATTACHED).unwrap_or_default() == attached {
            return Ok(());
        }
        let request =
            self.api.ec2.create_tags().set_tags(Tags::none().with(tags::ATTACHED, attached).ec2());
        let needs = (has_groups && has_profile).then(|| instance.id());
        let change = Change::new(&node.name, Action::Update, "instance's tags");
        self.work.change(change, needs, |id| order!(CreateTags, request.resources(id))).await
    }

    /// Like the next, this returns whether all is as it should be.
    async fn extra_groups(&self, node: &AwsNode<'_>, instance: &Instance) -> Result<bool> {
        let interfaces = instance.network_interfaces();
        let first = interfaces.iter().find(|it| it.interface_type() != Some(EFA_ONLY));
        let (Some(wanted), Some(first)) = (self.security_groups(node), first) else {
            return Ok(true);
        };
        let had: BTreeSet<_> =
            first.groups().iter().filter_map(|group| group.group_id.clone()).collect();
        let wanted: BTreeSet<_> =
            had.iter().filter(|id| !we_attached(instance, id)).cloned().chain(wanted).collect();
        if had == wanted {
            return Ok(true);
        }
        let (ec2, groups) = (&self.api.ec2, Some(wanted.into_iter().collect()));
        let update = |id| async move {
            // EC2 takes an instance's id only if the instance has one interface.
            if interfaces.len() == 1 {
                let request = ec2.modify_instance_attribute().set_groups(groups);
                return order!(ModifyInstanceAttribute, request.instance_id(id)).await;
            }
            let request = ec2.modify_network_interface_attribute().set_groups(groups);
            let request = request.set_network_interface_id(first.network_interface_id.clone());
            order!(ModifyNetworkInterfaceAttribute, request).await
        };
        let change = Change::new(&node.name, Action::Update, "security groups");
        self.work.change(change, Some(instance.id()), update).await.map(|()| false)
    }

    async fn instance_profile(
        &self,
        node: &AwsNode<'_>,
        instance: &Instance,
        is_running: bool,
    ) -> Result<bool> {
        let (ec2, id) = (&self.api.ec2, instance.id());
        let is_ours =
            |name: &&str| we_attached(instance, name) || *name == self.unique_name(node.pool());
        let wanted = self.profile_name(node);
        let had = profile_of(instance).filter(|name| wanted.is_some() || is_ours(name));
        if had == wanted.as_deref() {
            return Ok(true);
        }
        let change = |action| Change::new(&node.name, action, "instance profile");
        if had.is_some() {
            let detach = |_| async move {
                let request = ec2
                    .describe_iam_instance_profile_associations()
                    .filters(filter("instance-id", [id]));
                let found = pages!(
                    DescribeIamInstanceProfileAssociations,
                    request,
                    iam_instance_profile_associations
                );
                for association in found.await? {
                    let request = ec2
                        .disassociate_iam_instance_profile()
                        .set_association_id(association.association_id);
                    order!(DisassociateIamInstanceProfile, request).await?;
                }
                Ok(())
            };
            self.work.change(change(Action::Detach), is_running.then_some(id), detach).await?;
        }
        if wanted.is_some() {
            let request = ec2.associate_iam_instance_profile().instance_id(id);
            let needs = self.profile(node).filter(|_| had.is_none() && is_running);
            let attach = |profile| {
                order!(AssociateIamInstanceProfile, request.set_iam_instance_profile(profile))
            };
            self.work.change(change(Action::Attach), needs, attach).await?;
        }
        Ok(false)
    }
}
