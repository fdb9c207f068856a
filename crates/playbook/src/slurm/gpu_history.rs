//! How a job has used its cards. shell/gpu-history.sh keeps the samples.

use cluster_core::model::names::{GpuType, NodeName};
use serde::Serialize;

use super::{Samples, slurm_order};
use crate::cluster::Node;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CardHistory {
    pub node: NodeName,
    /// Its number in nvidia-smi.
    pub index: usize,
    #[serde(rename = "type")]
    pub kind: GpuType,
    /// When each sample was taken, in seconds since 1970 and in order.
    pub times: Vec<u64>,
    pub use_percent: Vec<u8>,
    /// How much of its memory was in use at each. Empty if the card does not report its memory.
    pub memory_used_mib: Vec<u64>,
    pub memory_mib: Option<u64>,
}

/// The history of the card that Slurm calls `number`, from what `show_samples` prints for its node.
pub fn card_history(node: &Node, number: usize, lines: &str) -> Option<CardHistory> {
    let gpu = *slurm_order(node).get(number)?;
    let index = node.gpus.iter().position(|it| it == gpu)?;
    let samples = lines.lines().filter_map(Samples::parse);
    let mut samples: Vec<_> =
        samples.filter_map(|it| Some((it.at, *it.cards.get(&index)?))).collect();
    samples.sort_by_key(|(at, _)| *at);
    Some(CardHistory {
        node: node.name.clone(),
        index,
        kind: gpu.kind.clone(),
        times: samples.iter().map(|(at, _)| *at).collect(),
        use_percent: samples.iter().map(|(_, it)| it.use_percent).collect(),
        memory_used_mib: samples
            .iter()
            .map(|(_, it)| it.used_mib)
            .collect::<Option<_>>()
            .unwrap_or_default(),
        memory_mib: samples.last().and_then(|(_, it)| it.total_mib),
    })
}
