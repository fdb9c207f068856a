//! `preempts` in Slurm's terms. Slurm has no list of whom a partition preempts: it ranks them, and a
//! job preempts those of any lower rank that allows it.

use indexmap::{IndexMap, IndexSet};

use super::Partition;
use crate::model::names::PartitionName;

type Partitions = IndexMap<PartitionName, Partition>;

/// Those that `name` preempts, and those that they do.
fn below<'a>(partitions: &'a Partitions, name: &PartitionName) -> IndexSet<&'a PartitionName> {
    let listed =
        |name: &PartitionName| partitions.get(name).into_iter().flat_map(|it| &it.preempts);
    let mut found: IndexSet<_> = listed(name).collect();
    let mut next = 0;
    while let Some(name) = found.get_index(next).copied() {
        found.extend(listed(name));
        next += 1;
    }
    found
}

pub fn rank(partitions: &Partitions, name: &PartitionName) -> usize {
    below(partitions, name).len() + 1
}

pub fn preemptible(partitions: &Partitions) -> IndexSet<&PartitionName> {
    partitions.values().flat_map(|it| &it.preempts).collect()
}

/// Why Slurm can't do as the `preempts` of `name` says.
pub(super) fn mistake(partitions: &Partitions, name: &PartitionName) -> Option<String> {
    let meant = below(partitions, name);
    if meant.contains(name) {
        return Some(format!("the `preempts` lists form a loop, so `{name}` would preempt itself"));
    }
    let is_unmeant =
        |it: &&PartitionName| !meant.contains(it) && rank(partitions, it) <= meant.len();
    let other = preemptible(partitions).into_iter().find(is_unmeant)?;
    Some(format!(
        "Slurm ranks partitions, so `{name}` would preempt `{other}` too on any node that they share; add `{other}` to the `preempts` of `{name}`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::names::built_in;

    fn mistakes(lists: &[(&str, &[&str])]) -> Vec<String> {
        let partition = |(name, list): &(&str, &[&str])| {
            (
                built_in(name),
                Partition {
                    preempts: list.iter().map(|it| built_in(it)).collect(),
                    ..Partition::default()
                },
            )
        };
        let partitions: Partitions = lists.iter().map(partition).collect();
        partitions.keys().filter_map(|name| mistake(&partitions, name)).collect()
    }

    #[test]
    fn no_partition_is_preempted_unless_the_config_says_so() {
        assert_eq!(
            mistakes(&[("urgent", &["main"]), ("main", &["spare"]), ("debug", &[])]),
            [""; 0]
        );
        assert!(
            mistakes(&[("a", &["x"]), ("b", &["x", "y"])])[0].contains("`a` would preempt `y` too")
        );
        assert!(mistakes(&[("a", &["b"]), ("b", &["a"])])[0].contains("itself"));
    }
}
