//! The result of `exec`: nodes that did the same are shown once.

use cluster_core::model::{hostlist, names::join};
use cluster_ops::commands::exec::CommandResult;
use console::style;
use indexmap::IndexMap;

use super::printable;

pub(super) fn render(results: &[CommandResult]) -> String {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for it in results {
        groups.entry((it.status, &it.stdout, &it.stderr)).or_default().push(&it.node);
    }
    let line = |line: &str| join(line.split('\t').map(printable), "\t") + "\n";
    let group = |((status, stdout, stderr), nodes): ((Option<u32>, &String, &String), Vec<_>)| {
        let ending = match status {
            Some(0) => String::new(),
            Some(status) => format!(" (exit status {status})"),
            None => " (unfinished)".into(),
        };
        let heading =
            style(printable(&format!("==> {}{ending} <==", hostlist::fold(nodes)))).bold();
        format!("{heading}\n{}", join(stdout.lines().chain(stderr.lines()).map(line), ""))
    };
    join(groups.into_iter().map(group), "")
}
