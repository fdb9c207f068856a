//! Brings a cluster into line with its spec, or tells what that would change.

mod addresses;
mod adopt;
mod configure;
mod consent;
mod costs;
pub(crate) mod departures;
mod elastic;
pub(crate) mod gateway;
pub(crate) mod image;
pub(crate) mod inputs;
mod install_program;
mod losses;
pub(crate) mod machines;
mod old_cloud;
pub(crate) mod outside;
mod preflight;
mod prepare;
mod preview;
mod program;
pub(crate) mod proposal;
mod queue;
pub(crate) mod removal;
pub(crate) mod rollback;
mod target;
pub(crate) mod test_jobs;
mod verify;

use std::collections::BTreeSet;

use cluster_core::{
    model::{
        finding::{Code, Finding, Result},
        names::{ClusterId, MachineId, PartitionName},
    },
    sites::provider::Inventory,
    spec::Spec,
};
use cluster_host::{facts::Contents, parallel::in_parallel, remote::Remote};
use cluster_playbook::cluster::{Cluster, History, link::CloudNote, people::GivenIds};

use self::{
    gateway::{LiveGateway, reach_gateway},
    inputs::Inputs,
    old_cloud::OldCloud,
    rollback::RollbackLog,
    target::{Member, Round, Target},
};
use crate::{
    session::{
        OrStop, Session, Stop,
        batches::{apply_plans, unmount_remote},
        disruption::drain_and_wait,
        hosts::{Live, Machine, soften_if_elastic, survey},
        own_cloud::FoundCloud,
    },
    store::{ledger::save_ledger, record::Record},
};

/// The hosts of a cluster on their way to its spec.
pub(crate) struct Convergence<'a, 'c> {
    session: &'a mut Session<'c>,
    log: &'a mut RollbackLog,
    spec: Spec,
    inputs: Inputs,
    /// Its hosts have moved to `machines`.
    inventory: Inventory,
    machines: Vec<Machine>,
    gateway: Option<Box<LiveGateway>>,
    old_cloud: Option<Box<OldCloud>>,
    /// As it is on the controller, like the next two.
    record: Option<Record>,
    ledger: GivenIds,
    cloud_note: Option<CloudNote>,
    /// The cluster's id, if it has no record yet.
    new_id: ClusterId,
    history: History,
    /// Those that keep their `DefCpuPerGPU` in this run.
    deferred_partitions: BTreeSet<PartitionName>,
}

impl<'a, 'c> Convergence<'a, 'c> {
    /// Probes the hosts of `inventory`.
    pub(crate) async fn begin(
        session: &'a mut Session<'c>,
        log: &'a mut RollbackLog,
        spec: Spec,
        inputs: Inputs,
        mut inventory: Inventory,
    ) -> OrStop<Self> {
        let new_id = inventory.cluster_id.clone().map_or_else(ClusterId::random, Ok)?;
        let found_cloud = FoundCloud::of(&inventory);
        let gateway = Box::pin(reach_gateway(session, &spec, &mut inventory)).await;
        let mut machines = survey(session, &spec, std::mem::take(&mut inventory.hosts)).await;
        let controller =
            machines.iter().find(|it| it.is_controller()).and_then(|it| it.live.as_ref());
        let mut record = controller.and_then(|live| live.record.clone());
        // The record outlives a cloud's machines, and what it says of one is not true of the next.
        let exists = |id: &MachineId| machines.iter().any(|it| it.host.machine_id() == Some(id));
        if let Some(record) = &mut record {
            record.nodes.retain(|node| node.machine.as_ref().is_none_or(exists));
        }
        let ledger = controller.and_then(|live| live.ledger.clone()).unwrap_or_default();
        let cloud_note = controller.and_then(|live| live.cloud.clone());
        addresses::try_addresses(&mut machines, record.as_ref()).await;
        let mut convergence = Self {
            session,
            log,
            spec,
            inputs,
            inventory,
            machines,
            gateway,
            old_cloud: None,
            record,
            ledger,
            cloud_note,
            new_id,
            history: History::default(),
            deferred_partitions: BTreeSet::new(),
        };
        convergence.session.report_or_stop(convergence.wrong_cloud(found_cloud))?;
        convergence.session.report_or_stop(convergence.foreign_gateway())?;
        Box::pin(convergence.find_old_cloud()).await?;
        convergence.try_outside_services(false).await?;
        Ok(convergence)
    }

    /// Makes the changes, and proves that the nodes work. Needs the lock.
    pub(crate) async fn converge(mut self) -> OrStop {
        let target = Box::pin(self.approved_target()).await?;
        let departures = self.departures(&target.cluster).await;
        self.session.approve(consent::departing_containers(&departures).await).await?;
        let record = self.record.clone().map_or_else(|| Record::new(&target.cluster), Ok);
        let mut record = record?;
        self.note_touched_hosts(&mut record, &target).await?;

        self.log.has_unmounted = target.members().any(|member| member.whole.unmounts());
        unmount_remote(self.session, target.members().map(|it| (&it.remote, &it.whole))).await;
        let target = Box::pin(self.prepare(target, &mut record)).await?;
        let mut target = Box::pin(self.join_cloud(target, &mut record)).await?;
        let has_made_images = image::are_needed_early(&self.inventory);
        if has_made_images {
            image::make_images(self.session, &target.cluster, &self.inventory).await;
        }
        if self.inventory.has_unfinished_storage {
            target = Box::pin(self.finish_storage(&mut record)).await?;
        }
        let controller = target.controller.remote.clone();
        // Only now, when the homes that an earlier cluster left are in sight.
        if target.cluster.roster.given_ids != self.ledger {
            save_ledger(&target.cluster.roster.given_ids, &controller).await?;
        }
        self.note_used_disks().await?;
        self.session.found(missing_shares(&target.cluster));

        // Before the record changes its format, or the steward could end no instance.
        self.install_programs(&target).await?;
        target.others.retain(|member| self.is_live(member));
        if !self.spec.is_hybrid() {
            self.hand_over_prices(&controller, &record).await?;
        }
        outside::add_database(self.session, &controller, &target.cluster, &self.inputs).await?;
        let disruption = self.approve_losses(&target).await?;
        drain_and_wait(self.session, &controller, &disruption).await?;
        Box::pin(self.remove_old_cloud(&controller)).await?;
        self.hold_jobs_of_shared_uids(&target).await?;
        self.free_jobs_of_departing_nodes(&target).await?;
        self.configure(&target, &mut record).await?;
        target.others.retain(|member| self.is_live(member));

        self.commit_adoption()?;

        self.clean_departed(&departures, &target.cluster, &mut record).await;
        disruption.mark(&mut self.session.report.changes);
        self.reopen_elastic(&target.cluster, &controller).await?;
        if self.spec.is_hybrid() || self.spec.budget.is_some() {
            self.start_meter(&controller).await?;
        }
        self.free_jobs_of_budget(&target).await?;
        let verified = verify::verify(self.session, &target, &mut record.unverified).await;
        let verified = self.session.reported(verified);
        self.save(&record, &controller).await?;
        self.finish_hosts(&target);
        verified?;
        if !has_made_images {
            image::make_images(self.session, &target.cluster, &self.inventory).await;
        }
        Ok(())
    }

    /// Has the clouds make the storage that needs a client, now that the nodes and the images have one.
    async fn finish_storage(&mut self, record: &mut Record) -> OrStop<Target> {
        if self
            .session
            .report
            .findings
            .iter()
            .any(|it| it.code == Code::StepFailed && it.is_error())
        {
            let note = "no new file system is made, and billed, until every node can mount it";
            self.session.found([Finding::info(Code::ShareUnavailable, note)]);
            return Err(Stop::Reported);
        }
        self.session.stop_if_lock_lost()?;
        let finished = self.session.sites.finish_storage(&self.spec).await?;
        self.inventory.lustre = finished.lustre;
        let target = self.target().await?;
        self.prepare(target, record).await
    }

    /// The target, once it has passed every check and question and no job is in its way.
    async fn approved_target(&mut self) -> OrStop<Target> {
        let mut target = self.checked_target().await?;
        self.session.require_lock()?;
        self.session.report_or_stop(self.undone_edits(&target))?;
        let disruption = self.approve_losses(&target).await?;
        if self.adopt(&target).await? {
            target = self.target().await?;
        }
        self.session.has_begun = true;
        self.log.record = Some(self.record.clone());
        if disruption.is_empty() {
            return Ok(target);
        }
        drain_and_wait(self.session, &target.controller.remote, &disruption).await?;
        // The wait may have taken days.
        self.probe_again(target.members()).await?;
        let target = self.target().await?;
        let losses = self.bystanders(&target).await?;
        self.session.approve(losses).await?;
        Ok(target)
    }

    /// Tries the database and an outside directory from the controller.
    async fn try_outside_services(&mut self, is_prepared: bool) -> OrStop {
        let Some(controller) = self.controller().map(|live| live.remote.clone()) else {
            return Ok(());
        };
        let recorded = self.record.as_ref().and_then(|record| record.accounting.as_ref());
        self.history = outside::inspect(
            self.session,
            &controller,
            &self.spec,
            &self.inputs,
            recorded,
            is_prepared,
        )
        .await?;
        Ok(())
    }

    fn controller(&self) -> Option<&Live> {
        self.machines.iter().find(|machine| machine.is_controller())?.live.as_ref()
    }

    fn live(&self, member: &Member) -> Option<&Live> {
        self.machines[member.index].live.as_ref()
    }

    fn is_live(&self, member: &Member) -> bool {
        self.live(member).is_some()
    }

    /// Leaves a host out of the rest of the run. Without the controller there is no rest.
    fn drop_host(&mut self, index: usize, finding: Option<Finding>) -> OrStop {
        let machine = &mut self.machines[index];
        self.session.found(finding.map(|it| soften_if_elastic(self.session, &machine.host, it)));
        if machine.live.take().is_some() {
            self.session.finished(&machine.host.label(), false);
        }
        if machine.is_controller() { Err(Stop::Reported) } else { Ok(()) }
    }

    /// Before any change, notes in the record which hosts will be touched and must be verified.
    async fn note_touched_hosts(&mut self, record: &mut Record, target: &Target) -> OrStop {
        // Until every host has Slurm, the config is only a forecast, and is not applied.
        let is_final = target.members().all(|it| it.is_measured);
        for member @ Member { node, .. } in target.members().filter(|it| it.node.elastic.is_none())
        {
            match record.hosts.iter_mut().find(|known| known.is_same_place(&node.login)) {
                // A cloud's machine needs no cleaning: it goes as a whole.
                _ if node.machine.is_some() => {}
                Some(known) => known.clone_from(&node.login),
                None => record.hosts.push(node.login.clone()),
            }
            let is_new = record.node(&node.name).is_none();
            if is_new || !member.prepare.is_empty() || (is_final && member.needs_test_jobs()) {
                record.unverified.insert(node.name.clone());
            }
        }
        self.save(record, &target.controller.remote).await
    }

    async fn save(&mut self, record: &Record, controller: &Remote) -> OrStop {
        self.session.require_lock()?;
        if self.record.as_ref() != Some(record) {
            record.save(controller).await?;
            self.record = Some(record.clone());
        }
        Ok(())
    }

    async fn probe_again(&mut self, members: impl Iterator<Item = &Member>) -> OrStop {
        let probes = in_parallel(members.filter(|member| self.is_live(member)), async |member| {
            let host = &self.machines[member.index].host;
            (member.index, Live::probe(member.remote.clone(), &self.spec, host).await)
        });
        let probes = probes.await;
        self.update_hosts(probes)
    }

    /// Takes in what the machines at these places have answered, and drops those that failed.
    fn update_hosts(&mut self, answers: Vec<(usize, Result<Live>)>) -> OrStop {
        for (index, live) in answers {
            match live {
                Ok(live) => self.machines[index].live = Some(live),
                Err(finding) => self.drop_host(index, Some(finding))?,
            }
        }
        Ok(())
    }

    /// Before a disk is shared, its cloud learns that it is not blank any more.
    async fn note_used_disks(&mut self) -> OrStop {
        for Machine { host, live, .. } in &self.machines {
            let Some((live, cloud)) =
                live.as_ref().zip(self.session.sites.control_of(host).cloud())
            else {
                continue;
            };
            for (disk, contents) in live.facts.storage.disks.values() {
                if disk.new && matches!(contents, Contents::FileSystem { .. }) {
                    cloud.note_disk_used(&disk.serial).await?;
                }
            }
        }
        Ok(())
    }

    async fn load_secrets(&mut self, target: &Target, round: Round) -> OrStop {
        let (controller, plans) = (&target.controller, target.members().map(|it| it.plan(round)));
        Ok(self.inputs.secrets.load(&controller.remote, controller.plan(round), plans).await?)
    }

    /// Applies the plans of `members`, and drops those that fail.
    async fn apply(&mut self, members: impl IntoIterator<Item = &Member>, round: Round) -> OrStop {
        let members = Vec::from_iter(members);
        let work: Vec<_> = members
            .iter()
            .map(|it| (&it.remote, it.node.name.to_string(), it.plan(round)))
            .collect();
        let results = apply_plans(self.session, &work, &self.inputs.secrets).await;
        let failures =
            members.iter().zip(results).filter_map(|(it, result)| Some((it.index, result.err()?)));
        // All are reported, even if the controller is among them.
        let outcomes: Vec<_> =
            failures.map(|(index, finding)| self.drop_host(index, Some(finding))).collect();
        outcomes.into_iter().collect()
    }

    fn finish_hosts(&self, target: &Target) {
        for Member { remote, .. } in target.members() {
            let mut errors = self.session.report.findings.iter().filter(|it| it.is_error());
            self.session
                .finished(&remote.label, !errors.any(|it| it.host.as_ref() == Some(&remote.label)));
        }
    }
}

fn missing_shares(cluster: &Cluster) -> Vec<Finding> {
    let message = |path| format!("{path} is left out: its server is not ready");
    cluster.missing_shares().map(|it| Finding::error(Code::ShareUnavailable, message(it))).collect()
}
