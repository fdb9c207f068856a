//! Questions. Without a terminal none is asked.

use std::io::{IsTerminal, stderr, stdin};

use async_trait::async_trait;
use cluster_core::model::finding::{Code, Finding, Result};
use cluster_onprem_ssh::Prompter;
use rustix::termios::{self, OptionalActions, Termios};
use secrecy::SecretString;

use super::{Console, printable};

/// Puts the terminal back even if Ctrl-C ends the run while a password is being typed.
struct SavedTerminal(Option<Termios>);

impl Drop for SavedTerminal {
    fn drop(&mut self) {
        if let Some(settings) = &self.0 {
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, settings);
        }
    }
}

impl Console {
    async fn ask<T: Send + 'static>(
        &self,
        question: &str,
        read: impl FnOnce(String) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        if !stdin().is_terminal() || !stderr().is_terminal() {
            return None;
        }
        let _turn = self.0.asking.lock().await;
        let _terminal = SavedTerminal(termios::tcgetattr(stdin()).ok());
        self.0.progress.pause();
        let question = printable(question);
        let answer = tokio::task::spawn_blocking(move || read(question)).await;
        self.0.progress.resume();
        answer.ok().flatten()
    }

    /// Takes a whole line, so that a stray key agrees to nothing.
    pub(super) async fn yes_or_no(&self, lines_above: &str, question: &str) -> Option<bool> {
        let lines_above = lines_above.to_owned();
        let read = move |question| {
            console::Term::stderr().write_str(&format!("{lines_above}{question} [y/N] ")).ok()?;
            let answer = stdin().lines().next()?.ok()?;
            Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
        };
        self.ask(question, read).await
    }

    /// For the `--ask-*` flags, which take a line of standard input where there is no terminal.
    pub(crate) async fn read_password(&self, what: &str) -> Result<SecretString> {
        let password =
            if stdin().is_terminal() { self.ask_secret(what).await } else { piped_line() };
        password.ok_or_else(|| {
            Finding::error(Code::Usage, format!("no {what} was given"))
                .remedy("give it as a line of standard input")
        })
    }
}

fn piped_line() -> Option<SecretString> {
    stdin().lines().next()?.ok().map(SecretString::from)
}

#[async_trait]
impl Prompter for Console {
    async fn ask_secret(&self, question: &str) -> Option<SecretString> {
        let read = |question| {
            let prompt = dialoguer::Password::new()
                .with_prompt(question)
                .allow_empty_password(true)
                .report(false);
            prompt.interact().ok().map(SecretString::from)
        };
        self.ask(question, read).await
    }

    async fn ask_yes_or_no(&self, question: &str) -> Option<bool> {
        self.yes_or_no("", question).await
    }
}
