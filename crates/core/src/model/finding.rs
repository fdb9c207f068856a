//! Findings: the one shape in which checks and failures reach the user.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use super::code::Code;

/// How many lines of a host's output a finding keeps.
const LOG_LINES: usize = 12;
const LOG_LINE_CHARS: usize = 400;

pub type Result<T, E = Finding> = std::result::Result<T, E>;

/// An error, a warning or a note for the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub level: Level,
    pub code: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    #[serde(flatten)]
    pub position: Option<Position>,
    /// The host's own words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

/// A place in the config file, counted in characters from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Level {
    Info,
    Warning,
    /// Keeps the command from doing its work, on one host or on all.
    Error,
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text.to_ascii_uppercase().as_str() {
            "INFO" => Ok(Self::Info),
            "WARNING" => Ok(Self::Warning),
            "ERROR" => Ok(Self::Error),
            _ => Err("the levels are INFO, WARNING and ERROR".into()),
        }
    }
}

impl Finding {
    pub fn new(level: Level, code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { level, code, message, host: None, remedy: None, position: None, log: Vec::new() }
    }

    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self::new(Level::Error, code, message)
    }

    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::new(Level::Warning, code, message)
    }

    pub fn info(code: Code, message: impl Into<String>) -> Self {
        Self::new(Level::Info, code, message)
    }

    #[must_use]
    pub fn on(mut self, host: impl ToString) -> Self {
        self.host = Some(host.to_string());
        self
    }

    #[must_use]
    pub fn at(mut self, position: Position) -> Self {
        self.position = Some(position);
        self
    }

    #[must_use]
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    #[must_use]
    pub fn log(mut self, output: &str) -> Self {
        let lines = output.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
        let last = lines.rev().take(LOG_LINES);
        self.log = last.map(|line| line.chars().take(LOG_LINE_CHARS).collect()).collect();
        self.log.reverse();
        self
    }

    pub fn is_error(&self) -> bool {
        self.level == Level::Error
    }
}

pub fn bad_answer(what: &str, answer: &str) -> Finding {
    Finding::error(Code::BadAnswer, format!("the host's {what} can't be read")).log(answer)
}

/// Which findings count, and which of those stop a command.
#[derive(Clone, Debug)]
pub struct Policy {
    failure_level: Level,
    suppressed: Vec<Code>,
}

impl Policy {
    /// A policy that stops at `failure_level`, and leaves out the codes `suppressed`.
    pub fn new(failure_level: Level, suppressed: Vec<Code>) -> Self {
        Self { failure_level, suppressed }
    }

    pub fn keeps(&self, finding: &Finding) -> bool {
        let can_go = !finding.is_error() || finding.code.can_be_overruled();
        !(can_go && self.suppressed.contains(&finding.code))
    }

    pub fn fails(&self, finding: &Finding) -> bool {
        finding.level >= self.failure_level && self.keeps(finding)
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::new(Level::Error, Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_print_as_they_parse() {
        assert_eq!(Code::NoCgroupV2.to_string(), "no-cgroup-v2");
        assert_eq!("no-cgroup-v2".parse(), Ok(Code::NoCgroupV2));
        assert!("nonsense".parse::<Code>().is_err());
    }

    #[test]
    fn only_cautions_can_be_suppressed() {
        let policy = Policy::new(Level::Error, vec![Code::ClockSkew, Code::HostKeyChanged]);
        assert!(!policy.fails(&Finding::error(Code::ClockSkew, "")));
        assert!(policy.fails(&Finding::error(Code::HostKeyChanged, "")));
    }

    #[test]
    fn a_log_keeps_its_last_lines() {
        let output: String = (1..=30).map(|n| format!("line {n}\r\n\n")).collect();
        let log = Finding::error(Code::StepFailed, "").log(&output).log;
        assert_eq!((log.len(), log[0].as_str(), log[11].as_str()), (12, "line 19", "line 30"));
    }
}
