//! Reads the `files:` and `hooks:` sections.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{
    outside,
    reader::{Reader, items},
    yaml::{Node, Value},
};
use crate::{
    model::{
        finding::{Code, Finding},
        names::HostPath,
    },
    spec::{Hook, Hooks, Role, Share, SiteFile},
};

const MAX_FILES: usize = 500;
const MAX_HOOKS: usize = 100;
/// Linux allows no longer argument.
const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;
const CURLY_QUOTES: [char; 6] = ['“', '”', '‘', '’', '„', '‚'];

pub(super) fn files(
    reader: &mut Reader,
    node: Option<&Node>,
    storage: &IndexMap<HostPath, Share>,
) -> IndexMap<HostPath, SiteFile> {
    let entries = reader.entries(node);
    if let Some(entry) = entries.get(MAX_FILES) {
        reader.invalid(entry.key_node, format!("there can be at most {MAX_FILES} files"));
    }
    let (mut files, is_reserved) = (IndexMap::new(), reader.is_reserved);
    for entry in entries.iter().take(MAX_FILES) {
        let path = reader.parse_with(Some(entry.key_node), |text| {
            let path: HostPath = text.parse()?;
            match storage.keys().find(|share| path.is_in(share)) {
                Some(share) => {
                    Err(format!("{share} is shared, and `files` go to each node's own disk"))
                }
                None if is_reserved.is_some_and(|it| it(&path)) => {
                    Err(format!("{path} is a path that `cluster` writes or depends on"))
                }
                None => Ok(path),
            }
        });
        let file = reader.section(Some(entry.value), |reader, keys| {
            let source = reader.required(entry.key_node, keys, "source", "source: files/motd");
            let source = outside::location(reader, source);
            let (mode, roles) = (reader.parse(keys.get("mode")), roles(reader, keys.get("roles")));
            Some(SiteFile { source: source?, mode, roles })
        });
        files.extend(path.zip(file));
    }
    files
}

pub(super) fn hooks(reader: &mut Reader, node: Option<&Node>) -> Hooks {
    reader.section(node, |reader, keys| Hooks {
        on_node_start: sequence(reader, keys.get("on_node_start")),
        on_node_configured: sequence(reader, keys.get("on_node_configured")),
    })
}

fn sequence(reader: &mut Reader, node: Option<&Node>) -> Vec<Hook> {
    if let Some(node) = items(node).get(MAX_HOOKS) {
        reader.invalid(node, format!("a sequence can have at most {MAX_HOOKS} hooks"));
    }
    items(node).iter().take(MAX_HOOKS).filter_map(|node| hook(reader, node)).collect()
}

fn hook(reader: &mut Reader, node: &Node) -> Option<Hook> {
    let is_bare = matches!(node.value, Value::Text(_));
    reader.section(Some(node).filter(|_| !is_bare), |reader, keys| {
        let script = match is_bare {
            true => Some(node),
            false => reader.required(node, keys, "script", "script: hooks/setup.sh"),
        };
        let script = outside::location(reader, script);
        let args =
            items(keys.get("args")).iter().filter_map(|node| argument(reader, node)).collect();
        let roles = roles(reader, keys.get("roles"));
        let partitions = reader.list(keys.get("partitions"));
        let run = reader.parse(keys.get("run")).unwrap_or_default();
        let timeout = reader.parse(keys.get("timeout")).unwrap_or_default();
        Some(Hook { script: script?, args, roles, partitions, run, timeout })
    })
}

fn argument(reader: &mut Reader, node: &Node) -> Option<String> {
    if matches!(node.value, Value::Null) {
        reader.invalid(node, "YAML reads this argument as nothing; put it in quotes");
        return None;
    }
    let text = reader.text(node)?;
    if text.len() > MAX_ARGUMENT_BYTES {
        reader.invalid(node, "an argument must be shorter than 128 KiB");
    } else if text.contains(|c: char| c.is_control() && !c.is_ascii_whitespace()) {
        reader.invalid(node, "an argument can't hold a control code");
    } else if text.contains(CURLY_QUOTES) {
        let message = "this argument has curly quotes, which the script gets as part of it";
        let finding = Finding::warning(Code::CurlyQuotes, message);
        reader.report(node, finding.remedy("if they are meant as quotes, type straight ones: \""));
    }
    Some(text.to_owned())
}

fn roles(reader: &mut Reader, node: Option<&Node>) -> Option<BTreeSet<Role>> {
    if items(Some(node?)).is_empty() {
        reader.invalid(node?, "name at least one role, or leave `roles` out for every node");
    }
    Some(reader.list(node).into_iter().collect())
}
