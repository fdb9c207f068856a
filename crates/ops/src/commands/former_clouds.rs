//! What `down` does about the ledgers of the clouds that a lab once had.

use cluster_core::sites::provider::Data;
use cluster_playbook::cluster::link::cloud_spec;

use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        cloud::proposal_losses,
        hosts::Live,
        own_cloud::{cloud_of, provider_of},
        spending::{keep_sum_in_lab, month_so_far, remedy_for_ledger},
    },
    store::revisions::{Revision, Revisions},
};

/// Deletes each one's ledger, or names it. After `down`, nothing knows of these clouds any more.
pub(super) async fn settle(
    session: &mut Session<'_>,
    spec: &Spec,
    controller: &Live,
    data: Data,
) -> OrStop {
    let Some(record) = controller.record.as_ref().filter(|it| it.name == spec.name) else {
        return Ok(());
    };
    // A controller that can't say must still be removable.
    let revisions = Revisions::fetch(&controller.remote, record).await.unwrap_or_default();
    let region = |spec: &Spec| spec.cloud_region().cloned();
    let mut seen = vec![region(spec).filter(|_| spec.is_hybrid())];
    for former in revisions.revisions.iter().rev().filter_map(Revision::spec) {
        if !former.is_hybrid() || seen.contains(&region(&former)) {
            continue;
        }
        seen.push(region(&former));
        let place = join(region(&former), "");
        let settled = settle_one(session, &former, &place, &controller.remote, data);
        if let Err(cause) = Box::pin(settled).await? {
            let message = format!(
                "the cluster once had a cloud in {place}, whose ledger's volume may still be billed: {}",
                cause.message
            );
            session.found([
                Finding::warning(Code::StillBilled, message).remedy(remedy_for_ledger(&place))
            ]);
        }
    }
    Ok(())
}

/// The inner error is the cloud's, which does not keep the lab from being taken down.
async fn settle_one(
    session: &mut Session<'_>,
    former: &Spec,
    place: &str,
    controller: &Remote,
    data: Data,
) -> OrStop<Result<()>> {
    let found = async {
        let spec = cloud_spec(&former.cloud_config())?;
        let provider = provider_of(session, &spec).await?;
        let cloud = cloud_of(&*provider)?;
        let billed = cloud.billed(&spec).await?;
        // Anything more is the cloud of another cluster that has the same name.
        let is_ours = !billed.is_empty() && cloud.has_only_ledger(&spec).await?;
        let proposal = match is_ours && data == Data::Delete {
            true => Some(cloud.plan_destroy(&spec, data).await?),
            false => None,
        };
        Ok((spec, provider, billed, is_ours, proposal))
    };
    let (spec, provider, billed, is_ours, proposal) = match found.await {
        Ok(found) => found,
        Err(cause) => return Ok(Err(cause)),
    };
    let Some(proposal) = proposal else {
        let billed = billed.join("; ");
        session.found([match (is_ours, billed.is_empty()) {
            (true, _) => {
                let message = format!("kept in {place}, and still billed: {billed}");
                Finding::warning(Code::StillBilled, message).remedy(remedy_for_ledger(place))
            }
            (false, true) => {
                let message = format!(
                    "this account has nothing left of the cluster's former cloud in {place}; if that was in another account, its ledger's volume is still billed there"
                );
                Finding::info(Code::StillBilled, message).remedy(remedy_for_ledger(place))
            }
            (false, false) => {
                let message = format!(
                    "{place} has more under the name `{}` than the ledger of this cluster's former cloud, so all of it is left alone: {billed}",
                    spec.name
                );
                Finding::warning(Code::StillBilled, message)
                    .remedy("if another cluster has this name, it is that cluster's")
            }
        }]);
        return Ok(Ok(()));
    };
    let consent = session.approve(proposal_losses(&proposal)).await?;
    session.stop_if_lock_lost()?;
    session.begin(consent);
    let cloud = cloud_of(&*provider)?;
    let spent = month_so_far(None, Some(cloud), &spec).await;
    session.found(keep_sum_in_lab(Some(controller), &spec, spent).await);
    let destroyed = cloud.destroy(&spec, data).await;
    session.report.changes.extend(cloud.take_changes());
    Ok(destroyed)
}
