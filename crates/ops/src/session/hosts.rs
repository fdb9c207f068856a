//! The hosts of one run. One that fails drops out, and the others go on.

use cluster_core::{
    model::{names::ClusterId, redaction::blot_secrets},
    sites::{instances::Diagnostics, scope::Scope},
    spec::{Login, Source},
};
use cluster_host::{
    engine::Manifest,
    facts::{self, Facts},
    stored,
};
use cluster_playbook::{
    checks::{HostOwner, ProbedHost, Relation, TriedAddresses},
    cluster::{link::CloudNote, people::GivenIds},
};

use super::Session;
use crate::{prelude::*, store::record::Record};

pub(crate) struct Machine {
    pub(crate) host: Host,
    /// `None` once it has failed.
    pub(crate) live: Option<Live>,
    /// Why it has dropped out, if that was an error.
    pub(crate) failure: Option<Code>,
    pub(crate) tried: TriedAddresses,
}

/// A host that has answered its probe.
pub(crate) struct Live {
    pub(crate) remote: Remote,
    pub(crate) facts: Facts,
    pub(crate) manifest: Option<Manifest>,
    /// Only a controller has this and the next two.
    pub(crate) record: Option<Record>,
    pub(crate) given_ids: Option<GivenIds>,
    pub(crate) cloud: Option<CloudNote>,
}

impl Machine {
    pub(crate) fn is_controller(&self) -> bool {
        self.host.roles.contains(&Role::Controller)
    }

    /// What the checks judge.
    pub(crate) fn probed(&self) -> ProbedHost<'_> {
        let live = self.live.as_ref();
        let owner = live.and_then(|Live { manifest, record, .. }| {
            let Manifest { cluster_id: id, cluster_name: name, identity, .. } =
                manifest.as_ref()?;
            Some(HostOwner {
                id,
                name,
                identity: identity.as_ref(),
                is_controller: record.is_some(),
            })
        });
        ProbedHost {
            host: &self.host,
            facts: live.map(|it| &it.facts),
            answered_at: live.and_then(|it| it.remote.address()),
            tried: &self.tried,
            owner,
            given_ids: live.and_then(|it| it.given_ids.as_ref()),
        }
    }
}

impl Live {
    pub(crate) async fn probe(
        remote: Remote,
        spec: &Spec,
        scope: &Scope,
        host: &Host,
    ) -> Result<Self> {
        let (facts, answer) = facts::probe(&remote, spec, scope, host).await?;
        let read = || {
            Ok((
                stored::read(&answer)?,
                Record::read(&answer)?,
                stored::read(&answer)?,
                stored::read(&answer)?,
            ))
        };
        let (manifest, record, given_ids, cloud) =
            read().map_err(|it: Finding| it.on(&remote.label))?;
        Ok(Self { remote, facts, manifest, record, given_ids, cloud })
    }

    /// Its manifest, if that is of the cluster `id`.
    pub(crate) fn manifest_of(&self, id: &ClusterId) -> Option<&Manifest> {
        self.manifest.as_ref().filter(|manifest| manifest.cluster_id == *id)
    }
}

/// The record's hosts that are not among `machines`, under whatever login.
pub(crate) fn absent_hosts<'a>(record: &'a Record, machines: &[Machine]) -> Vec<&'a Login> {
    let probed = Vec::from_iter(machines.iter().map(Machine::probed));
    let relations = Relation::of_all(&probed, Some(record.recorded()));
    let has_answered = |login: &Login| {
        let is_among = |node| relations.iter().any(|it| it.node() == Some(node));
        machines.iter().any(|it| it.host.login.is_same_place(login))
            || record.node_at(login).is_some_and(is_among)
    };
    record.hosts.iter().filter(|login| !has_answered(login)).collect()
}

pub(crate) fn controller_of(hosts: &[Host]) -> Result<&Host> {
    let controller = hosts.iter().find(|host| host.roles.contains(&Role::Controller));
    let exists = |host: &&Host| host.instance.as_ref().is_none_or(|instance| instance.id.is_some());
    controller.filter(exists).ok_or_else(|| {
        Finding::error(Code::NoCluster, "the cluster has no controller")
            .remedy("run `cluster up` to create the controller")
    })
}

/// The session's spec. With `--hosts`, it gains the hosts and settings that the cluster has already.
pub(crate) async fn completed_spec(session: &Session<'_>) -> Result<Spec> {
    let spec = session.spec;
    if spec.source == Source::File {
        return Ok(spec.clone());
    }
    // A controller that can't be reached is reported later, along with the other hosts.
    let first = controller_of(&spec.ssh.hosts)?;
    let Ok(controller) = session.connect(first).await else { return Ok(spec.clone()) };
    let Some(record) = Record::fetch_with_urls(&controller).await? else { return Ok(spec.clone()) };
    let mut named = spec.clone();
    for host in named
        .ssh
        .hosts
        .iter_mut()
        .filter(|it| it.name.is_none() && !it.roles.contains(&Role::Controller))
    {
        let node =
            record.nodes.iter().find(|it| it.address.to_string() == host.login.host.as_str());
        host.name = node.map(|it| it.name.clone());
    }
    let mut completed = named.completed_by(&record.spec());
    for host in &mut completed.ssh.hosts {
        let is_named = spec.ssh.hosts.iter().any(|it| it.login.is_same_place(&host.login));
        host.expected =
            record.node_at(&host.login).filter(|_| !is_named).and_then(|it| it.identity.clone());
    }
    session.routes.learn(&record, &first.login, &completed.ssh.hosts);
    Ok(completed)
}

/// Connects and probes. Reports nothing, because what a failure means is for the caller to say.
pub(crate) async fn reach(session: &Session<'_>, spec: &Spec, host: &Host) -> Result<Live> {
    session.working(&host.label(), "connecting");
    let remote = session.connect(host).await?;
    session.working(&host.label(), "checking");
    let mut live = Live::probe(remote, spec, &session.scope, host).await?;
    // The same alias can mean another machine to each admin.
    if let Some(expected) = host
        .expected
        .as_ref()
        .filter(|it| !it.cards.is_empty() && !it.shares_a_card(&live.facts.cards))
    {
        let own = live.manifest.as_ref().and_then(|it| it.identity.as_ref());
        match session.connect_through_controller(&host.login, host.label()).await {
            Some(remote) => live = Live::probe(remote, spec, &session.scope, host).await?,
            None if own.is_some_and(|own| own.id == expected.id) => {}
            None => return Err(wrong_machine(host, &live)),
        }
    }
    session.waiting(&host.label());
    Ok(live)
}

fn wrong_machine(host: &Host, live: &Live) -> Finding {
    let message =
        format!("`{}` leads to another machine, named {}", host.login, live.facts.hostname);
    Finding::error(Code::WrongMachine, message)
        .remedy("correct the login; or, to replace the node with that machine, run `cluster up` with a config that lists it")
        .on(host.label())
}

/// Probes those of `hosts` that are on and in scope, and reports those that fail.
pub(crate) async fn survey(
    session: &mut Session<'_>,
    spec: &Spec,
    hosts: Vec<Host>,
) -> Vec<Machine> {
    // Why a host is off has been said already.
    let results =
        in_parallel(&hosts, async |host| match host.is_off() || !session.scope.includes(host) {
            true => None,
            false => Some(reach(session, spec, host).await),
        });
    let mut results = results.await;
    // Only now may the way through the controller be known.
    let controller =
        hosts.iter().zip(&results).find(|(host, _)| host.roles.contains(&Role::Controller));
    if let Some((host, Some(Ok(Live { record: Some(record), .. })))) = controller {
        session.routes.learn(record, &host.login, &hosts);
        let is_lost = |it: &Finding| {
            [Code::HostUnreachable, Code::HostKeyUnknown, Code::LoginRefused].contains(&it.code)
        };
        let lost = hosts
            .iter()
            .zip(&mut results)
            .filter(|(_, it)| matches!(it, Some(Err(why)) if is_lost(why)));
        let session = &*session;
        in_parallel(lost, async |(host, result)| *result = Some(reach(session, spec, host).await))
            .await;
    }
    let mut machines = Vec::new();
    for (host, result) in hosts.into_iter().zip(results) {
        let (live, failure) = match result.transpose() {
            Ok(live) => (live, None),
            Err(why) => (None, host_failed(session, &host, why)),
        };
        machines.push(Machine { host, live, failure, tried: TriedAddresses::default() });
    }
    machines
}

/// Adds what its cloud knows of a machine that does not answer.
pub(crate) async fn with_diagnostics(
    session: &Session<'_>,
    host: &Host,
    mut finding: Finding,
) -> Finding {
    let Ok(Diagnostics { state, reason, console }) = session.sites.diagnostics(host).await else {
        return finding;
    };
    if !state.is_empty() {
        let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        finding.message += &format!("; its instance is {state}{reason}");
    }
    match console.trim() {
        "" => finding,
        console => finding.log(&blot_secrets(console, &[])),
    }
}

/// Reports `finding`. Returns its code, if it counts as an error.
pub(crate) fn host_failed(
    session: &mut Session<'_>,
    host: &Host,
    finding: Finding,
) -> Option<Code> {
    let finding = soften_if_elastic(session, host, finding);
    let failure = finding.is_error().then_some(finding.code);
    session.found([finding]);
    session.finished(&host.label(), false);
    failure
}

/// An elastic node may be ended at any moment, which is no failure of an operator's run.
pub(crate) fn soften_if_elastic(session: &Session<'_>, host: &Host, finding: Finding) -> Finding {
    if !host.is_elastic() || session.spec.is_for_steward || finding.code != Code::HostUnreachable {
        return finding;
    }
    let note = Finding::info(
        Code::LeftOut,
        "it does not answer, and may just have been terminated for being idle",
    );
    Finding {
        host: finding.host,
        ..note.remedy("you need not do anything: the controller updates the node, or terminates it")
    }
}
