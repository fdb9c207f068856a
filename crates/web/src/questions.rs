//! What the page can ask, and which command answers it.

use std::time::Duration;

use axum::http::StatusCode;
use cluster_core::{
    model::{money::Month, names::NodeName},
    spec::Spec,
};
use cluster_ops::{
    commands::{
        self,
        config::ConfigQuery,
        cost::CostQuery,
        jobs::output::JobStream,
        usage::{UsageGroup, UsageQuery},
    },
    session::{context::Context, logs::LogQuery, report::Outcome},
    spending::statement::CostGroup,
};
use cluster_playbook::slurm::JobId;

use crate::{Launcher, reply::Reply};

const LOG_LINES: u32 = 200;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Question {
    Status,
    QueuedJobs,
    EndedJobs,
    Job(JobId),
    GpuUse(JobId),
    Output(JobId, JobStream),
    /// For so many days up to now.
    Usage(UsageGroup, u16),
    DiskUsage,
    /// `None` for the present month.
    Cost(CostGroup, Option<Month>),
    /// Of one node and one service.
    Log(NodeName, &'static str),
    Doctor,
    Revisions,
    /// `None` for the present revision.
    Config(Option<u64>),
    /// `None` for the list.
    Runs(Option<String>),
}

impl Question {
    /// The shortest time between two answers.
    pub(crate) fn interval(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Output(..) => 2,
            Self::Status | Self::QueuedJobs | Self::Job(_) => 3,
            Self::Log(..) | Self::Runs(_) => 5,
            Self::GpuUse(_) | Self::DiskUsage => 15,
            Self::EndedJobs | Self::Revisions | Self::Config(_) | Self::Cost(..) => 30,
            Self::Usage(..) => 60,
            Self::Doctor => 600,
        })
    }

    /// Only root on the hosts can answer it.
    pub(crate) fn is_for_admins(&self) -> bool {
        matches!(
            self,
            Self::Cost(..) | Self::Log(..) | Self::Doctor | Self::Revisions | Self::Config(_)
        )
    }

    /// A change to a job or a node can make its answer wrong.
    pub(crate) fn follows_changes(&self) -> bool {
        matches!(self, Self::Status | Self::QueuedJobs | Self::Job(_) | Self::Runs(None))
    }

    pub(crate) async fn ask(
        &self,
        context: &Context<'_>,
        spec: &Spec,
        launcher: &dyn Launcher,
    ) -> Reply {
        match self {
            Self::Status => Reply::of_report(&commands::status::status(context, spec).await),
            Self::QueuedJobs => Reply::of(commands::jobs::queued_jobs(context, spec).await),
            Self::EndedJobs => Reply::of(commands::jobs::ended_jobs(context, spec).await),
            Self::Job(id) => Reply::of(commands::jobs::job(context, spec, id).await),
            Self::GpuUse(id) => {
                Reply::of(commands::jobs::gpu_use::job_gpu_use(context, spec, id).await)
            }
            Self::Output(id, stream) => {
                Reply::of(commands::jobs::output::job_output(context, spec, id, *stream).await)
            }
            Self::Usage(by, days) => {
                let query =
                    UsageQuery { by: *by, since: format!("{days}d").parse().ok(), until: None };
                Reply::of_report(&commands::usage::usage(context, spec, &query).await)
            }
            Self::DiskUsage => Reply::of_report(&commands::usage::disk_usage(context, spec).await),
            Self::Cost(by, month) => {
                let query = CostQuery { by: *by, month: *month };
                Reply::of_report(&commands::cost::cost(context, spec, &query).await)
            }
            Self::Log(node, service) => {
                let (nodes, services) = (vec![node.to_string()], vec![(*service).into()]);
                let query = LogQuery { nodes, services, lines: LOG_LINES, follow: false };
                Reply::of_report(&commands::logs::logs(context, spec, &query).await)
            }
            Self::Doctor => match commands::doctor::doctor(context, spec).await {
                // The faults that it found are its answer.
                report if report.outcome == Outcome::Refused => Reply::new(StatusCode::OK, &report),
                report => Reply::of_report(&report),
            },
            Self::Revisions | Self::Config(_) => {
                let mut query = ConfigQuery::default();
                match self {
                    Self::Config(revision) => query.revision = *revision,
                    _ => query.list = true,
                }
                // The page may be on a wall.
                query.hides_secrets = true;
                Reply::of_report(&commands::config::config(context, spec, &query).await)
            }
            Self::Runs(run) => Reply::of(launcher.runs(run.as_deref())),
        }
    }
}
