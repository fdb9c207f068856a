//! What admins are told of a node's own checks and of the updates that wait on it.

use cluster_core::model::{
    finding::{Code, Finding, Level},
    names::join,
};
use cluster_playbook::slurm::NodeState;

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

/// For the held packages of `nodes` that have an update waiting.
pub(crate) fn waiting_updates<T: AsRef<str>>(nodes: &str, packages: &[T]) -> Option<Finding> {
    let names = join(packages.iter().map(AsRef::as_ref), ", ");
    let finding = match packages.iter().any(|it| it.as_ref().starts_with("linux-")) {
        _ if names.is_empty() => return None,
        true => Finding::warning(
            Code::UpdateWaiting,
            format!(
                "security updates wait, because the kernel is held at its version together with the GPU driver: {names}"
            ),
        ),
        false => Finding::warning(
            Code::UpdateWaiting,
            format!(
                "the GPU driver is held at its version and has updates waiting, which may be security updates: {names}"
            ),
        ),
    };
    let quote = if nodes.contains('[') { "'" } else { "" };
    Some(finding.remedy(format!("run `cluster node upgrade {quote}{nodes}{quote}`")).on(nodes))
}
