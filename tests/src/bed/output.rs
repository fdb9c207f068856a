//! What a command printed, with assertions that show all of it when they fail.

use std::{
    fmt,
    io::Write,
    process::{Child, Command, Stdio},
};

use serde_json::Value;

pub(crate) struct Output {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Output {
    pub(crate) fn start(command: &mut Command, input: &str) -> Child {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command need not read its input.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child
    }

    pub(crate) fn finish(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    pub(crate) fn of(command: &mut Command, input: &str) -> Self {
        Self::finish(Self::start(command, input))
    }

    #[track_caller]
    pub(crate) fn exited(self, status: i32) -> Self {
        assert!(self.status == Some(status), "expected the status {status}\n{self}");
        self
    }

    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        self.exited(0)
    }

    /// On either stream.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "expected `{text}`\n{self}"
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("not one JSON document: {error}\n{self}"))
    }

    /// The ERROR findings of `--json` are exactly these, each "host code" or just "code".
    #[track_caller]
    pub(crate) fn has_errors(self, expected: &[&str]) -> Self {
        let json = self.json();
        let errors = json["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["level"] == "ERROR");
        let mut found: Vec<_> = errors.map(|finding| words(finding, &["host", "code"])).collect();
        let mut expected = expected.to_vec();
        found.sort();
        expected.sort_unstable();
        assert!(found == expected, "expected the errors {expected:?}, not {found:?}\n{self}");
        self
    }

    /// The changes of `--json`, each "target action resource".
    #[track_caller]
    pub(crate) fn changes(&self) -> Vec<String> {
        self.rows("changes", &["target", "action", "resource"])
    }

    /// Some fields of each finding, less the notes that any small cluster of containers gets.
    #[track_caller]
    pub(crate) fn findings(&self, fields: &[&str]) -> Vec<String> {
        let json = self.json();
        let is_note = |it: &&Value| {
            it["level"] == "INFO"
                && (it["code"] == "guard-not-in-force" || it["code"] == "not-protected")
        };
        let findings = json["findings"].as_array().unwrap().iter().filter(|it| !is_note(it));
        findings.map(|item| words(item, fields)).collect()
    }

    /// Some fields of each item in a list of `--json`.
    #[track_caller]
    pub(crate) fn rows(&self, list: &str, fields: &[&str]) -> Vec<String> {
        self.json()[list].as_array().unwrap().iter().map(|item| words(item, fields)).collect()
    }
}

fn words(item: &Value, fields: &[&str]) -> String {
    let values = fields.iter().filter_map(|field| item.get(field));
    values
        .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        .collect::<Vec<_>>()
        .join(" ")
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "status: {:?}\n--- stdout\n{}\n--- stderr\n{}",
            self.status, self.stdout, self.stderr
        )
    }
}
