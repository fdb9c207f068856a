//! The first round: packages, hooks, and what other nodes depend on.
//!
//! Installing changes the facts, and new facts can call for more to be installed, so it repeats. A host
//! whose hook or new driver asks for a reboot gets one between two passes.

use std::collections::HashSet;

use cluster_core::spec::Route;

use super::{
    RollbackLog,
    consent::conversion,
    gateway::join_cloud,
    hosts::Hosts,
    image,
    outside::try_outside_services,
    target::{Member, Round, Target, find_target},
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session, Stop,
        batches::unmount_remote,
        disruption::{Disruption, drain_and_wait, reason_of_up},
        hosts::{Machine, reach},
        reboot::{Reboots, await_return, begin_reboot, reboot_change},
        slurmctld::Snapshot,
    },
    store::record::Record,
};

/// More than any real set-up needs, and an end to a hook that asks for a reboot at every boot.
const MAX_PASSES: usize = 5;

/// The installations that a run has made, each by its host's place. None is made twice.
#[derive(Default)]
struct Installations(HashSet<(usize, String)>);

impl Installations {
    /// Notes those of `target`, and returns whether any is new.
    fn add(&mut self, target: &Target) -> bool {
        let known = self.0.len();
        self.0.extend(
            target
                .members()
                .flat_map(|it| it.prepare.installations().map(|what| (it.index, what.to_owned()))),
        );
        self.0.len() > known
    }
}

/// Gives the hosts their packages, the link and the shares. Returns the target as it is afterwards.
pub(super) async fn prepare_all(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    log: &mut RollbackLog,
    target: Target,
    record: &mut Record,
) -> OrStop<Target> {
    note_touched_hosts(session, hosts, record, &target).await?;
    log.has_unmounted = target.members().any(|member| member.whole.unmounts());
    unmount_remote(session, target.members().map(|it| (&it.remote, &it.whole))).await;
    let target = Box::pin(prepare(session, hosts, target, record)).await?;
    let target = Box::pin(join_cloud(session, hosts, target, record)).await?;
    if image::are_needed_early(&hosts.inventory) {
        image::make_images(session, hosts, &target.cluster).await;
    }
    match hosts.inventory.has_unfinished_storage {
        true => Box::pin(finish_storage(session, hosts, record)).await,
        false => Ok(target),
    }
}

/// Has the clouds make the storage that needs a client, now that the nodes and the images have one.
async fn finish_storage(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    record: &mut Record,
) -> OrStop<Target> {
    if session.report.findings.iter().any(|it| it.code == Code::StepFailed && it.is_error()) {
        let note = "no new file system is made, and billed, until every node can mount it";
        session.found([Finding::info(Code::ShareUnavailable, note)]);
        return Err(Stop::Reported);
    }
    session.stop_if_lock_lost()?;
    let finished = session.sites.finish_storage(hosts.spec).await?;
    hosts.inventory.lustre = finished.lustre;
    let target = find_target(session, hosts).await?;
    prepare(session, hosts, target, record).await
}

/// Before any change, notes in the record which hosts will be touched and must be verified.
async fn note_touched_hosts(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    record: &mut Record,
    target: &Target,
) -> OrStop {
    // Until every host has Slurm, the config is only a forecast, and is not applied.
    let is_final = target.members().all(|it| it.is_measured);
    for member @ Member { node, .. } in target.members().filter(|it| it.node.elastic.is_none()) {
        match record.hosts.iter_mut().find(|known| known.is_same_place(&node.login)) {
            // A cloud's machine needs no cleaning: it goes as a whole.
            _ if node.machine.is_some() => {}
            Some(known) => known.clone_from(&node.login),
            None => record.hosts.push(node.login.clone()),
        }
        let is_new = record.node(&node.name).is_none();
        if is_new || !member.prepare.is_empty() || (is_final && member.needs_test_jobs()) {
            record.unverified.insert(node.name.clone());
        }
    }
    hosts.save_record(session, record, &target.controller.remote).await
}

/// Prepares the hosts, and returns the target as it is afterwards.
pub(super) async fn prepare(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    mut target: Target,
    record: &mut Record,
) -> OrStop<Target> {
    let mut installations = Installations::default();
    for pass in 0.. {
        let has_work = pass == 0 && target.members().any(|it| !it.prepare.is_empty());
        if !installations.add(&target) && !has_work && due_for_reboot(hosts, &target).is_empty() {
            break;
        }
        if pass == MAX_PASSES {
            let message =
                format!("after {MAX_PASSES} passes, hosts still need packages, hooks or a reboot");
            let remedy =
                "see `cluster plan`; a hook must not make /run/cluster/reboot at every boot";
            return Err(Finding::error(Code::HookFailed, message).remedy(remedy).into());
        }
        prepare_once(session, hosts, &target).await?;
        try_outside_services(session, hosts, true).await?;
        target = find_target(session, hosts).await?;
        session.approve(conversion(&target.cluster)).await?;
        note_touched_hosts(session, hosts, record, &target).await?;
    }
    Ok(target)
}

/// One pass. The hosts that changed are probed again.
pub(super) async fn prepare_once(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    target: &Target,
) -> OrStop {
    hosts.load_secrets(target, Round::Prepare).await?;
    if target.cluster.proxy_clients.is_empty() {
        hosts.apply(session, target.members(), Round::Prepare).await?;
    } else {
        // A proxy must be there before its clients install anything.
        hosts.apply(session, [&target.controller], Round::Prepare).await?;
        hosts.apply(session, &target.others, Round::Prepare).await?;
    }
    hosts
        .probe_again(session, target.members().filter(|member| !member.prepare.is_empty()))
        .await?;
    Box::pin(reboot_those_due(session, hosts, target)).await
}

/// The members that have asked for a reboot. An elastic node gets one only before its first job,
/// and the steward never reboots the controller.
pub(super) fn due_for_reboot<'t>(hosts: &Hosts<'_>, target: &'t Target) -> Vec<&'t Member> {
    let may_reboot = |host: &Host| match hosts.spec.is_for_steward {
        true => host.is_waking(),
        false => !host.is_elastic(),
    };
    let asks = |member: &&Member| hosts.live(member).is_some_and(|it| it.facts.traits.wants_reboot);
    target.members().filter(asks).filter(|it| may_reboot(&hosts.machines[it.index].host)).collect()
}

async fn reboot_those_due(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    target: &Target,
) -> OrStop {
    let due = due_for_reboot(hosts, target);
    // The controller goes last, since it may be the way to the others.
    let (controller, others): (Vec<_>, Vec<_>) =
        due.iter().copied().partition(|it| it.node.has(Role::Controller));
    let slurm = empty_for_reboot(session, hosts, target, &due).await?;
    await_clear(session, hosts, &others, slurm).await?;
    reboot(session, hosts, &others).await?;
    if controller.is_empty() {
        return Ok(());
    }
    await_clear(session, hosts, &controller, slurm).await?;
    reboot_controller(session, hosts, target).await
}

/// Waits for the jobs on `due`. Returns the controller, if it has a Slurm that knows of their jobs.
async fn empty_for_reboot<'t>(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    target: &'t Target,
    due: &[&Member],
) -> OrStop<Option<&'t Remote>> {
    let recorded = due.iter().filter_map(|it| hosts.record.as_ref()?.node(&it.node.name));
    let recorded = Vec::from_iter(recorded.filter(|node| node.elastic.is_none()));
    if recorded.is_empty() {
        return Ok(None);
    }
    let computing = recorded.iter().filter(|node| node.has(Role::Compute));
    let (busy, controller) =
        (Disruption::of(computing.map(|node| &node.name)), &target.controller.remote);
    let snapshot = Snapshot::take(controller, Privilege::Root).await?;
    if !busy.is_empty() {
        let end_jobs = session.ends_jobs;
        session.approve(busy.losses(snapshot.as_ref(), end_jobs)).await?;
    }
    if snapshot.is_some() {
        drain_and_wait(session, controller, &busy).await?;
    }
    Ok(snapshot.map(|_| controller))
}

async fn await_clear(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    members: &[&Member],
    controller: Option<&Remote>,
) -> OrStop {
    if members.is_empty() {
        return Ok(());
    }
    // The steward has nobody to ask.
    let (reason, is_asked_for) = (&reason_of_up(), hosts.spec.is_for_steward);
    let hosts = members.iter().map(|it| (&it.node, &it.remote)).collect();
    Reboots { hosts, controller, reason, is_asked_for }.await_clear(session).await
}

async fn reboot(session: &mut Session<'_>, hosts: &mut Hosts<'_>, members: &[&Member]) -> OrStop {
    let returns = in_parallel(members, async |member| {
        let Machine { host, live, .. } = &hosts.machines[member.index];
        let old_boot = live.as_ref().map_or("", |it| &it.facts.boot_id);
        let returned = async {
            begin_reboot(session, &member.remote).await?;
            await_return(session, hosts.spec, host, old_boot).await
        };
        (member.index, returned.await)
    });
    let returns = returns.await;
    let rebooted = members.iter().zip(&returns).filter(|(_, (_, live))| live.is_ok());
    session.report.changes.extend(rebooted.map(|(member, _)| reboot_change(&member.node.name)));
    hosts.update_hosts(session, returns)
}

/// The lock ends with the controller's boot, so it is taken again, and the record must be as it was.
async fn reboot_controller(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    target: &Target,
) -> OrStop {
    let before = Record::fetch(&target.controller.remote).await?;
    session.unlock().await;
    reboot(session, hosts, &[&target.controller]).await?;
    let controller = hosts.controller().ok_or(Stop::Reported)?.remote.clone();
    session.lock(&controller).await?;
    if Record::fetch(&controller).await? != before {
        let finding =
            Finding::error(Code::Locked, "another run changed the cluster during its reboot");
        return Err(finding.remedy("run the command again").into());
    }
    let behind = target.others.iter().filter(|it| {
        let login = session.routes.in_place_of(&hosts.machines[it.index].host.login);
        hosts.is_live(it) && matches!(login.route(), Route::Via(_))
    });
    let returns = in_parallel(behind, async |member| {
        let host = &hosts.machines[member.index].host;
        session.disconnect(host).await;
        (member.index, reach(session, hosts.spec, host).await)
    });
    let returns = returns.await;
    hosts.update_hosts(session, returns)
}
