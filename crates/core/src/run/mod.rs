//! The commands, from a spec to a report. They print nothing.

mod arrival;
mod backup;
mod cloud;
mod converge;
mod doctor;
mod down;
mod fleet;
mod image;
mod inspect;
mod installed;
mod interruption;
mod login;
mod logs;
mod node;
mod power;
mod reboot;
mod restore;
mod rollback;
mod rotate;
mod status;
pub mod steward;
mod test_jobs;
mod up;
mod users;
mod verify;

use std::time::SystemTime;

use serde::Serialize;

use crate::{
    model::{
        event::{Event, Log, Operator},
        finding::{Code, Finding, Policy},
        names::ClusterName,
    },
    sites::{
        provider::{Listing, Provider},
        transport::Connector,
    },
    spec::{Spec, inputs::materials::Fetcher},
};

pub use self::{
    backup::backup,
    doctor::doctor,
    down::down,
    login::login,
    logs::{LOG_SERVICES, LogQuery, log_services, logs},
    node::{drain_nodes, forget_nodes, resume_nodes},
    power::{start, stop},
    reboot::reboot_nodes,
    restore::restore,
    rotate::rotate_key,
    status::{CardStatus, NodeStatus, Queue, ShareStatus, status, watch},
    up::{plan, up, validate},
    users::{align_users, audit_users},
};
pub use crate::{
    cluster::people::{HostIds, Mismatch},
    model::{
        change::{Action, Change, Impact},
        redaction::blot_secrets,
    },
    slurm::JobStatus,
};

/// What a command works with.
#[non_exhaustive]
pub struct Context<'a> {
    pub provider: &'a dyn Provider,
    pub connector: &'a dyn Connector,
    pub operator: &'a dyn Operator,
    /// Without one, a config can't refer to a URL or to a secret in a cloud.
    pub fetcher: Option<&'a dyn Fetcher>,
    pub policy: Policy,
    /// Who is running it, for whoever else finds the cluster locked.
    pub who: String,
    pub options: Options,
    pub file: Option<ConfigFile>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The only nodes that `up` touches, besides the controller. Empty for all.
    pub limit: Vec<String>,
    /// Take over a Slurm that was set up by other means, and other clusters' nodes.
    pub adopt: bool,
    pub roll_back: bool,
    /// Cancel the jobs that would otherwise be waited for.
    pub end_jobs: bool,
}

/// Lets a cluster tell a file that is older than its own config.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    pub(crate) digest: String,
    pub(crate) modified: SystemTime,
}

impl ConfigFile {
    pub fn new(text: &str, modified: SystemTime) -> Self {
        Self { digest: crate::model::secret::digest(text), modified }
    }
}

impl<'a> Context<'a> {
    pub fn new(
        provider: &'a dyn Provider,
        connector: &'a dyn Connector,
        operator: &'a dyn Operator,
    ) -> Self {
        Self {
            provider,
            connector,
            operator,
            fetcher: None,
            policy: Policy::default(),
            who: "someone".into(),
            options: Options::default(),
            file: None,
        }
    }
}

#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
    pub findings: Vec<Finding>,
    pub changes: Vec<Change>,
    pub nodes: Vec<NodeStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Queue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub storage: Vec<ShareStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Vec<Listing>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub people: Option<Vec<Mismatch>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<Vec<JobStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<Vec<Log>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    #[default]
    Done,
    /// Something was tried and failed, or a host was left out.
    Failed,
    /// A finding stopped the command.
    Refused,
}

impl Report {
    /// The report of a command that did no more than find these.
    pub fn of(findings: Vec<Finding>, policy: &Policy) -> Self {
        let mut report = Self { findings, ..Self::default() };
        report.findings.retain(|finding| policy.keeps(finding));
        report.judge(policy, false);
        report
    }

    /// `went_on` is whether the command did its work on the hosts that had no such finding.
    fn judge(&mut self, policy: &Policy, went_on: bool) {
        let failing: Vec<_> =
            self.findings.iter().filter(|finding| policy.fails(finding)).collect();
        self.outcome = if failing.is_empty() {
            Outcome::Done
        } else if went_on || failing.iter().any(|finding| finding.code.is_failure()) {
            Outcome::Failed
        } else {
            Outcome::Refused
        };
    }
}

/// A command under way.
struct Run<'a> {
    context: &'a Context<'a>,
    spec: &'a Spec,
    report: Report,
    went_on: bool,
    /// The operator has agreed to end jobs.
    confirmed: bool,
    trail: rollback::Trail,
}

/// The command can't go on, and a finding says why.
struct Stopped;

impl<'a> Run<'a> {
    fn new(context: &'a Context<'a>, spec: &'a Spec) -> Self {
        Self {
            context,
            spec,
            report: Report::default(),
            went_on: false,
            confirmed: false,
            trail: rollback::Trail::default(),
        }
    }

    fn found(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for mut finding in findings {
            // What a host's entry has no part in, such as a failed step, does not point at it.
            let host = finding.host.as_deref().filter(|_| !finding.code.is_failure());
            finding.position = finding.position.or_else(|| self.spec.place_of_host(host?));
            if self.context.policy.keeps(&finding) && !self.report.findings.contains(&finding) {
                self.context.operator.tell(Event::Found(finding.clone()));
                self.report.findings.push(finding);
            }
        }
    }

    /// Reports `findings`, and stops if one is at the failure level.
    fn heed(&mut self, findings: Vec<Finding>) -> Result<(), Stopped> {
        let blocked = findings.iter().any(|finding| self.context.policy.fails(finding));
        self.found(findings);
        if blocked { Err(Stopped) } else { Ok(()) }
    }

    fn or_stop<T>(&mut self, result: crate::model::finding::Result<T>) -> Result<T, Stopped> {
        result.map_err(|finding| {
            self.found([finding]);
            Stopped
        })
    }

    fn working(&self, host: &str, activity: &str) {
        self.context.operator.tell(Event::Working { host: host.into(), activity: activity.into() });
    }

    async fn confirm(&mut self, consequence: &str) -> Result<(), Stopped> {
        self.or_stop(self.context.operator.confirm(consequence).await)
    }

    fn finished(&self, host: &str, succeeded: bool) {
        self.context.operator.tell(Event::Finished { host: host.into(), succeeded });
    }

    fn finish(mut self) -> Report {
        self.report.judge(&self.context.policy, self.went_on);
        self.report
    }
}

/// What `plan` says in place of a question.
fn will_ask(consequence: &str) -> Finding {
    Finding::warning(Code::ConfirmationNeeded, format!("{consequence}; `up` will ask first"))
}
