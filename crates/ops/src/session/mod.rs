//! An opened cluster: who answered, the lock, the wait that spares jobs, and the report.

pub(crate) mod batches;
pub(crate) mod bystanders;
pub(crate) mod claims;
pub(crate) mod cloud;
pub mod context;
pub(crate) mod disruption;
pub(crate) mod first_login;
pub(crate) mod gate;
pub(crate) mod health;
pub(crate) mod homes;
pub(crate) mod hosts;
pub(crate) mod installed;
pub(crate) mod link;
pub(crate) mod lock;
pub mod logs;
pub(crate) mod own_cloud;
pub(crate) mod people;
pub(crate) mod prices;
pub(crate) mod reboot;
pub mod report;
pub(crate) mod routes;
pub(crate) mod slurmctld;
pub(crate) mod spending;
pub(crate) mod successor;

use std::sync::Arc;

use cluster_core::{
    model::event::Event,
    sites::{scope::Scope, topology::Topology},
    spec::Login,
};
use cluster_host::remote::LockWatch;

use self::{context::Context, lock::Lock, report::Report, routes::Routes};
use crate::prelude::*;

/// A command under way.
pub(crate) struct Session<'a> {
    pub(crate) context: &'a Context<'a>,
    pub(crate) spec: &'a Spec,
    pub(crate) sites: Topology<'a>,
    pub(crate) scope: Scope,
    pub(crate) report: Report,
    /// Jobs that are in the way are cancelled, and not waited for.
    pub(crate) ends_jobs: bool,
    /// A host has left the cluster, and could not be cleaned.
    pub(crate) has_unclean_host: bool,
    has_begun: bool,
    /// A finding forbids the change, and the gate is to say so once it has listed the losses.
    has_objection: bool,
    /// The operator has agreed to end jobs.
    pub(crate) may_end_jobs: bool,
    pub(crate) routes: Arc<Routes>,
    lock: Option<Lock>,
    lock_watch: LockWatch,
}

/// Why a command can't go on.
pub(crate) enum Stop {
    /// It has yet to be reported.
    Error(Finding),
    /// The report says why.
    Reported,
}

impl From<Finding> for Stop {
    fn from(finding: Finding) -> Self {
        Self::Error(finding)
    }
}

/// A value, unless the command has been stopped.
pub(crate) type OrStop<T = ()> = Result<T, Stop>;

impl<'a> Session<'a> {
    pub(crate) fn new(context: &'a Context<'a>, spec: &'a Spec) -> Self {
        Self {
            context,
            spec,
            sites: context.topology(),
            report: Report::default(),
            scope: Scope::default(),
            ends_jobs: false,
            has_unclean_host: false,
            has_objection: false,
            has_begun: false,
            may_end_jobs: false,
            routes: Arc::default(),
            lock: None,
            lock_watch: LockWatch::default(),
        }
    }

    /// A session for a part of this one's work that runs beside others. It has no lock.
    pub(crate) fn fork(&self) -> Self {
        let report = Report { losses: self.report.losses.clone(), ..Report::default() };
        let (routes, ends_jobs) = (self.routes.clone(), self.ends_jobs);
        Self { report, routes, ends_jobs, ..Self::new(self.context, self.spec) }
    }

    /// Runs `command`, releases the lock if it took that, and returns its report.
    pub(crate) async fn run<T: Default>(
        context: &'a Context<'a>,
        spec: &'a Spec,
        command: impl AsyncFnOnce(&mut Self) -> OrStop<T>,
    ) -> Report<T> {
        let mut session = Self::new(context, spec);
        let result = command(&mut session).await;
        let result = session.reported(result);
        session.unlock().await;
        let is_explained = session.report.findings.iter().any(|it| context.policy.fails(it));
        if result.is_err() && !is_explained {
            let message = "the command stopped before it had done its work";
            let remedy = "see any notes above, and run the command again without `--suppress`; \
                `cluster doctor` looks for a cause";
            session.found([Finding::error(Code::StepFailed, message).remedy(remedy)]);
        }
        session.report.judge(&context.policy, session.has_begun);
        session.report.with(result.unwrap_or_default())
    }

    /// Adds `findings` to the report, and tells the operator of them at once.
    pub(crate) fn found(&mut self, findings: impl IntoIterator<Item = Finding>) {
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
    pub(crate) fn report_or_stop(&mut self, findings: impl IntoIterator<Item = Finding>) -> OrStop {
        let findings = Vec::from_iter(findings);
        let is_blocked = findings.iter().any(|finding| self.context.policy.fails(finding));
        self.found(findings);
        if is_blocked { Err(Stop::Reported) } else { Ok(()) }
    }

    /// Reports the error in `result` now, for a caller that has more to do before it stops.
    pub(crate) fn reported<T>(&mut self, result: Result<T, impl Into<Stop>>) -> OrStop<T> {
        result.map_err(|stop| {
            if let Stop::Error(finding) = stop.into() {
                self.found([finding]);
            }
            Stop::Reported
        })
    }

    /// Reports the error in `result`, for a caller that goes on without its value.
    pub(crate) fn tolerate<T>(&mut self, result: Result<T, impl Into<Stop>>) -> Option<T> {
        self.reported(result).ok()
    }

    pub(crate) fn working(&self, host: &str, activity: &str) {
        self.context.operator.tell(Event::Working { host: host.into(), activity: activity.into() });
    }

    pub(crate) fn waiting(&self, host: &str) {
        self.context.operator.tell(Event::Waiting { host: host.into() });
    }

    pub(crate) fn finished(&self, host: &str, succeeded: bool) {
        self.context.operator.tell(Event::Finished { host: host.into(), succeeded });
    }

    pub(crate) async fn connect(&self, host: &Host) -> Result<Remote> {
        self.connect_as(&host.login, host.label()).await
    }

    /// Connects to the config's controller, which can also be any host with Slurm's commands.
    pub(crate) async fn connect_to_slurm(&self) -> Result<Remote> {
        let hosts = self.sites.find(self.spec).await?.hosts;
        let host = hosts::controller_of(&hosts)?;
        installed::require_running(host)?;
        self.connect(host).await
    }

    /// Connects by `login`, or else through the controller. Messages call the host `label`.
    pub(crate) async fn connect_as(&self, login: &Login, label: String) -> Result<Remote> {
        let failure = match self.context.connector.connect(&self.routes.in_place_of(login)).await {
            Ok(transport) => return Ok(Remote::new(label, transport, self.lock_watch.clone())),
            Err(finding) => finding.on(&label),
        };
        match failure.code {
            Code::HostUnreachable | Code::HostKeyUnknown | Code::LoginRefused => {
                self.connect_through_controller(login, label).await.ok_or(failure)
            }
            _ => Err(failure),
        }
    }

    /// From now on, this is the way to the node that `login` should lead to.
    async fn connect_through_controller(&self, login: &Login, label: String) -> Option<Remote> {
        let tunnel = self.routes.tunnel_for(login)?;
        let attempt = self.context.connector.connect(&tunnel).await;
        let transport = attempt
            .inspect_err(|why| tracing::debug!(?why, "no way through the controller"))
            .ok()?;
        self.routes.use_tunnel(login);
        Some(Remote::new(label, transport, self.lock_watch.clone()))
    }

    /// Makes the next connection to `host` a new one.
    pub(crate) async fn disconnect(&self, host: &Host) {
        for login in [host.login.clone()].into_iter().chain(self.routes.tunnel_for(&host.login)) {
            self.context.connector.forget(&login).await;
        }
    }

    /// Makes this session the cluster's one writer.
    pub(crate) async fn lock(&mut self, controller: &Remote) -> Result<()> {
        self.lock = Some(Lock::take(self, controller).await?);
        Ok(())
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    /// Stops unless the lock has been taken, and is still held.
    pub(crate) fn require_lock(&mut self) -> OrStop {
        let missing = || Finding::error(Code::Locked, "the controller could not be locked");
        self.report_or_stop((!self.is_locked()).then(|| missing().remedy("try again")))?;
        self.stop_if_lock_lost()
    }

    /// Comes before a change that is not sent to a host. Those that are sent check by themselves.
    pub(crate) fn stop_if_lock_lost(&mut self) -> OrStop {
        Ok(self.lock_watch.ensure_not_lost()?)
    }

    pub(crate) async fn unlock(&mut self) {
        if let Some(lock) = self.lock.take() {
            lock.release().await;
        }
    }

    /// Forgets the lock of a controller that is gone, and so would never answer a release.
    pub(crate) fn abandon_lock(&mut self) {
        self.lock = None;
        self.lock_watch = LockWatch::default();
    }
}
