//! The timer with which the controller keeps the nodes' samples of their cards.

use super::prelude::*;

const PROGRAM: &str = "/usr/local/sbin/cluster-gpu-history";
const DIRECTORY: &str = "/var/lib/cluster-gpu-history";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::AfterCompute, add)],
    paths: &[PROGRAM, DIRECTORY],
    ..Feature::NONE
};

fn add(NodeContext { cluster, config, node, .. }: &NodeContext, resources: &mut NodeResources) {
    if !node.has(Role::Controller) || cluster.compute_nodes().all(|it| it.gpus.is_empty()) {
        return;
    }
    // It says no more than Slurm tells everyone.
    let is_private = config.slurm.lines().any(|line| {
        let hidden = line.to_lowercase();
        hidden.starts_with("privatedata=")
            && ["job", "node", "all"].iter().any(|it| hidden.contains(it))
    });
    resources.configure.extend([
        disposable_directory(DIRECTORY, "root", if is_private { 0o700 } else { 0o755 }),
        program(PROGRAM, calls::gpu_history::record_gpu_history(), &[]),
    ]);
    let service =
        format!("ExecStart={PROGRAM}\nTimeoutStartSec=120\nNice=10\nLogLevelMax=notice\n");
    let timer = Timer {
        unit: UnitName("cluster-gpu-history.timer"),
        description: "Keeps a history of GPU use",
        has_start_limit: false,
        order: "",
        service: &service,
        first_after_seconds: 30,
        repeat: Repeat::SecondsAfterStart(30),
    };
    timer.add_to(resources);
}

pub mod calls {
    use crate::calls::*;

    cluster_host::calls! {
        gpu_history in "gpu-history.sh" needs [job_cards] {
            record_gpu_history();
            show_job_cards(job);
            show_samples(since, until, most; nodes);
        }
    }
}
