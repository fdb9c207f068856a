//! `status --watch`: one screen with the nodes, who holds each GPU, and the queue.

use std::io::{IsTerminal, stdout};

use cluster_core::{model::names::join, spec::Role};
use cluster_ops::{
    commands::status::Status,
    session::report::{CardStatus, NodeStatus, Report},
};
use cluster_playbook::slurm::JobStatus;
use console::{Style, Term, measure_text_width, pad_str, style, truncate_str};
use indexmap::IndexMap;

use super::{
    print_result, printable,
    tables::{columns, count},
};

const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const KEY: &str = ". idle  + in use  # full  ~ drained  ! down    GPUs: _ free  - not free";
/// The queue's heading and a few jobs.
const QUEUE_ROWS: usize = 4;

/// Takes the terminal over at the first picture, and gives it back when dropped.
#[derive(Default)]
pub(crate) struct Screen {
    last: Option<String>,
}

impl Screen {
    pub(crate) fn show(&mut self, report: &Report<Status>) {
        let (rows, width) = Term::stdout().size_checked().unwrap_or((u16::MAX, 80));
        let lines = screen_lines(report, rows.into(), width.into());
        let text = match stdout().is_terminal() {
            // Each line is erased as it is written, so nothing flickers.
            true => {
                let enter = if self.last.is_none() { "\x1b[?1049h\x1b[?25l\x1b[?7l" } else { "" };
                format!(
                    "{enter}\x1b[H{}\x1b[J",
                    join(lines.iter().map(|line| format!("\x1b[2K{line}")), "\n")
                )
            }
            false => lines.join("\n") + "\n\n",
        };
        if self.last.as_ref() != Some(&text) {
            print_result(&text);
            super::stdout::exit_if_failed();
        }
        self.last = Some(text);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if self.last.is_some() && stdout().is_terminal() {
            print_result("\x1b[?7h\x1b[?25h\x1b[?1049l");
        }
    }
}

fn screen_lines(report: &Report<Status>, rows: usize, width: usize) -> Vec<String> {
    let nodes: Vec<_> =
        report.nodes.iter().filter(|node| node.roles.contains(&Role::Compute)).collect();
    let jobs = report.result.jobs.as_deref().unwrap_or_default();
    let mut lines = vec![style(heading(report, &nodes)).bold().to_string()];
    lines.extend(report.findings.iter().map(|it| style(printable(&it.message)).red().to_string()));
    let room = rows.saturating_sub(lines.len() + QUEUE_ROWS);
    let table = table(&nodes);
    let fits = table.len() < room && table.iter().all(|line| measure_text_width(line) <= width);
    match fits {
        _ if nodes.is_empty() => {}
        true => lines.extend([vec![String::new()], table, vec![String::new()]].concat()),
        false => lines.extend(grid(&nodes, room, width)),
    }
    lines.extend(queue(jobs, rows.saturating_sub(lines.len())));
    lines.truncate(rows);
    let cut = |line: String| {
        if measure_text_width(&line) > width {
            truncate_str(&line, width, "…").into()
        } else {
            line
        }
    };
    lines.into_iter().map(cut).collect()
}

fn heading(report: &Report<Status>, nodes: &[&NodeStatus]) -> String {
    let cards = || nodes.iter().flat_map(|node| &node.cards);
    let cpus = |part: fn(&&NodeStatus) -> u64| nodes.iter().map(part).sum::<u64>();
    let mut parts = Vec::from_iter(report.cluster.as_ref().map(ToString::to_string));
    parts.push(count(nodes.len(), "node"));
    parts.push(format!("{}/{} CPUs", cpus(|it| it.cpus_in_use), cpus(|it| it.cpus)));
    if cards().next().is_some() {
        parts.push(format!("{}/{} GPUs", cards().filter(|it| it.held).count(), cards().count()));
    }
    parts.extend(report.queue.map(|it| format!("{} running, {} pending", it.running, it.pending)));
    parts.join("   ")
}

fn mark(node: &NodeStatus) -> (char, Style) {
    let is = |word| node.state.split('+').any(|part| part == word);
    match () {
        () if is("drain") && !is("down") && !is("not_responding") => ('~', Style::new().yellow()),
        () if is("down") || is("not_responding") => ('!', Style::new().red()),
        () if is("allocated") => ('#', Style::new().cyan()),
        () if is("mixed") || is("completing") => ('+', Style::new().cyan()),
        () if is("idle") => ('.', Style::new().green()),
        () => ('!', Style::new().red()),
    }
}

/// A line for each node.
fn table(nodes: &[&NodeStatus]) -> Vec<String> {
    let card = |card: &CardStatus| {
        let mark = if card.idle {
            "(idle)"
        } else if card.strays.is_empty() {
            ""
        } else {
            "(used outside Slurm)"
        };
        let otherwise = if card.free { "free" } else { "-" };
        format!("{}:{}{mark}", card.index, card.user.as_deref().unwrap_or(otherwise))
    };
    let row = |node: &&NodeStatus| {
        let reason = node
            .reason
            .as_ref()
            .map(|it| format!(" ({})", truncate_str(it, 24, "…")))
            .unwrap_or_default();
        [
            node.name.to_string(),
            printable(&format!("{}{reason}", node.state)),
            format!("{}/{}", node.cpus_in_use, node.cpus),
            join(node.gpu_types.keys(), ","),
            printable(&join(node.cards.iter().map(card), " ")),
        ]
    };
    let text = columns(["NODE", "STATE", "CPUS", "GPUS", "HELD BY"], nodes.iter().map(row));
    let styles = [Style::new().dim()].into_iter().chain(nodes.iter().map(|node| mark(node).1));
    text.lines().zip(styles).map(|(line, style)| style.apply_to(line).to_string()).collect()
}

/// A cell for each node, with a letter for the person who holds each card.
fn grid(nodes: &[&NodeStatus], rows: usize, width: usize) -> Vec<String> {
    let mut people = IndexMap::<&str, usize>::new();
    for user in nodes.iter().flat_map(|node| &node.cards).filter_map(|card| card.user.as_deref()) {
        *people.entry(user).or_default() += 1;
    }
    people.sort_keys();
    let letter = |user: &str| {
        people.get_index_of(user).and_then(|it| LETTERS.chars().nth(it)).unwrap_or('?')
    };
    let name_width = nodes.iter().map(|node| node.name.as_str().len()).max().unwrap_or(0);
    let cell_width = name_width + 3 + nodes.iter().map(|node| node.cards.len()).max().unwrap_or(0);
    let cell = |node: &&NodeStatus| {
        let (mark, style) = mark(node);
        let sign = |card: &CardStatus| {
            card.user.as_deref().map_or(if card.free { '_' } else { '-' }, letter)
        };
        let cards: String = node.cards.iter().map(sign).collect();
        let text = format!("{:name_width$} {mark} {cards}", node.name.as_str());
        style.apply_to(pad_str(&text, cell_width, console::Alignment::Left, None)).to_string()
    };
    let across = ((width + 2) / (cell_width + 2)).max(1);
    let mut lines: Vec<_> =
        nodes.chunks(across).map(|row| join(row.iter().map(cell), "  ")).collect();
    let shown = rows.saturating_sub(2).max(1);
    if lines.len() > shown {
        lines.truncate(shown - 1);
        lines.push(format!("and {} more", nodes.len() - lines.len() * across));
    }
    let legend = people.iter().map(|(user, cards)| format!("{} {user} ({cards})", letter(user)));
    lines.extend([style(KEY).dim().to_string(), printable(&join(legend, "  "))]);
    lines
}

fn queue(jobs: &[JobStatus], rows: usize) -> Vec<String> {
    let shown = if jobs.len() < rows { jobs.len() } else { rows.saturating_sub(2) };
    let mut jobs: Vec<_> = jobs.iter().collect();
    jobs.sort_by_key(|job| job.reason.is_some());
    let row = |job: &&JobStatus| {
        let place =
            job.reason.as_ref().map_or_else(|| job.nodes.clone(), |reason| format!("({reason})"));
        [&job.id, &job.user, &job.partition, &job.state.to_string(), &job.time, &place]
            .map(|text| printable(text))
    };
    let text = columns(
        ["JOB", "USER", "PARTITION", "STATE", "TIME", "NODES"],
        jobs[..shown].iter().map(row),
    );
    match jobs.len() {
        0 => vec!["No jobs.".into()],
        all => text
            .lines()
            .map(str::to_owned)
            .chain((all > shown).then(|| format!("and {} more", all - shown)))
            .collect(),
    }
}
