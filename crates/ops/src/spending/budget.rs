//! What a budget allows: which nodes may be launched, and for how long each may go on.
//!
//! A node ends itself when its *lease* does. No lease is given unless the month can pay for all leases
//! to their ends, so the budget holds even if the steward never acts again. On top of that, a launch
//! *reserves* money for its job's whole time limit, so that a job which starts can usually finish.

use cluster_core::{
    model::money::{Month, Rate},
    sites::billing::Purpose,
    spec::{AtLimit, Budget},
};
use serde::{Deserialize, Serialize};

use super::{
    ledger::{Launch, Ledger, MeteredMachine},
    tariff::Tariff,
};
use crate::prelude::*;

/// The cloud is asked for a machine within this time of the ledger's entry, or not at all.
pub(crate) const LAUNCH_WINDOW: u64 = 5 * 60;
/// From a machine's launch until its first lease begins to run.
pub(super) const BOOT: u64 = 5 * 60;
/// From the end of a lease until the billing ends. A node forces its power-off after three minutes.
pub(super) const SHUTDOWN: u64 = 5 * 60;
/// A machine that an image is made from ends itself after this time.
pub(crate) const IMAGE_LIFE: u64 = 4 * 3600;
/// A job with no time limit always counts as having this long to go.
const OPEN_ENDED_JOB: u64 = 3600;
/// The steward ends a node this long before its lease would, which is time for one more look.
const ENDED_EARLY: u64 = 20;
/// From the return of a link until a lease has come through it.
const RELINKING: u64 = 60;
const LEASE_LENGTHS: (u64, u64) = (60, 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease {
    /// When the steward ends the node, unless the lease is renewed.
    pub(crate) end: u64,
    /// When the node has ended itself at the latest. `None` if it may never do so.
    pub(crate) latest_end: Option<u64>,
    /// Whether the node has been told of `end`.
    pub(crate) is_delivered: bool,
}

/// A budget, with what is needed to apply it.
#[derive(Clone, Copy)]
pub(crate) struct PricedBudget<'a> {
    pub(crate) budget: Budget,
    pub(crate) tariff: &'a Tariff,
    pub(crate) spec: &'a Spec,
}

/// The money that is not spoken for, in this month and in the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FreeMoney {
    now: u64,
    left: [(Month, Money); 2],
    /// The part of that which traffic can yet cost, in either month.
    held: Money,
}

/// The nodes of one job, which get their machines all or none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) nodes: Vec<(NodeName, GroupName)>,
    /// Its time limit. `None` if it has none.
    pub(crate) seconds: Option<u64>,
}

impl Launch {
    pub(super) fn latest_end(&self) -> u64 {
        self.at + LAUNCH_WINDOW + BOOT + self.first_lease
    }
}

impl MeteredMachine {
    fn leased_until(&self) -> u64 {
        self.lease.end.max(self.lease.latest_end.unwrap_or(0))
    }
}

impl FreeMoney {
    /// What is left of `monthly` at `now`, once `standing` is paid for to the end of each month.
    pub(crate) fn new(
        monthly: Money,
        now: u64,
        standing: Rate,
        spent: impl Fn(Month) -> Money,
    ) -> Self {
        let month = Month::of(now);
        let left = [month, month.next()]
            .map(|it| (it, monthly - spent(it) - standing.cost(it, now..u64::MAX)));
        Self { now, left, held: Money::ZERO }
    }

    /// What is left when a machine at `rate` runs from `start` until it is told to end at `end`.
    #[must_use]
    fn less(self, rate: Rate, start: u64, end: u64) -> Self {
        let time = start..end.max(self.now).saturating_add(SHUTDOWN);
        let left = self.left.map(|(month, left)| (month, left - rate.cost(month, time.clone())));
        Self { left, ..self }
    }

    /// What is left when a machine at `rate` is launched now, and runs for `seconds` after its boot.
    #[must_use]
    pub(crate) fn less_launch(self, rate: Rate, seconds: u64) -> Self {
        self.less(rate, self.now, self.now + LAUNCH_WINDOW + BOOT + seconds)
    }

    #[must_use]
    pub(super) fn holding(self, amount: Money) -> Self {
        Self { held: self.held + amount, ..self }
    }

    pub(crate) fn is_enough(self) -> bool {
        self.left.iter().all(|(_, left)| *left >= self.held)
    }

    pub(crate) fn this_month(self) -> Money {
        self.left[0].1
    }

    /// What has been taken from `before`, in both months.
    pub(crate) fn taken_from(self, before: Self) -> Money {
        (before.left[0].1 - self.left[0].1) + (before.left[1].1 - self.left[1].1)
    }
}

impl PricedBudget<'_> {
    fn settings(&self, group: &str) -> Option<&cluster_core::spec::Elastic> {
        self.spec.elastic_settings(&group.parse().ok()?)
    }

    /// For how long a node of `group` is needed for a job with so many `seconds` to go.
    pub(crate) fn time_needed(&self, group: &str, seconds: Option<u64>) -> u64 {
        let idle = self.settings(group).map_or(0, |it| it.idle_timeout.0.as_secs());
        seconds.unwrap_or(OPEN_ENDED_JOB).saturating_add(idle).min(u32::MAX.into())
    }

    /// `room` less a job's new nodes in `group`. `None` if the group has no price.
    pub(crate) fn after_job(
        &self,
        room: FreeMoney,
        group: &GroupName,
        nodes: u64,
        seconds: Option<u64>,
    ) -> Option<FreeMoney> {
        let time = self.time_needed(group.as_str(), seconds).max(self.spec.first_lease().as_secs());
        let room = room.holding(self.tariff.first_allowances().scaled(nodes, 1));
        Some(room.less_launch(self.tariff.groups.get(group)?.highest.times(nodes), time))
    }

    /// The lease that `machine` gets if money is no object.
    fn wanted_lease(&self, machine: &MeteredMachine, now: u64) -> u64 {
        let MeteredMachine { period, lease, .. } = machine;
        let Some(settings) = self.settings(period.group()).filter(|_| period.ready.is_some())
        else {
            return lease
                .latest_end
                .unwrap_or(period.launched + BOOT + self.spec.first_lease().as_secs());
        };
        let timeout = settings.orphan_timeout.0.as_secs().clamp(LEASE_LENGTHS.0, LEASE_LENGTHS.1);
        // Even a lease that is about to be renewed must outlast a drop of the link for that long.
        let length = if self.spec.is_hybrid() { (timeout + RELINKING) * 4 / 3 } else { timeout };
        // Each renewal is a login to the node.
        let is_fresh = (now + length * 3 / 4..=now + length).contains(&lease.end);
        if is_fresh { lease.end } else { now + length }
    }
}

impl Ledger {
    /// What is left for elastic nodes, with those that run left out.
    pub(crate) fn room_for_jobs(&self, terms: PricedBudget) -> FreeMoney {
        let mut standing = terms.tariff.standing;
        standing.machines = standing.machines.at_least(self.standing_machines);
        let standing = standing.total() + self.traffic.growth(terms.tariff);
        let of_launches = terms.tariff.first_allowances().scaled(self.launches.len() as u64, 1);
        FreeMoney::new(terms.budget.monthly, self.now, standing, |month| self.spent(month))
            .holding(self.traffic.promised(terms.tariff) + of_launches)
    }

    /// `room` less the launches, and less each machine up to its moment in `ends`.
    fn less_all(
        &self,
        room: FreeMoney,
        ends: impl Iterator<Item = u64>,
        with_needs: bool,
    ) -> FreeMoney {
        let room = self.launches.iter().fold(room, |room, it| {
            room.less(
                it.rate,
                it.at,
                it.latest_end().max(if with_needs { it.needed_until } else { 0 }),
            )
        });
        self.machines
            .iter()
            .zip(ends)
            .fold(room, |room, (it, end)| room.less(it.highest, self.now, end))
    }

    /// What is left if every node runs to the end of its lease.
    pub(crate) fn room_after_leases(&self, terms: PricedBudget) -> FreeMoney {
        self.less_all(
            self.room_for_jobs(terms),
            self.machines.iter().map(MeteredMachine::leased_until),
            false,
        )
    }

    /// What a new job can have.
    pub(crate) fn room_for_launches(&self, terms: PricedBudget) -> FreeMoney {
        let ends = self.machines.iter().map(|it| it.leased_until().max(it.needed_until));
        self.less_all(self.room_for_jobs(terms), ends, true)
    }

    /// Whether the jobs that have nodes could take the month past its budget.
    pub(crate) fn is_short(&self, terms: PricedBudget) -> bool {
        let ends = self.machines.iter().map(|it| it.needed_until);
        !self.less_all(self.room_for_jobs(terms), ends, true).is_enough()
    }

    /// Makes room for a job's nodes. Fails with what the job could cost, if that does not fit.
    pub(crate) fn reserve(&mut self, terms: PricedBudget, request: &Request) -> Result<(), Money> {
        let (now, before) = (self.now, self.room_for_launches(terms));
        let (launches, needs) =
            (self.launches.clone(), Vec::from_iter(self.machines.iter().map(|it| it.needed_until)));
        let mut is_priced = true;
        for (node, group) in &request.nodes {
            let needed_until =
                now + LAUNCH_WINDOW + BOOT + terms.time_needed(group.as_str(), request.seconds);
            if let Some(machine) = self.machines.iter_mut().find(|it| it.period.node == *node) {
                machine.needed_until = machine.needed_until.max(needed_until);
                continue;
            }
            let rate = terms.tariff.groups.get(group).map(|it| it.highest);
            is_priced &= rate.is_some();
            let is_same = |it: &mut Launch| it.node == *node && it.at == now;
            let earlier = self.launches.extract_if(.., is_same).map(|it| it.needed_until).max();
            self.launches.push(Launch {
                node: node.clone(),
                group: group.clone(),
                rate: rate.unwrap_or_default(),
                at: now,
                first_lease: terms.spec.first_lease().as_secs(),
                needed_until: needed_until.max(earlier.unwrap_or(0)),
                has_been_seen: false,
            });
        }
        let after = self.room_for_launches(terms);
        if after.is_enough() && is_priced {
            return Ok(());
        }
        self.launches = launches;
        self.machines.iter_mut().zip(needs).for_each(|(it, need)| it.needed_until = need);
        Err(after.taken_from(before))
    }

    /// Gives back what was reserved at the moment `at` for a node that is known to have got no machine.
    pub(crate) fn cancel_launch(&mut self, node: &NodeName, at: u64) {
        self.launches.retain(|it| it.node != *node || it.at != at);
    }

    /// Notes for how long each node's jobs may go on. `seconds_left` is 0 for a node with none.
    pub(crate) fn note_needs(
        &mut self,
        terms: PricedBudget,
        seconds_left: impl Fn(&NodeName) -> Option<u64>,
    ) {
        for MeteredMachine { period, needed_until, .. } in &mut self.machines {
            *needed_until =
                self.now + terms.time_needed(period.group(), seconds_left(&period.node));
        }
    }

    /// Gives each node as long a lease as the month can pay for. If money is short, all end together.
    pub(crate) fn renew_leases(&mut self, terms: PricedBudget) {
        let room = self.room_for_jobs(terms);
        let wanted: Vec<_> =
            self.machines.iter().map(|it| (it, terms.wanted_lease(it, self.now))).collect();
        let longer =
            |limit: u64| wanted.iter().map(move |(it, end)| it.lease.end.max(limit).min(*end));
        let shorter = |limit: u64| {
            let limit_of = move |it: &MeteredMachine| {
                if it.period.purpose == Purpose::Image { u64::MAX } else { limit }
            };
            wanted.iter().map(move |(it, end)| it.lease.end.min(limit_of(it)).min(*end))
        };
        // A node goes by its old lease until it is told of a shorter one.
        let fits_longer = |limit| {
            let ends =
                longer(limit).zip(&self.machines).map(|(end, it)| end.max(it.leased_until()));
            self.less_all(room, ends, false).is_enough()
        };
        let last = wanted.iter().map(|(_, end)| *end).max().unwrap_or(0).max(self.now);
        let ends: Vec<_> = if terms.budget.at_limit == AtLimit::Finish {
            longer(last).collect()
        } else if fits_longer(self.now) {
            longer(latest_that(self.now, last, fits_longer)).collect()
        } else {
            // The budget has been lowered, or a price has risen.
            let fits = |limit| self.less_all(room, shorter(limit), false).is_enough();
            shorter(latest_that(self.now, last, fits)).collect()
        };
        for (MeteredMachine { lease, .. }, end) in self.machines.iter_mut().zip(ends) {
            lease.is_delivered &= lease.end == end;
            (lease.end, lease.latest_end) = (end, lease.latest_end.map(|it| it.max(end)));
        }
    }

    /// With no budget, no node ends for lack of a lease.
    pub(crate) fn drop_leases(&mut self) {
        for machine in self.machines.iter_mut().filter(|it| it.period.purpose == Purpose::Jobs) {
            machine.lease = Lease { end: self.now, latest_end: None, is_delivered: false };
        }
    }

    /// The nodes that the steward must end now.
    pub(crate) fn out_of_money(&self) -> impl Iterator<Item = &MeteredMachine> {
        let for_jobs = self.machines.iter().filter(|it| it.period.purpose == Purpose::Jobs);
        for_jobs.filter(|it| it.lease.end <= self.now + ENDED_EARLY)
    }

    /// The nodes that should have ended by now.
    pub(crate) fn overdue(&self) -> impl Iterator<Item = &MeteredMachine> {
        self.out_of_money().filter(|it| it.lease.end <= self.now)
    }

    /// The nodes that have yet to be told of their lease.
    pub(crate) fn undelivered(&self) -> impl Iterator<Item = &MeteredMachine> {
        self.machines.iter().filter(|MeteredMachine { period, lease, .. }| {
            period.purpose == Purpose::Jobs
                && period.ready.is_some()
                && !lease.is_delivered
                && lease.end > self.now + ENDED_EARLY
        })
    }

    /// Notes that the machine `id` will end itself at `end`.
    pub(crate) fn note_delivered(&mut self, id: &MachineId, end: u64) {
        let found = self.machines.iter_mut().find(|it| it.period.id.as_ref() == Some(id));
        if let Some(machine) = found.filter(|it| it.lease.end == end) {
            machine.lease = Lease { end, latest_end: Some(end), is_delivered: true };
        }
    }
}

/// The latest moment from `first` to `last` that `fits`, or else `first`. All earlier ones fit too.
fn latest_that(mut first: u64, mut last: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let mut middle = last;
    while first < last {
        if fits(middle) {
            first = middle
        } else {
            last = middle - 1
        }
        middle = first + (last - first).div_ceil(2);
    }
    first
}
