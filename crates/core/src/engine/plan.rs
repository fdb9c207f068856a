//! The difference between what is wanted and what was observed, as steps. Does no I/O.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use super::{
    hosts_file,
    manifest::{Entry, Item, Manifest},
    observe::Observed,
    revert, storage,
};
use crate::{
    names::{HostPath, Unit, join},
    resource::{Access, Account, Content, Directory, File, Resource, Service, ServiceState},
    secret::{SecretName, digest},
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
    Content(Vec<u8>),
    Secret(SecretName),
}

pub(super) fn call<T: ToString>(
    function: &'static str,
    arguments: impl IntoIterator<Item = T>,
) -> Call {
    Call::Function(function, arguments.into_iter().map(|argument| argument.to_string()).collect())
}

impl Plan {
    /// Adds `resources` to the host. Secrets are compared with those on the `controller`.
    pub(crate) fn adding<'a>(
        resources: impl Iterator<Item = &'a Resource>,
        manifest: &Manifest,
        observed: &Observed,
        controller: &Observed,
    ) -> Self {
        let restarts = observed.restart_marks.clone();
        let mut differ = Differ { observed, controller, restarts, mounting: HashSet::new() };
        let known: HashMap<_, _> =
            manifest.entries.iter().map(|entry| (&entry.item, entry.existed)).collect();
        let mut opening = manifest.clone();
        let mut steps = Vec::new();
        for resource in resources {
            let item = Item::of(resource);
            let listed = item.as_ref().and_then(|item| known.get(item).copied());
            let existed = listed.unwrap_or_else(|| differ.is_there(resource));
            steps.extend(differ.step(resource, listed.is_some(), existed));
            opening
                .entries
                .extend(item.filter(|_| listed.is_none()).map(|item| Entry { item, existed }));
        }
        Self {
            steps,
            opening_manifest: (opening != *manifest).then_some(opening),
            ending: Ending::Nothing,
        }
    }

    /// As [`Self::adding`], after taking back whatever else is in the manifest.
    pub(crate) fn exactly<'a>(
        resources: impl Iterator<Item = &'a Resource> + Clone,
        manifest: &Manifest,
        observed: &Observed,
        controller: &Observed,
    ) -> Self {
        let wanted: HashSet<Item> = resources.clone().filter_map(Item::of).collect();
        let mut plan = Self::adding(resources, manifest, observed, controller);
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
        Self { steps, opening_manifest: None, ending: Ending::ForgetHost }
    }

    /// Deletes the directories `data` from a host that has no manifest.
    pub(crate) fn deleting(data: &[HostPath]) -> Self {
        Self {
            steps: data.iter().map(revert::remove_directory).collect(),
            opening_manifest: None,
            ending: Ending::Nothing,
        }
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
        Self { steps: steps.collect(), opening_manifest: None, ending: Ending::Nothing }
    }

    pub(crate) fn changes(&self, target: impl ToString) -> Vec<Change> {
        let target = target.to_string();
        self.steps.iter().map(|step| Change::new(&target, step.action, &step.resource)).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.opening_manifest.is_none() && self.ending == Ending::Nothing
    }
}

struct Differ<'a> {
    observed: &'a Observed,
    controller: &'a Observed,
    /// Marked on the host already, or by an earlier step of this plan.
    restarts: BTreeSet<Unit>,
    /// By an earlier step of this plan.
    mounting: HashSet<HostPath>,
}

impl Differ<'_> {
    fn is_there(&self, resource: &Resource) -> bool {
        match resource {
            Resource::File(File { path, .. }) | Resource::Directory(Directory { path, .. }) => {
                self.observed.exists(path)
            }
            Resource::FirewallPeer(address) => self.observed.firewall_peers.contains(address),
            Resource::Account(_)
            | Resource::Packages(_)
            | Resource::HostNames(_)
            | Resource::Format(_)
            | Resource::Mount(_)
            | Resource::ShareRoot(_)
            | Resource::Service(_) => false,
        }
    }

    fn step(&mut self, resource: &Resource, listed: bool, existed: bool) -> Option<Step> {
        match resource {
            Resource::Account(account) => self.account(account),
            Resource::Packages(names) => {
                let missing: Vec<_> = names
                    .iter()
                    .filter(|name| !self.observed.packages.contains(name.as_str()))
                    .collect();
                (!missing.is_empty()).then(|| Step {
                    action: Action::Install,
                    resource: format!("packages {}", join(&missing, ", ")),
                    calls: vec![call("install_packages", missing)],
                })
            }
            Resource::Directory(Directory { path, access, .. }) => (!self
                .observed
                .has_access(path, *access))
            .then(|| Step {
                action: if self.observed.exists(path) { Action::Update } else { Action::Create },
                resource: format!("directory {path}"),
                calls: vec![with_access("make_directory", path, *access)],
            }),
            Resource::File(file) => self.file(file, listed, existed),
            Resource::HostNames(names) => {
                let old = self.observed.content(&names.path);
                edit_host_names(
                    &names.path,
                    old,
                    hosts_file::with_block(old.unwrap_or_default(), names),
                    Action::Update,
                )
            }
            Resource::FirewallPeer(address) => (!self.is_there(resource)).then(|| Step {
                action: Action::Create,
                resource: format!("ufw rule for {address}"),
                calls: vec![call("allow_peer", [address])],
            }),
            Resource::Service(service) => self.service(service),
            Resource::Format(format) => Some(storage::format(format)),
            Resource::Mount(mount) => storage::mount(mount, self.observed)
                .inspect(|_| self.mounting.extend([mount.path.clone()])),
            Resource::ShareRoot(root) => {
                storage::root(root, self.observed, self.mounting.contains(&root.path))
            }
        }
    }

    fn mark(&mut self, units: &[Unit]) -> Option<Call> {
        self.restarts.extend(units.iter().cloned());
        (!units.is_empty()).then(|| call("mark_restart", units))
    }

    fn account(&mut self, account: &Account) -> Option<Step> {
        let mut calls = Vec::new();
        let action = match self.observed.account(account.name) {
            None => Action::Create,
            Some([_, primary, group]) if account.id.is_none() && primary == group => return None,
            Some(ids) if ids == [account.id.map(|id| id.0); 3] => return None,
            Some(_) => {
                calls.extend(self.mark(&account.services));
                calls.push(call("pause_services", &account.services));
                Action::Renumber
            }
        };
        let id = account.id.map(|id| id.to_string()).unwrap_or_default();
        let directories = account.directories.iter().map(HostPath::as_str);
        calls.push(call(
            "ensure_account",
            [account.name.name(), &id].into_iter().chain(directories),
        ));
        let resource = format!("account {} {id}", account.name).trim_end().to_owned();
        Some(Step { action, resource, calls })
    }

    fn file(&mut self, file: &File, listed: bool, existed: bool) -> Option<Step> {
        let File { path, content, access, restarts } = file;
        let (wanted, source) = match content {
            Content::Text(text) | Content::SlurmConf(text) => {
                (Some(digest(text)), Call::Content(text.clone().into()))
            }
            Content::Secret(name) => {
                (self.controller.secret_digest(*name).map(str::to_owned), Call::Secret(*name))
            }
        };
        let same_content = wanted.is_some() && wanted.as_deref() == self.observed.digest(path);
        if same_content && self.observed.has_access(path, *access) {
            return None;
        }
        let mut calls = vec![source];
        calls.extend(
            matches!(content, Content::SlurmConf(_)).then(|| call::<&str>("check_slurm_conf", [])),
        );
        if !same_content {
            calls.extend(self.mark(restarts));
        }
        calls.extend(existed.then(|| call("keep_original", [path])));
        calls.push(with_access("write_file", path, *access));
        let action = match self.observed.exists(path) {
            false => Action::Create,
            true if listed || same_content => Action::Update,
            true => Action::Replace,
        };
        Some(Step { action, resource: format!("file {path}"), calls })
    }

    fn service(&mut self, Service { unit, state }: &Service) -> Option<Step> {
        let facts = self.observed.service(unit);
        let action = match state {
            // One that is not installed yet will be enabled by its package.
            ServiceState::Off if facts.installed && facts.stopped && !facts.enabled => return None,
            ServiceState::Off => return Some(revert::stop_service(unit)),
            ServiceState::Reloaded if self.restarts.remove(unit) => Action::Reload,
            ServiceState::Reloaded => return None,
            _ if !facts.active => Action::Start,
            _ if !facts.enabled || self.restarts.contains(unit) => Action::Restart,
            _ => return None,
        };
        let function = if action == Action::Reload { "reload_service" } else { "start_service" };
        Some(Step {
            action,
            resource: format!("service {unit}"),
            calls: vec![call(function, [unit])],
        })
    }
}

fn with_access(function: &'static str, path: &HostPath, Access { owner, mode }: Access) -> Call {
    call(function, [path.as_str(), owner, &format!("{mode:o}")])
}

pub(super) fn edit_host_names(
    path: &HostPath,
    old: Option<&[u8]>,
    new: Vec<u8>,
    action: Action,
) -> Option<Step> {
    let write = match old {
        Some(old) if old == new => return None,
        Some(old) => call("edit_file", [path.as_str(), &digest(old)]),
        None => with_access("write_file", path, Access::ROOT_FILE),
    };
    Some(Step {
        action,
        resource: format!("names in {path}"),
        calls: vec![Call::Content(new), write],
    })
}
