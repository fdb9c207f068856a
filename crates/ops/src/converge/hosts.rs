//! The hosts that a run has reached, and what it knows of their cluster.

use std::collections::BTreeSet;

use cluster_core::model::names::{ClusterId, PartitionName};
use cluster_playbook::cluster::{History, link::CloudNote, people::GivenIds};

use super::{
    addresses::try_addresses,
    gateway::{LiveGateway, foreign_gateway, reach_gateway, wrong_cloud},
    inputs::Inputs,
    old_cloud::{OldCloud, find_old_cloud},
    outside::try_outside_services,
    target::{Member, Round, Target},
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session, Stop,
        batches::apply_plans,
        hosts::{Live, Machine, soften_if_elastic, survey},
        own_cloud::FoundCloud,
        successor::find_successor,
    },
    store::record::Record,
};

/// Whether the run has yet to change the cloud. A gateway that does not answer may do so afterwards.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CloudState {
    AboutToChange,
    Ready,
}

pub(crate) struct Hosts<'a> {
    pub(super) spec: &'a Spec,
    pub(super) inputs: &'a mut Inputs,
    /// Its hosts have moved to `machines`.
    pub(super) inventory: Inventory,
    pub(super) machines: Vec<Machine>,
    pub(super) gateway: Option<Box<LiveGateway>>,
    pub(super) old_cloud: Option<Box<OldCloud>>,
    /// As it is on the controller, like the next three.
    pub(super) record: Option<Record>,
    pub(super) given_ids: GivenIds,
    pub(super) cloud_note: Option<CloudNote>,
    pub(super) history: History,
    /// The cluster's id, if it has no record yet.
    pub(super) new_id: ClusterId,
    /// Those that keep their `DefCpuPerGPU` in this run.
    pub(super) deferred_partitions: BTreeSet<PartitionName>,
}

impl<'a> Hosts<'a> {
    /// Probes the hosts of `inventory`, and the services that they depend on.
    pub(crate) async fn reach(
        session: &mut Session<'_>,
        spec: &'a Spec,
        inputs: &'a mut Inputs,
        mut inventory: Inventory,
        cloud: CloudState,
    ) -> OrStop<Self> {
        let new_id = inventory.cluster_id.clone().map_or_else(ClusterId::random, Ok)?;
        let found_cloud = FoundCloud::of(&inventory);
        let gateway = Box::pin(reach_gateway(session, spec, &mut inventory, cloud)).await;
        let mut machines = survey(session, spec, std::mem::take(&mut inventory.hosts)).await;
        let controller =
            machines.iter().find(|it| it.is_controller()).and_then(|it| it.live.as_ref());
        let mut record = controller.and_then(|live| live.record.clone());
        // The record outlives a cloud's machines, and what it says of one is not true of the next.
        let exists = |id: &MachineId| machines.iter().any(|it| it.host.machine_id() == Some(id));
        if let Some(record) = &mut record {
            record.nodes.retain(|node| node.machine.as_ref().is_none_or(exists));
        }
        let given_ids = controller.and_then(|live| live.given_ids.clone()).unwrap_or_default();
        let cloud_note = controller.and_then(|live| live.cloud.clone());
        session.report_or_stop(find_successor(&machines).await.filter(|it| it.answers).map(|it| {
            let message = format!("the nodes now have another controller, at {}, and this one would take them away", it.address);
            Finding::error(Code::ControllerAlive, message)
                .remedy("name that controller in the config; `cluster down --hosts OLD` cleans only the old controller")
        }))?;
        try_addresses(&mut machines, record.as_ref()).await;
        let mut hosts = Self {
            spec,
            inputs,
            inventory,
            machines,
            gateway,
            old_cloud: None,
            record,
            given_ids,
            cloud_note,
            history: History::default(),
            new_id,
            deferred_partitions: BTreeSet::new(),
        };
        session.report_or_stop(wrong_cloud(&hosts, found_cloud))?;
        session.report_or_stop(foreign_gateway(session, &hosts))?;
        Box::pin(find_old_cloud(session, &mut hosts)).await?;
        try_outside_services(session, &mut hosts, false).await?;
        Ok(hosts)
    }

    pub(super) fn controller(&self) -> Option<&Live> {
        self.machines.iter().find(|machine| machine.is_controller())?.live.as_ref()
    }

    pub(super) fn live(&self, member: &Member) -> Option<&Live> {
        self.machines[member.index].live.as_ref()
    }

    pub(super) fn is_live(&self, member: &Member) -> bool {
        self.live(member).is_some()
    }

    /// The error with which `member` has dropped out, if it has.
    pub(super) fn failure(&self, member: &Member) -> Option<Code> {
        self.machines[member.index].failure
    }

    /// Leaves a host out of the rest of the run. Without the controller there is no rest.
    pub(super) fn drop_host(
        &mut self,
        session: &mut Session<'_>,
        index: usize,
        finding: Option<Finding>,
    ) -> OrStop {
        let machine = &mut self.machines[index];
        let finding = finding.map(|it| soften_if_elastic(session, &machine.host, it));
        machine.failure =
            machine.failure.or(finding.as_ref().filter(|it| it.is_error()).map(|it| it.code));
        session.found(finding);
        if machine.live.take().is_some() {
            session.finished(&machine.host.label(), false);
        }
        if machine.is_controller() { Err(Stop::Reported) } else { Ok(()) }
    }

    pub(super) async fn save_record(
        &mut self,
        session: &mut Session<'_>,
        record: &Record,
        controller: &Remote,
    ) -> OrStop {
        session.require_lock()?;
        if self.record.as_ref() != Some(record) {
            record.save(controller).await?;
            self.record = Some(record.clone());
        }
        Ok(())
    }

    pub(super) async fn probe_again(
        &mut self,
        session: &mut Session<'_>,
        members: impl Iterator<Item = &Member>,
    ) -> OrStop {
        let probes = in_parallel(members.filter(|member| self.is_live(member)), async |member| {
            let host = &self.machines[member.index].host;
            (
                member.index,
                Live::probe(member.remote.clone(), self.spec, &session.scope, host).await,
            )
        });
        let probes = probes.await;
        self.update_hosts(session, probes)
    }

    /// Takes in what the machines at these places have answered, and drops those that failed.
    pub(super) fn update_hosts(
        &mut self,
        session: &mut Session<'_>,
        answers: Vec<(usize, Result<Live>)>,
    ) -> OrStop {
        for (index, live) in answers {
            match live {
                Ok(live) => self.machines[index].live = Some(live),
                Err(finding) => self.drop_host(session, index, Some(finding))?,
            }
        }
        Ok(())
    }

    pub(super) async fn load_secrets(&mut self, target: &Target, round: Round) -> OrStop {
        let (controller, plans) = (&target.controller, target.members().map(|it| it.plan(round)));
        Ok(self.inputs.secrets.load(&controller.remote, controller.plan(round), plans).await?)
    }

    /// Applies the plans of `members`, and drops those that fail.
    pub(super) async fn apply(
        &mut self,
        session: &mut Session<'_>,
        members: impl IntoIterator<Item = &Member>,
        round: Round,
    ) -> OrStop {
        let members = Vec::from_iter(members);
        let work: Vec<_> = members
            .iter()
            .map(|it| (&it.remote, it.node.name.to_string(), it.plan(round)))
            .collect();
        let results = apply_plans(session, &work, &self.inputs.secrets).await;
        let failures =
            members.iter().zip(results).filter_map(|(it, result)| Some((it.index, result.err()?)));
        // All are reported, even if the controller is among them.
        let outcomes: Vec<_> = failures
            .map(|(index, finding)| self.drop_host(session, index, Some(finding)))
            .collect();
        outcomes.into_iter().collect()
    }
}
