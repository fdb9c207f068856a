//! A change, as users are told of it.

use serde::Serialize;

/// One line of what `plan` and `up` report.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Change {
    /// A node's name, a share's path or the cluster's name.
    pub target: String,
    pub action: Action,
    /// What it is done to, as in `file /etc/hosts`.
    pub resource: String,
    pub impact: Impact,
    /// Whether it undoes what someone did by hand.
    pub drift: bool,
    /// The lines that a file loses and gains, each after `-` or `+`. Only `plan` fills it, and
    /// only for text that everyone on the host may read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Impact {
    #[default]
    Live,
    /// A daemon or the controller restarts. Running jobs go on.
    Restart,
    /// Jobs would not survive it, so `up` waits until there are none.
    InterruptsJobs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    /// Overwrites a file that is not ours, and keeps the original.
    Replace,
    Install,
    /// Gives an account another id.
    Renumber,
    Start,
    Restart,
    Stop,
    Resume,
    Remove,
    /// Puts back an original or a backup.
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
    /// Takes over a Slurm or a node that was not ours.
    Adopt,
    Drain,
    Reboot,
    /// Drops a node without logging in to it.
    Forget,
    Upgrade,
    Cancel,
    Hold,
    Release,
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
    /// The words for this action under way, as in "installing packages munge".
    pub fn activity(self, resource: &str) -> String {
        let verb = match self {
            Self::Stop => "stopp".to_owned(),
            Self::Forget => "forgett".to_owned(),
            Self::Cancel => "cancell".to_owned(),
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
