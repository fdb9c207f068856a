//! From the hosts' facts to the cluster that they can form, and each host's plans.

use cluster_host::engine::{self, Manifest, Observed, Plan, ReferenceSecrets};
use cluster_playbook::{
    checks,
    features::{self, NodeResources},
    slurm::Config,
};

use super::{gateway::gateway_access, hosts::Hosts, queue::spare_queued_jobs};
use crate::{
    prelude::*,
    session::{
        OrStop, Session, Stop,
        hosts::{Live, Machine},
    },
    store::record::Record,
};

/// The cluster to be, and the way there from the hosts' present state.
pub(super) struct Target {
    pub(super) cluster: Cluster,
    pub(super) controller: Member,
    pub(super) others: Vec<Member>,
}

/// A host that is fit to be set up.
pub(super) struct Member {
    /// Its place among the machines.
    pub(super) index: usize,
    pub(super) node: Node,
    pub(super) remote: Remote,
    /// Slurm is installed there, so its CPUs are known.
    pub(super) is_measured: bool,
    /// Slurm's settings for this node are as its slurmd has them.
    has_same_settings: bool,
    pub(super) prepare: Plan,
    pub(super) whole: Plan,
}

/// Which of a member's two plans is meant.
#[derive(Clone, Copy)]
pub(super) enum Round {
    /// The packages, and what other nodes depend on.
    Prepare,
    /// All that is still to do.
    Whole,
}

/// A member whose resources have been observed, and not yet compared.
struct Observation<'a> {
    index: usize,
    node: Node,
    live: &'a Live,
    resources: NodeResources,
    manifest: Manifest,
    observed: Observed,
}

impl Target {
    /// The controller, then the others.
    pub(super) fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        std::iter::once(&self.controller).chain(&self.others)
    }

    /// Tells the operator how the run has gone on each member.
    pub(super) fn finish(&self, session: &Session<'_>) {
        for Member { remote, .. } in self.members() {
            session.finished(&remote.label, !session.report.has_error_on(&remote.label));
        }
    }
}

impl Member {
    /// Whether its plan could change how jobs run there. Other nodes' coming and going does not.
    pub(super) fn needs_test_jobs(&self) -> bool {
        let only_peers_change = self.has_same_settings && self.whole.only_refreshes_peers();
        !self.whole.is_empty() && !only_peers_change
    }

    pub(super) fn plan(&self, round: Round) -> &Plan {
        match round {
            Round::Prepare => &self.prepare,
            Round::Whole => &self.whole,
        }
    }
}

impl Observation<'_> {
    fn member(
        &self,
        cluster: &Cluster,
        config: &Config,
        reference_secrets: ReferenceSecrets,
    ) -> Member {
        let Self { index, node, live, resources, manifest, observed } = self;
        Member {
            index: *index,
            node: node.clone(),
            remote: live.remote.clone(),
            is_measured: live.facts.cpus.is_some(),
            has_same_settings: live
                .facts
                .slurmd_options
                .contains(&config.digest_for(cluster, node)),
            prepare: Plan::adding(resources.prepare.iter(), manifest, observed, reference_secrets)
                .with_identity(manifest, node.identity.as_ref()),
            whole: Plan::exactly(resources.all(), manifest, observed, reference_secrets)
                .with_identity(manifest, node.identity.as_ref()),
        }
    }
}

/// Checks, observes and compares. A host that fails on the way changes the cluster, so the
/// others are looked at again.
pub(super) async fn find_target(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
) -> OrStop<Target> {
    loop {
        let (mut cluster, nodes) = assess(session, hosts)?;
        spare_queued_jobs(session, hosts, &mut cluster).await?;
        let config = Config::new(&cluster);
        let live = nodes
            .into_iter()
            .filter_map(|(index, node)| Some((index, node, hosts.machines[index].live.as_ref()?)));
        let results = in_parallel(live, async |(index, node, live)| {
            let resources = features::resources_of(&cluster, &config, &node, &live.facts);
            let blank = || Manifest::new(cluster.id.clone(), cluster.spec.name.clone());
            let manifest = live.manifest.clone().unwrap_or_else(blank);
            let observed = engine::observe(&live.remote, resources.all(), &manifest).await;
            let observed = observed.map_err(|finding| (index, finding))?;
            Ok(Observation { index, node, live, resources, manifest, observed })
        });
        let results = results.await;
        let failures: Vec<_> = results.iter().filter_map(|it| it.as_ref().err().cloned()).collect();
        if failures.is_empty() {
            let is_controller = |it: &&Observation| it.node.has(Role::Controller);
            let controller = results.iter().flatten().find(is_controller).ok_or(Stop::Reported)?;
            let reference_secrets = ReferenceSecrets {
                controller: &controller.observed,
                secrets: &hosts.inputs.secrets,
            };
            let others = results.iter().flatten().filter(|it| !is_controller(it));
            let others = others.map(|it| it.member(&cluster, &config, reference_secrets)).collect();
            return Ok(Target {
                controller: controller.member(&cluster, &config, reference_secrets),
                others,
                cluster,
            });
        }
        for (index, finding) in failures {
            hosts.drop_host(session, index, Some(finding))?;
        }
    }
}

/// Runs the checks. Returns the cluster, and each fit host's place and node.
fn assess(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
) -> OrStop<(Cluster, Vec<(usize, Node)>)> {
    let probed: Vec<_> = hosts.machines.iter().map(Machine::probed).collect();
    let policy = &session.context.policy;
    let assessment = checks::assess(
        hosts.spec,
        &session.scope,
        &hosts.inventory,
        &probed,
        hosts.record.as_ref().map(Record::recorded),
        &hosts.new_id,
        policy,
    );
    session.found(assessment.findings);
    let mut nodes = Vec::new();
    for (index, node) in assessment.members.into_iter().enumerate() {
        match node {
            Some(node) => nodes.push((index, node)),
            // With the controller out there is no cluster either.
            None => drop(hosts.drop_host(session, index, None)),
        }
    }
    let (materials, history) = (hosts.inputs.materials.clone(), hosts.history.clone());
    let mut cluster = Cluster {
        gateway: gateway_access(hosts),
        materials,
        history,
        ..assessment.cluster.ok_or(Stop::Reported)?
    };
    super::safekeeping::add_own_keys(session, hosts, &mut cluster);
    session.report_or_stop(cluster.history.refusal(cluster.controller.slurm))?;
    Ok((cluster, nodes))
}
