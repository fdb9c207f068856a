//! The one place where a command shows what it takes away, and asks.

use std::time::Duration;

use tokio::time::Instant;

use super::{OrStop, Session, Stop};
use crate::prelude::*;

/// No person answers faster.
const PROMPT_ANSWER: Duration = Duration::from_millis(500);

/// Proof that the operator has agreed to the losses that were listed. Only the gate makes one.
pub(crate) struct Consent {
    waited: Duration,
}

impl Consent {
    /// Whether the answer took so long that the caller must look again.
    pub(crate) fn is_stale(&self) -> bool {
        self.waited > PROMPT_ANSWER
    }
}

impl Session<'_> {
    /// Lists `losses` in the report, and stops unless the operator agrees to those that are new.
    pub(crate) async fn approve(
        &mut self,
        losses: impl IntoIterator<Item = Loss>,
    ) -> OrStop<Consent> {
        let (asked, new) = (Instant::now(), self.list_losses(losses));
        if self.has_objection {
            return Err(Stop::Reported);
        }
        if !new.is_empty() {
            self.context.operator.approve(&new).await?;
        }
        Ok(Consent { waited: asked.elapsed() })
    }

    /// Reports `finding`. If it is at the failure level, the gate lists the losses and then stops.
    pub(crate) fn object(&mut self, finding: Option<Finding>) {
        self.has_objection |= finding.as_ref().is_some_and(|it| self.context.policy.fails(it));
        self.found(finding);
    }

    /// Comes before the first change. An error from here on is a failure, and not a refusal.
    pub(crate) fn begin(&mut self, _: Consent) {
        self.has_begun = true;
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun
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
