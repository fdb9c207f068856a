//! `--adopt`: makes hosts with another Slurm, or another cluster's mark, like any other.

use super::{
    Convergence,
    target::{Member, Target},
};
use crate::{
    cluster::Cluster,
    engine::Manifest,
    host::{
        parallel::in_parallel,
        script::{self, Script},
        stored,
    },
    model::{
        change::{Action, Change, Impact},
        finding::{Code, Finding},
        hostlist,
        names::join,
    },
    session::{
        OrStop,
        disruption::{Disruption, drain_and_wait},
        slurmctld::Snapshot,
    },
    sites::transport::Privilege,
    slurm::{self, Config, Handmade},
    spec::Role,
};

#[derive(Default)]
pub(super) struct Adoption<'t> {
    /// Each with its manifest, if it is another cluster's.
    members: Vec<(&'t Member, Option<Manifest>)>,
    /// The controller's, if its Slurm is hand-made.
    conf: Option<Handmade>,
}

impl Adoption<'_> {
    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.members.iter().map(|(member, manifest)| {
            let what = match manifest {
                Some(manifest) => format!("node of the cluster `{}`", manifest.cluster_name),
                None => "hand-made Slurm".into(),
            };
            Change {
                impact: Impact::InterruptsJobs,
                ..Change::new(&member.node.name, Action::Adopt, what)
            }
        })
    }

    /// Only the controller that we take over can be asked for its jobs.
    pub(super) fn consequence(&self) -> Option<String> {
        let unseen =
            self.members.iter().filter(|(_, manifest)| manifest.is_some() || self.conf.is_none());
        let unseen = hostlist::fold(unseen.map(|(member, _)| &member.node.name));
        (!unseen.is_empty()).then(|| {
            format!("this takes {unseen} from another cluster, and ends any job of that one there")
        })
    }

    pub(super) fn dropped_settings(&self, cluster: &Cluster) -> Option<Finding> {
        let dropped = self.conf.as_ref()?.lacking_in(&Config::new(cluster).slurm);
        (!dropped.is_empty()).then(|| {
            let message = format!("the new slurm.conf drops or changes: {}", join(dropped, "; "));
            Finding::warning(Code::SettingsDropped, message)
                .remedy("to keep one, put it under `slurm.settings`, `partitions` or `ssh.hosts`")
                .on(&cluster.controller.name)
        })
    }
}

impl Convergence<'_, '_> {
    pub(super) fn adoption<'t>(&self, target: &'t Target) -> Adoption<'t> {
        let (cluster, mut adoption) = (&target.cluster, Adoption::default());
        for member in target.members().filter(|_| self.spec.scope.adopt) {
            let Some(live) = self.live(member) else { continue };
            let foreign = live.manifest.clone().filter(|it| it.cluster_id != cluster.id);
            if live.facts.has_handmade_slurm() && member.node.has(Role::Controller) {
                adoption.conf = Some(Handmade::parse(&live.facts.slurm_conf));
            }
            if foreign.is_some() || live.facts.has_handmade_slurm() {
                adoption.members.push((member, foreign));
            }
        }
        adoption
    }

    /// Returns whether there was anything to adopt.
    pub(super) async fn adopt(&mut self, target: &Target) -> OrStop<bool> {
        let adoption = self.adoption(target);
        if adoption.members.is_empty() {
            return Ok(false);
        }
        if let Some(consequence) = adoption.consequence() {
            self.session.confirm(&consequence).await?;
        }
        self.session.has_begun = true;
        let cluster = &target.cluster;
        if adoption.conf.is_some() {
            self.empty_old_cluster(target).await?;
        }
        let state = adoption.conf.as_ref().and_then(Handmade::state_directory);
        let session = &*self.session;
        let results = in_parallel(&adoption.members, async |(member, manifest)| {
            session.working(&member.remote.label, "taking it over");
            let script = Script::new(script::APPLY).run("lock_host");
            let script = match manifest.clone() {
                Some(mut manifest) => {
                    (manifest.cluster_id, manifest.cluster_name) =
                        (cluster.id.clone(), cluster.spec.name.clone());
                    stored::save(script.call("stop_service", ["slurmd"]), &manifest)
                }
                None => {
                    let old = state.iter().filter(|_| member.node.has(Role::Controller));
                    let new = slurm::state_directory(&cluster.spec.name);
                    script.call("retire_slurm", old.flat_map(|old| [old.as_str(), &new]))
                }
            };
            member.remote.query("taking it over", script).await
        });
        for (((member, _), change), result) in
            adoption.members.iter().zip(adoption.changes()).zip(results.await)
        {
            let answer = self.session.or_stop(result)?;
            self.session.report.changes.push(change);
            self.session.found(answer.section("copy").map(|path| {
                Finding::info(Code::Kept, format!("a copy of its Slurm's files is in {path}"))
                    .on(&member.remote.label)
            }));
        }
        self.probe_again(adoption.members.iter().map(|(member, _)| *member)).await?;
        Ok(true)
    }

    /// Running jobs would not survive the new spool directory, plugins and ids. Waiting ones do.
    async fn empty_old_cluster(&mut self, Target { cluster, controller, .. }: &Target) -> OrStop {
        let controller = &controller.remote;
        // A half-finished one may run, and yet not answer.
        let Ok(Some(snapshot)) = Snapshot::take(controller, Privilege::Root).await else {
            return self
                .session
                .confirm("its slurmctld does not answer, so this ends any job that still runs")
                .await;
        };
        let nodes: std::collections::BTreeSet<_> = snapshot.nodes.keys().collect();
        drain_and_wait(self.session, controller, &Disruption::of(nodes)).await?;
        let default = cluster.partitions.iter().filter(|(_, it)| it.default).map(|(name, _)| name);
        let script = Script::strict(script::APPLY);
        let script = script.call("move_waiting_jobs", default.chain(cluster.partitions.keys()));
        self.session.or_stop(controller.query("moving waiting jobs", script).await).map(drop)
    }
}
