//! The steps for people: their accounts, homes, directory entries and associations.

use cluster_core::{
    model::{
        change::Action,
        names::{HostPath, join},
    },
    spec::AccountName,
};

use super::{
    observe::Observed,
    operation::{LOCKED, NewPerson, Operation, call, expiry},
    plan::Step,
};
use crate::{
    calls::{self, people as shell},
    facts::{Move, PersonIds},
    names::{ACCOUNT, personal_qos},
    resource::{Associations, DirectoryEntry, GpuLimit, Group, Membership, Person, QosLimit},
    script::Script,
};

pub(super) fn person(person: &Person, observed: &Observed) -> Vec<Step> {
    let Person { name, new, home, locked } = person;
    // After the lock, so that no new one can begin.
    let sessions = (*locked && observed.people.sessions.contains(name.as_str())).then(|| {
        let end = Operation::EndSessions(name.clone());
        Step::new(Action::Stop, format!("sessions of {name}"), [end])
    });
    let Some(found) = observed.people.accounts.get(name.as_str()) else {
        let create = |ids: &PersonIds| {
            let operation = Operation::CreatePerson(NewPerson {
                name: name.clone(),
                ids: ids.clone(),
                locked: *locked,
            });
            Step::new(Action::Create, format!("account {name} {}", ids.uid), [operation])
        };
        return new.iter().map(create).chain(sessions).collect();
    };
    let mut steps = Vec::new();
    // Any other date is the admin's, and stays.
    if *locked != (found.expiry == LOCKED) {
        let action = if *locked { Action::Lock } else { Action::Unlock };
        steps.push(Step::of(
            action,
            format!("account {name}"),
            shell::set_expiry(name, expiry(*locked)),
        ));
    }
    if let Some(home) = home.as_ref().filter(|home| home.as_str() != found.home) {
        let resource = format!("account {name}: home {home}");
        steps.push(Step::of(Action::Update, resource, shell::set_home(name, home)));
    }
    steps.extend(sessions);
    steps
}

pub(super) fn group(
    Group { name, gid, known_person }: &Group,
    observed: &Observed,
) -> Option<Step> {
    let script = || {
        Script::new()
            .call_each(known_person.iter().map(shell::await_directory))
            .call(shell::create_group(name, gid))
    };
    let is_missing = !observed.people.groups.contains_key(name.as_str());
    is_missing.then(|| Step::of(Action::Create, format!("group {name}"), script()))
}

pub(super) fn membership(membership: &Membership, action: Action) -> Step {
    let Membership { person, group } = membership;
    let operation = match action {
        Action::Remove => call(shell::leave_group(person, group)),
        _ => Operation::JoinGroup(membership.clone()),
    };
    Step::new(action, format!("membership of {person} in {group}"), [operation])
}

/// One that is someone else's gets a step too, which fails and says so.
pub(super) fn home(PersonIds { uid, gid, home }: &PersonIds, observed: &Observed) -> Option<Step> {
    (observed.people.home_owners.get(home.as_str()) != Some(&uid.0))
        .then(|| Step::of(Action::Create, format!("home {home}"), shell::make_home(home, uid, gid)))
}

pub(super) fn homes(path: &HostPath, observed: &Observed) -> Option<Step> {
    (observed.people.home_owners.get(path.as_str()) != Some(&0))
        .then(|| Step::of(Action::Create, format!("directory {path}"), shell::make_homes(path)))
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
    let action = if found.is_some() { Action::Update } else { Action::Create };
    Some(Step::of(action, format!("LDAP entry {name}"), shell::put_entry(add, modify)))
}

/// `is_stale` if slurmdbd is about to restart, perhaps with another database.
pub(super) fn associations(
    wanted: &Associations,
    observed: &Observed,
    is_stale: bool,
) -> Option<Step> {
    let Associations { cluster, allowed, barred } = wanted;
    let found = |name: &str| observed.people.associations.get(name).filter(|_| !is_stale);
    let is_shut_out = |name: &&AccountName| found(name.as_str()).is_none_or(|it| it.barred);
    let can_submit =
        |name: &&AccountName| is_stale || observed.people.submitters.contains(name.as_str());
    let (allow, bar) = (allowed.iter().filter(is_shut_out), barred.iter().filter(can_submit));
    let names = join(allow.clone().chain(bar.clone()), ", ");
    let set = shell::set_associations(cluster, ACCOUNT, join(allow, ","), join(bar, ","));
    (!names.is_empty()).then(|| Step::of(Action::Update, format!("associations of {names}"), set))
}

/// `is_stale` if the associations are about to change.
pub(super) fn gpu_limit(limit: &GpuLimit, observed: &Observed, is_stale: bool) -> Option<Step> {
    let GpuLimit { cluster, gpus, own, has_qos } = limit;
    let found = &observed.people.associations;
    let qos = |person, gpus: Option<u32>| {
        gpus.filter(|_| *has_qos).map(|_| personal_qos(cluster, person))
    };
    let has_wrong_qos = |person, gpus| {
        qos(person, gpus).is_some_and(|qos| observed.people.qos_limits.get(&qos) != gpus.as_ref())
    };
    let has_own = |name: &str| name.parse().is_ok_and(|name: AccountName| own.contains_key(&name));
    let sets_all = (is_stale && gpus.is_some())
        || has_wrong_qos(None, *gpus)
        || found.iter().any(|(name, it)| it.gpus != *gpus && !has_own(name));
    let is_wrong = |name: &AccountName, gpus: u32| {
        sets_all || is_stale || found.get(name.as_str()).is_some_and(|it| it.gpus != Some(gpus))
    };
    let wrong = own
        .iter()
        .filter(|(name, gpus)| is_wrong(name, **gpus) || has_wrong_qos(Some(*name), Some(**gpus)));
    let wrong: Vec<_> = wrong.collect();
    // With no person, it is for everyone.
    let set = |person: Option<_>, gpus| {
        let (name, qos) = (join(person, ""), join(qos(person, gpus), ""));
        call(shell::set_gpu_limit(cluster, ACCOUNT, or_unlimited(gpus), name, qos))
    };
    let operations = sets_all.then(|| set(None, *gpus)).into_iter();
    let operations: Vec<_> =
        operations.chain(wrong.iter().map(|(name, gpus)| set(Some(*name), Some(**gpus)))).collect();
    let values = gpus.iter().filter(|_| sets_all).map(u32::to_string);
    let values =
        join(values.chain(wrong.iter().map(|(name, gpus)| format!("{gpus} for {name}"))), ", ");
    (!operations.is_empty()).then(|| Step {
        action: if values.is_empty() { Action::Remove } else { Action::Update },
        resource: format!("GPU limit {values}").trim_end().to_owned(),
        operations,
    })
}

/// `is_stale` if slurmdbd is about to restart, perhaps with another database.
pub(super) fn qos_limit(limit: &QosLimit, observed: &Observed, is_stale: bool) -> Option<Step> {
    let QosLimit { qos, gpus_per_user } = limit;
    let found = observed.people.qos_limits.get(qos);
    (found != gpus_per_user.as_ref() || (is_stale && found.is_some())).then(|| {
        let (action, resource) = match gpus_per_user {
            Some(gpus) => (Action::Update, format!("GPU limit {gpus} in the QOS {qos}")),
            None => (Action::Remove, format!("GPU limit in the QOS {qos}")),
        };
        Step::of(action, resource, shell::set_qos_limit(qos, or_unlimited(*gpus_per_user)))
    })
}

fn or_unlimited(gpus: Option<u32>) -> i64 {
    gpus.map_or(-1, i64::from)
}

pub(super) fn renumbering(Move { kind, name, from, to }: &Move) -> Step {
    let resource = format!("{} {name} from {from} to {to}", kind.noun());
    Step::of(Action::Renumber, resource, calls::renumber::renumber(kind.noun(), name, from, to))
}
