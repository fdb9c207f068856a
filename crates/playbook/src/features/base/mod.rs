//! What every node has, whatever its roles.

mod munge;
mod network;
pub(super) mod ownership;
mod sshd;

use cluster_core::{
    sites::provider::{ADMIN_KEYS_DIRECTORY, SSHD_DROP_IN},
    spec::ServiceAccount,
};

use super::{FEATURES, accounting, prelude::*};
use crate::{grants::end_of_key, slurm::LOG_DIRECTORY};

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::Base, munge::add_account),
        (Stage::Base, add),
        (Stage::Base, ownership::add),
        (Stage::Base, munge::add),
        (Stage::Base, network::add),
        (Stage::Base, sshd::add),
        (Stage::Packages, add_packages),
    ],
    packages,
    paths: &[
        "/proc",
        "/sys",
        "/dev",
        "/run",
        "/etc/fstab",
        "/etc/passwd",
        "/etc/shadow",
        "/etc/group",
        "/etc/gshadow",
        "/etc/hosts",
        "/etc/cloud/templates/hosts.debian.tmpl",
        "/etc/munge",
        "/etc/needrestart/conf.d/cluster.conf",
        "/var/lib/slurm",
        "/var/lib/cluster",
        "/var/lib/cluster-data",
        "/var/cache/cluster-written",
        ADMIN_KEYS_DIRECTORY,
        SSHD_DROP_IN,
    ],
    logs: &[
        Log {
            rank: 10,
            name: "cloud-init",
            source: LogSource::File("/var/log/cloud-init-output.log"),
        },
        Log { rank: 20, name: "apt", source: LogSource::File("/var/lib/cluster/apt.log") },
        Log { rank: 40, name: "munge", source: LogSource::File("/var/log/munge/munged.log") },
    ],
    grants,
    ..Feature::NONE
};

fn packages(NodeContext { facts, .. }: &NodeContext) -> Vec<Package> {
    let lacks_time = !facts.traits.container && facts.time_daemon.is_none();
    needed([
        (packages::SLURM, true),
        (packages::LOGROTATE, true),
        (packages::TIMESYNCD, lacks_time),
    ])
}

fn grants(spec: &Spec, grants: &mut Grants) {
    for end in spec.cloud_admin_keys().filter_map(end_of_key) {
        grants.add("aws", LossKind::Login, "revokes the key", format!("{end} of an admin"));
    }
    for host in &spec.ssh.hosts {
        grants.add_node(host.label());
        grants.add_node(&host.login);
    }
}

fn add(context: &NodeContext, resources: &mut NodeResources) {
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
        directories: directories.map(built_in).into(),
        services: [units::SLURMCTLD, units::SLURMD, units::SLURMDBD, accounting::SERVER]
            .map(Into::into)
            .into(),
    }));

    if context.facts.traits.needrestart {
        // Ubuntu restarts daemons by itself after a library is updated.
        let rule = "$nrconf{override_rc}{qr(^(munge|slurm))} = 0;\n";
        resources.configure.push(settings_file("/etc/needrestart/conf.d/cluster.conf", rule, &[]));
    }
    // A container's clock is that of the machine under it.
    if !context.facts.traits.container {
        let daemon = context.facts.time_daemon.clone().unwrap_or_else(|| units::TIMESYNCD.into());
        resources.service(daemon, ServiceState::RunningForGood);
    }
}

/// Those of all features, and then the site's.
fn add_packages(context: &NodeContext, resources: &mut NodeResources) {
    let ours = FEATURES.iter().flat_map(|it| (it.packages)(context)).flat_map(Package::names);
    let mut names = indexmap::IndexSet::<_>::from_iter(ours.chain(context.spec.packages.clone()));
    // GPU images come with Docker's own package, which conflicts with Ubuntu's.
    names.retain(|name| !(context.facts.traits.docker_ce && packages::DOCKER.has(name.as_str())));
    resources.prepare.push(Resource::Packages(Vec::from_iter(names)));
}
