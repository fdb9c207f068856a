//! What every node has, whatever its roles.

use cluster_core::{
    model::names::{PackageName, fixed},
    spec::{Role, ServiceAccount},
};
use cluster_host::resource::{Account, Resource, ServiceState};

use super::{
    NodeContext, NodeResources, accounting, backups, jobs, ldap, login_rules, mail, people, proxy,
    settings_file, steward, storage,
};
use crate::slurm::LOG_DIRECTORY;

const TIME_DAEMON: &str = "systemd-timesyncd";

pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    let directories = [
        "/etc/slurm",
        "/var/lib/slurm",
        LOG_DIRECTORY,
        "/var/spool/slurm",
        "/var/spool/slurmctld",
        accounting::DATA,
    ];
    resources.prepare.push(Resource::Account(Account {
        name: ServiceAccount::Slurm,
        id: Some(context.cluster.ids.slurm),
        directories: directories.map(fixed).into(),
        services: ["slurmctld", "slurmd", accounting::UNIT, accounting::SERVER].map(fixed).into(),
    }));

    if context.facts.traits.needrestart {
        // Ubuntu restarts daemons by itself after a library is updated.
        let rule = "$nrconf{override_rc}{qr(^(munge|slurm))} = 0;\n";
        resources.configure.push(settings_file("/etc/needrestart/conf.d/cluster.conf", rule, &[]));
    }
    // A container's clock is that of the machine under it.
    if !context.facts.traits.container {
        let daemon = context.facts.time_daemon.clone().unwrap_or_else(|| fixed(TIME_DAEMON));
        resources.service(daemon, ServiceState::RunningForGood);
    }
}

/// Comes late, so that no package finds its account, key or drop-in missing.
pub(super) fn add_packages(context: &NodeContext, resources: &mut NodeResources) {
    let mut packages: Vec<PackageName> = ["munge", "slurm-wlm", "logrotate"].map(fixed).into();
    if !context.facts.traits.container && context.facts.time_daemon.is_none() {
        packages.push(fixed(TIME_DAEMON));
    }
    packages.extend(jobs::pmix_package(context));
    // It keeps the terminal of `cluster shell` when the connection drops.
    packages.extend(context.node.has(Role::Compute).then(|| fixed("tmux")));
    packages.extend(mail::packages(context));
    packages.extend(storage::packages(context));
    packages.extend(proxy::package(context));
    packages.extend(steward::packages(context));
    packages.extend(super::link::packages(context));
    packages.extend(super::traffic::package(context));
    packages.extend(people::package(context));
    packages.extend(login_rules::package(context));
    packages.extend(ldap::packages(context));
    packages.extend(accounting::packages(context));
    packages.extend(backups::packages(context));
    packages.extend(context.cluster.spec.packages.iter().cloned());
    let mut packages = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(packages));
    // GPU images come with Docker's own package, which conflicts with Ubuntu's.
    packages.retain(|name| !(context.facts.traits.docker_ce && name.as_str() == "docker.io"));
    resources.prepare.push(Resource::Packages(packages));
}
