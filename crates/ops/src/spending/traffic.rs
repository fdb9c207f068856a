//! What is billed by the byte: traffic, and the growth of EFS.
//!
//! Each machine has an *allowance* for each channel, and its firewall holds back what goes beyond that.
//! The month must be able to pay for all allowances, so the budget holds even if the meter never looks again.

use std::collections::BTreeMap;

use cluster_core::{
    model::money::Rate,
    sites::billing::{Bill, Purpose},
    spec::{AtLimit, Channel},
};
use serde::{Deserialize, Serialize};

use super::{budget::PricedBudget, ledger::Ledger, tariff::Tariff};
use crate::prelude::*;

const GIB: u64 = 1 << 30;
/// An allowance is this many times what its machine has sent since the last reading.
const GROWTH: u64 = 8;
/// EFS says its size about once an hour, and later still while it changes. Until then each written byte counts as new.
const HOURS_UNTIL_MEASURED: u64 = 3;

/// How far one channel of one machine has come, in bytes since its counter began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Allowance {
    pub(crate) used: u64,
    pub(crate) limit: u64,
}

/// The allowances of one machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sender {
    /// Changes whenever the machine counts from zero again. Empty before the first reading.
    pub(crate) counter: String,
    pub(crate) allowances: BTreeMap<Channel, Allowance>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) senders: BTreeMap<MachineId, Sender>,
    /// The size that EFS last gave, in bytes.
    stored: u64,
    /// The bytes that went to EFS since then, by the hour since 1970.
    written: BTreeMap<u64, u64>,
    /// How many machines have come and gone unseen since the last look.
    #[serde(skip)]
    pub(super) unseen: u64,
}

/// The new limits of one machine.
pub(crate) type Limits = BTreeMap<Channel, u64>;

impl Allowance {
    fn left(self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}

impl Sender {
    fn unread(tariff: &Tariff) -> Self {
        let first = |it: &Channel| (*it, Allowance { used: 0, limit: it.least_allowance() });
        Self { counter: String::new(), allowances: tariff.channels.keys().map(first).collect() }
    }
}

impl Tariff {
    /// For EFS, a month of them. A tenth is added for the headers that a machine's own count lacks.
    fn cost_of_bytes(&self, channel: Channel, bytes: u64) -> Money {
        let price = self.channels.get(&channel).copied().unwrap_or_default();
        price.scaled(bytes.saturating_add(bytes / 10), GIB)
    }

    /// What a machine can cost before the meter has read it.
    pub(super) fn first_allowances(&self) -> Money {
        self.channels.keys().map(|it| self.cost_of_bytes(*it, it.least_allowance())).sum()
    }
}

impl Traffic {
    pub(super) fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    fn left(&self) -> impl Iterator<Item = (Channel, u64)> {
        self.senders.values().flat_map(|it| &it.allowances).map(|(at, it)| (*at, it.left()))
    }

    /// What may yet be sent. The part for EFS is in [`Self::growth`].
    pub(super) fn promised(&self, tariff: &Tariff) -> Money {
        let sent = self.left().filter(|(channel, _)| *channel != Channel::Files);
        sent.map(|(channel, bytes)| tariff.cost_of_bytes(channel, bytes)).sum()
    }

    /// The most that EFS can cost beyond its part in the tariff's standing cost.
    pub(super) fn growth(&self, tariff: &Tariff) -> Rate {
        let allowed = self.left().filter(|(at, _)| *at == Channel::Files).map(|(_, bytes)| bytes);
        let most =
            allowed.chain(self.written.values().copied()).fold(self.stored, u64::saturating_add);
        let price = tariff.channels.get(&Channel::Files).copied().unwrap_or_default();
        Rate::monthly(price.scaled(most.saturating_sub(tariff.stored_gib.unwrap_or(0) * GIB), GIB))
    }

    pub(super) fn note_size(&mut self, bill: &Bill) {
        if let Some(bytes) = bill.stored_bytes {
            self.stored = bytes;
            self.written.retain(|hour, _| hour + HOURS_UNTIL_MEASURED >= bill.now / 3600);
        }
    }
}

impl Ledger {
    fn count_bytes(&mut self, tariff: &Tariff, channel: Channel, bytes: u64) {
        match channel {
            // The gateway counts these exactly.
            Channel::Lab => {}
            Channel::Files if bytes == 0 => {}
            Channel::Files => *self.traffic.written.entry(self.now / 3600).or_default() += bytes,
            Channel::Internet | Channel::Zones => {
                let totals = self.months.entry(self.month()).or_default();
                *totals.traffic.get_or_insert_default() += tariff.cost_of_bytes(channel, bytes);
            }
        }
    }

    /// Nobody can read it any more, so it may have used all that it was allowed.
    fn close(&mut self, tariff: &Tariff, sender: &Sender) {
        sender.allowances.iter().for_each(|(at, it)| self.count_bytes(tariff, *at, it.left()));
    }

    /// Gives each new machine of `bill` its first allowances, and closes those of machines that are off.
    pub(super) fn follow_senders(&mut self, tariff: &Tariff, bill: &Bill) {
        if tariff.channels.is_empty() {
            self.traffic = Traffic::default();
            return;
        }
        // No job runs on a gateway, or on the machine that an image is made from.
        let has_gateway = tariff.channels.contains_key(&Channel::Lab);
        let can_send =
            |purpose| purpose == Purpose::Jobs || (purpose == Purpose::Standing && !has_gateway);
        let mut old = std::mem::take(&mut self.traffic.senders);
        for machine in bill.machines.iter().filter(|it| it.is_on && can_send(it.purpose)) {
            let sender = old.remove(&machine.id).unwrap_or_else(|| Sender::unread(tariff));
            self.traffic.senders.insert(machine.id.clone(), sender);
        }
        let unseen = (0..std::mem::take(&mut self.traffic.unseen)).map(|_| Sender::unread(tariff));
        old.into_values().chain(unseen).for_each(|it| self.close(tariff, &it));
    }

    /// Counts what the machines have sent. Returns the limits that they are to get, where those are new.
    pub(crate) fn renew_allowances(
        &mut self,
        terms: PricedBudget,
        readings: Vec<(MachineId, Sender)>,
    ) -> Vec<(MachineId, Limits)> {
        let mut wishes = Vec::new();
        for (id, read) in readings {
            let Some(mut old) = self.traffic.senders.remove(&id) else { continue };
            if old.counter != read.counter && !old.counter.is_empty() {
                self.close(terms.tariff, &std::mem::take(&mut old));
            }
            for (channel, now) in &read.allowances {
                let sent =
                    now.used.saturating_sub(old.allowances.get(channel).map_or(0, |it| it.used));
                self.count_bytes(terms.tariff, *channel, sent);
                let wanted = sent.saturating_mul(GROWTH).max(channel.least_allowance());
                let is_right = (wanted / 4 * 3..=wanted.saturating_mul(2)).contains(&now.left());
                wishes.extend((!is_right).then(|| (id.clone(), *channel, wanted)));
            }
            self.traffic.senders.insert(id, read);
        }
        let mut renewed = BTreeMap::<_, Limits>::new();
        for (id, channel, wanted) in wishes {
            let bytes = self.affordable(terms, channel, wanted);
            let sender = self.traffic.senders.get_mut(&id);
            let Some(allowance) = sender.and_then(|it| it.allowances.get_mut(&channel)) else {
                continue;
            };
            if bytes > allowance.left() || wanted < allowance.left() {
                let limit = allowance.used.saturating_add(bytes.max(wanted.min(allowance.left())));
                // The machine goes by its old limit until a reading shows a lower one.
                allowance.limit = allowance.limit.max(limit);
                renewed.entry(id).or_default().insert(channel, limit);
            }
        }
        renewed.into_iter().collect()
    }

    /// The least allowance comes before new jobs. A larger one takes at most half of what those can have.
    fn affordable(&self, terms: PricedBudget, channel: Channel, wanted: u64) -> u64 {
        if terms.budget.at_limit == AtLimit::Finish {
            return wanted;
        }
        let (least, free) = (channel.least_allowance(), self.room_for_launches(terms));
        let cost = |bytes| terms.tariff.cost_of_bytes(channel, bytes);
        let halves = std::iter::successors(Some(wanted), |it| Some(it / 2));
        let larger = halves
            .take_while(|it| *it > least)
            .find(|it| free.holding(cost(it.saturating_mul(2))).is_enough());
        let has_least = || self.room_after_leases(terms).holding(cost(least)).is_enough();
        larger.unwrap_or_else(|| if has_least() { least } else { 0 })
    }
}
