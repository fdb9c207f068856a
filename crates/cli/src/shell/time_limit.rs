//! The warnings before a job reaches its time limit.

use std::{convert::Infallible, time::Duration};

use cluster_ops::commands::shell::ShellState;

use super::Visit;

/// The seconds that are left at each warning, the last one first.
const WARNINGS: [u64; 2] = [60, 300];
/// An admin can change the limit, and a laptop can sleep.
const LONGEST_PAUSE: u64 = 60;

/// The latest warning that is due, and the seconds until the next look.
fn schedule(seconds_left: u64) -> (Option<u64>, u64) {
    let next = WARNINGS.into_iter().rfind(|it| *it < seconds_left);
    let pause = next.map_or(LONGEST_PAUSE, |it| LONGEST_PAUSE.min(seconds_left - it));
    (WARNINGS.into_iter().find(|it| *it >= seconds_left), pause)
}

impl Visit<'_> {
    pub(super) async fn warn_of_end(&self, has_terminal: bool) -> Infallible {
        // A short command ends without a warning.
        let (mut given, mut pause) = (None, 5);
        loop {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            let Ok(ShellState::Running { seconds_left: Some(left), .. }) =
                self.job.state_within(0).await
            else {
                pause = LONGEST_PAUSE;
                continue;
            };
            let due;
            (due, pause) = schedule(left);
            if due.is_none() || due == given {
                given = due;
                continue;
            }
            given = due;
            let text = format!(
                "Job {} reaches its time limit in {} min, and all in it ends then. Save your work.",
                self.job.id,
                left.div_ceil(60)
            );
            if !has_terminal {
                self.console.note(&text);
            } else if self.job.tell_screens(&text).await.is_err() {
                // The terminal is in raw mode.
                self.console.note(&format!("\r\n{text}\r"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_looks_again_when_the_next_warning_is_due() {
        let schedules = [420, 330, 300, 90, 60, 0].map(super::schedule);
        let (five, one) = (Some(300), Some(60));
        assert_eq!(
            schedules,
            [(None, 60), (None, 30), (five, 60), (five, 30), (one, 60), (one, 60)]
        );
    }
}
