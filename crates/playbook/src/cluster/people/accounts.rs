//! Who has which id on which host.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cluster_core::{
    model::{hostlist, names::join},
    spec::{AccountName, PersonId, Users},
};
use cluster_host::facts::{Facts, Kind};
use serde::Serialize;

use super::ChosenIds;

/// More than that many hosts are folded into ranges.
const HOSTS_NAMED: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct HostAccount<'a> {
    pub host: usize,
    pub kind: Kind,
    pub name: &'a str,
    pub id: u32,
    /// A person's local account, or their own group.
    pub(crate) movable: bool,
}

pub struct AccountsOnHosts<'a> {
    pub labels: Vec<String>,
    /// `None` for a host that is off.
    pub(super) facts: Vec<Option<&'a Facts>>,
    pub(super) by_name: BTreeMap<(Kind, &'a str), Vec<HostAccount<'a>>>,
    by_id: HashMap<(Kind, u32), Vec<HostAccount<'a>>>,
}

/// A person whose ids are not the same, and theirs alone, on every host.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mismatch {
    pub name: AccountName,
    /// What `users align` gives them.
    pub uid: PersonId,
    /// The gid that their own group should have.
    pub gid: PersonId,
    pub hosts: Vec<HostIds>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HostIds {
    pub host: String,
    pub uid: u32,
    pub gid: Option<u32>,
}

impl<'a> AccountsOnHosts<'a> {
    /// The controller should be the first: its ids win a tie.
    pub fn new(users: &Users, hosts: Vec<(String, Option<&'a Facts>)>) -> Self {
        let (labels, facts): (Vec<_>, Vec<_>) = hosts.into_iter().unzip();
        let mut accounts = Self { labels, facts, by_name: BTreeMap::new(), by_id: HashMap::new() };
        for (host, facts) in accounts.facts.iter().enumerate() {
            for account in facts.map(|facts| host_accounts(users, host, facts)).unwrap_or_default()
            {
                accounts.by_name.entry((account.kind, account.name)).or_default().push(account);
                accounts.by_id.entry((account.kind, account.id)).or_default().push(account);
            }
        }
        accounts
    }

    pub fn named<'s>(&'s self, kind: Kind, name: &'s AccountName) -> &'s [HostAccount<'s>] {
        let by_name: &BTreeMap<(Kind, &str), Vec<HostAccount>> = &self.by_name;
        by_name.get(&(kind, name.as_str())).map_or(&[], Vec::as_slice)
    }

    pub fn holders(&self, kind: Kind, id: u32) -> &[HostAccount<'a>] {
        self.by_id.get(&(kind, id)).map_or(&[], Vec::as_slice)
    }

    pub fn people(&self) -> BTreeSet<AccountName> {
        let is_person = |seen: &HostAccount| seen.kind == Kind::User && seen.movable;
        let people = self.by_name.iter().filter(|(_, seen)| seen.iter().any(is_person));
        people.filter_map(|((_, name), _)| name.parse().ok()).collect()
    }

    /// The local accounts that people log in to, whether or not their names and uids can be managed.
    pub fn logins(&self) -> BTreeSet<&'a str> {
        let users = self.facts.iter().flatten().flat_map(|facts| &facts.accounts.local_users);
        // Older systems gave people uids from 500 on.
        let logins = users.filter(|it| {
            it.has_shell
                && (PersonId::new(it.id).is_some()
                    || (it.id >= 500 && it.home.starts_with("/home/")))
        });
        logins.map(|user| user.name.as_str()).collect()
    }

    /// Of those that answered.
    pub(crate) fn hosts_without<'s>(
        &'s self,
        name: &'s AccountName,
    ) -> impl Iterator<Item = &'s String> {
        let has_it = |host| self.named(Kind::User, name).iter().any(|seen| seen.host == host);
        let lacking = (0..self.labels.len())
            .filter(move |host| self.facts[*host].is_some() && !has_it(*host));
        lacking.map(|host| &self.labels[host])
    }

    pub(crate) fn uids_with_several_names(&self) -> impl Iterator<Item = u32> {
        let users = self
            .by_id
            .iter()
            .filter(|((kind, id), _)| *kind == Kind::User && PersonId::new(*id).is_some());
        users
            .filter(|(_, seen)| seen.iter().any(|it| it.name != seen[0].name))
            .map(|(key, _)| key.1)
    }

    /// The accounts of `name` that have another id than the settled one.
    pub fn with_other_id<'s>(
        &'s self,
        name: &'s AccountName,
        chosen_ids: &'s ChosenIds,
    ) -> impl Iterator<Item = &'s HostAccount<'s>> {
        let seen = self.named(Kind::User, name).iter().chain(self.named(Kind::Group, name));
        seen.filter(|seen| seen.kind == Kind::User || seen.movable)
            .filter(|seen| chosen_ids.of(seen.kind, name).is_some_and(|id| id.0 != seen.id))
    }

    pub fn mismatch(&self, name: &AccountName, chosen_ids: &ChosenIds) -> Option<Mismatch> {
        self.with_other_id(name, chosen_ids).next()?;
        let groups = self.named(Kind::Group, name).iter().filter(|group| group.movable);
        let gids: HashMap<_, _> = groups.map(|group| (group.host, group.id)).collect();
        let ids = |user: &HostAccount| HostIds {
            host: self.labels[user.host].clone(),
            uid: user.id,
            gid: gids.get(&user.host).copied(),
        };
        Some(Mismatch {
            name: name.clone(),
            uid: chosen_ids.of(Kind::User, name)?,
            gid: chosen_ids.of(Kind::Group, name)?,
            hosts: self.named(Kind::User, name).iter().map(ids).collect(),
        })
    }

    /// As in "`bob` has uid 1001 on a and 1002 on b; `eve` has 1002 on a".
    pub fn describe(&self, kind: Kind, name: &AccountName) -> String {
        let own = self.named(kind, name);
        let ids: BTreeSet<_> = own.iter().map(|seen| seen.id).collect();
        let place = |id: &u32, name: &str| {
            let hosts = self.holders(kind, *id).iter().filter(|seen| seen.name == name);
            format!("{id} on {}", self.hosts(hosts))
        };
        let places = join(ids.iter().map(|id| place(id, name.as_str())), " and ");
        let others = ids.iter().flat_map(|id| self.holders(kind, *id));
        let others: BTreeSet<_> = others
            .filter(|seen| seen.name != name.as_str())
            .map(|seen| (seen.name, seen.id))
            .collect();
        let others = others
            .iter()
            .take(3)
            .map(|(other, id)| format!("; `{other}` has {}", place(id, other)));
        format!("`{name}` has {kind} {places}{}", join(others, ""))
    }

    pub fn hosts<'s>(&self, seen: impl Iterator<Item = &'s HostAccount<'s>>) -> String {
        let labels: Vec<_> = seen.map(|seen| &self.labels[seen.host]).collect();
        if labels.len() > HOSTS_NAMED { hostlist::fold(labels) } else { join(labels, ", ") }
    }
}

fn host_accounts<'a>(users: &Users, host: usize, facts: &'a Facts) -> Vec<HostAccount<'a>> {
    let accounts = &facts.accounts;
    let mut sharers = HashMap::<u32, usize>::new();
    accounts.local_users.iter().for_each(|user| *sharers.entry(user.id).or_default() += 1);
    let mut seen = indexmap::IndexMap::new();
    let mut own_groups = HashMap::new();
    for user in &accounts.local_users {
        let is_person = user.name.parse::<AccountName>().is_ok_and(|name| {
            PersonId::new(user.id).is_some()
                && (user.has_shell || users.accounts.contains_key(&name))
        });
        // Two names for one uid share their files, so neither can move alone.
        let movable = is_person && sharers.get(&user.id) == Some(&1);
        own_groups.extend(user.group.filter(|_| movable).map(|gid| (user.name.as_str(), gid)));
        seen.entry((Kind::User, user.name.as_str())).or_insert((user.id, movable));
    }
    // What our own SSSD says is only what we have given out.
    for user in accounts.asked_users.iter().filter(|_| !facts.traits.our_sssd) {
        seen.entry((Kind::User, user.name.as_str())).or_insert((user.id, false));
    }
    for group in &accounts.groups {
        let is_own = own_groups.get(group.name.as_str()) == Some(&group.id);
        let movable = is_own && PersonId::new(group.id).is_some();
        seen.entry((Kind::Group, group.name.as_str())).or_insert((group.id, movable));
    }
    let account = |((kind, name), (id, movable))| HostAccount { host, kind, name, id, movable };
    seen.into_iter().map(account).collect()
}
