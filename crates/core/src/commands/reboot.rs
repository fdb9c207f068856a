//! `node reboot`: each node as soon as its own jobs have ended.

use crate::{
    checks::broken_gpus,
    cluster::Node,
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        change::{Action, Change, Impact},
        hostlist,
    },
    session::{
        OrStop, Session,
        context::Context,
        disruption::{Disruption, drain_with_reason},
        first_login::BOOT_DEADLINE,
        hosts::reach,
        installed::Installed,
        reboot::{await_return, begin_reboot, reboot_change},
        report::Report,
        slurmctld::{await_registration, order_slurm, running_slurm},
    },
    sites::transport::Privilege,
    spec::{Host, Role, Spec},
};

/// Not one that `up` would end. A second `node reboot` knows it for its own.
const REASON: &str = "waiting for `cluster node reboot`";

/// Drains and reboots the nodes. One that was out of service stays so.
///
/// It takes no lock, since the wait can be days.
pub async fn reboot_nodes(context: &Context<'_>, spec: &Spec, names: &[String]) -> Report {
    Session::run(context, spec, async |session| reboot_all(session, names).await).await
}

async fn reboot_all(session: &mut Session<'_>, names: &[String]) -> OrStop {
    let mut installed = Installed::open(session).await?;
    let named: Vec<_> = session.or_stop(installed.named(names))?.into_iter().cloned().collect();
    let snapshot = running_slurm(session, &installed.controller).await?;
    let is_open =
        |name: &&String| snapshot.nodes.get(*name).is_some_and(|it| !it.is_out_of_service());
    let open = hostlist::fold(names.iter().filter(is_open));
    session.has_begun = true;
    if !open.is_empty() {
        order_slurm(
            session,
            &installed.controller,
            &format!("draining {open}"),
            "drain_nodes",
            [&open, REASON],
        )
        .await?;
    }
    // The others need the controller, for their jobs and perhaps as the way to them.
    let (last, first): (Vec<_>, Vec<_>) =
        named.iter().partition(|(node, _)| node.has(Role::Controller));
    for group in [first, last] {
        let (context, spec) = (session.context, session.spec);
        // All at once, since one that waits must not keep another from its turn.
        let reports = group.into_iter().map(async |(node, host)| {
            let mut own = Session::new(context, spec);
            own.routes = session.routes.clone();
            let succeeded = reboot(&mut own, &installed, node, host).await.is_ok();
            own.finished(&host.label(), succeeded);
            own.report
        });
        for report in futures::future::join_all(reports).await {
            session.report.changes.extend(report.changes);
            session.report.findings.extend(report.findings);
        }
    }
    installed = Installed::open(session).await?;
    let snapshot = running_slurm(session, &installed.controller).await?;
    session
        .report
        .describe(&named.into_iter().map(|(node, _)| node).collect::<Vec<_>>(), Some(&snapshot));
    Ok(())
}

async fn reboot(
    session: &mut Session<'_>,
    installed: &Installed,
    node: &Node,
    host: &Host,
) -> OrStop {
    let name = host.label();
    let mut controller = installed.controller.clone();
    // So that each node's wait has a line of its own.
    controller.label.clone_from(&name);
    drain_with_reason(session, &controller, &Disruption::of([&name]), REASON).await?;
    if node.elastic.is_some() {
        return end_elastic(session, &controller, &name).await;
    }
    let spec = installed.record.spec();
    session.disconnect(host).await;
    let before = session.or_stop(reach(session, &spec, host).await)?;
    session.or_stop(begin_reboot(session, &before.remote).await)?;
    session.report.changes.push(reboot_change(&name));
    let after = session.or_stop(await_return(session, &spec, host, &before.facts.boot_id).await)?;
    if node.has(Role::Controller) {
        controller = after.remote.clone();
    }
    for (role, unit) in [(Role::Controller, "slurmctld"), (Role::Compute, "slurmd")] {
        if role == Role::Compute && node.has(role) {
            let faults = broken_gpus(node, host, &after.facts);
            session.report_or_stop(faults.into_iter().map(|finding| finding.on(&name)))?;
        }
        if node.has(role) {
            let doing = format!("waiting for {unit}");
            session.working(&name, &doing);
            let script = Script::strict(script::SLURM).call("await_service", [unit]);
            session.or_stop(
                after.remote.query_within(BOOT_DEADLINE, Privilege::Root, &doing, script).await,
            )?;
        }
    }
    if node.has(Role::Compute) {
        let names = [name.clone()];
        session.or_stop(await_registration(&controller, &names).await)?;
        if end_own_drain(session, &controller, &name).await? {
            session.or_stop(await_registration(&controller, &names).await)?;
        }
    }
    Ok(())
}

/// It could be ended for being idle in the midst of a reboot. Its next job gets a new machine.
async fn end_elastic(session: &mut Session<'_>, controller: &Remote, name: &str) -> OrStop {
    order_slurm(session, controller, "powering down", "power_down", [name]).await?;
    session.report.changes.push(Change {
        impact: Impact::InterruptsJobs,
        ..Change::new(name, Action::Remove, "instance")
    });
    end_own_drain(session, controller, name).await.map(drop)
}

/// Returns whether the drain was for the reboot, and not someone else's.
async fn end_own_drain(session: &mut Session<'_>, controller: &Remote, name: &str) -> OrStop<bool> {
    let snapshot = running_slurm(session, controller).await?;
    let is_own = snapshot.nodes.get(name).is_some_and(|it| it.reason.as_deref() == Some(REASON));
    if is_own {
        order_slurm(session, controller, "resuming", "resume_nodes", [name]).await?;
    }
    Ok(is_own)
}
