//! Puts prices on what a cloud charges for.

use std::collections::BTreeSet;

use cluster_core::sites::billing::{Charges, PriceList};

use super::Session;
use crate::{
    prelude::*,
    spending::tariff::{Tariff, price_names, wanted_prices},
};

/// The tariff for `charges`, and what is to be said of prices that it lacks or has only from an earlier day.
/// `stored` is the controller's, whose list prices serve where no newer ones can be had.
pub(crate) async fn tariff_for(
    session: &Session<'_>,
    spec: &Spec,
    charges: &Charges,
    stored: Option<&Tariff>,
) -> (Tariff, Option<Finding>) {
    let names = &wanted_prices(charges) | &price_names(&charges.present);
    let PriceList { mut prices, failure } = match session.sites.billing().ok() {
        Some(cloud) => cloud.prices(spec, &names).await,
        None => PriceList::default(),
    };
    let listed = stored.iter().flat_map(|it| &it.prices).filter(|(_, it)| it.read_at.is_some());
    for (name, price) in listed.filter(|(name, _)| names.contains(*name)) {
        prices.entry(name.clone()).or_insert(*price);
    }
    let tariff = Tariff::new(charges, prices);
    let finding = match (&failure, tariff.unpriced.is_empty()) {
        (None, true) => None,
        (Some(_), true) => Some(Finding::info(
            Code::NoPrice,
            "the price list can't be read now, so earlier prices are used",
        )),
        (_, false) => Some(no_price(spec, &tariff.unpriced)),
    };
    let cause = failure
        .map(|it| join([&it.message].into_iter().chain(&it.remedy), "; "))
        .unwrap_or_default();
    (tariff, finding.map(|it| it.log(&cause)))
}

fn no_price(spec: &Spec, names: &BTreeSet<String>) -> Finding {
    let (level, effect) = match spec.budget {
        Some(_) => (Level::Error, "the budget can't be enforced"),
        None => (Level::Info, "the costs that are shown are incomplete"),
    };
    let example = names.first().map_or("", String::as_str);
    Finding::new(
        level,
        Code::NoPrice,
        format!("the price of {} is not known, so {effect}", join(names, ", ")),
    )
    .remedy(format!(
        "give the price in the config, as in `aws: {{ prices: {{ {example}: 0.10 }} }}`"
    ))
}
