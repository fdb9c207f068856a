//! The difference between what is wanted and what was observed, as steps. Does no I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use serde::Serialize;

use super::{
    differ::Differ,
    manifest::{Entry, Item, Manifest},
    observe::Observed,
    people, revert,
    secrets::Secrets,
};
use crate::{
    names::HostPath,
    people::Move,
    resource::Resource,
    secret::{PasswordName, SecretName},
};

/// One line of what `plan` and `up` report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// A node's name, a share's path or the cluster's name.
    pub target: String,
    pub action: Action,
    pub resource: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    Create,
    Update,
    /// Overwrites a file that is not ours, and keeps the original.
    Replace,
    Install,
    Renumber,
    Start,
    Restart,
    Stop,
    Resume,
    Remove,
    Restore,
    Reload,
    Format,
    Mount,
    Unmount,
    Attach,
    Detach,
    Lock,
    Unlock,
    Run,
    Enable,
}

impl Change {
    pub fn new(target: impl ToString, action: Action, resource: impl Into<String>) -> Self {
        Self { target: target.to_string(), action, resource: resource.into() }
    }
}

impl Action {
    /// As in "installing packages munge".
    pub fn activity(self, resource: &str) -> String {
        let verb = match self {
            Self::Stop => "stopp".to_owned(),
            Self::Run => "runn".to_owned(),
            Self::Format => "formatt".to_owned(),
            action => action.to_string().trim_end_matches('e').to_owned(),
        };
        format!("{verb}ing {resource}")
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(super) steps: Vec<Step>,
    /// Saved before the first step, if it differs from the one on the host.
    pub(super) opening_manifest: Option<Manifest>,
    pub(super) ending: Ending,
    /// What its steps may take beyond the usual.
    pub(super) extra_time: Duration,
}

/// What secrets on a host are compared with.
#[derive(Clone, Copy)]
pub(crate) struct Baseline<'a> {
    pub(crate) controller: &'a Observed,
    pub(crate) secrets: &'a Secrets,
}

#[derive(Debug, PartialEq)]
pub(super) enum Ending {
    Nothing,
    /// Without the entries that the steps took back.
    Save(Manifest),
    ForgetHost,
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) action: Action,
    pub(super) resource: String,
    pub(super) calls: Vec<Call>,
}

/// A piece of a script. The functions are in `shell/`.
#[derive(Debug, PartialEq)]
pub(super) enum Call {
    Function(&'static str, Vec<String>),
    Content(Arc<[u8]>),
    Secret(SecretName),
    WithPassword(String, PasswordName),
}

pub(super) fn call<T: ToString>(
    function: &'static str,
    arguments: impl IntoIterator<Item = T>,
) -> Call {
    Call::Function(function, arguments.into_iter().map(|argument| argument.to_string()).collect())
}

impl Plan {
    fn of(steps: Vec<Step>) -> Self {
        Self { steps, opening_manifest: None, ending: Ending::Nothing, extra_time: Duration::ZERO }
    }

    /// Each move goes through all of the host's files.
    pub(crate) fn renumbering(moves: &[Move]) -> Self {
        let extra_time = Duration::from_secs(24 * 60 * 60);
        Self { extra_time, ..Self::of(moves.iter().map(people::renumbering).collect()) }
    }

    /// Adds `resources` to the host.
    pub(crate) fn adding<'a>(
        resources: impl Iterator<Item = &'a Resource>,
        manifest: &Manifest,
        observed: &Observed,
        baseline: Baseline,
    ) -> Self {
        let mut differ = Differ::new(observed, baseline);
        let known: HashMap<_, _> =
            manifest.entries.iter().map(|entry| (&entry.item, entry.existed)).collect();
        let mut opening = manifest.clone();
        let (mut steps, mut extra_time) = (Vec::new(), Duration::ZERO);
        for resource in resources {
            if let Resource::Hooks(hooks) = resource {
                extra_time += hooks.hooks.iter().map(|hook| hook.timeout).sum::<Duration>();
            }
            let item = Item::of(resource);
            let listed = item.as_ref().and_then(|item| known.get(item).copied());
            let existed = listed.unwrap_or_else(|| differ.is_there(resource));
            steps.extend(differ.steps(resource, listed.is_some(), existed));
            opening
                .entries
                .extend(item.filter(|_| listed.is_none()).map(|item| Entry { item, existed }));
        }
        let opening_manifest = (opening != *manifest).then_some(opening);
        Self { opening_manifest, extra_time, ..Self::of(steps) }
    }

    /// As [`Self::adding`], after taking back whatever else is in the manifest.
    pub(crate) fn exactly<'a>(
        resources: impl Iterator<Item = &'a Resource> + Clone,
        manifest: &Manifest,
        observed: &Observed,
        baseline: Baseline,
    ) -> Self {
        let wanted: HashSet<Item> = resources.clone().filter_map(Item::of).collect();
        let mut plan = Self::adding(resources, manifest, observed, baseline);
        let mut closing = plan.opening_manifest.as_ref().unwrap_or(manifest).clone();
        let stale: Vec<Entry> =
            closing.entries.extract_if(.., |entry| !wanted.contains(&entry.item)).collect();
        if !stale.is_empty() {
            let reverts = revert::steps(&stale, observed);
            plan.steps.retain(|step| !reverts.iter().any(|other| other.calls == step.calls));
            plan.steps.splice(..0, reverts);
            plan.ending = Ending::Save(closing);
        }
        plan
    }

    /// Takes back everything, the manifest too, and deletes the directories `data`.
    pub(crate) fn removing(manifest: &Manifest, observed: &Observed, data: &[HostPath]) -> Self {
        let mut steps = revert::steps(&manifest.entries, observed);
        steps.extend(data.iter().map(revert::remove_directory));
        Self { ending: Ending::ForgetHost, ..Self::of(steps) }
    }

    /// Deletes the directories `data` from a host that has no manifest.
    pub(crate) fn deleting(data: &[HostPath]) -> Self {
        Self::of(data.iter().map(revert::remove_directory).collect())
    }

    /// Only the NFS mounts among what this plan takes back. They go first on all hosts, since a
    /// server can neither finish its clients' writes nor unmount its disk once it has let go.
    pub(crate) fn remote_unmounts(&self) -> Self {
        let steps =
            self.steps.iter().filter(|step| step.action == Action::Unmount).map(|step| Step {
                action: step.action,
                resource: step.resource.clone(),
                calls: vec![call("unmount_if_remote", [&step.resource])],
            });
        Self::of(steps.collect())
    }

    pub(crate) fn changes(&self, target: impl ToString) -> Vec<Change> {
        let target = target.to_string();
        self.steps.iter().map(|step| Change::new(&target, step.action, &step.resource)).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.opening_manifest.is_none() && self.ending == Ending::Nothing
    }
}
