//! The life of an instance, but for its launch.

use aws_sdk_ec2::types::{Instance, InstanceStateName as State};
use futures::{FutureExt, StreamExt, stream};

use super::{Build, Removal};
use crate::{
    desired::difference,
    error::Error,
    existing::{FIRST_NAMES, is_elastic, is_live, state},
    prelude::*,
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
    /// The controller is never replaced; `desired` refuses that.
    pub(crate) fn replaces(&self, name: &NodeName, instance: &Instance) -> bool {
        self.aws
            .nodes()
            .iter()
            .any(|node| node.name == *name && self.outdates(node, instance).is_some())
    }

    pub(crate) fn outdates(&self, node: &AwsNode, instance: &Instance) -> Option<String> {
        node.group.and_then(|_| difference(instance, node, &self.desired.places))
    }

    pub(super) async fn instances(&self, spares: &Removal<'_>) -> Result<()> {
        // An old instance counts against the quota, and holds its volumes, until it is gone.
        let is_free =
            !self.existing.present_instances().any(|it| spares.removes(it) && !is_elastic(it));
        let nodes = self.aws.nodes();
        let steps: Vec<_> = nodes.iter().map(|node| self.instance(node, is_free).boxed()).collect();
        let results: Vec<_> = stream::iter(steps).buffered(AT_ONCE).collect().await;
        results.into_iter().collect::<Result<()>>()?;
        for (node, instance) in self.current_elastic() {
            if state(instance) == State::Running {
                self.attachments(&node, instance, true).await?;
            }
        }
        Ok(())
    }

    async fn instance(&self, node: &AwsNode<'_>, is_free: bool) -> Result<()> {
        if self.work.memory().failed.contains_key(&node.name) {
            return Ok(());
        }
        let Some(instance) = self.existing.instance(&node.name) else {
            return self.launch(node, is_free).await;
        };
        if let Some(key) = self.outdates(node, instance) {
            let change =
                Change::new(&node.name, Action::Remove, format!("instance, for a new `{key}`"));
            self.work.change(change, Some(instance.id()), |id| terminate(self.api, id)).await?;
            return self.launch(node, false).await;
        }
        if self.resizes(node, instance) {
            return self.resize(node, instance).await;
        }
        let started = start_one(self.api, self.work, instance).await;
        allow_no_capacity(self.work, &node.name, started)?;
        self.attachments(node, instance, state(instance) == State::Running).await
    }
}

/// The other nodes go on without one that there is no room for. Without the controller they can't.
pub(super) fn allow_no_capacity(work: &Work, node: &NodeName, result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.is(|why| why.is_capacity() || why.is_quota()) => {
            give_up(work, node, error)
        }
        other => other,
    }
}

pub(super) fn give_up(work: &Work, node: &NodeName, error: Error) -> Result<()> {
    let finding = cluster_core::model::finding::Finding::from(error).on(node);
    if FIRST_NAMES.contains(&node.as_str()) {
        return Err(finding.into());
    }
    work.memory().failed.insert(node.clone(), finding);
    Ok(())
}

pub(crate) fn terminate(api: &Api, id: &str) -> impl Future<Output = Result<()>> + use<> {
    // One a call, since one that is gone would fail the call for all.
    order!(TerminateInstances, api.ec2.terminate_instances().instance_ids(id))
}

pub(super) async fn start_one(api: &Api, work: &Work<'_>, instance: &Instance) -> Result<()> {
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

pub(crate) async fn start(api: &Api, work: &Work<'_>, existing: &Existing) -> Result<()> {
    let mut instances: Vec<_> = existing.live_instances().filter(|it| !is_elastic(it)).collect();
    // If there is no room for the controller, nothing else should cost money.
    instances.sort_by_key(|instance| !FIRST_NAMES.contains(&node_of(instance)));
    for instance in instances {
        let Ok(node) = node_of(instance).parse() else { continue };
        if !work.memory().failed.contains_key(&node) {
            allow_no_capacity(work, &node, start_one(api, work, instance).await)?;
        }
    }
    Ok(())
}

/// Whether it has more than its root disk, and so may serve shares. Servers go last, so that
/// their clients can finish writing and unmount.
fn serves(instance: &Instance) -> bool {
    FIRST_NAMES.contains(&node_of(instance)) || instance.block_device_mappings().len() > 1
}

pub(crate) async fn stop(api: &Api, work: &Work<'_>, existing: &Existing) -> Result<()> {
    let awake: Vec<_> =
        existing.live_instances().filter(|instance| state(instance) != State::Stopped).collect();
    let only_servers = awake.iter().all(|instance| serves(instance));
    for instance in awake {
        // A spot instance can't be stopped, and no elastic one has anything to keep.
        if is_elastic(instance) {
            work.change(change(instance, Action::Remove), Some(instance.id()), |id| {
                terminate(api, id)
            })
            .await?;
            continue;
        }
        if state(instance) != State::Running {
            work.wait_for(format!("instance of {}", node_of(instance)));
            continue;
        }
        let needs = (only_servers || !serves(instance)).then(|| instance.id());
        let stop = |id| order!(StopInstances, api.ec2.stop_instances().instance_ids(id));
        work.change(change(instance, Action::Stop), needs, stop).await?;
    }
    Ok(())
}

impl Removal<'_> {
    pub(super) async fn instances(&self) -> Result<()> {
        let mut going: Vec<_> =
            self.existing.present_instances().filter(|instance| self.removes(*instance)).collect();
        // On a busy cluster, some elastic node is always on its way out.
        going.retain(|it| self.keep.is_empty() || is_live(it) || !is_elastic(it));
        let only_servers = going.iter().all(|instance| serves(instance));
        for instance in going {
            if state(instance) == State::ShuttingDown {
                self.work.wait_for(format!("end of {}", node_of(instance)));
                continue;
            }
            let needs = (only_servers || !serves(instance)).then(|| instance.id());
            self.work
                .change(change(instance, Action::Remove), needs, |id| terminate(self.api, id))
                .await?;
        }
        Ok(())
    }
}
