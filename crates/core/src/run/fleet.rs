//! The hosts of one run, worked on in parallel. One that fails drops out, and the others go on.

use futures::{StreamExt, stream};

use super::{Context, Run, Stopped};
use crate::{
    engine::{self, Applied, Lock, Plan, Secrets},
    host::{
        facts::{self, Facts},
        remote::Remote,
    },
    model::{
        event::Event,
        finding::{Code, Finding, Result},
        redaction::blot_secrets,
    },
    sites::provider::Testimony,
    spec::{Host, Login, Role, Source, Spec},
    store::record::Record,
};

/// Bounds the work in flight, such as logins through one jump host.
const PARALLEL_HOSTS: usize = 64;

pub(super) struct Machine {
    pub(super) host: Host,
    /// `None` once it has failed.
    pub(super) live: Option<Live>,
}

pub(super) struct Live {
    pub(super) remote: Remote,
    pub(super) facts: Facts,
}

/// Keeps the order of `items`.
pub(super) async fn in_parallel<T, R>(
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> R,
) -> Vec<R> {
    let work = &work;
    let numbered =
        stream::iter(items.into_iter().enumerate()).map(async |(n, item)| (n, work(item).await));
    let mut results: Vec<_> = numbered.buffer_unordered(PARALLEL_HOSTS).collect().await;
    results.sort_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}

pub(super) async fn connect(context: &Context<'_>, login: &Login, label: String) -> Result<Remote> {
    match context.connector.connect(login).await {
        Ok(transport) => Ok(Remote::new(label, transport)),
        Err(finding) => Err(finding.on(label)),
    }
}

pub(super) fn controller_of(hosts: &[Host]) -> Result<&Host> {
    let controller = hosts.iter().find(|host| host.roles.contains(&Role::Controller));
    let exists = |host: &&Host| host.instance.as_ref().is_none_or(|instance| instance.id.is_some());
    controller.filter(exists).ok_or_else(|| {
        Finding::error(Code::NoCluster, "the cluster has no controller")
            .remedy("`cluster up` makes one")
    })
}

pub(super) fn architecture_of_controller(hosts: &[Host]) -> Option<&str> {
    let controller = hosts.iter().find(|host| host.roles.contains(&Role::Controller))?;
    controller.instance.as_ref()?.architecture.as_deref()
}

/// With `--hosts`, adds the hosts and settings that the cluster has already.
pub(super) async fn completed(context: &Context<'_>, spec: &Spec) -> Result<Spec> {
    if spec.source == Source::File {
        return Ok(spec.clone());
    }
    let host = controller_of(&spec.ssh.hosts)?;
    // A controller that can't be reached is reported later, along with the other hosts.
    let Ok(controller) = connect(context, &host.login, host.label()).await else {
        return Ok(spec.clone());
    };
    match Record::fetch_with_urls(&controller).await? {
        Some(record) => Ok(spec.completed_by(&record.spec()?)),
        None => Ok(spec.clone()),
    }
}

/// Connects and probes. Reports nothing, because what a failure means is for the caller to say.
pub(super) async fn reach(context: &Context<'_>, spec: &Spec, host: &Host) -> Result<Live> {
    let working = |activity: &str| {
        context.operator.tell(Event::Working { host: host.label(), activity: activity.into() })
    };
    working("connecting");
    let remote = connect(context, &host.login, host.label()).await?;
    working("checking");
    let facts = facts::probe(&remote, spec, host).await?;
    context.operator.tell(Event::Waiting { host: host.label() });
    Ok(Live { remote, facts })
}

impl Run<'_> {
    /// `None` if the controller can't be reached, which [`Self::survey`] reports.
    pub(super) async fn lock(
        &mut self,
        hosts: &[Host],
    ) -> std::result::Result<Option<Lock>, Stopped> {
        let context = self.context;
        let controller = self.or_stop(controller_of(hosts))?;
        // The others log in meanwhile, but are probed only once nobody else can be changing them.
        let attempts = in_parallel(hosts.iter().filter(|host| !host.is_off()), async |host| {
            context
                .operator
                .tell(Event::Working { host: host.label(), activity: "connecting".into() });
            let remote = connect(context, &host.login, host.label()).await.ok()?;
            if host != controller {
                return None;
            }
            Some(Lock::take(&remote, &context.who, context.operator).await)
        });
        match attempts.await.into_iter().flatten().next().transpose() {
            Err(finding) if finding.code == Code::NoSudo => Ok(None),
            other => self.or_stop(other),
        }
    }

    pub(super) async fn survey(&mut self, spec: &Spec, hosts: Vec<Host>) -> Vec<Machine> {
        // Why a host is off has been said already.
        let results =
            in_parallel(&hosts, async |host| match host.is_off() || !spec.scope.includes(host) {
                true => None,
                false => Some(reach(self.context, spec, host).await),
            });
        let results = results.await;
        let mut machines = Vec::new();
        for (host, result) in hosts.into_iter().zip(results) {
            let live =
                result.and_then(|live| live.map_err(|why| self.host_failed(&host, why)).ok());
            machines.push(Machine { host, live });
        }
        machines
    }

    /// Adds what its cloud knows of a machine that does not answer.
    pub(super) async fn with_testimony(&self, host: &Host, mut finding: Finding) -> Finding {
        let asked = self.context.provider.cloud().zip(host.name.as_ref());
        let Some((cloud, name)) = asked else { return finding };
        let Ok(Testimony { state, reason, console }) = cloud.testimony(name).await else {
            return finding;
        };
        if !state.is_empty() {
            let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            finding.message += &format!("; its instance is {state}{reason}");
        }
        match console.trim() {
            "" => finding,
            console => finding.log(&blot_secrets(console, &[])),
        }
    }

    pub(super) fn host_failed(&mut self, host: &Host, finding: Finding) {
        self.found([self.excused(host, finding)]);
        self.finished(&host.label(), false);
    }

    /// An elastic node may be ended at any moment, which is no failure of an operator's run.
    pub(super) fn excused(&self, host: &Host, finding: Finding) -> Finding {
        if !host.is_elastic() || self.spec.scope.is_steward || finding.code != Code::HostUnreachable
        {
            return finding;
        }
        let note = Finding::info(
            Code::LeftOut,
            "it does not answer, and may just have been ended for being idle",
        );
        Finding {
            host: finding.host,
            ..note.remedy("none is needed: the controller brings it up to date, or ends it")
        }
    }

    /// See [`Plan::remote_unmounts`]. The plans themselves report the changes, and any failure.
    pub(super) async fn unmount_remote<'p>(
        &self,
        work: impl Iterator<Item = (&'p Remote, &'p Plan)>,
    ) {
        let plans = work.map(|(remote, plan)| (remote, plan.remote_unmounts()));
        let unmounts =
            in_parallel(plans.filter(|(_, plan)| !plan.is_empty()), async |(remote, plan)| {
                engine::apply(remote, &plan, &Secrets::default(), self.context.operator).await
            });
        unmounts.await;
    }

    /// Applies each plan, and reports its changes under the name that comes with it.
    pub(super) async fn apply(
        &mut self,
        work: &[(&Remote, String, &Plan)],
        secrets: &Secrets,
    ) -> Vec<Result<()>> {
        let operator = self.context.operator;
        let outcomes = in_parallel(work, async |(remote, _, plan)| {
            if plan.is_empty() {
                return Applied { completed: 0, result: Ok(()) };
            }
            let applied = engine::apply(remote, plan, secrets, operator).await;
            operator.tell(Event::Waiting { host: remote.label.clone() });
            applied
        });
        let mut results = Vec::new();
        for ((_, name, plan), Applied { completed, result }) in work.iter().zip(outcomes.await) {
            self.report.changes.extend(plan.changes(name).into_iter().take(completed));
            results.push(result);
        }
        results
    }
}
