//! The life of an instance, but for its launch.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{Instance, InstanceStateName as State};
use cluster_core::{
    names::NodeName,
    run::{Action, Change},
    spec::{AwsNode, CONTROLLER_NAME},
};
use futures::{FutureExt, StreamExt, stream};

use super::{Build, Sweep};
use crate::{
    api::{Api, order},
    blueprint::difference,
    error::{Error, Result},
    holdings::{Holdings, state},
    tags::{self, Tagged},
    work::Work,
};

/// EC2 takes five launches or starts at once, and two a second after that.
const AT_ONCE: usize = 4;

fn node_of(instance: &Instance) -> &str {
    instance.tag(tags::NODE).unwrap_or("an unnamed node")
}

fn change(instance: &Instance, action: Action) -> Change {
    Change::new(node_of(instance), action, "instance")
}

impl Build<'_> {
    /// The controller is never replaced; the blueprint refuses that.
    pub(crate) fn replaces(&self, name: &NodeName, instance: &Instance) -> bool {
        self.aws
            .nodes()
            .iter()
            .any(|node| node.name == *name && self.outdates(node, instance).is_some())
    }

    pub(crate) fn outdates(&self, node: &AwsNode, instance: &Instance) -> Option<String> {
        node.group.and_then(|_| difference(instance, node, &self.blueprint.place))
    }

    pub(super) async fn instances(&self) -> Result<()> {
        let nodes = self.aws.nodes();
        let steps: Vec<_> = nodes.iter().map(|node| self.instance(node).boxed()).collect();
        let results: Vec<_> = stream::iter(steps).buffered(AT_ONCE).collect().await;
        results.into_iter().collect()
    }

    async fn instance(&self, node: &AwsNode<'_>) -> Result<()> {
        if self.work.memory().failed.contains_key(&node.name) {
            return Ok(());
        }
        let Some(instance) = self.held.instance(&node.name) else {
            let is_leaving = |old: &Instance| node_of(old) == node.name.as_str();
            // The old one counts against the quota, and holds the volumes, until it is gone.
            return self.launch(node, !self.held.present_instances().any(is_leaving)).await;
        };
        if let Some(key) = self.outdates(node, instance) {
            let change =
                Change::new(&node.name, Action::Remove, format!("instance, for a new `{key}`"));
            self.work.change(change, Some(instance.id()), |id| terminate(self.api, id)).await?;
            return self.launch(node, false).await;
        }
        let started = start_one(self.api, self.work, instance).await;
        excuse(self.work, &node.name, started)?;
        let is_running = state(instance) == State::Running;
        self.instance_profile(node, instance, is_running).await?;
        self.extra_groups(node, instance).await
    }

    async fn extra_groups(&self, node: &AwsNode<'_>, instance: &Instance) -> Result<()> {
        let Some(wanted) = self.security_groups(node) else { return Ok(()) };
        let first = instance.network_interfaces().first();
        let had: BTreeSet<_> =
            first.iter().flat_map(|it| it.groups()).filter_map(|group| group.group_id()).collect();
        if first.is_none() || had == wanted.iter().map(String::as_str).collect() {
            return Ok(());
        }
        let request = self.api.ec2.modify_instance_attribute().set_groups(Some(wanted));
        let update = |id| order!(ModifyInstanceAttribute, request.instance_id(id));
        self.work
            .change(
                Change::new(&node.name, Action::Update, "security groups"),
                Some(instance.id()),
                update,
            )
            .await
    }

    pub(super) fn security_groups(&self, node: &AwsNode) -> Option<Vec<String>> {
        let extra = node.machine.security_groups.iter().map(ToString::to_string);
        Some(std::iter::once(self.group()?.id().to_owned()).chain(extra).collect())
    }
}

/// The other nodes go on without one that there is no room for. Without the controller they can't.
pub(super) fn excuse(work: &Work, node: &NodeName, result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.is(|why| why.is_capacity() || why.is_quota()) => {
            give_up(work, node, error)
        }
        other => other,
    }
}

pub(super) fn give_up(work: &Work, node: &NodeName, error: Error) -> Result<()> {
    let finding = cluster_core::finding::Finding::from(error).on(node);
    if node.as_str() == CONTROLLER_NAME {
        return Err(finding.into());
    }
    work.memory().failed.insert(node.clone(), finding);
    Ok(())
}

fn terminate(api: &Api, id: &str) -> impl Future<Output = Result<()>> + use<> {
    // One a call, since one that is gone would fail the call for all.
    order!(TerminateInstances, api.ec2.terminate_instances().instance_ids(id))
}

async fn start_one(api: &Api, work: &Work<'_>, instance: &Instance) -> Result<()> {
    let state = state(instance);
    if state == State::Running {
        return Ok(());
    }
    if let Ok(node) = node_of(instance).parse() {
        work.memory().booting.insert(node, instance.id().to_owned());
    }
    if state == State::Pending {
        work.wait_for(format!("instance of {}", node_of(instance)));
        return Ok(());
    }
    let start = |id| order!(StartInstances, api.ec2.start_instances().instance_ids(id));
    work.change(
        change(instance, Action::Start),
        (state == State::Stopped).then(|| instance.id()),
        start,
    )
    .await
}

/// One pass of `start`.
pub(crate) async fn start(api: &Api, work: &Work<'_>, held: &Holdings) -> Result<()> {
    let mut instances: Vec<_> = held.live_instances().collect();
    // If there is no room for the controller, nothing else should cost money.
    instances.sort_by_key(|instance| node_of(instance) != CONTROLLER_NAME);
    for instance in instances {
        let Ok(node) = node_of(instance).parse() else { continue };
        if !work.memory().failed.contains_key(&node) {
            excuse(work, &node, start_one(api, work, instance).await)?;
        }
    }
    Ok(())
}

/// One pass of `stop`. The controller goes last, so that the others can unmount its shares.
pub(crate) async fn stop(api: &Api, work: &Work<'_>, held: &Holdings) -> Result<()> {
    let awake: Vec<_> =
        held.live_instances().filter(|instance| state(instance) != State::Stopped).collect();
    let only_controller = awake.iter().all(|instance| node_of(instance) == CONTROLLER_NAME);
    for instance in awake {
        if state(instance) != State::Running {
            work.wait_for(format!("instance of {}", node_of(instance)));
            continue;
        }
        let is_its_turn = only_controller || node_of(instance) != CONTROLLER_NAME;
        let stop = |id| order!(StopInstances, api.ec2.stop_instances().instance_ids(id));
        work.change(change(instance, Action::Stop), is_its_turn.then(|| instance.id()), stop)
            .await?;
    }
    Ok(())
}

impl Sweep<'_> {
    pub(super) async fn instances(&self) -> Result<()> {
        let going: Vec<_> =
            self.held.present_instances().filter(|instance| self.goes(*instance)).collect();
        for instance in going {
            if state(instance) == State::ShuttingDown {
                self.work.wait_for(format!("end of {}", node_of(instance)));
            } else {
                self.work
                    .change(change(instance, Action::Remove), Some(instance.id()), |id| {
                        terminate(self.api, id)
                    })
                    .await?;
            }
        }
        Ok(())
    }
}
