//! Slurm itself: the config files that we write and the answers that we read.

mod conf;
mod defaults;
mod gres;
mod handmade;
mod history;
mod jobs;
mod power;
mod reasons;
mod state;

#[cfg(test)]
mod free_text_tests;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::jobs::JobStatus;
pub(crate) use self::{
    conf::{
        CONTROLLER_PORT, Config, LOG_DIRECTORY, SPOOL_DIRECTORY, TASK_PROLOG, is_config,
        state_directory,
    },
    defaults::{CpusPerGpu, cpus_per_gpu, strands, uses_pmix},
    gres::{cuda_indexes, slurm_order},
    handmade::Handmade,
    history::{ACCOUNT, History, Start},
    jobs::{Holder, Job, JobDetails, holders, parse_details, parse_jobs},
    power::{AWAIT_NODES, Benching, RESUME_PROGRAM, SUSPEND_PROGRAM, awaits_nodes, time_to_wake},
    reasons::explain_drain,
    state::{Health, NodeState, OUR_REASON, parse_nodes},
};

/// A major release: year and month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Version(pub(crate) u8, pub(crate) u8);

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
    pub(crate) fn find(text: &str) -> Option<Self> {
        text.split([' ', ':']).find_map(|word| {
            let mut parts = word.split('.');
            Some(Self(parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
        })
    }

    /// Whether a controller of this release works with a node of `other`.
    pub(crate) fn accepts(self, other: Self) -> bool {
        let oldest = OLDEST_PEER.iter().find(|(release, _)| *release == self);
        (oldest.map_or(self, |(_, oldest)| *oldest)..=self).contains(&other)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}
