//! `plan`, which is `up` as far as the first change.

use serde::Serialize;

use super::up::UpFlags;
use crate::{
    converge::{
        hosts::{CloudState, Hosts},
        image,
        machines::ending_machines,
        preview::preview,
        proposal::{DesiredState, propose},
    },
    prelude::*,
    session::{OrStop, Session, cloud::proposal_losses, context::Context, report::Report},
};

/// Checks the hosts and reports what `up` would change. Writes nothing.
pub async fn plan(context: &Context<'_>, spec: &Spec, flags: &UpFlags) -> Report<Option<Offer>> {
    Session::run(context, spec, async |session| show_changes(session, flags).await).await
}

/// A config that keeps as much as possible of a hand-made cluster.
#[derive(Debug, Serialize)]
pub struct Offer {
    pub config: String,
}

async fn show_changes(session: &mut Session<'_>, flags: &UpFlags) -> OrStop<Option<Offer>> {
    let DesiredState { spec, mut inputs, proposal } = propose(session, flags).await?;
    session.report.changes.clone_from(&proposal.changes);
    ending_machines(&proposal).mark(&mut session.report.changes);
    session.foresee(proposal_losses(&proposal));

    let mut inventory = proposal.inventory.clone();
    let images = inputs.wanted_images(&spec, &inventory);
    session.report.changes.extend(images.iter().map(image::change));
    let mut unseen = Vec::new();
    for Host { name, instance, .. } in &mut inventory.hosts {
        let Some((name, instance)) = name.as_ref().zip(instance.as_mut()) else { continue };
        let is_new = instance.id.is_none()
            || instance.launch_key.is_some()
            || proposal.replaced.contains(name);
        if is_new {
            session.report.changes.push(Change::new(name, Action::Install, "the node's software"));
        }
        instance.running &= !is_new;
        unseen.extend((!instance.running).then(|| name.clone()));
    }
    if !unseen.is_empty() {
        let message = format!(
            "the changes to {} can't be shown until the machines run",
            hostlist::fold(unseen)
        );
        session.found([Finding::info(Code::NotMeasuredYet, message)]);
    }
    let has_running = |role| inventory.hosts.iter().any(|h| h.roles.contains(&role) && !h.is_off());
    if !has_running(Role::Controller) || !(has_running(Role::Compute) || spec.is_elastic()) {
        return Ok(None);
    }
    let cloud =
        if proposal.changes.is_empty() { CloudState::Ready } else { CloudState::AboutToChange };
    let mut hosts = Hosts::reach(session, &spec, &mut inputs, inventory, cloud).await?;
    Ok(preview(session, &mut hosts).await?.map(|config| Offer { config }))
}
