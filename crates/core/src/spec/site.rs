//! The `files:` and `hooks:` sections: a site's own additions.

use std::{collections::BTreeSet, str::FromStr, time::Duration};

use serde::{Serialize, Serializer};

use super::{Location, Mode, Role, keywords};
use crate::model::names::PartitionName;

keywords!(
    #[derive(Default)]
    HookRun { #[default] OnChange = "on_change", EveryBoot = "every_boot" }
);
keywords!(
    /// The point in a set-up at which a hook runs.
    HookPhase { Start = "on_node_start", Configured = "on_node_configured" }
);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SiteFile {
    pub source: Location,
    pub mode: Option<Mode>,
    /// The roles of the nodes that get it. `None` is every node.
    pub roles: Option<BTreeSet<Role>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Hooks {
    /// The hooks that run before anything is installed.
    pub on_node_start: Vec<Hook>,
    /// The hooks that run once a node has its packages, shares and people, before slurmd starts.
    pub on_node_configured: Vec<Hook>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hook {
    pub script: Location,
    pub args: Vec<String>,
    /// The roles of the nodes that run it. `None` is every node.
    pub roles: Option<BTreeSet<Role>>,
    /// The partitions of the nodes that run it. Empty for any or none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionName>,
    pub run: HookRun,
    pub timeout: Timeout,
}

/// A length of time in the config, such as `10m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout(pub Duration);

impl Hooks {
    pub(super) fn is_unused(&self) -> bool {
        self.all().next().is_none()
    }

    pub fn all(&self) -> impl Iterator<Item = &Hook> {
        self.on_node_start.iter().chain(&self.on_node_configured)
    }

    pub fn of(&self, phase: HookPhase) -> &[Hook] {
        match phase {
            HookPhase::Start => &self.on_node_start,
            HookPhase::Configured => &self.on_node_configured,
        }
    }
}

impl Default for Timeout {
    fn default() -> Self {
        Self(Duration::from_secs(600))
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok() {
            return Err(format!("the time `{text}` has no unit: write `{text}s` or `{text}m`"));
        }
        match humantime::parse_duration(text).map(|duration| duration.as_secs()) {
            Ok(seconds @ 1..=86_400) => Ok(Self(Duration::from_secs(seconds))),
            _ => Err(format!("`{text}` is not a time from `1s` to `24h`")),
        }
    }
}

impl Serialize for Timeout {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}
