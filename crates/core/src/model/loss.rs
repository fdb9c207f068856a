//! What a command takes away.

use std::collections::BTreeSet;

use serde::Serialize;

use super::names::join;

/// One thing that a command takes away. `plan`, the question and the summary all show the same list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Loss {
    pub kind: LossKind,
    /// What the command does, as in "locks ada".
    pub message: String,
    /// Whether a run with no terminal stops for it, unless it has `--yes`.
    pub needs_yes: bool,
    /// The jobs, logins or containers that it is about, so that a second look can tell which are new.
    #[serde(skip)]
    covers: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LossKind {
    Jobs,
    Login,
    Node,
    Partition,
    Limit,
    History,
    Data,
    /// A change that someone made by hand.
    Edit,
    /// One of Slurm's settings, or a hook.
    Setting,
}

impl Loss {
    /// A loss that a script may bring about unasked.
    pub fn routine(kind: LossKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), needs_yes: false, covers: BTreeSet::new() }
    }

    /// A loss that someone must agree to.
    pub fn serious(kind: LossKind, message: impl Into<String>) -> Self {
        Self { needs_yes: true, ..Self::routine(kind, message) }
    }

    pub fn new(kind: LossKind, message: impl Into<String>, needs_yes: bool) -> Self {
        Self { needs_yes, ..Self::routine(kind, message) }
    }

    /// Each of `things` is a name such as `job 12`.
    pub fn covering(self, things: impl IntoIterator<Item = String>) -> Self {
        Self { covers: things.into_iter().collect(), ..self }
    }

    pub fn covers(&self, thing: &str) -> bool {
        self.covers.contains(thing)
    }

    /// Whether whoever has agreed to `listed` has agreed to this.
    pub fn is_among(&self, listed: &[Self]) -> bool {
        match self.covers.is_empty() {
            true => listed.iter().any(|it| it.message == self.message),
            false => self.covers.iter().all(|thing| listed.iter().any(|it| it.covers(thing))),
        }
    }

    /// Puts `losses` into words, as in "this locks ada, and removes the node gpu2".
    pub fn sentence<'a>(losses: impl IntoIterator<Item = &'a Self>) -> String {
        format!("this {}", join(losses.into_iter().map(|loss| &loss.message), ", and "))
    }
}

impl std::fmt::Display for LossKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
