//! What a node needs so that people's GPU and MPI jobs run well.

use cluster_core::{
    model::{
        names::{PackageName, fixed, join},
        slurm_version::Version,
    },
    spec::Role,
};
use cluster_host::{
    facts::LOCAL_BRIDGES,
    resource::{Access, Content, ServiceState},
    script::quote,
};

use super::{NodeContext, NodeResources, file, settings_file};
use crate::slurm::{self, SPOOL_DIRECTORY, TASK_PROLOG};

const LOGIND: &str = "systemd-logind";

/// The library that Slurm's PMIx plugin loads. From 24.11 on, its package depends on it.
pub(super) fn pmix_package(
    NodeContext { cluster, node, facts, .. }: &NodeContext,
) -> Option<PackageName> {
    let has_mpi =
        facts.traits.mpirun || cluster.spec.packages.iter().any(|it| it.as_str().contains("mpi"));
    match node.slurm {
        // This one brings the C library's headers, so it is only for those who need it.
        Version(22, 5) => has_mpi.then(|| fixed("libpmix-dev")),
        Version(23, 11) => Some(fixed("libpmix2t64")),
        _ => None,
    }
}

pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    if !context.node.has(Role::Compute) {
        return;
    }
    // In the first round, so that every node has it before slurm.conf names it.
    let prolog = Content::Text(task_prolog(context));
    resources.prepare.push(file(TASK_PROLOG, prolog, Access::ROOT_EXECUTABLE, &[]));

    // A power cut leaves PMIx's files of a step behind, and Slurm may then give the job's id out
    // again. A step that finds such a file fails, so they go at each boot.
    let at_boot = format!("R! {SPOOL_DIRECTORY}/stepd.slurm.pmix.*\nR! {SPOOL_DIRECTORY}/pmix.*\n");
    resources.configure.push(settings_file("/etc/tmpfiles.d/cluster.conf", &at_boot, &[]));

    // At a person's last logout, logind would delete the shared memory of their running jobs. The
    // name sorts first, so that a site's own drop-in wins.
    if !context.facts.traits.own_remove_ipc {
        let path = "/etc/systemd/logind.conf.d/00-cluster.conf";
        resources.configure.push(settings_file(path, "[Login]\nRemoveIPC=no\n", &[LOGIND]));
        resources.service(fixed(LOGIND), ServiceState::Reloaded);
    }
}

fn task_prolog(NodeContext { cluster, node, facts, .. }: &NodeContext) -> String {
    // A host's own way to the others can be a bridge too. With loopback it has no other way.
    let own = facts.addresses.iter().find(|it| it.ip == node.address);
    let is_local = |prefix: &&str| own.is_some_and(|it| !it.interface.starts_with(prefix));
    let site_prolog = cluster.spec.slurm.settings.get("TaskProlog").unwrap_or_default();
    include_str!("../../shell/task-prolog.sh")
        .replace("@CUDA_INDEXES@", &quote(&join(slurm::cuda_indexes(cluster, node), ",")))
        .replace("@BRIDGES@", &quote(&join(LOCAL_BRIDGES.into_iter().filter(is_local), ",")))
        .replace("@SITE_PROLOG@", &quote(site_prolog))
}
