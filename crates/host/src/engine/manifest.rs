//! The manifest: what we put on one host, so that it can be taken back.
//!
//! An entry is saved before the change that it describes, so a killed run leaves nothing unlisted.

use std::net::Ipv4Addr;

use cluster_core::model::{
    identity::Identity,
    names::{ClusterId, ClusterName, HostPath, Unit},
};
use serde::{Deserialize, Serialize};

use crate::{
    resource::{Membership, Resource, ServiceState},
    stored::Stored,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub cluster_id: ClusterId,
    pub cluster_name: ClusterName,
    /// `None` on a cloud's machine, which has the cloud's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    pub(super) entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(flatten)]
    pub(super) item: Item,
    /// It was there before us, so it is put back as it was and not removed.
    pub(super) existed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Item {
    Directory(HostPath),
    File(HostPath),
    HostNames(HostPath),
    FirewallPeer(Ipv4Addr),
    Service(Unit),
    Mount(HostPath),
    Block(HostPath),
    Membership(Membership),
}

impl Stored for Manifest {
    const NAME: &'static str = "manifest";
    const FORMAT: u32 = 3;

    fn format(&self) -> u32 {
        let has_socket = self.services().any(|it| it.as_str().ends_with(".socket"));
        match (has_socket, &self.identity) {
            (true, _) => 3,
            (false, Some(_)) => 2,
            (false, None) => 1,
        }
    }
}

impl Manifest {
    pub fn new(cluster_id: ClusterId, cluster_name: ClusterName) -> Self {
        Self { cluster_id, cluster_name, identity: None, entries: Vec::new() }
    }

    pub fn services(&self) -> impl Iterator<Item = &Unit> {
        self.entries.iter().filter_map(|entry| match &entry.item {
            Item::Service(unit) => Some(unit),
            _ => None,
        })
    }

    /// Lists a file that is about to be put there by other means than a plan.
    pub fn add_file(&mut self, path: HostPath) {
        let item = Item::File(path);
        if self.entries.iter().all(|entry| entry.item != item) {
            self.entries.push(Entry { item, existed: false });
        }
    }

    /// Whether the file at `path` was on the host before the cluster was.
    pub fn found_file(&self, path: &HostPath) -> bool {
        self.entries.iter().any(|entry| entry.existed && entry.item == Item::File(path.clone()))
    }
}

impl Item {
    /// `None` for what is never taken back.
    pub(super) fn of(resource: &Resource) -> Option<Self> {
        match resource {
            Resource::Account(_)
            | Resource::Packages(_)
            | Resource::Driver(_)
            | Resource::Permissions(_)
            | Resource::TreePermissions(_)
            | Resource::Format(_)
            | Resource::ShareRoot(_)
            | Resource::Person(_)
            | Resource::Group(_)
            | Resource::Home(_)
            | Resource::Homes(_)
            | Resource::DirectoryEntry(_)
            | Resource::Associations(_)
            | Resource::GpuLimit(_)
            | Resource::QosLimit(_)
            | Resource::Hooks(_)
            | Resource::OneTimeTask(_) => None,
            Resource::Block(block) => Some(Self::Block(block.path.clone())),
            Resource::Membership(membership) => Some(Self::Membership(membership.clone())),
            Resource::Mount(mount) => Some(Self::Mount(mount.path.clone())),
            Resource::Directory(directory) => {
                directory.disposable.then(|| Self::Directory(directory.path.clone()))
            }
            Resource::File(file) => Some(Self::File(file.path.clone())),
            Resource::HostNames(names) => Some(Self::HostNames(names.path.clone())),
            Resource::FirewallPeer(address) => Some(Self::FirewallPeer(*address)),
            Resource::Service(service) => {
                matches!(service.state, ServiceState::Running | ServiceState::AtBoot)
                    .then(|| Self::Service(service.unit.clone()))
            }
        }
    }
}
