//! What makes a group elastic, and where logs go that must outlive their nodes.

use std::{str::FromStr, time::Duration};

use serde::{Serialize, Serializer};

use super::Timeout;

/// The settings of the nodes beyond a group's `count`, which exist only while jobs need them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Elastic {
    /// The most nodes that the group may have, with those that are always on.
    pub max: u16,
    pub spot: bool,
    /// How long one may be idle before it is ended.
    pub idle_timeout: Timeout,
    /// How long the group rests after AWS has refused a launch.
    pub retry_after: Timeout,
    /// How long a node goes on without its controller.
    pub orphan_timeout: Timeout,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CloudWatchLogs {
    pub retention: Retention,
}

/// One of the periods that CloudWatch knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention(u16);

impl Elastic {
    pub(super) const IDLE_TIMEOUT: Timeout = Timeout(Duration::from_secs(10 * 60));
    pub(super) const RETRY_AFTER: Timeout = Timeout(Duration::from_secs(10 * 60));
    pub(super) const ORPHAN_TIMEOUT: Timeout = Timeout(Duration::from_secs(60 * 60));
    /// Slurm must wait for longer than this before it requeues a job, on the lab's nodes too.
    pub(super) const HYBRID_ORPHAN_TIMEOUT: Timeout = Timeout(Duration::from_secs(5 * 60));
}

impl Retention {
    const KNOWN: [u16; 22] = [
        1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557,
        2922, 3288, 3653,
    ];

    pub fn days(self) -> u16 {
        self.0
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self(30)
    }
}

impl FromStr for Retention {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = humantime::parse_duration(text).ok().map(|period| period.as_secs());
        let mut known = Self::KNOWN.into_iter();
        known.find(|days| seconds == Some(u64::from(*days) * 86_400)).map(Self).ok_or_else(|| {
            format!("`{text}` is not one of {}d", crate::model::names::join(Self::KNOWN, "d, "))
        })
    }
}

impl Serialize for Retention {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}d", self.0))
    }
}
