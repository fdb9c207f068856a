//! What a cloud says about money: what it charges for, its prices, and the machines on its bill.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    model::{
        finding::{Finding, Result},
        money::{Money, Month, Rate},
        names::{MachineId, NodeName},
    },
    spec::{Channel, GroupName, Spec},
};

#[async_trait]
pub trait Billing: Send + Sync {
    async fn billed(&self, spec: &Spec) -> Result<Vec<String>>;

    /// What it charges for the things that exist now, with those as the standing ones too.
    async fn charges(&self, spec: &Spec) -> Result<Charges>;

    /// The prices called `names`, as far as they can be had.
    async fn prices(&self, spec: &Spec, names: &BTreeSet<String>) -> PriceList;

    async fn bill(&self) -> Result<Bill>;

    /// The size of the cluster's own file systems that grow as they are filled.
    async fn stored_bytes(&self) -> Result<u64>;

    /// Remembers what the month has cost, as the cluster is switched off.
    async fn note_spent(&self, month: Month, amount: Money) -> Result<()>;

    /// What the cluster has spent this month in the cloud's other regions, as far as they still know.
    async fn spent_elsewhere(&self) -> SpentElsewhere;

    /// Whether all that it has of the cluster is the ledger that a gateway has left.
    async fn has_only_ledger(&self, spec: &Spec) -> Result<bool>;
}

/// This month's sums that are kept outside the cluster's present region.
#[derive(Clone, Debug, Default)]
pub struct SpentElsewhere {
    pub sums: Vec<(Money, String)>,
    /// The warning about the places that could not be asked.
    pub failure: Option<Finding>,
}

/// One thing that costs money for as long as it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    /// What it is, as in "root disks".
    pub what: String,
    /// The name of its price. Of several, the dearest counts.
    pub prices: Vec<String>,
    pub quantity: u64,
    pub billed: Billed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Billed {
    /// It is a machine, and so on the cloud's [`Bill`] while it runs.
    AsMachine,
    /// While the cluster's machines are on.
    WhileOn,
    UntilDown,
    UntilDeleted,
}

/// All that a cloud charges for a cluster by the hour or the month.
#[derive(Clone, Debug, Default)]
pub struct Charges {
    /// What exists now, less the elastic nodes.
    pub present: Vec<Charge>,
    /// What is always there once the config has been applied.
    pub standing: Vec<Charge>,
    /// What one elastic node of each group has.
    pub groups: BTreeMap<GroupName, Vec<Charge>>,
    /// One GiB that is sent to the lab, if the cluster has a lab. Its rate for a month is its price.
    pub traffic: Option<Charge>,
    /// The channels whose bytes a budget counts.
    pub channels: Vec<Channel>,
    /// The networks outside the cluster to which traffic is free.
    pub free_networks: Vec<Ipv4Net>,
    /// What a month had cost when the cluster was last switched off.
    pub spent_when_off: Option<(Month, Money)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub rate: Rate,
    /// When it was read from the cloud's list, in seconds since 1970. `None` if the config gives it.
    pub read_at: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct PriceList {
    pub prices: BTreeMap<String, Price>,
    /// Why the cloud's list could not be read, if it could not.
    pub failure: Option<Finding>,
}

/// The cluster's machines, as the cloud bills them at one moment.
#[derive(Clone, Debug, Default)]
pub struct Bill {
    /// That moment by the cloud's own clock, in seconds since 1970.
    pub now: u64,
    /// The machines, with those that have ended a short time ago.
    pub machines: Vec<BilledMachine>,
    pub stored_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct BilledMachine {
    pub id: MachineId,
    pub node: NodeName,
    /// The name of its price, such as `g6.xlarge`.
    pub kind: String,
    pub purpose: Purpose,
    /// When it was last turned on, in seconds since 1970.
    pub launched: u64,
    pub is_on: bool,
    pub is_ready: bool,
    /// What it costs now, where that is below its list price and changes.
    pub spot_rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    /// It is always on.
    Standing,
    /// It is an elastic node.
    Jobs,
    /// A group's image is made from it.
    Image,
}

impl Charge {
    pub fn new(what: impl Into<String>, price: &str, quantity: u64, billed: Billed) -> Self {
        Self { what: what.into(), prices: vec![price.into()], quantity, billed }
    }
}
