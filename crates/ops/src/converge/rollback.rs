//! Going back after a run has failed: to the old config, or with `--rollback-on-failure` to the old cluster.

use std::collections::BTreeSet;

use cluster_core::sites::provider::Data;
use cluster_host::{remote::QUERY_DEADLINE, system::units::SLURMD};
use cluster_playbook::features::steward::MATERIALS;

use super::{
    departures::{clean, plan_departures},
    removal::remove_cluster,
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        cloud::save_state,
        disruption::{Disruption, drain_and_wait},
        hosts::{controller_of, survey},
        installed::Installed,
        logs::{LogQuery, collect_logs},
        own_cloud::forget_note,
        slurmctld::{Snapshot, order_slurm},
    },
    store::record::Record,
};

/// How things were before a run.
#[derive(Default)]
pub(crate) struct RollbackLog {
    spec: Option<Spec>,
    had_controller: bool,
    /// `None` while no host has been changed, and then what the controller had.
    pub(super) record: Option<Option<Record>>,
    /// The controller has a copy of Slurm's files as they were.
    pub(super) has_old_config: bool,
    /// And one of the steward's hooks and files.
    pub(super) has_old_materials: bool,
    pub(super) has_unmounted: bool,
    pub(super) old_slurm: OldSlurm,
}

/// A hand-made Slurm that `--adopt` has begun to take over.
#[derive(Default)]
pub(super) struct OldSlurm {
    /// Its nodes may be drained, and its waiting jobs moved.
    pub(super) controller: Option<Remote>,
    /// Each host whose daemons may be stopped, with the directory that has their files.
    pub(super) copies: Vec<(Remote, String)>,
}

impl RollbackLog {
    pub(crate) fn begin(&mut self, spec: &Spec, hosts: &[Host]) {
        self.spec = Some(spec.clone());
        self.had_controller = controller_of(hosts).is_ok();
    }

    /// Puts the copy of Slurm's files back, and restarts the slurmd of `nodes` with it.
    pub(super) async fn take_config_back(
        &mut self,
        session: &mut Session<'_>,
        controller: &Remote,
        nodes: Vec<Remote>,
    ) -> OrStop {
        let order = async |remote: &Remote, script: fn(Script) -> Script| {
            let doing = "going back to the old config";
            session.working(&remote.label, doing);
            let script = script(Script::of(calls::batch::lock_host()));
            remote.query_within(QUERY_DEADLINE * 2, Privilege::Root, doing, script).await.map(drop)
        };
        let mut results = vec![
            order(controller, |script| script.call(calls::take_back::take_slurm_config_back()))
                .await,
        ];
        if results[0].is_ok() {
            let restart = |script: Script| script.call(calls::services::start_service(SLURMD));
            results.extend(in_parallel(&nodes, async |node| order(node, restart).await).await);
        }
        self.has_old_config = false;
        session.report_or_stop(results.into_iter().filter_map(Result::err))?;
        self.reopen(session, controller).await
    }

    /// Whether the run has failed after it began. A node that is switched off is no failure of the run's.
    pub(crate) fn needs_rolling_back(&self, session: &Session<'_>) -> bool {
        let record = self.record.as_ref().and_then(Option::as_ref);
        let was_node = |host: &String| {
            record.iter().flat_map(|it| &it.nodes).any(|node| {
                !node.has(Role::Controller)
                    && (node.name.as_str() == host || node.login.to_string() == *host)
            })
        };
        let is_off = |it: &Finding| {
            it.code == Code::HostUnreachable && it.host.as_ref().is_some_and(was_node)
        };
        // Then another run is at work on what this one has made.
        let is_shared = session.report.errors().any(|it| it.code == Code::Locked);
        session.has_begun() && !is_shared && session.report.errors().any(|it| !is_off(it))
    }

    /// Saves the nodes' logs, and then removes what the run created.
    pub(crate) async fn roll_back(&mut self, session: &mut Session<'_>) -> OrStop {
        let (context, Some(spec)) = (session.context, self.spec.take()) else { return Ok(()) };
        let mut hosts = session.sites.find(&spec).await?.hosts;
        hosts.retain(|host| session.scope.includes(host));
        let (logs, _) = collect_logs(session, &spec, &hosts, &LogQuery::for_bundle()).await;
        // With no evidence saved, nothing is removed.
        let place = context.operator.keep_logs(&logs)?;
        let mut message = "everything that this run created has been removed";
        match (self.record.take(), self.had_controller) {
            (Some(Some(record)), true) => {
                self.restore_previous(session, &spec, &hosts, record).await?;
                message = "this run's new nodes are removed, and Slurm has its old config; other changes stay";
            }
            (Some(None), true) if session.sites.has_lab() => {
                remove_new_cluster(session, &spec, hosts.clone()).await?;
                message = "the cluster is taken off the hosts again; packages and accounts stay";
            }
            (_, had_controller) => {
                if let Ok(Installed { controller, .. }) =
                    Installed::among(session, &spec, &hosts).await
                {
                    match had_controller {
                        true => self.reopen(session, &controller).await?,
                        false => save_state(session, &controller).await,
                    }
                }
            }
        }
        session.stop_if_lock_lost()?;
        if !self.had_controller {
            session.unlock().await;
        }
        let removed = session.sites.roll_back(&spec).await;
        session.report.changes.extend(session.sites.take_changes());
        removed?;
        if spec.is_hybrid() && session.sites.billed(&spec).await.is_ok_and(|it| it.is_empty()) {
            let forgotten =
                async { forget_note(&session.connect(controller_of(&hosts)?).await?).await };
            forgotten.await?;
        }
        session.report.nodes.clear();
        session.found([Finding::warning(Code::RolledBack, message)
            .remedy(format!("the nodes' logs are in {place}"))]);
        Ok(())
    }

    pub(crate) fn has_unfinished_adoption(&self) -> bool {
        self.old_slurm.controller.is_some() || !self.old_slurm.copies.is_empty()
    }

    /// Takes the new cluster off the hosts, and has the hand-made one run again.
    pub(crate) async fn undo_adoption(&mut self, session: &mut Session<'_>) -> OrStop {
        let OldSlurm { controller, copies } = std::mem::take(&mut self.old_slurm);
        session.require_lock()?;
        if let Some(spec) = self.spec.take().filter(|_| self.record.is_some()) {
            let hosts = session.sites.find(&spec).await?.hosts;
            // The hosts that can go back do, whatever becomes of the others.
            let result = remove_new_cluster(session, &spec, hosts).await;
            session.tolerate(result);
        }
        let doing = "going back to the hand-made Slurm";
        let order = async |remote: &Remote, call: calls::adopt::Call| {
            session.working(&remote.label, doing);
            let script = Script::of(calls::batch::lock_host()).call(call);
            remote.query_within(QUERY_DEADLINE * 2, Privilege::Root, doing, script).await.map(drop)
        };
        // The controller is the first, and the others may fetch their config from it.
        let (first, others) = copies.split_at(copies.len().min(1));
        let mut results = Vec::new();
        for hosts in [first, others] {
            let reinstated = in_parallel(hosts, async |(remote, copy)| {
                order(remote, calls::adopt::reinstate_slurm(copy)).await
            });
            results.extend(reinstated.await);
        }
        if let Some(controller) = &controller {
            results.push(order(controller, calls::adopt::move_jobs_back()).await);
        }
        let remedy = "fix this, and run `cluster up --adopt` again";
        let failures = results.into_iter().filter_map(Result::err).map(|it| it.remedy(remedy));
        let reinstated = session.report_or_stop(failures);
        if let Some(controller) = &controller {
            self.reopen(session, controller).await?;
        }
        reinstated?;
        session.withdraw_losses();
        let finding = Finding::warning(Code::RolledBack, "the hand-made Slurm runs as before");
        session.found([finding.remedy("fix the errors above, and run the command again")]);
        Ok(())
    }

    async fn restore_previous(
        &mut self,
        session: &mut Session<'_>,
        spec: &Spec,
        hosts: &[Host],
        mut old: Record,
    ) -> OrStop {
        let Installed { controller, record, nodes } =
            Installed::among(session, spec, hosts).await?;
        let new = Disruption::back_to(&old, &record);
        let old_nodes: Vec<_> =
            nodes.iter().filter(|(_, host)| !new.nodes.contains(&host.label())).collect();
        if let Ok(Some(_)) = Snapshot::take(&controller, Privilege::Root).await {
            drain_and_wait(session, &controller, &new).await?;
        }
        if self.has_old_config {
            let computing = old_nodes.iter().filter(|(node, host)| {
                node.has(Role::Compute) && !host.is_off() && session.scope.includes(host)
            });
            let remotes = in_parallel(computing, async |(_, host)| session.connect(host).await);
            self.take_config_back(
                session,
                &controller,
                remotes.await.into_iter().flatten().collect(),
            )
            .await?;
        } else {
            self.reopen(session, &controller).await?;
        }
        let added = record.hosts.iter().filter(|login| !old.knows(login)).cloned().collect();
        let departures = plan_departures(session, spec, &record, added, &[]).await;
        let cleaned = clean(session, &departures).await;
        old.hosts.extend(
            departures.into_iter().zip(cleaned).filter(|(_, done)| !done).map(|(it, _)| it.login),
        );
        // Their slurmd's options still name the config that failed, which would pass for tested.
        let changed =
            old.nodes.iter().map(|it| &it.name).filter(|it| record.unverified.contains(*it));
        old.unverified.extend(changed.cloned());
        old.save(&controller).await?;
        self.take_steward_back(session, &controller, &old).await
    }

    /// Puts back the nodes that were drained for a change which did not happen.
    pub(super) async fn reopen(
        &mut self,
        session: &mut Session<'_>,
        controller: &Remote,
    ) -> OrStop {
        if self.has_unmounted {
            let finding = Finding::warning(
                Code::NodeDrained,
                "a share is unmounted already, so its nodes stay drained",
            );
            session.found([finding.remedy("run `cluster up`, with or without the share")]);
            return Ok(());
        }
        let snapshot = Snapshot::take(controller, Privilege::Root).await;
        let nodes = snapshot?.map(|it| it.nodes).unwrap_or_default();
        let ours = nodes.values().filter(|it| it.is_held_for_a_change());
        match hostlist::fold(ours.map(|node| &node.name).collect::<BTreeSet<_>>()) {
            nodes if nodes.is_empty() => Ok(()),
            nodes => {
                order_slurm(
                    session,
                    controller,
                    &format!("resuming {nodes}"),
                    calls::slurm::resume_nodes(&nodes),
                )
                .await
            }
        }
    }

    /// When the record has gone back to `old`, so must all else that nodes are launched with.
    pub(super) async fn take_steward_back(
        &mut self,
        session: &mut Session<'_>,
        controller: &Remote,
        old: &Record,
    ) -> OrStop {
        if old.nodes.iter().all(|node| node.elastic.is_none()) {
            return Ok(());
        }

        if self.has_old_materials {
            let script = Script::strict().call(calls::take_back::take_copy_back(MATERIALS));
            controller.query("going back to the old config", script).await?;
        }
        let cloud = session.sites.provisioning()?;
        Ok(cloud.grant_controller_role(&old.spec()).await?)
    }
}

async fn remove_new_cluster(session: &mut Session<'_>, spec: &Spec, hosts: Vec<Host>) -> OrStop {
    let machines = survey(session, spec, hosts).await;
    session.may_end_jobs = true;
    remove_cluster(session, spec, machines, Data::Keep).await
}
