//! `usage`. It needs only a host with Slurm's commands, and no sudo.

mod disk;
mod result;

use cluster_core::model::{
    finding::bad_answer,
    moment::{Instant, Moment},
};

use super::jobs::require_history;
use crate::{
    prelude::*,
    session::{Session, context::Context, report::Report},
};

pub use cluster_playbook::features::disk_use::report::DiskUse;

pub use self::{
    disk::{DiskUsage, disk_usage},
    result::{Period, Usage, UsageGroup, UsageRow},
};

const USUAL_DAYS: i64 = 30;

#[derive(Clone, Debug, Default)]
pub struct UsageQuery {
    /// The period begins as this does. `None` for 30 days before its end.
    pub since: Option<Moment>,
    /// The period ends as this does, so a day is included. `None` for now.
    pub until: Option<Moment>,
    pub by: UsageGroup,
}

/// Reports the GPU and CPU hours that jobs have had in a period, running ones too.
pub async fn usage(
    context: &Context<'_>,
    spec: &Spec,
    query: &UsageQuery,
) -> Report<Option<Usage>> {
    Session::run(context, spec, async |session| {
        Ok(Some(sum(&session.connect_to_slurm().await?, query).await?))
    })
    .await
}

async fn sum(host: &Remote, query: &UsageQuery) -> Result<Usage> {
    let ask =
        async |script| host.query_as(Privilege::LoginUser, "reading the history", script).await;
    let answer = ask(Script::of(calls::usage::show_today())).await?;
    let today =
        answer.text("today").parse().map_err(|_| bad_answer("date", answer.text("today")))?;
    let bounds = |it: &Option<Moment>| {
        it.as_ref()
            .map(|it| it.bounds(today))
            .transpose()
            .map_err(|why| Finding::error(Code::Usage, why))
    };
    let until = bounds(&query.until)?.map_or(Instant::SecondsAgo(0), |it| it.end);
    let since = bounds(&query.since)?.map_or(until.days_before(USUAL_DAYS), |it| it.start);
    let answer = ask(Script::of(calls::usage::sum_usage(since, until, query.by.word()))).await?;
    parse(&answer, query.by)
        .map_err(|it| if it.code == Code::Usage { it } else { it.on(&host.label) })
}

fn parse(answer: &Answer, by: UsageGroup) -> Result<Usage> {
    let period = answer.text("period");
    let (since, until) = period.split_once('\n').ok_or_else(|| bad_answer("period", period))?;
    if answer.section("empty").is_some() {
        return Err(Finding::error(
            Code::Usage,
            format!("the period would begin at {since}, and end at {until}"),
        )
        .remedy("`--since` must be in the past, and before `--until`"));
    }
    let lines = answer.text("sums").lines();
    let complaints = join(lines.clone().filter_map(|line| line.strip_prefix('!')), "\n");
    require_history(&complaints)?;
    let row = |line: &str| {
        let [name, gpu, cpu, jobs] = Vec::from_iter(line.split('|')).try_into().ok()?;
        let hours = |seconds: &str| Some(seconds.parse::<f64>().ok()? / 3600.0);
        Some(UsageRow {
            by,
            name: name.into(),
            gpu_hours: hours(gpu)?,
            cpu_hours: hours(cpu)?,
            jobs: jobs.parse().ok()?,
        })
    };
    let rows = lines
        .filter(|line| !line.starts_with('!'))
        .map(|line| row(line).ok_or_else(|| bad_answer("sum of the history", line)));
    let mut rows = rows.collect::<Result<Vec<_>>>()?;
    rows.sort_by(|a, b| {
        b.gpu_hours
            .total_cmp(&a.gpu_hours)
            .then(b.cpu_hours.total_cmp(&a.cpu_hours))
            .then(a.name.cmp(&b.name))
    });
    if by == UsageGroup::Day {
        rows.sort_by(|a, b| a.name.cmp(&b.name));
    }
    Ok(Usage { period: Period { since: since.into(), until: until.into() }, rows })
}
