//! A change, as users are told of it.

use serde::Serialize;

/// One line of what `plan` and `up` report.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// A node's name, a share's path or the cluster's name.
    pub target: String,
    pub action: Action,
    pub resource: String,
    pub impact: Impact,
    /// It undoes what someone did by hand.
    pub drift: bool,
    /// The lines that a file loses and gains, each after `-` or `+`. Only `plan` fills it, and
    /// only for text that everyone on the host may read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Impact {
    #[default]
    Live,
    /// Of a daemon, or of the controller. Running jobs go on.
    Restart,
    /// Jobs would not survive it, so `up` waits until there are none.
    InterruptsJobs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    Create,
    Update,
    /// Overwrites a file that is not ours, and keeps the original.
    Replace,
    Install,
    Renumber,
    Start,
    Restart,
    Stop,
    Resume,
    Remove,
    Restore,
    Reload,
    Format,
    Mount,
    Unmount,
    Attach,
    Detach,
    Lock,
    Unlock,
    Run,
    Enable,
    Adopt,
    Drain,
    Reboot,
    Forget,
}

impl Change {
    pub fn new(target: impl ToString, action: Action, resource: impl Into<String>) -> Self {
        Self {
            target: target.to_string(),
            action,
            resource: resource.into(),
            impact: Impact::Live,
            drift: false,
            diff: Vec::new(),
        }
    }
}

impl Action {
    /// As in "installing packages munge".
    pub fn activity(self, resource: &str) -> String {
        let verb = match self {
            Self::Stop => "stopp".to_owned(),
            Self::Forget => "forgett".to_owned(),
            Self::Run => "runn".to_owned(),
            Self::Format => "formatt".to_owned(),
            action => action.to_string().trim_end_matches('e').to_owned(),
        };
        format!("{verb}ing {resource}")
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
