//! The owners and modes that munge and Slurm need, whatever an earlier install or a hand has left.

use cluster_core::model::secret::SecretName;

use crate::{
    features::{accounting, prelude::*},
    slurm::{LOG_DIRECTORY, SPOOL_DIRECTORY, TASK_PROLOG, state_directory},
};

/// Comes after the accounts, and before any file in these directories.
pub(super) fn add(NodeContext { cluster, node, .. }: &NodeContext, resources: &mut NodeResources) {
    resources.prepare.extend(before_packages(&cluster.spec, node));
    resources.configure.extend(after_packages(&cluster.spec, node));
}

/// For `doctor`: all of those, and the owners and modes of the files that matter most.
pub fn needed_permissions(spec: &Spec, node: &Node) -> Vec<Resource> {
    let files = vec![
        permissions(SecretName::MungeKey.path().as_str(), "munge", 0o400),
        permissions("/etc/slurm/slurm.conf", "root", 0o644),
        permissions("/etc/slurm/slurmdbd.conf", "slurm", 0o600),
        permissions(TASK_PROLOG, "root", 0o755),
    ];
    [before_packages(spec, node), after_packages(spec, node), files].concat()
}

/// For munge and our database, which start in the first round.
fn before_packages(spec: &Spec, node: &Node) -> Vec<Resource> {
    let munge = |mode| Access { owner: "munge", mode };
    let mut resources = vec![
        directory("/etc/munge", munge(0o700)),
        directory("/var/lib/munge", munge(0o711)),
        directory("/var/log/munge", munge(0o700)),
        tree("/var/lib/munge/munged.seed", "munge", "u+rwX", "go"),
        tree("/var/log/munge/munged.log", "munge", "u+rwX", "go"),
        permissions("/run/munge", "munge", 0o755),
        permissions("/run/munge/munge.socket.2", "munge", 0o777),
        permissions("/etc/slurm", "root", 0o755),
        // Root acts on what these hold.
        permissions("/var/lib/cluster", "root", 0o755),
        permissions("/var/lib/cluster/manifest.json", "root", 0o644),
        permissions("/var/lib/cluster/originals", "root", 0o700),
        permissions("/var/lib/cluster/previous", "root", 0o700),
        permissions("/var/lib/cluster/restart", "root", 0o755),
    ];
    if node.has(Role::Controller) && spec.accounting.is_some() {
        resources.push(slurms_own(accounting::DATA));
    }
    resources
}

fn after_packages(spec: &Spec, node: &Node) -> Vec<Resource> {
    let slurm = |mode| Access { owner: "slurm", mode };
    let mut resources =
        vec![directory("/var/lib/slurm", slurm(0o755)), directory(LOG_DIRECTORY, slurm(0o755))];
    // Every `srun` reads these. A site's own file has the mode that the site gave it.
    let plugins = ["/etc/slurm/plugstack.conf", "/etc/slurm/plugstack.conf.d"].into_iter();
    let plugins = plugins.filter(|place| !spec.files.keys().any(|path| path.is_in(place)));
    resources.extend(plugins.map(public));
    if node.has(Role::Controller) {
        let state = state_directory(&spec.name);
        resources.extend([
            directory(&state, slurm(0o700)),
            slurms_own(&state),
            slurms_own(&format!("{LOG_DIRECTORY}/slurmctld.log")),
            slurms_own(&format!("{LOG_DIRECTORY}/slurmdbd.log")),
            permissions("/var/lib/cluster/record.json", "root", 0o644),
            permissions("/var/lib/cluster/record.previous.json", "root", 0o600),
            permissions("/var/lib/cluster/urls.json", "root", 0o600),
            permissions("/var/lib/cluster/revisions.json", "root", 0o600),
            permissions("/var/lib/cluster/sources", "root", 0o700),
            permissions("/var/lib/cluster/backups", "root", 0o700),
            permissions("/var/lib/cluster/snapshots", "root", 0o755),
            permissions("/var/lib/cluster/snapshots/key", "root", 0o600),
            permissions("/var/lib/cluster/backup-key.pub", "root", 0o644),
            permissions("/var/lib/cluster/backup-key", "root", 0o600),
        ]);
    }
    if node.has(Role::Compute) {
        resources.extend([
            disposable_directory(SPOOL_DIRECTORY, "root", 0o755),
            // Commands on the node read the served config through these two.
            public(&format!("{SPOOL_DIRECTORY}/conf-cache")),
            permissions("/run/slurm", "root", 0o755),
            tree(&format!("{SPOOL_DIRECTORY}/cred_state"), "root", "u+rw", "go"),
            public(&format!("{SPOOL_DIRECTORY}/hwloc_topo_whole.xml")),
            tree(&format!("{LOG_DIRECTORY}/slurmd.log"), "root", "u+rw", "go"),
        ]);
    }
    resources
}

fn permissions(path: &str, owner: &'static str, mode: u32) -> Resource {
    Resource::Permissions(Permissions { path: built_in(path), access: Access { owner, mode } })
}

fn slurms_own(path: &str) -> Resource {
    tree(path, "slurm", "u+rwX", "o")
}

fn public(path: &str) -> Resource {
    tree(path, "root", "a+rX", "go")
}

fn tree(
    path: &str,
    owner: &'static str,
    needed: &'static str,
    read_only_for: &'static str,
) -> Resource {
    Resource::TreePermissions(TreePermissions {
        path: built_in(path),
        owner,
        needed,
        read_only_for,
    })
}
