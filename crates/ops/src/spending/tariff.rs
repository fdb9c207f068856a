//! The rates that the meter counts with. `up` works them out, so the controller needs no price list.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::{
    model::money::Rate,
    sites::billing::{Billed, Charge, Charges, Price},
    spec::{Channel, TRAFFIC_PRICE},
};
use cluster_host::stored::Stored;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// The content of `spending/tariff.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tariff {
    pub(crate) prices: BTreeMap<String, Price>,
    /// Only those whose prices are all known.
    pub(crate) groups: BTreeMap<GroupName, GroupRates>,
    pub(crate) standing: StandingRates,
    /// The prices that the config needs, and that are not known.
    pub(crate) unpriced: BTreeSet<String>,
    /// The price of a GiB in each channel that the budget counts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) channels: BTreeMap<Channel, Money>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) free_networks: Vec<Ipv4Net>,
    /// How much of EFS the standing cost pays for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stored_gib: Option<u64>,
}

/// What one elastic node costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupRates {
    /// With the dearest of its types.
    pub(crate) highest: Rate,
    /// Its disk and its address.
    pub(crate) extras: Rate,
}

/// What is always there, by how long it is billed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StandingRates {
    pub(crate) machines: Rate,
    pub(crate) while_on: Rate,
    pub(crate) until_down: Rate,
    pub(crate) until_deleted: Rate,
}

impl Stored for Tariff {
    const NAME: &'static str = "spending/tariff";
    const FORMAT: u32 = 2;

    fn format(&self) -> u32 {
        if self.channels.is_empty() { 1 } else { 2 }
    }
}

impl StandingRates {
    pub(crate) fn total(self) -> Rate {
        self.machines + self.while_on + self.until_down + self.until_deleted
    }

    fn at_least(self, other: Self) -> Self {
        Self {
            machines: self.machines.at_least(other.machines),
            while_on: self.while_on.at_least(other.while_on),
            until_down: self.until_down.at_least(other.until_down),
            until_deleted: self.until_deleted.at_least(other.until_deleted),
        }
    }
}

pub(crate) fn price_names<'a>(charges: impl IntoIterator<Item = &'a Charge>) -> BTreeSet<String> {
    let counted = charges.into_iter().filter(|it| it.quantity > 0);
    counted.flat_map(|it| it.prices.clone()).collect()
}

/// The names of the prices of all that the config will have.
pub(crate) fn wanted_prices(charges: &Charges) -> BTreeSet<String> {
    let all =
        charges.standing.iter().chain(charges.groups.values().flatten()).chain(&charges.traffic);
    let mut names = price_names(all);
    names.extend(charges.channels.iter().map(|it| it.price_name().into()));
    names
}

impl Tariff {
    pub(crate) fn new(charges: &Charges, prices: BTreeMap<String, Price>) -> Self {
        let mut unpriced = wanted_prices(charges);
        unpriced.retain(|name| !prices.contains_key(name));
        let mut tariff = Self { prices, unpriced, ..Self::default() };
        let standing = |billed| {
            let those = charges.standing.iter().filter(|it| it.billed == billed);
            those.filter_map(|it| tariff.rate(it)).sum()
        };
        let standing = StandingRates {
            machines: standing(Billed::AsMachine),
            while_on: standing(Billed::WhileOn),
            until_down: standing(Billed::UntilDown),
            until_deleted: standing(Billed::UntilDeleted),
        };
        let groups = charges.groups.iter().filter_map(|(name, parts)| {
            let extras = tariff.sum(parts.iter().filter(|it| it.billed != Billed::AsMachine))?;
            Some((name.clone(), GroupRates { highest: tariff.sum(parts)?, extras }))
        });
        (tariff.groups, tariff.standing) = (groups.collect(), standing);
        let price =
            |it: &Channel| Some((*it, tariff.prices.get(it.price_name())?.rate.per_month()));
        tariff.channels = charges.channels.iter().filter_map(price).collect();
        if !tariff.channels.is_empty() {
            let efs =
                charges.standing.iter().filter(|it| it.prices == [Channel::Files.price_name()]);
            tariff.stored_gib = Some(efs.map(|it| it.quantity).sum());
            tariff.free_networks.clone_from(&charges.free_networks);
        }
        tariff
    }

    /// `None` if one of its prices is not known.
    pub(crate) fn rate(&self, charge: &Charge) -> Option<Rate> {
        let mut names = charge.prices.iter().filter(|_| charge.quantity > 0);
        let dearest = names.try_fold(Rate::default(), |rate, name| {
            Some(rate.at_least(self.prices.get(name)?.rate))
        });
        Some(dearest?.times(charge.quantity))
    }

    pub(crate) fn sum<'a>(&self, charges: impl IntoIterator<Item = &'a Charge>) -> Option<Rate> {
        charges.into_iter().map(|it| self.rate(it)).sum()
    }

    /// What one GiB costs that is sent to the lab.
    pub(crate) fn traffic(&self) -> Option<Money> {
        self.prices.get(TRAFFIC_PRICE).map(|it| it.rate.per_month())
    }

    /// When the oldest of its list prices was read.
    pub(crate) fn oldest_price(&self) -> Option<u64> {
        self.prices.values().filter_map(|it| it.read_at).min()
    }

    /// The rates for the time in which a cluster goes from `old` to this, and can have the machines of both.
    pub(crate) fn on_the_way_from(&self, old: &Self) -> Self {
        // No machine counts another channel yet, and the steward may be of an earlier release.
        let Self { channels, free_networks, stored_gib, .. } = old.clone();
        let mut both = Self { channels, free_networks, stored_gib, ..self.clone() };
        both.standing = self.standing.at_least(old.standing);
        for (name, price) in &old.prices {
            both.prices.entry(name.clone()).or_insert(*price);
        }
        for (name, rates) in &old.groups {
            let own = both.groups.entry(name.clone()).or_insert(*rates);
            own.highest = own.highest.at_least(rates.highest);
            own.extras = own.extras.at_least(rates.extras);
        }
        both
    }
}
