//! The ledger: what each month has cost, and the machines that are costing money now.
//!
//! A cloud soon forgets a machine that has ended, so the meter looks at its bill again and again.
//! Where the meter did not see something, the ledger takes the dearer of the possibilities.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Not, Range},
};

use cluster_core::{
    model::money::{Month, Rate},
    sites::billing::{Bill, BilledMachine, Purpose},
};
use cluster_host::stored::Stored;
use serde::{Deserialize, Serialize};

use super::{
    budget::{BOOT, IMAGE_LIFE, LAUNCH_WINDOW, Lease, SHUTDOWN},
    job_runs::JobRun,
    tariff::Tariff,
    traffic::Traffic,
};
use crate::prelude::*;

/// A machine is billed for this long at least.
const LEAST_SECONDS: u64 = 60;
/// How late the cloud may show a change, and how far its servers' clocks may differ.
const LAG: u64 = 120;
/// A machine that has ended is still on the bill for this long at least.
const REMEMBERED: u64 = 15 * 60;
/// How long the meter can go on after `stop` or `down` has begun.
pub(crate) const SWITCHING_OFF: u64 = 30 * 60;

/// The content of `spending/ledger.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The moment of the meter's last look. 0 before its first.
    pub(crate) now: u64,
    pub(crate) months: BTreeMap<Month, Totals>,
    /// What the machines that are always on cost at the last look.
    pub(crate) standing_machines: Rate,
    pub(crate) launches: Vec<Launch>,
    pub(crate) machines: Vec<MeteredMachine>,
    /// Those that have been counted to their end, and are still on the bill.
    ended: BTreeSet<MachineId>,
    pub(crate) jobs: Vec<JobRun>,
    /// Jobs that ended up to this moment of the controller's clock have been noted.
    pub(crate) jobs_until: u64,
    /// What a gateway had sent to its lab at the last look.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sent: Option<Sent>,
    #[serde(default, skip_serializing_if = "Traffic::is_unused")]
    pub(crate) traffic: Traffic,
    /// The lines that the months' files have yet to get.
    #[serde(skip)]
    pub(crate) unsaved: Vec<(Month, Line)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) standing: Money,
    /// Of the periods in the month's file.
    pub(crate) machines: Money,
    /// What an admin has added for time that the ledger lacks.
    pub(crate) assumed: Money,
    /// What has been sent to the internet, to other zones and to the lab.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) traffic: Option<Money>,
    /// How much of the month's file counts. A meter that was killed can have written more.
    pub(crate) bytes: u64,
    /// The things that were counted as free, for lack of a price.
    pub(crate) unpriced: BTreeSet<String>,
}

/// One reading of the counter of the bytes that went into the tunnel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sent {
    /// Changes whenever the counter begins at zero again.
    pub(crate) counter: String,
    pub(crate) bytes: u64,
}

/// A launch that is about to be asked for. It is saved first, since the reply can be lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) node: NodeName,
    pub(crate) group: GroupName,
    pub(crate) rate: Rate,
    pub(crate) at: u64,
    /// For how long its machine can run with no word from the steward.
    pub(crate) first_lease: u64,
    pub(crate) needed_until: u64,
    /// A machine for it was seen, which had ended already.
    pub(crate) has_been_seen: bool,
}

/// A machine that was on at the last look.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MeteredMachine {
    /// The part of its life that is not in a month's file yet.
    pub(crate) period: Period,
    /// The most that it can come to cost. A spot price can rise up to the list price.
    pub(crate) highest: Rate,
    pub(crate) lease: Lease,
    /// When its jobs will have ended at the latest, and its idle time after them.
    pub(crate) needed_until: u64,
}

/// A part of one machine's life, at one rate and in one month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Period {
    /// `None` for a launch whose outcome nobody saw.
    pub(crate) id: Option<MachineId>,
    pub(crate) node: NodeName,
    pub(crate) kind: String,
    pub(crate) purpose: Purpose,
    pub(crate) rate: Rate,
    pub(crate) launched: u64,
    /// When it was first seen to be set up.
    pub(crate) ready: Option<u64>,
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Its end was not seen.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) is_estimated: bool,
    /// It fills a short life up to the least time that is billed.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) is_filler: bool,
}

/// One line of a month's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Line {
    Machine(Period),
    Job(JobRun),
}

/// What `stop` or `down` has left word of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SwitchedOff {
    pub(crate) at: u64,
    pub(crate) is_down: bool,
}

impl Stored for Ledger {
    const NAME: &'static str = "spending/ledger";
    const FORMAT: u32 = 2;

    fn format(&self) -> u32 {
        if self.traffic.is_unused() { 1 } else { 2 }
    }
}

impl Period {
    pub(crate) fn group(&self) -> &str {
        self.node.as_str().rsplit_once('-').map_or("", |(group, _)| group)
    }

    pub(crate) fn cost(&self, month: Month) -> Money {
        self.rate.cost(month, self.start..self.end)
    }
}

impl Ledger {
    pub(crate) fn empty_at(now: u64) -> Self {
        Self { now, ..Self::default() }
    }

    pub(crate) fn month(&self) -> Month {
        Month::of(self.now)
    }

    /// What `month` has cost up to the last look.
    pub(crate) fn spent(&self, month: Month) -> Money {
        let totals = self
            .months
            .get(&month)
            .map(|it| it.standing + it.machines + it.assumed + it.traffic.unwrap_or_default());
        totals.unwrap_or_default() + self.machines.iter().map(|it| it.period.cost(month)).sum()
    }

    /// Raises this month's spending to `amount`. It is never lowered.
    pub(crate) fn assume_spent(&mut self, amount: Money) {
        let missing = (amount - self.spent(self.month())).max(Money::ZERO);
        self.months.entry(self.month()).or_default().assumed += missing;
    }

    /// Whether time would have to run backwards. Nothing could be counted until the cloud had caught up.
    pub(crate) fn is_ahead_of(&self, bill: &Bill) -> bool {
        bill.now + LAG < self.now
    }

    /// Counts the time up to `bill`. Returns the names of the prices that it lacked.
    pub(crate) fn count(
        &mut self,
        tariff: &Tariff,
        bill: &Bill,
        off: Option<SwitchedOff>,
    ) -> BTreeSet<String> {
        let now = bill.now.max(self.now);
        let standing =
            || bill.machines.iter().filter(|it| it.is_on && it.purpose == Purpose::Standing);
        let on_since = standing().map(|it| it.launched.min(now)).min().unwrap_or(now);
        let since = match self.now {
            0 => on_since.max(Month::of(now).seconds().start),
            last => last,
        };
        // The word counts only if the machines have really been off since.
        let off = off.filter(|it| on_since > since && since <= it.at + SWITCHING_OFF);
        let off = off.map(|it| SwitchedOff { at: (it.at.max(since) + LAG).min(on_since), ..it });

        let price = |it: &BilledMachine| Some(tariff.prices.get(&it.kind)?.rate);
        let machines: Rate = standing().filter_map(price).sum();
        let rates = tariff.standing;
        let on = machines.at_least(self.standing_machines) + rates.while_on + rates.until_down;
        let growth = self.traffic.growth(tariff);
        self.traffic.note_size(bill);
        let growth = growth.at_least(self.traffic.growth(tariff));
        self.add_standing(rates.until_deleted + growth, since..now);
        self.add_standing(on, since..off.map_or(now, |it| it.at));
        if let Some(off) = off {
            self.add_standing(rates.until_down.times((!off.is_down).into()), off.at..on_since);
            self.add_standing(on, on_since..now);
        }
        let is_first = self.now == 0;
        (self.now, self.standing_machines) = (now, machines);

        for machine in std::mem::take(&mut self.machines) {
            let listed = bill.machines.iter().find(|it| Some(&it.id) == machine.period.id.as_ref());
            match listed.filter(|it| it.is_on) {
                Some(listed) => self.go_on(machine, listed, tariff),
                None => self.end(machine, off.map_or(now, |it| it.at)),
            }
        }
        self.ended.retain(|id| bill.machines.iter().any(|it| it.id == *id));
        for listed in bill.machines.iter().filter(|it| it.purpose != Purpose::Standing) {
            self.add_if_new(listed, tariff, since, is_first);
        }
        self.close_old_launches(since);
        self.follow_senders(tariff, bill);

        let is_counted = |it: &BilledMachine| {
            let mut open =
                self.machines.iter().filter(|open| open.period.id.as_ref() == Some(&it.id));
            price(it).is_some() || open.any(|open| open.highest != Rate::default())
        };
        let unpriced = bill.machines.iter().filter(|it| it.is_on && !is_counted(it));
        let unpriced: BTreeSet<_> =
            unpriced.map(|it| it.kind.clone()).chain(tariff.unpriced.clone()).collect();
        self.months.entry(self.month()).or_default().unpriced.extend(unpriced.clone());
        unpriced
    }

    /// Counts what was sent since the last reading.
    pub(crate) fn count_traffic(&mut self, tariff: &Tariff, sent: Sent) {
        let before =
            self.sent.take().filter(|it| it.counter == sent.counter && it.bytes <= sent.bytes);
        // Each reading is priced whole, so that no rounding adds up.
        let cost = |bytes| tariff.traffic().unwrap_or_default().scaled(bytes, 1 << 30);
        let total = self.months.entry(self.month()).or_default().traffic.get_or_insert_default();
        *total += cost(sent.bytes) - cost(before.map_or(0, |it| it.bytes));
        self.sent = Some(sent);
    }

    fn add_standing(&mut self, rate: Rate, time: Range<u64>) {
        for month in Month::all_in(&time) {
            self.months.entry(month).or_default().standing += rate.cost(month, time.clone());
        }
    }

    /// Moves `period` up to `end` into the months' files, and leaves the rest of it.
    fn file(&mut self, period: &mut Period, end: u64) {
        let time = period.start..end;
        for month in Month::all_in(&time).filter(|_| !time.is_empty()) {
            let bounds = month.seconds();
            let (start, end) = (time.start.max(bounds.start), end.min(bounds.end));
            let part = Period { start, end, ..period.clone() };
            self.months.entry(month).or_default().machines += part.cost(month);
            self.unsaved.push((month, Line::Machine(part)));
        }
        period.start = period.start.max(end);
    }

    fn go_on(&mut self, mut machine: MeteredMachine, listed: &BilledMachine, tariff: &Tariff) {
        let period = &mut machine.period;
        if let Some((rate, highest)) = rates(listed, period, tariff) {
            if rate != period.rate {
                // Nobody saw when it changed.
                let change =
                    if rate.per_month() > period.rate.per_month() { period.end } else { self.now };
                self.file(period, change);
            }
            (period.rate, machine.highest) = (rate, highest);
        }
        period.ready = period.ready.or(listed.is_ready.then_some(self.now));
        self.file(period, self.month().seconds().start);
        period.end = self.now;
        self.machines.push(machine);
    }

    /// Counts a machine that has ended some time before `latest`.
    fn end(
        &mut self,
        MeteredMachine { mut period, lease, highest, .. }: MeteredMachine,
        latest: u64,
    ) {
        let end = lease.latest_end.map_or(latest, |it| latest.min(it + SHUTDOWN)).max(period.end);
        if end > period.end + LAG {
            let seen = period.end;
            self.file(&mut period, seen);
            (period.rate, period.is_estimated) = (highest, true);
        }
        self.file(&mut period, end);
        period.is_filler = true;
        let least = period.launched + LEAST_SECONDS;
        self.file(&mut period, least);
        self.ended.extend(period.id);
    }

    fn add_if_new(&mut self, listed: &BilledMachine, tariff: &Tariff, since: u64, is_first: bool) {
        let is_open = self.machines.iter().any(|it| it.period.id.as_ref() == Some(&listed.id));
        let is_recent = listed.launched + if is_first { 0 } else { REMEMBERED } >= since;
        let was_counted = self.ended.contains(&listed.id);
        if is_open || (!listed.is_on && (was_counted || !is_recent)) {
            return;
        }
        let start = if is_recent && !was_counted { listed.launched.min(self.now) } else { since };
        let period = Period {
            id: Some(listed.id.clone()),
            node: listed.node.clone(),
            kind: listed.kind.clone(),
            purpose: listed.purpose,
            rate: Rate::default(),
            launched: listed.launched,
            ready: None,
            start,
            end: start,
            is_estimated: false,
            is_filler: false,
        };
        let is_for_it = |it: &Launch| it.node == listed.node && it.at <= listed.launched + LAG;
        let launch = self.launches.iter().position(is_for_it).map(|index| match listed.is_on {
            true => self.launches.remove(index),
            false => {
                self.launches[index].has_been_seen = true;
                self.launches[index].clone()
            }
        });
        let life = launch.as_ref().map(|it| it.first_lease);
        let life = life.or((listed.purpose == Purpose::Image).then_some(IMAGE_LIFE));
        let latest_end = life.map(|it| listed.launched + BOOT + it);
        let planned = launch.as_ref().map(|it| it.rate).unwrap_or_default();
        let (rate, highest) = rates(listed, &period, tariff).unwrap_or((planned, planned));
        let machine = MeteredMachine {
            period: Period { rate, ..period },
            highest,
            lease: Lease { end: latest_end.unwrap_or(self.now), latest_end, is_delivered: false },
            needed_until: launch.map_or(self.now, |it| it.needed_until),
        };
        self.ended.remove(&listed.id);
        match listed.is_on {
            true => self.go_on(machine, listed, tariff),
            false => {
                self.traffic.unseen += 1;
                self.end(machine, self.now);
            }
        }
    }

    /// Forgets the launches that can bring no machine any more. One may have come and gone while the meter was away.
    fn close_old_launches(&mut self, since: u64) {
        let now = self.now;
        let was_away = now > since + REMEMBERED;
        let is_over = |it: &mut Launch| was_away || now > it.at + LAUNCH_WINDOW + LAG;
        let over = Vec::from_iter(self.launches.extract_if(.., is_over));
        for launch in over.into_iter().filter(|it| was_away && !it.has_been_seen) {
            self.traffic.unseen += 1;
            let end = now.min(launch.latest_end() + SHUTDOWN);
            let mut period = Period {
                id: None,
                node: launch.node,
                kind: String::new(),
                purpose: Purpose::Jobs,
                rate: launch.rate,
                launched: launch.at,
                ready: None,
                start: launch.at,
                end,
                is_estimated: true,
                is_filler: false,
            };
            self.file(&mut period, end);
        }
    }
}

/// What an elastic machine costs now, and at most.
fn rates(listed: &BilledMachine, period: &Period, tariff: &Tariff) -> Option<(Rate, Rate)> {
    let group = tariff.groups.iter().find(|(name, _)| name.as_str() == period.group());
    let (price, extras) =
        (tariff.prices.get(&listed.kind)?, group.map(|(_, it)| it.extras).unwrap_or_default());
    // A price in the config is the user's own word, for spot too.
    let rate = listed.spot_rate.filter(|_| price.read_at.is_some()).unwrap_or(price.rate);
    Some((rate + extras, rate.at_least(price.rate) + extras))
}
