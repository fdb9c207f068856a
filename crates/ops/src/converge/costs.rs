//! What `up` and `plan` do about money: they show the cost, keep to the budget, and give the meter its prices.

use cluster_core::{
    model::money::{Month, Rate, seconds_since_1970},
    sites::{
        billing::{Charges, SpentElsewhere},
        provider::Proposal,
    },
    spec::{AtLimit, Budget},
};

use super::hosts::Hosts;
use crate::{
    prelude::*,
    session::{OrStop, Session, hosts::controller_of, prices::tariff_for, report::Report},
    spending::{
        budget::{FreeMoney, IMAGE_LIFE, PricedBudget},
        forecast::Forecast,
        ledger::Ledger,
        tariff::Tariff,
    },
    store::{
        record::Record,
        spending::{self, StoredSpending},
        spent_copy,
    },
};

/// The prices of a run's config, and what that config means for the budget.
#[derive(Clone)]
pub(crate) struct Costs {
    tariff: Tariff,
    /// `None` if the controller could not be asked.
    books: Option<StoredSpending>,
    /// What the month has cost under an earlier ledger.
    carried: Money,
    /// What `--assume-spent` says.
    assumed: Option<Money>,
    pub(super) losses: Vec<Loss>,
    /// The groups whose image the budget does not cover.
    pub(super) without_image: Vec<GroupName>,
}

/// Prices `proposal`, and stops if the budget does not cover it. `images` are the groups that are to get one.
pub(super) async fn price(
    session: &mut Session<'_>,
    spec: &Spec,
    proposal: &Proposal,
    images: Vec<GroupName>,
    assumed: Option<Money>,
) -> OrStop<Option<Costs>> {
    if assumed.is_some() && !spec.is_metered() {
        let message = "`--assume-spent` is for a cluster with a budget or an elastic group";
        session.report_or_stop([Finding::error(Code::Usage, message)])?;
    }
    session.report_or_stop(spec.missing_budget())?;
    let Some(charges) = proposal.charges.clone() else { return Ok(None) };
    let books = async {
        let host = proposal.inventory.ledger_host().filter(|_| spec.is_metered())?;
        StoredSpending::fetch(&session.connect(host).await.ok()?).await.ok()
    };
    let books = books.await;
    let (tariff, finding) =
        tariff_for(session, spec, &charges, books.as_ref().and_then(|it| it.tariff.as_ref())).await;
    let (mut ledger, carried) = match counted_ledger(books.as_ref()) {
        Some(ledger) => (ledger, Money::ZERO),
        None => {
            let carried = earlier_spending(session, spec, proposal, &charges).await;
            let mut ledger = Ledger::empty_at(seconds_since_1970());
            ledger.assume_spent(carried);
            (ledger, carried)
        }
    };
    assumed.iter().for_each(|amount| ledger.assume_spent(*amount));
    // Those that are always on are about to be the config's.
    ledger.standing_machines = Default::default();
    let terms = spec.budget.map(|budget| PricedBudget { budget, tariff: &tariff, spec });
    let left = terms
        .filter(|_| tariff.unpriced.is_empty())
        .map(|it| ledger.room_for_jobs(it).this_month());
    session.report.forecast = Some(Forecast::new(spec, &charges, &tariff, left));
    session.report_or_stop(finding.map(|it| it.about(spec, "budget")))?;

    let (mut losses, mut without_image) = (Vec::new(), Vec::new());
    if let Some(terms) = terms {
        let refusal = refusal(terms, &ledger, &charges, books.as_ref());
        session.report_or_stop(refusal.map(|it| it.about(spec, "budget.monthly")))?;
        without_image = dear_images(terms, ledger.room_for_launches(terms), images);
        session.found(without_image.iter().map(no_image));
        let has_jobs = !ledger.machines.is_empty() && terms.budget.at_limit == AtLimit::Stop;
        let message = format!(
            "leaves too little of the budget of {} for the running jobs, so they may be ended",
            terms.budget.monthly
        );
        losses.extend(
            (has_jobs && ledger.is_short(terms)).then(|| Loss::serious(LossKind::Jobs, message)),
        );
    }
    Ok(Some(Costs { tariff, books, carried, assumed, losses, without_image }))
}

/// The note that `up` gives before it makes anything that costs more.
pub(super) fn addition(report: &Report) -> Option<Finding> {
    let forecast = report.forecast.as_ref()?;
    let added = forecast.added_per_month.filter(|it| *it > Money::ZERO)?;
    let (hour, month) = (forecast.per_hour?.precise(), forecast.per_month?);
    let message = format!(
        "this adds {added} a month; the cluster then costs {hour} an hour, or {month} a month, with no job running"
    );
    Some(Finding::info(Code::CostAdded, message))
}

fn counted_ledger(books: Option<&StoredSpending>) -> Option<Ledger> {
    books?.ledger.clone().ok()?.filter(|it| it.now > 0)
}

/// This month's sum, from whatever has kept it. Each ledger began with the sum before it, so the highest counts.
async fn earlier_spending(
    session: &mut Session<'_>,
    spec: &Spec,
    proposal: &Proposal,
    charges: &Charges,
) -> Money {
    let here = charges.spent_when_off.filter(|(month, _)| *month == Month::now());
    let here = here.map_or(Money::ZERO, |(_, amount)| amount);
    let Some(cloud) = session.sites.billing().ok().filter(|_| spec.budget.is_some()) else {
        return here;
    };
    let SpentElsewhere { mut sums, failure } = match charges.spent_when_off {
        Some(_) => SpentElsewhere::default(),
        None => cloud.spent_elsewhere().await,
    };
    let in_lab = async {
        let host = controller_of(&proposal.inventory.hosts).ok().filter(|_| spec.is_hybrid())?;
        let spent = spent_copy::fetch(&session.connect(host).await.ok()?, &spec.name).await;
        Some((spent.ok()??, host.label()))
    };
    sums.extend(in_lab.await);
    session.found(failure);
    let Some((amount, place)) = sums.into_iter().max().filter(|it| it.0 > here) else {
        return here;
    };
    let message = format!(
        "the budget counts {amount} that `{}` has spent earlier this month, as noted in {place}",
        spec.name
    );
    session.found([Finding::info(Code::Kept, message)]);
    amount
}

fn refusal(
    terms: PricedBudget,
    ledger: &Ledger,
    charges: &Charges,
    books: Option<&StoredSpending>,
) -> Option<Finding> {
    let (Budget { monthly, .. }, standing) = (terms.budget, terms.tariff.standing.total());
    let remedy = "raise `budget.monthly`, or use fewer or smaller machines and disks that are always on; `cluster plan` shows what each part costs";
    let longest = standing.per_longest_month();
    if longest > monthly {
        let message = format!(
            "the parts that are always on cost {longest} in a month of 31 days, which is more than the budget of {monthly}"
        );
        return Some(Finding::error(Code::OverBudget, message).remedy(remedy));
    }
    // A change that adds nothing must be possible in any month, even one that is overspent.
    let paid_for = books.and_then(|it| it.tariff.as_ref()).map(|it| it.standing.total());
    let before =
        paid_for.into_iter().chain(terms.tariff.sum(&charges.present)).map(Rate::per_month).max();
    let is_dearer = before.is_none_or(|it| standing.per_month() > it);
    let room = ledger.room_after_leases(terms);
    (is_dearer && !room.is_enough()).then(|| {
        let message = format!(
            "{} has cost {} so far, and with this config it could end {} over the budget of {monthly}",
            ledger.month(),
            ledger.spent(ledger.month()),
            Money::ZERO - room.this_month().min(Money::ZERO)
        );
        Finding::error(Code::OverBudget, message).remedy(remedy)
    })
}

/// A group with no image still works, so that is no reason to refuse the run.
fn dear_images(terms: PricedBudget, mut room: FreeMoney, images: Vec<GroupName>) -> Vec<GroupName> {
    let is_dear = |group: &GroupName| {
        let after =
            terms.tariff.groups.get(group).map(|it| room.less_launch(it.highest, IMAGE_LIFE));
        after.filter(|it| it.is_enough()).map(|it| room = it).is_none()
    };
    images.into_iter().filter(is_dear).collect()
}

fn no_image(group: &GroupName) -> Finding {
    let message = format!(
        "`{group}` gets no new image, so its nodes start slowly: the budget does not cover the 4 hours that making one may take"
    );
    Finding::warning(Code::NoImage, message)
        .remedy("run `cluster up` again when more of the budget is left")
}

/// A ledger before its first look, whose own count comes on top of `carried`.
fn first_ledger(carried: Money) -> Ledger {
    let mut ledger = Ledger::default();
    if carried > Money::ZERO {
        ledger.months.entry(Month::now()).or_default().assumed = carried;
    }
    ledger
}

impl Costs {
    /// Before a cloud makes machines. The meter then knows their prices, even if the run goes no further.
    pub(super) async fn announce(&self, session: &mut Session<'_>, controller: &Remote) {
        let Some(old) = self.books.as_ref().and_then(|it| it.tariff.as_ref()) else { return };
        // The change may be a larger volume for a controller whose own is full.
        let saved = spending::save(controller, &self.tariff.on_the_way_from(old), None, None).await;
        session.found(saved.err().map(|it| Finding { level: Level::Warning, ..it }));
    }

    /// Before the record has the config. Under the old config's budget, a ledger that is missing has been lost.
    async fn hand_over(&self, controller: &Remote, had_budget: bool) -> OrStop {
        let StoredSpending { tariff: old, ledger, is_restored, .. } =
            StoredSpending::fetch(controller).await?;
        let mut tariff = self.tariff.clone();
        // A machine of a type that has left the config may still be running.
        for (name, price) in old
            .iter()
            .flat_map(|it| &it.prices)
            .filter(|(name, _)| !self.tariff.unpriced.contains(*name))
        {
            tariff.prices.entry(name.clone()).or_insert(*price);
        }
        let (mut new_ledger, mut assumed) = (None, self.assumed);
        match ledger {
            _ if had_budget => {}
            Ok(None) => new_ledger = Some(first_ledger(self.carried)),
            // The cluster has been elsewhere since this ledger's last look.
            Ok(Some(it)) if !is_restored && it.spent(Month::now()) < self.carried => {
                assumed = assumed.max(Some(self.carried));
            }
            _ => {}
        }
        if old.as_ref() != Some(&tariff) || new_ledger.is_some() || assumed.is_some() {
            spending::save(controller, &tariff, new_ledger.as_ref(), assumed).await?;
        }
        Ok(())
    }
}

/// Leaves the prices on `keeper`, the machine that has the ledger.
pub(super) async fn hand_over_prices(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    keeper: &Remote,
    record: &Record,
) -> OrStop {
    let Some(costs) = hosts.inputs.costs.as_ref().filter(|_| hosts.spec.is_metered()) else {
        return Ok(());
    };
    let had_budget = record.has_stored_revision() && record.spec().budget.is_some();
    costs.hand_over(keeper, had_budget).await?;
    let change = budget_change(hosts, record);
    session.report.changes.extend(change);
    Ok(())
}

/// Only the record holds the amount, so no file on a host shows that it changes.
pub(super) fn budget_change(hosts: &Hosts<'_>, record: &Record) -> Option<Change> {
    let old = record.has_stored_revision().then(|| record.spec().budget)??;
    let new = hosts.spec.budget.filter(|it| *it != old)?;
    let what = match new.monthly == old.monthly {
        true => "settings of the budget".into(),
        false => format!("budget, from {} to {} a month", old.monthly, new.monthly),
    };
    Some(Change::new(&hosts.spec.name, Action::Update, what))
}

/// Has the meter look now, so that a higher budget frees the queue at once. Reports a ledger that it can't use.
pub(super) async fn start_meter(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    controller: &Remote,
) -> OrStop {
    let gateway = hosts.gateway.as_ref().map(|it| &it.live.remote);
    let Some(keeper) = gateway.or(Some(controller).filter(|_| !hosts.spec.is_hybrid())) else {
        return Ok(());
    };
    // A new role can take AWS a minute, and the timer tries again.
    let _ = controller.query("starting the meter", Script::of(calls::spending::run_meter())).await;
    if hosts.spec.budget.is_none() {
        return Ok(());
    }
    let StoredSpending { ledger, is_restored, .. } = StoredSpending::fetch(keeper).await?;
    let fault = match ledger {
        _ if hosts.inputs.costs.as_ref().is_some_and(|it| it.assumed.is_some()) => None,
        Ok(None) => Some(spending::unusable("is missing")),
        Ok(Some(_)) => is_restored.then(spending::restored),
        Err(finding) => Some(finding),
    };
    session.found(fault.map(|it| Finding {
        level: Level::Warning,
        message: format!("no node is launched, since {}", it.message),
        ..it
    }));
    Ok(())
}
