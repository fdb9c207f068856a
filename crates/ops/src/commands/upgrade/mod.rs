//! `node upgrade`: Slurm on the controller, then one node, then the others as they come free, and the controller last.

mod apt;
mod kernel;
mod updates;

use std::collections::BTreeMap;

use cluster_core::model::change::Impact;
use cluster_playbook::slurm::{Health, NodeState};

use self::updates::Updates;
use super::node_work::{FOR_UPGRADE, Subject, describe, for_each, is_own_drain};
use crate::{
    converge::test_jobs,
    prelude::*,
    session::{
        OrStop, Session, Stop,
        bystanders::{GpuContainers, gpu_containers},
        claims::with_claim,
        context::{Context, NodeChoice},
        disruption::{Disruption, drain_until_some_are_free, is_emptied},
        hosts::{host_failed, reach},
        installed::Installed,
        report::Report,
        slurmctld::{Snapshot, await_slurm, order_slurm, running_slurm},
    },
};

const PACKAGES_NAMED: usize = 6;

/// A node that has something to do.
struct Pending<'a> {
    place: &'a (Node, Host),
    updates: Updates,
    /// Most packages' scripts make systemd reload.
    containers: Vec<Loss>,
}

/// Drains each node, upgrades its packages, reboots it if it must, checks it and puts it back. The first
/// failure stops the nodes that have not begun.
///
/// It holds the lock only while apt runs, since the waits can be days.
pub async fn upgrade_nodes(
    context: &Context<'_>,
    spec: &Spec,
    choice: &NodeChoice,
    end_jobs: bool,
) -> Report {
    Session::run(context, spec, async |session| upgrade_all(session, choice, end_jobs).await).await
}

async fn upgrade_all(session: &mut Session<'_>, choice: &NodeChoice, end_jobs: bool) -> OrStop {
    session.ends_jobs = end_jobs;
    let installed = Installed::open_locked(session).await?;
    let named = lasting_nodes(session, &installed, choice)?;
    let before = running_slurm(&installed.controller).await?;
    let pending = find_work(session, &installed, &named, &before).await?;
    session.unlock().await;
    let names = Vec::from_iter(pending.iter().map(Pending::name));
    let result =
        with_claim(session, &installed.controller, "node upgrade", &names, async |session| {
            upgrade_claimed(session, &installed, pending, &before).await
        });
    let result = result.await;
    let result = session.reported(result);
    if session.has_begun() {
        describe(session, &named).await?;
    }
    result
}

async fn upgrade_claimed(
    session: &mut Session<'_>,
    installed: &Installed,
    mut pending: Vec<Pending<'_>>,
    before: &Snapshot,
) -> OrStop {
    let controller = pending.iter().position(|it| it.place.0.has(Role::Controller));
    let mut controller = controller.map(|it| pending.remove(it));
    let names = pending.iter().chain(&controller).map(Pending::name);
    let mut losses = Disruption::of(names).losses(Some(before), session.ends_jobs);
    losses.extend(controller.as_ref().map(|it| new_release(installed, it)).transpose()?.flatten());
    losses.extend(pending.iter().chain(&controller).flat_map(|it| it.containers.clone()));
    let consent = session.approve(losses).await?;
    session.begin(consent);

    pending.sort_by_key(|it| it.rank(before));
    let rest = pending.split_off(pending.len().min(1));
    let mut result = match &mut controller {
        Some(controller) => upgrade_slurm(session, installed, controller).await,
        None => Ok(()),
    };
    let mut untouched = Vec::new();
    for mut group in [pending, rest, Vec::from_iter(controller)] {
        if result.is_ok() {
            result = upgrade_group(session, installed, &mut group, before).await;
        }
        untouched.extend(group);
    }
    let result = session.reported(result);
    session.unlock().await;
    reopen(session, &installed.controller, &untouched).await?;
    result
}

impl Pending<'_> {
    fn name(&self) -> String {
        self.place.0.name.to_string()
    }

    /// The lowest goes first. A node at which an earlier run stopped must pass before another is touched.
    /// Otherwise the best trial is one that is in service, has GPUs and is free.
    fn rank(&self, snapshot: &Snapshot) -> [bool; 5] {
        let state = snapshot.nodes.get(&self.name());
        let was_begun = state.is_some_and(is_own_drain);
        [
            !was_begun,
            was_begun && self.updates.packages().next().is_some(),
            state.is_none_or(NodeState::is_out_of_service),
            self.place.0.gpus.is_empty(),
            state.is_none_or(|it| it.health() != Health::Free),
        ]
    }
}

/// An elastic node's system comes from its group's image.
fn lasting_nodes(
    session: &mut Session<'_>,
    installed: &Installed,
    choice: &NodeChoice,
) -> OrStop<Vec<(Node, Host)>> {
    let names = installed.chosen(choice, |_| true);
    let (elastic, lasting): (Vec<_>, Vec<_>) =
        installed.recorded(&names)?.into_iter().partition(|it| it.elastic.is_some());
    session.found((!elastic.is_empty()).then(|| {
        let names = hostlist::fold(elastic.iter().map(|it| &it.name));
        Finding::info(
            Code::LeftOut,
            format!("{names} are elastic, and get their packages from their group's image"),
        )
    }));
    let names: Vec<_> = lasting.iter().map(|it| it.name.to_string()).collect();
    Ok(installed.named(&names)?.into_iter().cloned().collect())
}

/// A node with nothing to do is not drained. One that does not answer is reported, and holds no other up.
async fn find_work<'a>(
    session: &mut Session<'_>,
    installed: &Installed,
    named: &'a [(Node, Host)],
    snapshot: &Snapshot,
) -> OrStop<Vec<Pending<'a>>> {
    let slurm = apt::slurm_version(&installed.controller).await?;
    let spec = installed.record.spec();
    let lists = in_parallel(named, async |(_, host)| {
        let remote = reach(session, &spec, host).await?.remote;
        let containers = gpu_containers([&remote]).await.iter().map(GpuContainers::loss).collect();
        Ok((apt::list(session, &remote, &slurm).await?, containers))
    });
    let lists: Vec<Result<_>> = lists.await;
    let controller = named.iter().zip(&lists).find(|((node, _), _)| node.has(Role::Controller));
    let controller_moves =
        controller.is_some_and(|(_, it)| it.as_ref().is_ok_and(|it| !it.0.of_slurm.is_empty()));
    let mut pending = Vec::new();
    for (place @ (node, host), updates) in named.iter().zip(lists) {
        let (mut updates, containers) = match updates {
            Ok(updates) => updates,
            Err(finding) => {
                host_failed(session, host, finding);
                continue;
            }
        };
        session.found(updates.warnings().into_iter().map(|it| it.on(&node.name)));
        if updates.is_slurm_ahead && !controller_moves {
            updates.of_slurm.clear();
            let finding = Finding::warning(
                Code::LeftOut,
                "its Slurm stays as it is, since it must not be newer than the controller's",
            );
            session.found([finding
                .remedy("upgrade the controller too, as with `--all`")
                .on(&node.name)]);
        }
        let was_begun = updates.is_slurm_half_done
            || snapshot.nodes.get(node.name.as_str()).is_some_and(is_own_drain);
        match updates.has_work() || was_begun {
            true => pending.push(Pending { place, updates, containers }),
            false => session.finished(&host.label(), true),
        }
    }
    Ok(pending)
}

/// The loss in another release of Slurm on the controller, or the refusal of one that is too far on.
fn new_release(installed: &Installed, controller: &Pending) -> Result<Option<Loss>> {
    let (old, updates) = (controller.place.0.slurm, &controller.updates);
    let Some(new) = updates.offered_slurm.filter(|new| *new != old && !updates.of_slurm.is_empty())
    else {
        return Ok(None);
    };
    if let Some(node) = installed.record.nodes.iter().find(|node| !new.accepts(node.slurm)) {
        let message = format!(
            "apt offers Slurm {new}, which can't work with Slurm {} on {}",
            node.slurm, node.name
        );
        return Err(Finding::error(Code::SlurmVersion, message)
            .remedy("check which release is named in apt's sources there")
            .on(controller.name()));
    }
    let message = format!(
        "converts Slurm's state and history from {old} to {new}, after which no older release can use them"
    );
    Ok(Some(Loss::serious(LossKind::History, message)))
}

/// Within a release, the controller's own jobs go on meanwhile.
async fn upgrade_slurm(
    session: &mut Session<'_>,
    installed: &Installed,
    controller: &mut Pending<'_>,
) -> OrStop {
    if controller.updates.of_slurm.is_empty() && !controller.updates.is_slurm_half_done {
        return Ok(());
    }
    if controller.updates.offered_slurm != Some(controller.place.0.slurm) {
        lock_with_some_free(session, &installed.controller, &[controller.name()]).await?;
        let note = Finding::info(Code::SlurmVersion, "Slurm's config depends on its release");
        session.found([note.remedy("run `cluster up` afterwards")]);
    } else {
        apt::await_lock(session, &installed.controller).await?;
    }
    apt::upgrade_slurm(session, &installed.controller).await?;
    session.unlock().await;
    let packages = std::mem::take(&mut controller.updates.of_slurm);
    session.report.changes.extend(upgrade_change(
        &controller.name(),
        packages.iter(),
        Impact::Restart,
    ));
    Ok(())
}

/// Drains `nodes`, and returns with the lock and those of them that have no job.
async fn lock_with_some_free(
    session: &mut Session<'_>,
    controller: &Remote,
    nodes: &[String],
) -> OrStop<Vec<String>> {
    loop {
        let mut free = drain_until_some_are_free(session, controller, nodes, FOR_UPGRADE).await?;
        apt::await_lock(session, controller).await?;
        // Another run can have kept the lock for hours.
        let snapshot = await_slurm(session, controller).await?;
        free.retain(|node| is_emptied(session, &snapshot, node));
        if !free.is_empty() {
            return Ok(free);
        }
        session.unlock().await;
    }
}

/// Takes each node out of `group` as it begins.
async fn upgrade_group(
    session: &mut Session<'_>,
    installed: &Installed,
    group: &mut Vec<Pending<'_>>,
    before: &Snapshot,
) -> OrStop {
    let (controller, spec) = (&installed.controller, installed.record.spec());
    while !group.is_empty() {
        let names: Vec<_> = group.iter().map(Pending::name).collect();
        let free = lock_with_some_free(session, controller, &names).await?;
        let slurm = apt::slurm_version(controller).await?;
        let is_free = |it: &Pending| free.contains(&it.name());
        let hosts = in_parallel(group.iter().filter(|it| is_free(it)), async |it| {
            reach(session, &spec, &it.place.1).await.map(|live| live.remote)
        });
        let hosts = hosts.await;
        let containers = gpu_containers(hosts.iter().flatten()).await;
        if session.approve(containers.iter().map(GpuContainers::loss)).await?.is_stale() {
            session.unlock().await;
            continue;
        }
        let batch: Vec<_> = group.extract_if(.., |it| is_free(it)).collect();
        let upgrades = in_parallel(hosts, async |host| apt::upgrade(session, &host?, &slurm).await);
        let (upgrades, mut reboots, mut result) = (upgrades.await, BTreeMap::new(), Ok(()));
        session.unlock().await;
        for (pending, upgrade) in batch.iter().zip(upgrades) {
            match upgrade {
                Ok(is_reboot_due) => {
                    session.report.changes.extend(upgrade_change(
                        &pending.name(),
                        pending.updates.packages(),
                        Impact::InterruptsJobs,
                    ));
                    let removed = pending.updates.kernel.effect.removed.iter();
                    session.report.changes.extend(removed.map(|name| {
                        Change::new(pending.name(), Action::Remove, format!("package {name}"))
                    }));
                    reboots.insert(pending.name(), is_reboot_due);
                }
                Err(finding) => {
                    host_failed(session, &pending.place.1, finding);
                    result = Err(Stop::Reported);
                }
            }
        }
        let upgraded =
            batch.iter().filter(|it| reboots.contains_key(&it.name())).map(|it| it.place);
        let finish = async |session: &mut Session<'_>, subject: &mut Subject<'_>| {
            let name = subject.node.name.as_str();
            let was_unwell = before.nodes.get(name).is_some_and(|it| it.health_problem().is_some());
            bring_back(session, subject, reboots[name], was_unwell).await
        };
        for_each(session, installed, upgraded, finish).await.and(result)?;
    }
    Ok(())
}

async fn bring_back(
    session: &mut Session<'_>,
    subject: &mut Subject<'_>,
    is_reboot_due: bool,
    was_unwell: bool,
) -> OrStop {
    let live = if is_reboot_due {
        subject.reboot(session, FOR_UPGRADE).await?
    } else {
        subject.probe(session).await?
    };
    match subject.check(session, &live).await? {
        // That says nothing about the upgrade.
        Some(fault) if was_unwell => {
            subject.leave_to_its_checks(session, &fault).await?;
            session.report_or_stop(
                fault.findings.into_iter().map(|it| Finding { level: Level::Warning, ..it }),
            )
        }
        Some(fault) => session.report_or_stop(fault.findings),
        None if subject.put_back(session).await? => try_job(session, subject).await,
        None => Ok(()),
    }
}

/// A node that fails is drained again.
async fn try_job(
    session: &mut Session<'_>,
    Subject { node, controller, .. }: &Subject<'_>,
) -> OrStop {
    let snapshot = running_slurm(controller).await?;
    if snapshot.nodes.get(node.name.as_str()).is_none_or(|it| it.health() != Health::Free) {
        return Ok(());
    }
    session.working(&controller.label, "running a test job");
    let script = test_jobs::script([*node].into_iter());
    let answer = controller
        .query_within(test_jobs::DEADLINE, Privilege::Root, "running a test job", script)
        .await;
    let finding = test_jobs::verdict(&answer?, node).map(|it| it.on(&node.name));
    if finding.as_ref().is_some_and(Finding::is_error) {
        order_slurm(
            session,
            controller,
            "draining",
            calls::slurm::drain_nodes(&node.name, FOR_UPGRADE),
        )
        .await?;
    }
    session.report_or_stop(finding)
}

/// After a failure, the nodes that nothing was done to go on taking jobs.
async fn reopen(
    session: &mut Session<'_>,
    controller: &Remote,
    untouched: &[Pending<'_>],
) -> OrStop {
    if untouched.is_empty() {
        return Ok(());
    }
    let names = hostlist::fold(untouched.iter().map(Pending::name));
    let finding =
        Finding::warning(Code::LeftOut, format!("the upgrade stopped, and left {names} out"));
    session.found([finding.remedy("fix the errors above, and run the command again; a node that failed stays drained until then")]);
    let snapshot = running_slurm(controller).await?;
    // One with no package left is half done, by an earlier run.
    let is_waiting = |it: &&Pending| {
        it.updates.packages().next().is_some()
            && snapshot.nodes.get(&it.name()).is_some_and(is_own_drain)
    };
    match hostlist::fold(untouched.iter().filter(is_waiting).map(Pending::name)) {
        drained if drained.is_empty() => Ok(()),
        drained => {
            order_slurm(
                session,
                controller,
                &format!("resuming {drained}"),
                calls::slurm::resume_nodes(&drained),
            )
            .await
        }
    }
}

fn upgrade_change<'a>(
    node: &str,
    packages: impl Iterator<Item = &'a String>,
    impact: Impact,
) -> Option<Change> {
    let packages: Vec<_> = packages.collect();
    let more = match packages.len().saturating_sub(PACKAGES_NAMED) {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let resource = format!("packages {}{more}", join(packages.iter().take(PACKAGES_NAMED), ", "));
    (!packages.is_empty())
        .then(|| Change { impact, ..Change::new(node, Action::Upgrade, resource) })
}
