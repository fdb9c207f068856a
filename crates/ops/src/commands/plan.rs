//! `plan`, which is `up` as far as the first change.

use cluster_core::{
    model::{
        change::{Action, Change},
        finding::{Code, Finding},
        hostlist,
    },
    spec::{Host, Role, Spec},
};

use crate::{
    converge::{
        Convergence, image,
        machines::ending_machines,
        proposal::{DesiredState, propose},
        rollback::RollbackLog,
    },
    session::{OrStop, Session, cloud::proposal_losses, context::Context, report::Report},
};

/// Checks the hosts and reports what `up` would change. Writes nothing.
pub async fn plan(context: &Context<'_>, spec: &Spec) -> Report {
    Session::run(context, spec, preview).await
}

async fn preview(session: &mut Session<'_>) -> OrStop {
    let DesiredState { mut spec, inputs, proposal } = propose(session).await?;
    spec.scope.is_preview = !proposal.changes.is_empty();
    session.report.changes.clone_from(&proposal.changes);
    ending_machines(&proposal).mark(&mut session.report.changes);
    session.foresee(proposal_losses(&proposal));

    let mut inventory = proposal.inventory.clone();
    let images = image::wanted(&spec, &inputs.materials, &inventory);
    session.report.changes.extend(images.into_iter().map(image::change));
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
        return Ok(());
    }
    Convergence::begin(session, &mut RollbackLog::default(), spec, inputs, inventory)
        .await?
        .preview()
        .await
}
