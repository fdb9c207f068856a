//! Another instance type for the controller: off, changed, and on again.

use aws_sdk_ec2::types::{AttributeValue, Instance, InstanceStateName as State};
use cluster_core::model::change::Impact;

use super::{Build, instance::start_one};
use crate::{
    desired::{TYPE_KEY, difference},
    existing::state,
    prelude::*,
};

impl Build<'_> {
    pub(crate) fn resizes(&self, node: &AwsNode, instance: &Instance) -> bool {
        let is_wanted =
            difference(instance, node, &self.desired.places).as_deref() == Some(TYPE_KEY);
        node.group.is_none() && (is_wanted || self.work.memory().old_type.is_some())
    }

    /// If AWS has no room for any listed type, it goes back to the one that it had.
    pub(super) async fn resize(&self, node: &AwsNode<'_>, instance: &Instance) -> Result<()> {
        let (ec2, id, present) = (&self.api.ec2, instance.id(), join(instance.instance_type(), ""));
        let (old, listed) = {
            let mut memory = self.work.memory();
            let tried = memory.types_tried.get(&node.name).copied().unwrap_or(0);
            (
                memory.old_type.get_or_insert(present.clone()).clone(),
                node.machine.instance_type.get(tried),
            )
        };
        let wanted = listed.map_or(old.as_str(), |kind| kind.as_str());
        if present != wanted {
            let mut change =
                Change::new(&node.name, Action::Update, format!("instance type {wanted}"));
            change.impact = Impact::Restart;
            if state(instance) == State::Running && !self.work.is_dry() {
                let stop = |id| order!(StopInstances, ec2.stop_instances().instance_ids(id));
                return self
                    .work
                    .change(Change::new(&node.name, Action::Stop, "instance"), Some(id), stop)
                    .await;
            }
            let kind = AttributeValue::builder().value(wanted).build();
            let modify = |id| {
                order!(
                    ModifyInstanceAttribute,
                    ec2.modify_instance_attribute().instance_id(id).instance_type(kind)
                )
            };
            return self
                .work
                .change(change, (state(instance) == State::Stopped).then_some(id), modify)
                .await;
        }
        match start_one(self.api, self.work, instance).await {
            Err(error)
                if listed.is_some() && error.is(|why| why.is_capacity() || why.is_quota()) =>
            {
                let mut memory = self.work.memory();
                let tried = memory.types_tried.entry(node.name.clone()).or_default();
                *tried += 1;
                if *tried == node.machine.instance_type.len() {
                    let mut finding = Finding::from(error).on(&node.name);
                    finding.message += &format!("; the instance stays a {old}");
                    memory.not_resized = Some(finding);
                }
                Ok(())
            }
            Ok(()) => self.attachments(node, instance, state(instance) == State::Running).await,
            other => other,
        }
    }
}
