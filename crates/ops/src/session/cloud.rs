//! What the commands that end a cloud's machines have in common.

use cluster_core::sites::provider::Proposal;
use cluster_playbook::slurm::Job;

use super::{Session, prices::tariff_for};
use crate::{prelude::*, spending::forecast::Forecast};

/// What is lost when a cloud carries out `proposal`. A machine's own disk may hold work, whether or not a job runs.
pub(crate) fn proposal_losses(proposal: &Proposal) -> Vec<Loss> {
    let ending = hostlist::fold(proposal.replaced.iter().chain(&proposal.surplus));
    let restarted = hostlist::fold(&proposal.restarted);
    let mut losses = Vec::new();
    if !ending.is_empty() {
        let message = format!("terminates {ending}, with everything on the local disk");
        let names = proposal.replaced.iter().chain(&proposal.surplus);
        let machines = names.map(|name| format!("machine {name}"));
        losses.push(Loss::serious(LossKind::Node, message).covering(machines));
    }
    losses.extend(proposal.losses.iter().map(|it| Loss::serious(LossKind::Data, it)));
    if !restarted.is_empty() {
        let message = match proposal.inventory.gateway {
            Some(_) => {
                format!(
                    "restarts {restarted}, which cuts the cloud's jobs off from the lab for a few minutes"
                )
            }
            None => {
                format!("restarts {restarted}, which ends its logins and `srun`s; batch jobs go on")
            }
        };
        losses.push(Loss::serious(LossKind::Jobs, message));
    }
    losses
}

pub(crate) fn runs_in_cloud(job: &Job, inventory: &Inventory) -> bool {
    let made = || inventory.hosts.iter().filter(|host| host.instance.is_some());
    !job.pending && job.nodes.iter().any(|node| made().any(|host| host.label() == *node))
}

/// For after a cloud's machines have gone off. Only a lab's controller is still there to be told.
pub(crate) async fn let_go_of_lock(session: &mut Session<'_>) {
    match session.sites.has_lab() {
        true => session.unlock().await,
        false => session.abandon_lock(),
    }
}

/// Stops the controller's daemons, since a cloud waits only so long for a machine to shut down.
pub(crate) async fn save_state(session: &Session<'_>, controller: &Remote) {
    session.working(&controller.label, "saving Slurm's state");
    let _ = controller
        .query("saving Slurm's state", Script::of(calls::services::pause_stateful_services()))
        .await;
}

/// Warns of whatever costs money now.
pub(crate) async fn warn_of_costs(session: &mut Session<'_>, remedy: &str) {
    let message = match session.sites.billed(session.spec).await {
        Ok(billed) if billed.is_empty() => return,
        Ok(billed) => {
            let price =
                monthly_cost(session).await.map(|it| format!(". That is about {it} a month"));
            format!("kept, and still billed: {}{}", billed.join("; "), price.unwrap_or_default())
        }
        Err(_) => "the cloud resources that were created are kept, and may still be billed".into(),
    };
    session.found([Finding::warning(Code::StillBilled, message).remedy(remedy)]);
}

/// What a month of all that exists now would cost, if every price is known.
async fn monthly_cost(session: &mut Session<'_>) -> Option<Money> {
    let charges = session.sites.billing().ok()?.charges(session.spec).await.ok()?;
    let (tariff, _) = tariff_for(session, session.spec, &charges, None).await;
    let forecast = Forecast::new(session.spec, &charges, &tariff, None);
    let per_month = forecast.per_month;
    session.report.forecast = Some(forecast);
    per_month
}
