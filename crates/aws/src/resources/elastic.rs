//! The instances of elastic nodes.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use aws_sdk_ec2::types::{Instance, InstanceStateName as State};
use cluster_core::sites::on_demand::RUN_DIRECTORY;

use super::{Build, instance::give_up, terminate};
use crate::{existing::state, prelude::*};

/// EC2 takes two launches a second.
const LAUNCH_INTERVAL: Duration = Duration::from_millis(520);

/// Spaces out the launches of all the processes on the controller.
pub(super) async fn await_turn() -> Result<()> {
    let turn = || {
        let mut options = fs_err::OpenOptions::new();
        let file = options
            .create(true)
            .append(true)
            .open(format!("{RUN_DIRECTORY}/last-launch"))?
            .into_parts()
            .0;
        file.lock()?;
        let since = file.metadata()?.modified()?.elapsed().unwrap_or_default();
        std::thread::sleep(LAUNCH_INTERVAL.saturating_sub(since));
        file.set_modified(SystemTime::now())
    };
    let result = tokio::task::spawn_blocking(turn).await.map_err(std::io::Error::other).flatten();
    Ok(result.map_err(|error| Finding::error(Code::StepFailed, error.to_string()))?)
}

impl<'a> Build<'a> {
    /// Those that are as the config wants them.
    pub(super) fn current_elastic(&self) -> Vec<(AwsNode<'a>, &'a Instance)> {
        let nodes = self.aws.nodes_that_live(&[Life::Elastic]);
        let nodes: HashMap<_, _> = nodes.iter().map(|node| (node.name.as_str(), node)).collect();
        let current = self.existing.live_instances().filter_map(|instance| {
            let node = *nodes.get(instance.tag(tags::NODE)?)?;
            self.outdates(node, instance).is_none().then(|| (node.clone(), instance))
        });
        current.collect()
    }

    pub(crate) fn elastic_instances(&self) -> Vec<&'a str> {
        self.current_elastic().into_iter().map(|(_, instance)| instance.id()).collect()
    }

    /// One pass towards a running instance for each of `nodes`.
    pub(crate) async fn wake(&self, nodes: &[AwsNode<'_>], paid_for: &[NodeName]) -> Result<()> {
        // An instance with GPUs can take minutes to end, and the others must not wait for that.
        let can_go_on =
            self.api.is_steward && nodes.iter().any(|it| !self.awaits_last_instance(it));
        for (index, node) in nodes.iter().enumerate() {
            if self.work.memory().failed.contains_key(&node.name)
                || (can_go_on && self.awaits_last_instance(node))
            {
                continue;
            }
            if let Err(error) = self.wake_one(node, paid_for).await {
                give_up(self.work, &node.name, error)?;
            }
            // What AWS has refused one node, it would refuse the rest of its group in that zone.
            let mut memory = self.work.memory();
            let tried = memory.types_tried.get(&node.name).copied().unwrap_or(0);
            let refusal =
                memory.failed.get(&node.name).filter(|it| it.code != Code::NoAddress).cloned();
            for other in nodes[index + 1..]
                .iter()
                .filter(|other| other.pool() == node.pool() && self.zone(other) == self.zone(node))
            {
                if !memory.booting.contains_key(&other.name)
                    && self.existing.instance(&other.name).is_none()
                {
                    let theirs = memory.types_tried.entry(other.name.clone()).or_default();
                    *theirs = tried.max(*theirs);
                    memory
                        .failed
                        .extend(refusal.clone().map(|it| (other.name.clone(), it.on(&other.name))));
                }
            }
        }
        Ok(())
    }

    fn zone(&self, node: &AwsNode) -> Option<&str> {
        self.desired.places.choices(node).first().map(|it| it.zone.as_str())
    }

    /// That has the node's address until it is gone.
    fn has_ending_instance(&self, node: &AwsNode) -> bool {
        let is_ending = |it: &Instance| {
            state(it) == State::ShuttingDown && it.tag(tags::NODE) == Some(node.name.as_str())
        };
        self.existing.instances.iter().any(is_ending)
    }

    fn awaits_last_instance(&self, node: &AwsNode) -> bool {
        self.has_ending_instance(node)
            && self.existing.instance(&node.name).is_none()
            && !self.work.memory().booting.contains_key(&node.name)
    }

    async fn wake_one(&self, node: &AwsNode<'_>, paid_for: &[NodeName]) -> Result<()> {
        let name = &node.name;
        let Some(instance) = self.existing.instance(name) else {
            // Its instance has ended since the ledger was asked. The timer comes back to it.
            if node.life == Life::Elastic && self.spec.budget.is_some() && !paid_for.contains(name)
            {
                return Ok(());
            }
            let address = self.work.memory().addresses.get(name).copied();
            if let Some(address) = address.filter(|it| self.desired.taken.contains(it)) {
                let message = format!(
                    "something else has taken its address, {address}; `cluster up` gives it another"
                );
                return Err(Finding::error(Code::NoAddress, message).into());
            }
            let must_wait = self.has_ending_instance(node);
            if must_wait {
                self.work.wait_for(format!("end of {name}'s last instance"));
            }
            return self.launch(node, !must_wait).await;
        };
        match state(instance) {
            State::Running => {}
            State::Pending => self.work.wait_for(format!("instance of {name}")),
            _ => {
                let change = Change::new(name, Action::Remove, "instance");
                self.work.change(change, Some(instance.id()), |id| terminate(self.api, id)).await?;
            }
        }
        Ok(())
    }
}
