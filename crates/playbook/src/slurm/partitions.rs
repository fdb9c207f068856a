//! What the controller says of its partitions: whether they start jobs, and what a job gets by default.

use std::collections::HashSet;

use cluster_host::remote::Answer;

use super::{expand_nodes, seconds};

pub struct PartitionState {
    pub nodes: HashSet<String>,
    /// An ordinary person's job can be submitted, and can start.
    pub is_open: bool,
    /// The time limit of a job that names none. `None` if it has none.
    pub default_seconds: Option<u64>,
    /// Each job takes whole nodes.
    pub is_exclusive: bool,
    pub cpus_per_gpu: u64,
    pub memory: DefaultMemory,
}

/// In MiB.
#[derive(Clone, Copy)]
pub enum DefaultMemory {
    PerCpu(u64),
    /// For a job with one GPU on one node.
    PerJob(u64),
    WholeNode,
}

/// The value of `key` in text such as `A=1 JobDefaults=B=2,C=3`.
fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut words =
        text.split([' ', '\n']).flat_map(|word| match word.strip_prefix("JobDefaults=") {
            Some(list) => list.split(','),
            None => word.split(' '),
        });
    words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

fn number(text: &str, key: &str) -> Option<u64> {
    value(text, key)?.parse().ok()
}

fn memory(text: &str) -> Option<DefaultMemory> {
    let given = |key| number(text, key).filter(|it| *it > 0);
    let per_job = given("DefMemPerGPU").or(given("DefMemPerNode"));
    per_job.map(DefaultMemory::PerJob).or(given("DefMemPerCPU").map(DefaultMemory::PerCpu))
}

pub fn parse_partitions(answer: &Answer) -> Vec<PartitionState> {
    let general = answer.text("job-defaults");
    let partition = |line: &str| {
        let time = |key| seconds(value(line, key)?);
        let cpus = number(line, "DefCpuPerGPU").or(number(general, "DefCpuPerGPU"));
        Some(PartitionState {
            nodes: expand_nodes(value(line, "Nodes")?).collect(),
            is_open: value(line, "State") == Some("UP") && value(line, "RootOnly") != Some("YES"),
            default_seconds: time("DefaultTime").or(time("MaxTime")),
            is_exclusive: value(line, "OverSubscribe") == Some("EXCLUSIVE"),
            cpus_per_gpu: cpus.unwrap_or(1).max(1),
            memory: memory(line).or(memory(general)).unwrap_or(DefaultMemory::WholeNode),
        })
    };
    answer.text("partitions").lines().filter_map(partition).collect()
}
