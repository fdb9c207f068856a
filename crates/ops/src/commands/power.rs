//! `stop` and `start`.

use cluster_playbook::slurm::Job;

use super::status::{Status, describe};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        cloud::{let_go_of_lock, runs_in_cloud, warn_of_costs},
        context::Context,
        disruption::job_loss,
        first_login::{BOOT_DEADLINE, await_login},
        hosts::{controller_of, host_failed},
        installed::require_running,
        link::try_link,
        lock::lock_before_switching_off,
        own_cloud::require_own_cloud,
        report::Report,
        slurmctld::{Snapshot, await_registration},
        spending::{gateway_if_reachable, note_switching_off},
    },
};

/// Turns a cloud's machines off. Their disks stay.
pub async fn stop(context: &Context<'_>, spec: &Spec) -> Report {
    switch(context, spec, turn_off).await
}

/// Turns a cloud's machines on, and waits until they can run jobs.
pub async fn start(context: &Context<'_>, spec: &Spec) -> Report<Status> {
    switch(context, spec, async |session| {
        let mut status = Status::default();
        let started = turn_on(session, &mut status).await;
        session.tolerate(started);
        Ok(status)
    })
    .await
}

async fn switch<T: Default>(
    context: &Context<'_>,
    spec: &Spec,
    work: impl AsyncFnOnce(&mut Session<'_>) -> OrStop<T>,
) -> Report<T> {
    Session::run(context, spec, async |session| {
        session.report.cluster = Some(spec.name.clone());
        if !session.sites.has_cloud() {
            let finding =
                Finding::error(Code::Usage, "only cloud machines can be stopped and started");
            let remedy =
                "turn your own machines off and on as usual; the cluster comes back by itself";
            return Err(finding.remedy(remedy).into());
        }
        let result = work(session).await;
        session.report.changes = session.sites.take_changes();
        result
    })
    .await
}

async fn turn_off(session: &mut Session<'_>) -> OrStop {
    let inventory = session.sites.find(session.spec).await?;
    session.report_or_stop(inventory.cloud_failure.clone())?;
    let (hosts, is_hybrid) = (&inventory.hosts, session.spec.is_hybrid());
    let controller = lock_before_switching_off(session, hosts).await?;
    require_own_cloud(session, controller.as_ref(), &inventory).await?;
    let is_hit = |job: &&Job| !job.pending && (!is_hybrid || runs_in_cloud(job, &inventory));
    let is_off = hosts.iter().filter(|it| it.instance.is_some()).all(Host::is_off);
    loop {
        let loss = match Snapshot::if_available(controller.as_ref()).await {
            Some(Snapshot { jobs, .. }) => {
                let running = Vec::from_iter(jobs.iter().filter(is_hit));
                job_loss(&running, true, |count| format!("interrupts {count}"))
            }
            None => (!is_off).then(|| {
                Loss::serious(
                    LossKind::Jobs,
                    "may interrupt jobs (the controller does not say which)",
                )
            }),
        };
        if !session.approve(loss).await?.is_stale() {
            break;
        }
    }
    let keeper =
        if is_hybrid { gateway_if_reachable(session, &inventory).await } else { controller };
    if let Some(keeper) = &keeper {
        note_switching_off(keeper, session.sites.billing().ok(), "stop").await;
    }
    let stopped = session.sites.stop(session.spec).await;
    let_go_of_lock(session).await;
    stopped?;
    let remedy = match is_hybrid {
        true => "the lab keeps running; `cluster start` brings the cloud back",
        false => {
            "`cluster start` starts the cluster again, and `cluster down` removes everything but the data"
        }
    };
    warn_of_costs(session, remedy).await;
    Ok(())
}

async fn turn_on(session: &mut Session<'_>, status: &mut Status) -> OrStop {
    let Inventory { hosts, gateway, findings, .. } = session.sites.start(session.spec).await?;
    let consent = session.approve(None).await?;
    session.begin(consent);
    session.found(findings);
    let first = controller_of(&hosts)?;
    if let Some((gateway, link)) = gateway.zip(session.spec.link()) {
        require_running(&gateway)?;
        session.working(&gateway.label(), "booting");
        await_login(session, &gateway, true).await?;
        session.finished(&gateway.label(), true);
        let controller = session.connect(first).await?;
        session.found(try_link(link, [&controller]).await);
        // So that the cloud's nodes are back in service when this ends.
        let _ =
            controller.query("starting the meter", Script::of(calls::spending::run_meter())).await;
        return Ok(describe(session, &hosts, status).await?);
    }
    let controller = await_boot(session, first).await?;
    let others = hosts.iter().filter(|host| *host != first && !host.is_off());
    let mut booted = Vec::new();
    for (host, result) in
        in_parallel(others, async |host| (host, await_boot(session, host).await)).await
    {
        match result {
            Ok(_) => booted.push(host.label()),
            Err(finding) => _ = host_failed(session, host, finding),
        }
    }
    let registered = await_registration(&controller, &booted).await;
    let described = describe(session, &hosts, status).await;
    Ok(registered.and(described)?)
}

/// Waits until the host lets us in and has mounted its shares.
async fn await_boot(session: &Session<'_>, host: &Host) -> Result<Remote> {
    session.working(&host.label(), "booting");
    let is_booting = host.instance.as_ref().is_some_and(|instance| instance.booting);
    let remote = await_login(session, host, is_booting).await?;
    let script = Script::strict().call(calls::arrival::await_shares(session.spec.storage.keys()));
    remote.query_within(BOOT_DEADLINE, Privilege::Root, "mounting the shares", script).await?;
    session.finished(&host.label(), true);
    Ok(remote)
}
