//! GPUs as Slurm's generic resources. Explicit device files need no NVML plugin.

use cluster_core::{
    model::{hostlist, slurm_version::Version},
    spec::Isolation,
};
use indexmap::IndexMap;

use super::conf::HEADER;
use crate::cluster::{Cluster, Gpu, Node};

/// A cgroup hides only the devices that Slurm knows. A card that it did not know would be open
/// to every job, and take the index that the job's own card was promised.
const EXCLUDED: &str = "excluded_card";
/// Slurm would set AMD's and Intel's variables too, and some ML libraries refuse the mixture.
const ONLY_NVIDIA: &str = "Flags=nvidia_gpu_env";

fn hidden<'a>(cluster: &Cluster, node: &'a Node) -> impl Iterator<Item = &'a Gpu> {
    let isolated = cluster.spec.slurm.isolation == Isolation::Cgroup;
    node.gpus.iter().filter(move |gpu| isolated && gpu.excluded)
}

/// The order in which Slurm numbers a node's cards: by type as its node line has them, and
/// within a type by device file.
pub fn slurm_order(node: &Node) -> Vec<&Gpu> {
    let types = node.gpu_counts();
    let mut gpus: Vec<_> = node.usable_gpus().collect();
    gpus.sort_by_key(|gpu| (types.get_index_of(&gpu.kind), gpu.minor));
    gpus
}

pub(super) fn types(cluster: &Cluster) -> String {
    let any_hidden = cluster.compute_nodes().any(|node| hidden(cluster, node).next().is_some());
    if any_hidden { format!("gpu,{EXCLUDED}") } else { "gpu".to_owned() }
}

pub(super) fn of_node(cluster: &Cluster, node: &Node) -> Option<String> {
    let mut gres: Vec<_> =
        node.gpu_counts().iter().map(|(kind, count)| format!("gpu:{kind}:{count}")).collect();
    match hidden(cluster, node).count() {
        0 => {}
        count => gres.push(format!("{EXCLUDED}:{count}")),
    }
    (!gres.is_empty()).then(|| gres.join(","))
}

pub(super) fn conf(cluster: &Cluster) -> String {
    // Keeps `--exclusive` from handing the excluded cards out.
    let flags = if cluster.oldest_slurm() >= Version(23, 2) { " Flags=explicit" } else { "" };
    // slurmctld reads the whole file once for each elastic node, so a group's nodes share their lines.
    let mut alike = IndexMap::<_, Vec<_>>::new();
    for node in cluster.compute_nodes() {
        let key = node.group().map_or((false, node.name.as_str()), |it| (true, it.as_str()));
        alike.entry(key).or_default().push(node);
    }
    let mut text = HEADER.to_owned();
    for nodes in alike.values() {
        let (node, name) = (nodes[0], hostlist::fold(nodes.iter().map(|it| &it.name)));
        for Gpu { kind, minor, .. } in slurm_order(node) {
            text += &format!(
                "NodeName={name} Name=gpu Type={kind} File=/dev/nvidia{minor} {ONLY_NVIDIA}\n"
            );
        }
        for Gpu { minor, .. } in hidden(cluster, node) {
            text += &format!("NodeName={name} Name={EXCLUDED} File=/dev/nvidia{minor}{flags}\n");
        }
    }
    text
}

pub(super) fn renumbers_cards(cluster: &Cluster) -> bool {
    cluster.spec.slurm.isolation == Isolation::None
        && cluster.compute_nodes().any(|node| node.gpus.len() > 1)
}

/// nvidia-smi's index for each of Slurm's numbers. Empty where a job sees only its own cards, or
/// there is nothing to mix up.
pub(crate) fn cuda_indexes(cluster: &Cluster, node: &Node) -> Vec<usize> {
    let cards = slurm_order(node).into_iter().filter(|_| renumbers_cards(cluster));
    cards.filter_map(|gpu| node.gpus.iter().position(|other| other == gpu)).collect()
}
