//! The uids that mean different people on different nodes. Slurm takes no job from them.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::{
    model::names::join,
    spec::{Login, PersonId},
};
use cluster_host::facts::Kind;

use super::AccountsOnHosts;
use crate::cluster::Node;

/// One line of the list: a uid, a node, and the name that the uid has there.
type Line<'a> = (u32, &'a str, &'a str);

#[derive(Clone, Debug, Default)]
pub struct SharedUids {
    /// The list as the controller has it. It is all that is known of a node that is off.
    listed: String,
    /// For each host that answered, its accounts whose uid may be shared.
    seen: Vec<(Login, Vec<(u32, String)>)>,
}

impl SharedUids {
    /// job-submit.lua and probe.sh have it too.
    pub const PATH: &'static str = "/etc/slurm/cluster-shared-uids";

    /// `logins` are those of the hosts of `accounts`, whose first is the controller.
    pub fn new(accounts: &AccountsOnHosts, logins: impl Iterator<Item = Login>) -> Self {
        let controller = accounts.facts.first().copied().flatten();
        let listed = controller.map(|it| it.accounts.shared_uids.clone()).unwrap_or_default();
        let mut doubtful: BTreeSet<_> = lines(&listed).map(|(uid, ..)| uid).collect();
        doubtful.extend(accounts.uids_with_several_names());
        let of_host = |(host, login): (usize, Login)| {
            accounts.facts[host]?;
            let holders = doubtful.iter().flat_map(|uid| accounts.holders(Kind::User, *uid));
            let here = holders.filter(|it| it.host == host);
            Some((login, here.map(|it| (it.id, it.name.to_owned())).collect()))
        };
        Self { seen: logins.enumerate().filter_map(of_host).collect(), listed }
    }

    /// The uids that have a holder on `nodes` whom the controller's list lacks.
    pub fn newly_shared(&self, nodes: &[Node]) -> BTreeSet<u32> {
        let (list, known) = (self.list(nodes), BTreeSet::from_iter(lines(&self.listed)));
        lines(&list).filter(|it| !known.contains(it)).map(|(uid, ..)| uid).collect()
    }

    /// The list for `nodes`. A host that has not joined harms nobody, and a cloud's own account comes and goes.
    pub fn list(&self, nodes: &[Node]) -> String {
        let mut holders = BTreeMap::<u32, BTreeMap<&str, BTreeSet<&str>>>::new();
        for node in nodes.iter().filter(|node| node.elastic.is_none()) {
            let here = node.name.as_str();
            let accounts: Vec<_> = match self.seen.iter().find(|it| it.0.is_same_place(&node.login))
            {
                Some((_, seen)) => seen.iter().map(|(uid, name)| (*uid, name.as_str())).collect(),
                None => {
                    lines(&self.listed).filter(|it| it.1 == here).map(|it| (it.0, it.2)).collect()
                }
            };
            for (uid, name) in accounts {
                holders.entry(uid).or_default().entry(here).or_default().insert(name);
            }
        }
        // Two names for one uid on the same host are one person.
        holders.retain(|uid, nodes| {
            let differs = |one: &BTreeSet<_>| nodes.values().any(|other| one.is_disjoint(other));
            PersonId::new(*uid).is_some() && nodes.values().any(differs)
        });
        let lines = holders.iter().flat_map(|(uid, nodes)| {
            nodes.iter().flat_map(move |(node, names)| {
                names.iter().map(move |name| format!("{uid} {node} {name}\n"))
            })
        });
        join(lines, "")
    }
}

fn lines(list: &str) -> impl Iterator<Item = Line<'_>> {
    list.lines().filter_map(|line| {
        let mut words = line.splitn(3, ' ');
        Some((words.next()?.parse().ok()?, words.next()?, words.next()?))
    })
}
