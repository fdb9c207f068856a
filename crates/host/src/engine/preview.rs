//! A plan's changes with the lines that each file gains and loses.

use std::time::Duration;

use cluster_core::model::{
    change::{Action, Change},
    finding::Result,
    names::HostPath,
};
use similar::{ChangeTag, TextDiff};

use super::{
    Observed, Plan,
    operation::{Operation, Payload},
    plan::Step,
};
use crate::{calls, names::OWN_DIGEST, remote::Remote, script::Script};

const MAX_LINES: usize = 200;
/// Past this, what all hosts have in common is not shown once for each.
const MAX_COMMON_BYTES: usize = 4 << 10;

/// Costs a round trip only if a file that is there already changes.
pub async fn preview(remote: &Remote, plan: &Plan, target: &str) -> Result<Vec<Change>> {
    let changing = plan.steps.iter().filter(|step| step.action != Action::Create);
    let paths: Vec<_> = changing.filter_map(public_text).map(|(path, _)| path).collect();
    let mut old = Observed::default();
    if !paths.is_empty() {
        let script = Script::of(calls::observe::observe_public(paths));
        old = Observed::parse(&remote.query("reading the files that change", script).await?);
    }
    let lines = |step: &Step| {
        let (path, new) = public_text(step)?;
        let old = if step.action == Action::Create { &[] } else { old.content(path)? };
        Some(diff(str::from_utf8(old).ok()?, &new))
    };
    let changes = plan.changes(target).into_iter().zip(&plan.steps);
    Ok(changes
        .map(|(change, step)| Change { diff: lines(step).unwrap_or_default(), ..change })
        .collect())
}

/// The path that `step` writes and its text, unless a secret could be in it.
fn public_text(step: &Step) -> Option<(&HostPath, String)> {
    let bytes = match step.payload()? {
        Payload::Bytes(bytes) => bytes.to_vec(),
        Payload::Joined(parts) if parts[1].len() <= MAX_COMMON_BYTES => parts.concat(),
        _ => return None,
    };
    let path = step.operations.iter().find_map(|it| match it {
        Operation::ManageFile(path, access) if access.mode & 0o004 != 0 => Some(path),
        Operation::EditFile(path, _) => Some(path),
        _ => None,
    })?;
    Some((path, String::from_utf8(bytes).ok()?))
}

fn diff(old: &str, new: &str) -> Vec<String> {
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
    let changed = diff.iter_all_changes().filter(|line| line.tag() != ChangeTag::Equal);
    // That line differs for each node, so hosts with the same changes would not be shown as one.
    let mut lines: Vec<_> = changed
        .filter(|line| !line.value().starts_with(OWN_DIGEST))
        .map(|line| format!("{}{}", line.tag(), line.value().trim_end_matches('\n')))
        .collect();
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!(" and {more} more lines"));
    }
    lines
}
