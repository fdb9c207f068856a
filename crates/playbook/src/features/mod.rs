//! What each node should have. A pure function that knows neither the backend nor any secret.
//!
//! Each folder here is a feature, and [`FEATURES`] names them all. The files beside them derive
//! from that list what the commands need.

mod accounting;
pub mod alerts;
pub mod backups;
mod base;
mod capacity;
mod cloud_storage;
mod directory;
pub mod disk_use;
pub mod driver;
mod feature;
pub mod gpu_history;
pub mod guards;
pub mod health;
mod jobs;
pub mod link;
mod login_rules;
mod logins;
pub mod logs;
mod mail;
mod partitions;
pub mod passwords;
mod people;
mod prelude;
mod proxy;
pub mod queue;
mod resources;
mod roles;
mod scratch;
mod site;
pub mod snapshots;
pub mod steward;
mod storage;
pub mod submit_script;
pub mod traffic;

#[cfg(test)]
mod tests;

use cluster_core::model::names::ClusterName;

use self::prelude::*;
pub use self::{
    accounting::{
        DATA as DATABASE_DATA, DATABASE_PASSWORD, SERVER as DATABASE_SERVER,
        SOCKET as DATABASE_SOCKET,
    },
    base::ownership::needed_permissions,
    directory::{DATA as DIRECTORY_DATA, DIRECTORY_PASSWORD},
    feature::{Check, CheckedNode, CheckedOn, Restriction},
    link::gateway,
    resources::NodeResources,
    roles::controller::served_files,
};

/// Their order is that of the resources within a [`Stage`], of the packages, and of Slurm's options.
const FEATURES: &[Feature] = &[
    base::FEATURE,
    jobs::FEATURE,
    scratch::FEATURE,
    proxy::FEATURE,
    storage::FEATURE,
    site::FEATURE,
    directory::FEATURE,
    people::FEATURE,
    login_rules::FEATURE,
    logins::FEATURE,
    accounting::FEATURE,
    partitions::FEATURE,
    queue::FEATURE,
    disk_use::FEATURE,
    health::FEATURE,
    driver::FEATURE,
    gpu_history::FEATURE,
    backups::FEATURE,
    snapshots::FEATURE,
    link::FEATURE,
    steward::FEATURE,
    mail::FEATURE,
    alerts::FEATURE,
    submit_script::FEATURE,
    capacity::FEATURE,
    cloud_storage::FEATURE,
    traffic::FEATURE,
    roles::FEATURE,
];

pub fn resources_of(
    cluster: &Cluster,
    config: &Config,
    node: &Node,
    facts: &Facts,
) -> NodeResources {
    let context = NodeContext { cluster, spec: &cluster.spec, config, node, facts };
    let mut parts = Vec::from_iter(FEATURES.iter().flat_map(|it| it.resources));
    parts.sort_by_key(|(stage, _)| stage);
    let mut resources = NodeResources::default();
    parts.into_iter().for_each(|(_, add)| add(&context, &mut resources));
    resources
}

/// Whether a site's file there would fight with ours, or lock the admin out.
pub fn is_reserved(path: &HostPath) -> bool {
    let name = path.as_str().rsplit('/').next().unwrap_or_default();
    let has_our_name = name == "cluster.conf" || name.starts_with("cluster-");
    let our_directories = ["/etc/slurm", "/etc/systemd/system", "/etc/ldap"];
    FEATURES.iter().flat_map(|it| it.paths).any(|place| path.is_in(place))
        || (has_our_name && our_directories.iter().any(|place| path.is_in(place)))
}

pub fn leftovers() -> Vec<HostPath> {
    FEATURES.iter().flat_map(|it| it.leftovers).map(|path| built_in(path)).collect()
}

pub fn checks() -> impl Iterator<Item = &'static Check> {
    FEATURES.iter().flat_map(|it| it.checks)
}

/// What `down` keeps unless it is told to delete data.
pub fn data_directories(name: &ClusterName, controller: &Facts) -> Vec<HostPath> {
    let traits = &controller.traits;
    let directories = [
        (&*slurm::state_directory(name), true),
        (accounting::DATA, traits.accounting_data),
        (directory::DATA, traits.directory_data),
        (backups::DATA, traits.backups),
    ];
    directories.into_iter().filter(|(_, exists)| *exists).map(|(path, _)| built_in(path)).collect()
}

impl Config {
    pub fn new(cluster: &Cluster) -> Self {
        Self::with_options(cluster, |options| {
            FEATURES.iter().for_each(|it| (it.slurm_options)(cluster, options))
        })
    }
}

impl Grants {
    pub fn of(spec: &Spec) -> Self {
        let mut grants = Self::default();
        FEATURES.iter().for_each(|it| (it.grants)(spec, &mut grants));
        grants
    }
}
