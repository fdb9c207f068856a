//! The month's spending against the budget, as the meter leaves it for `status` and for alerts.

use cluster_core::{model::money::Month, spec::Budget};
use serde::{Deserialize, Serialize};

use super::{
    budget::{FreeMoney, PricedBudget},
    ledger::Ledger,
};
use crate::prelude::*;

/// In memory, since a full disk is a thing to tell of. Everyone can read it.
pub(crate) const SUMMARY: &str = "/run/cluster-spending.json";
/// For the alert to admins: a line by which it is sent only once, the subject, and the text.
pub(crate) const ALERT: &str = "/run/cluster-spending-alert";
/// The meter looks every 15 s, and a look can be held up.
const STALE_AFTER: u64 = 5 * 60;

/// What the meter last found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
    /// When the meter last worked, by the controller's clock. Until it has, when it first tried.
    pub(crate) counted_at: u64,
    month: Option<Month>,
    spent: Money,
    /// For elastic nodes, once the standing cost is paid to the month's end.
    left: Option<Money>,
    is_low: bool,
    /// The jobs that wait for money.
    pub(crate) waiting: usize,
    /// Nodes have been drained or ended for lack of money.
    pub(crate) is_at_limit: bool,
    /// Why the meter's last try failed, and what to do.
    pub(crate) failure: Option<(String, Option<String>)>,
    /// That failure is the link's, and the gateway goes on counting.
    pub(crate) is_cut_off: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Spending {
    pub month: Month,
    #[serde(serialize_with = "Money::in_report")]
    pub spent: Money,
    #[serde(serialize_with = "Money::in_report")]
    pub budget: Option<Money>,
    /// What the budget leaves for elastic nodes, once the standing cost is paid to the month's end.
    #[serde(serialize_with = "Money::in_report")]
    pub left: Option<Money>,
    pub jobs_waiting: usize,
    /// Whether the meter works, so that these figures are new.
    pub is_counting: bool,
}

impl Summary {
    pub(crate) fn new(ledger: &Ledger, terms: Option<PricedBudget>, counted_at: u64) -> Self {
        let (month, spent) = (ledger.month(), ledger.spent(ledger.month()));
        let left = terms.map(|it| ledger.room_for_jobs(it).this_month());
        let is_low = terms.zip(left).is_some_and(|(PricedBudget { budget, tariff, .. }, left)| {
            // Where the standing cost is half of the budget, jobs run out of money long before 80% is spent.
            let standing = ledger.months.get(&month).map(|it| it.standing).unwrap_or_default();
            let for_jobs =
                FreeMoney::new(budget.monthly, ledger.now, tariff.standing.total(), |_| standing)
                    .this_month();
            let warn_at = u64::from(budget.warn_at);
            spent >= budget.monthly.scaled(warn_at, 100)
                || left <= for_jobs.scaled(100 - warn_at, 100)
        });
        Self { counted_at, month: Some(month), spent, left, is_low, ..Self::default() }
    }

    /// For a meter that has not worked since `now`.
    pub(crate) fn uncounted(now: u64) -> Self {
        Self { counted_at: now, ..Self::default() }
    }

    fn is_stale(&self, now: u64) -> bool {
        now > self.counted_at.saturating_add(STALE_AFTER)
    }

    pub(crate) fn spending(&self, budget: Option<Budget>, now: u64) -> Option<Spending> {
        Some(Spending {
            month: self.month?,
            spent: self.spent,
            budget: budget.map(|it| it.monthly),
            left: self.left.map(|it| it.max(Money::ZERO)),
            jobs_waiting: self.waiting,
            is_counting: self.failure.is_none() && !self.is_stale(now),
        })
    }

    /// What admins should know. `level` is that of a meter that does not work under a budget.
    pub(crate) fn finding(
        &self,
        budget: Option<Budget>,
        now: u64,
        level: Level,
    ) -> Option<Finding> {
        if let Some((why, remedy)) = self.failure.clone().filter(|_| self.is_cut_off) {
            let message = format!(
                "{why}, so no cloud node is launched, and running cloud nodes end after their `orphan_timeout`"
            );
            return Some(Finding { remedy, ..Finding::new(level, Code::LinkDown, message) });
        }
        let stopped = || ("the cost meter is not running".to_owned(), None);
        if let Some((why, remedy)) = self.failure.clone().or(self.is_stale(now).then(stopped)) {
            let (level, effect) = match budget {
                Some(_) => (
                    level,
                    ", so no node is launched, and running nodes power off when their leases end",
                ),
                None => (Level::Info, ""),
            };
            let finding = Finding::new(
                level,
                Code::MeterFailed,
                format!("spending is not being counted{effect}: {why}"),
            );
            let usual = "see `cluster logs controller --service steward`; `cluster up` starts the meter again";
            return Some(finding.remedy(remedy.unwrap_or_else(|| usual.into())));
        }
        let (Budget { monthly, .. }, month, left) =
            (budget?, self.month?, self.left?.max(Money::ZERO));
        let effect = match (self.is_at_limit, self.waiting) {
            (true, _) => "; nodes take no new jobs, since the running jobs could use that up within their time limits".into(),
            (false, 0) if !self.is_low => return None,
            (false, 0) => String::new(),
            (false, 1) => "; 1 job waits for money".into(),
            (false, count) => format!("; {count} jobs wait for money"),
        };
        let message = format!(
            "{month} has cost {} of its {monthly} budget, and {left} is left for jobs{effect}",
            self.spent
        );
        let first = match (self.is_at_limit, self.waiting) {
            (true, _) => {
                "`squeue -t running -O jobid,username,timeleft` shows those jobs, and `scontrol update JobId=ID TimeLimit=MINUTES` shortens one"
            }
            (false, 0) => "`cluster cost` shows where the money went",
            (false, _) => {
                "`cluster cost` shows where the money went, and a job with a shorter `--time` may fit"
            }
        };
        let remedy = format!("{first}; to spend more, raise `budget.monthly` and run `cluster up`");
        Some(Finding::warning(Code::BudgetLow, message).remedy(remedy))
    }

    /// The content of [`ALERT`]. A meter that fails for a moment is not worth an alert.
    pub(crate) fn alert(&self, budget: Option<Budget>, now: u64) -> Option<String> {
        let Finding { message, remedy, .. } = self.finding(Some(budget?), now, Level::Warning)?;
        let (month, monthly) = (self.month.map(String::from).unwrap_or_default(), budget?.monthly);
        let (occasion, subject) = match (&self.failure, self.is_at_limit || self.waiting > 0) {
            (Some(_), _) if now < self.counted_at + 60 => return None,
            (Some(_), _) if self.is_cut_off => {
                (format!("link {}", now / 86_400), "the link to the cloud is down")
            }
            (Some(_), _) => (format!("failure {}", now / 86_400), "spending is not being counted"),
            (None, true) => (format!("limit {month} {monthly}"), "the budget holds jobs back"),
            (None, false) => (format!("low {month} {monthly}"), "most of the budget is spent"),
        };
        Some(format!(
            "{occasion}\n{subject}\n{message}.\n\nWhat to do: {}.\n",
            remedy.unwrap_or_default()
        ))
    }
}
