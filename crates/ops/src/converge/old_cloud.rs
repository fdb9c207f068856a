//! Takes its cloud from a lab whose config is no longer hybrid.

use cluster_core::{
    sites::provider::{Data, Proposal, Provider},
    spec::Backend,
};
use cluster_playbook::cluster::link::cloud_spec;

use super::{gateway::wrong_cloud, hosts::Hosts};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        cloud::proposal_losses,
        own_cloud::{FoundCloud, cloud_of, forget_note, provider_of},
        spending::{
            gateway_if_reachable, keep_sum_in_lab, month_so_far, note_switching_off,
            remedy_for_ledger,
        },
    },
};

/// A cloud that the cluster has, and its config does not.
pub(super) struct OldCloud {
    spec: Spec,
    provider: Box<dyn Provider>,
    pub(super) proposal: Proposal,
}

impl OldCloud {
    pub(super) fn losses(&self) -> Vec<Loss> {
        let whole = Loss::serious(LossKind::Node, "takes the cloud away from the cluster");
        [whole].into_iter().chain(proposal_losses(&self.proposal)).collect()
    }
}

pub(super) async fn find_old_cloud(session: &mut Session<'_>, hosts: &mut Hosts<'_>) -> OrStop {
    let recorded = hosts.record.as_ref().map(|it| it.recorded().spec).filter(|it| it.is_hybrid());
    let config = recorded
        .map(Spec::cloud_config)
        .or_else(|| Some(hosts.cloud_note.as_ref()?.config.clone()));
    let Some(config) = config.filter(|_| hosts.spec.backend() == Backend::Ssh) else {
        return Ok(());
    };
    let found = async {
        let mut spec = cloud_spec(&config)?;
        spec.ssh.connection = hosts.spec.ssh.connection.clone();
        let provider = provider_of(session, &spec).await?;
        let proposal = cloud_of(&*provider)?.plan_destroy(&spec, Data::Keep).await?;
        Ok(Box::new(OldCloud { spec, provider, proposal }))
    };
    let explain = |cause: Finding| {
        let message = format!("the config takes the cluster's cloud away, and {}", cause.message);
        let remedy = cause
            .remedy
            .iter()
            .map(String::as_str)
            .chain(["to change only the lab, keep `backend: hybrid`"]);
        Finding { message, remedy: Some(join(remedy, "; ")), ..cause }
    };
    let found = found.await.map_err(explain)?;
    session.report_or_stop(wrong_cloud(hosts, FoundCloud::of(&found.proposal.inventory)))?;
    hosts.old_cloud = Some(found);
    Ok(())
}

/// Comes once no job runs there, and before the record forgets it.
pub(super) async fn remove_old_cloud(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    controller: &Remote,
) -> OrStop {
    let Some(OldCloud { spec, provider, proposal }) = hosts.old_cloud.take().map(|it| *it) else {
        return Ok(());
    };
    let cloud = cloud_of(&*provider)?;
    session.stop_if_lock_lost()?;
    let gateway = gateway_if_reachable(session, &proposal.inventory).await;
    if let Some(gateway) = &gateway {
        note_switching_off(gateway, Some(cloud), "down").await;
    }
    // For a next cloud in another account. Should this fail, the volume still has the sum.
    let spent = month_so_far(gateway.as_ref(), Some(cloud), &spec).await;
    let _ = keep_sum_in_lab(Some(controller), &spec, spent).await;
    let destroyed = cloud.destroy(&spec, Data::Keep).await;
    session.report.changes.extend(cloud.take_changes());
    destroyed?;
    forget_note(controller).await?;
    let billed = cloud.billed(&spec).await.unwrap_or_default();
    session.found((!billed.is_empty()).then(|| {
        let region = join(spec.cloud_region(), "");
        let remedy = format!(
            "it holds this month's spending, in case you return to `backend: hybrid`, and `cluster down --delete-data` deletes it; to delete it sooner: {}",
            remedy_for_ledger(&region)
        );
        Finding::warning(Code::StillBilled, format!("kept, and still billed: {}", billed.join("; "))).remedy(remedy)
    }));
    Ok(())
}
