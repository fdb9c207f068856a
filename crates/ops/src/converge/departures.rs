//! The cleaning of hosts that leave the cluster.

use cluster_core::spec::Login;
use cluster_host::engine::{self, Manifest, Observed, Plan, Secrets};

use super::hosts::Hosts;
use crate::{
    prelude::*,
    session::{
        Session,
        batches::{apply_plans, unmount_remote},
        hosts::{Live, absent_hosts, host_failed, reach},
        routes::tunnel,
    },
    store::record::Record,
};

/// A host that is about to lose everything of ours.
pub(super) struct Departure {
    pub(super) login: Login,
    pub(super) name: String,
    pub(super) plan: Plan,
    pub(super) remote: Remote,
}

pub(super) async fn removal_plan(
    remote: &Remote,
    manifest: &Manifest,
    data: &[HostPath],
) -> Result<Plan> {
    let observed: Observed = engine::observe(remote, [].iter(), manifest).await?;
    Ok(Plan::removing(manifest, &observed, data, cluster_playbook::features::leftovers()))
}

pub(super) fn departure(
    host: &Host,
    record: Option<&Record>,
    live: &Live,
    plan: Plan,
) -> Departure {
    let recorded = record
        .and_then(|record| record.nodes.iter().find(|node| node.login.is_same_place(&host.login)));
    let name = recorded.map_or_else(|| host.label(), |node| node.name.to_string());
    Departure { login: host.login.clone(), name, plan, remote: live.remote.clone() }
}

fn departing_host(record: &Record, login: Login) -> Host {
    let at_address = || {
        record
            .nodes
            .iter()
            .find(|it| login.via.is_some() && it.address.to_string() == login.host.as_str())
    };
    let node = record.node_at(&login).or_else(at_address);
    let mut host = Host::new(login.clone(), []);
    (host.name, host.expected) =
        (node.map(|it| it.name.clone()), node.and_then(|it| it.identity.clone()));
    host
}

/// Plans the cleaning of recorded hosts that the config does not list. `listed_boots` keeps
/// a machine from being cleaned when only the way to it has changed.
pub(super) async fn plan_departures(
    session: &mut Session<'_>,
    spec: &Spec,
    record: &Record,
    logins: Vec<Login>,
    listed_boots: &[&str],
) -> Vec<Departure> {
    let hosts: Vec<_> = logins.into_iter().map(|login| departing_host(record, login)).collect();
    let plans = in_parallel(&hosts, async |host| {
        let live = reach(session, spec, host).await?;
        let manifest = live.manifest_of(&record.id);
        let Some(manifest) = manifest.filter(|_| !listed_boots.contains(&&*live.facts.boot_id))
        else {
            return Ok(None);
        };
        let plan = removal_plan(&live.remote, manifest, &[]).await?;
        Ok(Some(departure(host, Some(record), &live, plan)))
    });
    let mut departures = Vec::new();
    for (host, result) in hosts.iter().zip(plans.await) {
        departures.extend(result.unwrap_or_else(|cause: Finding| {
            let message = format!(
                "it has left the config, but still has the files of `cluster`: {}",
                cause.message
            );
            session.has_unclean_host = true;
            let remedy = format!("if it comes back, run `cluster down --hosts {}`", host.login);
            host_failed(
                session,
                host,
                Finding::warning(Code::HostNotCleaned, message).remedy(remedy).on(host.label()),
            );
            None
        }));
    }
    departures
}

/// Cleans the hosts, and says for each whether it is clean now.
pub(super) async fn clean(session: &mut Session<'_>, departures: &[Departure]) -> Vec<bool> {
    let work: Vec<_> = departures.iter().map(|d| (&d.remote, d.name.clone(), &d.plan)).collect();
    unmount_remote(session, departures.iter().map(|it| (&it.remote, &it.plan))).await;
    let results = apply_plans(session, &work, &Secrets::default()).await;
    let mut cleaned = Vec::new();
    for (departure, result) in departures.iter().zip(results) {
        let succeeded = session.tolerate(result).is_some();
        session.finished(&departure.remote.label, succeeded);
        cleaned.push(succeeded);
    }
    cleaned
}

/// The hosts that hold something of ours and have left the config.
pub(super) async fn find_departures(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    cluster: &Cluster,
) -> Vec<Departure> {
    let Some(record) = &hosts.record else { return Vec::new() };
    let is_member =
        |node: &Node| hosts.machines.iter().any(|m| m.live.is_some() && m.host.login == node.login);
    let has_left = |login: &&Login| {
        let was = record.nodes.iter().find(|node| node.login.is_same_place(login));
        let successor = was.and_then(|was| cluster.nodes.iter().find(|node| node.name == was.name));
        // A node that is kept as recorded may be this very machine, at an address that is off.
        session.scope.covers(was.map_or(login.host.as_str(), |was| was.name.as_str()))
            && successor.is_none_or(is_member)
    };
    let mut left: Vec<_> =
        absent_hosts(record, &hosts.machines).into_iter().filter(has_left).cloned().collect();
    // A replaced machine whose login now leads to its successor still has its address.
    let gateway = hosts.machines.iter().find(|it| it.is_controller()).map(|it| &it.host.login);
    let replaced = record.nodes.iter().filter(|it| cluster.replaced.contains(&it.name));
    let is_taken = |node: &Node| cluster.nodes.iter().any(|it| it.address == node.address);
    let hidden: Vec<_> =
        replaced.filter(|node| !left.contains(&node.login) && !is_taken(node)).collect();
    left.extend(hidden.into_iter().filter_map(|node| tunnel(node, gateway?)));
    let staying = hosts
        .machines
        .iter()
        .filter_map(|machine| Some(machine.live.as_ref()?.facts.boot_id.as_str()));
    plan_departures(session, hosts.spec, record, left, &staying.collect::<Vec<_>>()).await
}

/// Cleans them, and takes each host that holds nothing of ours any more out of `record`.
pub(super) async fn clean_departed(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    departures: &[Departure],
    cluster: &Cluster,
    record: &mut Record,
) {
    let cleaned = clean(session, departures).await;
    let is_listed =
        |login: &_| hosts.machines.iter().any(|machine| machine.host.login.is_same_place(login));
    let is_kept = |login: &_| cluster.nodes.iter().any(|node| node.login.is_same_place(login));
    let is_unclean =
        |login: &_| departures.iter().zip(&cleaned).any(|(d, done)| !done && d.login == *login);
    let is_outside =
        |login: &_| session.scope.limit.is_some() && departures.iter().all(|it| it.login != *login);
    record.hosts.retain(|login| {
        is_listed(login) || is_kept(login) || is_unclean(login) || is_outside(login)
    });
}
