//! What `status`, `doctor`, `stop` and `down` do about the month's spending.

use super::Session;
use crate::{
    host::{
        remote::{Answer, Remote},
        script::{self, Script},
    },
    model::finding::{Finding, Level},
    sites::provider::{Cloud, Inventory, Milestone},
    spec::Budget,
    spending::summary::{Spending, Summary},
    store::spending::Books,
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
pub(crate) async fn note_switching_off(keeper: &Remote, cloud: Option<&dyn Cloud>, command: &str) {
    let Ok(Books { ledger: Ok(Some(ledger)), .. }) = Books::fetch(keeper).await else { return };
    let script = Script::new(script::SPENDING).call("note_switching_off", [command]);
    let _ = keeper.query("telling the ledger", script).await;
    if let Some(cloud) = cloud.filter(|_| ledger.now > 0) {
        let _ = cloud.note(Milestone::Spent(ledger.month(), ledger.spent(ledger.month()))).await;
    }
}
