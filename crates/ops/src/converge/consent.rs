//! What `up` asks before it goes on.

use std::collections::{BTreeMap, BTreeSet};

use cluster_playbook::slurm;

use super::{
    RollbackLog,
    adopt::{adopt, find_adoption},
    departures::Departure,
    guards::restriction_losses,
    hosts::Hosts,
    losses::config_losses,
    preflight::checked_target,
    prepare::due_for_reboot,
    preview::undone_edits,
    target::{Target, find_target},
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        bystanders::{GpuContainers, gpu_containers, logins},
        disruption::{Disruption, count_jobs, drain_and_wait},
        gate::Consent,
        reboot::BY_REBOOT,
        slurmctld::Snapshot,
    },
    store::record::Record,
};

/// What going from the record to `cluster` does to jobs, with Slurm's state if that matters.
async fn find_disruption(
    session: &Session<'_>,
    hosts: &Hosts<'_>,
    target: &Target,
) -> OrStop<Option<(Disruption, Option<Snapshot>)>> {
    let cluster = &target.cluster;
    let disruption = hosts.record.as_ref().map(|record| {
        let mut disruption = Disruption::between(record, cluster);
        // A run that failed can have mounted what the record never had.
        let unmounting =
            target.members().filter(|it| it.node.has(Role::Compute) && it.whole.unmounts());
        let unmounting = unmounting.map(|member| member.node.name.to_string());
        let more: Vec<_> = unmounting.filter(|name| !disruption.nodes.contains(name)).collect();
        disruption.nodes.extend(more);
        disruption
    });
    let (Some(disruption), Some(controller)) =
        (disruption.filter(|it| !it.is_empty()), hosts.controller())
    else {
        return Ok(None);
    };
    let snapshot = Snapshot::take(&controller.remote, Privilege::Root).await;
    let is_outside =
        |name: &&String| !session.scope.covers(name) && cluster.controller.name.as_str() != *name;
    let outside = hostlist::fold(disruption.nodes.iter().filter(is_outside));
    if !outside.is_empty() {
        let finding = Finding::error(
            Code::RefusedChange,
            format!("this change must be applied to {outside} too"),
        );
        return Err(finding.remedy("run the command without `--limit`").into());
    }
    Ok(Some((disruption, snapshot?)))
}

/// All that going to `target` takes away, and the places whose jobs can be waited for.
pub(super) async fn list_losses(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    target: &Target,
) -> OrStop<(Vec<Loss>, Option<(Disruption, Snapshot)>)> {
    let (cluster, mut losses, mut wait) = (&target.cluster, Vec::new(), None);
    if let Some((disruption, snapshot)) = find_disruption(session, hosts, target).await? {
        if !session.may_end_jobs {
            losses.extend(disruption.losses(snapshot.as_ref(), session.ends_jobs));
        }
        wait = snapshot.map(|snapshot| (disruption, snapshot));
    }
    if let Some(record) = &hosts.record {
        let is_gone = |node: &&Node| {
            node.machine.is_none()
                && node.elastic.is_none()
                && (cluster.replaced.contains(&node.name)
                    || cluster.nodes.iter().all(|it| it.name != node.name))
        };
        let gone: Vec<_> = record.nodes.iter().filter(is_gone).collect();
        losses.extend(lost_roles(record, cluster));
        // Later, the record also has the nodes that this run has added.
        if !session.has_begun() {
            losses.extend(restriction_losses(record, target));
        }
        losses.extend(unlisted_people(record, cluster));
        losses.extend(super::safekeeping::left_behind(record, cluster));
        losses.extend(hosts.inputs.losses(record, hosts.spec));
        let controller = &target.controller.remote;
        losses.extend(
            config_losses(session, controller, record, hosts.spec, &cluster.materials, &gone)
                .await?,
        );
    }
    if losses.iter().any(|loss| loss.kind == LossKind::Login) {
        let snapshot = Snapshot::if_available(Some(&target.controller.remote)).await;
        session.found(snapshot.iter().flat_map(|it| jobs_of_locked_people(cluster, it)));
    }
    losses.extend(ended_sessions(target).into_iter().filter(|_| !session.has_begun()));
    let mut edited = BTreeMap::<_, Vec<_>>::new();
    for member in target.members() {
        member
            .whole
            .edited_files()
            .for_each(|path| edited.entry(path).or_default().push(&member.node.name));
    }
    losses.extend(edited.into_iter().map(|(path, nodes)| {
        Loss::routine(
            LossKind::Edit,
            format!("undoes what was done by hand to {path} on {}", hostlist::fold(nodes)),
        )
    }));
    let rebooted = hostlist::fold(cluster.new_drivers.keys());
    // Once only, though the list shrinks from pass to pass.
    losses.extend((!rebooted.is_empty() && !session.has_begun()).then(|| {
        Loss::routine(
            LossKind::Login,
            format!("ends the sessions on {rebooted}, if the new driver needs a reboot"),
        )
    }));
    losses.extend(losses_of_bystanders(session, hosts, target).await?);
    losses.extend(stranded_gpu_jobs(session, hosts, target).await);
    losses.extend(hosts.old_cloud.iter().flat_map(|it| it.losses()));
    losses.extend(find_adoption(session, hosts, target).losses(cluster));
    losses.extend(conversion(cluster));
    Ok((losses, wait))
}

/// The queued jobs that ask for a type of GPU which no node will have.
async fn stranded_gpu_jobs(
    session: &Session<'_>,
    hosts: &Hosts<'_>,
    target: &Target,
) -> Option<Loss> {
    let types = |nodes: &[Node]| -> BTreeSet<_> {
        nodes.iter().flat_map(Node::usable_gpus).map(|gpu| gpu.kind.to_string()).collect()
    };
    let mut old = find_adoption(session, hosts, target).gpu_types();
    old.extend(hosts.record.iter().flat_map(|it| types(&it.nodes)));
    let gone = &old - &types(&target.cluster.nodes);
    if gone.is_empty() {
        return None;
    }
    let script =
        Script::of(calls::slurm::require_controller()).call(calls::slurm::show_gpu_requests());
    let answer = target.controller.remote.query("looking at the queue", script).await.ok()?;
    let jobs = slurm::jobs_asking_for(answer.text("gpu-requests"), &gone);
    let count = jobs.iter().map(|it| it.tasks).sum();
    let asked = join(jobs.iter().map(|it| it.kind).collect::<BTreeSet<_>>(), ", ");
    let message = format!(
        "takes away the GPU type {asked}, without which {} in the queue can never start",
        count_jobs(count)
    );
    let names = jobs.iter().map(|it| format!("request of {} for {}", it.id, it.kind));
    (count > 0).then(|| Loss::serious(LossKind::Jobs, message).covering(names))
}

/// The losses of those who use the hosts outside Slurm.
pub(super) async fn losses_of_bystanders(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    target: &Target,
) -> OrStop<Vec<Loss>> {
    let reloading = target.members().filter(|it| it.whole.reloads_systemd());
    let containers = gpu_containers(reloading.map(|it| &it.remote)).await;
    session.report_or_stop(containers.iter().map(GpuContainers::warning))?;
    let mut losses = Vec::from_iter(containers.iter().map(GpuContainers::loss));
    let due = due_for_reboot(hosts, target);
    let of_due = logins(due.iter().map(|it| &it.remote)).await;
    losses.extend(of_due.iter().map(|it| it.loss(BY_REBOOT, true)));
    let drivers = &target.cluster.new_drivers;
    let installing = target.members().filter(|it| drivers.contains_key(&it.node.name));
    let of_installing = logins(installing.map(|it| &it.remote)).await;
    losses.extend(of_installing.iter().map(|it| it.loss("if the new driver needs a reboot", true)));
    Ok(losses)
}

/// Checks the hosts, asks about the losses, and waits for the jobs that are in the way.
pub(super) async fn approved_target(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    log: &mut RollbackLog,
) -> OrStop<Target> {
    let mut target = checked_target(session, hosts).await?;
    session.require_lock()?;
    session.report_or_stop(undone_edits(session, hosts, &target))?;
    let (consent, disruption) = approve_losses(session, hosts, &target).await?;
    session.begin(consent);
    if adopt(session, hosts, log, &target).await? {
        target = find_target(session, hosts).await?;
    }
    log.record = Some(hosts.record.clone());
    if disruption.is_empty() {
        return Ok(target);
    }
    drain_and_wait(session, &target.controller.remote, &disruption).await?;
    // The wait may have taken days.
    hosts.probe_again(session, target.members()).await?;
    let target = find_target(session, hosts).await?;
    let losses = losses_of_bystanders(session, hosts, &target).await?;
    session.approve(losses).await?;
    Ok(target)
}

/// Asks about the losses, and returns what can be waited for.
pub(super) async fn approve_losses(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    target: &Target,
) -> OrStop<(Consent, Disruption)> {
    let (losses, wait) = Box::pin(list_losses(session, hosts, target)).await?;
    let consent = session.approve(losses).await?;
    Ok((consent, wait.map(|(disruption, _)| disruption).unwrap_or_default()))
}

/// The Docker containers that lose their GPUs as these hosts are cleaned.
pub(super) async fn departing_containers(departures: &[Departure]) -> Vec<Loss> {
    let reloading = departures.iter().filter(|it| it.plan.reloads_systemd());
    gpu_containers(reloading.map(|it| &it.remote)).await.iter().map(GpuContainers::loss).collect()
}

fn lost_roles(record: &Record, cluster: &Cluster) -> Vec<Loss> {
    let loss = |role| {
        let had_it = |node: &&Node| record.node(&node.name).is_some_and(|it| it.has(role));
        let nodes = cluster.nodes.iter().filter(|node| !node.has(role)).filter(had_it);
        let nodes = hostlist::fold(nodes.map(|node| &node.name));
        let message = format!("takes the role {role} from {nodes}");
        (!nodes.is_empty()).then(|| Loss::routine(LossKind::Node, message))
    };
    [Role::Compute, Role::Login].into_iter().filter_map(loss).collect()
}

/// Those of an outside directory who could log in, and no longer can.
fn unlisted_people(record: &Record, cluster: &Cluster) -> Option<Loss> {
    let had_filter = record.spec().users.outside()?.access_filter.is_some();
    let directory = cluster.spec.users.outside().filter(|it| it.access_filter.is_none())?;
    let message =
        format!("shuts out the people of {} who are not in `users.accounts`", directory.base);
    // Nobody has asked for what only a new default does.
    let is_unasked = !had_filter && record.admits_whole_directory();
    (had_filter || is_unasked).then(|| Loss::new(LossKind::Login, message, is_unasked))
}

/// What slurmdbd is about to do to a database that an older Slurm made.
pub(super) fn conversion(cluster: &Cluster) -> Option<Loss> {
    let (old, new) = (cluster.history.release()?, cluster.controller.slurm);
    let message = format!(
        "converts the accounting database from Slurm {old} to {new}, after which no older Slurm can use it"
    );
    (old < new).then(|| Loss::serious(LossKind::History, message))
}

/// Those of people who are locked, by this config or by an earlier one.
fn ended_sessions(target: &Target) -> Vec<Loss> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for member in target.members() {
        for person in member.whole.ended_sessions() {
            nodes.entry(person).or_default().push(&member.node.name);
        }
    }
    let loss = |(person, nodes)| {
        Loss::routine(
            LossKind::Login,
            format!("ends the sessions of {person} on {}", hostlist::fold(nodes)),
        )
    };
    nodes.into_iter().map(loss).collect()
}

fn jobs_of_locked_people(cluster: &Cluster, snapshot: &Snapshot) -> Vec<Finding> {
    let warning = |name: &str| {
        let ids =
            snapshot.jobs.iter().filter(|job| job.status.user == name).map(|job| &job.status.id);
        let ids = join(ids, ", ");
        let finding = Finding::warning(
            Code::JobsRemain,
            format!("`{name}` is locked, and these jobs of theirs go on: {ids}"),
        );
        (!ids.is_empty()).then(|| {
            finding.remedy(format!("`cluster ssh -- sudo scancel --user {name}` ends them; a job of `cluster shell` or `salloc` may end with its session"))
        })
    };
    let locked = cluster.roster.members.iter().filter(|member| member.person.locked);
    locked.filter_map(|member| warning(member.name.as_str())).collect()
}
