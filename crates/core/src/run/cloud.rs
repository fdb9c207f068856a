//! The making and removing of a cloud's machines, with the lock and the questions around it.

use std::collections::HashMap;

use super::{
    Run, Stopped,
    arrival::await_login,
    fleet,
    interruption::{Disruption, count_jobs},
    status::Snapshot,
};
use crate::{
    engine::Lock,
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        event::Event,
        finding::{Code, Finding},
        hostlist,
        names::NodeName,
    },
    sites::{
        provider::{Cloud, Data, Inventory, Proposal},
        transport::Privilege,
    },
    slurm::NodeState,
    spec::{AwsNode, Host, Life, Spec},
    store::record::Record,
};

/// What `up` must ask about. A machine's own disk may hold work, whether or not a job runs.
pub(super) fn consequence(proposal: &Proposal) -> Option<String> {
    let surplus = proposal.surplus.iter();
    let ending = hostlist::fold(proposal.replaced.iter().chain(surplus));
    let mut parts = proposal.losses.clone();
    if !ending.is_empty() {
        parts.insert(0, format!("terminates {ending}, with all on its own disk"));
    }
    if !proposal.restarted.is_empty() {
        let restarted = hostlist::fold(&proposal.restarted);
        parts.push(format!(
            "restarts {restarted}, which ends its logins and `srun`s; batch jobs go on"
        ));
    }
    (!parts.is_empty()).then(|| format!("this {}", parts.join(", and ")))
}

/// The machines whose jobs must end first. A second one under a name that stays is not the one
/// that Slurm knows.
pub(super) fn ending(proposal: &Proposal) -> Disruption {
    let stays = |name: &_| proposal.inventory.hosts.iter().any(|h| h.name.as_ref() == Some(name));
    Disruption::of(
        proposal.replaced.iter().chain(proposal.surplus.iter().filter(|name| !stays(name))),
    )
}

/// The elastic nodes that are off, and that the controller would launch as they must not be.
async fn changing_sleepers(
    controller: &Remote,
    spec: &Spec,
    snapshot: Option<&Snapshot>,
) -> crate::model::finding::Result<Disruption> {
    let old = Record::fetch(controller).await?.map(|record| record.spec()).transpose()?;
    let launches = |spec: &Spec| -> HashMap<_, _> {
        let nodes = spec.aws.iter().flat_map(|aws| aws.nodes_that_live(&[Life::Elastic]));
        let launch = |node: AwsNode| {
            let group = node.group.map(|(_, it)| (it.efa, it.placement_group));
            (node.name.clone(), (node.machine.clone(), node.is_spot(), group))
        };
        nodes.map(launch).collect()
    };
    let (old, new) = (old.as_ref().map(launches).unwrap_or_default(), launches(spec));
    let changed = old.iter().filter(|(name, was)| new.get(name) != Some(was)).map(|it| it.0);
    let state = |name: &NodeName| snapshot?.nodes.get(name.as_str());
    Ok(Disruption::of(changed.filter(|name| state(name).is_some_and(NodeState::is_asleep))))
}

impl Run<'_> {
    /// A cloud waits only so long for a machine to shut down.
    pub(super) async fn save_state(&self, controller: &Remote) {
        self.working(&controller.label, "saving Slurm's state");
        let _ = controller
            .query("saving Slurm's state", Script::new(script::APPLY).run("pause_keepers"))
            .await;
    }

    /// The controller, locked. `None` if it does not answer, which must not keep anyone from
    /// mending or removing the cluster.
    pub(super) async fn try_lock(
        &mut self,
        hosts: &[Host],
    ) -> Result<Option<(Remote, Lock)>, Stopped> {
        let Some(host) = fleet::controller_of(hosts).ok().filter(|host| !host.is_off()) else {
            return Ok(None);
        };
        self.working(&host.label(), "connecting");
        let attempt = async {
            let remote = fleet::connect(self.context, &host.login, host.label()).await?;
            let lock = Lock::take(&remote, &self.context.who, self.context.operator).await?;
            Ok((remote, lock))
        };
        let attempt: crate::model::finding::Result<_> = attempt.await;
        self.context.operator.tell(Event::Waiting { host: host.label() });
        match attempt {
            Err(finding) if finding.code != Code::Locked => {
                tracing::debug!(?finding, "going on without the controller");
                self.context.connector.forget(&host.login).await;
                Ok(None)
            }
            other => self.or_stop(other).map(Some),
        }
    }

    pub(super) async fn provision(
        &mut self,
        cloud: &dyn Cloud,
        spec: &Spec,
        proposal: &Proposal,
        lock: &mut Option<Lock>,
    ) -> Result<Inventory, Stopped> {
        let (controller, held) = self.try_lock(&proposal.inventory.hosts).await?.unzip();
        *lock = held;
        let ending = ending(proposal);
        let snapshot = match &controller {
            Some(controller) => Snapshot::take(controller, Privilege::Root).await.ok().flatten(),
            None => None,
        };
        if let Some(mut consequence) = consequence(proposal) {
            if snapshot.is_none() && !ending.is_empty() {
                consequence += ", and can't wait for jobs, since slurmctld does not answer";
            }
            self.confirm(&consequence).await?;
        }
        self.went_on = true;
        if let Some(controller) = controller.as_ref().filter(|_| snapshot.is_some()) {
            let sleepers =
                self.or_stop(changing_sleepers(controller, spec, snapshot.as_ref()).await)?;
            self.make_way(controller, &sleepers).await?;
            self.make_way(controller, &ending).await?;
            if spec.is_elastic() || !sleepers.is_empty() {
                // A job may have woken a node since the plan was made.
                let latest = self.or_stop(cloud.plan(spec).await)?;
                self.make_way(controller, &self::ending(&latest)).await?;
            }
        }
        if proposal.moves_controller {
            if let Some(controller) = controller.as_ref().filter(|_| !proposal.restarted.is_empty())
            {
                self.save_state(controller).await;
            }
            // Or it would stay taken for a minute, by a connection that is gone.
            if let Some(lock) = lock.take() {
                lock.release().await;
            }
            for host in &proposal.inventory.hosts {
                self.context.connector.forget(&host.login).await;
            }
        }
        let created = cloud.create(spec).await;
        if created.is_err() && !proposal.restarted.is_empty() {
            let revived = self.revive(cloud, spec).await;
            self.found(
                revived
                    .err()
                    .map(|finding| finding.remedy("the controller is down; run `cluster up`")),
            );
        }
        let inventory = self.or_stop(created)?;
        self.found(inventory.findings.clone());
        Ok(inventory)
    }

    /// Brings back a controller that was stopped for a change which then failed.
    async fn revive(&self, cloud: &dyn Cloud, spec: &Spec) -> crate::model::finding::Result<()> {
        let hosts = cloud.start(spec).await?.hosts;
        let controller = await_login(self.context, fleet::controller_of(&hosts)?, true).await?;
        controller
            .query("starting Slurm", Script::new(script::APPLY).run("resume_keepers"))
            .await
            .map(drop)
    }

    /// `down`.
    pub(super) async fn destroy(
        &mut self,
        cloud: &dyn Cloud,
        spec: &Spec,
        data: Data,
    ) -> Result<(), Stopped> {
        self.report.cluster = Some(spec.name.clone());
        let proposal = self.or_stop(cloud.plan_destroy(spec, data).await)?;
        if !proposal.changes.is_empty() {
            let locked = self.try_lock(&proposal.inventory.hosts).await?;
            let snapshot = match &locked {
                Some((controller, _)) => {
                    Snapshot::take(controller, Privilege::Root).await.ok().flatten()
                }
                None => None,
            };
            let jobs = snapshot.map_or(0, |snapshot| snapshot.jobs.len());
            let mut text = consequence(&proposal)
                .unwrap_or_else(|| format!("this removes what is left of `{}`", spec.name));
            if jobs > 0 {
                text += &format!(", and ends {}", count_jobs(jobs));
            }
            let agreed = self.context.operator.confirm(&text).await;
            if let Some((controller, lock)) = locked {
                if agreed.is_ok() && jobs > 0 {
                    // So that their files are closed, and they don't come back with the state.
                    self.working(&controller.label, &format!("ending {}", count_jobs(jobs)));
                    let _ = controller
                        .query("ending jobs", Script::new(script::SLURM).run("cancel_jobs"))
                        .await;
                }
                if agreed.is_err() {
                    lock.release().await;
                    return self.or_stop(agreed);
                }
                self.save_state(&controller).await;
                return self.sweep(cloud, spec, data).await;
            }
            self.or_stop(agreed)?;
        }
        self.sweep(cloud, spec, data).await
    }

    async fn sweep(&mut self, cloud: &dyn Cloud, spec: &Spec, data: Data) -> Result<(), Stopped> {
        self.went_on = true;
        let destroyed = cloud.destroy(spec, data).await;
        self.report.changes = cloud.take_changes();
        let result = self.or_stop(destroyed);
        let remedy = match result {
            Ok(()) => "`cluster up` attaches it again, and `cluster down --delete-data` deletes it",
            Err(Stopped) => "run `cluster down` again",
        };
        self.tell_bill(cloud, spec, remedy).await;
        result
    }

    pub(super) async fn tell_bill(&mut self, cloud: &dyn Cloud, spec: &Spec, remedy: &str) {
        let message = match cloud.billed(spec).await {
            Ok(billed) if billed.is_empty() => return,
            Ok(billed) => format!("kept, and still billed: {}", billed.join("; ")),
            Err(_) => "what was made is kept, and may still be billed".into(),
        };
        self.found([Finding::warning(Code::StillBilled, message).remedy(remedy)]);
    }
}
