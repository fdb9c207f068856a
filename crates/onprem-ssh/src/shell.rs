//! A POSIX shell on the host, whatever the login shell is, and as root where that is asked for.

use std::sync::Arc;

use async_trait::async_trait;
use cluster_core::{
    model::finding::{Code, Finding, Result},
    sites::transport::{Output, SHELL_READY, Shell},
};
use russh::{Channel, ChannelMsg, client::Msg};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{OnceCell, OwnedSemaphorePermit};

use crate::{
    connection::{Connection, START_DEADLINE, lost},
    prompt::{PASSWORD_TRIES, Prompter, SharedPassword},
    settings::Settings,
};

const PROMPT: &str = "cluster-sudo-asks";
const MAX_GREETING_BYTES: usize = 1 << 20;

pub(crate) struct SshShell {
    /// Taken only when it is dropped.
    channel: Option<Channel<Msg>>,
    status: Option<u32>,
    _permit: OwnedSemaphorePermit,
}

enum Start {
    Ready(SshShell),
    WrongPassword,
    /// With what was printed instead.
    Failed(String),
}

pub(crate) async fn unprivileged(connection: &Connection) -> Result<SshShell> {
    match start(connection, "", None).await? {
        Start::Ready(shell) => Ok(shell),
        Start::Failed(words) => Err(no_shell(&words)),
        Start::WrongPassword => Err(no_shell("")),
    }
}

fn no_shell(words: &str) -> Finding {
    Finding::error(Code::LoginRefused, "the login worked, but `sh` did not start")
        .log(words)
        .remedy("check that `ssh HOST sh -c true` works for this user")
}

/// The password goes out only when sudo asks for it, so it can never reach the shell.
async fn start(
    connection: &Connection,
    prefix: &str,
    mut password: Option<&SecretString>,
) -> Result<Start> {
    let (channel, permit) = connection.open_session().await?;
    // This means the same to sh, fish and tcsh. What their start-up files print comes before the word.
    channel
        .exec(true, format!("{prefix}sh -c 'echo {SHELL_READY}; exec sh -s'"))
        .await
        .map_err(lost)?;
    let mut shell = SshShell { channel: Some(channel), status: None, _permit: permit };
    let greeting = async {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        while !stdout.ends_with(&format!("{SHELL_READY}\n")) {
            match shell.receive().await? {
                Output::Stdout(bytes) => stdout += &String::from_utf8_lossy(&bytes),
                Output::Stderr(bytes) => stderr += &String::from_utf8_lossy(&bytes),
                Output::Exit(_) => return Ok(Start::Failed(stdout + &stderr)),
            }
            if stdout.len() + stderr.len() > MAX_GREETING_BYTES {
                return Ok(Start::Failed(stdout + &stderr));
            }
            if stderr.contains(PROMPT) {
                let Some(password) = password.take() else { return Ok(Start::WrongPassword) };
                stderr.clear();
                shell.send(format!("{}\n", password.expose_secret()).as_bytes()).await?;
            }
        }
        Ok(Start::Ready(shell))
    };
    tokio::time::timeout(START_DEADLINE, greeting)
        .await
        .unwrap_or_else(|_| Err(no_shell("(no answer)")))
}

/// How one connection becomes root. It is found out at the first use.
pub(crate) struct Sudo {
    user: String,
    hostname: String,
    login_password: Option<SecretString>,
    shared_password: Arc<SharedPassword>,
    prompter: Arc<dyn Prompter>,
    /// The password that works, or `None` if none is needed.
    way: OnceCell<Result<Option<SecretString>>>,
}

impl Sudo {
    pub(crate) fn new(
        settings: &Settings,
        login_password: Option<SecretString>,
        shared_password: Arc<SharedPassword>,
        prompter: Arc<dyn Prompter>,
    ) -> Self {
        let (user, hostname) = (settings.user.clone(), settings.hostname.clone());
        Self { user, hostname, login_password, shared_password, prompter, way: OnceCell::new() }
    }

    pub(crate) async fn shell(&self, connection: &Connection) -> Result<SshShell> {
        if self.user == "root" {
            return unprivileged(connection).await;
        }
        // Callers that come together each try this, since waiting for one would cost a round trip.
        if !self.way.initialized() {
            match with_sudo(connection, None).await {
                Ok(Start::Ready(shell)) => {
                    let _ = self.way.set(Ok(None));
                    return Ok(shell);
                }
                Ok(Start::Failed(words)) if !words.contains("is required") => {
                    let _ = self.way.set(Err(self.not_allowed(&words)));
                }
                Ok(_) => {}
                Err(finding) => drop(self.way.set(Err(finding))),
            }
        }
        let mut first = None;
        let find_password = async || {
            let (shell, password) = self.find_password(connection).await?;
            first = Some(shell);
            Ok(Some(password))
        };
        let password = self.way.get_or_init(find_password).await.clone()?;
        let start = match first {
            Some(shell) => Start::Ready(shell),
            None => with_sudo(connection, password.as_ref()).await?,
        };
        match start {
            Start::Ready(shell) => Ok(shell),
            Start::Failed(words) => Err(self.not_allowed(&words)),
            Start::WrongPassword => Err(self.wrong_password()),
        }
    }

    async fn find_password(&self, connection: &Connection) -> Result<(SshShell, SecretString)> {
        let question = format!("sudo password for {}@{}", self.user, self.hostname);
        let mut failure = Finding::error(
            Code::NoSudo,
            format!("sudo asks `{}` for a password", self.user),
        )
        .remedy(
            "use a terminal, or pass `--ask-sudo-password` and give the password on standard input",
        );
        let (mut own, mut generation) = (self.login_password.clone(), 0);
        for _ in 0..PASSWORD_TRIES {
            let password = match own.take() {
                Some(password) => Some(password),
                None => {
                    self.shared_password.next(&mut generation, &*self.prompter, &question).await
                }
            };
            let Some(password) = password else { break };
            match with_sudo(connection, Some(&password)).await? {
                Start::Ready(shell) => return Ok((shell, password)),
                Start::Failed(words) => return Err(self.not_allowed(&words)),
                Start::WrongPassword => failure = self.wrong_password(),
            }
        }
        Err(failure)
    }

    fn not_allowed(&self, words: &str) -> Finding {
        Finding::error(Code::NoSudo, format!("`{}` can't become root with sudo", self.user))
            .log(words)
            .remedy(format!("as root there, install sudo and run `adduser {} sudo`; or set `ssh.user` to an admin", self.user))
    }

    fn wrong_password(&self) -> Finding {
        Finding::error(Code::NoSudo, format!("sudo refused the password of `{}`", self.user))
            .remedy("run the command again with the right password")
    }
}

/// `-n` comes first because an unanswered prompt counts as a failed login on some hosts.
async fn with_sudo(connection: &Connection, password: Option<&SecretString>) -> Result<Start> {
    let options = if password.is_some() { format!("-S -p {PROMPT}") } else { "-n".into() };
    start(connection, &format!("env LC_ALL=C sudo {options} "), password).await
}

impl SshShell {
    fn channel(&mut self) -> Result<&mut Channel<Msg>> {
        self.channel.as_mut().ok_or_else(|| lost("the channel is closed"))
    }
}

#[async_trait]
impl Shell for SshShell {
    async fn send(&mut self, input: &[u8]) -> Result<()> {
        let sent = tokio::time::timeout(START_DEADLINE, self.channel()?.data(input)).await;
        sent.map_err(lost)?.map_err(lost)
    }

    async fn receive(&mut self) -> Result<Output> {
        loop {
            match self.channel()?.wait().await {
                Some(ChannelMsg::Data { data }) => return Ok(Output::Stdout(data.to_vec())),
                Some(ChannelMsg::ExtendedData { data, .. }) => {
                    return Ok(Output::Stderr(data.to_vec()));
                }
                Some(ChannelMsg::ExitStatus { exit_status }) => self.status = Some(exit_status),
                Some(ChannelMsg::ExitSignal { .. } | ChannelMsg::Failure) => {
                    return Ok(Output::Exit(255));
                }
                // Output can still follow the status.
                Some(ChannelMsg::Close) | None => {
                    return self
                        .status
                        .map(Output::Exit)
                        .ok_or_else(|| lost("the host stopped answering"));
                }
                Some(_) => {}
            }
        }
    }
}

impl Drop for SshShell {
    fn drop(&mut self) {
        if let (Some(channel), None, Ok(runtime)) =
            (self.channel.take(), self.status, tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { channel.close().await });
        }
    }
}
