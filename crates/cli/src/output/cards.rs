//! The table of who holds and who uses each GPU.

use std::cmp::Reverse;

use cluster_core::model::{hostlist, names::join};
use cluster_ops::session::report::{CardStatus, NodeStatus};
use indexmap::IndexMap;

use super::{
    duration, printable,
    status::{cut, short},
    tables::{columns, gib},
};

/// The cards that a job holds or a process uses.
pub(super) fn in_use(nodes: &[NodeStatus]) -> impl Iterator<Item = (&NodeStatus, &CardStatus)> {
    let cards = nodes.iter().flat_map(|node| node.cards.iter().map(move |card| (node, card)));
    cards.filter(|(_, card)| card.job.is_some() || card.occupied || !card.strays.is_empty())
}

pub(super) fn render(nodes: &[NodeStatus]) -> String {
    columns(
        ["NODE", "GPU", "USER", "JOB", "TIME LEFT", "USE", "MEMORY", ""],
        in_use(nodes).map(row),
    )
}

/// In at most `most` rows, and those who hold the most first.
pub(super) fn by_person(nodes: &[NodeStatus], most: usize) -> String {
    let mut people = IndexMap::<_, Vec<_>>::new();
    for (node, card) in in_use(nodes) {
        people.entry(card.user.as_deref().unwrap_or("(no job)")).or_default().push((node, card));
    }
    people.sort_by_key(|_, cards| Reverse(cards.len()));
    let rows = people.into_iter().map(|(user, cards)| {
        let number =
            |is: fn(&CardStatus) -> bool| cards.iter().filter(|(_, card)| is(card)).count();
        let remarks = [
            (number(|it| it.idle), "idle"),
            (number(|it| !it.strays.is_empty()), "used outside Slurm"),
        ];
        [
            printable(user),
            cards.len().to_string(),
            short(&hostlist::fold(
                cards.iter().map(|(node, _)| &node.name).collect::<indexmap::IndexSet<_>>(),
            )),
            time_left(cards.iter().filter_map(|(_, card)| card.seconds_left).min()),
            join(
                remarks.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{count} {what}")),
                ", ",
            ),
        ]
    });
    cut(["USER", "GPUS", "ON", "FIRST FREE IN", ""], rows, most)
}

fn time_left(seconds: Option<u64>) -> String {
    seconds.map_or_else(|| "no limit".into(), duration)
}

fn row((node, card): (&NodeStatus, &CardStatus)) -> [String; 8] {
    let or_dash = |text: Option<String>| printable(&text.unwrap_or_else(|| "-".into()));
    let memory = card.memory_used_mib.zip(card.memory_mib);
    [
        node.name.to_string(),
        format!("{} {}", card.index, card.kind),
        or_dash(card.user.clone()),
        or_dash(card.job.clone()),
        or_dash(card.job.as_ref().map(|_| time_left(card.seconds_left))),
        or_dash(card.use_percent.map(|it| format!("{it}%"))),
        or_dash(memory.map(|(used, total)| format!("{:.1}/{}", used as f64 / 1024.0, gib(total)))),
        printable(&remarks(card)),
    ]
}

fn remarks(card: &CardStatus) -> String {
    let idle =
        card.idle_seconds.filter(|_| card.idle).map(|it| format!("idle for {} min", it / 60));
    let strays = card
        .strays
        .iter()
        .map(|it| format!("in no job: {} of {}, pid {}", it.name, it.user, it.pid));
    join(idle.into_iter().chain(strays), "; ")
}
