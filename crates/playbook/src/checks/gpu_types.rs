//! The type under which Slurm knows each card. Scripts and queued jobs name it, so a card keeps the one that it has.

use std::collections::{BTreeSet, HashMap};

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::GpuType,
    },
    spec::GpuTypes,
};
use cluster_host::facts::{Card, Facts};

use super::{ProbedHost, Reference};
use crate::{
    cluster::{Gpu, Node},
    slurm::{Handmade, handmade_type},
};

/// Gives the cards of `members` their types. The three lists have the same order.
pub(super) fn assign(
    reference: &Reference,
    hosts: &[ProbedHost],
    recorded: &[Option<&Node>],
    members: &mut [Option<Node>],
) -> Vec<Finding> {
    let (mut findings, mut cards) = (Vec::new(), Vec::new());
    let adopted = reference.controller.map(gres_by_node).unwrap_or_default();
    for ((probed, was), node) in hosts.iter().zip(recorded).zip(members) {
        let node = node.as_mut().filter(|it| it.elastic.is_none());
        let Some((Node { name, login, gpus, .. }, facts)) = node.zip(probed.facts) else {
            continue;
        };
        let wanted = probed.host.gpus.kind.as_ref();
        findings.extend(unused(wanted, facts).map(|it| it.on(&*name)));
        let entry = reference.record.and_then(|record| {
            let login = was.map_or(&*login, |it| &it.login);
            record.spec.ssh.hosts.iter().find(|it| it.login.is_same_place(login))
        });
        let wanted_before = entry.and_then(|it| it.gpus.kind.as_ref());
        for gpu in gpus {
            let Some(Some(card)) = facts.gpus.cards.get(&gpu.address) else { continue };
            let kept = || match was {
                Some(_) if configured(wanted_before, facts, gpu).is_some() => None,
                Some(was) => recorded_type(was, gpu, card),
                None => adopted_type(reference, &adopted, name.as_str(), facts, card),
            };
            let given = configured(wanted, facts, gpu).or_else(kept);
            cards.push((gpu, card, given));
        }
    }
    let offered = cards.iter().filter(|(gpu, ..)| !gpu.excluded);
    let others = Vec::from_iter(offered.map(|(_, card, given)| (*card, given.clone())));
    let mut kinds = BTreeSet::new();
    for (gpu, card, given) in cards {
        gpu.kind = given.unwrap_or_else(|| new_type(card, &others));
        kinds.insert(gpu.kind.to_string());
    }
    findings.extend(alike_but_for_capitals(&kinds));
    findings
}

/// Slurm's database would count the two as one.
fn alike_but_for_capitals(kinds: &BTreeSet<String>) -> Option<Finding> {
    let mut seen = HashMap::new();
    let (one, other) =
        kinds.iter().find_map(|it| Some((seen.insert(it.to_lowercase(), it)?, it)))?;
    let message = format!("the GPU types `{one}` and `{other}` differ only in capitals");
    Some(
        Finding::error(Code::InvalidValue, message)
            .remedy("write them alike in `gpus.type`, or give one another name"),
    )
}

/// The ways in which `gpus.type` can name each card.
fn selectors(facts: &Facts) -> impl Iterator<Item = Vec<String>> {
    facts.gpus.cards.iter().enumerate().map(|(index, (address, card))| {
        let uuid = card.as_ref().map(|it| it.uuid.to_string());
        uuid.into_iter().chain([address.to_string(), index.to_string()]).collect()
    })
}

fn configured(types: Option<&GpuTypes>, facts: &Facts, gpu: &Gpu) -> Option<GpuType> {
    match types? {
        GpuTypes::All(kind) => Some(kind.clone()),
        GpuTypes::Each(types) => {
            let names = selectors(facts).find(|it| it.contains(&gpu.address.to_string()))?;
            names.iter().find_map(|name| types.get(name)).cloned()
        }
    }
}

fn unused(types: Option<&GpuTypes>, facts: &Facts) -> impl Iterator<Item = Finding> {
    let known = Vec::from_iter(selectors(facts).flatten());
    let named = types.into_iter().flat_map(|it| match it {
        GpuTypes::All(_) => Vec::new(),
        GpuTypes::Each(types) => types.keys().collect(),
    });
    named.filter(move |it| !known.contains(it)).map(|name| {
        let message = format!("`gpus.type` lists {name}, but there is no such card");
        Finding::warning(Code::GpuExclusionUnused, message)
            .remedy("`nvidia-smi -L` lists the cards; remove the entry if its card is gone")
    })
}

/// A cloud gives a stopped machine other cards of the same product, in the same places.
fn recorded_type(was: &Node, gpu: &Gpu, card: &Card) -> Option<GpuType> {
    let same_card = was.gpus.iter().find(|it| it.uuid == gpu.uuid);
    let same_place =
        || was.gpus.iter().find(|it| it.address == gpu.address && is_usual(&it.kind, card));
    same_card.or_else(same_place).map(|it| it.kind.clone())
}

fn gres_by_node(facts: &Facts) -> HashMap<String, String> {
    Handmade::parse(&facts.driver.handmade_nodes).gres_by_node()
}

/// A node of a hand-made Slurm has files of its own, or fetches the controller's.
fn adopted_type(
    reference: &Reference,
    controllers_gres: &HashMap<String, String>,
    node: &str,
    facts: &Facts,
    card: &Card,
) -> Option<GpuType> {
    let gres = controllers_gres.get(node).cloned().or_else(|| gres_by_node(facts).remove(node))?;
    let files = [Some(facts), reference.controller].into_iter().flatten();
    let file = files.map(|it| it.driver.handmade_gres.as_str()).find(|it| !it.is_empty());
    let place = facts.gpus.cards.values().flatten().filter(|it| it.minor < card.minor).count();
    handmade_type(&Handmade::parse(file.unwrap_or_default()), &gres, node, card, place)
}

/// As in `a100_80gb`.
fn with_size(card: &Card) -> Option<GpuType> {
    format!("{}_{}gb", card.kind, card.gib?).parse().ok()
}

/// Whether `kind` is a type that `card` could have got by default.
fn is_usual(kind: &GpuType, card: &Card) -> bool {
    *kind == card.kind || Some(kind) == with_size(card).as_ref()
}

/// The type of its equals; or else its product's name, with its size if another size would share that name.
/// `cards` are all of the cluster's, each with the type that it has already.
fn new_type(card: &Card, cards: &[(&Card, Option<GpuType>)]) -> GpuType {
    // ECC takes up to an eighth of a card's memory.
    let has_other_size =
        |other: &Card| card.gib.zip(other.gib).is_some_and(|(a, b)| a.abs_diff(b) > a.max(b) / 7);
    let alike = cards.iter().filter(|(other, given)| {
        other.kind == card.kind && given.as_ref().is_none_or(|it| is_usual(it, other))
    });
    let (others, equals): (Vec<_>, Vec<_>) = alike.partition(|(other, _)| has_other_size(other));
    let of_equals = equals.iter().find_map(|(_, given)| given.clone());
    let sized = || with_size(card).filter(|_| !others.is_empty());
    of_equals.or_else(sized).unwrap_or_else(|| card.kind.clone())
}

#[cfg(test)]
mod tests {
    use cluster_core::model::names::built_in;

    use super::*;

    #[test]
    fn types_may_not_differ_only_in_capitals() {
        let clash = |kinds: [&str; 3]| alike_but_for_capitals(&kinds.map(String::from).into());
        assert!(clash(["Big32", "a100", "big32"]).unwrap().message.contains("`Big32` and `big32`"));
        assert!(clash(["Big32", "a100", "small"]).is_none());
    }

    #[test]
    fn a_second_size_gets_its_own_type_and_renames_no_card() {
        let [small, big] =
            ["NVIDIA A100-SXM4-40GB", "NVIDIA A100 80GB PCIe"].map(|it| Card::sample(it, 0));
        let of = |card: &Card, cards: &[(&Card, Option<&str>)]| {
            let cards = cards.iter().map(|(card, kind)| (*card, kind.map(built_in)));
            new_type(card, &Vec::from_iter(cards)).to_string()
        };
        assert_eq!(of(&big, &[(&big, None)]), "a100");
        assert_eq!(of(&small, &[(&small, None), (&big, None)]), "a100_40gb");
        assert_eq!(of(&big, &[(&small, Some("a100")), (&big, None)]), "a100_80gb");
        assert_eq!(of(&small, &[(&small, Some("a100")), (&big, Some("a100_80gb"))]), "a100");
        assert_eq!(of(&big, &[(&small, Some("little")), (&big, None)]), "a100");
    }
}
