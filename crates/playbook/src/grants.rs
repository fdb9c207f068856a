//! What a config gives its users, item by item, so that two configs can be compared for what is lost.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::{model::loss::LossKind, spec::KeySource};

pub(crate) const LOCKS: &str = "locks";

/// One thing that a config gives, described by what it means to lose it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub kind: LossKind,
    /// As in "locks", or "removes the partition".
    pub verb: &'static str,
    pub name: String,
    /// The top-level key that it comes from.
    pub section: &'static str,
}

/// The grants of one config, each with the grant that it is a detail of.
#[derive(Default)]
pub struct Grants(BTreeMap<Grant, Option<Grant>>);

impl Grant {
    /// A lab's node, by its name or its login.
    pub fn node(name: impl ToString) -> Self {
        Self {
            kind: LossKind::Node,
            verb: "removes the node",
            name: name.to_string(),
            section: "ssh",
        }
    }
}

impl Grants {
    pub(crate) fn add(
        &mut self,
        section: &'static str,
        kind: LossKind,
        verb: &'static str,
        name: impl ToString,
    ) -> Grant {
        let grant = Grant { kind, verb, name: name.to_string(), section };
        self.0.insert(grant.clone(), None);
        grant
    }

    /// Its loss is not named beside that of `whole`.
    pub(crate) fn detail(
        &mut self,
        whole: &Grant,
        kind: LossKind,
        verb: &'static str,
        name: impl ToString,
    ) {
        let grant = Grant { kind, verb, name: name.to_string(), section: whole.section };
        self.0.insert(grant, Some(whole.clone()));
    }

    pub(crate) fn add_node(&mut self, name: impl ToString) {
        self.0.insert(Grant::node(name), None);
    }

    pub fn has(&self, grant: &Grant) -> bool {
        self.0.contains_key(grant)
    }

    /// What `new` lacks, without the details of what it lacks as a whole. Nodes are left out, since only
    /// their machines can tell whether another login is another node.
    pub fn lost_in(&self, new: &Self) -> Vec<Grant> {
        let lost = self.0.iter().filter(|(grant, whole)| {
            !new.has(grant) && whole.as_ref().is_none_or(|it| new.has(it))
        });
        lost.map(|(grant, _)| grant.clone()).filter(|grant| grant.kind != LossKind::Node).collect()
    }

    /// Whether `new` could be an edit of this config. It is not if it lacks two of its sections
    /// altogether, or lists none of its several people.
    pub fn is_like(&self, new: &Self) -> bool {
        let people: Vec<_> = self.0.keys().filter(|grant| grant.verb == LOCKS).collect();
        self.sections_lacking_in(new) < 2
            && (people.len() < 2 || people.iter().any(|person| new.has(person)))
    }

    /// Whether `new` lacks one of its sections altogether, or lists nobody.
    pub fn is_much_more_than(&self, new: &Self) -> bool {
        self.sections_lacking_in(new) > 0 || new.0.keys().all(|it| it.verb != LOCKS)
    }

    pub fn sections_lacking_in(&self, new: &Self) -> usize {
        let sections = |it: &Self| it.0.keys().map(|grant| grant.section).collect::<BTreeSet<_>>();
        sections(self).difference(&sections(new)).count()
    }
}

/// Enough of a key to find it in the config.
pub(crate) fn end_of(key: &str) -> String {
    format!("...{}", key.get(key.len().saturating_sub(8)..).unwrap_or(key))
}

pub(crate) fn end_of_key(source: &KeySource) -> Option<String> {
    let KeySource::Key(key) = source else { return None };
    Some(end_of(key.as_str()))
}
