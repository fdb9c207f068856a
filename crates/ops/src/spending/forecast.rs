//! What a config will cost, as `plan` and `up` show it.

use cluster_core::{
    model::money::{Rate, date_of},
    sites::billing::{Charge, Charges},
};
use serde::Serialize;

use super::tariff::Tariff;
use crate::prelude::*;

/// What a cluster costs by the hour and by a month of 730 hours, at list prices. An amount is `None` if a price in it is not known.
#[derive(Clone, Debug, Serialize)]
pub struct Forecast {
    /// The standing cost of an hour. That is all but the elastic nodes.
    #[serde(serialize_with = "Money::in_report")]
    pub per_hour: Option<Money>,
    #[serde(serialize_with = "Money::in_report")]
    pub per_month: Option<Money>,
    /// How much of that is new with this change. Below zero for a saving.
    #[serde(serialize_with = "Money::in_report")]
    pub added_per_month: Option<Money>,
    pub items: Vec<ItemCost>,
    pub groups: Vec<GroupCost>,
    /// What each GiB costs that cloud nodes send to the lab, in a hybrid cluster.
    #[serde(serialize_with = "Money::in_report", skip_serializing_if = "Option::is_none")]
    pub traffic_per_gib: Option<Money>,
    #[serde(serialize_with = "Money::in_report")]
    pub budget: Option<Money>,
    /// What the budget leaves for elastic nodes in the rest of this month.
    #[serde(serialize_with = "Money::in_report")]
    pub left: Option<Money>,
    /// The day on which the oldest list price was read.
    pub prices_date: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ItemCost {
    pub name: String,
    #[serde(serialize_with = "Money::in_report")]
    pub per_hour: Option<Money>,
    #[serde(serialize_with = "Money::in_report")]
    pub per_month: Option<Money>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GroupCost {
    pub name: GroupName,
    pub nodes: usize,
    /// An hour of one node of its dearest type, with its disk and its address.
    #[serde(serialize_with = "Money::in_report")]
    pub per_node_hour: Option<Money>,
    /// An hour of all of them.
    #[serde(serialize_with = "Money::in_report")]
    pub per_hour_at_max: Option<Money>,
    /// Whether they are spot instances, which usually cost less than this.
    pub spot: bool,
    /// How many hours of one node the budget leaves this month.
    pub node_hours_left: Option<u64>,
}

impl Forecast {
    pub(crate) fn new(
        spec: &Spec,
        charges: &Charges,
        tariff: &Tariff,
        left: Option<Money>,
    ) -> Self {
        let (standing, present) = (tariff.sum(&charges.standing), tariff.sum(&charges.present));
        let item = |charge: &Charge| ItemCost {
            name: charge.what.clone(),
            per_hour: tariff.rate(charge).map(Rate::per_hour),
            per_month: tariff.rate(charge).map(Rate::per_month),
        };
        let left = left.map(|it| it.max(Money::ZERO));
        let group = |(name, parts): (&GroupName, &Vec<Charge>)| {
            let nodes = spec.pool_nodes().filter(|it| it.group == name && !it.is_template).count();
            let per_node_hour = tariff.sum(parts).map(Rate::per_hour);
            let hours = |(left, rate): (Money, Money)| {
                left.micros().checked_div(rate.micros())?.try_into().ok()
            };
            GroupCost {
                name: name.clone(),
                nodes,
                per_node_hour,
                per_hour_at_max: per_node_hour.map(|it| it.scaled(nodes as u64, 1)),
                spot: spec.elastic_settings(name).is_some_and(|it| it.spot),
                node_hours_left: left.zip(per_node_hour).and_then(hours),
            }
        };
        Self {
            per_hour: standing.map(Rate::per_hour),
            per_month: standing.map(Rate::per_month),
            added_per_month: standing
                .zip(present)
                .map(|(new, old)| new.per_month() - old.per_month()),
            items: charges.standing.iter().filter(|it| it.quantity > 0).map(item).collect(),
            groups: charges.groups.iter().map(group).collect(),
            traffic_per_gib: charges.traffic.as_ref().and(tariff.traffic()),
            budget: spec.budget.map(|it| it.monthly),
            left,
            prices_date: tariff.oldest_price().map(|it| date_of(it).to_string()),
        }
    }
}
