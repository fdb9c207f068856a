//! What `node reboot` and `node upgrade` share: rebooting a drained node, checking it and putting it back.

use cluster_host::system::{
    UnitName,
    units::{SLURMCTLD, SLURMD},
};
use cluster_playbook::{
    checks::broken_gpus,
    slurm::{HEALTH_REASON, NodeState},
};

use crate::{
    prelude::*,
    session::{
        OrStop, Session, Stop,
        claims::release_claim,
        first_login::BOOT_DEADLINE,
        hosts::{Live, reach},
        installed::Installed,
        reboot::{Reboots, await_return, begin_reboot, reboot_change},
        slurmctld::{await_registration, order_slurm, running_slurm},
    },
};

/// `up` would not end these drains. A second run of either command knows both for its own.
pub(super) const FOR_REBOOT: &str = "waiting for `cluster node reboot`";
pub(super) const FOR_UPGRADE: &str = "waiting for `cluster node upgrade`";

/// One node, with the way to its controller.
pub(super) struct Subject<'a> {
    pub(super) installed: &'a Installed,
    pub(super) node: &'a Node,
    pub(super) host: &'a Host,
    /// It has the node's label, so that each node's wait has a line of its own.
    pub(super) controller: Remote,
}

pub(super) fn is_own_drain(state: &NodeState) -> bool {
    state.reason.as_deref().is_some_and(|it| [FOR_REBOOT, FOR_UPGRADE].contains(&it))
}

/// Does `work` for all of `nodes` at once, since one that waits must not keep another from its turn.
pub(super) async fn for_each<'a>(
    session: &mut Session<'_>,
    installed: &'a Installed,
    nodes: impl IntoIterator<Item = &'a (Node, Host)>,
    work: impl AsyncFn(&mut Session<'_>, &mut Subject<'a>) -> OrStop,
) -> OrStop {
    let agreed = session.report.losses.len();
    let runs = nodes.into_iter().map(async |(node, host)| {
        let mut own = session.fork();
        let mut controller = installed.controller.clone();
        controller.label = host.label();
        let mut subject = Subject { installed, node, host, controller };
        let done = work(&mut own, &mut subject).await;
        let succeeded = own.tolerate(done).is_some();
        release_claim(&subject.controller, node.name.as_str()).await;
        own.finished(&host.label(), succeeded);
        (own.report, succeeded)
    });
    let mut result = Ok(());
    for (report, succeeded) in futures::future::join_all(runs).await {
        session.report.changes.extend(report.changes);
        session.report.findings.extend(report.findings);
        session.report.losses.extend(report.losses.into_iter().skip(agreed));
        result = result.and(if succeeded { Ok(()) } else { Err(Stop::Reported) });
    }
    result
}

/// Puts the state of `nodes` into the report.
pub(super) async fn describe(session: &mut Session<'_>, nodes: &[(Node, Host)]) -> OrStop {
    let installed = Installed::open(session).await?;
    let snapshot = running_slurm(&installed.controller).await?;
    let nodes: Vec<_> = nodes.iter().map(|(node, _)| node.clone()).collect();
    session.report.describe(&nodes, Some(&snapshot));
    Ok(())
}

impl Subject<'_> {
    pub(super) async fn probe(&self, session: &mut Session<'_>) -> OrStop<Live> {
        Ok(reach(session, &self.installed.record.spec(), self.host).await?)
    }

    /// Returns the host as it is afterwards. `reason` is that of its drain.
    pub(super) async fn reboot(&mut self, session: &mut Session<'_>, reason: &str) -> OrStop<Live> {
        // Its connection may have died during the wait. The controller's has been in use.
        if !self.node.has(Role::Controller) {
            session.disconnect(self.host).await;
        }
        let before = self.probe(session).await?;
        let (hosts, controller) = (vec![(self.node, &before.remote)], Some(&self.controller));
        Reboots { hosts, controller, reason, is_asked_for: true }.await_clear(session).await?;
        begin_reboot(session, &before.remote).await?;
        let spec = self.installed.record.spec();
        let after = await_return(session, &spec, self.host, &before.facts.boot_id).await;
        let was_refused = after.as_ref().is_err_and(|it| it.code == Code::StepFailed);
        session.report.changes.extend((!was_refused).then(|| reboot_change(&self.node.name)));
        let after = after?;
        if self.node.has(Role::Controller) {
            self.controller = after.remote.clone();
        }
        Ok(after)
    }

    /// Waits for its daemons. Returns what is wrong with its GPUs, and what its own checks find.
    pub(super) async fn check(
        &self,
        session: &mut Session<'_>,
        live: &Live,
    ) -> OrStop<Option<Fault>> {
        if self.node.has(Role::Controller) {
            self.await_service(session, live, SLURMCTLD).await?;
        }
        if !self.node.has(Role::Compute) {
            return Ok(None);
        }
        let mut findings = broken_gpus(self.node, self.host, &live.facts);
        // slurmd does not start without its cards, and the checks need its shares.
        if findings.is_empty() {
            self.await_service(session, live, SLURMD).await?;
        }
        let script = Script::of(calls::slurm::check_health());
        let answer = live
            .remote
            .query_within(BOOT_DEADLINE, Privilege::Root, "checking its health", script)
            .await?;
        let problem = answer
            .text("problem")
            .lines()
            .next()
            .filter(|_| self.installed.record.spec().health)
            .map(str::to_owned);
        if findings.is_empty() {
            findings.extend(
                problem
                    .iter()
                    .map(|it| Finding::error(Code::Unhealthy, format!("it stays drained: {it}"))),
            );
        }
        let findings: Vec<_> = findings.into_iter().map(|it| it.on(&self.node.name)).collect();
        Ok((!findings.is_empty()).then_some(Fault { findings, problem }))
    }

    async fn await_service(
        &self,
        session: &mut Session<'_>,
        live: &Live,
        unit: UnitName,
    ) -> OrStop {
        let doing = format!("waiting for {unit}");
        session.working(&self.controller.label, &doing);
        let script = Script::strict().call(calls::slurm::await_service(unit));
        live.remote.query_within(BOOT_DEADLINE, Privilege::Root, &doing, script).await?;
        Ok(())
    }

    /// Has the node resume itself once `fault` has passed, if its own checks can tell.
    pub(super) async fn leave_to_its_checks(
        &self,
        session: &mut Session<'_>,
        fault: &Fault,
    ) -> OrStop {
        match &fault.problem {
            Some(problem) if self.has_own_drain().await? => {
                order_slurm(
                    session,
                    &self.controller,
                    "draining",
                    calls::slurm::drain_nodes(&self.node.name, format!("{HEALTH_REASON}{problem}")),
                )
                .await
            }
            _ => Ok(()),
        }
    }

    /// Ends the drain, unless it is someone else's. Returns whether it did.
    pub(super) async fn put_back(&self, session: &mut Session<'_>) -> OrStop<bool> {
        if !self.node.has(Role::Compute) {
            return Ok(false);
        }
        let names = [self.node.name.to_string()];
        await_registration(&self.controller, &names).await?;
        let is_resumed = self.end_own_drain(session).await?;
        if is_resumed {
            await_registration(&self.controller, &names).await?;
        }
        Ok(is_resumed)
    }

    pub(super) async fn end_own_drain(&self, session: &mut Session<'_>) -> OrStop<bool> {
        let is_own = self.has_own_drain().await?;
        if is_own {
            order_slurm(
                session,
                &self.controller,
                "resuming",
                calls::slurm::resume_nodes(&self.node.name),
            )
            .await?;
        }
        Ok(is_own)
    }

    async fn has_own_drain(&self) -> OrStop<bool> {
        let snapshot = running_slurm(&self.controller).await?;
        Ok(snapshot.nodes.get(self.node.name.as_str()).is_some_and(is_own_drain))
    }
}

/// Why a node can't go back into service.
pub(super) struct Fault {
    pub(super) findings: Vec<Finding>,
    /// In the words of its own checks.
    problem: Option<String>,
}
