//! `stop` and `start`.

use crate::{
    host::{
        parallel::in_parallel,
        remote::Remote,
        script::{self, Script},
    },
    model::{
        finding::{Code, Finding, Result},
        loss::{Loss, LossKind},
    },
    session::{
        OrStop, Session,
        cloud::warn_of_costs,
        context::Context,
        disruption::count_jobs,
        first_login::{BOOT_DEADLINE, await_login},
        hosts::{controller_of, host_failed},
        lock::lock_if_reachable,
        report::Report,
        slurmctld::{Snapshot, await_registration},
        spending::note_switching_off,
    },
    sites::{provider::Inventory, transport::Privilege},
    spec::{Host, Spec},
};

/// Turns a cloud's machines off. Their disks stay.
pub async fn stop(context: &Context<'_>, spec: &Spec) -> Report {
    switch(context, spec, turn_off).await
}

/// Turns a cloud's machines on, and waits until they can run jobs.
pub async fn start(context: &Context<'_>, spec: &Spec) -> Report {
    switch(context, spec, turn_on).await
}

async fn switch(
    context: &Context<'_>,
    spec: &Spec,
    work: impl AsyncFnOnce(&mut Session<'_>) -> OrStop,
) -> Report {
    Session::run(context, spec, async |session| {
        session.report.cluster = Some(spec.name.clone());
        if !session.sites.has_cloud() {
            let finding =
                Finding::error(Code::Usage, "only a cloud's machines can be stopped and started");
            let remedy = "turn your own off and on as usual; the cluster comes back by itself";
            return session.or_stop(Err(finding.remedy(remedy)));
        }
        let result = work(session).await;
        session.report.changes = session.sites.take_changes();
        result
    })
    .await
}

async fn turn_off(session: &mut Session<'_>) -> OrStop {
    let hosts = session.or_stop(session.sites.find(session.spec).await)?.hosts;
    let controller = lock_if_reachable(session, &hosts).await?;
    let snapshot = Snapshot::if_available(controller.as_ref()).await;
    let consequence = match snapshot.map(|s| s.jobs.iter().filter(|job| !job.pending).count()) {
        Some(0) => None,
        Some(running) => Some(format!("interrupts {}", count_jobs(running))),
        None if hosts.iter().all(Host::is_off) => None,
        None => Some("may interrupt jobs, and the controller does not say which".into()),
    };
    session.approve(consequence.map(|it| Loss::serious(LossKind::Jobs, it))).await?;
    if let Some(controller) = &controller {
        note_switching_off(session, controller, "stop").await;
    }
    let stopped = session.sites.stop(session.spec).await;
    session.abandon_lock();
    session.or_stop(stopped)?;
    warn_of_costs(session, "`cluster start` resumes, and `cluster down` keeps only the data").await;
    Ok(())
}

async fn turn_on(session: &mut Session<'_>) -> OrStop {
    let Inventory { hosts, findings, .. } =
        session.or_stop(session.sites.start(session.spec).await)?;
    session.has_begun = true;
    session.found(findings);
    let first = session.or_stop(controller_of(&hosts))?;
    let controller = session.or_stop(await_boot(session, first).await)?;
    let others = hosts.iter().filter(|host| *host != first && !host.is_off());
    let mut booted = Vec::new();
    for (host, result) in
        in_parallel(others, async |host| (host, await_boot(session, host).await)).await
    {
        match result {
            Ok(_) => booted.push(host.label()),
            Err(finding) => host_failed(session, host, finding),
        }
    }
    let registered = await_registration(&controller, &booted).await;
    let described = super::status::describe(session, &hosts).await;
    session.or_stop(registered.and(described))
}

/// Waits until the host lets us in and has mounted its shares.
async fn await_boot(session: &Session<'_>, host: &Host) -> Result<Remote> {
    session.working(&host.label(), "booting");
    let is_booting = host.instance.as_ref().is_some_and(|instance| instance.booting);
    let remote = await_login(session, host, is_booting).await?;
    let script = Script::strict(script::APPLY).call("await_shares", session.spec.storage.keys());
    remote.query_within(BOOT_DEADLINE, Privilege::Root, "mounting the shares", script).await?;
    session.finished(&host.label(), true);
    Ok(remote)
}
