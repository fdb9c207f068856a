//! Where the backups and the snapshots are kept, and whose keys open them, as far as the config leaves that open.

use cluster_core::{
    model::names::NodeName,
    spec::{Recipient, Role, Spec},
};
use serde::{Deserialize, Serialize};

use super::{Cluster, Node};

/// The record has it, so that each admin's run comes to the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Safekeeping {
    /// The node that gets the copies of the backups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backups_on: Option<NodeName>,
    /// `None` if the snapshots stay on the node that takes them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshots_on: Option<NodeName>,
    /// Empty if the config has `backups.encrypt_to`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub admin_keys: Vec<AdminKey>,
}

/// A key whose private half was on an admin's machine when they applied a config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdminKey {
    pub key: Recipient,
    /// As in "ada on laptop".
    pub holder: String,
}

impl Safekeeping {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    /// The keys that open the backups and the snapshots.
    pub fn recipients<'a>(&'a self, spec: &'a Spec) -> Vec<&'a Recipient> {
        let listed = spec.backups.iter().flat_map(|it| &it.encrypt_to);
        listed.chain(self.admin_keys.iter().map(|it| &it.key)).collect()
    }

    /// Whether the admins' own keys are what `spec` encrypts to.
    pub fn takes_admin_keys(spec: &Spec) -> bool {
        match &spec.backups {
            Some(backups) => backups.encrypt_to.is_empty(),
            None => spec.snapshots.is_some(),
        }
    }

    /// The node that takes the snapshots.
    pub fn server<'n>(spec: &Spec, nodes: &'n [Node]) -> Option<&'n Node> {
        let has_others = !spec.snapshots.as_ref()?.paths.is_empty();
        let name = spec.server_of_homes();
        let is_server =
            |node: &&Node| name.map_or(node.has(Role::Controller), |it| *it == node.name);
        nodes.iter().find(is_server).filter(|_| has_others || !spec.homes_in_snapshots().is_empty())
    }
}

impl Cluster {
    pub(crate) fn recipients(&self) -> Vec<&str> {
        self.safekeeping.recipients(&self.spec).into_iter().map(Recipient::as_str).collect()
    }
}
