//! What each node should have. A pure function that knows neither the backend nor any secret.

mod accounting;
mod admin;
mod alerts;
pub mod backups;
mod base;
mod boot_task;
mod capacity;
mod cloud_storage;
pub mod compute;
mod controller;
pub mod driver;
pub mod gateway;
mod gpu_history;
mod health;
mod jobs;
mod ldap;
pub mod link;
mod login;
mod login_rules;
mod mail;
mod munge;
mod network;
mod ownership;
mod people;
mod proxy;
pub mod reserved;
mod site;
pub mod steward;
mod storage;
mod traffic;

#[cfg(test)]
mod tests;

pub use self::{
    accounting::{DATA as DATABASE_DATA, SOCKET as DATABASE_SOCKET},
    controller::served_files,
    ldap::DATA as DIRECTORY_DATA,
    ownership::needed_permissions,
};
use cluster_core::model::names::{ClusterName, HostPath, Unit, fixed};
use cluster_host::resource::{Access, Content, Directory, File, Resource, Service, ServiceState};
use cluster_host::{facts::Facts, script::Script};

use crate::{
    cluster::{Cluster, Node},
    slurm::{self, Config},
};

/// One node's resources, in the order in which they are applied.
#[derive(Debug, Default, PartialEq)]
pub struct NodeResources {
    /// The packages, what must precede them, and what other nodes need of this one. None of it
    /// depends on what installing reveals.
    pub prepare: Vec<Resource>,
    configure: Vec<Resource>,
    /// With what needs one of them to be running.
    services: Vec<Resource>,
}

/// What the parts of the playbook decide from.
struct NodeContext<'a> {
    cluster: &'a Cluster,
    config: &'a Config,
    node: &'a Node,
    facts: &'a Facts,
}

pub fn resources_of(
    cluster: &Cluster,
    config: &Config,
    node: &Node,
    facts: &Facts,
) -> NodeResources {
    let context = NodeContext { cluster, config, node, facts };
    let mut resources = NodeResources::default();
    let parts = [
        proxy::add_client,
        site::add_start,
        munge::add_account,
        base::add,
        ownership::add,
        munge::add,
        network::add,
        admin::add,
        storage::add_client,
        site::add_files,
        ldap::add_server_unit,
        ldap::add_client,
        people::add,
        login_rules::add,
        accounting::add,
        steward::add,
        mail::add,
        alerts::add,
        controller::add,
        accounting::add_limits,
        capacity::add_windows,
        cloud_storage::add_growth,
        cloud_storage::add_scratch,
        traffic::add,
        site::add_configured,
        jobs::add,
        compute::add,
        health::add,
        gpu_history::add,
        steward::add_watchdog,
        capacity::add_spot_notice,
        login::add,
        backups::add_receiver,
        backups::add_timer,
        base::add_packages,
        driver::add,
        backups::add_key,
        link::add,
        steward::add_guard,
        proxy::add_server,
        cloud_storage::add_lustre_client,
        storage::add_server,
        ldap::add_server,
        accounting::add_server,
    ];
    for add in parts {
        add(&context, &mut resources);
    }
    resources
}

/// What `down` keeps unless it is told to delete data.
pub fn data_directories(name: &ClusterName, controller: &Facts) -> Vec<HostPath> {
    let traits = &controller.traits;
    let directories = [
        (&*slurm::state_directory(name), true),
        (accounting::DATA, traits.accounting_data),
        (ldap::DATA, traits.directory_data),
        (backups::DATA, traits.backups),
    ];
    directories.into_iter().filter(|(_, exists)| *exists).map(|(path, _)| fixed(path)).collect()
}

impl NodeResources {
    pub fn all(&self) -> impl Iterator<Item = &Resource> + Clone {
        self.prepare.iter().chain(&self.configure).chain(&self.services)
    }

    /// What an image can hold: the first round, less secrets and who may log in.
    pub fn for_image(&self) -> impl Iterator<Item = &Resource> + Clone {
        self.prepare.iter().filter(|resource| match resource {
            Resource::File(File {
                content: Content::Secret(_) | Content::WithPassword(..),
                ..
            }) => false,
            Resource::File(File { path, .. }) | Resource::Directory(Directory { path, .. }) => {
                !path.is_in("/etc/ssh")
            }
            Resource::Service(Service { unit, .. }) => {
                unit.as_str() == cloud_storage::LUSTRE_CLIENT
            }
            other => {
                matches!(other, Resource::Account(_) | Resource::Packages(_) | Resource::Hooks(_))
            }
        })
    }

    /// A service is turned off before any file changes, and started after all have.
    fn service(&mut self, unit: Unit, state: ServiceState) {
        let service = Resource::Service(Service { unit, state });
        match state {
            ServiceState::Off => self.configure.insert(0, service),
            _ => self.services.push(service),
        }
    }
}

const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";
const HEADER: &str = "# Written by `cluster up`; `cluster down` takes it back.\n";

fn file(path: &str, content: Content, access: Access, restarts: &[&str]) -> Resource {
    let restarts = restarts.iter().map(|unit| fixed(unit)).collect();
    Resource::File(File { path: fixed(path), content, access, restarts })
}

/// A file of root's in which `#` begins a comment.
fn settings_file(path: &str, text: &str, restarts: &[&str]) -> Resource {
    file(path, Content::Text(format!("{HEADER}{text}")), Access::ROOT_FILE, restarts)
}

/// A program of root's that makes the calls of `script`.
fn program(path: &str, script: Script) -> Resource {
    let bytes = [b"#!/bin/sh\n", HEADER.as_bytes(), &script.to_bytes()].concat();
    file(path, Content::Bytes(bytes.into()), Access::ROOT_EXECUTABLE, &[])
}

fn directory(path: &str, access: Access) -> Resource {
    Resource::Directory(Directory { path: fixed(path), access, disposable: false })
}

/// Makes `unit` come back whenever it fails, however late the network or the controller is.
fn drop_in(unit: &str, unit_lines: &str, service_lines: &str) -> Resource {
    let text = format!(
        "[Unit]\nStartLimitIntervalSec=0\n{unit_lines}\n\
         [Service]\nRestart=on-failure\nRestartSec=5\n{service_lines}"
    );
    settings_file(&format!("/etc/systemd/system/{unit}.service.d/cluster.conf"), &text, &[unit])
}

/// Replaces the package's file. Up to Slurm 23.11 that one calls an init script which gives up on
/// a node with no slurm.conf, so the daemon would go on writing to a deleted log.
fn log_rotation(daemon: &str) -> Resource {
    let text = format!(
        "{}/{daemon}.log {{\n  size 20M\n  rotate 10\n  compress\n  delaycompress\n  missingok\n  nocreate\n  \
         postrotate\n    systemctl kill --kill-whom=main --signal=USR2 {daemon} || true\n  endscript\n}}\n",
        slurm::LOG_DIRECTORY
    );
    settings_file(&format!("/etc/logrotate.d/{daemon}"), &text, &[])
}
