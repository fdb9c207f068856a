//! The table of who holds and who uses each GPU.

use cluster_core::{
    names::join,
    run::{CardStatus, NodeStatus},
};

use super::{
    printable,
    summary::{columns, gib},
};

/// Has a line for each card that a job holds or a process uses.
pub(super) fn render(nodes: &[NodeStatus]) -> String {
    let cards = nodes.iter().flat_map(|node| node.cards.iter().map(move |card| (node, card)));
    let rows: Vec<_> =
        cards.filter(|(_, card)| card.job.is_some() || !card.strays.is_empty()).map(row).collect();
    match rows.is_empty() {
        true => String::new(),
        false => format!(
            "\n{}",
            columns(["NODE", "GPU", "USER", "JOB", "USE", "MEMORY", ""], rows.into_iter())
        ),
    }
}

fn row((node, card): (&NodeStatus, &CardStatus)) -> [String; 7] {
    let or_dash = |text: Option<String>| printable(&text.unwrap_or_else(|| "-".into()));
    let memory = card.memory_used_mib.zip(card.memory_mib);
    [
        node.name.to_string(),
        format!("{} {}", card.index, card.kind),
        or_dash(card.user.clone()),
        or_dash(card.job.clone()),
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
