//! The types of GPU that a hand-made Slurm has given its cards, and those that queued jobs ask for.

use std::collections::BTreeSet;

use cluster_core::model::names::GpuType;
use cluster_host::facts::Card;

use super::{
    Handmade,
    jobs::{expand, tasks_in},
};

/// The type and number of the GPUs in each entry of a `Gres=`, such as `gpu:v100:2` or `gpu:4`.
pub(super) fn gpu_entries(gres: &str) -> impl Iterator<Item = (Option<&str>, usize)> {
    gres.split(',').filter_map(|entry| {
        let mut parts = Vec::from_iter(entry.split(':').filter(|it| *it != "no_consume"));
        let count = parts.last()?.parse().ok().inspect(|_| _ = parts.pop()).unwrap_or(1);
        (parts.first() == Some(&"gpu")).then(|| (parts.get(1).copied(), count))
    })
}

/// The type that a hand-made Slurm gives `card`. `gres` is the `Gres=` of its node, and `place` its place
/// among the node's device files.
pub(crate) fn handmade_type(
    gres_conf: &Handmade,
    gres: &str,
    node: &str,
    card: &Card,
    place: usize,
) -> Option<GpuType> {
    let of_line = |pairs: &Vec<(String, String)>| {
        let value = |key: &str| Some(&pairs.iter().find(|it| it.0.eq_ignore_ascii_case(key))?.1);
        let files = value("File")?.replace("/dev/", "");
        let is_its = value("NodeName").is_none_or(|list| expand(list).any(|it| it == node))
            && expand(&files).any(|it| it == format!("nvidia{}", card.minor));
        value("Type").filter(|_| is_its && value("Name").is_some_and(|it| it == "gpu")).cloned()
    };
    // With `AutoDetect`, a card has the type that is a part of its product name.
    let product = card.product.to_lowercase().replace(' ', "_");
    let detected = || {
        let types = gpu_entries(gres).filter_map(|(kind, _)| kind);
        types.filter(|it| product.contains(&it.to_lowercase())).max_by_key(|it| it.len())
    };
    let in_order =
        || gpu_entries(gres).flat_map(|(it, count)| std::iter::repeat_n(it, count)).nth(place)?;
    let listed = gres_conf.lines().find_map(of_line);
    listed.as_deref().or_else(detected).or_else(in_order)?.parse().ok()
}

pub struct GpuRequest<'a> {
    pub id: &'a str,
    pub tasks: usize,
    pub kind: &'a str,
}

/// The jobs that ask for one of `types`. Reads what `show_gpu_requests` prints.
pub fn jobs_asking_for<'a>(requests: &'a str, types: &BTreeSet<String>) -> Vec<GpuRequest<'a>> {
    let job = |line: &'a str| {
        let (id, request) = line.split_once('|')?;
        let mut asked =
            request.split("gpu:").skip(1).filter_map(|it| it.split([':', '=', ',', '|']).next());
        let kind = asked.find(|it| types.contains(it.trim()))?.trim();
        Some(GpuRequest { id, tasks: tasks_in(id), kind })
    };
    requests.lines().filter_map(job).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_found_by_its_file_its_name_or_its_place() {
        let kind = |gres_conf: &str, gres: &str| {
            let card = Card::sample("Tesla V100-PCIE-32GB", 1);
            handmade_type(&Handmade::parse(gres_conf), gres, "n2", &card, 1)
                .map(|it| it.to_string())
        };
        let files = "NodeName=n1 Name=gpu Type=a File=/dev/nvidia1\nNodeName=n[2-3] Name=gpu Type=b File=/dev/nvidia[1-2]";
        assert_eq!(kind(files, "gpu:b:2").unwrap(), "b");
        assert_eq!(kind("AutoDetect=nvml", "gpu:tesla_v100:1,gpu:t4:1").unwrap(), "tesla_v100");
        assert_eq!(kind("", "gpu:small,gpu:big32:3,shard:8").unwrap(), "big32");
        assert_eq!(kind("Name=gpu File=/dev/nvidia[0-1]", "gpu:2"), None);
    }

    #[test]
    fn a_type_is_found_in_each_form_of_request() {
        let requests = "1|N/A|gres/gpu:big:1|N/A|N/A\n2_[1-4]|gres:gpu:big=2|N/A|N/A|N/A\n3|N/A|gres/gpu:big32:1|N/A|N/A";
        let jobs = jobs_asking_for(requests, &["big".into()].into());
        assert_eq!(
            Vec::from_iter(jobs.iter().map(|it| (it.id, it.tasks))),
            [("1", 1), ("2_[1-4]", 4)]
        );
    }
}
