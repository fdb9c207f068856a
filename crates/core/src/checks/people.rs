//! Whether everyone can be the same person on every host.

use std::{collections::BTreeMap, path::Path};

use super::Seen;
use crate::{
    cluster::people::{Census, Ledger, Mismatch, Roster, Settled, settle},
    host::facts::{Facts, Kind},
    model::{
        finding::{Code, Finding},
        names::{ClusterId, join},
    },
    spec::{AccountName, Role, Spec, UserDirectory},
};

const ALIGN: &str = "see `cluster users align --dry-run`, then run it without `--dry-run`";

pub(super) struct Verdict {
    pub(super) roster: Roster,
    pub(super) findings: Vec<Finding>,
    /// By a host's label.
    pub(super) errors: BTreeMap<String, Vec<Finding>>,
}

pub(super) fn judge(spec: &Spec, id: &ClusterId, hosts: &[Seen]) -> Verdict {
    let mut hosts = hosts.to_vec();
    hosts.sort_by_key(|seen| !seen.host.roles.contains(&Role::Controller));
    let ledger = hosts.first().and_then(|seen| seen.ledger.cloned()).unwrap_or_default();
    let users = &spec.users;
    let census =
        Census::new(users, hosts.iter().map(|seen| (seen.host.label(), seen.facts)).collect());
    let settled = settle(users, &ledger, &census);

    let mut findings = reused_uids(spec, &ledger);
    let mut errors = BTreeMap::<_, Vec<_>>::new();
    let is_managed =
        |name: &AccountName| users.outside().is_none() && users.accounts.contains_key(name);
    let others = census.people().into_iter().filter(|name| !is_managed(name));
    findings.extend(
        others.filter_map(|name| Some(warning(&census, &census.mismatch(&name, &settled)?))),
    );
    for (name, person) in users.accounts.iter().filter(|(name, _)| is_managed(name)) {
        if let Some((new, old)) =
            person.uid.zip(ledger.uids.get(name)).filter(|(new, old)| new != *old)
        {
            let finding =
                Finding::error(Code::RefusedChange, format!("`{name}` has uid {old}, not {new}"));
            findings.push(
                finding.remedy(format!("remove `uid`; or, to renumber a local account, {ALIGN}")),
            );
            continue;
        }
        for (host, finding) in obstacles(&census, &settled, name) {
            errors.entry(census.labels[host].clone()).or_default().push(finding);
        }
    }
    findings.extend(differing_groups(spec, &census));
    let roster = Roster::new(spec, id, ledger, &census, &settled);
    findings.extend(homes(spec, &roster, &hosts));
    if users.outside().is_some() && !spec.limits.is_unused() {
        let message =
            "with `limits`, only those of your directory who are in `users.accounts` can run jobs";
        findings.push(Finding::info(Code::LoginRestricted, message));
    }
    Verdict { roster, findings, errors }
}

pub(crate) fn warning(census: &Census, mismatch: &Mismatch) -> Finding {
    Finding::warning(Code::UidMismatch, explanation(census, mismatch)).remedy(ALIGN)
}

fn explanation(census: &Census, Mismatch { name, uid, gid, hosts }: &Mismatch) -> String {
    match hosts.iter().any(|found| found.uid != uid.0) {
        true => format!(
            "{}. Jobs would run as someone else; it should be {uid}",
            census.describe(Kind::User, name)
        ),
        false => format!("{}. It should be {gid}", census.describe(Kind::Group, name)),
    }
}

/// Pinned uids that the ledger has given to someone else.
pub(crate) fn reused_uids(spec: &Spec, ledger: &Ledger) -> Vec<Finding> {
    let holders: BTreeMap<_, _> = ledger.uids.iter().map(|(name, uid)| (uid, name)).collect();
    let reused = spec.users.accounts.iter().filter_map(|(name, person)| {
        let uid = person.uid?;
        let holder = match holders.get(&uid) {
            Some(holder) if *holder == name => return None,
            Some(holder) => format!("`{holder}`"),
            None => ledger.retired.contains(&uid).then(|| "someone".to_owned())?,
        };
        let message =
            format!("`{name}` can't have uid {uid}: it was given to {holder}, and may own files");
        Some(
            Finding::error(Code::IdCollision, message).remedy("leave `uid` out, or choose another"),
        )
    });
    reused.collect()
}

/// The hosts on which a listed person can't have their ids.
fn obstacles(census: &Census, settled: &Settled, name: &AccountName) -> BTreeMap<usize, Finding> {
    let mut found = BTreeMap::new();
    for kind in [Kind::Group, Kind::User] {
        let Some(id) = settled.of(kind, name) else { continue };
        for other in census.holders(kind, id.0).iter().filter(|seen| seen.name != name.as_str()) {
            let message = format!(
                "`{}` has {kind} {id} here, which is `{name}`'s in this cluster",
                other.name
            );
            let remedy = if other.movable { ALIGN } else { "give one of the two another id" };
            found.insert(other.host, Finding::error(Code::UidMismatch, message).remedy(remedy));
        }
    }
    // Without its person, `users align` takes a group for someone else's.
    let is_absent = |host| census.named(Kind::User, name).iter().all(|user| user.host != host);
    for group in census.named(Kind::Group, name).iter().filter(|group| is_absent(group.host)) {
        if let Some(gid) = settled.of(Kind::Group, name).filter(|gid| gid.0 != group.id) {
            let message = format!("the group `{name}` has gid {} here, not {gid}", group.id);
            let remedy = format!("there, run `groupmod --gid {gid} {name}` and `chgrp` its files");
            found.insert(group.host, Finding::error(Code::UidMismatch, message).remedy(remedy));
        }
    }
    if let Some(mismatch) = census.mismatch(name, settled) {
        let message = explanation(census, &mismatch);
        for seen in census.strays(name, settled) {
            let remedy = match seen.movable {
                true => ALIGN,
                false => {
                    "here that is a system's or a directory's account: set `uid`, or use another name"
                }
            };
            found.insert(seen.host, Finding::error(Code::UidMismatch, &message).remedy(remedy));
        }
    }
    found
}

/// A system's group, such as `docker`, opens things on one host only, so its gid may differ.
fn differing_groups(spec: &Spec, census: &Census) -> Vec<Finding> {
    let groups = spec.users.accounts.values().flat_map(|person| &person.groups);
    let groups: std::collections::BTreeSet<_> = groups.collect();
    let differs = |name: &&AccountName| {
        let seen = census.named(Kind::Group, name);
        seen.iter().all(|group| group.id >= 1000)
            && seen.windows(2).any(|two| two[0].id != two[1].id)
    };
    let finding = |name| {
        Finding::warning(
            Code::UidMismatch,
            format!("the group {}", census.describe(Kind::Group, name)),
        )
        .remedy("if it owns shared files, give it one gid with `groupmod` and `chgrp`")
    };
    groups.into_iter().filter(differs).map(finding).collect()
}

fn homes(spec: &Spec, roster: &Roster, hosts: &[Seen]) -> Vec<Finding> {
    let (mut unshared, mut kept) = (Vec::new(), Vec::new());
    for member in roster.unlocked() {
        let Some(ids) = &member.ids else { continue };
        let homes = hosts.iter().filter_map(|seen| seen.facts).map(|facts| {
            let account =
                facts.accounts.local(&member.name).filter(|_| member.person.home.is_none());
            account.map_or(ids.home.as_str(), |account| account.home.as_str())
        });
        let is_shared = |home: &str| {
            spec.storage.keys().any(|share| Path::new(home).starts_with(share.as_str()))
        };
        if hosts.len() > 1 && !homes.clone().all(is_shared) {
            unshared.push(&member.name);
        }
        let mut homes = homes.chain([ids.home.as_str()]);
        let usual = format!("{}/{}", spec.homes(), member.name);
        if let Some(home) =
            homes.find(|home| *home != usual).filter(|_| member.person.home.is_none())
        {
            kept.push(format!("{home} (`{}`)", member.name));
        }
    }
    let mut findings = Vec::new();
    if !unshared.is_empty() {
        let message = format!(
            "the homes of {} are not shared, so each node has its own",
            join(unshared, ", ")
        );
        let remedy = match spec.storage.is_empty() {
            true => "add `storage: { /shared: {} }`, and new homes are made in /shared/home",
            false => "copy each home into a share, then set that person's `home`",
        };
        findings.push(Finding::warning(Code::HomeNotShared, message).remedy(remedy));
    }
    if !kept.is_empty() {
        let message =
            format!("these homes are not moved to {}: {}", spec.homes(), join(kept, ", "));
        let remedy = "to move one, copy its files, then set that person's `home`";
        findings.push(Finding::info(Code::HomeKept, message).remedy(remedy));
    }
    findings
}

/// Whether one host can take the cluster's people.
pub(super) fn check(
    spec: &Spec,
    roster: &Roster,
    seen: &Seen,
    facts: &Facts,
    found: &mut Vec<Finding>,
) {
    let users = &spec.users;
    let login = &facts.accounts.login;
    if let Some(admin) =
        roster.members.iter().find(|it| it.person.locked && it.name.as_str() == login)
    {
        let why = format!("you log in here as `{login}`");
        found.push(match users.accounts.contains_key(&admin.name) {
            true => Finding::error(Code::AdminLockout, format!("{why}, so it can't be locked"))
                .remedy("log in as another admin"),
            false => Finding::info(
                Code::AdminLockout,
                format!("{why}, so it is not locked for leaving the config"),
            ),
        });
    }
    let listed = users.accounts.iter().find(|(name, _)| name.as_str() == login).map(|(_, it)| it);
    let loses = [
        (
            "last key",
            facts.traits.login_key_is_ours && listed.is_none_or(|it| it.ssh_keys.is_empty()),
        ),
        ("sudo", facts.traits.login_sudo_is_ours && listed.is_none_or(|it| !it.sudo)),
    ];
    found.extend(loses.into_iter().find(|(_, is_lost)| *is_lost).map(|(what, _)| {
        let message = format!("you log in here as `{login}`, who would lose their {what}");
        Finding::error(Code::AdminLockout, message).remedy("log in as another admin")
    }));
    let is_server =
        users.directory == UserDirectory::Ldap && seen.host.roles.contains(&Role::Controller);
    let in_use = if users.directory != UserDirectory::Files && facts.traits.other_sssd {
        Some("SSSD is set up here already")
    } else {
        (is_server && facts.traits.other_slapd).then_some("slapd serves another directory here")
    };
    found.extend(in_use.map(|what| {
        Finding::error(Code::ExistingDirectory, format!("{what}, and is left alone"))
            .remedy("to go on using it, leave `users.directory` out")
    }));
    let has_people = roster.unlocked().next().is_some() || users.outside().is_some();
    let limit = match &facts.storage.key_files {
        _ if !facts.traits.sshd_drop_ins => Some("sshd does not read /etc/ssh/sshd_config.d"),
        None => Some("`sshd -T` fails"),
        Some(_) if users.outside().is_some() && facts.traits.other_key_command => Some(
            "sshd has its own `AuthorizedKeysCommand`, and does not ask the directory for keys",
        ),
        Some(_) => facts.traits.sshd_allow_list.then_some("sshd has `AllowUsers` or `AllowGroups`"),
    };
    found.extend(limit.filter(|_| has_people).map(|limit| {
        Finding::warning(Code::LoginRestricted, format!("{limit}, so people may not get in"))
            .remedy("see /etc/ssh/sshd_config there")
    }));
}
