//! Running scripts on a host, within a deadline and a limit on what it may answer.

use std::{net::IpAddr, sync::Arc, time::Duration};

use crate::{
    finding::{Code, Finding, Result},
    script::Script,
    transport::{Output, Privilege, Shell, Transport},
};

const MAX_ANSWER_BYTES: usize = 32 << 20;
/// Begins the line that `section` in common.sh prints.
const SECTION_MARK: char = '\u{1e}';
pub(crate) const QUERY_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(crate) struct Remote {
    /// What messages call the host.
    pub(crate) label: String,
    transport: Arc<dyn Transport>,
}

/// What a script printed. Has no `Debug`, because it can hold a secret.
#[derive(Default)]
pub(crate) struct Answer {
    stdout: String,
    stderr: String,
    pub(crate) succeeded: bool,
}

impl Remote {
    pub(crate) fn new(label: String, transport: Arc<dyn Transport>) -> Self {
        Self { label, transport }
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.transport.address()
    }

    pub(crate) async fn start(
        &self,
        privilege: Privilege,
        script: Script,
    ) -> Result<Box<dyn Shell>> {
        let on_host = |finding: Finding| finding.on(&self.label);
        let mut shell = self.transport.shell(privilege).await.map_err(on_host)?;
        shell.send(&script.into_bytes()).await.map_err(on_host)?;
        Ok(shell)
    }

    /// Runs a short script as root. It must succeed; `doing` is as in "probing the host".
    pub(crate) async fn query(&self, doing: &str, script: Script) -> Result<Answer> {
        self.query_as(Privilege::Root, doing, script).await
    }

    pub(crate) async fn query_as(
        &self,
        privilege: Privilege,
        doing: &str,
        script: Script,
    ) -> Result<Answer> {
        self.query_within(QUERY_DEADLINE, privilege, doing, script).await
    }

    pub(crate) async fn query_within(
        &self,
        deadline: Duration,
        privilege: Privilege,
        doing: &str,
        script: Script,
    ) -> Result<Answer> {
        tracing::debug!(host = self.label, "{doing}");
        let mut shell = self.start(privilege, script).await?;
        let answer = self.read_until(&mut *shell, doing, deadline, |_| false).await?;
        if answer.succeeded {
            return Ok(answer);
        }
        let failure = Finding::error(Code::StepFailed, format!("{doing} failed"));
        Err(failure.on(&self.label).log(&answer.stderr))
    }

    /// Reads to the script's end, or until `on_section` returns true as a section begins.
    pub(crate) async fn read_until(
        &self,
        shell: &mut dyn Shell,
        doing: &str,
        deadline: Duration,
        on_section: impl FnMut(&str) -> bool,
    ) -> Result<Answer> {
        let late = |_| {
            let limit = humantime::format_duration(deadline);
            Err(Finding::error(Code::StepFailed, format!("{doing} did not finish in {limit}"))
                .remedy("look on the host for a full disk, a hung mount or a stuck process"))
        };
        let answer = tokio::time::timeout(deadline, read(shell, on_section)).await;
        answer.unwrap_or_else(late).map_err(|finding| finding.on(&self.label))
    }
}

async fn read(shell: &mut dyn Shell, mut on_section: impl FnMut(&str) -> bool) -> Result<Answer> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let mut line_start = 0;
    let succeeded = 'reading: loop {
        match shell.receive().await? {
            Output::Stdout(bytes) => {
                for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                    stdout.extend_from_slice(piece);
                    if piece.ends_with(b"\n") {
                        let line = String::from_utf8_lossy(&stdout[line_start..]);
                        if line.trim_end().strip_prefix(SECTION_MARK).is_some_and(&mut on_section) {
                            break 'reading true;
                        }
                        line_start = stdout.len();
                    }
                }
            }
            Output::Stderr(bytes) => stderr.extend(bytes),
            Output::Exit(status) => break status == 0,
        }
        if stdout.len() + stderr.len() > MAX_ANSWER_BYTES {
            let limit = MAX_ANSWER_BYTES >> 20;
            return Err(Finding::error(Code::BadAnswer, format!("the host sent over {limit} MiB")));
        }
    };
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Ok(Answer { stdout: text(stdout), stderr: text(stderr), succeeded })
}

impl Answer {
    #[cfg(test)]
    pub(crate) fn of(sections: &[(&str, &str)]) -> Self {
        let text = sections.iter().map(|(name, text)| format!("\n{SECTION_MARK}{name}\n{text}"));
        Self { stdout: text.collect(), ..Self::default() }
    }

    /// Each section's name and text.
    pub(crate) fn sections(&self) -> impl Iterator<Item = (&str, &str)> {
        let sections = self.stdout.split(SECTION_MARK).skip(1);
        sections.filter_map(|text| text.split_once('\n')).map(|(name, text)| (name, text.trim()))
    }

    pub(crate) fn section(&self, wanted: &str) -> Option<&str> {
        self.sections().find(|(name, _)| *name == wanted).map(|(_, text)| text)
    }

    /// A section's text; empty if there is no such section.
    pub(crate) fn text(&self, wanted: &str) -> &str {
        self.section(wanted).unwrap_or_default()
    }

    /// What was printed since the last section began.
    pub(crate) fn last_words(&self) -> String {
        let text = self.sections().last().map(|(_, text)| text).unwrap_or_default();
        format!("{text}\n{}", self.stderr)
    }
}

pub(crate) fn bad_answer(what: &str, answer: &str) -> Finding {
    Finding::error(Code::BadAnswer, format!("the host's {what} can't be read")).log(answer)
}
