//! Whether each account's name can be used as it is spelled.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::join,
    },
    spec::{AccountName, Spec, UserDirectory},
};
use cluster_host::facts::Kind;

use crate::cluster::people::{AccountsOnHosts, GivenIds};

/// The most bytes in a name that `useradd` takes.
const LONGEST_NEW_NAME: usize = 32;
const RENAME: &str =
    "on each host, `usermod --login NEW OLD` renames an account, and keeps its uid and its files";

pub(super) fn check(spec: &Spec, given_ids: &GivenIds, accounts: &AccountsOnHosts) -> Vec<Finding> {
    let logins = accounts.logins();
    let listed = spec.users.accounts.keys().filter(|_| spec.users.outside().is_none());
    let mut spellings = BTreeMap::<_, BTreeSet<&str>>::new();
    for name in listed
        .clone()
        .chain(given_ids.uids.keys())
        .map(AccountName::as_str)
        .chain(logins.iter().copied())
    {
        spellings.entry(name.to_lowercase()).or_default().insert(name);
    }
    let mut findings = Vec::new();
    for name in listed {
        let twin = spellings[&name.without_case()].iter().find(|it| **it != name.as_str());
        findings
            .extend(twin.and_then(|twin| second_spelling(spec, given_ids, accounts, name, twin)));
        findings.extend(too_long(spec, accounts, name));
    }
    let is_locked = |name: &AccountName| match spec.users.accounts.get(name) {
        Some(person) => person.locked,
        None => given_ids.uids.contains_key(name),
    };
    for names in spellings.values().filter(|names| names.len() > 1 && spec.accounting.is_some()) {
        let active = names
            .iter()
            .filter(|name| logins.contains(*name) && name.parse().is_ok_and(|it| !is_locked(&it)));
        let active: Vec<_> = active.map(|name| format!("`{name}`")).collect();
        if active.len() > 1 {
            let message = format!(
                "Slurm's database takes {} for one name, so only one of them has a history, and with limits can run jobs",
                join(active, " and ")
            );
            findings.push(Finding::warning(Code::UserBlocked, message).remedy(RENAME));
        }
    }
    findings.extend(logins.iter().filter(|name| name.parse::<AccountName>().is_err()).map(
        |name| {
            let effect =
                if spec.has_limits() { "can submit no job" } else { "can't be listed or aligned" };
            let message = format!(
                "`{name}` {effect}, because Slurm or the system's tools would misread that name"
            );
            Finding::warning(Code::UserBlocked, message).remedy(RENAME)
        },
    ));
    findings
}

/// Refuses to make an account, or an LDAP entry, whose name differs from `twin` only in case.
fn second_spelling(
    spec: &Spec,
    given_ids: &GivenIds,
    accounts: &AccountsOnHosts,
    name: &AccountName,
    twin: &str,
) -> Option<Finding> {
    if given_ids.uids.contains_key(name) {
        return None;
    }
    let has_entry = spec.users.directory == UserDirectory::Ldap
        && given_ids.uids.keys().any(|it| it.as_str() == twin);
    let (message, remedy) = if accounts.named(Kind::User, name).is_empty() {
        (
            format!("`{name}` would be a second account beside `{twin}`"),
            format!("write `{twin}` if that is the same person, or else choose another name"),
        )
    } else if has_entry {
        (
            format!("LDAP takes `{name}` for `{twin}`, which it has already"),
            format!("leave `{name}` out of the config: a local account works unlisted"),
        )
    } else {
        return None;
    };
    Some(Finding::error(Code::InvalidValue, message).about(spec, "users").remedy(remedy))
}

fn too_long(spec: &Spec, accounts: &AccountsOnHosts, name: &AccountName) -> Option<Finding> {
    if name.as_str().len() <= LONGEST_NEW_NAME || spec.users.directory != UserDirectory::Files {
        return None;
    }
    let lacking = join(accounts.hosts_without(name), ", ");
    let message = format!(
        "`{name}` has no account on {lacking}, and `useradd` takes no name of over {LONGEST_NEW_NAME} bytes"
    );
    let remedy = "make the account there as it was made elsewhere, with the same uid; for a new person, choose a shorter name";
    (!lacking.is_empty())
        .then(|| Finding::error(Code::InvalidValue, message).about(spec, "users").remedy(remedy))
}
