//! `down`.

use cluster_core::{sites::provider::Data, spec::Source};
use cluster_playbook::slurm::count_tasks;

use super::former_clouds;
use crate::{
    converge::removal::remove_cluster,
    prelude::*,
    session::{
        OrStop, Session, Stop,
        cloud::{let_go_of_lock, proposal_losses, runs_in_cloud, save_state, warn_of_costs},
        context::Context,
        disruption::{approve_latest_jobs, count_jobs, ending},
        hosts::{Live, Machine, completed_spec, survey},
        lock::{lock_and_connect, lock_before_switching_off},
        own_cloud::{forget_id, require_own_cloud},
        report::Report,
        slurmctld::Snapshot,
        spending::{gateway_if_reachable, keep_sum_in_lab, month_so_far, note_switching_off},
    },
};

/// Removes a cloud's machines. On others it stops the daemons and takes back all that the
/// manifests list; packages, accounts and shared files stay.
pub async fn down(context: &Context<'_>, spec: &Spec, data: Data) -> Report {
    Session::run(context, spec, async |session| {
        // `--hosts` is how one machine of a lab is cleaned.
        let removes_cloud = session.sites.has_cloud() && spec.source == Source::File;
        if removes_cloud {
            destroy_machines(session, data).await?;
        }
        match session.sites.has_lab() {
            true => take_off_hosts(session, data, removes_cloud).await,
            false => Ok(()),
        }
    })
    .await
}

async fn take_off_hosts(session: &mut Session<'_>, data: Data, is_cloud_removed: bool) -> OrStop {
    let spec = completed_spec(session).await?;
    let mut hosts = session.sites.find(&spec).await?.hosts;
    hosts.retain(|host| host.instance.is_none());
    lock_and_connect(session, &hosts).await?;
    let machines = survey(session, &spec, hosts).await;
    if !session.is_locked() {
        return Err(Stop::Reported);
    }
    session.report_or_stop(cloud_left_behind(&machines).filter(|_| !is_cloud_removed))?;
    if let Some(live) =
        machines.iter().find(|it| it.is_controller()).and_then(|it| it.live.as_ref())
    {
        former_clouds::settle(session, &spec, live, data).await?;
    }
    remove_cluster(session, &spec, machines, data).await
}

fn cloud_left_behind(machines: &[Machine]) -> Option<Finding> {
    let Live { cloud, record, .. } =
        machines.iter().find(|it| it.is_controller())?.live.as_ref()?;
    (cloud.is_some() || record.as_ref().is_some_and(|it| it.recorded().spec.is_hybrid())).then(|| {
        Finding::error(Code::RefusedChange, "the cluster also has a cloud, which would go on being billed")
            .remedy("use a config with `backend: hybrid`, and no `--hosts`; `cluster config` prints the cluster's config")
    })
}

async fn destroy_machines(session: &mut Session<'_>, data: Data) -> OrStop {
    let spec = session.spec;
    session.report.cluster = Some(spec.name.clone());
    let proposal = session.sites.plan_destroy(spec, data).await?;
    let controller = match (spec.is_hybrid(), proposal.changes.is_empty()) {
        (true, _) => lock_before_switching_off(session, &spec.ssh.hosts).await?,
        (false, false) => lock_before_switching_off(session, &proposal.inventory.hosts).await?,
        (false, true) => None,
    };
    require_own_cloud(session, controller.as_ref(), &proposal.inventory).await?;
    let mut consent = session.approve(None).await?;
    if !proposal.changes.is_empty() {
        let look = async || {
            let snapshot = Snapshot::if_available(controller.as_ref()).await;
            let mut jobs = snapshot.map(|it| it.jobs).unwrap_or_default();
            // The lab's part has a question of its own.
            jobs.retain(|job| !spec.is_hybrid() || runs_in_cloud(job, &proposal.inventory));
            jobs
        };
        let mut losses = proposal_losses(&proposal);
        if losses.is_empty() {
            losses.push(Loss::serious(
                LossKind::Data,
                format!("removes what is left of `{}`", spec.name),
            ));
        }
        if data == Data::Delete && spec.budget.is_some() && !spec.is_hybrid() {
            let message = "deletes the ledger of costs, so a new cluster's budget will not count this month's spending";
            losses.push(Loss::serious(LossKind::Limit, message));
        }
        consent = session.approve(losses.into_iter().chain(ending(&look().await))).await?;
        let jobs = approve_latest_jobs(session, look).await?;
        let jobs = count_tasks(&jobs);
        let cloud = session.sites.billing().ok();
        let gateway = gateway_if_reachable(session, &proposal.inventory).await;
        if let Some(gateway) = &gateway {
            note_switching_off(gateway, cloud, "down").await;
        }
        if let Some(controller) = controller.as_ref().filter(|_| !spec.is_hybrid()) {
            if jobs > 0 {
                // So that their files are closed, and they don't come back with the state.
                session.working(&controller.label, &format!("ending {}", count_jobs(jobs)));
                let _ =
                    controller.query("ending jobs", Script::of(calls::slurm::cancel_jobs())).await;
            }
            note_switching_off(controller, cloud, "down").await;
            save_state(session, controller).await;
        }
        let lab = controller.as_ref().filter(|_| spec.is_hybrid());
        if spec.is_hybrid() || (data == Data::Delete && spec.budget.is_some()) {
            let keeper = if spec.is_hybrid() { &gateway } else { &controller };
            let spent = month_so_far(keeper.as_ref(), cloud, spec).await;
            let word = keep_sum_in_lab(lab, spec, spent).await;
            session.found(word.filter(|_| data == Data::Delete));
        }
        if let Some(controller) = lab.filter(|_| data == Data::Delete) {
            // A full disk must not keep a bill going.
            let _ = forget_id(controller).await;
        }
    }
    // Even if the lock is lost by now: a controller's trouble must not keep a bill going.
    session.begin(consent);
    let destroyed = session.sites.destroy(spec, data).await;
    let_go_of_lock(session).await;
    session.report.changes = session.sites.take_changes();
    let result = session.reported(destroyed);
    let remedy = match result {
        Ok(()) => {
            "`cluster up` attaches the data again, and `cluster down --delete-data` deletes it"
        }
        Err(_) => "run `cluster down` again",
    };
    warn_of_costs(session, remedy).await;
    result
}
