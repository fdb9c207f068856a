//! The users and groups of a host.

use crate::{cluster::ServiceAccount, remote::Answer, spec::AccountId};

#[derive(Clone, Debug, Default)]
pub(crate) struct Accounts {
    local_users: Vec<Entry>,
    /// Those asked for by name or id, which a directory service may have supplied.
    asked_users: Vec<Entry>,
    groups: Vec<Entry>,
    processes: Vec<(ServiceAccount, String)>,
}

/// A line of passwd (name, uid, gid) or of group (name, gid).
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) id: u32,
    pub(crate) group: Option<u32>,
}

pub(crate) fn parse_entries(text: &str) -> Vec<Entry> {
    let entry = |line: &str| {
        let mut fields = line.split(':');
        let name = fields.next()?.to_owned();
        let id = fields.next()?.parse().ok()?;
        Some(Entry { name, id, group: fields.next().and_then(|gid| gid.parse().ok()) })
    };
    text.lines().filter_map(entry).collect()
}

impl Accounts {
    pub(super) fn parse(answer: &Answer) -> Self {
        let processes = ServiceAccount::ALL.into_iter().flat_map(|account| {
            let names = answer.text(&format!("processes-of-{account}")).lines();
            names.map(move |name| (account, name.to_owned()))
        });
        Self {
            local_users: parse_entries(answer.text("local-users")),
            asked_users: parse_entries(answer.text("users")),
            groups: parse_entries(answer.text("groups")),
            processes: processes.collect(),
        }
    }

    fn users(&self) -> impl Iterator<Item = &Entry> {
        self.local_users.iter().chain(&self.asked_users)
    }

    pub(crate) fn uid_of(&self, account: ServiceAccount) -> Option<u32> {
        self.users().find(|user| user.name == account.name()).map(|user| user.id)
    }

    pub(crate) fn is_local(&self, account: ServiceAccount) -> bool {
        self.local_users.iter().any(|user| user.name == account.name())
    }

    /// Who keeps `account` from having `id`, as in "the user `polkitd`".
    pub(crate) fn other_owner(&self, id: AccountId, account: ServiceAccount) -> Option<String> {
        let holds = |entry: &&Entry| entry.id == id.0 && entry.name != account.name();
        let user = self.users().find(holds).map(|user| format!("the user `{}`", user.name));
        user.or_else(|| self.groups.iter().find(holds).map(|g| format!("the group `{}`", g.name)))
    }

    /// A process of `account` that is not one of the daemons that we can stop.
    pub(crate) fn foreign_process(&self, account: ServiceAccount) -> Option<&str> {
        // The last two linger for a while after `su munge`, which the package runs.
        let ours = ["munged", "slurmctld", "slurmscriptd", "systemd", "(sd-pam)"];
        let names = self.processes.iter().filter(|(owner, _)| *owner == account);
        names.map(|(_, name)| name.as_str()).find(|name| !ours.contains(name))
    }
}
