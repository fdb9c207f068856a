//! Brings running hosts into line with the spec, or tells what that would change.

mod adopt;
mod configure;
mod consent;
mod elastic;
mod preflight;
mod preview;
mod queue;

use std::collections::BTreeSet;

use super::{
    Run, Stopped,
    down::Departure,
    fleet::{Live, Machine, in_parallel},
    inspect::Supplies,
};
use crate::{
    checks::{self, Seen},
    cluster::{Cluster, History, Node, people::Ledger},
    engine::{self, Baseline, Lock, Manifest, Plan},
    host::{
        facts::{self, Contents},
        remote::Remote,
    },
    model::{
        finding::{Code, Finding},
        names::{ClusterId, MachineId, PartitionName},
    },
    playbook,
    sites::provider::{Inventory, Milestone},
    slurm::Config,
    spec::{Role, Spec},
    store::record::Record,
};

pub(super) struct Up<'a, 'c> {
    run: &'a mut Run<'c>,
    spec: Spec,
    /// Its hosts have moved to `machines`.
    inventory: Inventory,
    machines: Vec<Machine>,
    /// As it is on the controller.
    record: Option<Record>,
    new_id: ClusterId,
    supplies: Supplies,
    history: History,
    /// As it is on the controller.
    ledger: Ledger,
    may_convert: bool,
    /// Those that keep their `DefCpuPerGPU` in this run.
    deferred_partitions: BTreeSet<PartitionName>,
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
    pub(super) async fn survey(
        run: &'a mut Run<'c>,
        spec: Spec,
        supplies: Supplies,
        mut inventory: Inventory,
    ) -> Result<Self, Stopped> {
        let new_id =
            run.or_stop(inventory.cluster_id.clone().map_or_else(ClusterId::random, Ok))?;
        let machines = run.survey(&spec, std::mem::take(&mut inventory.hosts)).await;
        let (history, ledger) = Default::default();
        let mut up = Self {
            run,
            spec,
            inventory,
            machines,
            record: None,
            new_id,
            supplies,
            history,
            ledger,
            may_convert: false,
            deferred_partitions: BTreeSet::new(),
        };
        up.ledger = up.controller().and_then(|live| live.facts.ledger.clone()).unwrap_or_default();
        up.record = up.controller().and_then(|live| live.facts.record.clone());
        // The record outlives a cloud's machines, and what it says of one is not true of the next.
        let exists = |id: &MachineId| up.machines.iter().any(|m| m.host.machine_id() == Some(id));
        if let Some(record) = &mut up.record {
            record.nodes.retain(|node| node.machine.as_ref().is_none_or(exists));
        }
        up.inspect(false).await?;
        Ok(up)
    }

    async fn inspect(&mut self, is_prepared: bool) -> Result<(), Stopped> {
        let Some(controller) = self.controller().map(|live| live.remote.clone()) else {
            return Ok(());
        };
        let recorded = self.record.as_ref().and_then(|record| record.accounting.as_ref());
        self.history = self
            .run
            .inspect(&controller, &self.spec, &self.supplies, recorded, is_prepared)
            .await?;
        Ok(())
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
        self.run.found(finding.map(|it| self.run.excused(&machine.host, it)));
        if machine.live.take().is_some() {
            self.run.finished(&machine.host.label(), false);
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
            &self.inventory,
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
        let (materials, history) = (self.supplies.materials.clone(), self.history.clone());
        let cluster = Cluster { materials, history, ..assessment.cluster.ok_or(Stopped)? };
        self.run.heed(cluster.history.refusal(cluster.controller.slurm).into_iter().collect())?;
        Ok((cluster, nodes))
    }

    /// Checks, observes and compares. A host that fails on the way changes the cluster, so the
    /// others are looked at again.
    async fn target(&mut self) -> Result<Target, Stopped> {
        loop {
            let (mut cluster, nodes) = self.assess()?;
            self.spare_queued_jobs(&mut cluster).await?;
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
                let baseline = Baseline { controller, secrets: &self.supplies.secrets };
                let members = looks.iter().flatten().map(
                    |(index, node, remote, measured, play, manifest, observed)| Member {
                        index: *index,
                        node: node.clone(),
                        remote: remote.clone(),
                        measured: *measured,
                        prepare: Plan::adding(play.prepare.iter(), manifest, observed, baseline),
                        whole: Plan::exactly(play.all(), manifest, observed, baseline),
                    },
                );
                return Ok(Target { members: members.collect(), cluster });
            }
            for (index, finding) in failures {
                self.drop_host(index, Some(finding))?;
            }
        }
    }

    pub(super) async fn converge(mut self, lock: Option<&Lock>) -> Result<(), Stopped> {
        let mut target = self.checked_target().await?;
        let lock = self.run.or_stop(Lock::required(lock))?;
        self.run.heed(self.cautions(&target))?;
        let mut disruption = self.confirm(&target.cluster, &target.members).await?;
        self.confirm_conversion(&target.cluster).await?;
        if self.adopt(&target).await? {
            target = self.target().await?;
        }
        self.run.went_on = true;
        self.run.trail.record = Some(self.record.clone());
        self.run.make_way(&target.members[0].remote, &disruption).await?;
        if !disruption.is_empty() {
            // The wait may have taken days.
            self.probe_again(target.members.iter()).await?;
            target = self.target().await?;
        }
        let departures = self.departures(&target.cluster).await;
        let mut record = self.record.clone().unwrap_or_else(|| Record::new(&target.cluster));
        self.claim(&mut record, &target, lock).await?;

        self.run.trail.has_unmounted = target.members.iter().any(|member| member.whole.unmounts());
        self.run
            .unmount_remote(target.members.iter().map(|member| (&member.remote, &member.whole)))
            .await;
        if target.members.iter().any(|member| !member.prepare.is_empty()) {
            self.prepare(&target).await?;
            self.inspect(true).await?;
            target = self.target().await?;
            self.confirm_conversion(&target.cluster).await?;
            self.claim(&mut record, &target, lock).await?;
        }
        let Target { cluster, mut members } = target;
        let controller = members[0].remote.clone();
        // Only now, when the homes that an earlier cluster left are in sight.
        if cluster.roster.ledger != self.ledger {
            self.run.or_stop(cluster.roster.ledger.save(&controller).await)?;
        }
        self.note_used_disks().await?;
        self.run.found(missing_shares(&cluster));

        self.install_steward(&controller).await?;
        self.run.add_database(&controller, &cluster, &self.supplies).await?;
        disruption = self.confirm(&cluster, &members).await?;
        self.run.make_way(&controller, &disruption).await?;
        self.configure(&cluster, &mut members, &mut record, lock).await?;
        members.retain(|member| self.machines[member.index].live.is_some());

        let cleaned = self.run.clean(&departures).await;
        disruption.mark(&mut self.run.report.changes);
        let is_listed =
            |login: &_| self.machines.iter().any(|machine| machine.host.login.is_same_place(login));
        let is_kept = |login: &_| cluster.nodes.iter().any(|node| node.login.is_same_place(login));
        let is_unclean =
            |login: &_| departures.iter().zip(&cleaned).any(|(d, done)| !done && d.login == *login);
        let is_outside = |login: &_| {
            self.spec.scope.limit.is_some() && departures.iter().all(|it| it.login != *login)
        };
        record.hosts.retain(|login| {
            is_listed(login) || is_kept(login) || is_unclean(login) || is_outside(login)
        });

        self.reopen_elastic(&cluster, &controller).await?;
        // These may go at any moment, and the steward sees to those that don't work.
        let elastic: Vec<_> = members.extract_if(.., |it| it.node.elastic.is_some()).collect();
        let verified = self.run.verify(&cluster, &members, &mut record.unverified).await;
        self.save(&record, &controller, lock).await?;
        members.extend(elastic);
        self.finish_hosts(&members);
        verified?;
        self.run.make_images(&cluster, &self.inventory).await;
        Ok(())
    }

    /// Before any change, notes in the record which hosts will be touched and must be verified.
    async fn claim(
        &mut self,
        record: &mut Record,
        target: &Target,
        lock: &Lock,
    ) -> Result<(), Stopped> {
        for Member { node, whole, .. } in
            target.members.iter().filter(|it| it.node.elastic.is_none())
        {
            match record.hosts.iter_mut().find(|known| known.is_same_place(&node.login)) {
                // A cloud's machine needs no cleaning: it goes as a whole.
                _ if node.machine.is_some() => {}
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
    async fn prepare(&mut self, Target { cluster, members }: &Target) -> Result<(), Stopped> {
        self.load_secrets(members, |member| &member.prepare).await?;
        // A proxy must be there before its clients install anything.
        let (first, rest) = members.split_at(usize::from(!cluster.proxy_clients.is_empty()));
        self.apply(first, |member| &member.prepare).await?;
        self.apply(rest, |member| &member.prepare).await?;
        self.probe_again(members.iter().filter(|member| !member.prepare.is_empty())).await
    }

    async fn probe_again(&mut self, members: impl Iterator<Item = &Member>) -> Result<(), Stopped> {
        let live = members.filter(|member| self.machines[member.index].live.is_some());
        let probes = in_parallel(live, async |member| {
            let host = &self.machines[member.index].host;
            (member, facts::probe(&member.remote, &self.spec, host).await)
        });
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

    /// Before a disk is shared, its provider learns that it is not blank any more.
    async fn note_used_disks(&mut self) -> Result<(), Stopped> {
        let Some(cloud) = self.run.context.provider.cloud() else { return Ok(()) };
        let live = self.machines.iter().filter_map(|machine| machine.live.as_ref());
        for (disk, contents) in live.flat_map(|live| live.facts.storage.disks.values()) {
            if disk.new && matches!(contents, Contents::FileSystem { .. }) {
                self.run.or_stop(cloud.note(Milestone::DiskUsed(&disk.serial)).await)?;
            }
        }
        Ok(())
    }

    async fn load_secrets(
        &mut self,
        members: &[Member],
        round: fn(&Member) -> &Plan,
    ) -> Result<(), Stopped> {
        let plans = members.iter().map(round);
        let loaded =
            self.supplies.secrets.load(&members[0].remote, round(&members[0]), plans).await;
        self.run.or_stop(loaded)
    }

    async fn apply(
        &mut self,
        members: &[Member],
        round: fn(&Member) -> &Plan,
    ) -> Result<(), Stopped> {
        let work: Vec<_> =
            members.iter().map(|m| (&m.remote, m.node.name.to_string(), round(m))).collect();
        let results = self.run.apply(&work, &self.supplies.secrets).await;
        let failures = members
            .iter()
            .zip(results)
            .filter_map(|(member, result)| Some((member.index, result.err()?)));
        // All are reported, even if the controller is among them.
        let outcomes: Vec<_> =
            failures.map(|(index, finding)| self.drop_host(index, Some(finding))).collect();
        outcomes.into_iter().collect()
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
                && self.spec.scope.covers(was.map_or(login.host.as_str(), |was| was.name.as_str()))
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
            self.run.finished(&remote.label, !failed);
        }
    }
}

fn missing_shares(cluster: &Cluster) -> Vec<Finding> {
    let message = |path| format!("{path} is left out: its server is not ready");
    cluster.missing_shares().map(|it| Finding::error(Code::ShareUnavailable, message(it))).collect()
}
