//! Each command's result as text.

use std::path::Path;

use cluster_core::{
    model::{
        finding::{Code, Finding, Level},
        names::join,
    },
    spec::{Backend, GATEWAY_NAME, Spec},
};
use cluster_ops::{
    commands::{
        config::Stored,
        cost::Cost,
        exec::Results,
        logs::Logs,
        plan::Offer,
        status::Status,
        usage::{DiskUsage, Usage, UsageGroup},
        users::Audit,
    },
    session::report::{NodeStatus, Outcome, Report},
};

use super::{
    changes, cost, exec, status,
    tables::{self, amount, count, lines, table},
    usage,
};
use crate::args::Global;

pub(crate) use super::tables::clusters;

const ALIGNED: &str = "No ids differ between the hosts.\n";

/// The text around a report's losses, which are always shown.
pub(crate) struct Summary {
    before: String,
    is_plan: bool,
    after: String,
}

impl From<String> for Summary {
    fn from(after: String) -> Self {
        Self { before: String::new(), is_plan: false, after }
    }
}

impl Summary {
    pub(super) fn render<T>(self, report: &Report<T>) -> String {
        let heading = match report.outcome {
            _ if self.is_plan => "What `up` takes away",
            Outcome::Done => "What this run took away",
            Outcome::Refused => "What this run would have taken away",
            Outcome::Failed => "What this run may have taken away",
        };
        let losses =
            when(!report.losses.is_empty(), &(tables::losses(heading, &report.losses) + "\n"));
        self.before + &losses + &self.after
    }
}

fn when(condition: bool, text: &str) -> String {
    if condition { text.into() } else { String::new() }
}

fn name(report: &Report) -> String {
    join(&report.cluster, "")
}

fn unfinished(report: &Report) -> String {
    format!("Stopped after making {}.\n", amount(&report.changes))
}

pub(crate) fn nothing(_: &Report) -> String {
    String::new()
}

pub(crate) fn wrote(path: &Path, caution: &str) -> String {
    format!("Wrote {}. {caution}\n", path.display())
}

pub(crate) fn init(global: &Global) -> String {
    let config = global.config.iter().map(|path| {
        format!(" -c {}", shlex::try_quote(&path.to_string_lossy()).unwrap_or_default())
    });
    let path = global.config_path();
    let (path, config) = (path.display(), config.collect::<String>());
    format!("Wrote {path}. Edit it, then run:\n  cluster plan{config}\n  cluster up{config}\n")
}

pub(crate) fn validate(report: &Report, spec: &Spec) -> String {
    let cloud = spec.aws.as_ref().filter(|_| !spec.is_hybrid());
    let hosts = count(cloud.map_or(spec.ssh.hosts.len(), |aws| aws.nodes().len()), "host");
    when(report.is_done(), &format!("The config is valid: `{}`, with {hosts}.\n", spec.name))
}

pub(crate) fn plan(report: &Report<Option<Offer>>, is_verbose: bool) -> Summary {
    let (all, forecast) = (&report.changes, cost::forecast_of(report));
    if all.is_empty() {
        return Summary {
            before: forecast,
            is_plan: true,
            after: when(report.is_done(), "No changes.\n"),
        };
    }
    let mut after = format!("`up` would make {}. {}\n", amount(all), changes::impact(all));
    if let Some(Offer { config }) = &report.result {
        after += "\nThis config keeps as much as possible of the existing Slurm setup:\n\n";
        after += &lines(config);
    }
    Summary {
        before: format!("{}\n{forecast}", changes::render(all, is_verbose)),
        is_plan: true,
        after,
    }
}

pub(crate) fn up(report: &Report, global: &Global) -> Summary {
    let state = match report.is_done() {
        true => "is up",
        false => "is up only in part: fix the errors above, and run the command again",
    };
    let (name, changed) = (name(report), amount(&report.changes));
    let after = match report.nodes.as_slice() {
        [] => unfinished(report),
        nodes => format!(
            "{}\nCluster `{name}` {state}. Made {changed}.\n{}",
            table(nodes),
            next_steps(report, global)
        ),
    };
    Summary { before: cost::forecast_of(report), ..after.into() }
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

pub(crate) fn down(report: &Report, backend: Backend) -> String {
    let rest = when(backend != Backend::Aws, "; packages and accounts stay");
    match report.changes.as_slice() {
        _ if !report.is_done() => unfinished(report),
        [] => "There is nothing to remove.\n".into(),
        changes => format!("Cluster `{}` is down. Made {}{rest}.\n", name(report), amount(changes)),
    }
}

pub(crate) fn stop(report: &Report) -> String {
    match report.changes.as_slice() {
        _ if !report.is_done() => unfinished(report),
        [] => "Nothing is running.\n".into(),
        all if all.iter().any(|it| it.target == GATEWAY_NAME) => {
            format!("The cloud of `{}` is stopped.\n", name(report))
        }
        _ => format!("Cluster `{}` is stopped.\n", name(report)),
    }
}

pub(crate) fn status(report: &Report<Status>, all: bool) -> String {
    if report.nodes.is_empty() { String::new() } else { status::render(report, all) }
}

pub(crate) fn doctor(report: &Report) -> String {
    // Such a note tells what the config or the kind of host rules out.
    let is_note = |it: &Finding| {
        [Code::GuardNotInForce, Code::NotProtected].contains(&it.code) && it.level == Level::Info
    };
    when(report.is_done() && report.findings.iter().all(is_note), "Nothing is wrong.\n")
}

pub(crate) fn usage(report: &Report<Option<Usage>>, by: UsageGroup, is_csv: bool) -> String {
    match &report.result {
        Some(Usage { rows, .. }) if is_csv => usage::csv(by, rows),
        Some(Usage { period, rows }) => usage::table(period, by, rows),
        None => String::new(),
    }
}

pub(crate) fn disk_usage(report: &Report<Option<DiskUsage>>, is_csv: bool) -> String {
    let show = if is_csv { usage::disk_csv } else { usage::disk_table };
    report.result.iter().map(|it| show(&it.disk)).collect()
}

pub(crate) fn cost(report: &Report<Option<Cost>>) -> String {
    report.result.iter().map(|it| cost::statement(&it.cost)).collect()
}

/// `file` is where `--into` has put it.
pub(crate) fn config(report: &Report<Option<Stored>>, file: Option<&Path>) -> String {
    match (&report.result, file.filter(|_| report.is_done())) {
        (_, Some(file)) => wrote(file, "Keep it under version control."),
        (Some(Stored::Revisions(all)), _) => tables::revisions(all),
        (Some(Stored::Config(text)), _) => lines(text),
        (None, _) => String::new(),
    }
}

pub(crate) fn logs(report: &Report<Option<Logs>>) -> String {
    tables::logs(report.result.as_ref().map_or(&[], |it| &it.logs))
}

pub(crate) fn exec(report: &Report<Option<Results>>) -> String {
    exec::render(report.result.as_ref().map_or(&[], |it| &it.results))
}

pub(crate) fn shells_ended(report: &Report) -> String {
    when(
        report.is_done() && report.changes.is_empty(),
        "You have no job that `cluster shell` started.\n",
    )
}

pub(crate) fn nodes(report: &Report) -> String {
    match report.nodes.as_slice() {
        [] => when(report.is_done(), &format!("Made {}.\n", amount(&report.changes))),
        nodes => table(nodes),
    }
}

pub(crate) fn upgrade(report: &Report) -> String {
    let (changed, is_whole) =
        (amount(&report.changes), report.findings.iter().all(|it| it.code != Code::LeftOut));
    let ending = match (report.is_done(), is_whole) {
        (true, true) => format!("These nodes are up to date. Made {changed}.\n"),
        (true, false) => format!("Made {changed}, and left out what is named above.\n"),
        (false, _) => unfinished(report),
    };
    let changes =
        when(!report.changes.is_empty(), &(changes::render(&report.changes, false) + "\n"));
    changes + &when(!report.nodes.is_empty(), &(table(&report.nodes) + "\n")) + &ending
}

pub(crate) fn audit(report: &Report<Option<Audit>>) -> String {
    match report.result.as_ref().filter(|it| !it.people.is_empty()) {
        Some(Audit { people }) => tables::mismatches(people),
        None => when(report.is_done(), ALIGNED),
    }
}

pub(crate) fn align(report: &Report, is_dry_run: bool) -> String {
    let changed = amount(&report.changes);
    let ending = match is_dry_run {
        _ if report.changes.is_empty() => return when(report.is_done(), ALIGNED),
        true => format!("`users align` would make {changed}."),
        false => format!("Made {changed}. Run `cluster up`, so that Slurm learns the new ids."),
    };
    format!("{}\n{ending}\n", changes::render(&report.changes, false))
}

pub(crate) fn rotate_key(report: &Report) -> String {
    match report.findings.iter().any(|it| it.code == Code::LeftOut) {
        true => "Only the nodes that answered have the new munge key.\n".into(),
        false => when(report.is_done(), "Every node has the new munge key.\n"),
    }
}

pub(crate) fn backup(report: &Report, path: &Path, is_encrypted: bool) -> String {
    let caution = match is_encrypted {
        true => "It is encrypted. If you lose the private keys, you can't open it.",
        false => "It holds the munge key, so guard it as you would root's password.",
    };
    when(report.is_done(), &wrote(path, caution))
}

pub(crate) fn checked_backup(report: &Report) -> String {
    when(report.is_done(), "The backup opens and is whole. Nothing was changed.\n")
}
