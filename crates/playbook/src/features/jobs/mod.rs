//! What a node needs so that people's GPU and MPI jobs run well.

use cluster_core::model::slurm_version::Version;
use cluster_host::{facts::LOCAL_BRIDGES, script::quote};

use super::{prelude::*, scratch};
use crate::slurm::{SPOOL_DIRECTORY, TASK_PROLOG};

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Compute, add)],
    packages,
    paths: &["/etc/tmpfiles.d/cluster.conf", "/etc/systemd/logind.conf.d/00-cluster.conf"],
    ..Feature::NONE
};

fn packages(NodeContext { spec, node, facts, .. }: &NodeContext) -> Vec<Package> {
    let has_mpi = facts.traits.mpirun || spec.packages.iter().any(|it| it.as_str().contains("mpi"));
    needed([
        // The library that Slurm's PMIx plugin loads. From 24.11 on, its package depends on it.
        (packages::PMIX, node.slurm == Version(23, 11)),
        // This one brings the C library's headers, so it is only for those who need it.
        (packages::PMIX_WITH_HEADERS, node.slurm == Version(22, 5) && has_mpi),
        // It keeps the terminal of `cluster shell` when the connection drops.
        (packages::TMUX, node.has(Role::Compute)),
    ])
}

fn add(context: &NodeContext, resources: &mut NodeResources) {
    if !context.node.has(Role::Compute) {
        return;
    }
    // In the first round, so that every node has it before slurm.conf names it.
    resources.prepare.push(executable(TASK_PROLOG, task_prolog(context), &[]));

    // A power cut leaves PMIx's files of a step behind, and Slurm may then give the job's id out
    // again. A step that finds such a file fails. So does one whose id slurmd remembers, since it
    // does not wait for the job's own /tmp. So these files go at each boot.
    let stale = ["stepd.slurm.pmix.*", "pmix.*", "cred_state*"];
    let at_boot = join(stale.map(|it| format!("R! {SPOOL_DIRECTORY}/{it}\n")), "");
    resources.configure.push(settings_file("/etc/tmpfiles.d/cluster.conf", &at_boot, &[]));

    // At a person's last logout, logind would delete the shared memory of their running jobs. The
    // name sorts first, so that a site's own drop-in wins.
    if !context.facts.traits.own_remove_ipc {
        let path = "/etc/systemd/logind.conf.d/00-cluster.conf";
        resources.configure.push(settings_file(path, "[Login]\nRemoveIPC=no\n", &[units::LOGIND]));
        resources.service(units::LOGIND, ServiceState::Reloaded);
    }
}

fn task_prolog(NodeContext { cluster, node, facts, .. }: &NodeContext) -> String {
    // A host's own way to the others can be a bridge too. With loopback it has no other way.
    let own = facts.addresses.iter().find(|it| it.ip == node.address);
    let is_local = |prefix: &&str| own.is_some_and(|it| !it.interface.starts_with(prefix));
    let site_prolog = cluster.spec.slurm.settings.get("TaskProlog").unwrap_or_default();
    include_str!("task-prolog.sh")
        .replace("@CUDA_INDEXES@", &quote(&join(slurm::cuda_indexes(cluster, node), ",")))
        .replace("@BRIDGES@", &quote(&join(LOCAL_BRIDGES.into_iter().filter(is_local), ",")))
        .replace("@JOBS@", scratch::JOBS)
        .replace("@SITE_PROLOG@", &quote(site_prolog))
}
