//! Where things stand in the config file, for findings that are made after it was read.

use std::{collections::HashMap, sync::Arc};

use super::{
    Spec,
    read::yaml::{Node, Value},
};
use crate::model::finding::{Finding, Position};

/// Two specs that differ only in this are equal.
#[derive(Clone, Debug, Default)]
pub(super) struct Places(Arc<HashMap<String, Position>>);

impl PartialEq for Places {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Places {
    /// `hosts` has each host's label, and its entry.
    pub(super) fn new(root: Option<&Node>, hosts: Vec<(String, Position)>) -> Self {
        let mut places: HashMap<_, _> =
            hosts.into_iter().map(|(label, at)| (format!("host {label}"), at)).collect();
        let mut open = Vec::from_iter(root.map(|root| (String::new(), root)));
        while let Some((prefix, node)) = open.pop() {
            let Value::Map(pairs) = &node.value else { continue };
            for (key, value) in pairs {
                // Longer ones are mistakes, and would be copied for each key under them.
                if let Value::Text(name) = &key.value
                    && prefix.len() + name.len() < 400
                {
                    places.insert(format!("{prefix}{name}"), key.position);
                    open.push((format!("{prefix}{name}."), value));
                }
            }
        }
        Self(Arc::new(places))
    }
}

impl Spec {
    /// The place of a key such as `aws.groups.gpu.efa`, or else of the nearest one above it.
    pub fn place(&self, key: &str) -> Option<Position> {
        let mut keys = std::iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0));
        keys.find_map(|key| self.places.0.get(key).copied())
    }

    /// The entry of a host, of an AWS node's group, or of a group itself.
    pub fn place_of_host(&self, label: &str) -> Option<Position> {
        let group = label.rsplit_once('-').map_or(label, |(group, _)| group);
        let keys = [
            format!("host {label}"),
            format!("aws.groups.{label}"),
            format!("aws.groups.{group}"),
            format!("aws.{label}"),
        ];
        keys.iter().find_map(|key| self.places.0.get(key).copied())
    }
}

impl Finding {
    /// Points at `key`, as [`Spec::place`] finds it.
    #[must_use]
    pub fn about(mut self, spec: &Spec, key: &str) -> Self {
        self.position = spec.place(key).or(self.position);
        self
    }
}
