//! A ParallelCluster file that remembers which of its values have been used.

use std::{cell::RefCell, collections::HashSet};

use indexmap::IndexSet;

use crate::{
    model::finding::Position,
    spec::read::yaml::{Node, Value},
};

#[derive(Default)]
pub(super) struct Used(RefCell<HashSet<*const Node>>);

/// A place in the file. It may have nothing there.
#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    node: Option<&'a Node>,
    used: &'a Used,
}

pub(super) struct Unused {
    pub(super) path: String,
    pub(super) position: Position,
    /// The names of all the keys under it.
    pub(super) inside: IndexSet<String>,
}

impl<'a> Key<'a> {
    pub(super) fn root(node: &'a Node, used: &'a Used) -> Self {
        Self { node: Some(node), used }
    }

    fn with(self, node: Option<&'a Node>) -> Self {
        Self { node, ..self }
    }

    pub(super) fn exists(self) -> bool {
        self.node.is_some_and(|node| !matches!(node.value, Value::Null))
    }

    pub(super) fn or(self, other: Self) -> Self {
        if self.exists() { self } else { other }
    }

    pub(super) fn pairs(self) -> Vec<(&'a str, Self)> {
        let Some(Node { value: Value::Map(pairs), .. }) = self.node else { return Vec::new() };
        let pair = |(key, value): &'a (Node, Node)| {
            Some((self.with(Some(key)).peek()?, self.with(Some(value))))
        };
        pairs.iter().filter_map(pair).collect()
    }

    /// `path` has dots between its keys.
    pub(super) fn at(self, path: &str) -> Self {
        path.split('.').fold(self, |key, name| {
            let found = key.pairs().into_iter().find(|(known, _)| *known == name);
            found.map_or(self.with(None), |(_, value)| value)
        })
    }

    pub(super) fn items(self) -> Vec<Self> {
        let Some(Node { value: Value::List(items), .. }) = self.node else { return Vec::new() };
        items.iter().map(|item| self.with(Some(item))).collect()
    }

    /// Does not count as a use.
    pub(super) fn peek(self) -> Option<&'a str> {
        match &self.node?.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn take(self) -> Option<&'a str> {
        self.take_if(|_| true)
    }

    pub(super) fn take_if(self, test: impl FnOnce(&str) -> bool) -> Option<&'a str> {
        let text = self.peek().filter(|text| test(text))?;
        self.used.0.borrow_mut().extend(self.node.map(std::ptr::from_ref));
        Some(text)
    }

    /// For a key that says what holds here anyway, if it has this value.
    pub(super) fn is(self, value: &str) -> bool {
        self.take_if(|text| text.eq_ignore_ascii_case(value)).is_some()
    }

    pub(super) fn flag(self) -> Option<bool> {
        [true, false].into_iter().find(|value| self.is(&value.to_string()))
    }

    pub(super) fn texts(self) -> Vec<&'a str> {
        self.items().into_iter().filter_map(Self::take).collect()
    }

    fn children(self, path: &str) -> Vec<(String, Self)> {
        let pairs = self.pairs().into_iter().map(|(name, value)| (format!("{path}.{name}"), value));
        let items = self.items().into_iter().enumerate().map(|(index, item)| {
            let name = item.at("Name").peek().map_or_else(|| index.to_string(), str::to_owned);
            (format!("{path}[{name}]"), item)
        });
        pairs.chain(items).collect()
    }

    fn has_any_use(self) -> bool {
        self.node.is_some_and(|node| self.used.0.borrow().contains(&std::ptr::from_ref(node)))
            || self.children("").into_iter().any(|(_, child)| child.has_any_use())
    }

    fn names(self) -> IndexSet<String> {
        let own = self.pairs().into_iter().map(|(name, _)| name.to_owned());
        own.chain(self.children("").into_iter().flat_map(|(_, child)| child.names())).collect()
    }

    /// A key under which nothing is used counts as one.
    pub(super) fn unused(self, path: &str) -> Vec<Unused> {
        let children = self.children(path);
        let is_empty = children.is_empty() && self.peek().is_none();
        match self.node {
            Some(node) if !is_empty && !self.has_any_use() => {
                vec![Unused {
                    path: path.trim_start_matches('.').into(),
                    position: node.position,
                    inside: self.names(),
                }]
            }
            _ => children.into_iter().flat_map(|(path, child)| child.unused(&path)).collect(),
        }
    }
}
