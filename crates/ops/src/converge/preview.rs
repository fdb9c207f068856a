//! `plan`: reports the changes, and makes none.

use cluster_host::engine;
use cluster_playbook::features::driver;

use super::{
    adopt::find_adoption,
    consent::{departing_containers, list_losses},
    costs::budget_change,
    departures::find_departures,
    gateway::gateway_changes,
    hosts::Hosts,
    install_program::program_changes,
    outside::absent_database,
    preflight::checked_target,
    prepare::due_for_reboot,
    target::{Member, Target},
};
use crate::{
    prelude::*,
    session::{OrStop, Session, reboot::reboot_change},
};

/// Reports what `up` would do. Returns a config that keeps more of a hand-made cluster, if there is one.
pub(crate) async fn preview(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
) -> OrStop<Option<String>> {
    let target = checked_target(session, hosts).await?;
    let cluster = &target.cluster;
    let departures = find_departures(session, hosts, cluster).await;
    let adoption = find_adoption(session, hosts, &target);
    let previews = in_parallel(target.members(), async |member| {
        engine::preview(&member.remote, &member.whole, member.node.name.as_str()).await
    });
    let mut changes = Vec::from_iter(absent_database(cluster).map(|(_, change)| change));
    changes.extend(adoption.changes());
    changes.extend(program_changes(session, hosts, &target).await?);
    let previews = previews.await;
    changes.extend(gateway_changes(session, hosts, cluster).await?);
    changes.extend(hosts.old_cloud.iter().flat_map(|it| it.proposal.changes.clone()));
    for (member, preview) in target.members().zip(previews) {
        changes.extend(preview?);
        let later = cluster.missing_shares();
        changes
            .extend(later.map(|path| Change::new(&member.node.name, Action::Mount, path.as_str())));
    }
    changes.extend(due_for_reboot(hosts, &target).iter().map(|it| reboot_change(&it.node.name)));
    changes.extend(hosts.record.as_ref().and_then(|it| budget_change(hosts, it)));
    changes.extend(departures.iter().flat_map(|gone| gone.plan.changes(&gone.name)));
    session.report.changes.extend(changes);

    let unmeasured = target.members().filter(|it| it.node.has(Role::Compute) && !it.is_measured);
    let unmeasured = hostlist::fold(unmeasured.map(|member| &member.node.name));
    if !unmeasured.is_empty() {
        let message = format!("the CPU layout of {unmeasured} is known once Slurm is installed");
        session.found([Finding::info(Code::NotMeasuredYet, message)]);
    }
    session.found(driver_notes(hosts, &target));
    super::guards::report_guards(session, hosts, &target).await;
    session.found(undone_edits(session, hosts, &target));
    let (losses, wait) = list_losses(session, hosts, &target).await?;
    if let Some((disruption, snapshot)) = wait {
        disruption.mark(&mut session.report.changes);
        session.found(disruption.awaited(&snapshot).map(|awaited| {
            Finding::info(Code::WaitingForJobs, format!("`up` will wait for {awaited}"))
        }));
    }
    session.foresee(losses.into_iter().chain(departing_containers(&departures).await));
    target.finish(session);
    Ok(adoption.offered_config(cluster))
}

fn driver_notes(hosts: &Hosts<'_>, target: &Target) -> Vec<Finding> {
    let cluster = &target.cluster;
    let holds_kernel = |it: &&Member| {
        hosts.live(it).is_some_and(|live| driver::holds_kernel(cluster, &it.node, &live.facts))
    };
    let held = hostlist::fold(target.members().filter(holds_kernel).map(|it| &it.node.name));
    let waiting = hostlist::fold(cluster.new_drivers.keys());
    let held = (!held.is_empty()).then(|| {
        let message = format!("on {held} the kernel is held at its version together with the GPU driver, so the kernel gets no automatic security updates");
        Finding::info(Code::KernelHeld, message).remedy("`cluster status` shows when updates are waiting, and `cluster node upgrade` installs them")
    });
    let waiting = (!waiting.is_empty()).then(|| {
        Finding::info(
            Code::NotMeasuredYet,
            format!("the GPUs of {waiting} are known once the driver works"),
        )
    });
    held.into_iter().chain(waiting).collect()
}

/// What someone did before, and this run undoes.
pub(super) fn undone_edits(
    session: &Session<'_>,
    hosts: &Hosts<'_>,
    target: &Target,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(find_adoption(session, hosts, target).dropped_settings(&target.cluster));
    for member in target.members() {
        findings.extend(member.whole.edited_files().map(|path| {
            Finding::warning(
                Code::Drift,
                format!("{path} was changed by hand, and `up` undoes that"),
            )
            .remedy("put lasting changes in the config; a copy of the edited file goes to /var/lib/cluster/edited")
            .on(&member.remote.label)
        }));
    }
    findings
}
