//! `up`, and `plan`, which is `up` as far as the first change.

use super::{
    Context, Report, Run, Stopped,
    down::Departure,
    fleet::{self, Live, Machine, in_parallel},
    interruption::Disruption,
    status::Snapshot,
};
use crate::{
    checks::{self, Seen},
    cluster::{Cluster, Node},
    engine::{self, Lock, Manifest, Plan, Secrets},
    event::Event,
    facts,
    finding::{Code, Finding},
    hostlist,
    names::ClusterId,
    playbook,
    record::Record,
    remote::Remote,
    script::{self, Script},
    secret,
    slurm::Config,
    spec::{Host, Role, Spec},
    transport::Privilege,
};

/// Checks the hosts and reports what `up` would change. Writes nothing.
pub async fn plan(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context);
    let _ = dry_run(&mut run, spec).await;
    run.finish()
}

/// Creates the cluster, or brings it into line with `spec`.
pub async fn up(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context);
    let _ = locked_run(&mut run, spec).await;
    run.finish()
}

async fn checked_spec(run: &mut Run<'_>, spec: &Spec) -> Result<Spec, Stopped> {
    let findings = run.context.provider.check(spec).await;
    let blocked = findings.iter().any(|finding| run.context.policy.fails(finding));
    run.found(findings);
    if blocked {
        return Err(Stopped);
    }
    let spec = run.or_stop(fleet::completed(run.context, spec).await)?;
    run.report.cluster = Some(spec.name.clone());
    Ok(spec)
}

async fn dry_run(run: &mut Run<'_>, spec: &Spec) -> Result<(), Stopped> {
    let spec = checked_spec(run, spec).await?;
    let hosts = run.or_stop(run.context.provider.find(&spec).await)?.hosts;
    let mut up = Up::survey(run, spec, hosts).await?;
    let Target { cluster, members, .. } = up.target().await?;
    let departures = up.departures(&cluster).await;
    let mut unmeasured = Vec::new();
    for member in &members {
        up.run.report.changes.extend(member.whole.changes(&member.node.name));
        if member.node.has(Role::Compute) && !member.measured {
            unmeasured.push(&member.node.name);
        }
    }
    up.run
        .report
        .changes
        .extend(departures.iter().flat_map(|departure| departure.plan.changes(&departure.name)));
    if !unmeasured.is_empty() {
        let message = format!(
            "the CPU layout of {} is known once Slurm is installed",
            hostlist::fold(unmeasured)
        );
        up.run.found([Finding::info(Code::NotMeasuredYet, message)]);
    }
    if let Some(consequence) = up.consequence(&cluster).await? {
        up.run.found([Finding::warning(
            Code::ConfirmationNeeded,
            format!("{consequence}; `up` will ask first"),
        )]);
    }
    up.finish_hosts(&members);
    Ok(())
}

async fn locked_run(run: &mut Run<'_>, spec: &Spec) -> Result<(), Stopped> {
    let spec = checked_spec(run, spec).await?;
    let hosts = run.or_stop(run.context.provider.create(&spec).await)?.hosts;
    let lock = run.lock(&hosts).await?;
    let result = async {
        let mut up = Up::survey(run, spec, hosts).await?;
        let target = up.target().await?;
        let lost = || {
            Finding::error(Code::Locked, "the controller could not be locked").remedy("try again")
        };
        let lock = up.run.or_stop(lock.as_ref().ok_or_else(lost))?;
        up.converge(target, lock).await
    };
    let result = result.await;
    if let Some(lock) = lock {
        lock.release().await;
    }
    result
}

struct Up<'a, 'c> {
    run: &'a mut Run<'c>,
    spec: Spec,
    machines: Vec<Machine>,
    /// As it is on the controller.
    record: Option<Record>,
    new_id: ClusterId,
    /// The operator has agreed to end jobs.
    confirmed: bool,
}

/// The cluster to be, and the way there from the hosts' present state.
struct Target {
    cluster: Cluster,
    /// The controller is the first.
    members: Vec<Member>,
}

/// A host that is fit to be set up.
pub(super) struct Member {
    /// Its place among the machines.
    index: usize,
    pub(super) node: Node,
    pub(super) remote: Remote,
    measured: bool,
    prepare: Plan,
    whole: Plan,
}

impl<'a, 'c> Up<'a, 'c> {
    async fn survey(run: &'a mut Run<'c>, spec: Spec, hosts: Vec<Host>) -> Result<Self, Stopped> {
        let new_id = run.or_stop(secret::random::<16>())?;
        let new_id = crate::names::fixed(&hex::encode(new_id));
        let machines = run.survey(&spec, hosts).await;
        let mut up = Self { run, spec, machines, record: None, new_id, confirmed: false };
        up.record = up.controller().and_then(|live| live.facts.record.clone());
        Ok(up)
    }

    fn controller(&self) -> Option<&Live> {
        self.machines
            .iter()
            .find(|machine| machine.host.roles.contains(&Role::Controller))?
            .live
            .as_ref()
    }

    /// Leaves a host out of the rest of the run. Without the controller there is no rest.
    fn drop_host(&mut self, index: usize, finding: Option<Finding>) -> Result<(), Stopped> {
        let machine = &mut self.machines[index];
        self.run.found(finding);
        if machine.live.take().is_some() {
            self.run
                .context
                .operator
                .tell(Event::Finished { host: machine.host.label(), succeeded: false });
        }
        if machine.host.roles.contains(&Role::Controller) { Err(Stopped) } else { Ok(()) }
    }

    fn assess(&mut self) -> Result<(Cluster, Vec<(usize, Node)>), Stopped> {
        let seen = self.machines.iter().map(|Machine { host, live }| Seen {
            host,
            facts: live.as_ref().map(|live| &live.facts),
            answered_at: live.as_ref().and_then(|live| live.remote.address()),
        });
        let policy = &self.run.context.policy;
        let assessment = checks::assess(
            &self.spec,
            &seen.collect::<Vec<_>>(),
            self.record.as_ref(),
            &self.new_id,
            policy,
        );
        self.run.found(assessment.findings);
        let mut nodes = Vec::new();
        for (index, node) in assessment.members.into_iter().enumerate() {
            match node {
                Some(node) => nodes.push((index, node)),
                // With the controller out there is no cluster either.
                None => drop(self.drop_host(index, None)),
            }
        }
        nodes.sort_by_key(|(_, node)| !node.has(Role::Controller));
        Ok((assessment.cluster.ok_or(Stopped)?, nodes))
    }

    /// Checks, observes and compares. A host that fails on the way changes the cluster, so the
    /// others are looked at again.
    async fn target(&mut self) -> Result<Target, Stopped> {
        loop {
            let (cluster, nodes) = self.assess()?;
            let config = Config::new(&cluster);
            let live = nodes.into_iter().filter_map(|(index, node)| {
                Some((index, node, self.machines[index].live.as_ref()?))
            });
            let looks = in_parallel(live, async |(index, node, Live { remote, facts })| {
                let play = playbook::play(&cluster, &config, &node, facts);
                let blank = || Manifest::new(cluster.id.clone(), cluster.spec.name.clone());
                let manifest = facts.manifest.clone().unwrap_or_else(blank);
                let observed = engine::observe(remote, play.all(), &manifest)
                    .await
                    .map_err(|finding| (index, finding))?;
                Ok((index, node, remote.clone(), facts.cpus.is_some(), play, manifest, observed))
            });
            let looks = looks.await;
            let failures: Vec<_> =
                looks.iter().filter_map(|look| look.as_ref().err().cloned()).collect();
            if let (Some(Ok((.., controller))), []) = (looks.first(), failures.as_slice()) {
                let members = looks.iter().flatten().map(
                    |(index, node, remote, measured, play, manifest, observed)| Member {
                        index: *index,
                        node: node.clone(),
                        remote: remote.clone(),
                        measured: *measured,
                        prepare: Plan::adding(play.prepare.iter(), manifest, observed, controller),
                        whole: Plan::exactly(play.all(), manifest, observed, controller),
                    },
                );
                return Ok(Target { members: members.collect(), cluster });
            }
            for (index, finding) in failures {
                self.drop_host(index, Some(finding))?;
            }
        }
    }

    async fn converge(&mut self, mut target: Target, lock: &Lock) -> Result<(), Stopped> {
        self.confirm(&target.cluster).await?;
        self.run.went_on = true;
        let departures = self.departures(&target.cluster).await;
        let mut record = self.record.clone().unwrap_or_else(|| Record::new(&target.cluster));
        self.claim(&mut record, &target, lock).await?;

        if target.members.iter().any(|member| !member.prepare.is_empty()) {
            self.prepare(&target.members).await?;
            target = self.target().await?;
            self.claim(&mut record, &target, lock).await?;
        }
        let Target { cluster, mut members } = target;
        let controller = members[0].remote.clone();

        self.vacate(&cluster, &controller).await?;
        let secrets = self.secrets(&members, |member| &member.whole).await?;
        // The others fetch their config from the controller as they start.
        self.apply(&members[..1], |member| &member.whole, &secrets).await?;
        record.adopt(&cluster);
        self.save(&record, &controller, lock).await?;
        self.apply(&members[1..], |member| &member.whole, &secrets).await?;
        members.retain(|member| self.machines[member.index].live.is_some());

        let cleaned = self.run.clean(&departures).await;
        let is_listed =
            |login: &_| self.machines.iter().any(|machine| machine.host.login.is_same_place(login));
        let is_kept = |login: &_| cluster.nodes.iter().any(|node| node.login.is_same_place(login));
        let is_unclean =
            |login: &_| departures.iter().zip(&cleaned).any(|(d, done)| !done && d.login == *login);
        record.hosts.retain(|login| is_listed(login) || is_kept(login) || is_unclean(login));

        let verified = self.run.verify(&cluster, &members, &mut record.unverified).await;
        self.save(&record, &controller, lock).await?;
        self.finish_hosts(&members);
        verified
    }

    /// Before any change, notes in the record which hosts will be touched and must be verified.
    async fn claim(
        &mut self,
        record: &mut Record,
        target: &Target,
        lock: &Lock,
    ) -> Result<(), Stopped> {
        for Member { node, whole, .. } in &target.members {
            match record.hosts.iter_mut().find(|known| known.is_same_place(&node.login)) {
                Some(known) => known.clone_from(&node.login),
                None => record.hosts.push(node.login.clone()),
            }
            if !whole.is_empty() {
                record.unverified.insert(node.name.clone());
            }
        }
        self.save(record, &target.members[0].remote, lock).await
    }

    async fn save(
        &mut self,
        record: &Record,
        controller: &Remote,
        lock: &Lock,
    ) -> Result<(), Stopped> {
        self.run.or_stop(lock.ensure_held())?;
        if self.record.as_ref() != Some(record) {
            self.run.or_stop(record.save(controller).await)?;
            self.record = Some(record.clone());
        }
        Ok(())
    }

    /// The first round. Installing changes the facts, so hosts that changed are probed again.
    async fn prepare(&mut self, members: &[Member]) -> Result<(), Stopped> {
        let secrets = self.secrets(members, |member| &member.prepare).await?;
        self.apply(members, |member| &member.prepare, &secrets).await?;
        let ids = checks::wanted_ids(&self.spec);
        let changed = members
            .iter()
            .filter(|m| !m.prepare.is_empty() && self.machines[m.index].live.is_some());
        let probes =
            in_parallel(changed, async |member| (member, facts::probe(&member.remote, &ids).await));
        for (member, facts) in probes.await {
            match facts {
                Ok(facts) => {
                    self.machines[member.index].live =
                        Some(Live { remote: member.remote.clone(), facts })
                }
                Err(finding) => self.drop_host(member.index, Some(finding))?,
            }
        }
        Ok(())
    }

    async fn secrets(
        &mut self,
        members: &[Member],
        round: fn(&Member) -> &Plan,
    ) -> Result<Secrets, Stopped> {
        let secrets =
            Secrets::load(&members[0].remote, round(&members[0]), members.iter().map(round)).await;
        self.run.or_stop(secrets)
    }

    async fn apply(
        &mut self,
        members: &[Member],
        round: fn(&Member) -> &Plan,
        secrets: &Secrets,
    ) -> Result<(), Stopped> {
        let work: Vec<_> =
            members.iter().map(|m| (&m.remote, m.node.name.to_string(), round(m))).collect();
        let results = self.run.apply(&work, secrets).await;
        let failures = members
            .iter()
            .zip(results)
            .filter_map(|(member, result)| Some((member.index, result.err()?)));
        // All are reported, even if the controller is among them.
        let outcomes: Vec<_> =
            failures.map(|(index, finding)| self.drop_host(index, Some(finding))).collect();
        outcomes.into_iter().collect()
    }

    /// The jobs that going from the record to `cluster` would end, in words.
    async fn consequence(&mut self, cluster: &Cluster) -> Result<Option<String>, Stopped> {
        let disruption = self.record.as_ref().map(|record| Disruption::between(record, cluster));
        let (Some(disruption), Some(controller)) =
            (disruption.filter(|d| !d.is_empty()), self.controller())
        else {
            return Ok(None);
        };
        let snapshot = Snapshot::take(&controller.remote, Privilege::Root).await;
        Ok(match self.run.or_stop(snapshot)? {
            Some(snapshot) => disruption.consequence(&snapshot.jobs),
            None => {
                Some("this change may end jobs, and slurmctld is not running to say which".into())
            }
        })
    }

    async fn confirm(&mut self, cluster: &Cluster) -> Result<(), Stopped> {
        if !self.confirmed
            && let Some(consequence) = self.consequence(cluster).await?
        {
            self.run.or_stop(self.run.context.operator.confirm(&consequence).await)?;
            self.confirmed = true;
        }
        Ok(())
    }

    /// Empties the nodes that are leaving.
    async fn vacate(&mut self, cluster: &Cluster, controller: &Remote) -> Result<(), Stopped> {
        let leaving =
            self.record.as_ref().map(|record| Disruption::between(record, cluster).leaving);
        let leaving = hostlist::fold(leaving.unwrap_or_default());
        let on_leaving = |function| {
            Script::new(script::SLURM).run("require_controller").call(function, [&leaving])
        };
        if !leaving.is_empty() {
            self.run.working(&controller.label, &format!("draining {leaving}"));
            self.run.or_stop(controller.query("draining", on_leaving("drain_nodes")).await)?;
        }
        // A job may have started since the first look.
        self.confirm(cluster).await?;
        if !leaving.is_empty() && self.confirmed {
            self.run.or_stop(controller.query("ending jobs", on_leaving("cancel_jobs")).await)?;
        }
        Ok(())
    }

    /// The hosts that hold something of ours and have left the config.
    async fn departures(&mut self, cluster: &Cluster) -> Vec<Departure> {
        let Some(record) = &self.record else { return Vec::new() };
        let is_member = |node: &Node| {
            self.machines.iter().any(|m| m.live.is_some() && m.host.login == node.login)
        };
        let has_left = |login: &&crate::spec::Login| {
            let was = record.nodes.iter().find(|node| node.login.is_same_place(login));
            let successor =
                was.and_then(|was| cluster.nodes.iter().find(|node| node.name == was.name));
            // A node that is kept as recorded may be this very machine, at an address that is off.
            !self.machines.iter().any(|machine| machine.host.login.is_same_place(login))
                && successor.is_none_or(is_member)
        };
        let left: Vec<_> = record.hosts.iter().filter(has_left).cloned().collect();
        let staying = self
            .machines
            .iter()
            .filter_map(|machine| Some(machine.live.as_ref()?.facts.boot_id.as_str()));
        self.run.plan_departures(&self.spec, record, left, &staying.collect::<Vec<_>>()).await
    }

    fn finish_hosts(&self, members: &[Member]) {
        for Member { remote, .. } in members {
            let failed = self
                .run
                .report
                .findings
                .iter()
                .any(|f| f.is_error() && f.host.as_ref() == Some(&remote.label));
            self.run
                .context
                .operator
                .tell(Event::Finished { host: remote.label.clone(), succeeded: !failed });
        }
    }
}
