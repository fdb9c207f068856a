//! Proves that changed nodes work: munge both ways, registration, and a job where one can run.

use std::{collections::BTreeSet, time::Duration};

use cluster_playbook::slurm::{Health, NodeFlag, NodeState};
use tokio::time::Instant;

use super::{
    target::{Member, Target},
    test_jobs,
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        health::self_drain,
        slurmctld::{Snapshot, order_slurm, running_slurm},
    },
};

const REGISTRATION_DEADLINE: Duration = Duration::from_secs(45);
/// For a slurmd that has just been started.
const SILENCE_ALLOWED: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const JOBS_AT_ONCE: usize = 32;

/// Verifies the members that are `unverified` or unwell, and takes those that pass off that
/// list.
pub(super) async fn verify(
    session: &mut Session<'_>,
    target: &Target,
    unverified: &mut BTreeSet<NodeName>,
) -> OrStop {
    let (cluster, controller) = (&target.cluster, &target.controller.remote);
    // Elastic nodes may go at any moment, and the steward sees to those that don't work.
    let members = target.members().filter(|member| member.node.elastic.is_none());
    let mut snapshot = running_slurm(controller).await?;
    let has_drained_itself =
        |it: &&Member| state(&snapshot, it).is_some_and(|it| it.health_problem().is_some());
    let drained: Vec<_> = target.members().filter(has_drained_itself).collect();
    if !drained.is_empty() {
        review_self_drains(session, target, &drained).await?;
        snapshot = running_slurm(controller).await?;
    }
    let is_unwell =
        |member: &Member| matches!(health(&snapshot, member), Health::NotReady | Health::Resumable);
    let mut passing: Vec<&Member> =
        members.clone().filter(|m| unverified.contains(&m.node.name) || is_unwell(m)).collect();
    if !passing.is_empty() {
        passing = verify_munge(session, controller, passing).await?;
        (passing, snapshot) = await_registration(session, controller, passing).await?;
        passing = try_jobs(session, controller, passing, &snapshot).await?;
        for member in &passing {
            unverified.remove(&member.node.name);
        }
        snapshot = running_slurm(controller).await?;
    }
    for member in members.filter(|member| health(&snapshot, member) == Health::Held) {
        if let Some(finding) =
            state(&snapshot, member).and_then(|it| self_drain(it, Level::Warning))
        {
            session.found([finding]);
            continue;
        }
        let name = &member.node.name;
        let reason = state(&snapshot, member)
            .and_then(|state| state.reason.as_deref())
            .unwrap_or("no reason given");
        let finding =
            Finding::info(Code::NodeDrained, format!("it takes no jobs, and is left so: {reason}"));
        let remedy = format!("to put it back, run `cluster node resume {name}`");
        session.found([finding.remedy(remedy).on(&member.remote.label)]);
    }
    session.report.describe(&cluster.nodes, Some(&snapshot));
    Ok(())
}

/// The run may have mended the fault. With its checks turned off, a node would never resume itself.
async fn review_self_drains(
    session: &mut Session<'_>,
    target: &Target,
    drained: &[&Member],
) -> OrStop {
    if target.cluster.spec.health {
        let script = || Script::of(calls::slurm::check_health());
        // One that fails checks itself in a moment anyway.
        in_parallel(drained, async |it| it.remote.query("checking its health", script()).await)
            .await;
        return Ok(());
    }
    let names = drained.iter().map(|it| &it.node.name);
    order_slurm(
        session,
        &target.controller.remote,
        "resuming nodes",
        calls::slurm::resume_nodes(hostlist::fold(names.clone())),
    )
    .await?;
    session.report.changes.extend(names.map(|name| Change::new(name, Action::Resume, "node")));
    Ok(())
}

async fn verify_munge<'m>(
    session: &mut Session<'_>,
    controller: &Remote,
    members: Vec<&'m Member>,
) -> OrStop<Vec<&'m Member>> {
    let script = || Script::new();
    let made = controller
        .query("making a munge credential", script().call(calls::slurm::make_credential()))
        .await?;
    let exchanges = in_parallel(&members, async |member| {
        session.working(&member.remote.label, "verifying");
        let check =
            script().call(calls::slurm::check_credential("controller", made.text("credential")));
        let answer = member
            .remote
            .query("checking munge", check.call(calls::slurm::make_credential()))
            .await?;
        munge_verdict(answer.text("munge controller"), "it rejects the controller's", member)?;
        let check =
            script().call(calls::slurm::check_credential("node", answer.text("credential")));
        if member.node.has(Role::Controller) {
            return Ok(());
        }
        let answer = controller.query("checking munge", check).await?;
        munge_verdict(answer.text("munge node"), "the controller rejects its", member)
    });
    let results = exchanges.await;
    Ok(those_that_pass(session, members, results))
}

fn those_that_pass<'m>(
    session: &mut Session<'_>,
    members: Vec<&'m Member>,
    results: Vec<Result<()>>,
) -> Vec<&'m Member> {
    let outcomes = members.into_iter().zip(results);
    outcomes.filter_map(|(member, result)| session.tolerate(result).map(|()| member)).collect()
}

async fn await_registration<'m>(
    session: &mut Session<'_>,
    controller: &Remote,
    members: Vec<&'m Member>,
) -> OrStop<(Vec<&'m Member>, Snapshot)> {
    let deadline = Instant::now() + REGISTRATION_DEADLINE;
    let mut prompt_at = Some(Instant::now() + SILENCE_ALLOWED);
    let mut resumed = BTreeSet::new();
    let is_ready = |snapshot: &Snapshot, member: &Member| {
        !matches!(health(snapshot, member), Health::NotReady | Health::Resumable)
    };
    let snapshot = loop {
        let snapshot = running_slurm(controller).await?;
        if members.iter().all(|member| is_ready(&snapshot, member)) || Instant::now() > deadline {
            break snapshot;
        }
        let resumable =
            members.iter().filter(|member| health(&snapshot, member) == Health::Resumable);
        let names: Vec<_> = resumable
            .map(|member| &member.node.name)
            .filter(|name| resumed.insert(*name))
            .collect();
        if !names.is_empty() {
            let script = Script::of(calls::slurm::resume_nodes(hostlist::fold(&names)));
            controller.query("resuming nodes", script).await?;
            session
                .report
                .changes
                .extend(names.iter().map(|name| Change::new(name, Action::Resume, "node")));
        }
        if prompt_at.take_if(|at| Instant::now() > *at).is_some() {
            prompt_silent(session, &members, &snapshot).await;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    let results = in_parallel(&members, async |member| match is_ready(&snapshot, member) {
        true => Ok(()),
        false => Err(not_ready(controller, member, state(&snapshot, member)).await),
    });
    let results = results.await;
    Ok((those_that_pass(session, members, results), snapshot))
}

/// slurmctld takes minutes to try a silent node again, but slurmd reports as it starts. Jobs
/// outlive that, and if it fails the node is reported as not ready.
async fn prompt_silent(session: &Session<'_>, members: &[&Member], snapshot: &Snapshot) {
    let is_silent =
        |it: &&&Member| state(snapshot, it).is_some_and(|it| it.is(NodeFlag::NotResponding));
    let restarts = in_parallel(members.iter().filter(is_silent), async |member| {
        session.working(&member.remote.label, "restarting slurmd");
        let script = Script::strict().call(calls::slurm::restart_slurmd());
        member.remote.query("restarting slurmd", script).await
    });
    restarts.await;
}

/// Only on free nodes, so that none queues behind a user's job.
async fn try_jobs<'m>(
    session: &mut Session<'_>,
    controller: &Remote,
    members: Vec<&'m Member>,
    snapshot: &Snapshot,
) -> OrStop<Vec<&'m Member>> {
    let (free, mut passing): (Vec<_>, Vec<_>) =
        members.into_iter().partition(|m| health(snapshot, m) == Health::Free);
    for batch in free.chunks(JOBS_AT_ONCE) {
        batch.iter().for_each(|member| session.working(&member.remote.label, "running a test job"));
        let script = test_jobs::script(batch.iter().map(|member| &member.node));
        let answer = controller
            .query_within(test_jobs::DEADLINE, Privilege::Root, "running test jobs", script)
            .await?;
        for member in batch {
            let finding = test_jobs::verdict(&answer, &member.node);
            if !finding.as_ref().is_some_and(Finding::is_error) {
                passing.push(member);
            }
            session.found(finding.map(|finding| finding.on(&member.remote.label)));
        }
    }
    Ok(passing)
}

fn state<'s>(snapshot: &'s Snapshot, member: &Member) -> Option<&'s NodeState> {
    snapshot.nodes.get(member.node.name.as_str())
}

fn health(snapshot: &Snapshot, member: &Member) -> Health {
    match state(snapshot, member) {
        Some(state) => state.health(),
        None if member.node.has(Role::Compute) => Health::NotReady,
        // It has nothing to register, and no job runs on it.
        None => Health::Busy,
    }
}

fn munge_verdict(error_lines: &str, who: &str, member: &Member) -> Result<()> {
    if error_lines.is_empty() {
        return Ok(());
    }
    let remedy = if error_lines.contains("Expired") || error_lines.contains("Rewound") {
        "make its clock agree with the controller's"
    } else {
        "run `sudo systemctl restart munge` there and on the controller, then `cluster up`"
    };
    let finding = Finding::error(Code::NodeNotReady, format!("{who} munge credentials"));
    Err(finding.log(error_lines).remedy(remedy).on(&member.remote.label))
}

pub(super) async fn not_ready(
    controller: &Remote,
    member: &Member,
    state: Option<&NodeState>,
) -> Finding {
    let mut log = String::new();
    for (remote, daemon) in [(controller, "slurmctld"), (&member.remote, "slurmd")] {
        if let Ok(answer) =
            remote.query("reading a log", Script::of(calls::slurm::show_log(daemon))).await
        {
            log.extend(answer.text("log").lines().map(|line| format!("{daemon}: {line}\n")));
        }
    }
    let seen_as = state.map_or_else(|| "missing".into(), |state| state.words());
    let reason = state
        .and_then(|state| state.reason.as_ref())
        .map(|reason| format!(" ({reason})"))
        .unwrap_or_default();
    Finding::error(Code::NodeNotReady, format!("it did not come into service; Slurm has it as {seen_as}{reason}"))
        .log(&log)
        .remedy(format!("check that it and the controller reach each other on ports 6817 and 6818; its address is {}", member.node.address))
        .on(&member.remote.label)
}
