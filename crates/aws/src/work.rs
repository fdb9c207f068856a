//! The passes of one command. A pass says which changes it wants, given what AWS shows; this
//! decides which to send.
//!
//! AWS shows a change only some time after it is made, so a change that was sent is not sent
//! again, and the pass is repeated until it no longer asks for it. A dry run is one pass in which
//! nothing is sent.

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
    net::Ipv4Addr,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use cluster_core::model::{
    event::{Event, Operator},
    names::ClusterId,
};
use tokio::time::Instant;

use crate::{error::Error, prelude::*};

/// What progress lines call the provider.
const LABEL: &str = "aws";
/// How long to look for something that an unclear reply may have made.
const DOUBT: Duration = Duration::from_secs(15);
const DOUBTS_ALLOWED: u8 = 4;
/// For a change to show, or for what blocks it to go.
const PATIENCE: Duration = Duration::from_secs(5 * 60);
/// For a pass in which something can be done. A mount target can take this long.
const STANDSTILL: Duration = Duration::from_secs(30 * 60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub(crate) struct Work<'a> {
    /// `None` in a dry run.
    operator: Option<&'a dyn Operator>,
    changes: &'a Mutex<Vec<Change>>,
    memory: Mutex<Memory>,
}

/// What passes know beyond what AWS shows.
#[derive(Default)]
pub(crate) struct Memory {
    sent: HashMap<String, Sent>,
    /// In this pass.
    awaited: Vec<String>,
    is_patient: bool,
    last_progress: Option<Instant>,
    /// What was last said of something that counts its own progress, and since when.
    last_count: Option<(String, Instant)>,
    /// Of two that are equally fit, the one that was begun with.
    pub(crate) vpc: Option<String>,
    /// The ids of the instances that were launched or started.
    pub(crate) booting: HashMap<NodeName, String>,
    /// For each node, how many of its instance types have been given up.
    pub(crate) types_tried: HashMap<NodeName, usize>,
    /// Nodes whose token an earlier run has used.
    pub(crate) token_taken: Vec<NodeName>,
    /// For elastic nodes: the address of each, and what keeps their tokens from those of all
    /// earlier launches. The address is what lets only one launch succeed.
    pub(crate) addresses: HashMap<NodeName, Ipv4Addr>,
    pub(crate) salt: Option<String>,
    pub(crate) failed: HashMap<NodeName, Finding>,
    /// The controller's instance type, while it gets another.
    pub(crate) old_type: Option<String>,
    /// Why it has that one again.
    pub(crate) not_resized: Option<Finding>,
    /// The export task that this run has begun for a link, by their ids.
    pub(crate) exports: HashMap<String, String>,
    /// The ids of what this run has warned about, and does not try again.
    pub(crate) given_up: HashSet<String>,
}

#[derive(Clone, Copy)]
enum Sent {
    Made(Instant),
    Doubtful(Instant, u8),
    Blocked(Instant),
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Work<'a> {
    pub(crate) fn dry(changes: &'a Mutex<Vec<Change>>) -> Self {
        Self { operator: None, changes, memory: Mutex::default() }
    }

    pub(crate) fn real(operator: &'a dyn Operator, changes: &'a Mutex<Vec<Change>>) -> Self {
        Self { operator: Some(operator), ..Self::dry(changes) }
    }

    pub(crate) fn is_dry(&self) -> bool {
        self.operator.is_none()
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        lock(&self.memory)
    }

    /// Asks for another pass. `what` is as in "the VPC".
    pub(crate) fn wait_for(&self, what: impl Into<String>) {
        self.memory().awaited.push(what.into());
    }

    /// As [`Self::wait_for`], for what is known to be under way and can take very long.
    pub(crate) fn wait_long_for(&self, what: &str) {
        self.wait_for(what);
        self.memory().is_patient = true;
    }

    /// As [`Self::wait_long_for`], but for as long as the count in `what` changes.
    pub(crate) fn wait_counting(&self, what: String) {
        self.wait_long_for(&what);
        let mut memory = self.memory();
        if memory.last_count.as_ref().is_none_or(|(last, _)| *last != what) {
            memory.last_count = Some((what, Instant::now()));
        }
    }

    /// What keeps this run's tokens from those of earlier runs.
    pub(crate) fn salt(&self) -> Result<String> {
        let new = ClusterId::random()?.to_string();
        Ok(self.memory().salt.get_or_insert(new).clone())
    }

    /// Goes on without a change to `id`.
    pub(crate) fn give_up(&self, id: &str, warning: Finding) {
        self.memory().given_up.insert(id.to_owned());
        if let Some(operator) = self.operator {
            operator.tell(Event::Found(warning));
        }
    }

    pub(crate) fn has_given_up(&self, id: &str) -> bool {
        self.memory().given_up.contains(id)
    }

    fn tell(&self, activity: String) {
        self.operator
            .inspect(|operator| operator.tell(Event::Working { host: LABEL.into(), activity }));
    }

    fn record(&self, change: Change) {
        let mut changes = lock(self.changes);
        if !changes.contains(&change) {
            changes.push(change);
        }
    }

    /// `needs` is `None` until all that the change depends on is there. Two changes are the same
    /// if their `needs` are too.
    pub(crate) async fn change<D: Debug, F: Future<Output = Result<()>>>(
        &self,
        change: Change,
        needs: Option<D>,
        make: impl FnOnce(D) -> F,
    ) -> Result<()> {
        if self.is_dry() {
            self.record(change);
            return Ok(());
        }
        let subject = format!("{} of {}", change.resource, change.target);
        let Some(needs) = needs else {
            self.wait_for(String::new());
            return Ok(());
        };
        self.wait_for(&subject);
        let key = format!("{change:?} {needs:?}");
        let earlier = self.memory().sent.get(&key).copied();
        match earlier {
            Some(Sent::Made(at)) if at.elapsed() > PATIENCE => {
                let message = format!(
                    "AWS accepted a change to the {subject}, but does not show the change yet"
                );
                return Err(Finding::error(Code::CloudFailed, message)
                    .remedy("try again later")
                    .into());
            }
            Some(Sent::Made(_)) => return Ok(()),
            Some(Sent::Doubtful(at, _)) if at.elapsed() < DOUBT => return Ok(()),
            Some(_) => {}
            None => self.tell(change.action.activity(&subject)),
        }
        let sent = match Box::pin(make(needs)).await {
            Ok(()) => Sent::Made(Instant::now()),
            Err(Error::Aws(refusal)) => {
                judge(&refusal, change.action, earlier).ok_or(Error::Aws(refusal))?
            }
            Err(other) => return Err(other),
        };
        self.memory().sent.insert(key, sent);
        if !matches!(sent, Sent::Blocked(_)) {
            self.memory().last_progress = Some(Instant::now());
            self.record(change);
        }
        Ok(())
    }

    /// Repeats `pass` until it asks for nothing more. Each gets what the one before has returned.
    pub(crate) async fn repeat<T, F: Future<Output = Result<T>>>(
        &self,
        pass: impl Fn(Option<T>) -> F,
    ) -> Result<T> {
        let mut seen = pass(None).await?;
        while !self.is_settled().await? {
            seen = pass(Some(seen)).await?;
        }
        Ok(seen)
    }

    /// Ends a pass. Unless it was the last, this pauses: the longer, the less is happening.
    async fn is_settled(&self) -> Result<bool> {
        let (awaited, idle) = {
            let mut memory = self.memory();
            (
                std::mem::take(&mut memory.awaited),
                memory.last_progress.get_or_insert_with(Instant::now).elapsed(),
            )
        };
        if awaited.is_empty() || self.is_dry() {
            return Ok(true);
        }
        let what = awaited.iter().find(|what| !what.is_empty()).map_or("answer", String::as_str);
        let counted = self.memory().last_count.as_ref().map_or(idle, |(_, at)| at.elapsed());
        if idle.min(counted) > STANDSTILL * if self.memory().is_patient { 4 } else { 1 } {
            let finding =
                Finding::error(Code::CloudFailed, format!("gave up waiting for the {what}"));
            return Err(finding
                .remedy("look at it in the AWS console, then run the command again")
                .into());
        }
        if idle > LONGEST_PAUSE {
            self.tell(format!("waiting for the {what}"));
        }
        tokio::time::sleep((idle / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        Ok(false)
    }

    /// Ends the progress line, if there is one.
    pub(crate) fn finish<T>(&self, result: Result<T>) -> cluster_core::model::finding::Result<T> {
        if let Some(operator) = self.operator.filter(|_| !self.memory().sent.is_empty()) {
            operator.tell(Event::Finished { host: LABEL.into(), succeeded: result.is_ok() });
        }
        Ok(result?)
    }
}

/// `None` if the refusal stands.
fn judge(refusal: &Refusal, action: Action, earlier: Option<Sent>) -> Option<Sent> {
    // What is gone has no tags, so a policy that goes by them denies the call. A look will tell.
    let may_be_gone = refusal.is_not_found() || (refusal.is_denied() && earlier.is_none());
    let is_gone = matches!(action, Action::Remove | Action::Detach) && may_be_gone;
    let may_be_made = refusal.is_unclear() && refusal.call.duplicates();
    if is_gone || may_be_made || refusal.is_already_there() {
        let doubts = if let Some(Sent::Doubtful(_, count)) = earlier { count + 1 } else { 1 };
        return (doubts <= DOUBTS_ALLOWED).then(|| Sent::Doubtful(Instant::now(), doubts));
    }
    let since = if let Some(Sent::Blocked(since)) = earlier { since } else { Instant::now() };
    (refusal.is_early() && since.elapsed() < PATIENCE).then_some(Sent::Blocked(since))
}

/// Runs all to their end, so that no reply is lost to another's failure.
pub(crate) async fn all<F: Future<Output = Result<()>>>(
    steps: impl IntoIterator<Item = F>,
) -> Result<()> {
    futures::future::join_all(steps).await.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::tests::refusal;

    #[test]
    fn a_denied_removal_stands_only_after_another_look() {
        let denied = refusal("UnauthorizedOperation", false);
        let first = judge(&denied, Action::Remove, None);
        assert!(matches!(first, Some(Sent::Doubtful(..))));
        assert!(judge(&denied, Action::Remove, first).is_none());
        assert!(judge(&denied, Action::Create, None).is_none());
    }

    #[test]
    fn a_change_that_meets_another_is_sent_again() {
        for code in ["OperationAbortedException", "ConcurrentModification"] {
            let sent = judge(&refusal(code, false), Action::Update, None);
            assert!(matches!(sent, Some(Sent::Blocked(_))), "{code}");
        }
    }
}
