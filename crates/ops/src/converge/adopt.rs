//! `--adopt`: makes hosts with another Slurm, or another cluster's mark, like any other.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::{
    model::change::Impact,
    spec::{GpuTypes, text},
};
use cluster_host::{engine::Manifest, stored, system::units::SLURMD};
use cluster_playbook::slurm::{self, Config, Difference, Handmade};
use futures::TryFutureExt as _;

use super::{
    RollbackLog,
    hosts::Hosts,
    rollback::OldSlurm,
    target::{Member, Target},
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session, Stop,
        disruption::{Disruption, drain_and_wait},
        slurmctld::Snapshot,
    },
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
    pub(super) fn losses(&self, cluster: &Cluster) -> Vec<Loss> {
        let unseen =
            self.members.iter().filter(|(_, manifest)| manifest.is_some() || self.conf.is_none());
        let unseen = hostlist::fold(unseen.map(|(member, _)| &member.node.name));
        let message = format!(
            "takes {unseen} from another cluster, and ends any job that the other cluster runs there"
        );
        let mut losses =
            Vec::from_iter((!unseen.is_empty()).then(|| Loss::serious(LossKind::Jobs, message)));
        let count = self.differences(cluster).len();
        let message = format!("drops or changes {count} of the hand-made cluster's settings");
        losses.extend((count > 0).then(|| Loss::routine(LossKind::Setting, message)));
        losses
    }

    /// Those that the hand-made cluster's jobs can ask for.
    pub(super) fn gpu_types(&self) -> BTreeSet<String> {
        self.conf.iter().flat_map(|conf| conf.gpu_types().into_values().flatten()).collect()
    }

    fn differences(&self, cluster: &Cluster) -> Vec<Difference> {
        let ours = || {
            cluster_playbook::features::submit_script::without_submit_script(
                &cluster.spec,
                Config::new(cluster).slurm,
            )
        };
        self.conf.iter().flat_map(|conf| conf.differences(&ours())).collect()
    }

    /// A warning with a table of the settings that change.
    pub(super) fn dropped_settings(&self, cluster: &Cluster) -> Option<Finding> {
        let rows = self
            .differences(cluster)
            .into_iter()
            .map(|it| [it.what, it.theirs, it.ours.unwrap_or_else(|| "gone".into())]);
        let rows: Vec<_> =
            [["SETTING", "NOW", "AFTERWARDS"].map(String::from)].into_iter().chain(rows).collect();
        let [first, second] = [0, 1].map(|column| {
            rows.iter().map(|row| row[column].chars().count().min(40)).max().unwrap_or(0)
        });
        let log = rows
            .iter()
            .map(|[what, theirs, ours]| format!("{what:first$}  {theirs:second$}  {ours}"))
            .collect();
        let finding = Finding::warning(
            Code::SettingsDropped,
            "the new slurm.conf differs from the hand-made one",
        )
        .remedy("`cluster plan --adopt` offers a config that keeps as many of the old settings as possible")
        .on(&cluster.controller.name);
        (rows.len() > 1).then_some(Finding { log, ..finding })
    }

    /// The text of a config that keeps more of the hand-made cluster, if there is one.
    pub(super) fn offered_config(&self, cluster: &Cluster) -> Option<String> {
        let spec = &cluster.spec;
        let name = |host: &Host| {
            cluster.nodes.iter().find(|it| it.login == host.login).map(|it| it.name.to_string())
        };
        let names: Vec<_> =
            spec.ssh.hosts.iter().map(|host| name(host).unwrap_or_else(|| host.label())).collect();
        let (conf, mut typed) = (self.conf.as_ref()?, spec.clone());
        let types = conf.gpu_types();
        for (host, name) in typed.ssh.hosts.iter_mut().zip(&names) {
            let node = cluster.nodes.iter().find(|it| it.name.as_str() == name);
            if host.gpus.kind.is_none() && types.get(name).is_some_and(|it| !it.is_empty()) {
                host.gpus.kind = node.and_then(types_of);
            }
        }
        let mut config =
            Some(conf.added_to(&typed, &names)).filter(|it| *it != serde_json::json!(spec))?;
        let connection = serde_json::json!(spec.ssh.connection);
        connection.as_object()?.iter().for_each(|(key, value)| config["ssh"][key] = value.clone());
        text::to_yaml(config).ok()
    }
}

/// The `gpus.type` that gives the cards of `node` their types.
fn types_of(node: &Node) -> Option<GpuTypes> {
    let first = &node.gpus.first()?.kind;
    Some(match node.gpus.iter().all(|gpu| gpu.kind == *first) {
        true => GpuTypes::All(first.clone()),
        false => GpuTypes::Each(
            node.gpus.iter().map(|it| (it.address.to_string(), it.kind.clone())).collect(),
        ),
    })
}

pub(super) fn find_adoption<'t>(
    session: &Session<'_>,
    hosts: &Hosts<'_>,
    target: &'t Target,
) -> Adoption<'t> {
    let (cluster, mut adoption) = (&target.cluster, Adoption::default());
    for member in target.members().filter(|_| session.scope.adopt) {
        let Some(live) = hosts.live(member) else { continue };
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
pub(super) async fn adopt(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    log: &mut RollbackLog,
    target: &Target,
) -> OrStop<bool> {
    let adoption = find_adoption(session, hosts, target);
    if adoption.members.is_empty() {
        return Ok(false);
    }
    let cluster = &target.cluster;
    // A node that joins a running cluster has no cluster of its own to go back to.
    let is_new = hosts.record.is_none();
    if adoption.conf.is_some() {
        log.old_slurm.controller = Some(target.controller.remote.clone());
        empty_old_cluster(session, target).await?;
    }
    let old_state = adoption.conf.as_ref().and_then(Handmade::state_directory);
    let state_of = |member: &Member| {
        old_state.as_ref().filter(|_| member.node.has(Role::Controller)).map(HostPath::as_str)
    };
    let locked = || Script::of(calls::batch::lock_host());
    let handmade = adoption.members.iter().filter(|(_, manifest)| manifest.is_none());
    let copies = in_parallel(handmade, async |(member, _)| -> Result<_> {
        session.working(&member.remote.label, "copying its Slurm's files");
        let script = locked().call(calls::adopt::copy_slurm(state_of(member)));
        let answer = member.remote.query("copying its Slurm's files", script).await?;
        Ok((member.index, (member.remote.clone(), answer.text("copy").to_owned())))
    });
    let copies = copies.await.into_iter().collect::<Result<BTreeMap<_, _>>>()?;
    session.found(copies.values().map(|(remote, path)| {
        Finding::info(Code::Kept, format!("a copy of its old Slurm files is in {path}"))
            .on(&remote.label)
    }));
    log.old_slurm.copies.extend(copies.values().filter(|_| is_new).cloned());

    let new_state = slurm::state_directory(&cluster.spec.name);
    let results = in_parallel(&adoption.members, async |(member, manifest)| {
        session.working(&member.remote.label, "taking it over");
        let script = match manifest.clone() {
            Some(mut manifest) => {
                (manifest.cluster_id, manifest.cluster_name) =
                    (cluster.id.clone(), cluster.spec.name.clone());
                stored::save(locked().call(calls::services::stop_service(SLURMD)), &manifest)
            }
            None => {
                let states = state_of(member).into_iter().flat_map(|old| [old, &new_state]);
                let copy = copies[&member.index].1.as_str();
                locked().call(calls::adopt::retire_slurm(copy, states))
            }
        };
        member.remote.query("taking it over", script).await
    });
    for (change, result) in adoption.changes().zip(results.await) {
        result?;
        session.report.changes.push(change);
    }
    hosts.probe_again(session, adoption.members.iter().map(|(member, _)| *member)).await?;
    Ok(true)
}

/// Until now no job has run in the new cluster, so the old one can come back whole.
pub(super) fn commit_adoption(session: &Session<'_>, log: &mut RollbackLog) -> OrStop {
    let has_failed = |(remote, _): &(Remote, String)| session.report.has_error_on(&remote.label);
    if log.old_slurm.copies.iter().any(has_failed) {
        return Err(Stop::Reported);
    }
    log.old_slurm = OldSlurm::default();
    Ok(())
}

/// Running jobs would not survive the new spool directory, plugins and ids. Waiting ones do.
async fn empty_old_cluster(
    session: &mut Session<'_>,
    Target { cluster, controller, .. }: &Target,
) -> OrStop {
    let controller = &controller.remote;
    // A half-finished one may run, and yet not answer. A busy one can miss a single question.
    let ask = || Snapshot::take(controller, Privilege::Root);
    let Ok(Some(snapshot)) = ask().or_else(|_| ask()).await else {
        let message = "ends any job that still runs, because the old slurmctld does not answer";
        return session.approve([Loss::serious(LossKind::Jobs, message)]).await.map(drop);
    };
    let nodes: BTreeSet<_> = snapshot.nodes.keys().collect();
    drain_and_wait(session, controller, &Disruption::of(nodes)).await?;
    let default = cluster.partitions.iter().filter(|(_, it)| it.default).map(|(name, _)| name);
    let script = Script::strict();
    let script =
        script.call(calls::adopt::move_waiting_jobs(default.chain(cluster.partitions.keys())));
    controller.query("moving waiting jobs", script).await?;
    Ok(())
}
