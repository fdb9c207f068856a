//! The people of a cluster, as the playbook needs them.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::{
    model::names::ClusterId,
    spec::{AccountName, Person, PersonId, Spec, UserDirectory},
};
use cluster_host::facts::{Kind, PersonIds};

use super::{AccountsOnHosts, ChosenIds, GivenIds, SharedUids};

#[derive(Clone, Debug, Default)]
pub struct Roster {
    /// Those in the config, and those who have left it.
    pub members: Vec<RosterEntry>,
    /// For a host that does not have the group.
    pub gids: BTreeMap<AccountName, PersonId>,
    /// Everyone with a local account on some node. The checks report those whose name does not fit.
    pub(crate) locals: BTreeSet<AccountName>,
    pub shared_uids: SharedUids,
    /// With this run's choices.
    pub given_ids: GivenIds,
}

#[derive(Clone, Debug)]
pub struct RosterEntry {
    pub name: AccountName,
    /// One who has left is locked, and has nothing else.
    pub person: Person,
    /// `None` where an outside directory decides.
    pub ids: Option<PersonIds>,
}

impl Roster {
    pub fn new(
        spec: &Spec,
        id: &ClusterId,
        mut given_ids: GivenIds,
        accounts: &AccountsOnHosts,
        chosen_ids: &ChosenIds,
    ) -> Self {
        let users = &spec.users;
        for (name, person) in &users.accounts {
            given_ids.listed_by.insert(name.clone(), id.clone());
            person.groups.iter().for_each(|group| given_ids.enter(group, chosen_ids));
            if users.outside().is_none() {
                given_ids.enter(name, chosen_ids);
                let usual = || format!("{}/{name}", spec.homes()).parse().ok();
                let home =
                    person.home.clone().or(given_ids.homes.get(name).cloned()).or_else(usual);
                given_ids.homes.extend(home.map(|home| (name.clone(), home)));
            }
        }
        // The directory outlives a cluster, with the passwords of an earlier one's people.
        let is_ours = |by: &ClusterId| by == id || users.directory == UserDirectory::Ldap;
        let member = |name: &AccountName| {
            let ids = || {
                let (uid, gid) =
                    (chosen_ids.of(Kind::User, name)?, chosen_ids.of(Kind::Group, name)?);
                Some(PersonIds { uid, gid, home: given_ids.homes.get(name)?.clone() })
            };
            let gone = || Person { locked: true, ..Person::default() };
            RosterEntry {
                name: name.clone(),
                person: users.accounts.get(name).cloned().unwrap_or_else(gone),
                ids: ids().filter(|_| users.outside().is_none()),
            }
        };
        let names = given_ids.listed_by.iter().filter(|(_, by)| is_ours(by));
        let members = names.map(|(name, _)| member(name)).collect();
        let locals = accounts.logins().into_iter().filter_map(|name| name.parse().ok()).collect();
        Self {
            members,
            gids: given_ids.gids.clone(),
            locals,
            shared_uids: SharedUids::default(),
            given_ids,
        }
    }

    pub fn unlocked(&self) -> impl Iterator<Item = &RosterEntry> {
        self.members.iter().filter(|member| !member.person.locked)
    }
}
