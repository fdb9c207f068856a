//! Costs as text: the forecast of `plan` and `up`, the statement of `cost`, and the line of `status`.

use cluster_core::model::money::Money;
use cluster_ops::{
    session::report::Report,
    spending::{
        forecast::{Forecast, GroupCost},
        statement::{CostGroup, CostKind, CostRow, Statement},
        summary::Spending,
    },
};

use super::{
    printable,
    tables::{columns, count},
};

const UNKNOWN: &str = "unknown";

fn hourly(amount: Option<Money>) -> String {
    format!("{:>9}", amount.map_or(UNKNOWN.into(), Money::precise))
}

fn monthly(amount: Option<Money>) -> String {
    format!("{:>9}", amount.map_or(UNKNOWN.into(), |it| it.to_string()))
}

fn caveat(prices_date: Option<&String>, has_budget: bool) -> String {
    let prices =
        prices_date.map_or("your own prices".into(), |it| format!("the list prices of {it}"));
    let more = match has_budget {
        true => "",
        false => {
            " Without a budget, it also leaves out logs, CPU credits, and all traffic except that to a lab."
        }
    };
    format!(
        "This is an estimate at {prices}. It leaves out tax, discounts, and what the cluster only borrows.{more}\n"
    )
}

/// Ends with a blank line. It is empty if the report has no cost, or no price at all.
pub(super) fn forecast_of<T>(report: &Report<T>) -> String {
    let priced =
        report.forecast.iter().filter(|it| it.items.iter().any(|it| it.per_hour.is_some()));
    priced.map(|it| forecast(it) + "\n").collect()
}

fn forecast(cost: &Forecast) -> String {
    let items = cost
        .items
        .iter()
        .map(|it| [printable(&it.name), hourly(it.per_hour), monthly(it.per_month)]);
    let total = ["(all)".into(), hourly(cost.per_hour), monthly(cost.per_month)];
    let mut text = columns(["ALWAYS BILLED", "  AN HOUR", "  A MONTH"], items.chain([total]));
    if !cost.groups.is_empty() {
        let hours = if cost.left.is_some() { "NODE-HOURS LEFT" } else { "" };
        text += "\n";
        text += &columns(
            ["BILLED WHILE JOBS RUN", "A NODE-HOUR", "AN HOUR AT MAX", hours],
            cost.groups.iter().map(group),
        );
    }
    text += "\n";
    text += &match cost.added_per_month {
        Some(added) if added > Money::ZERO => {
            format!("This change adds {added} a month to what is always billed.\n")
        }
        Some(added) if added < Money::ZERO => {
            format!("This change saves {} a month.\n", Money::ZERO - added)
        }
        _ => String::new(),
    };
    if let Some(price) = cost.traffic_per_gib {
        text += &format!("Each GiB that cloud nodes send to the lab costs {}.\n", price.precise());
    }
    if let Some((budget, left)) = cost.budget.zip(cost.left) {
        text +=
            &format!("The budget of {budget} leaves {left} for jobs in the rest of this month.\n");
    }
    text + &caveat(cost.prices_date.as_ref(), cost.budget.is_some())
}

fn group(group: &GroupCost) -> [String; 4] {
    let spot = if group.spot { "; spot usually costs less" } else { "" };
    [
        format!("{} (up to {}{spot})", group.name, count(group.nodes, "node")),
        hourly(group.per_node_hour),
        hourly(group.per_hour_at_max),
        group.node_hours_left.map(|it| it.to_string()).unwrap_or_default(),
    ]
}

fn label(row: &CostRow) -> String {
    match row.kind {
        CostKind::Jobs => printable(&row.name),
        CostKind::Unused => "(unused parts of busy nodes)".into(),
        CostKind::Idle => "(idle nodes)".into(),
        CostKind::Boot => "(boots and images)".into(),
        CostKind::Traffic => "(network traffic)".into(),
        CostKind::Standing => "(standing: always billed)".into(),
        _ => format!("({})", row.name),
    }
}

pub(super) fn statement(cost: &Statement) -> String {
    let amounts = Money::in_cents(&Vec::from_iter(cost.rows.iter().map(|it| it.usd)));
    let row = |(row, usd): (&CostRow, Money)| {
        [label(row), monthly(Some(usd)), printable(row.user.as_deref().unwrap_or_default())]
    };
    let total = ["(all)".into(), monthly(Some(cost.total)), String::new()];
    let owner = if cost.by == CostGroup::Job { "USER" } else { "" };
    let table = columns(
        [&cost.by.word().to_uppercase(), "     COST", owner],
        cost.rows.iter().zip(amounts).map(row).chain([total]),
    );
    let budget = cost.budget.map(|it| format!(", with a budget of {it}")).unwrap_or_default();
    let guess = (cost.estimated > Money::ZERO).then(|| {
        format!(
            "{} of the total is a guess, for time when spending was not being counted. That time may have cost less.\n",
            cost.estimated
        )
    });
    format!(
        "{}, by UTC{budget}:\n{table}\n{}{}",
        cost.month,
        guess.unwrap_or_default(),
        caveat(cost.prices_date.as_ref(), cost.budget.is_some())
    )
}

pub(super) fn spending(it: &Spending) -> String {
    let budget = it
        .budget
        .zip(it.left)
        .map(|(budget, left)| format!(" of {budget}; {left} is left for jobs"));
    format!("Spent in {}: about {}{}.\n", it.month, it.spent, budget.unwrap_or_default())
}
