//! The `files:` and `hooks:` sections: a site's own additions.

use std::{collections::BTreeSet, str::FromStr, time::Duration};

use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use super::{
    Location, Mode, Role, Share, keywords, outside,
    read::{Node, Reader, Value, items},
};
use crate::model::{
    finding::{Code, Finding},
    names::{HostPath, PartitionName},
};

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
