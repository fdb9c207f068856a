//! What partitions give: limits, settings and preemption. Their lines are part of slurm.conf itself.

use super::prelude::*;

pub(super) const FEATURE: Feature =
    Feature { slurm_options: slurm::limits::add_general, grants, ..Feature::NONE };

fn grants(spec: &Spec, grants: &mut Grants) {
    use LossKind::{Limit, Partition, Setting};
    let of_hosts = spec.ssh.hosts.iter().flat_map(|host| &host.partitions);
    for name in spec.partitions.keys().chain(of_hosts) {
        let whole = grants.add("partitions", Partition, "removes the partition", name);
        let Some(partition) = spec.partitions.get(name) else { continue };
        if partition.max_time.is_some() {
            grants.detail(&whole, Limit, "lifts the time limit of", name);
        }
        if partition.gpus_per_user.is_some() {
            grants.detail(&whole, Limit, "lifts the GPU limit of the partition", name);
        }
        for other in &partition.preempts {
            grants.detail(&whole, Limit, "ends the preemption of", format!("{other} by {name}"));
        }
        for (key, _) in partition.settings.iter() {
            grants.detail(&whole, Setting, "drops the setting", format!("{key} of {name}"));
        }
    }
}
