//! The one place where a command shows what it takes away, and asks.

use std::time::Duration;

use cluster_core::model::{
    finding::{Code, Finding},
    loss::Loss,
};
use tokio::time::Instant;

use super::{OrStop, Session, Stop};

/// No person answers faster.
const PROMPT_ANSWER: Duration = Duration::from_millis(500);

impl Session<'_> {
    /// Lists `losses` in the report, and stops unless the operator agrees to those that are new.
    pub(crate) async fn approve(&mut self, losses: impl IntoIterator<Item = Loss>) -> OrStop {
        let new = self.list_losses(losses);
        let mut warnings = self.report.findings.iter().filter(|it| it.code == Code::OutdatedFile);
        if warnings.any(|it| self.context.policy.fails(it)) {
            return Err(Stop::Reported);
        }
        match new.is_empty() {
            true => Ok(()),
            false => Ok(self.context.operator.approve(&new).await?),
        }
    }

    /// As [`Self::approve`]. Returns whether the answer took so long that the caller must look again.
    pub(crate) async fn approve_now(
        &mut self,
        losses: impl IntoIterator<Item = Loss>,
    ) -> OrStop<bool> {
        let asked = Instant::now();
        self.approve(losses).await?;
        Ok(asked.elapsed() > PROMPT_ANSWER)
    }

    /// What `plan` does in place of [`Self::approve`].
    pub(crate) fn foresee(&mut self, losses: impl IntoIterator<Item = Loss>) {
        let new = self.list_losses(losses);
        let serious: Vec<_> = new.iter().filter(|loss| loss.needs_yes).collect();
        if !serious.is_empty() {
            let message = format!("{}; `up` will ask first", Loss::sentence(serious));
            self.found([Finding::warning(Code::ConfirmationNeeded, message)]);
        }
    }

    /// Says that the command has failed without taking anything away.
    pub(crate) fn withdraw_losses(&mut self) {
        self.report.losses.clear();
    }

    /// Returns those that the report did not have.
    fn list_losses(&mut self, losses: impl IntoIterator<Item = Loss>) -> Vec<Loss> {
        let listed = &mut self.report.losses;
        let known = listed.len();
        for loss in losses {
            if !loss.is_among(listed) {
                listed.push(loss);
            }
        }
        listed[known..].to_vec()
    }
}
