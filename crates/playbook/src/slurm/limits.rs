//! Limits on GPUs, and preemption: in slurm.conf, and in the table that job-submit.lua reads.

use cluster_core::{
    model::{
        names::{PartitionName, join},
        slurm_version::Version,
    },
    spec::{
        Spec,
        preemption::{preemptible, rank},
    },
};
use cluster_host::names::{ACCOUNT, personal_qos};

use super::conf::Options;
use crate::cluster::Cluster;

/// How long a preempted job has to save its work. submitit asks for 90 s.
const SECONDS_TO_SAVE: u16 = 120;

/// An older Slurm does not requeue a job that exits during its `GraceTime`, so the job would be lost.
fn can_give_grace(cluster: &Cluster) -> bool {
    cluster.controller.slurm >= Version(24, 11)
}

/// job-submit.lua has it too.
pub(crate) const TABLE: &str = "/etc/slurm/cluster-gpu-limits";

/// Not where the site says who may use which QOS, since Slurm would refuse a job that has ours.
pub(crate) fn has_personal_qos(spec: &Spec) -> bool {
    let enforced = spec.slurm.settings.get("AccountingStorageEnforce").unwrap_or_default();
    !["qos", "all"].iter().any(|word| enforced.to_lowercase().contains(word))
        && spec.partitions.values().all(|it| it.settings.get("AllowQos").is_none())
}

/// The limits, and the nodes of each partition, as a Lua table.
pub fn table(cluster: &Cluster) -> Option<String> {
    let spec = Some(&cluster.spec).filter(|spec| spec.limits_gpus())?;
    let limit = |person, gpus: Option<u32>| {
        let qos = has_personal_qos(spec).then(|| personal_qos(&spec.name, person));
        let qos = join(qos.map(|qos| format!(", qos = \"{qos}\"")), "");
        gpus.map_or_else(|| "{}".into(), |gpus| format!("{{ gpus = {gpus}{qos} }}"))
    };
    let own = spec.users.accounts.iter().filter(|(_, person)| person.max_gpus.is_some());
    let own =
        own.map(|(name, it)| format!("  [\"{name}\"] = {},\n", limit(Some(name), it.max_gpus)));
    let partitions = cluster.partitions.iter().map(|(name, partition)| {
        let mut nodes =
            Vec::from_iter(cluster.compute_nodes().filter(|it| it.partitions.contains(name)));
        nodes.sort_by_key(|node| node.usable_gpus().count());
        let nodes = nodes.iter().map(|node| {
            let (gpus, cpus) = (node.usable_gpus().count(), node.usable_cpus());
            format!("    {{ name = \"{}\", gpus = {gpus}, cpus = {cpus} }},\n", node.name)
        });
        let gpus = partition.gpus_per_user.filter(|_| partition_qos(cluster, name).is_some());
        let gpus = join(gpus.map(|gpus| format!("gpus = {gpus}, ")), "");
        format!("  [\"{name}\"] = {{ {gpus}nodes = {{\n{}  }} }},\n", join(nodes, ""))
    });
    Some(format!(
        "-- Written by `cluster up`; `cluster down` takes it back.\nreturn {{\ncluster = \"{}\",\naccount = \"{}\",\n\
         everyone = {},\npeople = {{\n{}}},\npartitions = {{\n{}}},\n}}\n",
        spec.name,
        ACCOUNT,
        limit(None, spec.limits.gpus_per_user),
        join(own, ""),
        join(partitions, "")
    ))
}

/// The QOS that holds a partition's limit. Its flag `DenyOnLimit` also has Slurm refuse a job that is
/// over its owner's own limit, so with any GPU limit each partition gets one, unless it has the site's.
pub(crate) fn partition_qos(cluster: &Cluster, name: &PartitionName) -> Option<String> {
    let has_own = cluster.partitions.get(name).is_some_and(|it| it.settings.get("QOS").is_some());
    // All clusters in a database share these names, and Slurm keeps them in lower case.
    (cluster.spec.limits_gpus() && !has_own)
        .then(|| format!("{}-{name}", cluster.spec.name).to_lowercase())
}

pub(crate) fn add_general(cluster: &Cluster, options: &mut Options) {
    if !preemptible(&cluster.partitions).is_empty() {
        options.set("PreemptType", "preempt/partition_prio");
        options.set("PreemptMode", "REQUEUE");
        // The job gets the signal of its `--signal`.
        match cluster.oldest_slurm() >= Version(23, 11) {
            true => options.add("PreemptParameters", "send_user_signal"),
            false => options.add("SlurmctldParameters", "preempt_send_user_signal"),
        }
        // For a job whose first notice is the SIGTERM that ends it.
        options.set("KillWait", SECONDS_TO_SAVE);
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
        } else if can_give_grace(cluster) {
            options.set("GraceTime", SECONDS_TO_SAVE);
        }
    }
}
