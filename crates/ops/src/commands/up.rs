//! `up`.

use crate::{
    converge::{
        converge,
        gateway::check_lab_first,
        hosts::{CloudState, Hosts},
        machines::provision,
        proposal::{DesiredState, propose},
        rollback::RollbackLog,
    },
    prelude::*,
    session::{
        OrStop, Session, cloud::warn_of_costs, context::Context, first_login::first_logins,
        lock::lock_and_connect, report::Report,
    },
};

pub use crate::converge::proposal::UpFlags;

/// Creates the cluster, or brings it into line with `spec`.
pub async fn up(context: &Context<'_>, spec: &Spec, flags: &UpFlags) -> Report {
    Session::run(context, spec, async |session| {
        bring_up(session, flags).await?;
        if session.has_unclean_host {
            Box::pin(super::rotate_key::shut_out_departed(session)).await?;
        }
        Ok(())
    })
    .await
}

pub(super) async fn bring_up(session: &mut Session<'_>, flags: &UpFlags) -> OrStop {
    let mut log = RollbackLog::default();
    let result = make_changes(session, flags, &mut log).await;
    let result = session.reported(result);
    session.report.changes.splice(..0, session.sites.take_changes());
    if log.has_unfinished_adoption() {
        let result = log.undo_adoption(session).await;
        session.tolerate(result);
    } else if flags.roll_back && log.needs_rolling_back(session) {
        let result = log.roll_back(session).await;
        session.tolerate(result);
    }
    session.unlock().await;
    if session.has_begun() && session.report.errors().next().is_some() {
        let remedy = match session.spec.is_hybrid() {
            true => {
                "run `cluster up` again to continue; or run it with `backend: ssh` to remove the cloud and keep the lab"
            }
            false => "run `cluster up` again to continue, or `cluster down` to remove the cluster",
        };
        warn_of_costs(session, remedy).await;
    }
    result
}

async fn make_changes(session: &mut Session<'_>, flags: &UpFlags, log: &mut RollbackLog) -> OrStop {
    let DesiredState { spec, mut inputs, proposal } = propose(session, flags).await?;
    log.begin(&spec, &proposal.inventory.hosts);
    let changes_machines = !proposal.changes.is_empty();
    if changes_machines && spec.is_hybrid() {
        Box::pin(check_lab_first(session, &spec, &mut inputs, proposal.inventory.clone())).await?;
    }
    let mut inventory = match changes_machines {
        true => provision(session, &spec, &inputs, &proposal).await?,
        false => proposal.inventory.clone(),
    };
    first_logins(session, &spec, &mut inventory).await?;
    let hosts = inventory.hosts.clone();
    if !session.is_locked() {
        let in_scope = hosts.iter().filter(|host| session.scope.includes(host));
        lock_and_connect(session, &in_scope.cloned().collect::<Vec<_>>()).await?;
    }
    // An image that has a successor is let go of too.
    let has_new_image = !inputs.wanted_images(&spec, &proposal.inventory).is_empty();
    let mut reached =
        Hosts::reach(session, &spec, &mut inputs, inventory, CloudState::Ready).await?;
    converge(session, &mut reached, log).await?;
    session.report.describe_machines(&hosts);

    // A node that failed may still have a disk mounted that is about to be detached.
    let is_unfinished =
        |it: &Finding| ![Code::NoCapacity, Code::Quota, Code::NodeNotReady].contains(&it.code);
    let detaches = proposal.changes.iter().any(|change| change.action == Action::Detach);
    let must_wait = detaches && session.report.errors().any(is_unfinished);
    if (changes_machines || has_new_image) && !must_wait {
        session.stop_if_lock_lost()?;
        session.sites.prune(&spec).await?;
    }
    Ok(())
}
