//! `cost`.

use cluster_core::model::money::{Month, date_of};
use serde::Serialize;

use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        context::Context,
        installed::{Installed, require_running},
        prices::tariff_for,
        report::Report,
    },
    spending::{
        ledger::{Ledger, Line},
        statement::{CostGroup, Statement},
        tariff::Tariff,
    },
    store::spending::{StoredSpending, restored, unusable},
};

/// The meter looks every 15 s.
const STALE_AFTER: u64 = 5 * 60;

#[derive(Clone, Debug, Default)]
pub struct CostQuery {
    /// The month, by UTC. `None` for the present one.
    pub month: Option<Month>,
    pub by: CostGroup,
}

#[derive(Debug, Serialize)]
pub struct Cost {
    pub cost: Statement,
}

pub async fn cost(context: &Context<'_>, spec: &Spec, query: &CostQuery) -> Report<Option<Cost>> {
    Session::run(context, spec, async |session| {
        if !session.sites.has_cloud() {
            let finding = Finding::error(Code::Usage, "only cloud machines have a price");
            return Err(finding
                .remedy("`cluster usage` shows the hours that jobs have used")
                .into());
        }
        let Installed { controller, record, .. } = Installed::open(session).await?;
        let spec = record.spec();
        let controller = match spec.is_hybrid() {
            true => connect_to_gateway(session).await?,
            false => controller,
        };
        let books = StoredSpending::fetch(&controller).await?;
        let (ledger, lines, tariff) = match books.ledger? {
            Some(ledger)
                if ledger.now > 0
                    && (spec.is_metered() || query.month.is_some_and(|it| it < Month::now())) =>
            {
                let month = query.month.unwrap_or(ledger.month());
                let (books, lines) = StoredSpending::fetch_with_month(&controller, month).await?;
                session.found(doubts(&books, &ledger, &spec));
                let ledger = books.ledger?.unwrap_or(ledger);
                (ledger, lines?, books.tariff.unwrap_or_default())
            }
            None if spec.budget.is_some() => return Err(unusable("is missing").into()),
            _ => count_now(session, &spec).await?,
        };
        let statement = statement(session, &ledger, &lines, query)?;
        Ok(Some(Cost {
            cost: Statement {
                budget: spec
                    .budget
                    .filter(|_| statement.month == ledger.month())
                    .map(|it| it.monthly),
                prices_date: tariff.oldest_price().map(|it| date_of(it).to_string()),
                ..statement
            },
        }))
    })
    .await
}

async fn connect_to_gateway(session: &Session<'_>) -> Result<Remote> {
    let inventory = session.sites.find(session.spec).await?;
    let gateway = inventory.gateway.ok_or_else(|| {
        let finding = Finding::error(Code::CloudLeftOut, "the ledger of costs is on the gateway, which can't be found now");
        finding.remedy("use the hybrid config and the cloud's credentials; `cluster status` shows the month's total without them")
    })?;
    require_running(&gateway)?;
    session.connect(&gateway).await
}

fn doubts(books: &StoredSpending, ledger: &Ledger, spec: &Spec) -> Vec<Finding> {
    let stale = (spec.is_metered() && books.now > ledger.now + STALE_AFTER).then(|| {
        let message = format!(
            "the meter last counted the costs {} minutes ago",
            (books.now - ledger.now) / 60
        );
        Finding::warning(Code::MeterFailed, message).remedy("`cluster status` says why")
    });
    let incomplete = books.is_restored.then(|| Finding { level: Level::Warning, ..restored() });
    stale.into_iter().chain(incomplete).collect()
}

/// For a cluster with no ledger, all that can be told is what its machines have cost since they were last turned on.
async fn count_now(session: &mut Session<'_>, spec: &Spec) -> OrStop<(Ledger, Vec<Line>, Tariff)> {
    let cloud = session.sites.billing()?;
    let (charges, bill) = tokio::try_join!(cloud.charges(spec), cloud.bill())?;
    let (tariff, finding) = tariff_for(session, spec, &charges, None).await;
    let mut ledger = Ledger::default();
    ledger.count(&tariff, &bill, None);
    let note = Finding::info(
        Code::CostIncomplete,
        "this cluster has no ledger of costs yet, so only the time since the cluster last started is counted",
    );
    let remedy = match spec.is_metered() {
        true => "run `cluster up`, which starts a ledger",
        false => "a cluster with a `budget` or an elastic group keeps a ledger",
    };
    session.found(finding.into_iter().chain([note.remedy(remedy)]));
    let lines = ledger.unsaved.drain(..).map(|(_, line)| line).collect();
    Ok((ledger, lines, tariff))
}

fn statement(
    session: &mut Session<'_>,
    ledger: &Ledger,
    lines: &[Line],
    query: &CostQuery,
) -> Result<Statement> {
    let month = query.month.unwrap_or(ledger.month());
    let Some(totals) = ledger.months.get(&month) else {
        let first = ledger.months.keys().next().copied().unwrap_or(ledger.month());
        let finding = Finding::error(Code::Usage, format!("the ledger has nothing for {month}"));
        return Err(finding.remedy(format!("choose a month from {first} to {}", ledger.month())));
    };
    if !totals.unpriced.is_empty() {
        let message = format!(
            "for some of the time, the price of {} was not known, and is left out",
            join(&totals.unpriced, ", ")
        );
        session.found([Finding::warning(Code::CostIncomplete, message)
            .remedy("`cluster plan` says how to give a price")]);
    }
    Ok(Statement::new(ledger, lines, month, query.by))
}
