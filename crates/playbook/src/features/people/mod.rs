//! People's accounts, homes, keys and groups.

use std::collections::BTreeSet;

use LossKind::{Limit, Login};
use cluster_core::{
    sites::provider::ADMIN_KEYS_DIRECTORY,
    spec::{AccountName, UserDirectory},
};

use super::prelude::*;
use crate::{
    cluster::people::{RosterEntry, SharedUids},
    grants::{LOCKS, end_of_key},
};

const SUDOERS: &str = "/etc/sudoers.d/cluster";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Base, add)],
    packages: |context| needed([(packages::SUDO, !context.sudoers().is_empty())]),
    paths: &[SUDOERS],
    slurm_options,
    grants,
    ..Feature::NONE
};

fn slurm_options(cluster: &Cluster, options: &mut Options) {
    if cluster.spec.users.accounts.values().any(|person| !person.groups.is_empty()) {
        // Otherwise a job gets the gids that its groups have on the controller.
        options.set("LaunchParameters", "disable_send_gids");
    }
}

fn grants(spec: &Spec, grants: &mut Grants) {
    for (name, person) in spec.users.accounts.iter().filter(|(_, person)| !person.locked) {
        let account = grants.add("users", Login, LOCKS, name);
        for end in person.local_keys().filter_map(end_of_key) {
            grants.detail(&account, Login, "revokes the key", format!("{end} of {name}"));
        }
        for group in &person.groups {
            grants.detail(&account, Login, "ends the membership of", format!("{name} in {group}"));
        }
        if person.key_urls().next().is_some() {
            grants.detail(&account, Login, "revokes the keys behind the URLs of", name);
        }
        if person.max_gpus.is_some() {
            grants.detail(&account, Limit, "drops the GPU limit of", name);
        }
        if person.sudo {
            grants.detail(&account, Login, "takes sudo from", name);
        }
    }
}

impl NodeContext<'_> {
    /// Never the admin whose login this is.
    pub(super) fn is_locked(&self, member: &RosterEntry) -> bool {
        member.person.locked && member.name.as_str() != self.facts.accounts.login
    }

    /// Whether root on this node is the one to make directories at `path`.
    pub(super) fn makes(&self, path: &HostPath) -> bool {
        match self.spec.storage.iter().find(|(share, _)| path.is_in(share)) {
            Some((share, _)) if self.cluster.missing_shares().any(|missing| missing == share) => {
                false
            }
            Some((_, share)) => match &share.server {
                Some(server) => self.node.name == *server,
                None => self.node.has(Role::Controller),
            },
            None => true,
        }
    }

    /// `None` if there are none, and on any node but the controller.
    pub(super) fn shared_uids(&self) -> Option<String> {
        let list = || self.cluster.roster.shared_uids.list(&self.cluster.nodes);
        self.node.has(Role::Controller).then(list).filter(|list| !list.is_empty())
    }

    fn sudoers(&self) -> Vec<&AccountName> {
        self.cluster.roster.unlocked().filter(|it| it.person.sudo).map(|it| &it.name).collect()
    }
}

/// Comes after the directory's services, which a group's members must be known to.
fn add(context: &NodeContext, resources: &mut NodeResources) {
    let NodeContext { cluster, facts, .. } = context;
    let roster = &cluster.roster;
    let shared = context.shared_uids();
    resources
        .configure
        .extend(shared.map(|list| plain_file(SharedUids::PATH, Content::Text(list), &[])));
    let is_local = cluster.spec.users.directory == UserDirectory::Files;
    let taken = facts.taken_accounts();
    for member @ RosterEntry { name, person, ids } in &roster.members {
        let new = ids.clone().filter(|ids| is_local && taken.have_room_for(name, ids));
        let (name, home) = (name.clone(), person.home.clone());
        let locked = context.is_locked(member);
        resources.services.push(Resource::Person(Person { name, new, home, locked }));
    }
    let groups: BTreeSet<_> = roster.unlocked().flat_map(|member| &member.person.groups).collect();
    let is_outside = cluster.spec.users.outside().is_some();
    let known_person = roster.unlocked().find(|it| !is_local && (is_outside || it.ids.is_some()));
    resources.services.extend(groups.into_iter().filter_map(|name| {
        let (gid, known_person) = (*roster.gids.get(name)?, known_person.map(|it| it.name.clone()));
        Some(Resource::Group(Group { name: name.clone(), gid, known_person }))
    }));
    // Group by group, so that each group's new members are added at once.
    let memberships =
        roster.unlocked().flat_map(|it| it.person.groups.iter().map(|group| (group, &it.name)));
    resources.services.extend(BTreeSet::from_iter(memberships).into_iter().map(
        |(group, person)| {
            Resource::Membership(Membership { person: person.clone(), group: group.clone() })
        },
    ));
    let homes = roster.unlocked().filter_map(|it| it.ids.clone());
    resources.services.extend(homes.filter(|ids| context.makes(&ids.home)).map(Resource::Home));
    for RosterEntry { name, person, .. } in roster.unlocked() {
        let keys = person.ssh_keys.iter().flat_map(|source| cluster.materials.keys(source));
        let keys = join(keys.map(|key| format!("{key}\n")), "");
        if !keys.is_empty() {
            resources.services.push(settings_file(
                &format!("{ADMIN_KEYS_DIRECTORY}/{name}+listed"),
                &keys,
                &[],
            ));
        }
    }
    let sudoers = context.sudoers();
    if !sudoers.is_empty() {
        // They log in with a key, and may have no password to give.
        let rules = sudoers.iter().map(|name| format!("\"{name}\" ALL=(ALL:ALL) NOPASSWD: ALL\n"));
        let rules = Content::Text(format!("{HEADER}{}", join(rules, "")));
        resources.services.push(file(SUDOERS, rules, Access { owner: "root", mode: 0o440 }, &[]));
    }
}
