//! `stop` and `start`.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Context, Report, Run, Stopped,
    arrival::{BOOT_DEADLINE, await_login},
    fleet::{self, in_parallel},
    interruption::count_jobs,
    status::Snapshot,
};
use crate::{
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        event::Event,
        finding::{Code, Finding},
        hostlist,
    },
    sites::{provider::Cloud, transport::Privilege},
    slurm::Health,
    spec::{Host, Spec},
};

const REGISTRATION_DEADLINE: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Turns the machines off. Their disks stay.
pub async fn stop(context: &Context<'_>, spec: &Spec) -> Report {
    switch(context, spec, turn_off).await
}

/// Turns them on, and waits until they can run jobs.
pub async fn start(context: &Context<'_>, spec: &Spec) -> Report {
    switch(context, spec, turn_on).await
}

async fn switch(
    context: &Context<'_>,
    spec: &Spec,
    work: impl AsyncFnOnce(&mut Run<'_>, &dyn Cloud, &Spec) -> Result<(), Stopped>,
) -> Report {
    let mut run = Run::new(context, spec);
    run.report.cluster = Some(spec.name.clone());
    match context.provider.cloud() {
        Some(cloud) => {
            let _ = work(&mut run, cloud, spec).await;
            run.report.changes = cloud.take_changes();
        }
        None => run.found([Finding::error(
            Code::Usage,
            "only a cloud's machines can be stopped and started",
        )
        .remedy("turn your own off and on as usual; the cluster comes back by itself")]),
    }
    run.finish()
}

async fn turn_off(run: &mut Run<'_>, cloud: &dyn Cloud, spec: &Spec) -> Result<(), Stopped> {
    let hosts = run.or_stop(run.context.provider.find(spec).await)?.hosts;
    let locked = run.try_lock(&hosts).await?;
    let snapshot = match &locked {
        Some((controller, _)) => Snapshot::take(controller, Privilege::Root).await.ok().flatten(),
        None => None,
    };
    let consequence = match snapshot.map(|s| s.jobs.iter().filter(|job| !job.pending).count()) {
        Some(0) => None,
        Some(running) => Some(format!("this interrupts {}", count_jobs(running))),
        None if hosts.iter().all(Host::is_off) => None,
        None => Some("this may interrupt jobs, and the controller does not say which".into()),
    };
    if let Some(consequence) = consequence
        && let Err(refusal) = run.context.operator.confirm(&consequence).await
    {
        if let Some((_, lock)) = locked {
            lock.release().await;
        }
        return run.or_stop(Err(refusal));
    }
    let stopped = cloud.stop(spec).await;
    run.or_stop(stopped)?;
    run.tell_bill(cloud, spec, "`cluster start` resumes, and `cluster down` keeps only the data")
        .await;
    Ok(())
}

async fn turn_on(run: &mut Run<'_>, cloud: &dyn Cloud, spec: &Spec) -> Result<(), Stopped> {
    let context = run.context;
    let inventory = run.or_stop(cloud.start(spec).await)?;
    run.went_on = true;
    run.found(inventory.findings);
    let come_up = async |host: &Host| {
        context.operator.tell(Event::Working { host: host.label(), activity: "booting".into() });
        let is_booting = host.instance.as_ref().is_some_and(|instance| instance.booting);
        let remote = await_login(context, host, is_booting).await?;
        let script = Script::strict(script::APPLY).call("await_shares", spec.storage.keys());
        remote.query_within(BOOT_DEADLINE, Privilege::Root, "mounting the shares", script).await?;
        context.operator.tell(Event::Finished { host: host.label(), succeeded: true });
        Ok(remote)
    };
    let first = run.or_stop(fleet::controller_of(&inventory.hosts))?;
    let controller = run.or_stop(come_up(first).await)?;
    let others = inventory.hosts.iter().filter(|host| *host != first && !host.is_off());
    let mut awake = Vec::new();
    for (host, result) in in_parallel(others, async |host| (host, come_up(host).await)).await {
        match result {
            Ok(_) => awake.push(host.label()),
            Err(finding) => run.host_failed(host, finding),
        }
    }
    let registered = await_registration(&controller, &awake).await;
    let looked = run.report.look(context, spec, &inventory.hosts).await;
    run.or_stop(registered.and(looked))
}

pub(super) async fn await_registration(
    controller: &Remote,
    nodes: &[String],
) -> crate::model::finding::Result<()> {
    let deadline = Instant::now() + REGISTRATION_DEADLINE;
    loop {
        // slurmctld refuses questions for a moment as it starts.
        let snapshot = Snapshot::take(controller, Privilege::Root).await.ok().flatten();
        let is_late = |name: &&String| {
            let state = |snapshot: &Snapshot| snapshot.nodes.get(*name).map(|node| node.health());
            snapshot
                .as_ref()
                .is_none_or(|s| matches!(state(s), Some(Health::NotReady | Health::Resumable)))
        };
        let late: Vec<_> = nodes.iter().filter(is_late).collect();
        if late.is_empty() {
            return Ok(());
        }
        if Instant::now() > deadline {
            let message = format!("{} did not come back into service", hostlist::fold(late));
            return Err(Finding::error(Code::NodeNotReady, message)
                .remedy("run `cluster up`, which mends it or shows why it fails"));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
