//! The copy of the cluster's people that each node keeps. After the controller is lost, it tells
//! `restore` who has joined, left or lost a key since the backup.

use cluster_core::{model::names::ClusterId, spec};
use cluster_host::stored::{self, Stored};
use cluster_playbook::cluster::people::GivenIds;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::prelude::*;

/// The content of `people-copy.json`. Only root can read it, since a key's URL can hold a token.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PeopleCopy {
    pub(crate) cluster_id: ClusterId,
    /// Of the config.
    pub(crate) revision: u64,
    /// `users.accounts`, with people's keys in place of their files.
    accounts: Value,
    pub(crate) ledger: GivenIds,
    /// The compute nodes.
    pub(crate) nodes: Vec<NodeName>,
}

impl Stored for PeopleCopy {
    const NAME: &'static str = "people-copy";
    const FORMAT: u32 = 1;
}

impl PeopleCopy {
    pub(crate) fn new(cluster: &Cluster, revision: u64) -> Self {
        let accounts = json!(cluster.spec.with_inline_keys(&cluster.materials).users.accounts);
        let (cluster_id, ledger) = (cluster.id.clone(), cluster.roster.given_ids.clone());
        let nodes = cluster.compute_nodes().map(|node| node.name.clone()).collect();
        Self { cluster_id, revision, accounts, ledger, nodes }
    }

    /// `spec` with these people. `None` if they need settings that `spec` lacks.
    pub(crate) fn applied_to(&self, spec: &Spec) -> Option<Spec> {
        let mut config = json!(spec);
        config["users"]["accounts"] = self.accounts.clone();
        let mut changed = spec.clone();
        changed.users.accounts = spec::from_record(&config).ok()?.users.accounts;
        Some(changed)
    }

    pub(crate) async fn save(&self, node: &Remote) -> Result<()> {
        let script =
            Script::strict().content(stored::text(self)).call(calls::restore::save_people_copy());
        node.query("keeping a copy of the list of people", script).await.map(drop)
    }
}
