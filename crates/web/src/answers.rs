//! The last answer to each question that some tab asks. How often the cluster is asked does not depend on the tabs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::http::StatusCode;
use cluster_core::model::finding::{Code, Finding};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep, timeout},
};

use crate::{questions::Question, reply::Reply};

const MOST_QUESTIONS: usize = 64;
/// A question that no tab has asked for this long is dropped.
const UNASKED: Duration = Duration::from_secs(10);
/// How long a request waits for a question's first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(20);
/// An answer that takes this much longer than the last one did is reported as missing.
const LATE: Duration = Duration::from_secs(8);
const AFTER_A_FAILURE: Duration = Duration::from_secs(3);
/// No question keeps the controller busy for more than a fifth of the time.
const REST_FACTOR: u32 = 4;

pub(crate) struct Answers {
    entries: Mutex<HashMap<Question, (Arc<Entry>, Instant)>>,
    new_questions: mpsc::UnboundedSender<(Question, Arc<Entry>)>,
}

pub(crate) type NewQuestions = mpsc::UnboundedReceiver<(Question, Arc<Entry>)>;

#[derive(Default)]
pub(crate) struct Entry {
    latest: watch::Sender<Option<Answer>>,
    ask_again: Notify,
}

#[derive(Clone)]
pub(crate) struct Answer {
    pub(crate) reply: Reply,
    pub(crate) given_at: Instant,
    /// By when the next one should have come.
    next_due: Instant,
}

impl Answer {
    fn refusal(status: StatusCode, finding: Finding) -> Self {
        Self {
            reply: Reply::refusal(status, finding),
            given_at: Instant::now(),
            next_due: Instant::now(),
        }
    }
}

impl Answers {
    pub(crate) fn new() -> (Self, NewQuestions) {
        let (new_questions, receiver) = mpsc::unbounded_channel();
        (Self { entries: Mutex::default(), new_questions }, receiver)
    }

    /// Each with the time at which a tab last asked it.
    fn entries(&self) -> MutexGuard<'_, HashMap<Question, (Arc<Entry>, Instant)>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if there are too many questions already.
    fn entry(&self, question: Question) -> Option<Arc<Entry>> {
        let mut entries = self.entries();
        if entries.len() >= MOST_QUESTIONS && !entries.contains_key(&question) {
            return None;
        }
        let (entry, asked_at) = entries.entry(question).or_insert_with_key(|question| {
            let entry = Arc::<Entry>::default();
            // The receiver ends only with the server.
            let _ = self.new_questions.send((question.clone(), entry.clone()));
            (entry, Instant::now())
        });
        *asked_at = Instant::now();
        Some(entry.clone())
    }

    pub(crate) async fn get(&self, question: Question) -> Answer {
        let Some(entry) = self.entry(question) else {
            let finding = Finding::error(Code::Usage, "too many different views are open");
            return Answer::refusal(
                StatusCode::TOO_MANY_REQUESTS,
                finding.remedy("close some browser tabs"),
            );
        };
        let mut latest = entry.latest.subscribe();
        let answer = timeout(FIRST_ANSWER, latest.wait_for(Option::is_some)).await;
        let answer = answer.ok().and_then(|it| it.ok()?.clone());
        // A failure says more than that the next try is slow.
        answer
            .filter(|it| !it.reply.status.is_success() || Instant::now() < it.next_due)
            .unwrap_or_else(|| {
                let finding =
                    Finding::error(Code::HostUnreachable, "the cluster has not answered yet");
                Answer::refusal(StatusCode::GATEWAY_TIMEOUT, finding)
            })
    }

    /// Has the questions that `fits` asked again now. Until then, requests for them wait.
    pub(crate) fn renew(&self, fits: impl Fn(&Question) -> bool) {
        for (_, (entry, _)) in self.entries().iter().filter(|(question, _)| fits(question)) {
            entry.latest.send_replace(None);
            entry.ask_again.notify_one();
        }
    }

    /// Answers each question again and again, for as long as it is asked.
    pub(crate) async fn keep_fresh(
        &self,
        mut new_questions: NewQuestions,
        ask: impl AsyncFn(&Question) -> Reply,
    ) {
        let mut loops = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some((question, entry)) = new_questions.recv() => loops.push(self.repeat(question, entry, &ask)),
                Some(()) = loops.next() => {}
                else => return,
            }
        }
    }

    async fn repeat(
        &self,
        question: Question,
        entry: Arc<Entry>,
        ask: &impl AsyncFn(&Question) -> Reply,
    ) {
        loop {
            let began = Instant::now();
            let reply = ask(&question).await;
            let (given_at, took) = (Instant::now(), began.elapsed());
            let rest = match reply.status.is_server_error() {
                true => AFTER_A_FAILURE.max(question.interval() / 20),
                false => question.interval().max(took * REST_FACTOR),
            };
            let next_due = given_at + rest + took * 2 + LATE;
            entry.latest.send_replace(Some(Answer { reply, given_at, next_due }));
            tokio::select! {
                () = sleep(rest) => {}
                () = entry.ask_again.notified() => continue,
            }
            let mut entries = self.entries();
            let is_awaited = entry.latest.receiver_count() > 0 || entry.latest.borrow().is_none();
            let is_unasked = |(_, asked_at): &(_, Instant)| asked_at.elapsed() > UNASKED;
            if !is_awaited && entries.get(&question).is_some_and(is_unasked) {
                entries.remove(&question);
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Runs `tabs` against a cluster whose nth answer takes `seconds(n)`. Returns how often it was asked.
    async fn count_questions(seconds: fn(u64) -> u64, tabs: impl AsyncFnOnce(&Answers)) -> u64 {
        let ((answers, new_questions), count) = (Answers::new(), Cell::new(0));
        let ask = async |_: &Question| {
            count.set(count.get() + 1);
            sleep(Duration::from_secs(seconds(count.get()))).await;
            Reply::of(Ok(count.get()))
        };
        tokio::select! {
            () = answers.keep_fresh(new_questions, ask) => unreachable!(),
            () = tabs(&answers) => count.get(),
        }
    }

    async fn watch_for_a_minute(answers: &Answers, tabs: u64) {
        let tab = async |number| {
            sleep(Duration::from_millis(number * 170)).await;
            loop {
                assert!(answers.get(Question::Status).await.reply.status.is_success());
                sleep(Duration::from_secs(2)).await;
            }
        };
        let _ =
            timeout(Duration::from_secs(59), futures::future::join_all((0..tabs).map(tab))).await;
    }

    #[tokio::test(start_paused = true)]
    async fn ten_tabs_cost_what_one_does_and_a_slow_cluster_is_asked_less() {
        for tabs in [1, 10] {
            assert_eq!(
                count_questions(|_| 0, async |it| watch_for_a_minute(it, tabs).await).await,
                20
            );
            assert_eq!(
                count_questions(|_| 2, async |it| watch_for_a_minute(it, tabs).await).await,
                6
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn questions_are_bounded_and_dropped_when_nobody_asks() {
        let job = |number: usize| Question::Job((number + 1).to_string().parse().unwrap());
        count_questions(
            |_| 0,
            async |answers| {
                for number in 0..MOST_QUESTIONS {
                    answers.get(job(number)).await;
                }
                assert_eq!(answers.get(job(999)).await.reply.status, StatusCode::TOO_MANY_REQUESTS);
                sleep(UNASKED * 2).await;
                assert!(answers.entries().is_empty());
            },
        )
        .await;
    }

    #[tokio::test(start_paused = true)]
    async fn an_old_answer_does_not_pass_for_a_fresh_one() {
        count_questions(
            |count| if count == 2 { 60 } else { 0 },
            async |answers| {
                let first = answers.get(Question::Status).await.reply;
                sleep(Duration::from_secs(12)).await;
                assert_eq!(
                    answers.get(Question::Status).await.reply.status,
                    StatusCode::GATEWAY_TIMEOUT
                );
                sleep(Duration::from_secs(52)).await;
                let second = answers.get(Question::Status).await.reply;
                answers.renew(|_| true);
                let third = answers.get(Question::Status).await.reply;
                assert!(
                    second.status.is_success()
                        && first.etag != second.etag
                        && second.etag != third.etag
                );
            },
        )
        .await;
    }
}
