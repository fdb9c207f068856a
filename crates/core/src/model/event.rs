//! What a run tells, and asks, the person who started it.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{
    finding::{Code, Finding, Result},
    loss::Loss,
};

#[derive(Clone, Debug)]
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
    /// A finding, sent as soon as it is known. It is in the final report as well.
    Found(Finding),
    Logged(Log),
}

/// The text of one log of one node, with known secrets taken out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Log {
    pub node: String,
    pub service: String,
    pub text: String,
}

/// The person who started a run, or whatever stands in for them.
#[async_trait]
pub trait Operator: Send + Sync {
    /// Shows an event.
    fn tell(&self, event: Event);

    /// Fails unless the run may go on with a change that takes `losses` away.
    async fn approve(&self, losses: &[Loss]) -> Result<()>;

    /// Asks for the passphrase of a key. `None` if nobody can be asked.
    async fn ask_passphrase(&self, _question: &str) -> Option<secrecy::SecretString> {
        None
    }

    /// Stores logs where they outlive their machines, and says where.
    fn keep_logs(&self, _logs: &[Log]) -> Result<String> {
        Err(Finding::error(Code::NotSupportedYet, "there is no place to keep logs"))
    }
}
