//! `--rollback-on-failure`: saves the logs, and then removes what the run created.

use super::{
    Run, Stopped, down,
    fleet::{self, in_parallel},
    installed::Installed,
    interruption::Disruption,
    logs::{self, LogQuery},
    status::Snapshot,
};
use crate::{
    engine::Lock,
    host::{
        remote::{QUERY_DEADLINE, Remote},
        script::{self, Script},
    },
    model::finding::{Code, Finding},
    sites::{provider::Data, transport::Privilege},
    spec::{Host, Role, Spec},
    store::record::Record,
};

/// How things were before a run.
#[derive(Default)]
pub(super) struct Trail {
    spec: Option<Spec>,
    had_controller: bool,
    /// `None` while no host has been changed, and then what the controller had.
    pub(super) record: Option<Option<Record>>,
    /// The controller has a copy of Slurm's files as they were.
    pub(super) has_old_config: bool,
    /// And one of the steward's hooks and files.
    pub(super) has_old_materials: bool,
    pub(super) has_unmounted: bool,
}

impl Trail {
    pub(super) fn begin(&mut self, spec: &Spec, hosts: &[Host]) {
        self.spec = Some(spec.clone());
        self.had_controller = fleet::controller_of(hosts).is_ok();
    }
}

impl Run<'_> {
    /// Puts the copy of Slurm's files back, and restarts the slurmd of `nodes` with it.
    pub(super) async fn take_config_back(
        &mut self,
        controller: &Remote,
        nodes: Vec<Remote>,
    ) -> Result<(), Stopped> {
        let run = &*self;
        let order = async |remote: &Remote, script: fn(Script) -> Script| {
            let doing = "going back to the old config";
            run.working(&remote.label, doing);
            let script = script(Script::new(script::APPLY).run("lock_host"));
            remote.query_within(QUERY_DEADLINE * 2, Privilege::Root, doing, script).await.map(drop)
        };
        let mut results =
            vec![order(controller, |script| script.run("take_slurm_config_back")).await];
        if results[0].is_ok() {
            let restart = |script: Script| script.call("start_service", ["slurmd"]);
            results.extend(in_parallel(&nodes, async |node| order(node, restart).await).await);
        }
        self.trail.has_old_config = false;
        self.heed(results.into_iter().filter_map(Result::err).collect())?;
        self.reopen(controller).await
    }

    /// A node that is switched off is no failure of the run's.
    pub(super) fn needs_rolling_back(&self) -> bool {
        let record = self.trail.record.as_ref().and_then(Option::as_ref);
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
        let is_shared = self.report.findings.iter().any(|it| it.code == Code::Locked);
        self.went_on
            && !is_shared
            && self.report.findings.iter().any(|it| it.is_error() && !is_off(it))
    }

    pub(super) async fn roll_back(&mut self, lock: &mut Option<Lock>) -> Result<(), Stopped> {
        let (context, Some(spec)) = (self.context, self.trail.spec.take()) else { return Ok(()) };
        let mut hosts = self.or_stop(context.provider.find(&spec).await)?.hosts;
        hosts.retain(|host| spec.scope.includes(host));
        let (logs, _) = logs::collect(context, &spec, &hosts, &LogQuery::for_bundle()).await;
        // With no evidence saved, nothing is removed.
        let place = self.or_stop(context.operator.keep_logs(&logs))?;
        let cloud = context.provider.cloud();
        let mut message = "what this run created is removed";
        match (self.trail.record.take(), self.trail.had_controller) {
            (Some(Some(record)), true) => {
                self.go_back(&spec, &hosts, record).await?;
                message = "this run's new nodes are removed, and Slurm has its old config; other changes stay";
            }
            (Some(None), true) if cloud.is_none() => {
                // Or `down` would take the run's failure for its own, and keep the record.
                let earlier = std::mem::take(&mut self.report.findings);
                let machines = self.survey(&spec, hosts).await;
                self.confirmed = true;
                let removed = down::remove(self, &spec, machines, Data::Keep).await;
                self.report.findings.splice(..0, earlier);
                removed?;
                message = "the cluster is taken off the hosts again; packages and accounts stay";
            }
            (_, had_controller) => {
                if let Ok(Installed { controller, .. }) =
                    Installed::open(context, &spec, &hosts).await
                {
                    match had_controller {
                        true => self.reopen(&controller).await?,
                        false => self.save_state(&controller).await,
                    }
                }
            }
        }
        if let Some(cloud) = cloud {
            if let Some(lock) = lock.take_if(|_| !self.trail.had_controller) {
                lock.release().await;
            }
            let removed = cloud.roll_back(&spec).await;
            self.report.changes.extend(cloud.take_changes());
            self.or_stop(removed)?;
        }
        self.report.nodes.clear();
        self.found([Finding::warning(Code::RolledBack, message)
            .remedy(format!("the nodes' logs are in {place}"))]);
        Ok(())
    }

    async fn go_back(
        &mut self,
        spec: &Spec,
        hosts: &[Host],
        mut old: Record,
    ) -> Result<(), Stopped> {
        let context = self.context;
        let Installed { controller, record, nodes } =
            self.or_stop(Installed::open(context, spec, hosts).await)?;
        let new = Disruption::back_to(&old, &record);
        let old_nodes: Vec<_> =
            nodes.iter().filter(|(_, host)| !new.nodes.contains(&host.label())).collect();
        if let Ok(Some(_)) = Snapshot::take(&controller, Privilege::Root).await {
            self.make_way(&controller, &new).await?;
        }
        if self.trail.has_old_config {
            let computing = old_nodes.iter().filter(|(node, host)| {
                node.has(Role::Compute) && !host.is_off() && spec.scope.includes(host)
            });
            let remotes = in_parallel(computing, async |(_, host)| {
                fleet::connect(context, &host.login, host.label()).await
            });
            self.take_config_back(&controller, remotes.await.into_iter().flatten().collect())
                .await?;
        } else {
            self.reopen(&controller).await?;
        }
        let added = record.hosts.iter().filter(|login| !old.knows(login)).cloned().collect();
        let departures = self.plan_departures(spec, &record, added, &[]).await;
        let cleaned = self.clean(&departures).await;
        old.hosts.extend(
            departures.into_iter().zip(cleaned).filter(|(_, done)| !done).map(|(it, _)| it.login),
        );
        self.or_stop(old.save(&controller).await)?;
        self.take_steward_back(&controller, &old).await
    }
}
