//! Lists of nodes and of hosts, with their ranges.

use cluster_core::{model::hostlist, spec::Login};

/// One argument's nodes.
#[derive(Clone)]
pub(crate) struct Names(Vec<String>);

impl Names {
    pub(crate) fn parse(list: &str) -> Result<Self, String> {
        let mut names = Vec::new();
        for pattern in hostlist::split(list) {
            names.extend(hostlist::expand(pattern)?);
            if names.len() > hostlist::MAX_HOSTS {
                return Err(format!("a cluster can have at most {} hosts", hostlist::MAX_HOSTS));
            }
        }
        if names.is_empty() { Err("name at least one node".into()) } else { Ok(Self(names)) }
    }

    pub(crate) fn all(lists: &[Self]) -> Vec<String> {
        lists.iter().flat_map(|list| list.0.clone()).collect()
    }
}

#[derive(Clone)]
pub(crate) struct Hosts {
    /// As typed, with ranges.
    pub(crate) patterns: Vec<String>,
    pub(crate) logins: Vec<Login>,
}

impl Hosts {
    pub(super) fn parse(list: &str) -> Result<Self, String> {
        let patterns = hostlist::split(list);
        let mut logins = Vec::new();
        for pattern in &patterns {
            logins.extend(Login::expand(pattern)?);
            if logins.len() > hostlist::MAX_HOSTS {
                return Err(format!("a cluster can have at most {} hosts", hostlist::MAX_HOSTS));
            }
        }
        if logins.is_empty() {
            return Err("name at least one host".into());
        }
        Ok(Self { patterns: patterns.into_iter().map(str::to_owned).collect(), logins })
    }
}
