//! The gateway of a hybrid cluster, and the link from the lab to it.

use std::net::Ipv4Addr;

use cluster_core::{
    model::names::ClusterId,
    spec::{GATEWAY_NAME, Link},
};
use cluster_host::{
    engine::{self, Manifest, Plan, Secrets},
    stored,
};
use cluster_playbook::{
    cluster::link::{CloudNote, GatewayAccess, GatewayCopy, cloud_spec},
    features::{self, steward::PROGRAM},
};

use super::{
    costs::hand_over_prices,
    hosts::{CloudState, Hosts},
    inputs::Inputs,
    preflight::checked_target,
    prepare::prepare,
    program::for_steward,
    target::{Target, find_target},
};
use crate::{
    prelude::*,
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
    cloud: CloudState,
) -> Option<Box<LiveGateway>> {
    let is_preview = cloud == CloudState::AboutToChange;
    let is_ready = |it: &Host| {
        !it.is_off()
            && it.instance.as_ref().is_some_and(|it| it.launch_key.is_none() || !is_preview)
    };
    let host = inventory.gateway.clone().filter(is_ready)?;
    match probe(session, spec, &host).await {
        Ok(gateway) => {
            if let Some(admin) = inventory.admin.as_mut().filter(|it| it.keys_missing) {
                admin.keys.extend(gateway.live.facts.storage.admin_keys.iter().cloned());
            }
            return Some(gateway);
        }
        Err(_) if is_preview => inventory.hosts.retain(|it| it.instance.is_none()),
        Err(finding) => inventory.leave_cloud_out(with_diagnostics(session, &host, finding).await),
    }
    session.finished(&host.label(), false);
    None
}

/// Stops if the lab can't have the cloud of `spec`, before that cloud bills anything.
pub(crate) async fn check_lab_first(
    session: &mut Session<'_>,
    spec: &Spec,
    inputs: &mut Inputs,
    mut lab: Inventory,
) -> OrStop {
    lab.hosts.retain(|host| host.instance.is_none());
    let mut hosts = Hosts::reach(session, spec, inputs, lab, CloudState::AboutToChange).await?;
    checked_target(session, &mut hosts).await.map(drop)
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
        engine::plan_without_secrets(remote, resources.all(), &manifest, Plan::exactly).await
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

/// The way to the gateway as it is now, or else as the controller last heard.
pub(super) fn gateway_access(hosts: &Hosts<'_>) -> Option<GatewayAccess> {
    let link = hosts.spec.link()?;
    let present = hosts.gateway.as_ref().and_then(|it| it.access(link));
    present.or_else(|| hosts.cloud_note.as_ref()?.gateway.clone())
}

pub(super) fn wrong_cloud(hosts: &Hosts<'_>, found: Option<FoundCloud>) -> Option<Finding> {
    let found = found.filter(|_| hosts.controller().is_some() && !hosts.spec.is_for_steward)?;
    found.mismatch(hosts.cloud_note.as_ref(), hosts.record.as_ref())
}

/// Two labs with one name, in one account and region, would take each other's gateway.
pub(super) fn foreign_gateway(session: &Session<'_>, hosts: &Hosts<'_>) -> Option<Finding> {
    let ours = hosts.record.as_ref().map_or(&hosts.new_id, |it| &it.id);
    let theirs =
        hosts.gateway.as_ref()?.serves.as_ref().filter(|_| hosts.controller().is_some())?;
    (ours != theirs && !session.scope.adopt).then(|| {
        let message = format!("it serves another cluster that is also named `{}`", hosts.spec.name);
        let remedy = "give this cluster another `name`; if the other cluster is gone, take its cloud over with `--adopt`";
        Finding::error(Code::ForeignCluster, message).remedy(remedy).on(GATEWAY_NAME)
    })
}

/// The changes that [`join_cloud`] would make outside the lab.
pub(super) async fn gateway_changes(
    session: &Session<'_>,
    hosts: &Hosts<'_>,
    cluster: &Cluster,
) -> OrStop<Vec<Change>> {
    let (Some(link), Ok(cloud), Some(_)) =
        (hosts.spec.link(), session.sites.provisioning(), &hosts.inventory.gateway)
    else {
        return Ok(Vec::new());
    };
    let mut changes = cloud.plan_routes(hosts.spec, &lab_addresses(cluster)).await?;
    if cluster.gateway.is_none() {
        changes.extend(
            cluster
                .linked_nodes()
                .map(|it| Change::new(&it.name, Action::Start, "service cluster-link")),
        );
    }
    let Some(gateway) = &hosts.gateway else {
        changes.push(Change::new(GATEWAY_NAME, Action::Install, "the gateway's software"));
        return Ok(changes);
    };
    if let Some(program) = &hosts.inputs.program
        && program.is_due(&gateway.live.remote, true).await.map_err(for_steward)?
    {
        changes.push(Change::new(GATEWAY_NAME, Action::Install, format!("file {PROGRAM}")));
    }
    changes.extend(gateway.plan(cluster, link).await?.changes(GATEWAY_NAME));
    session.finished(GATEWAY_NAME, true);
    Ok(changes)
}

/// Sets the gateway up for the lab's hosts, which have their keys by now, and has them dial it.
pub(super) async fn join_cloud(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    mut target: Target,
    record: &mut Record,
) -> OrStop<Target> {
    let Some((link, mut gateway)) = hosts.spec.link().zip(hosts.gateway.take()) else {
        return Ok(target);
    };
    let (cloud, remote) = (session.sites.provisioning()?, gateway.live.remote.clone());
    session.stop_if_lock_lost()?;
    cloud.grant_controller_role(hosts.spec).await?;
    cloud.route_to_lab(hosts.spec, &lab_addresses(&target.cluster)).await?;
    // Before its config, which an older one may not read.
    install_on_gateway(session, hosts, &remote).await?;
    hand_over_prices(session, hosts, &remote, record).await?;
    let plan = gateway.plan(&target.cluster, link).await?;
    let applied =
        apply_plans(session, &[(&remote, GATEWAY_NAME.into(), &plan)], &Secrets::default()).await;
    applied.into_iter().collect::<Result<()>>()?;
    if !plan.is_empty() {
        gateway = probe(session, hosts.spec, &gateway.host).await?;
    }
    let unreached = try_directory(hosts.spec, &remote).await?;
    session.found(unreached);
    session.finished(GATEWAY_NAME, true);
    let note = CloudNote {
        config: hosts.spec.cloud_config(),
        gateway: gateway.access(link),
        id: hosts.inventory.cluster_id.clone(),
    };
    hosts.gateway = Some(gateway);
    if hosts.cloud_note.as_ref() != Some(&note) {
        save_note(&target.controller.remote, &note).await?;
    }
    if target.cluster.gateway != note.gateway {
        target = find_target(session, hosts).await?;
        target = prepare(session, hosts, target, record).await?;
    }
    let lab = target.members().filter(|it| it.node.elastic.is_none() && hosts.is_live(it));
    let faults = try_link(link, lab.map(|it| &it.remote)).await;
    if !faults.is_empty() {
        // An image takes an instance of the group, and would be of no use.
        hosts
            .inventory
            .reserve
            .iter_mut()
            .flat_map(|it| it.pools.values_mut())
            .for_each(|it| it.must_wait_for_image = true);
    }
    session.found(faults);
    Ok(target)
}

async fn install_on_gateway(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    gateway: &Remote,
) -> OrStop {
    let Some(program) = &hosts.inputs.program else { return Ok(()) };
    if program.is_due(gateway, true).await.map_err(for_steward)? {
        let change = Change::new(GATEWAY_NAME, Action::Install, format!("file {PROGRAM}"));
        session.working(GATEWAY_NAME, &change.action.activity(&change.resource));
        program.install(gateway, true).await.map_err(for_steward)?;
        session.report.changes.push(change);
    }
    Ok(())
}
