//! Launches the nodes that Slurm asks for, and sets them up with the engine that `up` uses.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};

use super::{
    Claim, DIRECTORY_PASSWORD, FAILED, MATERIALS, bench::count_launch, controller, failed,
    make_private, on_demand, record, ship, stamp,
};
use crate::{
    cluster::Node,
    engine::Secrets,
    host::remote::Remote,
    model::{
        finding::{Code, Finding, Result},
        names::{NodeName, join},
        redaction::blot_secrets,
    },
    run::{
        Context, LogQuery, Report, Run, Stopped, arrival, converge::Up, inspect::Supplies, logs,
    },
    sites::provider::{Cloud, Inventory, Milestone},
    slurm::{self, Benching, NodeState},
    spec::{GroupName, Host, Spec, inputs::materials::Materials},
};

const FAILED_LOGS: &str = "/var/log/cluster-failed";
/// The timer holds a claim for a moment, to see whether it is free.
const CLAIM_PATIENCE: Duration = Duration::from_millis(500);
const WAVE_SIZE: usize = 32;
const WAVES_AT_ONCE: usize = 4;
const LOGS_DEADLINE: Duration = Duration::from_secs(60);

/// A node that has a machine already is brought up to date, and one that another process is at is
/// left to that.
pub async fn resume(context: &Context<'_>, spec: &Spec, names: &[String]) -> Report {
    let mut run = Run::new(context, spec);
    let _ = wake(&mut run, names).await;
    run.finish()
}

/// What all the nodes of one call share.
struct Call<'a> {
    context: &'a Context<'a>,
    spec: &'a Spec,
    cloud: &'a dyn Cloud,
    controller: Remote,
    /// All that the record has.
    nodes: Vec<Node>,
    deadline: Instant,
}

async fn wake(run: &mut Run<'_>, names: &[String]) -> std::result::Result<(), Stopped> {
    let (context, spec, stamp) = (run.context, run.spec, stamp());
    let (on_demand, cloud) =
        (run.or_stop(on_demand(context))?, context.provider.cloud().ok_or(Stopped)?);
    let call = Call {
        context,
        spec,
        cloud,
        controller: run.or_stop(controller(context).await)?,
        nodes: run.or_stop(record())?.nodes,
        deadline: Instant::now() + slurm::time_to_wake(spec),
    };
    let is_named = |node: &&Node| node.elastic.is_some() && names.contains(&node.name.to_string());
    let claims = run.or_stop(claim(call.nodes.iter().filter(is_named)).await)?;
    if claims.is_empty() {
        return Ok(());
    }
    let wanted: Vec<_> =
        claims.values().map(|(node, _)| (node.name.clone(), node.address)).collect();
    let mut inventory = match on_demand.wake(spec, &wanted).await {
        Ok(inventory) => inventory,
        Err(finding) => {
            let findings = claims.keys().map(|name| finding.clone().on(name)).collect();
            Inventory { findings, ..Inventory::default() }
        }
    };
    inventory.admin.iter_mut().for_each(|admin| admin.keys_missing = true);
    let node_of =
        |label: &str| claims.values().map(|(node, _)| *node).find(|it| it.name.as_str() == label);
    let refusals = std::mem::take(&mut inventory.findings);
    let refusals: Vec<_> =
        refusals.iter().filter_map(|it| Some((node_of(it.host.as_ref()?)?, it))).collect();
    let _ = call.bench_refused(run, &refusals).await;

    let hosts = inventory.hosts.iter().filter_map(|host| Some((node_of(&host.label())?, host)));
    // What its last machine was set up from says nothing of this one.
    for (node, _) in hosts.clone().filter(|(_, host)| host.is_waking()) {
        run.found(claims[&node.name].1.note("").err());
    }
    let arrivals: FuturesUnordered<_> = hosts
        .map(async |(node, host)| {
            let id = inventory.cluster_id.as_ref();
            let arrived = call.in_time(arrival::arrive(context, cloud, spec, id, host)).await;
            (node, host, arrived.map(drop))
        })
        .collect();
    // Those that are there go on together, and wait for no other.
    let waves = arrivals.ready_chunks(WAVE_SIZE).map(|wave| call.set_up(&inventory, wave));
    let mut launches = BTreeMap::<&GroupName, Vec<Result<()>>>::new();
    for (report, outcomes) in waves.buffer_unordered(WAVES_AT_ONCE).collect::<Vec<_>>().await {
        run.report.changes.extend(report.changes);
        run.report.findings.extend(report.findings);
        for (node, host, outcome) in outcomes {
            // Without a note the timer tries again at once, which for a first set-up must be.
            if outcome.is_ok() || !host.is_waking() {
                let end = if outcome.is_ok() { "" } else { FAILED };
                run.found(claims[&node.name].1.note(&format!("{stamp}{end}")).err());
            }
            if let Some(group) = node.group().filter(|_| host.is_waking()) {
                launches.entry(group).or_default().push(outcome);
            }
        }
    }
    for (group, outcomes) in launches {
        let must_pause = run.or_stop(count_launch(group, outcomes.iter().any(Result::is_ok)))?;
        if let Some(Err(finding)) = outcomes.first().filter(|_| must_pause) {
            run.bench_group(
                &call.controller,
                &call.nodes,
                group,
                Benching::Paused,
                &cause(finding),
            )
            .await?;
        }
    }
    Ok(())
}

async fn claim<'n>(
    nodes: impl Iterator<Item = &'n Node>,
) -> Result<BTreeMap<NodeName, (&'n Node, Claim)>> {
    let (mut claims, deadline) = (BTreeMap::new(), Instant::now() + CLAIM_PATIENCE);
    for node in nodes {
        let mut claim = Claim::of_node(&node.name)?;
        while claim.is_none() && Instant::now() < deadline {
            tokio::time::sleep(CLAIM_PATIENCE / 20).await;
            claim = Claim::of_node(&node.name)?;
        }
        claims.extend(claim.map(|claim| (node.name.clone(), (node, claim))));
    }
    Ok(claims)
}

/// In one line, with the host's last words.
fn cause(finding: &Finding) -> String {
    blot_secrets(&join([&finding.message].into_iter().chain(finding.log.last()), ": "), &[])
}

fn supplies(spec: &Spec) -> Result<Supplies> {
    let materials = Materials::from_stored(spec, &fs_err::read(MATERIALS).map_err(failed)?);
    let unfinished = || Finding::error(Code::UnfinishedRun, "the last `cluster up` did not finish");
    let secrets = Secrets::with_written_password(std::fs::read(DIRECTORY_PASSWORD).ok().as_deref());
    Ok(Supplies { materials: Arc::new(materials.ok_or_else(unfinished)?), secrets, program: None })
}

type Outcome<'a> = (&'a Node, &'a Host, Result<()>);

impl Call<'_> {
    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| Err(Finding::error(Code::NodeNotReady, "it was not ready in time"));
        timeout_at(self.deadline, work).await.unwrap_or_else(late)
    }

    async fn bench_refused(
        &self,
        run: &mut Run<'_>,
        refusals: &[(&Node, &Finding)],
    ) -> std::result::Result<(), Stopped> {
        let mut causes = BTreeMap::<_, Vec<_>>::new();
        for (node, finding) in refusals {
            run.found([(*finding).clone()]);
            // An address is one node's trouble, and all else its group's.
            let group = node.group().filter(|_| finding.code != Code::NoAddress);
            let cause = finding.log.first().unwrap_or(&finding.message);
            causes.entry((group, cause)).or_default().push(&node.name);
        }
        for ((group, cause), mut names) in causes {
            // First, or their jobs would go on to these.
            if let Some(group) = group {
                run.bench_group(&self.controller, &self.nodes, group, Benching::NotLaunched, cause)
                    .await?;
            }
            // One that runs, and was only to be brought up to date, keeps its jobs.
            let states = run.running_slurm(&self.controller).await?.nodes;
            names.retain(|name| states.get(name.as_str()).is_some_and(|it| it.is("powering_up")));
            run.bench(&self.controller, &names, Benching::NotLaunched, cause).await?;
        }
        Ok(())
    }

    async fn set_up<'h>(
        &self,
        inventory: &Inventory,
        mut wave: Vec<Outcome<'h>>,
    ) -> (Report, Vec<Outcome<'h>>) {
        let mut run = Run::new(self.context, self.spec);
        let arrived = wave.iter().filter(|(.., outcome)| outcome.is_ok());
        let mut spec = self.spec.clone();
        spec.scope.limit = Some(arrived.map(|(node, ..)| node.name.to_string()).collect());
        let mut enlisted = Vec::new();
        if wave.iter().any(|(.., outcome)| outcome.is_ok()) {
            let work = async {
                let supplies = supplies(self.spec)?;
                let Ok(up) = Up::survey(&mut run, spec, supplies, inventory.clone()).await else {
                    return Ok(Vec::new());
                };
                Ok(up.enlist().await.unwrap_or_default())
            };
            let result = self.in_time(Box::pin(work)).await;
            enlisted = run.or_stop(result).unwrap_or_default();
        }
        for (node, host, outcome) in &mut wave {
            if outcome.is_ok() && !enlisted.contains(&node.name) {
                let errors = || run.report.findings.iter().filter(|it| it.is_error());
                let own = errors().find(|it| it.host == Some(host.label()));
                let unknown = || Finding::error(Code::StepFailed, "its set-up did not finish");
                *outcome = Err(own.or_else(|| errors().next()).cloned().unwrap_or_else(unknown));
            }
        }
        for (node, host, outcome) in wave.iter_mut().filter(|(_, host, _)| host.is_waking()) {
            let Some(machine) = host.machine_id() else { continue };
            match outcome {
                Ok(()) => *outcome = self.cloud.note(Milestone::LaunchKeyGone(machine)).await,
                Err(finding) => drop(self.give_up(&mut run, node, host, finding).await),
            }
            run.found(outcome.clone().err().map(|it| it.on(&node.name)));
        }
        (run.report, wave)
    }

    async fn give_up(
        &self,
        run: &mut Run<'_>,
        node: &Node,
        host: &Host,
        finding: &Finding,
    ) -> std::result::Result<(), Stopped> {
        if let Ok(kept) = tokio::time::timeout(LOGS_DEADLINE, self.keep_logs(host, finding)).await {
            run.found(kept.err());
        }
        // One that has come into service keeps its jobs, whatever else went wrong.
        let states = run.await_slurm(&self.controller).await?.nodes;
        let is_out = |it: &NodeState| {
            it.is("powering_up") || it.is("invalid_reg") || it.is("down") || it.is_asleep()
        };
        if let Some(machine) =
            host.machine_id().filter(|_| states.get(node.name.as_str()).is_none_or(is_out))
        {
            let _ = run
                .bench(&self.controller, &[&node.name], Benching::NotSetUp, &cause(finding))
                .await;
            let ended = run.or_stop(on_demand(self.context))?.end(machine).await;
            run.note_end(&node.name, ended);
        }
        Ok(())
    }

    /// Those of the last failure of each node.
    async fn keep_logs(&self, host: &Host, finding: &Finding) -> Result<()> {
        let services =
            ["console", "cloud-init", "apt", "hooks", "munge", "slurmd"].map(String::from);
        let query = LogQuery { services: services.into(), lines: 200, ..LogQuery::default() };
        let (logs, _) =
            logs::collect(self.context, self.spec, std::slice::from_ref(host), &query).await;
        let parts = logs.iter().map(|log| format!("--- {}\n{}\n", log.service, log.text));
        let end = blot_secrets(&format!("{}\n{}", finding.message, finding.log.join("\n")), &[]);
        let text = format!("{}--- the failure\n{end}\n", join(parts, ""));
        make_private(FAILED_LOGS)?;
        fs_err::write(format!("{FAILED_LOGS}/{}", host.label()), text).map_err(failed)?;
        match self.spec.ships_logs() {
            true => ship::ship_host(self.context, host).await,
            false => Ok(()),
        }
    }
}
