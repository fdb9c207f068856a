//! Walks the YAML tree, and goes on after a mistake so that one pass reports them all.

use std::{path::Path, str::FromStr};

use super::yaml::{Node, Value};
use crate::{
    model::{
        finding::{Code, Finding},
        names::{HostPath, closest},
        units::Size,
    },
    spec::LocalPath,
};

pub(crate) struct Reader<'a> {
    /// A record says what was applied, so it gets no default that a later release has brought.
    pub(crate) is_record: bool,
    pub(crate) is_reserved: Option<fn(&HostPath) -> bool>,
    pub(crate) findings: Vec<Finding>,
    /// Each host's label, and its entry.
    pub(crate) hosts: Vec<(String, crate::model::finding::Position)>,
    /// The directory from which relative paths are taken.
    base: &'a Path,
}

/// The keys of one section. Those that nothing asks for are unknown.
pub(crate) struct Section<'n> {
    entries: Vec<Entry<'n>>,
    asked: Vec<&'static str>,
}

pub(crate) struct Entry<'n> {
    pub(crate) key: &'n str,
    pub(crate) key_node: &'n Node,
    pub(crate) value: &'n Node,
}

impl<'n> Section<'n> {
    pub(crate) fn entry(&mut self, key: &'static str) -> Option<&Entry<'n>> {
        if !self.asked.contains(&key) {
            self.asked.push(key);
        }
        self.entries.iter().find(|entry| entry.key == key)
    }

    /// A key with nothing after it counts as absent.
    pub(crate) fn get(&mut self, key: &'static str) -> Option<&'n Node> {
        self.entry(key).map(|entry| entry.value).filter(|node| !matches!(node.value, Value::Null))
    }

    /// For a key that has an error of its own, and must not be offered. Returns where the key stands.
    pub(crate) fn remove(&mut self, key: &str) -> Option<&'n Node> {
        let index = self.entries.iter().position(|entry| entry.key == key)?;
        Some(self.entries.remove(index).key_node)
    }

    /// Whether `key` is absent only because it was misspelt, which has its own finding.
    pub(crate) fn has_slip_for(&self, key: &str) -> bool {
        let unknown = self.entries.iter().filter(|entry| !self.asked.contains(&entry.key));
        unknown.map(|entry| entry.key).any(|other| other != key && closest(other, [key]).is_some())
    }
}

impl<'a> Reader<'a> {
    pub(crate) fn new(base: &'a Path) -> Self {
        Self { findings: Vec::new(), hosts: Vec::new(), base, is_record: false, is_reserved: None }
    }

    pub(crate) fn report(&mut self, node: &Node, finding: Finding) {
        let message = crate::spec::mask_urls(&finding.message);
        self.findings.push(Finding { message, ..finding }.at(node.position));
    }

    pub(crate) fn invalid(&mut self, node: &Node, message: impl Into<String>) {
        self.report(node, Finding::error(Code::InvalidValue, message));
    }

    /// The pairs of a map whose keys the user chooses.
    pub(crate) fn entries<'n>(&mut self, node: Option<&'n Node>) -> Vec<Entry<'n>> {
        let Some(node) = node else { return Vec::new() };
        match &node.value {
            Value::Null => Vec::new(),
            Value::Map(pairs) => {
                let entry = |(key_node, value): &'n (Node, Node)| {
                    Some(Entry { key: self.text(key_node)?, key_node, value })
                };
                pairs.iter().filter_map(entry).collect()
            }
            Value::Text(_) | Value::List(_) => {
                let finding =
                    Finding::error(Code::InvalidValue, "expected `key: value` lines here");
                self.report(
                    node,
                    finding.remedy("put a space after each `:`, and no `-` before a key"),
                );
                Vec::new()
            }
        }
    }

    /// Reads a map with fixed keys, then reports those that `read` did not ask for.
    pub(crate) fn section<'n, T>(
        &mut self,
        node: Option<&'n Node>,
        read: impl FnOnce(&mut Self, &mut Section<'n>) -> T,
    ) -> T {
        let mut section = Section { entries: self.entries(node), asked: Vec::new() };
        let value = read(self, &mut section);
        for entry in section.entries.iter().filter(|entry| !section.asked.contains(&entry.key)) {
            let remedy = match closest(entry.key, section.asked.iter().copied()) {
                _ if entry.key.contains(['\u{3000}', '\u{a0}']) => {
                    "this line has a wide or non-breaking space; use plain spaces".into()
                }
                Some(key) => format!("did you mean `{key}`?"),
                None => {
                    format!("check its indentation; the keys here are {}", section.asked.join(", "))
                }
            };
            let finding = Finding::error(Code::UnknownKey, format!("unknown key `{}`", entry.key));
            self.report(entry.key_node, finding.remedy(remedy));
        }
        value
    }

    pub(crate) fn text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        let found = match &node.value {
            Value::Text(text) => return Some(text),
            Value::Null => "nothing",
            Value::List(_) => "a list",
            Value::Map(_) => "keys",
        };
        self.invalid(node, format!("expected one value here, but found {found}"));
        None
    }

    pub(crate) fn parse_with<T>(
        &mut self,
        node: Option<&Node>,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let node = node?;
        parse(self.text(node)?).map_err(|message| self.invalid(node, message)).ok()
    }

    pub(crate) fn parse<T: FromStr<Err = String>>(&mut self, node: Option<&Node>) -> Option<T> {
        self.parse_with(node, str::parse)
    }

    /// For types whose own parse error says too little. `what` is as in "a port".
    pub(crate) fn parse_as<T: FromStr>(&mut self, node: Option<&Node>, what: &str) -> Option<T> {
        self.parse_with(node, |text| text.parse().map_err(|_| format!("`{text}` is not {what}")))
    }

    pub(crate) fn flag(&mut self, node: Option<&Node>) -> bool {
        let flag = self.parse_with(node, |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err(format!("`{text}` is neither `true` nor `false`")),
        });
        flag.unwrap_or(false)
    }

    /// The value of `key` in the section at `parent`, which is reported if it is missing.
    pub(crate) fn required<'n>(
        &mut self,
        parent: &Node,
        keys: &mut Section<'n>,
        key: &'static str,
        example: &str,
    ) -> Option<&'n Node> {
        let node = keys.get(key);
        if node.is_none() && !keys.has_slip_for(key) {
            let finding = Finding::error(Code::MissingKey, format!("`{key}` is missing here"));
            self.report(parent, finding.remedy(format!("add a line such as `{example}`")));
        }
        node
    }

    pub(crate) fn volume_size(&mut self, node: Option<&Node>) -> Option<Size> {
        self.parse_with(node, |text| match text.parse::<Size>()? {
            size if (1 << 10..=64 << 20).contains(&size.mib()) => Ok(size),
            _ => Err(format!("a volume has from 1GiB to 64TiB, not `{text}`")),
        })
    }

    pub(crate) fn path(&mut self, node: Option<&Node>) -> Option<LocalPath> {
        Some(LocalPath::new(self.text(node?)?, self.base))
    }

    pub(crate) fn host_path(&mut self, node: Option<&Node>) -> Option<HostPath> {
        self.parse_with(node, |text| {
            text.strip_suffix('/').filter(|it| !it.is_empty()).unwrap_or(text).parse()
        })
    }

    /// Each item once. One value counts as a list of one.
    pub(crate) fn list<T: FromStr<Err = String> + PartialEq>(
        &mut self,
        node: Option<&Node>,
    ) -> Vec<T> {
        let mut values = Vec::new();
        for value in items(node).iter().filter_map(|item| self.parse(Some(item))) {
            if !values.contains(&value) {
                values.push(value);
            }
        }
        values
    }
}

pub(crate) fn items(node: Option<&Node>) -> &[Node] {
    match node {
        Some(Node { value: Value::List(items), .. }) => items,
        Some(node) => std::slice::from_ref(node),
        None => &[],
    }
}
