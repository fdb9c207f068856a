//! Instances once they exist, for the operator and for the controller alike.

use async_trait::async_trait;
use aws_sdk_ec2::types::InstanceStateName as State;
use cluster_core::{
    model::{
        event::Log,
        finding::Result,
        names::{MachineId, SshKey},
    },
    sites::instances::{Diagnostics, ElasticInstance, Instances},
};

use crate::{
    diagnostics,
    existing::state,
    prelude::*,
    provider::Aws,
    resources::{store_lines, terminate},
    tags::Tags,
};

#[async_trait]
impl Instances for Aws {
    async fn elastic_instances(&self) -> Result<Vec<ElasticInstance>> {
        let existing = Existing::machines(&self.api, &self.name).await?;
        let elastic = existing
            .live_instances()
            .filter(|it| it.tag(tags::ELASTIC) == Some(tags::ELASTIC_NODE));
        let awake = elastic.filter_map(|instance| {
            let node: NodeName = instance.tag(tags::NODE)?.parse().ok()?;
            let is_used = existing.instance(&node).is_some_and(|it| it.id() == instance.id())
                && matches!(state(instance), State::Pending | State::Running);
            Some(ElasticInstance {
                node,
                machine: instance.id().parse().ok()?,
                is_useless: !is_used,
            })
        });
        Ok(awake.collect())
    }

    async fn end(&self, machine: &MachineId) -> Result<()> {
        Ok(unless(terminate(&self.api, machine.as_str()).await, Refusal::is_not_found)?)
    }

    async fn note_host_key(&self, id: &MachineId, key: &SshKey) -> Result<()> {
        let tag = Tags::none().with(tags::HOST_KEY, key);
        let request = self.api.ec2.create_tags().resources(id.as_str()).set_tags(tag.ec2());
        Ok(order!(CreateTags, request).await?)
    }

    async fn note_launch_key_gone(&self, id: &MachineId) -> Result<()> {
        self.untag(id.as_str(), tags::LAUNCH_KEY).await
    }

    async fn has_ended(&self, node: &NodeName) -> Result<bool> {
        Ok(diagnostics::has_ended(&self.api, &self.name, node).await?)
    }

    async fn diagnostics(&self, node: &NodeName) -> Result<Diagnostics> {
        Ok(diagnostics::of(&self.api, &self.name, node).await?)
    }

    async fn store_log(&self, machine: &MachineId, log: &Log) -> Result<()> {
        let stream = format!("{}/{machine}/{}", log.node, log.service);
        Ok(store_lines(&self.api, &self.name, &stream, &log.text).await?)
    }
}
