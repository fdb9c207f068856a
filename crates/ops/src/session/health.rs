//! What admins are told of a node's own checks and of the updates that wait on it.

use cluster_playbook::slurm::NodeState;

use crate::prelude::*;

/// For a node that has drained itself.
pub(crate) fn self_drain(state: &NodeState, level: Level) -> Option<Finding> {
    let problem = state.health_problem()?;
    let remedy = match problem.contains("reboot") {
        true => format!("run `cluster node reboot {}`", state.name),
        false => "fix that, and the node comes back by itself".into(),
    };
    let finding = Finding::new(level, Code::Unhealthy, format!("it has drained itself: {problem}"));
    Some(finding.remedy(remedy).on(&state.name))
}
