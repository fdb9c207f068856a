//! `node reboot`: each node as soon as its own jobs have ended.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Context, Report, Run, Stopped,
    arrival::BOOT_DEADLINE,
    fleet::{self, Live},
    installed::Installed,
    interruption::Disruption,
    power::await_registration,
};
use crate::{
    checks,
    cluster::Node,
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        change::{Action, Change, Impact},
        finding::{Code, Finding},
        hostlist,
    },
    sites::transport::Privilege,
    spec::{GpuSelector, Host, Role, Spec},
};

/// Not one that `up` would end. A second `node reboot` knows it for its own.
const REASON: &str = "waiting for `cluster node reboot`";
/// A server with much memory tests it for minutes.
const DEADLINE: Duration = Duration::from_secs(20 * 60);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A connection that the reboot has cut may stay silent.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(20);

/// Takes no lock, since the wait can be days. A node that was out of service stays so.
pub async fn reboot_nodes(context: &Context<'_>, spec: &Spec, names: &[String]) -> Report {
    let mut run = Run::new(context, spec);
    let _ = reboot_all(&mut run, names).await;
    run.finish()
}

async fn reboot_all(run: &mut Run<'_>, names: &[String]) -> Result<(), Stopped> {
    let mut installed = run.installed().await?;
    let named: Vec<_> = run.or_stop(installed.named(names))?.into_iter().cloned().collect();
    let snapshot = run.running_slurm(&installed.controller).await?;
    let is_open =
        |name: &&String| snapshot.nodes.get(*name).is_some_and(|it| !it.is_out_of_service());
    let open = hostlist::fold(names.iter().filter(is_open));
    run.went_on = true;
    if !open.is_empty() {
        run.order_slurm(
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
        let (context, spec) = (run.context, run.spec);
        // All at once, since one that waits must not keep another from its turn.
        let reports = group.into_iter().map(async |(node, host)| {
            let mut own = Run::new(context, spec);
            let succeeded = reboot(&mut own, &installed, node, host).await.is_ok();
            own.finished(&host.label(), succeeded);
            own.report
        });
        for report in futures::future::join_all(reports).await {
            run.report.changes.extend(report.changes);
            run.report.findings.extend(report.findings);
        }
    }
    installed = run.installed().await?;
    let snapshot = run.running_slurm(&installed.controller).await?;
    run.report
        .describe(&named.into_iter().map(|(node, _)| node).collect::<Vec<_>>(), Some(&snapshot));
    Ok(())
}

async fn reboot(
    run: &mut Run<'_>,
    installed: &Installed,
    node: &Node,
    host: &Host,
) -> Result<(), Stopped> {
    let (context, name) = (run.context, host.label());
    let mut controller = installed.controller.clone();
    // So that each node's wait has a line of its own.
    controller.label.clone_from(&name);
    run.vacate(&controller, &Disruption::of([&name]), REASON).await?;
    if node.elastic.is_some() {
        return end_elastic(run, &controller, &name).await;
    }
    let spec = run.or_stop(installed.record.spec())?;
    context.connector.forget(&host.login).await;
    let before = run.or_stop(fleet::reach(context, &spec, host).await)?;
    run.working(&name, "rebooting");
    let script = Script::strict(script::SLURM).run("reboot_host");
    run.or_stop(before.remote.query("rebooting", script).await)?;
    run.report.changes.push(Change {
        impact: Impact::InterruptsJobs,
        ..Change::new(&name, Action::Reboot, "node")
    });
    let after = match await_return(context, &spec, host, &before.facts.boot_id).await {
        Some(after) => after,
        None => {
            let finding =
                Finding::error(Code::HostUnreachable, "it has not come back, and stays drained");
            let finding =
                run.with_testimony(host, finding.remedy("look at its screen").on(&name)).await;
            return run.or_stop(Err(finding));
        }
    };
    if node.has(Role::Controller) {
        controller = after.remote.clone();
    }
    for (role, unit) in [(Role::Controller, "slurmctld"), (Role::Compute, "slurmd")] {
        if role == Role::Compute && node.has(role) {
            let faults = broken_gpus(node, host, &after.facts);
            run.heed(faults.into_iter().map(|finding| finding.on(&name)).collect())?;
        }
        if node.has(role) {
            let doing = format!("waiting for {unit}");
            run.working(&name, &doing);
            let script = Script::strict(script::SLURM).call("await_service", [unit]);
            run.or_stop(
                after.remote.query_within(BOOT_DEADLINE, Privilege::Root, &doing, script).await,
            )?;
        }
    }
    if node.has(Role::Compute) {
        let names = [name.clone()];
        run.or_stop(await_registration(&controller, &names).await)?;
        if end_own_drain(run, &controller, &name).await? {
            run.or_stop(await_registration(&controller, &names).await)?;
        }
    }
    Ok(())
}

/// It could be ended for being idle in the midst of a reboot. Its next job gets a new machine.
async fn end_elastic(run: &mut Run<'_>, controller: &Remote, name: &str) -> Result<(), Stopped> {
    run.order_slurm(controller, "powering down", "power_down", [name]).await?;
    run.report.changes.push(Change {
        impact: Impact::InterruptsJobs,
        ..Change::new(name, Action::Remove, "instance")
    });
    end_own_drain(run, controller, name).await.map(drop)
}

/// Returns whether the drain was for the reboot, and not someone else's.
async fn end_own_drain(
    run: &mut Run<'_>,
    controller: &Remote,
    name: &str,
) -> Result<bool, Stopped> {
    let snapshot = run.running_slurm(controller).await?;
    let is_own = snapshot.nodes.get(name).is_some_and(|it| it.reason.as_deref() == Some(REASON));
    if is_own {
        run.order_slurm(controller, "resuming", "resume_nodes", [name]).await?;
    }
    Ok(is_own)
}

async fn await_return(
    context: &Context<'_>,
    spec: &Spec,
    host: &Host,
    old_boot: &str,
) -> Option<Live> {
    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        tokio::time::sleep(RETRY_INTERVAL).await;
        context.connector.forget(&host.login).await;
        let attempt = async {
            let remote = fleet::connect(context, &host.login, host.label()).await?;
            let answer =
                remote.query("logging in", Script::new(script::SLURM).run("show_boot")).await?;
            crate::model::finding::Result::Ok(answer.text("boot") != old_boot)
        };
        if let Ok(Ok(true)) = tokio::time::timeout(ATTEMPT_DEADLINE, attempt).await
            && let Ok(live) = fleet::reach(context, spec, host).await
        {
            return Some(live);
        }
    }
    None
}

/// The errors about cards that `node` offers to jobs.
pub(super) fn broken_gpus(
    node: &Node,
    host: &Host,
    facts: &crate::host::facts::Facts,
) -> Vec<Finding> {
    let recorded =
        node.gpus.iter().filter(|gpu| gpu.excluded).map(|gpu| GpuSelector::Uuid(gpu.uuid.clone()));
    let excluded: Vec<_> = recorded.chain(host.gpus.exclude.iter().cloned()).collect();
    let mut findings = Vec::new();
    checks::select_gpus(&facts.gpus, &excluded, &node.gpus, &mut findings);
    findings.retain(Finding::is_error);
    findings
}
