//! Whether everyone can be the same person on every host.

mod names;

use std::{collections::BTreeMap, path::Path};

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::{ClusterId, join},
    },
    spec::{AccountName, Role, Spec, UserDirectory},
};
use cluster_host::facts::{Facts, Kind};

use super::ProbedHost;
use crate::{
    cluster::people::{
        AccountsOnHosts, ChosenIds, GivenIds, HostIds, Mismatch, Roster, SharedUids, choose_ids,
    },
    slurm,
};

const ALIGN: &str = "preview the fix with `cluster users align --dry-run`, then run that command without `--dry-run`";

pub(super) struct PeopleChecks {
    pub(super) roster: Roster,
    pub(super) findings: Vec<Finding>,
    /// By a host's label.
    pub(super) errors: BTreeMap<String, Vec<Finding>>,
}

pub(super) fn judge(spec: &Spec, id: &ClusterId, hosts: &[ProbedHost]) -> PeopleChecks {
    let mut hosts = hosts.to_vec();
    hosts.sort_by_key(|probed| !probed.host.roles.contains(&Role::Controller));
    let given_ids = hosts.first().and_then(|probed| probed.given_ids.cloned()).unwrap_or_default();
    let users = &spec.users;
    let accounts = AccountsOnHosts::new(
        users,
        hosts.iter().map(|probed| (probed.host.label(), probed.facts)).collect(),
    );
    let chosen_ids = choose_ids(users, &given_ids, &accounts);

    let mut findings = reused_uids(spec, &given_ids);
    let mut errors = BTreeMap::<_, Vec<_>>::new();
    let is_managed =
        |name: &AccountName| users.outside().is_none() && users.accounts.contains_key(name);
    let others = accounts.people().into_iter().filter(|name| !is_managed(name));
    findings.extend(
        others.filter_map(|name| Some(warning(&accounts, &accounts.mismatch(&name, &chosen_ids)?))),
    );
    for (name, person) in users.accounts.iter().filter(|(name, _)| is_managed(name)) {
        if let Some((new, old)) =
            person.uid.zip(given_ids.uids.get(name)).filter(|(new, old)| new != *old)
        {
            let message = format!("`{name}` has uid {old}, not {new} as the config says");
            let finding = Finding::error(Code::RefusedChange, message);
            findings.push(
                finding.remedy(format!("remove `uid`; or, to renumber a local account, {ALIGN}")),
            );
            continue;
        }
        for (host, finding) in obstacles(&accounts, &chosen_ids, name) {
            errors.entry(accounts.labels[host].clone()).or_default().push(finding);
        }
    }
    findings.extend(differing_groups(spec, &accounts));
    findings.extend(names::check(spec, &given_ids, &accounts));
    findings.extend(rules_not_in_force(spec, &accounts));
    let logins = hosts.iter().map(|probed| probed.host.recorded_login());
    let shared_uids = SharedUids::new(&accounts, logins);
    let roster = Roster { shared_uids, ..Roster::new(spec, id, given_ids, &accounts, &chosen_ids) };
    findings.extend(homes(spec, &roster, &hosts));
    findings.extend(users.outside().and_then(|directory| {
        let message = match directory.access_filter {
            None => "of the people in your directory service, only those in `users.accounts` can log in; `access_filter` admits others",
            Some(_) if spec.has_limits() => "with `limits`, people from your directory service can run jobs only if they are also in `users.accounts`",
            Some(_) => return None,
        };
        Some(Finding::info(Code::LoginRestricted, message))
    }));
    PeopleChecks { roster, findings, errors }
}

/// The site's own settings can keep Slurm from applying our rules to new jobs.
fn rules_not_in_force(spec: &Spec, accounts: &AccountsOnHosts) -> Vec<Finding> {
    let (runs_rules, mut findings) =
        (crate::features::submit_script::runs_our_rules(spec), Vec::new());
    let unguarded = [
        (
            spec.limits_gpus(),
            "a GPU limit holds only within one Slurm account, and an `--exclusive` job that is over it is not refused",
        ),
        (
            accounts.uids_with_several_names().next().is_some(),
            "a uid that belongs to several people can submit jobs",
        ),
    ];
    for (_, effect) in unguarded.into_iter().filter(|(matters, _)| *matters && !runs_rules) {
        let message = format!("Slurm does not run the cluster's rules for new jobs, so {effect}");
        let remedy = crate::features::submit_script::TO_RUN_OUR_RULES;
        findings.push(Finding::warning(Code::LimitsBypassed, message).remedy(remedy));
    }
    if spec.limits_gpus() && !slurm::limits::has_personal_qos(spec) {
        let message = "your settings say who may use which QOS, so a person's GPU limit holds only within one Slurm account";
        let remedy = "set `MaxTRESPerUser=gres/gpu=N` on your own QOS with `sacctmgr`";
        findings.push(Finding::warning(Code::LimitsBypassed, message).remedy(remedy));
    }
    findings
}

pub fn warning(accounts: &AccountsOnHosts, mismatch: &Mismatch) -> Finding {
    let is_shared = |own: &HostIds| {
        let mut holders = accounts.holders(Kind::User, own.uid).iter();
        holders.any(|other| {
            other.name != mismatch.name.as_str() && accounts.labels[other.host] != own.host
        })
    };
    let mut message = explanation(accounts, mismatch);
    if mismatch.hosts.iter().any(is_shared) {
        message +=
            ". Until then, nobody can submit a job with a uid that belongs to several people";
    }
    Finding::warning(Code::UidMismatch, message).remedy(ALIGN)
}

fn explanation(
    accounts: &AccountsOnHosts,
    Mismatch { name, uid, gid, hosts }: &Mismatch,
) -> String {
    match hosts.iter().any(|found| found.uid != uid.0) {
        true => format!(
            "{}. Jobs would run as someone else. The uid of `{name}` should become {uid} on every host",
            accounts.describe(Kind::User, name)
        ),
        false => format!(
            "{}. The gid of `{name}` should become {gid} on every host",
            accounts.describe(Kind::Group, name)
        ),
    }
}

/// Pinned uids that were given to someone else.
pub fn reused_uids(spec: &Spec, given_ids: &GivenIds) -> Vec<Finding> {
    let holders: BTreeMap<_, _> = given_ids.uids.iter().map(|(name, uid)| (uid, name)).collect();
    let reused = spec.users.accounts.iter().filter_map(|(name, person)| {
        let uid = person.uid?;
        let holder = match holders.get(&uid) {
            Some(holder) if *holder == name => return None,
            Some(holder) => format!("`{holder}`"),
            None => given_ids.retired.contains(&uid).then(|| "someone".to_owned())?,
        };
        let message = format!(
            "`{name}` can't have uid {uid}: that uid was given to {holder}, who may still own files"
        );
        Some(
            Finding::error(Code::IdCollision, message)
                .remedy("leave `uid` out, or choose another uid"),
        )
    });
    reused.collect()
}

/// The hosts on which a listed person can't have their ids.
fn obstacles(
    accounts: &AccountsOnHosts,
    chosen_ids: &ChosenIds,
    name: &AccountName,
) -> BTreeMap<usize, Finding> {
    let mut found = BTreeMap::new();
    for kind in [Kind::Group, Kind::User] {
        let Some(id) = chosen_ids.of(kind, name) else { continue };
        for other in
            accounts.holders(kind, id.0).iter().filter(|probed| probed.name != name.as_str())
        {
            let message = format!(
                "`{}` has {kind} {id} here, but that {kind} belongs to `{name}` in this cluster",
                other.name
            );
            let remedy =
                if other.movable { ALIGN } else { "give one of the two accounts another id" };
            found.insert(other.host, Finding::error(Code::UidMismatch, message).remedy(remedy));
        }
    }
    // Without its person, `users align` takes a group for someone else's.
    let is_absent = |host| accounts.named(Kind::User, name).iter().all(|user| user.host != host);
    for group in accounts.named(Kind::Group, name).iter().filter(|group| is_absent(group.host)) {
        if let Some(gid) = chosen_ids.of(Kind::Group, name).filter(|gid| gid.0 != group.id) {
            let message = format!("the group `{name}` has gid {} here, not {gid}", group.id);
            let remedy = format!(
                "on that host, run `groupmod --gid {gid} {name}`, then `chgrp` the group's files"
            );
            found.insert(group.host, Finding::error(Code::UidMismatch, message).remedy(remedy));
        }
    }
    if let Some(mismatch) = accounts.mismatch(name, chosen_ids) {
        let message = explanation(accounts, &mismatch);
        for probed in accounts.with_other_id(name, chosen_ids) {
            let remedy = match probed.movable {
                true => ALIGN,
                false => {
                    "on this host, the account belongs to the system or to a directory service: set `uid`, or use another name"
                }
            };
            found.insert(probed.host, Finding::error(Code::UidMismatch, &message).remedy(remedy));
        }
    }
    found
}

/// The people whose names or ids a cloud's image has given to other accounts.
pub(super) fn on_template(roster: &Roster, facts: &Facts) -> Vec<Finding> {
    let taken = facts.taken_accounts();
    let refused = roster.unlocked().filter_map(|member| {
        let (name, ids) = (&member.name, member.ids.as_ref()?);
        let own = facts.accounts.local(name);
        let is_same = own.is_some_and(|it| it.id == ids.uid.0 && it.group == Some(ids.gid.0));
        (!is_same && !taken.have_room_for(name, ids)).then(|| {
            let message = format!(
                "`{name}` has uid {} and gid {} in this cluster, but the group's image uses that name or one of these ids otherwise",
                ids.uid, ids.gid
            );
            Finding::error(Code::UidMismatch, message)
                .remedy("give the person another name or id, or name an `ami` that has them free")
        })
    });
    refused.collect()
}

/// A system's group, such as `docker`, opens things on one host only, so its gid may differ.
fn differing_groups(spec: &Spec, accounts: &AccountsOnHosts) -> Vec<Finding> {
    let groups = spec.users.accounts.values().flat_map(|person| &person.groups);
    let groups: std::collections::BTreeSet<_> = groups.collect();
    let differs = |name: &&AccountName| {
        let probed = accounts.named(Kind::Group, name);
        probed.iter().all(|group| group.id >= 1000)
            && probed.windows(2).any(|two| two[0].id != two[1].id)
    };
    let finding = |name| {
        let message = format!("the group {}", accounts.describe(Kind::Group, name));
        Finding::warning(Code::UidMismatch, message)
        .remedy("if the group owns shared files, give it the same gid on every host with `groupmod` and `chgrp`")
    };
    groups.into_iter().filter(differs).map(finding).collect()
}

fn homes(spec: &Spec, roster: &Roster, hosts: &[ProbedHost]) -> Vec<Finding> {
    let (mut unshared, mut kept) = (Vec::new(), Vec::new());
    for member in roster.unlocked() {
        let Some(ids) = &member.ids else { continue };
        let homes = hosts.iter().filter_map(|probed| probed.facts).map(|facts| {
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
        let remedy = "to move a home, copy its files, then set that person's `home`";
        findings.push(Finding::info(Code::HomeKept, message).remedy(remedy));
    }
    findings
}

/// Whether one host can take the cluster's people.
pub(super) fn check(
    spec: &Spec,
    roster: &Roster,
    probed: &ProbedHost,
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
            true => Finding::error(
                Code::AdminLockout,
                format!("{why}, so that account can't be locked"),
            )
            .remedy("log in as another admin"),
            false => Finding::info(
                Code::AdminLockout,
                format!("{why}, so that account is not locked, although it has left the config"),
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
    let is_local = facts.accounts.local_users.iter().any(|user| user.name == *login);
    if users.outside().is_some_and(|it| it.access_filter.is_none()) && !is_local && listed.is_none()
    {
        let message = format!(
            "you log in here as `{login}`, who is not in `users.accounts` and would be shut out"
        );
        found.push(
            Finding::error(Code::AdminLockout, message)
                .remedy("list that account, or set `access_filter`"),
        );
    }
    let is_server =
        users.directory == UserDirectory::Ldap && probed.host.roles.contains(&Role::Controller);
    let in_use = if users.directory != UserDirectory::Files && facts.traits.other_sssd {
        Some("SSSD is set up here already")
    } else {
        (is_server && facts.traits.other_slapd).then_some("slapd serves another directory here")
    };
    found.extend(in_use.map(|what| {
        Finding::error(Code::ExistingDirectory, format!("{what}, and `cluster` leaves it alone"))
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
        let message = format!("{limit}, so people may be unable to log in");
        Finding::warning(Code::LoginRestricted, message)
            .remedy("see /etc/ssh/sshd_config on that host")
    }));
}
