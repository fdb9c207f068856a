//! The result of `status`. Each table that does not fit the screen is summed up, and then cut.

use std::cmp::Reverse;

use cluster_core::{
    model::{hostlist, names::join},
    spec::Role,
};
use cluster_ops::{
    commands::status::Status,
    session::report::{NodeStatus, Report},
};
use cluster_playbook::slurm::{JobStatus, Reservation};
use console::{Term, truncate_str};
use indexmap::IndexMap;

use super::{
    cards, cost, duration, printable,
    tables::{columns, count, storage, table},
};

/// For output that goes to no terminal.
const USUAL_ROWS: u16 = 40;
const LEAST_ROWS: u16 = 24;
const WIDEST_LIST: usize = 32;

/// One of the tables. Its first line is its heading.
struct Section<'a> {
    rows: usize,
    whole: Box<dyn Fn() -> String + 'a>,
    summed: Box<dyn Fn(usize) -> String + 'a>,
}

pub(super) fn render(report: &Report<Status>, all: bool) -> String {
    let screen = Term::stdout().size_checked().map_or(USUAL_ROWS, |(rows, _)| rows.max(LEAST_ROWS));
    within(report, if all { usize::MAX } else { screen.into() })
}

fn within(report: &Report<Status>, lines: usize) -> String {
    let mut waiting: Vec<_> =
        report.result.jobs.iter().flatten().filter(|it| it.reason.is_some()).collect();
    waiting.sort_by_key(|it| Reverse(it.priority));
    let (nodes, reserved) =
        (&report.nodes, report.result.reservations.as_deref().unwrap_or_default());
    let mut sections = vec![
        Section {
            rows: nodes.len(),
            whole: Box::new(|| table(nodes)),
            summed: Box::new(|most| nodes_by_state(nodes, most)),
        },
        Section {
            rows: cards::in_use(nodes).count(),
            whole: Box::new(|| cards::render(nodes)),
            summed: Box::new(|most| cards::by_person(nodes, most)),
        },
        Section {
            rows: waiting.len(),
            whole: Box::new(|| jobs(&waiting)),
            summed: Box::new(|most| jobs_by_person(&waiting, most)),
        },
        Section {
            rows: reserved.len(),
            whole: Box::new(|| reservations(reserved, usize::MAX)),
            summed: Box::new(|most| reservations(reserved, most)),
        },
        Section {
            rows: report.result.storage.len(),
            whole: Box::new(|| storage(&report.result.storage, usize::MAX)),
            summed: Box::new(|most| storage(&report.result.storage, most)),
        },
    ];
    sections.retain(|it| it.rows > 0);
    // Each has a heading and a blank line. Then come the totals, a hint and the prompt.
    let more_totals = usize::from(report.result.spending.is_some()) + unavailable(report).len();
    let room = lines.saturating_sub(sections.len() * 2 + 3 + more_totals);
    let fits = |most: &usize| sections.iter().map(|it| it.rows.min(*most)).sum::<usize>() <= room;
    let longest = sections.iter().map(|it| it.rows).max().unwrap_or(0);
    let most = (2..=longest.min(room)).rev().find(fits).unwrap_or(2);
    let texts =
        sections.iter().map(|it| if it.rows <= most { (it.whole)() } else { (it.summed)(most) });
    let hint = if longest > most { "`cluster status --all` shows every line.\n" } else { "" };
    join(texts.chain(totals(report)), "\n") + hint
}

fn totals(report: &Report<Status>) -> Option<String> {
    let queue = report.queue?;
    let cards = || report.nodes.iter().flat_map(|it| &it.cards);
    let free = cards().filter(|it| it.free).count();
    let lacks = join(unavailable(report).iter().map(|it| format!("\n{it}")), "");
    let gpus = match cards().count() {
        0 => String::new(),
        all => format!(" GPUs: {free} of {all} free.{lacks}"),
    };
    let spending = report.result.spending.as_ref().map(cost::spending).unwrap_or_default();
    Some(format!("Jobs: {} running, {} pending.{gpus}\n{spending}", queue.running, queue.pending))
}

/// A line for each reason why cards that no job holds are not free.
fn unavailable(report: &Report<Status>) -> Vec<String> {
    let mut reasons = IndexMap::<_, Vec<_>>::new();
    // The table of nodes shows those that are out of service.
    for node in report.nodes.iter().filter(|it| it.takes_jobs) {
        for reason in node.cards.iter().filter_map(|it| it.unavailable) {
            reasons.entry(reason).or_default().push(&node.name);
        }
    }
    let line = |(reason, mut nodes): (_, Vec<_>)| {
        let cards = count(nodes.len(), "GPU");
        nodes.dedup();
        format!("Not free: {cards} on {}, since {reason}.", short(&hostlist::fold(nodes)))
    };
    reasons.into_iter().map(line).collect()
}

/// A table of at most `most` rows, of which the last may say how many more there are.
pub(super) fn cut<const N: usize>(
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    most: usize,
) -> String {
    let all = rows.len();
    match all > most {
        true => format!("{}and {} more\n", columns(header, rows.take(most - 1)), all + 1 - most),
        false => columns(header, rows),
    }
}

pub(super) fn short(list: &str) -> String {
    truncate_str(&printable(list), WIDEST_LIST, "…").into_owned()
}

/// Those that are out of service come first.
fn nodes_by_state(nodes: &[NodeStatus], most: usize) -> String {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for node in nodes {
        groups
            .entry((
                node.reason.is_none(),
                &node.reason,
                &node.state,
                join(node.gpu_types.keys(), ","),
            ))
            .or_default()
            .push(node);
    }
    groups.sort_by_key(|(is_well, ..), _| *is_well);
    let rows = groups.into_iter().map(|((_, reason, state, kinds), nodes)| {
        let sum = |part: fn(&&NodeStatus) -> u64| {
            nodes.iter().filter(|it| it.roles.contains(&Role::Compute)).map(part).sum::<u64>()
        };
        let held = sum(|it| it.cards.iter().filter(|it| it.held).count() as u64);
        [
            short(&hostlist::fold(nodes.iter().map(|it| &it.name))),
            nodes.len().to_string(),
            printable(&format!(
                "{state}{}",
                join(reason.iter().map(|it| format!(" ({})", short(it))), "")
            )),
            format!("{}/{}", sum(|it| it.cpus_in_use), sum(|it| it.cpus)),
            if kinds.is_empty() {
                "-".into()
            } else {
                format!("{held}/{} {kinds}", sum(|it| it.gpus as u64))
            },
        ]
    });
    cut(["NODES", "COUNT", "STATE", "CPUS", "GPUS"], rows, most)
}

fn start(seconds: Option<u64>) -> String {
    seconds.map_or_else(|| "unknown".into(), |it| format!("in {}", duration(it)))
}

fn why(job: &JobStatus) -> String {
    truncate_str(&printable(job.explanation.as_deref().unwrap_or_default()), 70, "…").into_owned()
}

fn jobs(waiting: &[&JobStatus]) -> String {
    let row = |job: &&JobStatus| {
        [short(&job.id), printable(&job.user), start(job.starts_in_seconds), why(job)]
    };
    columns(["WAITING", "USER", "STARTS", "BECAUSE"], waiting.iter().map(row))
}

/// Each person's first job speaks for their others.
fn jobs_by_person(waiting: &[&JobStatus], most: usize) -> String {
    let mut people = IndexMap::<_, Vec<_>>::new();
    for job in waiting {
        people.entry(&job.user).or_default().push(*job);
    }
    let rows = people.into_iter().map(|(user, jobs)| {
        let first = jobs
            .iter()
            .min_by_key(|it| it.starts_in_seconds.unwrap_or(u64::MAX))
            .unwrap_or(&jobs[0]);
        [
            count(jobs.iter().map(|it| it.tasks).sum(), "job"),
            printable(user),
            start(first.starts_in_seconds),
            why(first),
        ]
    });
    cut(["WAITING", "USER", "FIRST STARTS", "BECAUSE"], rows, most)
}

fn reservations(all: &[Reservation], most: usize) -> String {
    let row = |it: &Reservation| {
        let begins = if it.starts_in_seconds == 0 {
            "has begun".into()
        } else {
            start(Some(it.starts_in_seconds))
        };
        [
            short(&it.name),
            short(&it.nodes),
            short(&it.users),
            begins,
            start(Some(it.ends_in_seconds)),
        ]
    };
    cut(["RESERVATION", "NODES", "FOR", "BEGINS", "ENDS"], all.iter().map(row), most)
}
