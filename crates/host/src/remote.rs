//! Running scripts on a host, within a deadline and a limit on what it may answer.

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cluster_core::{
    model::{
        finding::{Code, Finding, Result, bad_answer},
        secret,
    },
    sites::transport::{Output, Privilege, Shell, Transport},
};

use super::script::Script;
use crate::script::SentScript;

const MAX_ANSWER_BYTES: usize = 32 << 20;
/// Stands in an [`Answer`] where the host printed its random mark, and nowhere else.
const SECTION_MARK: char = '\u{1e}';
pub const QUERY_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Remote {
    pub label: String,
    transport: Arc<dyn Transport>,
    /// What `section` in common.sh prints. Slurm takes it as a host name and as a time format.
    mark: String,
    lock: LockWatch,
}

/// Tells all of a run's connections that its lock is lost, after which they send nothing more.
#[derive(Clone, Default)]
pub struct LockWatch(Arc<AtomicBool>);

impl LockWatch {
    pub fn note_loss(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn ensure_not_lost(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) {
            let finding = Finding::error(Code::Locked, "the lock on the controller was lost");
            return Err(finding.remedy("run the command again; it goes on from here"));
        }
        Ok(())
    }
}

/// What a script printed. Has no `Debug`, because it can hold a secret.
#[derive(Default)]
pub struct Answer {
    stdout: String,
    stderr: String,
    pub succeeded: bool,
}

impl Remote {
    pub fn new(label: String, transport: Arc<dyn Transport>, lock: LockWatch) -> Self {
        let mark = format!("m{:016x}z", RandomState::new().hash_one(&label));
        Self { label, transport, mark, lock }
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.transport.address()
    }

    pub async fn start(
        &self,
        privilege: Privilege,
        script: impl Into<Script>,
    ) -> Result<Box<dyn Shell>> {
        self.send(privilege, script.into(), None).await
    }

    /// Has a root shell ready for the next script. If there can be none, that script will say so.
    pub async fn prepare_shell(&self) {
        if let Ok(shell) = self.transport.shell(Privilege::Root).await {
            self.transport.keep(shell);
        }
    }

    async fn send(
        &self,
        privilege: Privilege,
        script: Script,
        end: Option<String>,
    ) -> Result<Box<dyn Shell>> {
        let on_host = |finding: Finding| finding.on(&self.label);
        let mut shell = self.transport.shell(privilege).await.map_err(on_host)?;
        self.lock.ensure_not_lost()?;
        shell.run(&SentScript { script, mark: self.mark.clone(), end }).await.map_err(on_host)?;
        Ok(shell)
    }

    /// Runs a short script as root. It must succeed; `doing` is as in "probing the host".
    pub async fn query(&self, doing: &str, script: impl Into<Script>) -> Result<Answer> {
        self.query_as(Privilege::Root, doing, script).await
    }

    pub async fn query_as(
        &self,
        privilege: Privilege,
        doing: &str,
        script: impl Into<Script>,
    ) -> Result<Answer> {
        self.query_within(QUERY_DEADLINE, privilege, doing, script).await
    }

    pub async fn query_within(
        &self,
        deadline: Duration,
        privilege: Privilege,
        doing: &str,
        script: impl Into<Script>,
    ) -> Result<Answer> {
        tracing::debug!(host = self.label, "{doing}");
        let answer = self.run(deadline, privilege, doing, script, |_| ()).await?;
        if answer.succeeded {
            return Ok(answer);
        }
        let failure = Finding::error(Code::StepFailed, format!("{doing} failed"));
        Err(failure.on(&self.label).log(&answer.stderr))
    }

    /// Runs a script to its end, whether or not it succeeds.
    pub async fn run(
        &self,
        deadline: Duration,
        privilege: Privilege,
        doing: &str,
        script: impl Into<Script>,
        mut on_section: impl FnMut(&str),
    ) -> Result<Answer> {
        // Nothing that the script shows, such as a log, can know it.
        let end = format!("end-{}", hex::encode(secret::random::<8>()?));
        let script = script.into();
        let promised = Vec::from_iter(script.promised_sections());
        let mut shell = self.send(privilege, script, Some(end.clone())).await?;
        let on_section = |name: &str| {
            on_section(name);
            false
        };
        let end = format!("{end}\n");
        let answer = self
            .within(deadline, doing, read(&mut *shell, &self.mark, Some(&end), on_section))
            .await?;
        if answer.succeeded && privilege == Privilege::Root {
            self.transport.keep(shell);
        }
        match promised.into_iter().find(|it| answer.succeeded && answer.section(it).is_none()) {
            Some(missing) => Err(bad_answer(missing, &answer.stderr).on(&self.label)),
            None => Ok(answer),
        }
    }

    /// Reads to the script's end, or until `on_section` returns true as a section begins.
    pub async fn read_until(
        &self,
        shell: &mut dyn Shell,
        doing: &str,
        deadline: Duration,
        on_section: impl FnMut(&str) -> bool,
    ) -> Result<Answer> {
        self.within(deadline, doing, read(shell, &self.mark, None, on_section)).await
    }

    async fn within(
        &self,
        deadline: Duration,
        doing: &str,
        reading: impl Future<Output = Result<Answer>>,
    ) -> Result<Answer> {
        let late = |_| {
            let limit = humantime::format_duration(deadline);
            Err(Finding::error(Code::StepFailed, format!("{doing} did not finish in {limit}"))
                .remedy("look on the host for a full disk, a hung mount or a stuck process"))
        };
        let answer = tokio::time::timeout(deadline, reading).await;
        answer.unwrap_or_else(late).map_err(|finding| finding.on(&self.label))
    }
}

async fn read(
    shell: &mut dyn Shell,
    mark: &str,
    end: Option<&str>,
    mut on_section: impl FnMut(&str) -> bool,
) -> Result<Answer> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let mut line_start = 0;
    let succeeded = 'reading: loop {
        match shell.receive().await? {
            Output::Stdout(bytes) => {
                for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                    stdout.extend_from_slice(piece);
                    if piece.ends_with(b"\n") {
                        let line = String::from_utf8_lossy(&stdout[line_start..]);
                        if line.trim_end().strip_prefix(mark).is_some_and(&mut on_section) {
                            break 'reading true;
                        }
                        line_start = stdout.len();
                    }
                }
            }
            Output::Stderr(bytes) => stderr.extend(bytes),
            Output::Exit(status) => break status == 0,
        }
        let has_ended = |end: &&str| [&stdout, &stderr].iter().all(|it| has_near_end(it, end));
        if end.as_ref().is_some_and(has_ended) {
            break true;
        }
        if stdout.len() + stderr.len() > MAX_ANSWER_BYTES {
            let limit = MAX_ANSWER_BYTES >> 20;
            return Err(Finding::error(Code::BadAnswer, format!("the host sent over {limit} MiB")));
        }
    };
    let text = |bytes: Vec<u8>| {
        let text = String::from_utf8_lossy(&bytes);
        end.and_then(|end| text.rsplit_once(end)).map_or(&*text, |(text, _)| text).to_owned()
    };
    Ok(Answer { stderr: text(stderr), succeeded, ..Answer::marked(&text(stdout), mark) })
}

/// A process that the script left behind may write a little after it.
fn has_near_end(bytes: &[u8], line: &str) -> bool {
    bytes.windows(line.len()).rev().take(1 << 12).any(|window| window == line.as_bytes())
}

impl Answer {
    /// The answer in `stdout`, whose sections begin with `mark`.
    pub fn marked(stdout: &str, mark: &str) -> Self {
        let stdout = stdout.replace(SECTION_MARK, "\u{fffd}");
        Self { stdout: stdout.replace(mark, &SECTION_MARK.to_string()), ..Self::default() }
    }

    #[cfg(any(test, feature = "fixtures"))]
    pub fn of(sections: &[(&str, &str)]) -> Self {
        let text = sections.iter().map(|(name, text)| format!("\n{SECTION_MARK}{name}\n{text}"));
        Self { stdout: text.collect(), ..Self::default() }
    }

    pub fn sections(&self) -> impl Iterator<Item = (&str, &str)> {
        let sections = self.stdout.split(SECTION_MARK).skip(1);
        sections.filter_map(|text| text.split_once('\n')).map(|(name, text)| (name, text.trim()))
    }

    pub fn section(&self, wanted: &str) -> Option<&str> {
        self.sections().find(|(name, _)| *name == wanted).map(|(_, text)| text)
    }

    /// A section's text; empty if there is no such section.
    pub fn text(&self, wanted: &str) -> &str {
        self.section(wanted).unwrap_or_default()
    }

    /// The texts between the marks that follow the start of the first section called `wanted`, as they are.
    pub fn pieces_after(&self, wanted: &str) -> impl Iterator<Item = &str> {
        let start = format!("{SECTION_MARK}{wanted}\n");
        self.stdout.split_once(&start).unwrap_or_default().1.split(SECTION_MARK).skip(1)
    }

    pub fn stderr(&self) -> &str {
        &self.stderr
    }

    /// What was printed since the last section began.
    pub fn last_words(&self) -> String {
        let text = self.sections().last().map(|(_, text)| text).unwrap_or_default();
        format!("{text}\n{}", self.stderr)
    }
}
