//! The users and groups of a host.

use std::collections::{HashMap, HashSet};

use cluster_core::{
    model::names::HostPath,
    spec::{AccountId, AccountName, PersonId, ServiceAccount},
};

use crate::remote::Answer;

#[derive(Clone, Debug, Default)]
pub struct Accounts {
    pub local_users: Vec<Entry>,
    /// Each name's first place in `local_users`.
    local_places: HashMap<String, usize>,
    /// Those asked for by name or id, which a directory service may have supplied.
    pub asked_users: Vec<Entry>,
    pub groups: Vec<Entry>,
    processes: Vec<(ServiceAccount, String)>,
    /// The directories where new homes go, each with its owner and group.
    pub homes: Vec<Entry>,
    /// The account that this run logged in to.
    pub login: String,
    /// The controller's list of the uids that may submit no job.
    pub shared_uids: String,
    /// One that `users align` began here.
    pub unfinished: Option<Move>,
}

/// A line of passwd (name, uid, gid, perhaps home and shell) or of group (name, gid).
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub id: u32,
    pub group: Option<u32>,
    pub home: String,
    pub has_shell: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    User,
    Group,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub kind: Kind,
    pub name: AccountName,
    pub from: u32,
    pub to: u32,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::User => "uid",
            Self::Group => "gid",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PersonIds {
    pub uid: PersonId,
    pub gid: PersonId,
    pub home: HostPath,
}

#[derive(Default)]
pub struct Taken<'a> {
    names: HashSet<&'a str>,
    uids: HashSet<u32>,
    gids_by_name: HashMap<&'a str, Vec<u32>>,
    groups_by_gid: HashMap<u32, Vec<&'a str>>,
}

impl Taken<'_> {
    /// Whether a local account can be made: no directory has the name, and nobody else the ids.
    pub fn have_room_for(&self, name: &AccountName, ids: &PersonIds) -> bool {
        let (name, gid) = (name.as_str(), ids.gid.0);
        !self.names.contains(name)
            && !self.uids.contains(&ids.uid.0)
            && self.gids_by_name.get(name).into_iter().flatten().all(|it| *it == gid)
            && self.groups_by_gid.get(&gid).into_iter().flatten().all(|it| *it == name)
    }
}

impl Kind {
    pub fn noun(self) -> &'static str {
        if self == Self::User { "user" } else { "group" }
    }
}

pub fn parse_entries(text: &str) -> Vec<Entry> {
    let entry = |line: &str| {
        let mut fields = line.split(':');
        let name = fields.next()?.to_owned();
        let id = fields.next()?.parse().ok()?;
        let group = fields.next().and_then(|gid| gid.parse().ok());
        let home = fields.next().unwrap_or_default().to_owned();
        let has_shell =
            fields.next().is_some_and(|it| !it.ends_with("/nologin") && !it.ends_with("/false"));
        Some(Entry { name, id, group, home, has_shell })
    };
    text.lines().filter_map(entry).collect()
}

fn unfinished(note: &str) -> Option<Move> {
    let [kind, name, from, to] = note.split(' ').collect::<Vec<_>>()[..] else { return None };
    let kind = if kind == "user" { Kind::User } else { Kind::Group };
    Some(Move { kind, name: name.parse().ok()?, from: from.parse().ok()?, to: to.parse().ok()? })
}

impl Accounts {
    pub(super) fn parse(answer: &Answer) -> Self {
        let processes = ServiceAccount::ALL.into_iter().flat_map(|account| {
            let lines = answer.text("processes").lines();
            let names =
                lines.filter_map(move |it| it.strip_prefix(account.name())?.strip_prefix(' '));
            names.map(move |name| (account, name.to_owned()))
        });
        let local_users = parse_entries(answer.text("local-users"));
        let places =
            local_users.iter().enumerate().rev().map(|(place, it)| (it.name.clone(), place));
        Self {
            local_places: places.collect(),
            local_users,
            asked_users: parse_entries(answer.text("users")),
            groups: parse_entries(answer.text("groups")),
            processes: processes.collect(),
            homes: parse_entries(answer.text("homes")),
            login: answer.text("login").to_owned(),
            shared_uids: answer.text("shared-uids").to_owned(),
            unfinished: unfinished(answer.text("renumbering")),
        }
    }

    pub fn local(&self, name: &AccountName) -> Option<&Entry> {
        self.local_users.get(*self.local_places.get(name.as_str())?)
    }

    pub(super) fn taken(&self, with_directory: bool) -> Taken<'_> {
        let users =
            self.local_users.iter().chain(self.asked_users.iter().filter(|_| with_directory));
        let mut taken = Taken {
            names: users.clone().map(|user| user.name.as_str()).collect(),
            uids: users.map(|user| user.id).collect(),
            ..Taken::default()
        };
        for Entry { name, id, .. } in &self.groups {
            taken.gids_by_name.entry(name).or_default().push(*id);
            taken.groups_by_gid.entry(*id).or_default().push(name);
        }
        taken
    }

    fn users(&self) -> impl Iterator<Item = &Entry> {
        self.local_users.iter().chain(&self.asked_users)
    }

    pub fn uid_of(&self, account: ServiceAccount) -> Option<u32> {
        self.users().find(|user| user.name == account.name()).map(|user| user.id)
    }

    pub fn is_local(&self, account: ServiceAccount) -> bool {
        self.local_users.iter().any(|user| user.name == account.name())
    }

    /// Who keeps `account` from having `id`, as in "the user `polkitd`".
    pub fn other_owner(&self, id: AccountId, account: ServiceAccount) -> Option<String> {
        let holds = |entry: &&Entry| entry.id == id.0 && entry.name != account.name();
        let user = self.users().find(holds).map(|user| format!("the user `{}`", user.name));
        user.or_else(|| self.groups.iter().find(holds).map(|g| format!("the group `{}`", g.name)))
    }

    /// A process of `account` that is not one of the daemons that we can stop.
    pub fn foreign_process(&self, account: ServiceAccount) -> Option<&str> {
        // The last two linger for a while after `su munge`, which the package runs.
        let ours =
            ["munged", "slurmctld", "slurmscriptd", "slurmdbd", "mariadbd", "systemd", "(sd-pam)"];
        let names = self.processes.iter().filter(|(owner, _)| *owner == account);
        names.map(|(_, name)| name.as_str()).find(|name| !ours.contains(name))
    }
}
