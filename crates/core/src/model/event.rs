//! What a run tells, and asks, the person who started it.

use async_trait::async_trait;
use serde::Serialize;

use super::finding::{Code, Finding, Result};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A host began something, described as in "installing packages".
    Working {
        host: String,
        activity: String,
    },
    /// A host has nothing to do until the others catch up.
    Waiting {
        host: String,
    },
    Finished {
        host: String,
        succeeded: bool,
    },
    /// Sent as soon as it is known. It is in the final report as well.
    Found(Finding),
    /// A line of a log that is being followed.
    Logged(Log),
}

/// With known secrets blotted out.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Log {
    pub node: String,
    pub service: String,
    pub text: String,
}

#[async_trait]
pub trait Operator: Send + Sync {
    fn tell(&self, event: Event);

    /// Whether to go on with something that destroys data or interrupts jobs.
    async fn confirm(&self, consequence: &str) -> Result<()>;

    /// Stores logs where they outlive their machines, and says where.
    fn keep_logs(&self, _logs: &[Log]) -> Result<String> {
        Err(Finding::error(Code::NotSupportedYet, "there is no place to keep logs"))
    }
}
