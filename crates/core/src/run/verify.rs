//! Proves that changed nodes work: munge both ways, registration, and a job where one can run.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{Run, Stopped, converge::Member, fleet::in_parallel, status::Snapshot, test_jobs};
use crate::{
    cluster::Cluster,
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        change::{Action, Change},
        finding::{Code, Finding, Result},
        hostlist,
        names::NodeName,
    },
    sites::transport::Privilege,
    slurm::{Health, NodeState},
    spec::Role,
};

const REGISTRATION_DEADLINE: Duration = Duration::from_secs(45);
/// For a slurmd that has just been started.
const SILENCE_ALLOWED: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Longer than all the waits in shell/verify.sh.
const JOBS_DEADLINE: Duration = Duration::from_secs(180);
const JOBS_AT_ONCE: usize = 32;

type Outcome<T> = std::result::Result<T, Stopped>;

impl Run<'_> {
    /// Verifies the members that are `unverified` or unwell, and takes those that pass off that
    /// list. The controller is the first member.
    pub(super) async fn verify(
        &mut self,
        cluster: &Cluster,
        members: &[Member],
        unverified: &mut BTreeSet<NodeName>,
    ) -> Outcome<()> {
        let controller = &members[0].remote;
        let mut snapshot = self.running_slurm(controller).await?;
        let is_unwell = |member: &Member| {
            matches!(health(&snapshot, member), Health::NotReady | Health::Resumable)
        };
        let mut passing: Vec<&Member> =
            members.iter().filter(|m| unverified.contains(&m.node.name) || is_unwell(m)).collect();
        if !passing.is_empty() {
            passing = self.verify_munge(controller, passing).await?;
            (passing, snapshot) = self.await_registration(controller, passing).await?;
            passing = self.try_jobs(controller, passing, &snapshot).await?;
            for member in &passing {
                unverified.remove(&member.node.name);
            }
            snapshot = self.running_slurm(controller).await?;
        }
        for member in members.iter().filter(|member| health(&snapshot, member) == Health::Held) {
            let name = &member.node.name;
            let reason = state(&snapshot, member)
                .and_then(|state| state.reason.as_deref())
                .unwrap_or("no reason given");
            let finding = Finding::info(
                Code::NodeDrained,
                format!("it takes no jobs, and is left so: {reason}"),
            );
            let remedy = format!("to put it back, run `cluster node resume {name}`");
            self.found([finding.remedy(remedy).on(&member.remote.label)]);
        }
        self.report.describe(&cluster.nodes, Some(&snapshot));
        Ok(())
    }

    async fn verify_munge<'m>(
        &mut self,
        controller: &Remote,
        members: Vec<&'m Member>,
    ) -> Outcome<Vec<&'m Member>> {
        let script = || Script::new(script::SLURM);
        let made = self.or_stop(
            controller.query("making a munge credential", script().run("make_credential")).await,
        )?;
        let exchanges = in_parallel(&members, async |member| {
            self.working(&member.remote.label, "verifying");
            let check = script().call("check_credential", ["controller", made.text("credential")]);
            let answer =
                member.remote.query("checking munge", check.run("make_credential")).await?;
            munge_verdict(answer.text("munge controller"), "it rejects the controller's", member)?;
            let check = script().call("check_credential", ["node", answer.text("credential")]);
            if member.node.has(Role::Controller) {
                return Ok(());
            }
            let answer = controller.query("checking munge", check).await?;
            munge_verdict(answer.text("munge node"), "the controller rejects its", member)
        });
        let results = exchanges.await;
        Ok(self.those_that_pass(members, results))
    }

    fn those_that_pass<'m>(
        &mut self,
        members: Vec<&'m Member>,
        results: Vec<Result<()>>,
    ) -> Vec<&'m Member> {
        let outcomes = members.into_iter().zip(results);
        outcomes.filter_map(|(member, result)| self.or_stop(result).ok().map(|()| member)).collect()
    }

    async fn await_registration<'m>(
        &mut self,
        controller: &Remote,
        members: Vec<&'m Member>,
    ) -> Outcome<(Vec<&'m Member>, Snapshot)> {
        let deadline = Instant::now() + REGISTRATION_DEADLINE;
        let mut prompt_at = Some(Instant::now() + SILENCE_ALLOWED);
        let mut resumed = BTreeSet::new();
        let is_ready = |snapshot: &Snapshot, member: &Member| {
            !matches!(health(snapshot, member), Health::NotReady | Health::Resumable)
        };
        let snapshot = loop {
            let snapshot = self.running_slurm(controller).await?;
            if members.iter().all(|member| is_ready(&snapshot, member)) || Instant::now() > deadline
            {
                break snapshot;
            }
            let resumable =
                members.iter().filter(|member| health(&snapshot, member) == Health::Resumable);
            let names: Vec<_> = resumable
                .map(|member| &member.node.name)
                .filter(|name| resumed.insert(*name))
                .collect();
            if !names.is_empty() {
                let script =
                    Script::new(script::SLURM).call("resume_nodes", [hostlist::fold(&names)]);
                self.or_stop(controller.query("resuming nodes", script).await)?;
                self.report
                    .changes
                    .extend(names.iter().map(|name| Change::new(name, Action::Resume, "node")));
            }
            if prompt_at.take_if(|at| Instant::now() > *at).is_some() {
                self.prompt_silent(&members, &snapshot).await;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let results = in_parallel(&members, async |member| match is_ready(&snapshot, member) {
            true => Ok(()),
            false => Err(not_ready(controller, member, state(&snapshot, member)).await),
        });
        let results = results.await;
        Ok((self.those_that_pass(members, results), snapshot))
    }

    /// slurmctld takes minutes to try a silent node again, but slurmd reports as it starts. Jobs
    /// outlive that, and if it fails the node is reported as not ready.
    async fn prompt_silent(&self, members: &[&Member], snapshot: &Snapshot) {
        let is_silent =
            |it: &&&Member| state(snapshot, it).is_some_and(|it| it.is("not_responding"));
        let restarts = in_parallel(members.iter().filter(is_silent), async |member| {
            self.working(&member.remote.label, "restarting slurmd");
            let script = Script::strict(script::SLURM).run("restart_slurmd");
            member.remote.query("restarting slurmd", script).await
        });
        restarts.await;
    }

    /// Only on free nodes, so that none queues behind a user's job.
    async fn try_jobs<'m>(
        &mut self,
        controller: &Remote,
        members: Vec<&'m Member>,
        snapshot: &Snapshot,
    ) -> Outcome<Vec<&'m Member>> {
        let (free, mut passing): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|m| health(snapshot, m) == Health::Free);
        for batch in free.chunks(JOBS_AT_ONCE) {
            batch
                .iter()
                .for_each(|member| self.working(&member.remote.label, "running a test job"));
            let script = test_jobs::script(batch.iter().map(|member| &member.node));
            let answer = controller
                .query_within(JOBS_DEADLINE, Privilege::Root, "running test jobs", script)
                .await;
            let answer = self.or_stop(answer)?;
            for member in batch {
                let finding = test_jobs::verdict(&answer, &member.node);
                if !finding.as_ref().is_some_and(Finding::is_error) {
                    passing.push(member);
                }
                self.found(finding.map(|finding| finding.on(&member.remote.label)));
            }
        }
        Ok(passing)
    }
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

fn munge_verdict(complaint: &str, who: &str, member: &Member) -> Result<()> {
    if complaint.is_empty() {
        return Ok(());
    }
    let remedy = if complaint.contains("Expired") || complaint.contains("Rewound") {
        "make its clock agree with the controller's"
    } else {
        "run `sudo systemctl restart munge` there and on the controller, then `cluster up`"
    };
    let finding = Finding::error(Code::NodeNotReady, format!("{who} munge credentials"));
    Err(finding.log(complaint).remedy(remedy).on(&member.remote.label))
}

pub(super) async fn not_ready(
    controller: &Remote,
    member: &Member,
    state: Option<&NodeState>,
) -> Finding {
    let mut log = String::new();
    for (remote, daemon) in [(controller, "slurmctld"), (&member.remote, "slurmd")] {
        if let Ok(answer) = remote
            .query("reading a log", Script::new(script::SLURM).call("show_log", [daemon]))
            .await
        {
            log.extend(answer.text("log").lines().map(|line| format!("{daemon}: {line}\n")));
        }
    }
    let seen_as = state.map_or_else(|| "missing".into(), |state| state.state.join("+"));
    let reason = state
        .and_then(|state| state.reason.as_ref())
        .map(|reason| format!(" ({reason})"))
        .unwrap_or_default();
    Finding::error(Code::NodeNotReady, format!("it did not come into service; Slurm has it as {seen_as}{reason}"))
        .log(&log)
        .remedy(format!("check that it and the controller reach each other on ports 6817 and 6818; its address is {}", member.node.address))
        .on(&member.remote.label)
}
