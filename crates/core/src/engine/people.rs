//! The steps for people: their accounts, homes, directory entries and associations.

use super::{
    observe::Observed,
    plan::{Step, call},
};
use crate::{
    host::facts::{Kind, Move, PersonIds},
    model::{
        change::Action,
        names::{HostPath, join},
    },
    playbook::resource::{Associations, DirectoryEntry, GpuLimit, Group, Membership, Person},
    slurm::ACCOUNT,
};

/// The day on which an account that we locked has expired.
const LOCKED: &str = "1";

pub(super) fn person(person: &Person, observed: &Observed) -> Vec<Step> {
    let Person { name, new, home, locked } = person;
    let step =
        |action, call| Step { action, resource: format!("account {name}"), calls: vec![call] };
    let expiry = if *locked { LOCKED } else { "" };
    let Some(found) = observed.people.accounts.get(name.as_str()) else {
        let create = |PersonIds { uid, gid, home }: &PersonIds| {
            let arguments =
                [name.as_str(), &uid.to_string(), &gid.to_string(), home.as_str(), expiry];
            Step {
                resource: format!("account {name} {uid}"),
                ..step(Action::Create, call("create_person", arguments))
            }
        };
        return new.iter().map(create).collect();
    };
    let mut steps = Vec::new();
    // Any other date is the admin's, and stays.
    if *locked != (found.expiry == LOCKED) {
        let action = if *locked { Action::Lock } else { Action::Unlock };
        steps.push(step(action, call("set_expiry", [name.as_str(), expiry])));
    }
    if let Some(home) = home.as_ref().filter(|home| home.as_str() != found.home) {
        let step = step(Action::Update, call("set_home", [name.as_str(), home.as_str()]));
        steps.push(Step { resource: format!("account {name}: home {home}"), ..step });
    }
    steps
}

pub(super) fn group(Group { name, gid, witness }: &Group, observed: &Observed) -> Option<Step> {
    let wait = witness.iter().map(|person| call("await_directory", [person]));
    (!observed.people.groups.contains_key(name.as_str())).then(|| Step {
        action: Action::Create,
        resource: format!("group {name}"),
        calls: wait.chain([call("create_group", [name.as_str(), &gid.to_string()])]).collect(),
    })
}

pub(super) fn membership(membership: &Membership, action: Action) -> Step {
    let Membership { person, group } = membership;
    let function = if action == Action::Remove { "leave_group" } else { "join_group" };
    Step {
        action,
        resource: format!("membership of {person} in {group}"),
        calls: vec![call(function, [person, group])],
    }
}

/// One that is someone else's gets a step too, which fails and says so.
pub(super) fn home(PersonIds { uid, gid, home }: &PersonIds, observed: &Observed) -> Option<Step> {
    (observed.people.home_owners.get(home.as_str()) != Some(&uid.0)).then(|| Step {
        action: Action::Create,
        resource: format!("home {home}"),
        calls: vec![call("make_home", [home.to_string(), uid.to_string(), gid.to_string()])],
    })
}

pub(super) fn homes(path: &HostPath, observed: &Observed) -> Option<Step> {
    (observed.people.home_owners.get(path.as_str()) != Some(&0)).then(|| Step {
        action: Action::Create,
        resource: format!("directory {path}"),
        calls: vec![call("make_homes", [path])],
    })
}

/// Every value is a checked name, number or path, so none needs LDIF's escapes.
pub(super) fn entry(entry: &DirectoryEntry, observed: &Observed) -> Option<Step> {
    let DirectoryEntry { name, classes, attributes } = entry;
    let line = |(key, value): &(&str, String)| format!("{key}: {value}");
    let found = observed.people.entries.get(name);
    if found.is_some_and(|found| attributes.iter().all(|it| found.contains(&line(it)))) {
        return None;
    }
    let classes = join(classes.iter().map(|class| format!("objectClass: {class}\n")), "");
    let add = format!(
        "dn: {name}\nchangetype: add\n{classes}{}\n",
        join(attributes.iter().map(line), "\n")
    );
    let replacements = attributes.iter().map(|it| format!("replace: {}\n{}\n-\n", it.0, line(it)));
    let modify = format!("dn: {name}\nchangetype: modify\n{}", join(replacements, ""));
    Some(Step {
        action: if found.is_some() { Action::Update } else { Action::Create },
        resource: format!("LDAP entry {name}"),
        calls: vec![call("put_entry", [add, modify])],
    })
}

/// `is_stale` if slurmdbd is about to restart, perhaps with another database.
pub(super) fn associations(
    wanted: &Associations,
    observed: &Observed,
    is_stale: bool,
) -> Option<Step> {
    let Associations { cluster, allowed, barred } = wanted;
    let found = |name: &str| observed.people.associations.get(name).filter(|_| !is_stale);
    let allow: Vec<_> =
        allowed.iter().filter(|name| found(name.as_str()).is_none_or(|it| it.barred)).collect();
    let bar: Vec<_> = barred
        .iter()
        .filter(|name| is_stale || found(name.as_str()).is_some_and(|it| !it.barred))
        .collect();
    let names = join(allow.iter().chain(&bar), ", ");
    (!names.is_empty()).then(|| Step {
        action: Action::Update,
        resource: format!("associations of {names}"),
        calls: vec![call(
            "set_associations",
            [cluster.as_str(), ACCOUNT, &join(allow, ","), &join(bar, ",")],
        )],
    })
}

/// `is_stale` if the associations are about to change.
pub(super) fn gpu_limit(limit: &GpuLimit, observed: &Observed, is_stale: bool) -> Option<Step> {
    let GpuLimit { cluster, gpus } = limit;
    let differs = observed.people.associations.values().any(|found| found.gpus != *gpus);
    let count = gpus.map_or(-1, i64::from).to_string();
    (differs || (is_stale && gpus.is_some())).then(|| Step {
        action: if gpus.is_some() { Action::Update } else { Action::Remove },
        resource: format!("GPU limit {}", join(gpus, "")).trim_end().to_owned(),
        calls: vec![call("set_gpu_limit", [cluster.as_str(), ACCOUNT, &count])],
    })
}

pub(super) fn renumbering(Move { kind, name, from, to }: &Move) -> Step {
    let what = if *kind == Kind::User { "user" } else { "group" };
    let call = call("renumber", [what, name.as_str(), &from.to_string(), &to.to_string()]);
    Step {
        action: Action::Renumber,
        resource: format!("{what} {name} from {from} to {to}"),
        calls: vec![call],
    }
}
