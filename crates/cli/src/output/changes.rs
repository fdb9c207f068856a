//! A list of changes as text.

use cluster_core::model::{
    change::{Action, Change, Impact},
    hostlist,
};
use console::style;
use indexmap::IndexMap;

use super::printable;

/// Hosts with equal changes share one list. Only if `verbose` are a new file's lines shown.
pub(super) fn render(changes: &[Change], verbose: bool) -> String {
    let mut lists = IndexMap::<&str, String>::new();
    for change in changes {
        *lists.entry(&change.target).or_default() += &lines(change, verbose);
    }
    let mut groups = IndexMap::<String, Vec<&str>>::new();
    for (target, list) in lists {
        groups.entry(list).or_default().push(target);
    }
    let group =
        |(list, targets)| format!("{}\n{list}", style(printable(&hostlist::fold(targets))).bold());
    groups.into_iter().map(group).collect()
}

fn lines(Change { action, resource, impact, drift, diff, .. }: &Change, verbose: bool) -> String {
    let word = style(format!("{:8}", action.to_string()));
    let word = match action {
        Action::Create | Action::Install | Action::Start => word.green(),
        Action::Remove | Action::Stop | Action::Format => word.red(),
        _ => word.yellow(),
    };
    let impact = match impact {
        Impact::Live => style("live").dim(),
        Impact::Restart => style("restart").yellow(),
        _ => style("interrupts jobs").red(),
    };
    let drift = if *drift { format!(", {}", style("drift").magenta()) } else { String::new() };
    let mut text = format!("  {word} {} ({impact}{drift})\n", printable(resource));
    for line in diff.iter().filter(|_| verbose || *action != Action::Create) {
        let shown = style(printable(line));
        text +=
            &format!("      {}\n", if line.starts_with('-') { shown.red() } else { shown.green() });
    }
    text
}

/// The worst that any does, as a sentence.
pub(super) fn impact(changes: &[Change]) -> &'static str {
    let any = |impact| changes.iter().any(|change| change.impact == impact);
    if any(Impact::InterruptsJobs) {
        "If a change would interrupt jobs, `up` first waits for those jobs to end."
    } else if any(Impact::Restart) {
        "Running jobs survive the restarts."
    } else {
        "Nothing restarts."
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_fold_only_if_their_diffs_are_equal_too() {
        let change = |(host, line): (&str, &str)| {
            let mut change = Change::new(host, Action::Update, "file /a");
            change.diff = vec![line.into()];
            change
        };
        let text = render(&[("n1", "+x"), ("n2", "+y"), ("n3", "+x")].map(change), false);
        let expected = "n[1,3]\n  update   file /a (live)\n      +x\nn2\n  update   file /a (live)\n      +y\n";
        assert_eq!(console::strip_ansi_codes(&text), expected);
    }
}
