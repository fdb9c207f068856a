//! `node reboot`: each node as soon as its own jobs have ended.

use cluster_core::model::change::Impact;
use cluster_playbook::slurm::NodeState;

use super::node_work::{FOR_REBOOT, Subject, describe, for_each};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        claims::with_claim,
        context::{Context, NodeChoice},
        disruption::{Disruption, drain_with_reason},
        installed::Installed,
        report::Report,
        slurmctld::{order_slurm, running_slurm},
    },
};

/// Drains and reboots the nodes. One that someone had taken out of service stays so.
///
/// It claims the nodes and takes no lock, since the wait can be days.
pub async fn reboot_nodes(
    context: &Context<'_>,
    spec: &Spec,
    choice: &NodeChoice,
    end_jobs: bool,
) -> Report {
    Session::run(context, spec, async |session| reboot_all(session, choice, end_jobs).await).await
}

async fn reboot_all(session: &mut Session<'_>, choice: &NodeChoice, end_jobs: bool) -> OrStop {
    session.ends_jobs = end_jobs;
    let installed = Installed::open(session).await?;
    let names = installed.chosen(choice, |node| installed.has_machine(node));
    let named: Vec<_> = installed.named(&names)?.into_iter().cloned().collect();
    with_claim(session, &installed.controller, "node reboot", &names, async |session| {
        reboot_claimed(session, &installed, &names, &named).await
    })
    .await?;
    describe(session, &named).await
}

async fn reboot_claimed(
    session: &mut Session<'_>,
    installed: &Installed,
    names: &[String],
    named: &[(Node, Host)],
) -> OrStop {
    let mut snapshot = running_slurm(&installed.controller).await?;
    let losses = Disruption::of(names).losses(Some(&snapshot), session.ends_jobs);
    let consent = session.approve(losses).await?;
    if consent.is_stale() {
        snapshot = running_slurm(&installed.controller).await?;
    }
    session.begin(consent);
    let is_open = |name: &&String| snapshot.nodes.get(*name).is_some_and(NodeState::may_get_jobs);
    let open = hostlist::fold(names.iter().filter(is_open));
    if !open.is_empty() {
        let doing = format!("draining {open}");
        order_slurm(
            session,
            &installed.controller,
            &doing,
            calls::slurm::drain_nodes(&open, FOR_REBOOT),
        )
        .await?;
    }
    // The others need the controller, for their jobs and perhaps as the way to them.
    let (last, first): (Vec<_>, Vec<_>) =
        named.iter().partition(|(node, _)| node.has(Role::Controller));
    for group in [first, last] {
        // One that fails keeps no other from its reboot.
        let result = for_each(session, installed, group, reboot).await;
        session.tolerate(result);
    }
    Ok(())
}

async fn reboot(session: &mut Session<'_>, subject: &mut Subject<'_>) -> OrStop {
    let name = &subject.node.name;
    drain_with_reason(session, &subject.controller, &Disruption::of([name]), FOR_REBOOT).await?;
    if subject.node.elastic.is_some() {
        // It could be ended for being idle in the midst of a reboot. Its next job gets a new machine.
        order_slurm(session, &subject.controller, "powering down", calls::slurm::power_down(name))
            .await?;
        let change = Change::new(name, Action::Remove, "instance");
        session.report.changes.push(Change { impact: Impact::InterruptsJobs, ..change });
        return subject.end_own_drain(session).await.map(drop);
    }
    let live = subject.reboot(session, FOR_REBOOT).await?;
    if let Some(fault) = subject.check(session, &live).await? {
        subject.leave_to_its_checks(session, &fault).await?;
        return session.report_or_stop(fault.findings);
    }
    subject.put_back(session).await.map(drop)
}
