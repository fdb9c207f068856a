//! The timer with which the controller keeps the nodes' samples of their cards.

use cluster_core::{model::names::fixed, spec::Role};
use cluster_host::{
    resource::{Access, Directory, Resource, ServiceState},
    script::Script,
};

use super::{NodeContext, NodeResources, program, settings_file};
use crate::calls;

const PROGRAM: &str = "/usr/local/sbin/cluster-gpu-history";
const DIRECTORY: &str = "/var/lib/cluster-gpu-history";
const TIMER: &str = "cluster-gpu-history.timer";

pub(super) fn add(
    NodeContext { cluster, config, node, .. }: &NodeContext,
    resources: &mut NodeResources,
) {
    if !node.has(Role::Controller) || cluster.compute_nodes().all(|it| it.gpus.is_empty()) {
        return;
    }
    let start = "[Unit]\nDescription=Keeps a history of GPU use\nStartLimitIntervalSec=0\n\n";
    let service = format!(
        "{start}[Service]\nType=oneshot\nExecStart={PROGRAM}\nTimeoutStartSec=120\nNice=10\nLogLevelMax=notice\n"
    );
    let timer = format!(
        "{start}[Timer]\nOnActiveSec=30\nOnUnitActiveSec=30\nAccuracySec=1\n\n[Install]\nWantedBy=timers.target\n"
    );
    // It says no more than Slurm tells everyone.
    let is_private = config.slurm.lines().any(|line| {
        let hidden = line.to_lowercase();
        hidden.starts_with("privatedata=")
            && ["job", "node", "all"].iter().any(|it| hidden.contains(it))
    });
    let access = Access { owner: "root", mode: if is_private { 0o700 } else { 0o755 } };
    resources.configure.extend([
        Resource::Directory(Directory { path: fixed(DIRECTORY), access, disposable: true }),
        program(PROGRAM, Script::of(calls::gpu_history::record_gpu_history())),
        settings_file("/etc/systemd/system/cluster-gpu-history.service", &service, &[]),
        settings_file("/etc/systemd/system/cluster-gpu-history.timer", &timer, &[TIMER]),
    ]);
    resources.service(fixed(TIMER), ServiceState::Running);
}
