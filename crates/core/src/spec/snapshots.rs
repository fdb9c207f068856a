//! The `snapshots:` section.

use std::time::Duration;

use serde::Serialize;

use super::{
    Schedule, Share, Spec,
    backups::{DAY, lasting_node},
    read::{Node, Reader, items},
};
use crate::model::{
    names::{HostPath, NodeName, built_in},
    units::Size,
};

const LONGEST_KEPT_DAYS: u64 = 3660;
/// Their files are the system's, or the snapshots themselves.
const REFUSED: [&str; 7] =
    ["/dev", "/proc", "/run", "/sys", "/var/cache", "/var/lib/cluster", "/var/lib/cluster-backups"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Snapshots {
    /// Directories on the server of the homes that are kept along with the homes.
    pub paths: Vec<HostPath>,
    /// The node that stores them, if the config chooses it.
    pub to: Option<NodeName>,
    pub every: Schedule,
    /// How far back they go.
    pub keep: KeptDays,
    /// A larger file is left out.
    pub max_file: Size,
}

/// A number of days, such as `90d` or `6months`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeptDays(pub u64);

impl Default for Snapshots {
    fn default() -> Self {
        Self {
            paths: Vec::new(),
            to: None,
            every: Schedule::default(),
            keep: KeptDays(180),
            max_file: Size::from_mib(512),
        }
    }
}

impl std::str::FromStr for KeptDays {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let days = humantime::parse_duration(text).ok().filter(|it| it.as_secs() >= DAY);
        let days = days.map(|it: Duration| it.as_secs().div_ceil(DAY));
        days.filter(|it| *it <= LONGEST_KEPT_DAYS).map(Self).ok_or_else(|| {
            format!("`{text}` is not a time such as `90d` or `6months`, from `1d` to `10years`")
        })
    }
}

impl Serialize for KeptDays {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}d", self.0))
    }
}

impl Spec {
    /// The share that `path` is in.
    pub fn share_of(&self, path: &HostPath) -> Option<&Share> {
        let shares = self.storage.iter().filter(|(place, _)| path.is_in(place));
        shares.max_by_key(|(place, _)| place.as_str().len()).map(|(_, share)| share)
    }

    /// The node that takes the snapshots, if that is not the controller.
    pub fn server_of_homes(&self) -> Option<&NodeName> {
        self.share_of(&self.homes()).filter(|it| it.is_served())?.server.as_ref()
    }

    /// The directories of homes that are on the disks of the node that takes the snapshots. People who
    /// were there before the cluster have theirs in /home.
    pub fn homes_in_snapshots(&self) -> Vec<HostPath> {
        let mut homes = vec![self.homes(), built_in("/home")];
        homes.dedup();
        homes.retain(|it| self.is_beside_homes(it));
        homes
    }

    fn is_beside_homes(&self, path: &HostPath) -> bool {
        let controller =
            self.ssh.hosts.iter().find(|it| it.roles.contains(&super::Role::Controller));
        let of_cloud = || built_in(super::CONTROLLER_NAME);
        let controller = controller.map_or_else(|| Some(of_cloud()), super::Host::node_name);
        let server = self.server_of_homes().or(controller.as_ref());
        self.share_of(path)
            .is_none_or(|it| it.is_served() && it.server.as_ref().or(controller.as_ref()) == server)
    }
}

/// `nodes` are the names that the config has, if it has them all.
pub(super) fn read(reader: &mut Reader, node: &Node, nodes: Option<&[NodeName]>) -> Snapshots {
    let usual = Snapshots::default();
    reader.section(Some(node), |reader, keys| Snapshots {
        paths: items(keys.get("paths")).iter().filter_map(|it| path(reader, it)).collect(),
        to: lasting_node(reader, keys.get("to"), nodes),
        every: reader.parse(keys.get("every")).unwrap_or(usual.every),
        keep: reader.parse(keys.get("keep")).unwrap_or(usual.keep),
        max_file: reader
            .parse_with(keys.get("max_file"), |text| match text.parse::<Size>()? {
                size if (1..=1 << 30).contains(&size.mib()) => Ok(size),
                _ => Err(format!("`{text}` is not a size from `1MiB` to `1PiB`")),
            })
            .unwrap_or(usual.max_file),
    })
}

fn path(reader: &mut Reader, item: &Node) -> Option<HostPath> {
    let path = reader.host_path(Some(item))?;
    let overlaps =
        |it: &&str| path.is_in(it) || std::path::Path::new(it).starts_with(path.as_str());
    let Some(refused) = REFUSED.into_iter().find(overlaps) else { return Some(path) };
    reader.invalid(
        item,
        format!("snapshots can't hold {refused} or a directory above it; name a directory of people's files"),
    );
    None
}

/// Refuses each of `paths` that is on another machine than the homes.
pub(super) fn check_paths(reader: &mut Reader, node: &Node, spec: &Spec) {
    let paths = spec.snapshots.iter().flat_map(|it| &it.paths);
    for path in paths.filter(|it| !spec.is_beside_homes(it)) {
        let server = spec.server_of_homes().map_or("the controller", NodeName::as_str);
        let message = format!(
            "{path} is not on a disk of {server}, which takes the snapshots, so it can't be in them"
        );
        reader.invalid(node, message);
    }
}
