//! Slurm's words for the states of nodes and jobs. They are shown in lower case.

use std::fmt;

use serde::{Deserialize, Serialize, de::value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeFlag {
    Cloud,
    Down,
    Drain,
    Fail,
    Future,
    Idle,
    InvalidReg,
    Maintenance,
    NotResponding,
    Planned,
    PowerDown,
    PoweredDown,
    PoweringDown,
    PoweringUp,
    Reserved,
    Unknown,
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Pending,
    Configuring,
    Running,
    Suspended,
    Completing,
    BootFail,
    Cancelled,
    Completed,
    Deadline,
    Failed,
    NodeFail,
    OutOfMemory,
    Preempted,
    Timeout,
    #[serde(untagged)]
    Other(String),
}

fn from_word<T: for<'a> Deserialize<'a>>(word: &str, other: fn(String) -> T) -> T {
    let word = word.to_lowercase();
    T::deserialize(value::StrDeserializer::<value::Error>::new(&word))
        .unwrap_or_else(|_| other(word))
}

impl NodeFlag {
    pub(super) fn of(word: &str) -> Self {
        from_word(word, Self::Other)
    }
}

impl JobState {
    pub fn of(word: &str) -> Self {
        from_word(word, Self::Other)
    }

    pub(super) fn is_final(&self) -> bool {
        use JobState::*;
        match self {
            BootFail | Cancelled | Completed | Deadline | Failed | NodeFail | OutOfMemory
            | Preempted | Timeout => true,
            Pending | Configuring | Running | Suspended | Completing | Other(_) => false,
        }
    }
}

impl fmt::Display for NodeFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_shown_in_lower_case_whether_or_not_it_is_known() {
        assert_eq!(JobState::of("OUT_OF_MEMORY"), JobState::OutOfMemory);
        assert_eq!(NodeFlag::of("POWERING_UP"), NodeFlag::PoweringUp);
        for word in ["OUT_OF_MEMORY", "POWERING_UP", "SPECIAL_EXIT", "OTHER", ""] {
            assert_eq!(NodeFlag::of(word).to_string(), word.to_lowercase());
            assert_eq!(serde_json::json!(JobState::of(word)), word.to_lowercase());
        }
    }
}
