//! The names that resolve on every node. It is made once, however many nodes there are.

use std::{net::Ipv4Addr, sync::Arc};

use cluster_core::{
    model::{names::join, secret::DIRECTORY_HOST},
    spec::{Role, UserDirectory},
};
use indexmap::IndexMap;

use super::{Cluster, Node};

pub struct NameTable {
    /// As in /etc/hosts.
    pub lines: Arc<str>,
    /// The host names that several machines have, like `ubuntu`, each with the first of them.
    ambiguous: Vec<(Ipv4Addr, String)>,
}

impl NameTable {
    pub fn new(cluster: &Cluster) -> Self {
        let mut holders = IndexMap::<_, Vec<_>>::new();
        for node in &cluster.nodes {
            holders.entry(node.hostname.as_str().to_lowercase()).or_default().push(node.address);
        }
        for name in cluster.nodes.iter().map(|node| node.name.as_str()).chain(["localhost"]) {
            holders.swap_remove(&name.to_lowercase());
        }
        let line = |node: &Node| {
            let hostname = node.hostname.as_str();
            let is_telling = holders.get(&hostname.to_lowercase()).is_some_and(|it| it.len() == 1);
            let serves_people =
                cluster.spec.users.directory == UserDirectory::Ldap && node.has(Role::Controller);
            let others = [is_telling.then_some(hostname), serves_people.then_some(DIRECTORY_HOST)];
            let others = others.into_iter().flatten().map(|name| format!(" {name}"));
            format!("{} {}{}\n", node.address, node.name, join(others, ""))
        };
        let lines = join(cluster.nodes.iter().map(line), "").into();
        let ambiguous = holders.into_iter().filter(|(_, addresses)| addresses.len() > 1);
        Self { lines, ambiguous: ambiguous.map(|(name, addresses)| (addresses[0], name)).collect() }
    }

    /// slurmctld stalls for seconds on a host name that does not resolve. So an ambiguous one still
    /// leads somewhere: to `node`, if that is one of those that have it.
    pub(crate) fn further_lines(&self, node: &Node) -> Vec<String> {
        let line = |(first, name): &(Ipv4Addr, String)| {
            let is_own = name.eq_ignore_ascii_case(node.hostname.as_str());
            format!("{} {name}", if is_own { node.address } else { *first })
        };
        self.ambiguous.iter().map(line).collect()
    }
}
