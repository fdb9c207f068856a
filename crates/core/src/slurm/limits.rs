//! Limits on GPUs, and preemption, in slurm.conf.

use super::conf::Options;
use crate::{
    cluster::Cluster,
    model::names::PartitionName,
    spec::preemption::{preemptible, rank},
};

/// The QOS that holds a partition's limit. Its flag `DenyOnLimit` also has Slurm refuse a job that is
/// over its owner's own limit, so with any GPU limit each partition gets one, unless it has the site's.
pub(crate) fn partition_qos(cluster: &Cluster, name: &PartitionName) -> Option<String> {
    let has_own = cluster.partitions.get(name).is_some_and(|it| it.settings.get("QOS").is_some());
    // All clusters in a database share these names, and Slurm keeps them in lower case.
    (cluster.spec.limits_gpus() && !has_own)
        .then(|| format!("{}-{name}", cluster.spec.name).to_lowercase())
}

pub(super) fn add_general(cluster: &Cluster, options: &mut Options) {
    if !preemptible(&cluster.partitions).is_empty() {
        options.set("PreemptType", "preempt/partition_prio");
        options.set("PreemptMode", "REQUEUE");
    }
}

pub(super) fn add_to_partition(cluster: &Cluster, name: &PartitionName, options: &mut Options) {
    if let Some(qos) = partition_qos(cluster, name) {
        options.set("QOS", qos);
    }
    let preemptible = preemptible(&cluster.partitions);
    if !preemptible.is_empty() {
        options.set("PriorityTier", rank(&cluster.partitions, name));
        if !preemptible.contains(name) {
            options.set("PreemptMode", "OFF");
        }
    }
}
