//! The difference between what is wanted and what was observed, as steps. Does no I/O.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use cluster_core::{
    model::{
        change::{Action, Change, Impact},
        identity::Identity,
        names::{HostPath, PackageName, Unit},
    },
    spec::AccountName,
};

use super::{
    manifest::{Entry, Item, Manifest},
    observe::Observed,
    operation::{Operation, Payload},
    people,
    planner::Planner,
    revert,
    secrets::Secrets,
};
use crate::{
    calls,
    facts::Move,
    names::OPTIONS_FILE,
    resource::Resource,
    script::Script,
    system::{UnitName, units::SLURMD},
};

#[derive(Debug, Default)]
pub struct Plan {
    pub(super) steps: Vec<Step>,
    /// Saved before the first step, if it differs from the one on the host.
    pub(super) opening_manifest: Option<Manifest>,
    pub(super) manifest_update: ManifestUpdate,
    /// What its steps may take beyond the usual.
    pub(super) extra_time: Duration,
}

/// What secrets on a host are compared with.
#[derive(Clone, Copy)]
pub struct ReferenceSecrets<'a> {
    pub controller: &'a Observed,
    pub secrets: &'a Secrets,
}

#[derive(Debug, Default, PartialEq)]
pub(super) enum ManifestUpdate {
    #[default]
    Nothing,
    /// Without the entries that the steps took back.
    Save(Manifest),
    /// With the paths that programs have left behind.
    ForgetHost(Vec<HostPath>),
}

/// One change as the user is told of it, with the operations that make it.
#[derive(Debug)]
pub(super) struct Step {
    pub(super) action: Action,
    pub(super) resource: String,
    pub(super) operations: Vec<Operation>,
}

impl Step {
    pub(super) fn new(
        action: Action,
        resource: impl ToString,
        operations: impl IntoIterator<Item = Operation>,
    ) -> Self {
        Self { action, resource: resource.to_string(), operations: Vec::from_iter(operations) }
    }

    pub(super) fn of(action: Action, resource: impl ToString, script: impl Into<Script>) -> Self {
        Self::new(action, resource, [Operation::Other(script.into())])
    }

    fn marked_units(&self) -> impl Iterator<Item = &Unit> {
        self.operations.iter().flat_map(|it| match it {
            Operation::MarkRestart(units) => units.as_slice(),
            _ => &[],
        })
    }

    pub(super) fn started_unit(&self) -> Option<&Unit> {
        self.operations.iter().find_map(|it| match it {
            Operation::StartService(unit) => Some(unit),
            _ => None,
        })
    }

    pub(super) fn installed_packages(&self) -> Option<&[PackageName]> {
        self.operations.iter().find_map(|it| match it {
            Operation::InstallPackages(names) => Some(names.as_slice()),
            _ => None,
        })
    }

    pub(super) fn written_file(&self) -> Option<&HostPath> {
        self.operations.iter().find_map(Operation::written_file)
    }

    pub(super) fn payload(&self) -> Option<&Payload> {
        self.operations.iter().find_map(|it| match it {
            Operation::UseContent(payload) => Some(payload),
            _ => None,
        })
    }

    /// The file whose edits by hand it undoes.
    fn edited_file(&self) -> Option<&HostPath> {
        self.operations.iter().find_map(|it| match it {
            Operation::KeepEdited(path) => Some(path),
            _ => None,
        })
    }
}

impl Plan {
    fn of(steps: Vec<Step>) -> Self {
        Self { steps, ..Self::default() }
    }

    /// Each move goes through all of the host's files.
    pub fn renumbering(moves: &[Move]) -> Self {
        let extra_time = Duration::from_secs(24 * 60 * 60);
        Self { extra_time, ..Self::of(moves.iter().map(people::renumbering).collect()) }
    }

    pub fn adding<'a>(
        resources: impl Iterator<Item = &'a Resource>,
        manifest: &Manifest,
        observed: &Observed,
        reference_secrets: ReferenceSecrets,
    ) -> Self {
        let mut planner = Planner::new(observed, reference_secrets);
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
            let existed = listed.unwrap_or_else(|| planner.is_there(resource));
            steps.extend(planner.steps(resource, listed.is_some(), existed));
            opening
                .entries
                .extend(item.filter(|_| listed.is_none()).map(|item| Entry { item, existed }));
        }
        let opening_manifest = (opening != *manifest).then_some(opening);
        Self { opening_manifest, extra_time, ..Self::of(steps) }
    }

    /// As [`Self::adding`], after taking back whatever else is in the manifest.
    pub fn exactly<'a>(
        resources: impl Iterator<Item = &'a Resource> + Clone,
        manifest: &Manifest,
        observed: &Observed,
        reference_secrets: ReferenceSecrets,
    ) -> Self {
        let wanted: HashSet<Item> = resources.clone().filter_map(Item::of).collect();
        let mut plan = Self::adding(resources, manifest, observed, reference_secrets);
        let mut closing = plan.opening_manifest.as_ref().unwrap_or(manifest).clone();
        let stale: Vec<Entry> =
            closing.entries.extract_if(.., |entry| !wanted.contains(&entry.item)).collect();
        if !stale.is_empty() {
            let reverts = revert::steps(&stale, observed);
            plan.steps
                .retain(|step| !reverts.iter().any(|other| other.operations == step.operations));
            plan.steps.splice(..0, reverts);
            plan.manifest_update = ManifestUpdate::Save(closing);
        }
        plan
    }

    /// Also gives the host `identity`, if its `manifest` has another.
    #[must_use]
    pub fn with_identity(mut self, manifest: &Manifest, identity: Option<&Identity>) -> Self {
        if manifest.identity.as_ref() != identity {
            self.opening_manifest.get_or_insert_with(|| manifest.clone()).identity =
                identity.cloned();
            if let ManifestUpdate::Save(closing) = &mut self.manifest_update {
                closing.identity = identity.cloned();
            }
        }
        self
    }

    /// Takes back everything, the manifest too, and deletes the directories `data`. The
    /// `leftovers` go too, and are not shown as changes.
    pub fn removing(
        manifest: &Manifest,
        observed: &Observed,
        data: &[HostPath],
        leftovers: Vec<HostPath>,
    ) -> Self {
        let mut steps = revert::steps(&manifest.entries, observed);
        steps.extend(data.iter().map(revert::remove_directory));
        Self { manifest_update: ManifestUpdate::ForgetHost(leftovers), ..Self::of(steps) }
    }

    /// Deletes the directories `data` from a host that has no manifest.
    pub fn deleting(data: &[HostPath]) -> Self {
        Self::of(data.iter().map(revert::remove_directory).collect())
    }

    /// Only the network mounts among what this plan takes back. They go first on all hosts, since a
    /// server can neither finish its clients' writes nor unmount its disk once it has let go.
    pub fn remote_unmounts(&self) -> Self {
        let steps = self.operations().filter_map(|it| match it {
            Operation::Unmount(path) => {
                Some(Step::of(Action::Unmount, path, calls::mounts::unmount_if_remote(path)))
            }
            _ => None,
        });
        Self::of(steps.collect())
    }

    pub fn ended_sessions(&self) -> impl Iterator<Item = &AccountName> {
        self.operations().filter_map(|it| match it {
            Operation::EndSessions(name) => Some(name),
            _ => None,
        })
    }

    pub fn changes(&self, target: impl ToString) -> Vec<Change> {
        let target = target.to_string();
        let restarted = self.steps.iter().filter(|step| step.action == Action::Restart);
        let restarted: Vec<_> = restarted.filter_map(Step::started_unit).collect();
        let change = |step: &Step| {
            let restarts = step.action == Action::Restart
                || step.marked_units().any(|unit| restarted.contains(&unit));
            Change {
                impact: if restarts { Impact::Restart } else { Impact::Live },
                drift: step.edited_file().is_some(),
                ..Change::new(&target, step.action, &step.resource)
            }
        };
        self.steps.iter().map(change).collect()
    }

    /// What it installs or runs. The effects of those on the host can't be foreseen.
    pub fn installations(&self) -> impl Iterator<Item = &str> {
        let steps =
            self.steps.iter().filter(|it| matches!(it.action, Action::Install | Action::Run));
        steps.map(|step| step.resource.as_str())
    }

    pub fn installs(&self) -> bool {
        self.installations().next().is_some()
    }

    pub(super) fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.steps.iter().flat_map(|step| &step.operations)
    }

    pub fn reloads_systemd(&self) -> bool {
        self.operations().any(Operation::reloads_systemd)
    }

    pub fn unmounts(&self) -> bool {
        self.steps.iter().any(|step| step.action == Action::Unmount)
    }

    pub fn creates(&self, path: &str) -> bool {
        let created = self.steps.iter().filter(|step| step.action == Action::Create);
        created.filter_map(Step::written_file).any(|it| it.as_str() == path)
    }

    pub fn starts(&self, unit: UnitName) -> bool {
        self.steps.iter().filter_map(Step::started_unit).any(|it| *it == unit)
    }

    /// Whether it changes a file that `unit` reads.
    pub fn reconfigures(&self, unit: UnitName) -> bool {
        self.steps.iter().flat_map(Step::marked_units).any(|it| *it == unit)
    }

    /// Whether it does no more than change the names and the firewall's peers, and have slurmd fetch
    /// its config again.
    pub fn only_refreshes_peers(&self) -> bool {
        let is_for_peers = |step: &Step| match step.operations.last() {
            Some(Operation::AllowPeer(_) | Operation::ForgetPeer(_)) => true,
            Some(Operation::StartService(unit)) => {
                step.action == Action::Restart && *unit == SLURMD
            }
            Some(Operation::ManageFile(path, _)) => {
                path.as_str() == OPTIONS_FILE && step.edited_file().is_none()
            }
            _ => matches!(step.payload(), Some(Payload::Joined(_))),
        };
        // Otherwise the plan repairs something, and the node must prove that it works.
        let has_new_config =
            self.steps.iter().filter_map(Step::written_file).any(|it| it.as_str() == OPTIONS_FILE);
        has_new_config && self.steps.iter().all(is_for_peers)
    }

    /// The files whose edits by hand it undoes.
    pub fn edited_files(&self) -> impl Iterator<Item = &HostPath> {
        self.steps.iter().filter_map(Step::edited_file)
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
            && self.opening_manifest.is_none()
            && self.manifest_update == ManifestUpdate::Nothing
    }
}
