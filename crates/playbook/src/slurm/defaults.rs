//! What a lab's ML and MPI jobs need, and Slurm does not do by itself. docs/jobs.md has the reasons.

use cluster_core::{
    model::names::PartitionName,
    spec::{Partition, Settings, Spec},
};
use indexmap::IndexMap;

use super::{JobDetails, conf::Options};
use crate::cluster::{Cluster, CpusPerGpu, Node};

/// Slurm's own `TreeWidth`. With more nodes than this, they relay messages to each other.
const NODES_WITHOUT_RELAYS: usize = 16;

pub(super) fn add(cluster: &Cluster, options: &mut Options) {
    let is_set = |key| cluster.spec.slurm.settings.get(key).is_some();
    // The two exclude each other.
    if !is_set("PropagateResourceLimits") {
        options.set("PropagateResourceLimitsExcept", "MEMLOCK,NOFILE");
    }
    // Otherwise a job that runs again, after preemption or a failed node, erases its first output.
    options.set("JobFileAppend", 1);
    // A process that frees a GPU or flushes to NFS can take over a minute to die.
    options.set("UnkillableStepTimeout", 180);
    // Slurm would hold a batch job for up to 3 s, which serves only floods of them.
    options.add("SchedulerParameters", "batch_sched_delay=0");
    // Items can only be added to this list, so a site's own is left as it is.
    if !is_set("LaunchParameters") {
        options.add("LaunchParameters", "use_interactive_step");
    }
    if cluster.compute_nodes().count() > NODES_WITHOUT_RELAYS {
        // A slurmd that relays to nodes that restart with it hangs until systemd kills it.
        turn_off_relays(options);
    }
    if uses_pmix(&cluster.nodes) {
        options.set("MpiDefault", "pmix");
    }
    if cluster.compute_nodes().any(|node| node.efficiency_cores) {
        options.set("SlurmdParameters", "allow_ecores");
    }
}

/// With the largest width that Slurm takes, the controller sends to each node itself.
pub(super) fn turn_off_relays(options: &mut Options) {
    options.set("TreeWidth", 65_533);
}

/// With PMIx as the default, every `srun` fails on a node that lacks it or has another release.
pub fn uses_pmix(nodes: &[Node]) -> bool {
    nodes.iter().all(|node| node.has_pmix && node.slurm == nodes[0].slurm)
}

/// The number of CPUs is a demand, so it is the smallest share that a card of the partition has.
pub fn cpus_per_gpu(
    spec: &Spec,
    partitions: &IndexMap<PartitionName, Partition>,
    nodes: &[Node],
) -> CpusPerGpu {
    let of_partition = |(name, partition): (&PartitionName, &Partition)| {
        let settings = [&partition.settings, &spec.slurm.settings];
        if settings.iter().any(|it| it.get("DefCpuPerGPU").is_some()) {
            return None;
        }
        let least = gpu_nodes(nodes, name).map(|node| share(node, settings)).min()?;
        (least > 1).then(|| (name.clone(), least))
    };
    partitions.iter().filter_map(of_partition).collect()
}

fn gpu_nodes<'a>(nodes: &'a [Node], name: &'a PartitionName) -> impl Iterator<Item = &'a Node> {
    nodes.iter().filter(|node| node.partitions.contains(name) && node.usable_gpus().count() > 0)
}

/// Whole cores, less some that let every card start beside a small CPU job.
fn share(node: &Node, settings: [&Settings; 2]) -> u64 {
    let number = |key| settings.iter().find_map(|it| it.get(key))?.parse::<u64>().ok();
    let limits = [
        number("DefMemPerCPU").and_then(|mib| node.usable_memory().mib().checked_div(mib)),
        number("MaxCPUsPerNode"),
    ];
    let threads = u64::from(node.cpus.threads_per_core);
    let cores = limits.into_iter().flatten().fold(node.usable_cpus(), u64::min) / threads;
    let spare = (cores / 8).max(2).min(cores / 2);
    (cores - spare) / node.usable_gpus().count() as u64 * threads
}

/// Whether `job`, which waits, might never start in `partition` with `cpus` for each of its GPUs.
/// Slurm applies a new default to the jobs that it has accepted already.
pub fn would_block(job: &JobDetails, partition: &PartitionName, cpus: u64, nodes: &[Node]) -> bool {
    let number = |key| job.field(key).and_then(|value| value.parse::<u64>().ok()).unwrap_or(1);
    let memory_per_gpu = gpu_nodes(nodes, partition)
        .map(|node| node.usable_memory().mib() / node.usable_gpus().count() as u64);
    let needs_too_much = job.memory_per_cpu().zip(memory_per_gpu.min());
    job.asks_for_gpus()
        && job
            .field("Partition")
            .is_some_and(|list| list.split(',').any(|it| it == partition.as_str()))
        && number("CPUs/Task") == 1
        && (number("NumTasks") > cpus
            || needs_too_much.is_some_and(|(each, all)| each.saturating_mul(cpus) > all))
}
