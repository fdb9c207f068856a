//! How far one run may go.

use std::collections::BTreeSet;

use crate::spec::{Host, Role};

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// It may take over a Slurm that was set up by other means, and other clusters' nodes.
    pub adopt: bool,
    /// Each name and label of the hosts that it is limited to.
    pub limit: Option<BTreeSet<String>>,
}

impl Scope {
    pub fn covers(&self, name: &str) -> bool {
        self.limit.as_ref().is_none_or(|names| names.contains(name))
    }

    /// Every change involves the controller.
    pub fn includes(&self, host: &Host) -> bool {
        host.roles.contains(&Role::Controller) || self.covers(&host.label())
    }
}
