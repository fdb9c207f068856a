//! The tables and lists that several results share.

use cluster_ops::commands::{config::RevisionStatus, status::ShareStatus};

use cluster_core::{
    model::{change::Change, event::Log, hostlist, loss::Loss, names::join},
    sites::provider::Listing,
    spec::Role,
};
use cluster_ops::session::report::NodeStatus;
use cluster_playbook::cluster::people::Mismatch;
use comfy_table::{Table, presets::NOTHING};
use console::style;

use super::{printable, status};

/// The one form in which losses are shown.
pub(super) fn losses(heading: &str, losses: &[Loss]) -> String {
    let line = |loss: &Loss| {
        format!(
            "  {} {}\n",
            style(format!("{:9}", loss.kind.to_string())).red(),
            printable(&loss.message)
        )
    };
    format!("{heading}:\n{}", join(losses.iter().map(line), ""))
}

pub(super) fn lines(text: &str) -> String {
    join(text.lines().map(|line| printable(line) + "\n"), "")
}

pub(super) fn revisions(all: &[RevisionStatus]) -> String {
    let known = |text: &Option<String>| printable(text.as_deref().unwrap_or("unknown"));
    let row = |it: &RevisionStatus| {
        [it.number.to_string(), known(&it.at), known(&it.by), printable(&it.changed.join(", "))]
    };
    columns(["REVISION", "APPLIED", "BY", "CHANGED"], all.iter().map(row))
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn amount(changes: &[Change]) -> String {
    match changes.len() {
        0 => "no changes".into(),
        number => count(number, "change"),
    }
}

pub(super) fn logs(logs: &[Log]) -> String {
    let log = |Log { node, service, text, .. }: &Log| {
        let heading = style(printable(&format!("==> {node}: {service} <=="))).bold();
        format!("{heading}\n{}\n", join(text.lines().map(printable), "\n"))
    };
    join(logs.iter().map(log), "\n")
}

pub(super) fn table(nodes: &[NodeStatus]) -> String {
    let has_public = nodes.iter().any(|node| node.public_address.is_some());
    let header = [
        "NODE",
        "ROLES",
        "STATE",
        "CPUS",
        "MEMORY",
        "GPUS",
        if has_public { "ADDRESS" } else { "" },
    ];
    let row = |node: &NodeStatus| {
        let if_any = |text: String| {
            if node.roles.contains(&Role::Compute) && node.cpus > 0 && !text.is_empty() {
                text
            } else {
                "-".into()
            }
        };
        let in_use =
            if node.cpus_in_use > 0 { format!("{}/", node.cpus_in_use) } else { String::new() };
        let reason = node.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        [
            node.name.to_string(),
            join(&node.roles, ","),
            printable(&format!("{}{reason}", node.state)),
            if_any(format!("{in_use}{}", node.cpus)),
            if_any(gib(node.memory_mib)),
            if_any(join(
                node.gpu_types.iter().map(|(kind, number)| format!("{kind}:{number}")),
                ",",
            )),
            join(node.public_address, ""),
        ]
    };
    columns(header, nodes.iter().map(row))
}

pub(super) fn gib(mib: u64) -> String {
    format!("{:.1} GiB", mib as f64 / 1024.0)
}

pub(super) fn storage(shares: &[ShareStatus], most: usize) -> String {
    let row = |share: &ShareStatus| {
        let amount = |mib: Option<u64>| mib.map_or_else(|| "-".into(), gib);
        let state = if share.available { "mounted" } else { "unavailable" };
        [
            share.path.to_string(),
            share.kind.into(),
            state.into(),
            amount(share.used_mib),
            amount(share.size_mib),
        ]
    };
    status::cut(["SHARE", "KIND", "STATE", "USED", "SIZE"], shares.iter().map(row), most)
}

pub(super) fn mismatches(people: &[Mismatch]) -> String {
    let rows = people.iter().flat_map(|person| {
        let mut hosts = std::collections::BTreeMap::<_, Vec<_>>::new();
        for found in &person.hosts {
            hosts.entry((found.uid, found.gid)).or_default().push(&found.host);
        }
        hosts.into_iter().map(|((uid, gid), hosts)| {
            let has = join([uid].into_iter().chain(gid), ":");
            [
                person.name.to_string(),
                hostlist::fold(hosts),
                has,
                format!("{}:{}", person.uid, person.gid),
            ]
        })
    });
    columns(["PERSON", "HOSTS", "HAS", "SHOULD HAVE"], rows)
}

pub(crate) fn clusters(clusters: &[Listing]) -> String {
    let row = |cluster: &Listing| {
        let Listing { name, state, instances, address, billed, .. } = cluster;
        [
            name.to_string(),
            (*state).into(),
            instances.to_string(),
            join(address, ""),
            printable(&billed.join("; ")),
        ]
    };
    match clusters {
        [] => "There are no clusters in this region.\n".into(),
        _ => columns(["NAME", "STATE", "INSTANCES", "ADDRESS", "BILLED"], clusters.iter().map(row)),
    }
}

pub(super) fn columns<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}
