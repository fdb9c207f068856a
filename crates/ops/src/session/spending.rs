//! What `status`, `doctor`, `stop` and `down` do about the month's spending.

use cluster_core::{model::money::Month, sites::billing::Billing, spec::Budget};

use super::Session;
use crate::{
    prelude::*,
    spending::summary::{Spending, Summary},
    store::{spending::StoredSpending, spent_copy},
};

/// Reads what `show_spending_summary` and `show_time` have printed. `level` is that of a meter that does not work.
pub(crate) fn read_summary(
    answer: &Answer,
    budget: Option<Budget>,
    level: Level,
) -> (Option<Spending>, Option<Finding>) {
    let summary =
        answer.section("spending").and_then(|it| serde_json::from_str::<Summary>(it).ok());
    // With a budget, no summary means a meter that has not run since the boot.
    let Some(summary) = summary.or(budget.map(|_| Summary::default())) else { return (None, None) };
    let now = answer.text("now").parse().unwrap_or(0);
    (summary.spending(budget, now), summary.finding(budget, now, level))
}

/// The gateway, if there is one that is on and answers.
pub(crate) async fn gateway_if_reachable(
    session: &Session<'_>,
    inventory: &Inventory,
) -> Option<Remote> {
    session.connect(inventory.gateway.as_ref().filter(|it| !it.is_off())?).await.ok()
}

/// Tells the ledger that the machines are about to go off. The cloud keeps the month's sum, for an `up` that finds no controller.
///
/// Nothing here may keep a bill going, so failures are passed over. The ledger then counts the time as running.
pub(crate) async fn note_switching_off(
    keeper: &Remote,
    cloud: Option<&dyn Billing>,
    command: &str,
) {
    let Ok(StoredSpending { ledger: Ok(Some(ledger)), .. }) = StoredSpending::fetch(keeper).await
    else {
        return;
    };
    let script = Script::of(calls::spending::note_switching_off(command));
    let _ = keeper.query("telling the ledger", script).await;
    if let Some(cloud) = cloud.filter(|_| ledger.now > 0) {
        let _ = cloud.note_spent(ledger.month(), ledger.spent(ledger.month())).await;
    }
}

/// What this month has cost: by the ledger on `keeper`, or else when the cluster was last switched off.
pub(crate) async fn month_so_far(
    keeper: Option<&Remote>,
    cloud: Option<&dyn Billing>,
    spec: &Spec,
) -> Option<Money> {
    if let Some(keeper) = keeper
        && let Ok(StoredSpending { ledger: Ok(Some(ledger)), .. }) =
            StoredSpending::fetch(keeper).await
        && ledger.now > 0
    {
        return Some(ledger.spent(ledger.month()));
    }
    let (month, amount) = cloud?.charges(spec).await.ok()?.spent_when_off?;
    Some(if month == Month::now() { amount } else { Money::ZERO })
}

/// Before a ledger goes, leaves the month's sum on the lab's controller, if there is one. Returns what to say of a
/// budget's sum.
pub(crate) async fn keep_sum_in_lab(
    lab: Option<&Remote>,
    spec: &Spec,
    spent: Option<Money>,
) -> Option<Finding> {
    let mut kept = None;
    if let Some((lab, spent)) = lab.zip(spent).filter(|(_, spent)| *spent > Money::ZERO) {
        kept = spent_copy::raise(lab, &spec.name, spent).await.ok().map(|it| (it, &lab.label));
    }
    let lost = |message: String, amount: &str| {
        let remedy = format!(
            "if you make the cluster again in {}, run `cluster up --assume-spent {amount}`",
            Month::now()
        );
        Finding::warning(Code::CostIncomplete, message).remedy(remedy)
    };
    spec.budget?;
    Some(match (kept, spent) {
        (Some((spent, label)), _) => {
            let message = format!(
                "this month's spending, {spent}, is kept in /var/lib/cluster/spent.json, for the budget of a new cluster named `{}`",
                spec.name
            );
            Finding::info(Code::Kept, message).on(label)
        }
        (None, Some(Money::ZERO)) => return None,
        (None, Some(spent)) => {
            // Up to the next cent.
            let spent = (spent + Money::from_micros(4999)).to_string();
            let message =
                format!("this month has cost {spent}, and nothing is left to remember that");
            lost(message, spent.trim_start_matches('$'))
        }
        (None, None) => lost(
            "the ledger could not be read, so look up this month's cost in AWS's billing console"
                .into(),
            "DOLLARS",
        ),
    })
}

/// How to delete a kept ledger with no config.
pub(crate) fn remedy_for_ledger(region: &str) -> String {
    format!(
        "`cluster list --region {region}` shows the volume's id, and `aws ec2 delete-volume --region {region} --volume-id ID` deletes it"
    )
}
