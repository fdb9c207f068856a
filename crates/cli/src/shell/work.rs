//! A shell or a command in the job, across dropped connections.

use std::io::IsTerminal;

use cluster_core::model::finding::{Code, Finding, Result};
use cluster_onprem_ssh::{Transfer, print};
use cluster_ops::commands::shell::ShellState;

use super::{INTERRUPTED, Visit, interruption};
use crate::terminal;

/// What a shell reports when nobody reads a command's output any more.
const BROKEN_PIPE: u8 = 141;

impl Visit<'_> {
    pub(super) async fn work(&self) -> Result<u8> {
        let (job, has_terminal) = (&self.job, terminal::is_at_hand());
        let working =
            async { if has_terminal { self.at_terminal().await } else { self.in_pipe().await } };
        let status = tokio::select! {
            // Ctrl-C reaches `working` too while it reconnects, and then leaves the job alone.
            biased;
            status = working => status?,
            () = interruption() => INTERRUPTED,
            never = self.warn_of_end(has_terminal) => match never {},
        };
        // As after Ctrl-C, or when nobody reads its output any more. A failure here is not the command's.
        if status >= INTERRUPTED
            && !has_terminal
            && let Err(finding) = job.end_command().await
        {
            self.console.show_finding(&self.goes_on(finding));
        }
        // Left-overs are removed after a week.
        let _ = job.forget_command().await;
        if job.is_new || self.flags.command.is_empty() {
            self.tell_fate().await;
        }
        Ok(status)
    }

    async fn at_terminal(&self) -> Result<u8> {
        let (Self { job, connector, .. }, words) = (self, &self.flags.command);
        let command = job.terminal_command(words);
        loop {
            match terminal::lend(async |it| connector.session(&job.login, &command, it).await).await
            {
                Ok(status) if words.is_empty() => return Ok(status),
                // The screen may only have moved to another terminal.
                Ok(_) => break,
                Err(finding) => self.reconnect(finding).await?,
            }
            match self.despite_outages(async || job.state_within(0).await).await? {
                ended @ ShellState::Ended(_) if words.is_empty() => {
                    return Err(Finding::error(Code::JobFailed, self.fate(&ended)));
                }
                ShellState::Ended(_) => break,
                _ => {}
            }
        }
        self.follow([0, 0]).await
    }

    async fn in_pipe(&self) -> Result<u8> {
        let Self { job, connector, .. } = self;
        let (command, mark) = job.piped_command(&self.flags.command);
        let mut transfer = Transfer::counting_from(&mark);
        match connector.counted_session(&job.login, &command, &mut transfer).await {
            Ok(status) => return Ok(status),
            Err(finding) => self.reconnect(finding).await?,
        }
        let following = self.follow(transfer.received());
        let status = tokio::select! {
            status = following => status?,
            never = transfer.watch_input() => match never {},
        };
        // It saw the end of its input when the connection dropped.
        if status == 0 && transfer.had_input() && !std::io::stdin().is_terminal() {
            return Err(incomplete("it may not have had all of its input"));
        }
        Ok(status)
    }

    /// Prints what the command has printed after `positions`, and returns its status.
    async fn follow(&self, mut positions: [u64; 2]) -> Result<u8> {
        let mut lacks_stdout = false;
        loop {
            let news =
                self.despite_outages(async || self.job.command_news(&mut positions).await).await?;
            if !print(tokio::io::stdout(), &news.stdout).await? {
                return Ok(BROKEN_PIPE);
            }
            print(tokio::io::stderr(), &news.stderr).await?;
            lacks_stdout |= news.lacks_stdout;
            match news.status {
                Some(0) if lacks_stdout => return Err(incomplete("some of its output is lost")),
                Some(status) => return Ok(status),
                None => {}
            }
        }
    }

    async fn despite_outages<T>(&self, mut ask: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        loop {
            match ask().await {
                Ok(answer) => return Ok(answer),
                Err(finding) => self.reconnect(finding).await?,
            }
        }
    }
}

/// So that a script does not go on with half of the data.
fn incomplete(why: &str) -> Finding {
    let message = format!("the command exited with 0, but the connection had dropped, and {why}");
    Finding::error(Code::JobFailed, message).remedy("for much data, use files on the cluster")
}
