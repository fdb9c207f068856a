//! A command's result as text.

use std::path::PathBuf;

use cluster_core::{
    model::{change::Change, event::Log, finding::Code, hostlist, loss::Loss, names::join},
    sites::provider::Listing,
    spec::{Backend, Role, Spec},
};
use cluster_ops::session::{
    report::{NodeStatus, Outcome, Report, RevisionStatus, ShareStatus},
    results::UsageGroup,
};
use cluster_playbook::cluster::people::Mismatch;
use comfy_table::{Table, presets::NOTHING};
use console::style;

use super::{changes, cost, exec, printable, status, usage};
use crate::args::Global;

const ALIGNED: &str = "No ids differ between the hosts.\n";

pub(crate) enum Summary<'a> {
    Nothing,
    /// For a program, so it is printed as it is.
    Text(String),
    Init(&'a Global),
    Valid(&'a Spec),
    Plan {
        verbose: bool,
    },
    Up(&'a Global),
    Status {
        all: bool,
    },
    Exec,
    Usage {
        by: UsageGroup,
        csv: bool,
    },
    Cost,
    ShellsEnded,
    Down(Backend),
    Stop,
    List,
    Audit,
    Align {
        dry_run: bool,
    },
    Config,
    Doctor,
    Logs,
    Nodes,
    Upgrade,
    Rotated,
    /// With a word of caution.
    Wrote(PathBuf, &'static str),
}

pub(super) fn render(report: &Report, summary: Summary) -> String {
    let heading = match (&summary, report.outcome) {
        (Summary::Plan { .. }, _) => "What `up` takes away",
        (_, Outcome::Done) => "What this run took away",
        (_, Outcome::Refused) => "What this run would have taken away",
        _ => "What this run may have taken away",
    };
    let losses = match report.losses.as_slice() {
        [] => String::new(),
        all => format!("{}\n", losses(heading, all)),
    };
    match summary {
        Summary::Plan { verbose } if !report.changes.is_empty() => format!(
            "{}\n{}{losses}`up` would make {}. {}\n{}",
            changes::render(&report.changes, verbose),
            cost::render(report),
            amount(&report.changes),
            changes::impact(&report.changes),
            join(
                report.config.iter().map(|it| format!(
                    "\nThis config keeps as much as possible of the existing Slurm setup:\n\n{}",
                    lines(it)
                )),
                ""
            )
        ),
        Summary::Plan { .. } | Summary::Up(_) | Summary::Cost => {
            cost::render(report) + &losses + &result(report, summary)
        }
        other => losses + &result(report, other),
    }
}

/// The one form in which losses are shown.
pub(super) fn losses(heading: &str, losses: &[Loss]) -> String {
    let line = |loss: &Loss| {
        format!(
            "  {} {}\n",
            style(format!("{:9}", loss.kind.to_string())).red(),
            printable(&loss.message)
        )
    };
    format!("{heading}:\n{}", join(losses.iter().map(line), ""))
}

fn lines(text: &str) -> String {
    join(text.lines().map(|line| printable(line) + "\n"), "")
}

fn revisions(all: &[RevisionStatus]) -> String {
    let known = |text: &Option<String>| printable(text.as_deref().unwrap_or("unknown"));
    let row = |it: &RevisionStatus| {
        [it.number.to_string(), known(&it.at), known(&it.by), printable(&it.changed.join(", "))]
    };
    columns(["REVISION", "APPLIED", "BY", "CHANGED"], all.iter().map(row))
}

fn result(report: &Report, summary: Summary) -> String {
    let done = report.outcome == Outcome::Done;
    let name = report.cluster.as_ref().map(ToString::to_string).unwrap_or_default();
    let changed = amount(&report.changes);
    match summary {
        Summary::Text(text) => text,
        Summary::Init(global) => {
            let config = global.config.iter().map(|path| {
                format!(" -c {}", shlex::try_quote(&path.to_string_lossy()).unwrap_or_default())
            });
            let path = global.config_path();
            let (path, config) = (path.display(), config.collect::<String>());
            format!(
                "Wrote {path}. Edit it, then run:\n  cluster plan{config}\n  cluster up{config}\n"
            )
        }
        Summary::Valid(spec) => format!(
            "The config is valid: `{}`, with {}.\n",
            spec.name,
            count(
                spec.aws
                    .as_ref()
                    .filter(|_| !spec.is_hybrid())
                    .map_or(spec.ssh.hosts.len(), |aws| aws.nodes().len()),
                "host"
            )
        ),
        Summary::Config => match &report.revisions {
            Some(all) => revisions(all),
            None => lines(report.config.as_deref().unwrap_or_default()),
        },
        Summary::Plan { .. } if done => "No changes.\n".into(),
        Summary::Up(global) if !report.nodes.is_empty() => {
            let state = if done {
                "is up"
            } else {
                "is up only in part: fix the errors above, and run the command again"
            };
            format!(
                "{}\nCluster `{name}` {state}. Made {changed}.\n{}",
                table(&report.nodes),
                next_steps(report, global)
            )
        }
        Summary::Status { all } if !report.nodes.is_empty() => status::render(report, all),
        Summary::Exec => exec::render(report.results.as_deref().unwrap_or_default()),
        Summary::Usage { by, csv } => match report.period.as_ref().zip(report.usage.as_ref()) {
            Some((_, rows)) if csv => usage::csv(by, rows),
            Some((period, rows)) => usage::table(period, by, rows),
            None => String::new(),
        },
        Summary::ShellsEnded if done && report.changes.is_empty() => {
            "You have no job that `cluster shell` started.\n".into()
        }
        Summary::Down(_) if done && report.changes.is_empty() => {
            "There is nothing to remove.\n".into()
        }
        Summary::Down(Backend::Aws) if done => {
            format!("Cluster `{name}` is down. Made {changed}.\n")
        }
        Summary::Stop if done && report.changes.is_empty() => "Nothing is running.\n".into(),
        Summary::Stop
            if done
                && report
                    .changes
                    .iter()
                    .any(|it| it.target == cluster_core::spec::GATEWAY_NAME) =>
        {
            format!("The cloud of `{name}` is stopped.\n")
        }
        Summary::Stop if done => format!("Cluster `{name}` is stopped.\n"),
        Summary::Audit => match report.people.as_deref().unwrap_or_default() {
            [] if done => ALIGNED.into(),
            [] => String::new(),
            people => mismatches(people),
        },
        Summary::Align { .. } if report.changes.is_empty() => {
            if done {
                ALIGNED.into()
            } else {
                String::new()
            }
        }
        Summary::Align { dry_run } => {
            let ending = match dry_run {
                true => format!("`users align` would make {changed}."),
                false => {
                    format!("Made {changed}. Run `cluster up`, so that Slurm learns the new ids.")
                }
            };
            format!("{}\n{ending}\n", changes::render(&report.changes, false))
        }
        Summary::List => clusters(report.clusters.as_deref().unwrap_or_default()),
        Summary::Down(_) if done => {
            format!("Cluster `{name}` is down. Made {changed}; packages and accounts stay.\n")
        }
        Summary::Up(_) | Summary::Down(_) | Summary::Stop => {
            format!("Stopped after making {changed}.\n")
        }
        Summary::Doctor if done && report.findings.is_empty() => "Nothing is wrong.\n".into(),
        Summary::Logs => logs(report.logs.as_deref().unwrap_or_default()),
        Summary::Upgrade => {
            let is_whole = report.findings.iter().all(|it| it.code != Code::LeftOut);
            let ending = match (done, is_whole) {
                (true, true) => format!("These nodes are up to date. Made {changed}."),
                (true, false) => format!("Made {changed}, and left out what is named above."),
                (false, _) => format!("Stopped after making {changed}."),
            };
            let nodes =
                if report.nodes.is_empty() { String::new() } else { table(&report.nodes) + "\n" };
            let changes = if report.changes.is_empty() {
                String::new()
            } else {
                changes::render(&report.changes, false) + "\n"
            };
            format!("{changes}{nodes}{ending}\n")
        }
        Summary::Nodes if !report.nodes.is_empty() => table(&report.nodes),
        Summary::Nodes if done => format!("Made {changed}.\n"),
        Summary::Rotated if report.findings.iter().any(|it| it.code == Code::LeftOut) => {
            "Only the nodes that answered have the new munge key.\n".into()
        }
        Summary::Rotated if done => "Every node has the new munge key.\n".into(),
        Summary::Wrote(path, caution) => format!("Wrote {}. {caution}\n", path.display()),
        Summary::Nothing
        | Summary::Plan { .. }
        | Summary::Status { .. }
        | Summary::Cost
        | Summary::ShellsEnded
        | Summary::Doctor
        | Summary::Nodes
        | Summary::Rotated => String::new(),
    }
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn amount(changes: &[Change]) -> String {
    match changes.len() {
        0 => "no changes".into(),
        number => count(number, "change"),
    }
}

fn logs(logs: &[Log]) -> String {
    let log = |Log { node, service, text, .. }: &Log| {
        let heading = style(printable(&format!("==> {node}: {service} <=="))).bold();
        format!("{heading}\n{}\n", join(text.lines().map(printable), "\n"))
    };
    join(logs.iter().map(log), "\n")
}

pub(super) fn table(nodes: &[NodeStatus]) -> String {
    let has_public = nodes.iter().any(|node| node.public_address.is_some());
    let header = [
        "NODE",
        "ROLES",
        "STATE",
        "CPUS",
        "MEMORY",
        "GPUS",
        if has_public { "ADDRESS" } else { "" },
    ];
    let row = |node: &NodeStatus| {
        let if_any = |text: String| {
            if node.roles.contains(&Role::Compute) && node.cpus > 0 && !text.is_empty() {
                text
            } else {
                "-".into()
            }
        };
        let in_use =
            if node.cpus_in_use > 0 { format!("{}/", node.cpus_in_use) } else { String::new() };
        let reason = node.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        [
            node.name.to_string(),
            join(&node.roles, ","),
            printable(&format!("{}{reason}", node.state)),
            if_any(format!("{in_use}{}", node.cpus)),
            if_any(gib(node.memory_mib)),
            if_any(join(
                node.gpu_types.iter().map(|(kind, number)| format!("{kind}:{number}")),
                ",",
            )),
            join(node.public_address, ""),
        ]
    };
    columns(header, nodes.iter().map(row))
}

pub(super) fn gib(mib: u64) -> String {
    format!("{:.1} GiB", mib as f64 / 1024.0)
}

pub(super) fn storage(shares: &[ShareStatus], most: usize) -> String {
    let row = |share: &ShareStatus| {
        let amount = |mib: Option<u64>| mib.map_or_else(|| "-".into(), gib);
        let state = if share.available { "mounted" } else { "unavailable" };
        [
            share.path.to_string(),
            share.kind.into(),
            state.into(),
            amount(share.used_mib),
            amount(share.size_mib),
        ]
    };
    status::cut(["SHARE", "KIND", "STATE", "USED", "SIZE"], shares.iter().map(row), most)
}

fn mismatches(people: &[Mismatch]) -> String {
    let rows = people.iter().flat_map(|person| {
        let mut hosts = std::collections::BTreeMap::<_, Vec<_>>::new();
        for found in &person.hosts {
            hosts.entry((found.uid, found.gid)).or_default().push(&found.host);
        }
        hosts.into_iter().map(|((uid, gid), hosts)| {
            let has = join([uid].into_iter().chain(gid), ":");
            [
                person.name.to_string(),
                hostlist::fold(hosts),
                has,
                format!("{}:{}", person.uid, person.gid),
            ]
        })
    });
    columns(["PERSON", "HOSTS", "HAS", "SHOULD HAVE"], rows)
}

fn clusters(clusters: &[Listing]) -> String {
    let row = |cluster: &Listing| {
        let Listing { name, state, instances, address, billed, .. } = cluster;
        [
            name.to_string(),
            (*state).into(),
            instances.to_string(),
            join(address, ""),
            printable(&billed.join("; ")),
        ]
    };
    match clusters {
        [] => "There are no clusters in this region.\n".into(),
        _ => columns(["NAME", "STATE", "INSTANCES", "ADDRESS", "BILLED"], clusters.iter().map(row)),
    }
}

pub(super) fn columns<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

fn next_steps(report: &Report, global: &Global) -> String {
    let usable = |node: &&NodeStatus| ["idle", "mixed", "allocated"].contains(&node.state.as_str());
    let Some(node) = report.nodes.iter().filter(usable).rev().max_by_key(|node| node.gpus > 0)
    else {
        return String::new();
    };
    let partitions: std::collections::HashSet<_> =
        report.nodes.iter().flat_map(|node| &node.partitions).collect();
    let partition =
        node.partitions.first().filter(|_| partitions.len() > 1).map(|name| format!(" -p {name}"));
    let job = if node.gpus > 0 { "--gres=gpu:1 nvidia-smi -L" } else { "hostname" };
    format!(
        "\nTry:\n  {} -- srun{} {job}\n",
        global.next_command("ssh"),
        partition.unwrap_or_default()
    )
}
