//! The difference between what is wanted and what was observed, as steps. Does no I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{
    differ::Differ,
    manifest::{Entry, Item, Manifest},
    observe::Observed,
    people, revert,
    secrets::Secrets,
};
use crate::{
    host::facts::Move,
    model::{
        change::{Action, Change, Impact},
        names::HostPath,
        secret::{PasswordName, SecretName},
    },
    playbook::resource::Resource,
};

#[derive(Debug, Default)]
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

#[derive(Debug, Default, PartialEq)]
pub(super) enum Ending {
    #[default]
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
    /// Content of which a large part is the same for all hosts.
    Joined([Arc<[u8]>; 3]),
    Secret(SecretName),
    WithPassword(String, PasswordName),
}

pub(super) fn call<T: ToString>(
    function: &'static str,
    arguments: impl IntoIterator<Item = T>,
) -> Call {
    Call::Function(function, arguments.into_iter().map(|argument| argument.to_string()).collect())
}

fn is_unit_file(path: &str) -> bool {
    path.starts_with("/etc/systemd/system")
}

impl Step {
    /// Empty if it does not call `function`.
    pub(super) fn arguments(&self, function: &str) -> &[String] {
        let found = self.calls.iter().find_map(|call| match call {
            Call::Function(name, arguments) if *name == function => Some(arguments.as_slice()),
            _ => None,
        });
        found.unwrap_or_default()
    }

    pub(super) fn calls(&self, function: &str) -> bool {
        self.calls.iter().any(|call| matches!(call, Call::Function(name, _) if *name == function))
    }
}

impl Plan {
    fn of(steps: Vec<Step>) -> Self {
        Self { steps, ..Self::default() }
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

    /// Only the network mounts among what this plan takes back. They go first on all hosts, since a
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
        let restarted = self.steps.iter().filter(|step| step.action == Action::Restart);
        let restarted: Vec<_> =
            restarted.flat_map(|step| step.arguments("start_service")).collect();
        let change = |step: &Step| {
            let restarts = step.action == Action::Restart
                || step.arguments("mark_restart").iter().any(|unit| restarted.contains(&unit));
            Change {
                impact: if restarts { Impact::Restart } else { Impact::Live },
                drift: step.calls("keep_edited"),
                ..Change::new(&target, step.action, &step.resource)
            }
        };
        self.steps.iter().map(change).collect()
    }

    /// Whether it does anything whose effects on the host can't be foreseen.
    pub(crate) fn installs(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::Install | Action::Run))
    }

    /// The first argument of each call of `function`.
    pub(super) fn subjects(&self, function: &'static str) -> impl Iterator<Item = &String> {
        self.steps.iter().filter_map(move |step| step.arguments(function).first())
    }

    /// Whether it makes systemd read its units again. The scripts of packages do that too.
    pub(super) fn reloads_systemd(&self) -> bool {
        self.ends_with_reload()
            || self.calls_any(&["install_packages", "mount_share"])
            || self.subjects("manage_file").any(|path| is_unit_file(path))
    }

    /// Starting a unit reloads if that is due. What is switched or taken back needs a reload of its own.
    pub(super) fn ends_with_reload(&self) -> bool {
        let mut taken_back = self.subjects("remove_file").chain(self.subjects("restore_original"));
        self.calls_any(&["enable_service", "stop_service", "unmount_share"])
            || taken_back.any(|path| is_unit_file(path))
    }

    fn calls_any(&self, functions: &[&str]) -> bool {
        self.steps.iter().any(|step| functions.iter().any(|it| step.calls(it)))
    }

    pub(crate) fn unmounts(&self) -> bool {
        self.steps.iter().any(|step| step.action == Action::Unmount)
    }

    pub(crate) fn starts(&self, unit: &str) -> bool {
        self.steps.iter().any(|step| step.arguments("start_service") == [unit])
    }

    /// Whether it changes a file that `unit` reads.
    pub(crate) fn reconfigures(&self, unit: &str) -> bool {
        self.steps.iter().flat_map(|step| step.arguments("mark_restart")).any(|it| it == unit)
    }

    /// The files whose edits by hand it undoes.
    pub(crate) fn edited_files(&self) -> impl Iterator<Item = &String> {
        self.steps.iter().flat_map(|step| step.arguments("keep_edited"))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.opening_manifest.is_none() && self.ending == Ending::Nothing
    }
}
