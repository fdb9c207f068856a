//! Slurm's releases, and which of them work together.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A major release: year and month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u8, pub u8);

/// Each release with the oldest one that its controller talks to.
const OLDEST_PEER: [(Version, Version); 7] = [
    (Version(21, 8), Version(20, 2)),
    (Version(22, 5), Version(20, 11)),
    (Version(23, 2), Version(21, 8)),
    (Version(23, 11), Version(22, 5)),
    (Version(24, 5), Version(23, 2)),
    (Version(24, 11), Version(23, 2)),
    (Version(25, 5), Version(23, 11)),
];

impl Version {
    /// Finds it in the output of `slurmd -V` or in a package version.
    pub fn find(text: &str) -> Option<Self> {
        text.split([' ', ':']).find_map(|word| {
            let mut parts = word.split('.');
            Some(Self(parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
        })
    }

    /// Whether a controller of this release works with a node of `other`.
    pub fn accepts(self, other: Self) -> bool {
        let oldest = OLDEST_PEER.iter().find(|(release, _)| *release == self);
        (oldest.map_or(self, |(_, oldest)| *oldest)..=self).contains(&other)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}
