//! The first round: packages, hooks, and what other nodes depend on.
//!
//! Installing changes the facts, and new facts can call for more to be installed, so it repeats. A host
//! whose hook or new driver asks for a reboot gets one between two passes.

use std::collections::HashSet;

use cluster_core::{
    model::finding::{Code, Finding},
    sites::transport::Privilege,
    spec::{Host, Role, Route},
};
use cluster_host::{parallel::in_parallel, remote::Remote};

use super::{
    Convergence,
    consent::conversion,
    target::{Member, Round, Target},
};
use crate::{
    session::{
        OrStop, Stop,
        disruption::{Disruption, drain_and_wait, reason_of_up},
        hosts::{Machine, reach},
        reboot::{Reboots, await_return, begin_reboot, reboot_change},
        slurmctld::Snapshot,
    },
    store::record::Record,
};

/// More than any real set-up needs, and an end to a hook that asks for a reboot at every boot.
const MAX_PASSES: usize = 5;

/// The installations that a run has made, each by its host's place. None is made twice.
#[derive(Default)]
struct Installations(HashSet<(usize, String)>);

impl Installations {
    /// Notes those of `target`, and returns whether any is new.
    fn add(&mut self, target: &Target) -> bool {
        let known = self.0.len();
        self.0.extend(
            target
                .members()
                .flat_map(|it| it.prepare.installations().map(|what| (it.index, what.to_owned()))),
        );
        self.0.len() > known
    }
}

impl Convergence<'_, '_> {
    /// Prepares the hosts, and returns the target as it is afterwards.
    pub(super) async fn prepare(
        &mut self,
        mut target: Target,
        record: &mut Record,
    ) -> OrStop<Target> {
        let mut installations = Installations::default();
        for pass in 0.. {
            let has_work = pass == 0 && target.members().any(|it| !it.prepare.is_empty());
            if !installations.add(&target) && !has_work && self.due_for_reboot(&target).is_empty() {
                break;
            }
            if pass == MAX_PASSES {
                let message = format!(
                    "after {MAX_PASSES} passes, hosts still need packages, hooks or a reboot"
                );
                let remedy =
                    "see `cluster plan`; a hook must not make /run/cluster/reboot at every boot";
                return Err(Finding::error(Code::HookFailed, message).remedy(remedy).into());
            }
            self.prepare_once(&target).await?;
            self.try_outside_services(true).await?;
            target = self.target().await?;
            self.session.approve(conversion(&target.cluster)).await?;
            self.note_touched_hosts(record, &target).await?;
        }
        Ok(target)
    }

    /// One pass. The hosts that changed are probed again.
    pub(super) async fn prepare_once(&mut self, target: &Target) -> OrStop {
        self.load_secrets(target, Round::Prepare).await?;
        if target.cluster.proxy_clients.is_empty() {
            self.apply(target.members(), Round::Prepare).await?;
        } else {
            // A proxy must be there before its clients install anything.
            self.apply([&target.controller], Round::Prepare).await?;
            self.apply(&target.others, Round::Prepare).await?;
        }
        self.probe_again(target.members().filter(|member| !member.prepare.is_empty())).await?;
        Box::pin(self.reboot_those_due(target)).await
    }

    /// The members that have asked for a reboot. An elastic node gets one only before its first job,
    /// and the steward never reboots the controller.
    pub(super) fn due_for_reboot<'t>(&self, target: &'t Target) -> Vec<&'t Member> {
        let may_reboot = |host: &Host| match self.spec.scope.is_steward {
            true => host.is_waking(),
            false => !host.is_elastic(),
        };
        let asks =
            |member: &&Member| self.live(member).is_some_and(|it| it.facts.traits.wants_reboot);
        target
            .members()
            .filter(asks)
            .filter(|it| may_reboot(&self.machines[it.index].host))
            .collect()
    }

    async fn reboot_those_due(&mut self, target: &Target) -> OrStop {
        let due = self.due_for_reboot(target);
        // The controller goes last, since it may be the way to the others.
        let (controller, others): (Vec<_>, Vec<_>) =
            due.iter().copied().partition(|it| it.node.has(Role::Controller));
        let slurm = self.empty_for_reboot(target, &due).await?;
        self.await_clear(&others, slurm).await?;
        self.reboot(&others).await?;
        if controller.is_empty() {
            return Ok(());
        }
        self.await_clear(&controller, slurm).await?;
        self.reboot_controller(target).await
    }

    /// Waits for the jobs on `due`. Returns the controller, if it has a Slurm that knows of their jobs.
    async fn empty_for_reboot<'t>(
        &mut self,
        target: &'t Target,
        due: &[&Member],
    ) -> OrStop<Option<&'t Remote>> {
        let recorded = due.iter().filter_map(|it| self.record.as_ref()?.node(&it.node.name));
        let recorded = Vec::from_iter(recorded.filter(|node| node.elastic.is_none()));
        if recorded.is_empty() {
            return Ok(None);
        }
        let computing = recorded.iter().filter(|node| node.has(Role::Compute));
        let (busy, controller) =
            (Disruption::of(computing.map(|node| &node.name)), &target.controller.remote);
        let snapshot = Snapshot::take(controller, Privilege::Root).await?;
        if !busy.is_empty() {
            let end_jobs = self.session.context.options.end_jobs;
            self.session.approve(busy.losses(snapshot.as_ref(), end_jobs)).await?;
        }
        if snapshot.is_some() {
            drain_and_wait(self.session, controller, &busy).await?;
        }
        Ok(snapshot.map(|_| controller))
    }

    async fn await_clear(&mut self, members: &[&Member], controller: Option<&Remote>) -> OrStop {
        if members.is_empty() {
            return Ok(());
        }
        let hosts = members.iter().map(|it| (&it.node, &it.remote)).collect();
        // The steward has nobody to ask.
        let (reason, is_asked_for) = (&reason_of_up(), self.spec.scope.is_steward);
        Reboots { hosts, controller, reason, is_asked_for }.await_clear(self.session).await
    }

    async fn reboot(&mut self, members: &[&Member]) -> OrStop {
        let returns = in_parallel(members, async |member| {
            let Machine { host, live, .. } = &self.machines[member.index];
            let old_boot = live.as_ref().map_or("", |it| &it.facts.boot_id);
            let returned = async {
                begin_reboot(self.session, &member.remote).await?;
                await_return(self.session, &self.spec, host, old_boot).await
            };
            (member.index, returned.await)
        });
        let returns = returns.await;
        let rebooted = members.iter().zip(&returns).filter(|(_, (_, live))| live.is_ok());
        self.session
            .report
            .changes
            .extend(rebooted.map(|(member, _)| reboot_change(&member.node.name)));
        self.update_hosts(returns)
    }

    /// The lock ends with the controller's boot, so it is taken again, and the record must be as it was.
    async fn reboot_controller(&mut self, target: &Target) -> OrStop {
        let before = Record::fetch(&target.controller.remote).await?;
        self.session.unlock().await;
        self.reboot(&[&target.controller]).await?;
        let controller = self.controller().ok_or(Stop::Reported)?.remote.clone();
        self.session.lock(&controller).await?;
        if Record::fetch(&controller).await? != before {
            let finding =
                Finding::error(Code::Locked, "another run changed the cluster during its reboot");
            return Err(finding.remedy("run the command again").into());
        }
        let behind = target.others.iter().filter(|it| {
            let login = self.session.routes.in_place_of(&self.machines[it.index].host.login);
            self.is_live(it) && matches!(login.route(), Route::Via(_))
        });
        let returns = in_parallel(behind, async |member| {
            let host = &self.machines[member.index].host;
            self.session.disconnect(host).await;
            (member.index, reach(self.session, &self.spec, host).await)
        });
        let returns = returns.await;
        self.update_hosts(returns)
    }
}
