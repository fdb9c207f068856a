//! Whether the cloud that the credentials lead to is the lab's own.
//!
//! A cloud is found by the cluster's name. So another profile or region hides it, and another lab of
//! the same name finds it.

use cluster_core::{
    model::names::ClusterId,
    sites::provider::{Cloud, Provider},
};
use cluster_host::stored;
use cluster_playbook::cluster::link::CloudNote;

use super::{OrStop, Session};
use crate::{prelude::*, store::record::Record};

/// What the account has under a hybrid cluster's name.
pub(crate) struct FoundCloud {
    id: Option<ClusterId>,
    has_gateway: bool,
}

impl FoundCloud {
    /// `None` if the cluster is not hybrid, or its cloud could not be asked.
    pub(crate) fn of(inventory: &Inventory) -> Option<Self> {
        let instance = inventory.gateway.as_ref()?.instance.as_ref();
        let has_gateway = instance.is_some_and(|it| it.id.is_some());
        Some(Self { id: inventory.cluster_id.clone(), has_gateway })
    }

    /// Compares it with what the controller has stored.
    pub(crate) fn mismatch(
        &self,
        note: Option<&CloudNote>,
        record: Option<&Record>,
    ) -> Option<Finding> {
        let (message, remedy) = match note {
            Some(CloudNote { id: id @ Some(_), .. }) if *id != self.id => (
                "the cluster's cloud is not in this account and region, and would go on being billed",
                "use the credentials and the region with which the cloud was created; to move the cloud, first remove it with `cluster up --backend ssh`; \
                 if it is gone already, add `--suppress wrong-cloud`",
            ),
            None if self.has_gateway
                && !record.is_some_and(|it| it.recorded().spec.is_hybrid()) =>
            {
                (
                    "this account and region have the cloud of another lab, whose cluster has the same name",
                    "give this cluster another `name`; if the other lab is gone, or this is its reinstalled controller, add `--suppress wrong-cloud`",
                )
            }
            _ => return None,
        };
        Some(Finding::error(Code::WrongCloud, message).remedy(remedy))
    }
}

pub(crate) async fn fetch_note(controller: &Remote) -> Result<Option<CloudNote>> {
    let script = Script::of(calls::common::show_state("cloud"));
    stored::read(&controller.query("looking for its cloud", script).await?)
}

pub(crate) async fn save_note(controller: &Remote, note: &CloudNote) -> Result<()> {
    let script = stored::save(Script::strict(), note);
    controller.query("noting its cloud", script).await.map(drop)
}

pub(crate) async fn forget_note(controller: &Remote) -> Result<()> {
    let script = Script::strict().call(calls::link_checks::forget_cloud());
    controller.query("forgetting its cloud", script).await.map(drop)
}

/// For `stop` and `down`, where a controller that can't say must not keep a bill going.
pub(crate) async fn require_own_cloud(
    session: &mut Session<'_>,
    controller: Option<&Remote>,
    inventory: &Inventory,
) -> OrStop {
    let Some((found, controller)) = FoundCloud::of(inventory).zip(controller) else {
        return Ok(());
    };
    match (fetch_note(controller).await, Record::fetch(controller).await) {
        (Ok(note), Ok(record)) => {
            session.report_or_stop(found.mismatch(note.as_ref(), record.as_ref()))
        }
        _ => Ok(()),
    }
}

/// Comes before all that bears the cloud's id is deleted, so that a run which is cut short can be repeated.
pub(crate) async fn forget_id(controller: &Remote) -> Result<()> {
    match fetch_note(controller).await? {
        Some(note) => save_note(controller, &CloudNote { id: None, ..note }).await,
        None => Ok(()),
    }
}

/// The provider of a cloud that the run's config does not have.
pub(crate) async fn provider_of(session: &Session<'_>, spec: &Spec) -> Result<Box<dyn Provider>> {
    let no_way = || Finding::error(Code::NotSupportedYet, "this program can't reach a cloud");
    session.context.clouds.ok_or_else(no_way)?.provider(spec).await
}

pub(crate) fn cloud_of(provider: &dyn Provider) -> Result<&dyn Cloud> {
    provider
        .control()
        .cloud()
        .ok_or_else(|| Finding::error(Code::NotSupportedYet, "this backend has no cloud"))
}
