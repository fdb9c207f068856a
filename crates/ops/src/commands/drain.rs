//! `node drain` and `node resume`.

use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        claims::require_unclaimed,
        context::{Context, NodeChoice},
        installed::Installed,
        report::Report,
        slurmctld::{order_slurm, running_slurm},
    },
};

pub async fn drain_nodes(
    context: &Context<'_>,
    spec: &Spec,
    nodes: &NodeChoice,
    reason: Option<&str>,
) -> Report {
    // Who did it comes first, so that no reason can pass for one of Slurm's own.
    let reason =
        format!("by {}{}", context.who, reason.map(|it| format!(": {it}")).unwrap_or_default());
    let reason = reason.replace(char::is_control, " ");
    Session::run(context, spec, async |session| switch(session, nodes, Some(&reason)).await).await
}

/// Puts the nodes back into service, unless another run needs one of them empty.
pub async fn resume_nodes(context: &Context<'_>, spec: &Spec, nodes: &NodeChoice) -> Report {
    Session::run(context, spec, async |session| switch(session, nodes, None).await).await
}

/// Drains if there is a `reason`, and otherwise resumes.
async fn switch(session: &mut Session<'_>, nodes: &NodeChoice, reason: Option<&str>) -> OrStop {
    let installed = Installed::open(session).await?;
    let names = &installed.chosen(nodes, |node| node.has(Role::Compute));
    let (controller, nodes) = (&installed.controller, installed.recorded(names)?);
    let snapshot = running_slurm(controller).await?;
    let mut changing = Vec::new();
    for node in &nodes {
        let Some(state) = snapshot.nodes.get(node.name.as_str()) else {
            return Err(Finding::error(Code::Usage, "it is not a compute node")
                .on(&node.name)
                .into());
        };
        session.found(state.health_problem().filter(|_| reason.is_none()).map(|problem| {
            let message = format!(
                "it had drained itself, and will drain itself again if this problem remains: {problem}"
            );
            Finding::warning(Code::Unhealthy, message).on(&node.name)
        }));
        changing.extend((reason.is_some() || state.is_out_of_service()).then_some(&node.name));
    }
    if reason.is_none() && !changing.is_empty() {
        let states = changing.iter().filter_map(|name| snapshot.nodes.get(name.as_str()));
        require_unclaimed(controller, &Vec::from_iter(states)).await?;
    }
    let list = hostlist::fold(&changing);
    let (action, order) = match reason {
        Some(reason) => (Action::Drain, calls::slurm::drain_nodes(&list, reason)),
        None => (Action::Resume, calls::slurm::resume_nodes(&list)),
    };
    if !changing.is_empty() {
        order_slurm(session, controller, &action.activity(&list), order).await?;
    }
    session.report.changes.extend(changing.iter().map(|name| Change::new(name, action, "node")));
    let nodes: Vec<_> = nodes.into_iter().cloned().collect();
    let snapshot = running_slurm(controller).await?;
    session.report.describe(&nodes, Some(&snapshot));
    Ok(())
}
