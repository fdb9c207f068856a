//! Keeps a job within one zone, for the groups whose fast network ends at a zone's border.
//!
//! Slurm gives a job only nodes that some switch joins, and these switches have none above them.

use std::collections::BTreeMap;

use cluster_core::model::{hostlist, names::join};

use super::conf::HEADER;
use crate::cluster::Cluster;

const OTHERS: &str = "others";

/// The text of topology.conf. `None` if no group needs it, or the site has a topology of its own.
pub(super) fn conf(cluster: &Cluster) -> Option<String> {
    let mut switches = BTreeMap::<_, Vec<_>>::new();
    for node in cluster.compute_nodes() {
        let group = node.cloud_group().and_then(|it| cluster.spec.zone_bound_group(it));
        let bound = group.zip(node.zone.as_ref());
        let name = bound.map_or_else(|| OTHERS.into(), |(group, zone)| format!("{group}-{zone}"));
        switches.entry(name).or_default().push(&node.name);
    }
    let is_ours = cluster.spec.slurm.settings.get("TopologyPlugin").is_none();
    let lines = switches
        .iter()
        .map(|(name, nodes)| format!("SwitchName={name} Nodes={}\n", hostlist::fold(nodes)));
    (is_ours && switches.keys().any(|it| it != OTHERS))
        .then(|| format!("{HEADER}{}", join(lines, "")))
}
