//! Chooses each person's ids: the config's, else the one given before, else one that they have already,
//! else a new one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use cluster_core::spec::{AccountName, PersonId, Users};
use cluster_host::facts::Kind;

use super::{AccountsOnHosts, GivenIds};

/// Well above what a host hands out by itself, so that a host added later has them free.
const FIRST_NEW_ID: u32 = 10_001;
/// A host's own directory can't be listed. Such ids are far below this, as are those that SSSD
/// derives for Active Directory.
const FIRST_NEW_ID_BESIDE_A_DIRECTORY: u32 = 2_100_000_001;

#[derive(Debug, Default)]
pub struct ChosenIds {
    pub uids: BTreeMap<AccountName, PersonId>,
    pub gids: BTreeMap<AccountName, PersonId>,
    taken: HashSet<(Kind, PersonId)>,
}

/// For everyone who is listed, was given an id or is on a host, and for the groups that are listed.
pub fn choose_ids(users: &Users, given_ids: &GivenIds, accounts: &AccountsOnHosts) -> ChosenIds {
    let mut chosen_ids = ChosenIds::default();
    let pinned = users.accounts.iter().filter_map(|(name, person)| Some((name, person.uid?)));
    for (name, uid) in pinned.chain(given_ids.uids.iter().map(|(name, uid)| (name, *uid))) {
        chosen_ids.give(Kind::User, name, uid);
    }
    given_ids.gids.iter().for_each(|(name, gid)| chosen_ids.give(Kind::Group, name, *gid));
    chosen_ids.taken.extend(given_ids.retired.iter().map(|uid| (Kind::User, *uid)));

    // An outside directory gives the listed people their ids.
    let listed = users.accounts.keys().filter(|_| users.outside().is_none()).cloned();
    let people: indexmap::IndexSet<_> = listed.chain(accounts.people()).collect();
    for kind in [Kind::User, Kind::Group] {
        for (name, id) in claims(kind, &people, accounts) {
            let holders = accounts.holders(kind, id.0);
            if holders.iter().all(|seen| seen.movable || seen.name == name.as_str()) {
                chosen_ids.offer(kind, name, id);
            }
        }
    }
    let is_unheld = |kind, id: PersonId| accounts.holders(kind, id.0).is_empty();
    // A home that an earlier cluster left says whose it was.
    let homes = accounts.facts.iter().flatten().flat_map(|facts| &facts.accounts.homes);
    for home in homes {
        let name = home.name.parse().ok().and_then(|name: AccountName| people.get(&name));
        for (kind, id) in [(Kind::User, Some(home.id)), (Kind::Group, home.group)] {
            let Some(id) = id.and_then(PersonId::new).filter(|id| is_unheld(kind, *id)) else {
                continue;
            };
            name.into_iter().for_each(|name| chosen_ids.offer(kind, name, id));
            chosen_ids.taken.insert((kind, id));
        }
    }

    let has_directory = accounts.facts.iter().flatten().any(|facts| facts.traits.other_directory);
    let first = if has_directory { FIRST_NEW_ID_BESIDE_A_DIRECTORY } else { FIRST_NEW_ID };
    let first = first.max(given_ids.first_new_id.unwrap_or(first));
    let mut unused = (first..).filter_map(PersonId::new);
    let mut give_new = |chosen_ids: &mut ChosenIds, kind, name: &AccountName| {
        if chosen_ids.of(kind, name).is_none() {
            let is_free = |kind, id| is_unheld(kind, id) && !chosen_ids.taken.contains(&(kind, id));
            let id = unused.find(|id| is_free(Kind::User, *id) && is_free(Kind::Group, *id));
            id.into_iter().for_each(|id| chosen_ids.give(kind, name, id));
        }
    };
    for name in &people {
        give_new(&mut chosen_ids, Kind::User, name);
        if let Some(uid) = chosen_ids.of(Kind::User, name).filter(|id| is_unheld(Kind::Group, *id))
        {
            chosen_ids.offer(Kind::Group, name, uid);
        }
        give_new(&mut chosen_ids, Kind::Group, name);
    }
    let groups: BTreeSet<_> = users.accounts.values().flat_map(|person| &person.groups).collect();
    for name in groups {
        let ids =
            accounts.named(Kind::Group, name).iter().filter_map(|seen| PersonId::new(seen.id));
        for id in ids {
            if accounts.holders(Kind::Group, id.0).iter().all(|seen| seen.name == name.as_str()) {
                chosen_ids.offer(Kind::Group, name, id);
            }
        }
        give_new(&mut chosen_ids, Kind::Group, name);
    }
    chosen_ids
}

/// The ids that people have, those that are hardest to change first: a directory's, an admin's
/// whose login this is, then by the number of hosts.
fn claims<'p>(
    kind: Kind,
    people: &'p indexmap::IndexSet<AccountName>,
    accounts: &AccountsOnHosts,
) -> Vec<(&'p AccountName, PersonId)> {
    let mut claims = BTreeMap::<_, (bool, bool, usize, Reverse<usize>)>::new();
    for name in people {
        for seen in accounts.named(kind, name) {
            let Some(id) = PersonId::new(seen.id) else { continue };
            let is_login =
                accounts.facts[seen.host].is_some_and(|it| it.accounts.login == seen.name);
            let weight = claims.entry((name, id)).or_insert((false, false, 0, Reverse(seen.host)));
            *weight = (weight.0 || !seen.movable, weight.1 || is_login, weight.2 + 1, weight.3);
        }
    }
    let mut claims = Vec::from_iter(claims);
    claims.sort_by_key(|(_, weight)| Reverse(*weight));
    claims.into_iter().map(|(claim, _)| claim).collect()
}

impl ChosenIds {
    pub fn of(&self, kind: Kind, name: &AccountName) -> Option<PersonId> {
        match kind {
            Kind::User => self.uids.get(name).copied(),
            Kind::Group => self.gids.get(name).copied(),
        }
    }

    pub(super) fn is_taken(&self, kind: Kind, id: u32) -> bool {
        self.taken.contains(&(kind, PersonId(id)))
    }

    /// The first id that a name is given stands.
    fn give(&mut self, kind: Kind, name: &AccountName, id: PersonId) {
        let ids = if kind == Kind::User { &mut self.uids } else { &mut self.gids };
        ids.entry(name.clone()).or_insert(id);
        self.taken.insert((kind, id));
    }

    fn offer(&mut self, kind: Kind, name: &AccountName, id: PersonId) {
        if self.of(kind, name).is_none() && !self.is_taken(kind, id.0) {
            self.give(kind, name, id);
        }
    }
}
