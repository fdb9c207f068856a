//! Elastic nodes, for the operator and for the controller alike.

use std::net::Ipv4Addr;

use async_trait::async_trait;
use aws_sdk_ec2::types::InstanceStateName as State;
use cluster_core::{
    model::{
        event::Log,
        finding::Result,
        names::{ClusterId, MachineId, NodeName},
    },
    sites::{
        on_demand::{Awake, OnDemand},
        provider::Inventory,
    },
    spec::{GroupName, Life, Spec},
};

use crate::{
    error::{self, Refusal, unless},
    existing::{self, Existing, state},
    inventory,
    provider::{Aws, section},
    resources::{store_lines, terminate},
    tags::{self, Tagged},
};

#[async_trait]
impl OnDemand for Aws {
    async fn entrust(&self, spec: &Spec) -> Result<()> {
        let work = self.work();
        let passes = async {
            let (mut existing, desired) = self.survey(spec).await?;
            loop {
                self.build(&work, spec, &desired, &existing)?.grant_controller_role().await?;
                if work.is_settled().await? {
                    return Ok(());
                }
                existing = self.existing(spec).await?;
            }
        };
        work.finish(passes.await)
    }

    async fn wake(&self, spec: &Spec, wanted: &[(NodeName, Ipv4Addr)]) -> Result<Inventory> {
        let work = self.work();
        work.memory().addresses = wanted.iter().cloned().collect();
        work.memory().salt = Some(ClusterId::random()?.to_string());
        let mut nodes = section(spec)?.nodes_that_live(&[Life::Elastic, Life::Template]);
        nodes.retain(|node| work.memory().addresses.contains_key(&node.name));
        let passes = async {
            let (mut existing, desired) = self.survey(spec).await?;
            loop {
                let build = self.build(&work, spec, &desired, &existing)?;
                build.wake(&nodes).await?;
                if work.is_settled().await? {
                    return error::Result::Ok(inventory::whole(&build));
                }
                existing.instances = Existing::machines(&self.api, &self.name).await?.instances;
            }
        };
        work.finish(passes.await)
    }

    async fn awake(&self) -> Result<Vec<Awake>> {
        let existing = Existing::machines(&self.api, &self.name).await?;
        let elastic = existing
            .live_instances()
            .filter(|it| it.tag(tags::ELASTIC) == Some(tags::ELASTIC_NODE));
        let awake = elastic.filter_map(|instance| {
            let node: NodeName = instance.tag(tags::NODE)?.parse().ok()?;
            let is_used = existing.instance(&node).is_some_and(|it| it.id() == instance.id())
                && matches!(state(instance), State::Pending | State::Running);
            Some(Awake::new(node, instance.id().parse().ok()?, !is_used))
        });
        Ok(awake.collect())
    }

    async fn end(&self, machine: &MachineId) -> Result<()> {
        Ok(unless(terminate(&self.api, machine.as_str()).await, Refusal::is_not_found)?)
    }

    async fn make_image(
        &self,
        spec: &Spec,
        group: &GroupName,
        template: &MachineId,
        recipe: &str,
    ) -> Result<()> {
        let (work, nodes) = (self.work(), section(spec)?.nodes_that_live(&[Life::Template]));
        let Some(node) = nodes.iter().find(|node| node.pool() == group.as_str()) else {
            return Ok(());
        };
        let passes = async {
            let (mut existing, desired) = self.survey(spec).await?;
            loop {
                self.build(&work, spec, &desired, &existing)?
                    .image(node, template.as_str(), recipe)
                    .await?;
                if work.is_settled().await? {
                    return Ok(());
                }
                existing.images = existing::images(&self.api, &self.name).await?;
            }
        };
        work.finish(passes.await)
    }

    async fn store_log(&self, machine: &MachineId, log: &Log) -> Result<()> {
        let stream = format!("{}/{machine}/{}", log.node, log.service);
        Ok(store_lines(&self.api, &self.name, &stream, &log.text).await?)
    }
}
