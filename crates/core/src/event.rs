//! What a run tells, and asks, the person who started it.

use async_trait::async_trait;

use crate::finding::Finding;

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
}

#[async_trait]
pub trait Operator: Send + Sync {
    fn tell(&self, event: Event);

    /// Whether to go on with something that destroys data or interrupts jobs.
    async fn confirm(&self, consequence: &str) -> crate::finding::Result<()>;
}
