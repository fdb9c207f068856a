//! The gateway of a hybrid cluster, and the link from the lab to it.

use std::net::Ipv4Addr;

use cluster_core::{
    model::{
        change::{Action, Change},
        finding::{Code, Finding, Result},
        names::ClusterId,
    },
    sites::provider::Inventory,
    spec::{GATEWAY_NAME, Host, Link, Spec},
};
use cluster_host::{
    engine::{self, Manifest, Plan, ReferenceSecrets, Secrets},
    remote::Remote,
    script::Script,
    stored,
};
use cluster_playbook::{
    cluster::{
        Cluster,
        link::{CloudNote, GatewayAccess, GatewayCopy, cloud_spec},
    },
    features::{self, steward::PROGRAM},
};

use super::{
    Convergence, inputs::Inputs, program::for_steward, rollback::RollbackLog, target::Target,
};
use crate::{
    calls,
    session::{
        OrStop, Session,
        batches::apply_plans,
        hosts::{Live, reach, with_diagnostics},
        link::{try_directory, try_link},
        own_cloud::{FoundCloud, fetch_note, save_note},
    },
    store::record::Record,
};

/// A gateway that has answered its probe.
pub(super) struct LiveGateway {
    host: Host,
    pub(super) live: Live,
    /// The cluster whose lab it serves, once it has been set up.
    serves: Option<ClusterId>,
}

async fn probe(session: &Session<'_>, spec: &Spec, host: &Host) -> Result<Box<LiveGateway>> {
    let live = reach(session, &cloud_spec(&spec.cloud_config())?, host).await?;
    let script = Script::of(calls::link_checks::show_gateway_copy());
    // One that is damaged is about to be written anew.
    let copy = stored::read::<GatewayCopy>(&live.remote.query("reading its config", script).await?);
    let copy = copy.or_else(|it| if it.code == Code::BadAnswer { Ok(None) } else { Err(it) })?;
    Ok(Box::new(LiveGateway { host: host.clone(), live, serves: copy.map(|it| it.cluster_id) }))
}

/// If it does not answer, the run goes on with the lab alone.
pub(super) async fn reach_gateway(
    session: &Session<'_>,
    spec: &Spec,
    inventory: &mut Inventory,
) -> Option<Box<LiveGateway>> {
    let is_ready = |it: &Host| {
        !it.is_off()
            && it
                .instance
                .as_ref()
                .is_some_and(|it| it.launch_key.is_none() || !spec.scope.is_preview)
    };
    let host = inventory.gateway.clone().filter(is_ready)?;
    match probe(session, spec, &host).await {
        Ok(gateway) => {
            if let Some(admin) = inventory.admin.as_mut().filter(|it| it.keys_missing) {
                admin.keys.extend(gateway.live.facts.storage.admin_keys.iter().cloned());
            }
            return Some(gateway);
        }
        Err(_) if spec.scope.is_preview => inventory.hosts.retain(|it| it.instance.is_none()),
        Err(finding) => inventory.leave_cloud_out(with_diagnostics(session, &host, finding).await),
    }
    session.finished(&host.label(), false);
    None
}

/// Stops if the lab can't have the cloud of `spec`, before that cloud bills anything.
pub(crate) async fn check_lab_first(
    session: &mut Session<'_>,
    spec: &Spec,
    inputs: Inputs,
    inventory: &Inventory,
) -> OrStop<Inputs> {
    let (mut spec, mut lab, mut log) = (spec.clone(), inventory.clone(), RollbackLog::default());
    spec.scope.is_preview = true;
    lab.hosts.retain(|host| host.instance.is_none());
    let mut convergence = Convergence::begin(session, &mut log, spec, inputs, lab).await?;
    convergence.checked_target().await?;
    Ok(convergence.inputs)
}

/// Leaves word on the controller that the cluster is about to have a cloud.
pub(super) async fn note_cloud(controller: &Remote, spec: &Spec) -> Result<()> {
    if fetch_note(controller).await?.is_some() {
        return Ok(());
    }
    save_note(controller, &CloudNote { config: spec.cloud_config(), gateway: None, id: None }).await
}

fn lab_addresses(cluster: &Cluster) -> Vec<Ipv4Addr> {
    cluster.linked_nodes().map(|node| node.address).collect()
}

impl LiveGateway {
    async fn plan(&self, cluster: &Cluster, link: Link) -> Result<Plan> {
        let Live { remote, facts, manifest, .. } = &self.live;
        let resources = features::gateway::resources_of(cluster, link, facts);
        let manifest = manifest
            .clone()
            .unwrap_or_else(|| Manifest::new(cluster.id.clone(), cluster.spec.name.clone()));
        let (observed, secrets) =
            (engine::observe(remote, resources.all(), &manifest).await?, Secrets::default());
        let reference_secrets = ReferenceSecrets { controller: &observed, secrets: &secrets };
        Ok(Plan::exactly(resources.all(), &manifest, &observed, reference_secrets))
    }

    /// `None` until it has a key.
    pub(super) fn access(&self, link: Link) -> Option<GatewayAccess> {
        let facts = &self.live.facts;
        Some(GatewayAccess {
            public_address: self.host.instance.as_ref()?.public_address?,
            link_key: facts.link_key_for(link.gateway_address())?.clone(),
            host_keys: Vec::from_iter(facts.sshd.as_ref()?.stewards_key().cloned()),
        })
    }
}

impl Convergence<'_, '_> {
    /// The way to the gateway as it is now, or else as the controller last heard.
    pub(super) fn gateway_access(&self) -> Option<GatewayAccess> {
        let link = self.spec.link()?;
        let present = self.gateway.as_ref().and_then(|it| it.access(link));
        present.or_else(|| self.cloud_note.as_ref()?.gateway.clone())
    }

    pub(super) fn wrong_cloud(&self, found: Option<FoundCloud>) -> Option<Finding> {
        let found = found.filter(|_| self.controller().is_some() && !self.spec.scope.is_steward)?;
        found.mismatch(self.cloud_note.as_ref(), self.record.as_ref())
    }

    /// Two labs with one name, in one account and region, would take each other's gateway.
    pub(super) fn foreign_gateway(&self) -> Option<Finding> {
        let ours = self.record.as_ref().map_or(&self.new_id, |it| &it.id);
        let theirs =
            self.gateway.as_ref()?.serves.as_ref().filter(|_| self.controller().is_some())?;
        (ours != theirs && !self.spec.scope.adopt).then(|| {
            let message = format!("it serves another cluster that is also named `{}`", self.spec.name);
            let remedy = "give this cluster another `name`; if the other cluster is gone, take its cloud over with `--adopt`";
            Finding::error(Code::ForeignCluster, message).remedy(remedy).on(GATEWAY_NAME)
        })
    }

    /// The changes that [`Self::join_cloud`] would make outside the lab.
    pub(super) async fn gateway_changes(&mut self, cluster: &Cluster) -> OrStop<Vec<Change>> {
        let (Some(link), Ok(cloud), Some(_)) =
            (self.spec.link(), self.session.sites.provisioning(), &self.inventory.gateway)
        else {
            return Ok(Vec::new());
        };
        let mut changes = cloud.plan_routes(&self.spec, &lab_addresses(cluster)).await?;
        if cluster.gateway.is_none() {
            changes.extend(
                cluster
                    .linked_nodes()
                    .map(|it| Change::new(&it.name, Action::Start, "service cluster-link")),
            );
        }
        let Some(gateway) = &self.gateway else {
            changes.push(Change::new(GATEWAY_NAME, Action::Install, "the gateway's software"));
            return Ok(changes);
        };
        if let Some(program) = &self.inputs.program
            && program.is_due(&gateway.live.remote, true).await.map_err(for_steward)?
        {
            changes.push(Change::new(GATEWAY_NAME, Action::Install, format!("file {PROGRAM}")));
        }
        changes.extend(gateway.plan(cluster, link).await?.changes(GATEWAY_NAME));
        self.session.finished(GATEWAY_NAME, true);
        Ok(changes)
    }

    /// Sets the gateway up for the lab's hosts, which have their keys by now, and has them dial it.
    pub(super) async fn join_cloud(
        &mut self,
        mut target: Target,
        record: &mut Record,
    ) -> OrStop<Target> {
        let Some((link, mut gateway)) = self.spec.link().zip(self.gateway.take()) else {
            return Ok(target);
        };
        let (cloud, remote) = (self.session.sites.provisioning()?, gateway.live.remote.clone());
        self.session.stop_if_lock_lost()?;
        cloud.grant_controller_role(&self.spec).await?;
        cloud.route_to_lab(&self.spec, &lab_addresses(&target.cluster)).await?;
        // Before its config, which an older one may not read.
        self.install_on_gateway(&remote).await?;
        self.hand_over_prices(&remote, record).await?;
        let plan = gateway.plan(&target.cluster, link).await?;
        let applied = apply_plans(
            self.session,
            &[(&remote, GATEWAY_NAME.into(), &plan)],
            &Secrets::default(),
        )
        .await;
        applied.into_iter().collect::<Result<()>>()?;
        if !plan.is_empty() {
            gateway = probe(self.session, &self.spec, &gateway.host).await?;
        }
        let unreached = try_directory(&self.spec, &remote).await?;
        self.session.found(unreached);
        self.session.finished(GATEWAY_NAME, true);
        let note = CloudNote {
            config: self.spec.cloud_config(),
            gateway: gateway.access(link),
            id: self.inventory.cluster_id.clone(),
        };
        self.gateway = Some(gateway);
        if self.cloud_note.as_ref() != Some(&note) {
            save_note(&target.controller.remote, &note).await?;
        }
        if target.cluster.gateway != note.gateway {
            target = self.target().await?;
            target = self.prepare(target, record).await?;
        }
        let lab = target.members().filter(|it| it.node.elastic.is_none() && self.is_live(it));
        let faults = try_link(link, lab.map(|it| &it.remote)).await;
        if !faults.is_empty() {
            // An image takes an instance of the group, and would be of no use.
            self.inventory
                .reserve
                .iter_mut()
                .flat_map(|it| it.pools.values_mut())
                .for_each(|it| it.must_wait_for_image = true);
        }
        self.session.found(faults);
        Ok(target)
    }

    async fn install_on_gateway(&mut self, gateway: &Remote) -> OrStop {
        let Some(program) = &self.inputs.program else { return Ok(()) };
        if program.is_due(gateway, true).await.map_err(for_steward)? {
            let change = Change::new(GATEWAY_NAME, Action::Install, format!("file {PROGRAM}"));
            self.session.working(GATEWAY_NAME, &change.action.activity(&change.resource));
            program.install(gateway, true).await.map_err(for_steward)?;
            self.session.report.changes.push(change);
        }
        Ok(())
    }
}
