//! Applying plans to many hosts at once.

use cluster_host::engine::{self, Applied, Plan, Secrets};

use super::Session;
use crate::prelude::*;

/// See [`Plan::remote_unmounts`]. The plans themselves report the changes, and any failure.
pub(crate) async fn unmount_remote<'p>(
    session: &Session<'_>,
    work: impl Iterator<Item = (&'p Remote, &'p Plan)>,
) {
    let plans = work.map(|(remote, plan)| (remote, plan.remote_unmounts()));
    let unmounts =
        in_parallel(plans.filter(|(_, plan)| !plan.is_empty()), async |(remote, plan)| {
            engine::apply(remote, &plan, &Secrets::default(), session.context.operator).await
        });
    unmounts.await;
}

/// Applies each plan, and reports its changes under the name that comes with it.
pub(crate) async fn apply_plans(
    session: &mut Session<'_>,
    work: &[(&Remote, String, &Plan)],
    secrets: &Secrets,
) -> Vec<Result<()>> {
    let operator = session.context.operator;
    let outcomes = in_parallel(work, async |(remote, _, plan)| {
        if plan.is_empty() {
            return Applied { completed: 0, result: Ok(()) };
        }
        let applied = engine::apply(remote, plan, secrets, operator).await;
        session.waiting(&remote.label);
        applied
    });
    let mut results = Vec::new();
    for ((_, name, plan), Applied { completed, result }) in work.iter().zip(outcomes.await) {
        session.report.changes.extend(plan.changes(name).into_iter().take(completed));
        results.push(result);
    }
    results
}
