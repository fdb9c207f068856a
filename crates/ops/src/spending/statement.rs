//! A month's spending, shared out among people, jobs or groups.

use std::collections::HashMap;

use cluster_core::{model::money::Month, sites::billing::Purpose};
use serde::Serialize;

use super::{
    job_runs::{JobRun, WHOLE},
    ledger::{Ledger, Line, Period},
};
use crate::prelude::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CostGroup {
    #[default]
    User,
    /// One job, with all its runs.
    Job,
    /// The group of the nodes that the jobs ran on.
    Group,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CostKind {
    /// The parts of elastic nodes that jobs held.
    Jobs,
    /// The parts that no job held, while other jobs ran there.
    Unused,
    /// Elastic nodes with no job.
    Idle,
    /// Elastic nodes before they were ready, and the machines that images were made from.
    Boot,
    /// What has been sent to the internet, to other zones and to a lab.
    Traffic,
    /// All that is always on.
    Standing,
    /// What an admin has added with `up --assume-spent`.
    Assumed,
}

/// What one month has cost, at list prices.
#[derive(Clone, Debug, Serialize)]
pub struct Statement {
    pub month: Month,
    pub by: CostGroup,
    #[serde(serialize_with = "Money::in_report")]
    pub total: Money,
    /// The part of the total for time that the meter did not see. The true cost of that time can be lower.
    #[serde(serialize_with = "Money::in_report")]
    pub estimated: Money,
    /// The budget, if there is one and this is the present month.
    #[serde(serialize_with = "Money::in_report")]
    pub budget: Option<Money>,
    /// The day on which the oldest list price was read.
    pub prices_date: Option<String>,
    /// Those of jobs, the dearest first, and then the others.
    pub rows: Vec<CostRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CostRow {
    /// The person, job or group. For another kind than `jobs`, the kind's own name.
    pub name: String,
    pub kind: CostKind,
    /// The owner, in a row of one job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(serialize_with = "Money::in_report")]
    pub usd: Money,
}

impl CostGroup {
    /// Its name, as `--by` takes it.
    pub fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Job => "job",
            Self::Group => "group",
        }
    }
}

impl std::str::FromStr for CostGroup {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = [Self::User, Self::Job, Self::Group].into_iter().find(|it| it.word() == text);
        found.ok_or_else(|| format!("`{text}` is not one of user, job, group"))
    }
}

impl std::fmt::Display for CostKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The amounts so far, by kind, name and owner.
type Sums<'a> = HashMap<(CostKind, &'a str, Option<&'a str>), Money>;

impl Statement {
    /// `lines` are those of the month's file.
    pub(crate) fn new(ledger: &Ledger, lines: &[Line], month: Month, by: CostGroup) -> Self {
        let mut periods = Vec::from_iter(ledger.machines.iter().map(|it| &it.period));
        let mut runs = Vec::from_iter(&ledger.jobs);
        for line in lines {
            match line {
                Line::Machine(period) => periods.push(period),
                Line::Job(run) => runs.push(run),
            }
        }
        runs.sort_by_key(|it| it.start);
        let mut by_node = HashMap::<&NodeName, Vec<_>>::new();
        for run in runs {
            run.shares
                .iter()
                .for_each(|(node, share)| by_node.entry(node).or_default().push((run, *share)));
        }
        let totals = ledger.months.get(&month).cloned().unwrap_or_default();
        let mut sums = Sums::from_iter([
            ((CostKind::Boot, "", None), Money::ZERO),
            ((CostKind::Idle, "", None), Money::ZERO),
            ((CostKind::Standing, "", None), totals.standing),
            ((CostKind::Assumed, "", None), totals.assumed),
        ]);
        sums.extend(totals.traffic.map(|it| ((CostKind::Traffic, "", None), it)));
        for period in &periods {
            let runs = by_node.get(&period.node).map(Vec::as_slice).unwrap_or_default();
            // The clocks of Slurm and of the cloud are compared to the second.
            let first = runs.partition_point(|(it, _)| it.start + 1 < period.launched);
            let runs =
                &runs[first..runs.partition_point(|(it, _)| it.start < period.end).max(first)];
            share_out(period, if period.is_filler { &[] } else { runs }, month, by, &mut sums);
        }
        sums.retain(|(kind, ..), usd| {
            *usd > Money::ZERO || ![CostKind::Unused, CostKind::Assumed].contains(kind)
        });
        let row = |((kind, name, user), usd): ((CostKind, &str, Option<&str>), Money)| CostRow {
            name: if kind == CostKind::Jobs { name.into() } else { kind.to_string() },
            kind,
            user: user.map(String::from),
            usd,
        };
        let mut rows: Vec<_> = sums.into_iter().map(row).collect();
        rows.sort_by(|a, b| (a.kind, b.usd, &a.name).cmp(&(b.kind, a.usd, &b.name)));
        let estimated = periods.iter().filter(|it| it.is_estimated).map(|it| it.cost(month)).sum();
        let total = rows.iter().map(|it| it.usd).sum();
        Self { month, by, total, estimated, budget: None, prices_date: None, rows }
    }
}

/// Adds the cost of `period` to `sums`. `runs` are those that began on its machine, in that order.
fn share_out<'a>(
    period: &'a Period,
    runs: &[(&'a JobRun, u64)],
    month: Month,
    by: CostGroup,
    sums: &mut Sums<'a>,
) {
    let ready = period.ready.filter(|_| period.purpose == Purpose::Jobs && !period.is_filler);
    let ready =
        ready.into_iter().chain(runs.first().map(|(it, _)| it.start)).min().unwrap_or(period.end);
    let edges =
        runs.iter().flat_map(|(it, _)| [it.start, it.end]).chain([period.start, ready, period.end]);
    let mut edges =
        Vec::from_iter(edges.map(|at| at.clamp(period.start, period.end.max(period.start))));
    edges.sort_unstable();
    edges.dedup();
    let (mut coming, mut running) = (runs.iter().peekable(), Vec::new());
    for pair in edges.windows(2) {
        let (start, cost) = (pair[0], period.rate.cost(month, pair[0]..pair[1]));
        running.extend(std::iter::from_fn(|| coming.next_if(|(it, _)| it.start <= start)).copied());
        running.retain(|(it, _)| it.end > start);
        // Two jobs can hold most of a node each: one its memory, and one its CPUs.
        let whole = running.iter().map(|(_, share)| share).sum::<u64>().max(WHOLE);
        let mut rest = cost;
        for (run, share) in &running {
            let (name, user) = match by {
                CostGroup::User => (run.user.as_str(), None),
                CostGroup::Job => (run.id.as_str(), Some(run.user.as_str())),
                CostGroup::Group => (period.group(), None),
            };
            *sums.entry((CostKind::Jobs, name, user)).or_default() += cost.scaled(*share, whole);
            rest -= cost.scaled(*share, whole);
        }
        let kind = match (start < ready, running.is_empty()) {
            (true, _) => CostKind::Boot,
            (false, true) => CostKind::Idle,
            (false, false) => CostKind::Unused,
        };
        *sums.entry((kind, "", None)).or_default() += rest;
    }
}
