//! The steps that one resource needs, given what was observed and what earlier steps will do.

use std::collections::{BTreeSet, HashSet};

use cluster_core::model::{
    change::Action,
    names::{HostPath, Unit, join},
    secret::digest,
};

use super::{
    block, hooks,
    observe::Observed,
    operation::{Operation, Payload, call},
    people,
    plan::{ReferenceSecrets, Step},
    revert, storage,
};
use crate::{
    calls::{self, files},
    resource::{
        Access, Account, Content, Directory, File, HostNames, OneTimeTask, Permissions, Resource,
        Service, ServiceState, TreePermissions,
    },
    system::units::SLURMDBD,
};

pub(super) struct Planner<'a> {
    observed: &'a Observed,
    reference_secrets: ReferenceSecrets<'a>,
    /// Marked on the host already, or by an earlier step of this plan.
    restarts: BTreeSet<Unit>,
    /// By an earlier step of this plan.
    mounting: HashSet<HostPath>,
    /// An earlier step of this plan changes them.
    associating: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(observed: &'a Observed, reference_secrets: ReferenceSecrets<'a>) -> Self {
        let restarts = observed.restart_marks.clone();
        Self { observed, reference_secrets, restarts, mounting: HashSet::new(), associating: false }
    }

    /// Matters only for what can be taken back.
    pub(super) fn is_there(&self, resource: &Resource) -> bool {
        match resource {
            Resource::File(File { path, .. }) | Resource::Directory(Directory { path, .. }) => {
                self.observed.exists(path)
            }
            Resource::FirewallPeer(address) => self.observed.firewall_peers.contains(address),
            Resource::Membership(membership) => self.observed.people.has(membership),
            _ => false,
        }
    }

    pub(super) fn steps(&mut self, resource: &Resource, listed: bool, existed: bool) -> Vec<Step> {
        let observed = self.observed;
        Vec::from_iter(match resource {
            Resource::Person(person) => return people::person(person, observed),
            Resource::Hooks(wanted) => return hooks::steps(wanted, &observed.hooks),
            Resource::Group(group) => people::group(group, observed),
            Resource::Membership(membership) => {
                (!self.is_there(resource)).then(|| people::membership(membership, Action::Create))
            }
            Resource::Home(ids) => people::home(ids, observed),
            Resource::Homes(path) => people::homes(path, observed),
            Resource::DirectoryEntry(entry) => people::entry(entry, observed),
            Resource::Associations(wanted) => {
                people::associations(wanted, observed, self.restarts.contains(&SLURMDBD.into()))
                    .inspect(|_| self.associating = true)
            }
            Resource::GpuLimit(limit) => people::gpu_limit(limit, observed, self.associating),
            Resource::QosLimit(limit) => {
                people::qos_limit(limit, observed, self.restarts.contains(&SLURMDBD.into()))
            }
            Resource::OneTimeTask(OneTimeTask { action, description, restarts, script }) => {
                let operations =
                    self.mark(restarts).into_iter().chain([Operation::Other(script.clone())]);
                Some(Step::new(*action, description, operations))
            }
            Resource::Driver(names) => {
                let resource = format!("NVIDIA driver: {}", join(names, ", "));
                Some(Step::new(
                    Action::Install,
                    resource,
                    [Operation::InstallDriver(names.clone())],
                ))
            }
            // A file that is not there has no place for the block, and must not be made of it alone.
            Resource::Block(wanted) => observed.content(&wanted.path).and_then(|old| {
                let new = block::with_first_lines(old, &wanted.lines);
                edit_block("lines", &wanted.path, old, new, Action::Update)
            }),
            Resource::Account(account) => self.account(account),
            Resource::Packages(names) => {
                let missing = names.iter().filter(|it| !observed.packages.contains(it.as_str()));
                let missing = Vec::from_iter(missing.cloned());
                let resource = format!("packages {}", join(&missing, ", "));
                (!missing.is_empty()).then(|| {
                    Step::new(Action::Install, resource, [Operation::InstallPackages(missing)])
                })
            }
            Resource::Directory(Directory { path, access, .. }) => {
                let action = if observed.exists(path) { Action::Update } else { Action::Create };
                let make = || files::make_directory(path, access.owner, access.octal());
                (!observed.has_access(path, *access))
                    .then(|| Step::of(action, format!("directory {path}"), make()))
            }
            Resource::Permissions(Permissions { path, access }) => {
                let is_wrong = observed.exists(path) && !observed.has_access(path, *access);
                is_wrong.then(|| {
                    permissions(path, files::set_access(path, access.owner, access.octal()))
                })
            }
            Resource::TreePermissions(TreePermissions { path, owner, needed, read_only_for }) => {
                let set = || files::set_tree_access(path, owner, needed, read_only_for);
                observed.wrong_trees.contains(path.as_str()).then(|| permissions(path, set()))
            }
            Resource::File(file) => self.file(file, listed, existed),
            Resource::HostNames(names) => self.host_names(names),
            Resource::FirewallPeer(address) => (!self.is_there(resource)).then(|| Step {
                action: Action::Create,
                resource: format!("ufw rule for {address}"),
                operations: vec![Operation::AllowPeer(*address)],
            }),
            Resource::Service(service) => self.service(service),
            Resource::Format(format) => Some(storage::format(format)),
            Resource::Mount(mount) => storage::mount(mount, self.observed)
                .inspect(|_| self.mounting.extend([mount.path.clone()])),
            Resource::ShareRoot(root) => {
                storage::root(root, self.observed, self.mounting.contains(&root.path))
            }
        })
    }

    fn host_names(&self, names: &HostNames) -> Option<Step> {
        let path = &names.path;
        let (outside, write) = match self.observed.names.get(path) {
            Some(old) => {
                (&*old.outside, Operation::EditFile(path.clone(), old.stale_digest.clone()?))
            }
            None => (&[][..], Operation::WriteFile(path.clone(), Access::ROOT_FILE)),
        };
        let common = names.common_lines.clone().into();
        let parts = [block::head(outside, names).into(), common, block::tail().into()];
        Some(Step {
            action: Action::Update,
            resource: format!("names in {path}"),
            operations: vec![Operation::UseContent(Payload::Joined(parts)), write],
        })
    }

    fn mark(&mut self, units: &[Unit]) -> Option<Operation> {
        self.restarts.extend(units.iter().cloned());
        (!units.is_empty()).then(|| Operation::MarkRestart(units.to_vec()))
    }

    fn account(&mut self, account: &Account) -> Option<Step> {
        let mut operations = Vec::new();
        let action = match self.observed.account(account.name) {
            None => Action::Create,
            Some([_, primary, group]) if account.id.is_none() && primary == group => return None,
            Some(ids) if ids == [account.id.map(|id| id.0); 3] => return None,
            Some(_) => {
                operations.extend(self.mark(&account.services));
                operations.push(call(calls::services::pause_services(&account.services)));
                Action::Renumber
            }
        };
        let id = join(account.id, "");
        operations.push(call(calls::accounts::ensure_account(
            account.name.name(),
            &id,
            &account.directories,
        )));
        let resource = format!("account {} {id}", account.name).trim_end().to_owned();
        Some(Step { action, resource, operations })
    }

    fn file(&mut self, file: &File, listed: bool, existed: bool) -> Option<Step> {
        let File { path, content, access, restarts } = file;
        let (wanted, source) = match content {
            Content::Text(text) | Content::SlurmConf(text) => {
                (Some(digest(text)), Payload::Bytes(text.as_bytes().into()))
            }
            Content::Bytes(bytes) => (Some(digest(bytes)), Payload::Bytes(bytes.clone())),
            Content::WithPassword(text, name) => {
                let whole = self.reference_secrets.secrets.ending_in(text, *name).ok();
                (whole.map(|it| digest(it.expose())), Payload::WithPassword(text.clone(), *name))
            }
            Content::Secret(name) => (
                self.reference_secrets.controller.secret_digest(*name).map(str::to_owned),
                Payload::Secret(*name),
            ),
        };
        let is_edited = listed && self.observed.is_edited(path);
        // After an edit, its daemon may not have read it, even if the config now says the same.
        let same_content =
            wanted.is_some() && wanted.as_deref() == self.observed.digest(path) && !is_edited;
        if same_content && self.observed.has_access(path, *access) {
            return None;
        }
        let mut operations = vec![Operation::UseContent(source)];
        operations
            .extend(matches!(content, Content::SlurmConf(_)).then_some(Operation::CheckSlurmConf));
        operations.extend(
            matches!(content, Content::Bytes(_)).then(|| call(files::require_safe_place(path))),
        );
        if !same_content {
            operations.extend(self.mark(restarts));
        }
        operations.extend(existed.then(|| call(files::keep_original(path))));
        operations.extend(is_edited.then(|| Operation::KeepEdited(path.clone())));
        operations.push(Operation::ManageFile(path.clone(), *access));
        let action = match self.observed.exists(path) {
            false => Action::Create,
            true if listed || same_content => Action::Update,
            true => Action::Replace,
        };
        Some(Step { action, resource: format!("file {path}"), operations })
    }

    fn service(&mut self, Service { unit, state }: &Service) -> Option<Step> {
        let facts = self.observed.service(unit);
        let action = match state {
            // One that is not installed yet will be enabled by its package.
            ServiceState::Off if facts.installed && facts.stopped && !facts.enabled => return None,
            ServiceState::Off => return Some(revert::stop_service(unit)),
            ServiceState::Reloaded if self.restarts.remove(unit) => Action::Reload,
            ServiceState::Reloaded => return None,
            ServiceState::AtBoot if facts.enabled => return None,
            ServiceState::AtBoot => Action::Enable,
            _ if !facts.active => Action::Start,
            _ if !facts.enabled || self.restarts.contains(unit) => Action::Restart,
            _ => return None,
        };
        let operation = match action {
            Action::Reload => call(calls::services::reload_service(unit)),
            Action::Enable => Operation::EnableService(unit.clone()),
            _ => Operation::StartService(unit.clone()),
        };
        Some(Step::new(action, format!("service {unit}"), [operation]))
    }
}

fn permissions(path: &HostPath, set: files::Call) -> Step {
    Step::of(Action::Update, format!("owner and mode of {path}"), set)
}

pub(super) fn edit_block(
    what: &str,
    path: &HostPath,
    old: &[u8],
    new: Vec<u8>,
    action: Action,
) -> Option<Step> {
    (old != new).then(|| Step {
        action,
        resource: format!("{what} in {path}"),
        operations: vec![
            Operation::UseContent(Payload::Bytes(new.into())),
            Operation::EditFile(path.clone(), digest(old)),
        ],
    })
}
