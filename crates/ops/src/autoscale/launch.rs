//! Launches the nodes that Slurm asks for, and sets them up with the engine that `up` uses.

use std::{collections::BTreeMap, time::Duration};

use cluster_core::{model::redaction::blot_secrets, sites::instances::Instances};
use cluster_playbook::slurm::{NodeFlag, NodeState, Unavailable};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};

use super::{
    connect_to_controller, end_machine,
    files::{FileLock, StewardFiles},
    ship::ship_host,
    unavailable::{set_group_unavailable, set_unavailable},
    waking::wake,
};
use crate::{
    converge::elastic::set_up_elastic_nodes,
    prelude::*,
    session::{
        OrStop, Session,
        context::Context,
        first_login::first_login,
        logs::{LogQuery, collect_logs},
        report::Report,
        slurmctld::{await_slurm, running_slurm},
    },
};

/// The timer holds a lock for a moment, to see whether it is free.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
const WAVE_SIZE: usize = 32;
const WAVES_AT_ONCE: usize = 4;
const LOGS_DEADLINE: Duration = Duration::from_secs(60);

struct Launch<'a> {
    context: &'a Context<'a>,
    spec: &'a Spec,
    cloud: &'a dyn Instances,
    controller: Remote,
    /// All that the record has.
    nodes: Vec<Node>,
    deadline: Instant,
}

/// Launches and sets up the elastic nodes among `names`.
pub(crate) async fn launch(session: &mut Session<'_>, names: &[String]) -> OrStop {
    let (context, spec, files) = (session.context, session.spec, StewardFiles::of(session));
    let (cloud, digest) = (session.sites.instances()?, files.set_up_digest());
    let launch = Launch {
        context,
        spec,
        cloud,
        controller: connect_to_controller(session).await?,
        nodes: files.record()?.nodes,
        deadline: Instant::now() + spec.time_to_wake(),
    };
    let is_named = |node: &&Node| node.elastic.is_some() && names.contains(&node.name.to_string());
    let mut locks = lock_nodes(files, launch.nodes.iter().filter(is_named)).await?;
    if locks.is_empty() {
        return Ok(());
    }
    let wanted = Vec::from_iter(locks.values().map(|(node, _)| *node));
    let mut inventory =
        match Box::pin(wake(session, &launch.controller, &launch.nodes, &wanted)).await {
            Ok(inventory) => inventory,
            Err(finding) => {
                let findings = locks.keys().map(|name| finding.clone().on(name)).collect();
                Inventory { findings, ..Inventory::default() }
            }
        };
    // The timer launches one that was left out, once its last machine is gone.
    let answered = inventory
        .hosts
        .iter()
        .map(Host::label)
        .chain(inventory.findings.iter().filter_map(|it| it.host.clone()));
    let answered: std::collections::HashSet<_> = answered.collect();
    locks.retain(|name, _| answered.contains(name.as_str()));
    inventory.admin.iter_mut().for_each(|admin| admin.keys_missing = true);
    let node_of =
        |label: &str| locks.values().map(|(node, _)| *node).find(|it| it.name.as_str() == label);
    let refusals = std::mem::take(&mut inventory.findings);
    let refusals: Vec<_> =
        refusals.iter().filter_map(|it| Some((node_of(it.host.as_ref()?)?, it))).collect();
    let result = launch.set_refused_unavailable(session, &refusals).await;
    session.tolerate(result);

    let hosts = inventory.hosts.iter().filter_map(|host| Some((node_of(&host.label())?, host)));
    // What its last machine was set up from says nothing of this one.
    for (node, _) in hosts.clone().filter(|(_, host)| host.is_waking()) {
        session.found(locks[&node.name].1.forget_set_up().err());
    }
    let shared = &*session;
    let logins: FuturesUnordered<_> = hosts
        .map(async |(node, host)| {
            let id = inventory.cluster_id.as_ref();
            let arrived = launch.in_time(first_login(shared, spec, id, host)).await;
            (node, host, arrived.map(drop))
        })
        .collect();
    // Those that are there go on together, and wait for no other.
    let waves = logins.ready_chunks(WAVE_SIZE).map(|wave| launch.set_up(&inventory, wave));
    let mut launches = BTreeMap::<&GroupName, Vec<Result<()>>>::new();
    for (report, outcomes) in waves.buffer_unordered(WAVES_AT_ONCE).collect::<Vec<_>>().await {
        session.report.changes.extend(report.changes);
        session.report.findings.extend(report.findings);
        for (node, host, outcome) in outcomes {
            // Without a note the timer tries again at once, which for a first set-up must be.
            if outcome.is_ok() || !host.is_waking() {
                session.found(locks[&node.name].1.note_set_up(&digest, outcome.is_ok()).err());
            }
            if let Some(group) = node.group().filter(|_| host.is_waking()) {
                launches.entry(group).or_default().push(outcome);
            }
        }
    }
    for (group, outcomes) in launches {
        let must_pause = files.count_launch(group, outcomes.iter().any(Result::is_ok))?;
        if let Some(Err(finding)) = outcomes.first().filter(|_| must_pause) {
            set_group_unavailable(
                session,
                &launch.controller,
                launch.nodes.iter(),
                group,
                Unavailable::Paused,
                &cause(finding),
            )
            .await?;
        }
    }
    Ok(())
}

async fn lock_nodes<'n>(
    files: StewardFiles<'_>,
    nodes: impl Iterator<Item = &'n Node>,
) -> Result<BTreeMap<NodeName, (&'n Node, FileLock)>> {
    let (mut locks, deadline) = (BTreeMap::new(), Instant::now() + LOCK_PATIENCE);
    for node in nodes {
        let mut lock = files.try_lock_node(&node.name)?;
        while lock.is_none() && Instant::now() < deadline {
            tokio::time::sleep(LOCK_PATIENCE / 20).await;
            lock = files.try_lock_node(&node.name)?;
        }
        locks.extend(lock.map(|lock| (node.name.clone(), (node, lock))));
    }
    Ok(locks)
}

/// In one line, with the host's last words.
fn cause(finding: &Finding) -> String {
    blot_secrets(&join([&finding.message].into_iter().chain(finding.log.last()), ": "), &[])
}

type NodeOutcome<'a> = (&'a Node, &'a Host, Result<()>);

impl Launch<'_> {
    async fn in_time<T, E: From<Finding>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let late = |_| Err(Finding::error(Code::NodeNotReady, "it was not ready in time").into());
        timeout_at(self.deadline, work).await.unwrap_or_else(late)
    }

    async fn set_refused_unavailable(
        &self,
        session: &mut Session<'_>,
        refusals: &[(&Node, &Finding)],
    ) -> OrStop {
        let mut causes = BTreeMap::<_, Vec<_>>::new();
        for (node, finding) in refusals {
            session.found([(*finding).clone()]);
            // An address is one node's trouble, and all else that of its group in its zone.
            let group = node.group().filter(|_| finding.code != Code::NoAddress);
            // The cloud's own words, if it was the cloud that refused.
            let cause = finding
                .log
                .first()
                .filter(|_| ![Code::MeterFailed, Code::LinkDown].contains(&finding.code));
            let cause = cause.unwrap_or(&finding.message);
            causes.entry((group, node.zone.as_ref(), cause)).or_default().push(&node.name);
        }
        for ((group, zone, cause), mut names) in causes {
            // First, or their jobs would go on to these.
            if let Some(group) = group {
                set_group_unavailable(
                    session,
                    &self.controller,
                    self.nodes.iter().filter(|it| it.zone.as_ref() == zone),
                    group,
                    Unavailable::NotLaunched,
                    cause,
                )
                .await?;
            }
            // One that runs, and was only to be brought up to date, keeps its jobs.
            let states = running_slurm(&self.controller).await?.nodes;
            names.retain(|name| {
                states.get(name.as_str()).is_some_and(|it| it.is(NodeFlag::PoweringUp))
            });
            set_unavailable(session, &self.controller, &names, Unavailable::NotLaunched, cause)
                .await?;
        }
        Ok(())
    }

    async fn set_up<'h>(
        &self,
        inventory: &Inventory,
        mut wave: Vec<NodeOutcome<'h>>,
    ) -> (Report, Vec<NodeOutcome<'h>>) {
        let mut session = Session::new(self.context, self.spec);
        let arrived = wave.iter().filter(|(.., outcome)| outcome.is_ok());
        session.scope.limit = Some(arrived.map(|(node, ..)| node.name.to_string()).collect());
        let mut ready = Vec::new();
        if wave.iter().any(|(.., outcome)| outcome.is_ok()) {
            let work = async {
                let mut inputs = StewardFiles::of(&session).inputs(self.spec)?;
                set_up_elastic_nodes(&mut session, &mut inputs, inventory.clone()).await
            };
            let result = self.in_time(Box::pin(work)).await;
            ready = session.tolerate(result).unwrap_or_default();
        }
        for (node, host, outcome) in &mut wave {
            if outcome.is_ok() && !ready.contains(&node.name) {
                let errors = || session.report.errors();
                let own = errors().find(|it| it.host == Some(host.label()));
                let unknown = || Finding::error(Code::StepFailed, "its set-up did not finish");
                *outcome = Err(own.or_else(|| errors().next()).cloned().unwrap_or_else(unknown));
            }
        }
        for (node, host, outcome) in wave.iter_mut().filter(|(_, host, _)| host.is_waking()) {
            let Some(machine) = host.machine_id() else { continue };
            match outcome {
                Ok(()) => *outcome = self.cloud.note_launch_key_gone(machine).await,
                Err(finding) => {
                    let ended = self.give_up(&mut session, node, host, finding).await;
                    session.tolerate(ended);
                }
            }
            session.found(outcome.clone().err().map(|it| it.on(&node.name)));
        }
        (session.report, wave)
    }

    async fn give_up(
        &self,
        session: &mut Session<'_>,
        node: &Node,
        host: &Host,
        finding: &Finding,
    ) -> OrStop {
        if let Ok(kept) =
            tokio::time::timeout(LOGS_DEADLINE, self.keep_logs(session, host, finding)).await
        {
            session.found(kept.err());
        }
        // One that has come into service keeps its jobs, whatever else went wrong.
        let states = await_slurm(session, &self.controller).await?.nodes;
        let is_out = |it: &NodeState| {
            it.is(NodeFlag::PoweringUp)
                || it.is(NodeFlag::InvalidReg)
                || it.is(NodeFlag::Down)
                || it.is_asleep()
        };
        if let Some(machine) =
            host.machine_id().filter(|_| states.get(node.name.as_str()).is_none_or(is_out))
        {
            let result = set_unavailable(
                session,
                &self.controller,
                &[&node.name],
                Unavailable::NotSetUp,
                &cause(finding),
            )
            .await;
            session.tolerate(result);
            end_machine(session, &node.name, machine).await?;
        }
        Ok(())
    }

    /// Keeps the logs of the last failure of each node.
    async fn keep_logs(&self, session: &Session<'_>, host: &Host, finding: &Finding) -> Result<()> {
        let services =
            ["console", "cloud-init", "apt", "hooks", "munge", "slurmd"].map(String::from);
        let query = LogQuery { services: services.into(), lines: 200, ..LogQuery::default() };
        let (logs, _) = collect_logs(session, self.spec, std::slice::from_ref(host), &query).await;
        let parts = logs.iter().map(|log| format!("--- {}\n{}\n", log.service, log.text));
        let end = blot_secrets(&format!("{}\n{}", finding.message, finding.log.join("\n")), &[]);
        let text = format!("{}--- the failure\n{end}\n", join(parts, ""));
        StewardFiles::of(session).keep_failure(&host.label(), &text)?;
        match self.spec.ships_logs() {
            true => ship_host(session, host).await,
            false => Ok(()),
        }
    }
}
