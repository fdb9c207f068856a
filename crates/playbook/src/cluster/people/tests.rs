use cluster_core::{
    fixtures::spec_with,
    model::names::{built_in, join},
};
use cluster_host::{
    facts::{Facts, Kind},
    fixtures::facts_with,
};

use super::*;
use crate::fixtures::assess;

/// Each of `people` is "name uid", with a group of their own; "name! uid" has no shell.
fn host(number: u8, people: &[&str], more: &[(&str, &str)]) -> Facts {
    let pairs = || people.iter().map(|person| person.split_once(' ').unwrap());
    let user = |(name, id): (&str, &str)| match name.strip_suffix('!') {
        Some(name) => format!("{name}:{id}:{id}:/:/usr/sbin/nologin"),
        None => format!("{name}:{id}:{id}:/home/{name}:/bin/bash"),
    };
    let groups = join(pairs().map(|(name, id)| format!("{}:{id}", name.replace('!', ""))), "\n");
    facts_with(
        number,
        &[&[("local-users", &*join(pairs().map(user), "\n")), ("groups", &groups)], more].concat(),
    )
}

/// Everyone's uid, and each host's moves of uids.
fn outcome(accounts: &str, given_ids: &GivenIds, hosts: &[Facts]) -> (String, Vec<String>) {
    let spec = spec_with("", &format!("users: {{ accounts: {{ {accounts} }} }}"));
    let accounts = AccountsOnHosts::new(
        &spec.users,
        hosts.iter().map(|it| (it.hostname.to_string(), Some(it))).collect(),
    );
    let chosen_ids = choose_ids(&spec.users, given_ids, &accounts);
    let on = |host| match moves(&accounts, &chosen_ids, &accounts.people(), host) {
        Ok(moves) => {
            let moves = moves.iter().filter(|it| it.kind == Kind::User);
            join(moves.map(|it| format!("{} {}>{}", it.name, it.from, it.to)), ", ")
        }
        Err((wanted, holder)) => format!("{holder} blocks {}", wanted.name),
    };
    let uids = join(chosen_ids.uids.iter().map(|(name, uid)| format!("{name} {uid}")), ", ");
    (uids, (0..hosts.len()).map(on).collect())
}

#[test]
fn the_id_on_most_hosts_wins_unless_it_is_the_admins_own() {
    let mut hosts =
        [host(1, &["bob 1001"], &[]), host(2, &["bob 1002"], &[]), host(3, &["bob 1002"], &[])];
    assert_eq!(outcome("", &GivenIds::default(), &hosts).1, ["bob 1001>1002", "", ""]);
    hosts[0].accounts.login = "bob".into();
    assert_eq!(outcome("", &GivenIds::default(), &hosts).0, "bob 1001");
}

#[test]
fn two_people_with_one_uid_are_parted_and_a_service_never_moves() {
    let hosts =
        [host(1, &["ann 1000", "cy 1001"], &[]), host(2, &["bob 1000", "build! 1001"], &[])];
    let (uids, moves) = outcome("", &GivenIds::default(), &hosts);
    assert_eq!(
        (&*uids, &*moves),
        ("ann 1000, bob 10001, cy 10002", &["cy 1001>10002".into(), "bob 1000>10001".into()][..])
    );
    assert_eq!(
        outcome("bob: { uid: 1001 }", &GivenIds::default(), &hosts).1[1],
        "build blocks bob"
    );
}

#[test]
fn a_swap_goes_through_a_spare_id() {
    let hosts = [host(1, &["ann 1001", "bob 1002"], &[]), host(2, &["ann 1002", "bob 1001"], &[])];
    assert_eq!(
        outcome("", &GivenIds::default(), &hosts).1[1],
        "ann 1002>59999, bob 1001>1002, ann 59999>1001"
    );
}

#[test]
fn a_new_uid_is_none_that_anyone_has_had() {
    let mut given_ids = GivenIds::default();
    given_ids.uids.insert(built_in("gone"), built_in("10001"));
    given_ids.retired.insert(built_in("10002"));
    let hosts = [host(1, &["local 10004"], &[("homes", "old:10003:10003\nback:10007:10007")])];
    assert_eq!(
        outcome("new: {}, back: {}", &given_ids, &hosts).0,
        "back 10007, gone 10001, local 10004, new 10005"
    );
}

#[test]
fn a_listed_person_is_never_made_over_someone_else() {
    let errors = |accounts: &str, second: Facts| {
        let spec = spec_with("box2", &format!("users: {{ accounts: {{ {accounts} }} }}"));
        let findings = assess(&spec, &[Some(host(1, &[], &[])), Some(second)], None).findings;
        join(findings.iter().filter(|it| it.is_error()).map(|it| &it.message), "\n")
    };
    assert!(
        errors("ann: { uid: 1001 }", host(2, &["bob 1001"], &[]))
            .starts_with("`bob` has uid 1001 here")
    );
    assert!(
        errors("postgres: {}", host(2, &["postgres 105"], &[]))
            .starts_with("`postgres` has uid 105 on box2")
    );
    assert_eq!(
        errors("ann: {}", facts_with(2, &[("groups", "ann:500")])),
        "the group `ann` has gid 500 here, not 10001"
    );
    // The host's own directory service has her, and so she has that uid everywhere.
    assert_eq!(errors("ann: {}", host(2, &[], &[("users", "ann:70001:100")])), "");
}

#[test]
fn new_ids_keep_clear_of_a_hosts_own_directory() {
    let hosts = [host(1, &[], &[]), host(2, &[], &[("traits", "name-service")])];
    assert_eq!(outcome("new: {}", &GivenIds::default(), &hosts).0, "new 2100000001");
}
