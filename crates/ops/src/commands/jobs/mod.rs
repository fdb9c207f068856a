//! Jobs one by one, as `web` shows them. Slurm is asked as the person who logged in.

pub mod change;
pub mod gpu_use;
pub mod output;

use cluster_playbook::slurm::{
    self, JobDescription, JobId, JobRecord,
    job_records::{self, DETAIL_FIELDS, HISTORY_FIELDS, QUEUE_FIELDS},
};

use crate::{
    prelude::*,
    session::{Session, context::Context, slurmctld::controller_stopped},
};

const HISTORY_DAYS: u8 = 7;
const MOST_ENDED_JOBS: u16 = 2000;
const NO_HISTORY: &str = "accounting storage is disabled";

/// The jobs in the queue. Those that have ended stay there for some minutes.
pub async fn queued_jobs(context: &Context<'_>, spec: &Spec) -> Result<Vec<JobRecord>> {
    let host = Session::new(context, spec).connect_to_slurm().await?;
    Ok(job_records::parse_queue(&ask_queue(&host, QUEUE_FIELDS, None).await?))
}

/// The jobs that ended in the last 7 days: the last 2,000 of them.
pub async fn ended_jobs(context: &Context<'_>, spec: &Spec) -> Result<Vec<JobRecord>> {
    let host = Session::new(context, spec).connect_to_slurm().await?;
    let limits = [HISTORY_DAYS.to_string(), MOST_ENDED_JOBS.to_string()];
    let script = Script::of(calls::job_records::list_ended(HISTORY_FIELDS, &limits[0], &limits[1]));
    let answer = ask(&host, script).await?;
    require_history(answer.stderr()).map_err(|finding| finding.on(&host.label))?;
    Ok(job_records::parse_history(&answer))
}

/// One job, from the queue or else from the history.
pub async fn job(context: &Context<'_>, spec: &Spec, id: &JobId) -> Result<JobDescription> {
    find(&Session::new(context, spec).connect_to_slurm().await?, id).await
}

/// Fails if sacct has, by what it printed. `sacct-failed` follows its own words.
pub(super) fn require_history(complaints: &str) -> Result<()> {
    if complaints.contains(NO_HISTORY) {
        let finding = Finding::error(Code::NoHistory, "this cluster keeps no history of jobs");
        return Err(finding.remedy(
            "ask an admin to add `accounting: {}` to the config, and to run `cluster up`",
        ));
    }
    let Some(log) = complaints.trim_end().strip_suffix("sacct-failed") else { return Ok(()) };
    Err(Finding::error(Code::StepFailed, "`sacct` failed")
        .log(log)
        .remedy("an admin can find the cause with `cluster doctor`"))
}

async fn ask(host: &Remote, script: Script) -> Result<Answer> {
    host.query_as(Privilege::LoginUser, "asking Slurm for its jobs", script).await
}

async fn ask_queue(host: &Remote, fields: &str, job: Option<&str>) -> Result<Answer> {
    let script = Script::of(calls::slurm::require_controller()).call(calls::slurm::show_time());
    let answer = ask(
        host,
        script
            .call(calls::scheduling::show_obstacles())
            .call(calls::job_records::list_queue(fields, job)),
    )
    .await?;
    if answer.section("now").is_some() { Ok(answer) } else { Err(controller_stopped(host)) }
}

async fn find(host: &Remote, id: &JobId) -> Result<JobDescription> {
    if let Some(job) = find_in_queue(host, id).await? {
        return Ok(job);
    }
    find_in_history(host, id).await?.ok_or_else(|| {
        Finding::error(Code::Usage, format!("Slurm shows you no job {id}"))
            .remedy("without `accounting`, Slurm forgets a job five minutes after the job ends")
    })
}

async fn find_in_queue(host: &Remote, id: &JobId) -> Result<Option<JobDescription>> {
    let answer =
        ask_queue(host, &format!("{QUEUE_FIELDS} {DETAIL_FIELDS}"), Some(id.for_question()))
            .await?;
    let jobs = job_records::parse_descriptions(&answer).into_iter();
    Ok(jobs.filter(|it| it.record.likeness(id).is_some()).max_by_key(|it| it.record.likeness(id)))
}

async fn find_in_history(host: &Remote, id: &JobId) -> Result<Option<JobDescription>> {
    let ask = async |fields: &str| {
        ask(
            host,
            Script::of(calls::job_records::list_history(fields, ["--jobs", id.for_question()])),
        )
        .await
    };
    let jobs = job_records::parse_history(&ask(HISTORY_FIELDS).await?).into_iter();
    let Some(record) = jobs.filter(|it| it.likeness(id).is_some()).max_by_key(|it| it.likeness(id))
    else {
        return Ok(None);
    };
    let mut job = JobDescription::of(record);
    let number = job.record.number;
    let text = async |field: &str| {
        Ok::<_, Finding>(job_records::parse_history_text(
            &ask(&format!("JobIDRaw,{field}")).await?,
            number,
        ))
    };
    (job.directory, job.command) = (text("WorkDir").await?, text("SubmitLine").await?);
    job.script_node = slurm::expand_nodes(&job.record.nodes).next();
    // Slurm keeps these two from 24.05 on.
    job.set_output(text("StdOut").await?, text("StdErr").await?);
    Ok(Some(job))
}
