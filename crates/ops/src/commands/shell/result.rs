//! The status and output of a command, as the login node keeps them.

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};

use super::{ShellJob, script};
use crate::prelude::*;

/// What a command has printed since it was last asked.
pub struct CommandNews {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether some of its standard output is no longer kept.
    pub lacks_stdout: bool,
    /// Its exit status, once it has ended and all its output has been given.
    pub status: Option<u8>,
}

/// The bytes of `stream` that follow `position`, which moves past them. `None` if some are gone.
fn next_bytes(answer: &Answer, stream: &str, position: &mut u64) -> Option<Vec<u8>> {
    let dropped = answer.text(&format!("{stream}-dropped")).parse().unwrap_or(0);
    if dropped > *position {
        *position = dropped;
        return None;
    }
    let bytes = BASE64.decode(answer.section(stream)?).ok()?;
    *position += bytes.len() as u64;
    Some(bytes)
}

impl ShellJob<'_> {
    /// Waits a while for news of this run's command. `positions` are the bytes of its standard output
    /// and error that the caller has, and are moved on.
    pub async fn command_news(&self, positions: &mut [u64; 2]) -> Result<CommandNews> {
        let before = *positions;
        let arguments = [self.step_name.clone(), before[0].to_string(), before[1].to_string()];
        let script = script().call(calls::shell_result::show_result(arguments));
        let answer = self.ask("asking for the command's output", script).await?;
        let status = match answer.section("state") {
            Some("running") => None,
            state => Some(state.and_then(|it| it.parse().ok()).ok_or_else(|| {
                let message =
                    "the login node does not know whether the command ran, or how it ended";
                Finding::error(Code::JobFailed, message)
            })?),
        };
        let stdout = next_bytes(&answer, "out", &mut positions[0]);
        let stderr = next_bytes(&answer, "err", &mut positions[1]).unwrap_or_default();
        Ok(CommandNews {
            lacks_stdout: stdout.is_none(),
            stdout: stdout.unwrap_or_default(),
            stderr,
            status: status.filter(|_| *positions == before),
        })
    }

    pub async fn forget_command(&self) -> Result<()> {
        self.ask("tidying up", script().call(calls::shell_result::forget_result(&self.step_name)))
            .await
            .map(drop)
    }
}
