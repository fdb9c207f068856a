//! Thousands of months with random jobs, traffic, kills, lost replies and outages, against a cloud that keeps its own count of seconds and bytes.

use std::collections::BTreeMap;

use cluster_core::{
    fixtures::billed_machine,
    model::money::{Month, Rate},
    sites::billing::{Bill, BilledMachine, Price, Purpose},
    spec::Channel,
};
use fastrand::Rng;

use super::{
    budget::{BOOT, LAUNCH_WINDOW, PricedBudget, Request, SHUTDOWN},
    ledger::Ledger,
    tariff::{GroupRates, StandingRates, Tariff},
    tests::{NEW_YEAR, hourly, spec},
    traffic::{Allowance, Sender},
};
use crate::prelude::*;

const MONTHS_OF_A_CLUSTER: usize = 4;
const CLUSTERS: u64 = 500;
/// Each group, with the millionths of a dollar that an hour of it costs.
const GROUPS: [(&str, i64); 2] = [("cpu", 804_800), ("gpu", 21_960_000)];
const STANDING: i64 = 100_800;
/// The millionths of a dollar that a GiB costs: sent, or in EFS for a month.
const CHANNELS: [(Channel, i64); 3] =
    [(Channel::Internet, 114_000), (Channel::Zones, 20_000), (Channel::Files, 360_000)];

struct Instance {
    listed: BilledMachine,
    price: i64,
    shown_from: u64,
    ready_at: u64,
    /// When its billing ends, unless someone acts.
    ends_at: u64,
}

struct Cloud {
    random: Rng,
    now: u64,
    has_traffic: bool,
    instances: Vec<Instance>,
    /// Each month's seconds, times the price of an hour.
    billed: BTreeMap<Month, i128>,
    /// The same for traffic and EFS.
    by_the_byte: BTreeMap<Month, i128>,
    /// What each machine's firewall has counted and allows.
    firewalls: BTreeMap<MachineId, Sender>,
    /// The size of EFS from each moment on.
    stored: BTreeMap<u64, u64>,
}

impl Cloud {
    fn charge(&mut self, price: i64, time: std::ops::Range<u64>) {
        for month in Month::all_in(&time) {
            let seconds = time.end.min(month.seconds().end) - time.start.max(month.seconds().start);
            *self.billed.entry(month).or_default() += i128::from(price) * i128::from(seconds);
        }
    }

    fn size_at(&self, moment: u64) -> u64 {
        self.stored.range(..=moment).next_back().map_or(0, |(_, bytes)| *bytes)
    }

    /// Jobs send what their firewalls let through, and people delete files.
    fn send(&mut self, seconds: u64) {
        let (month, mut size) = (Month::of(self.now), self.size_at(self.now));
        for machine in self.bill().machines.iter().filter(|it| it.is_on) {
            let first =
                |(it, _): (Channel, _)| (it, Allowance { used: 0, limit: it.least_allowance() });
            let new = || Sender { counter: "boot".into(), allowances: CHANNELS.map(first).into() };
            let firewall = self.firewalls.entry(machine.id.clone()).or_insert_with(new);
            for ((channel, price), it) in CHANNELS.iter().zip(firewall.allowances.values_mut()) {
                let wanted =
                    if self.random.u8(..3) == 0 { 0 } else { self.random.u64(..200 << 30) };
                let bytes = wanted.min(it.limit.saturating_sub(it.used));
                it.used += bytes;
                match channel {
                    Channel::Files => size += bytes,
                    _ => {
                        *self.by_the_byte.entry(month).or_default() +=
                            (i128::from(bytes) * i128::from(*price) * 3600) >> 30
                    }
                }
            }
        }
        size /= if self.is_unlucky() { 4 } else { 1 };
        self.stored.insert(self.now, size);
        let time = self.now..self.now + seconds;
        for month in Month::all_in(&time) {
            let whole = month.seconds();
            let part = time.end.min(whole.end) - time.start.max(whole.start);
            let monthly = (i128::from(size) * i128::from(CHANNELS[2].1) * 3600) >> 30;
            *self.by_the_byte.entry(month).or_default() +=
                monthly * i128::from(part) / i128::from(whole.end - whole.start);
        }
    }

    fn pass_time(&mut self, seconds: u64) {
        if self.has_traffic {
            self.send(seconds);
        }
        self.charge(STANDING, self.now..self.now + seconds);
        self.now += seconds;
        let forgotten =
            Vec::from_iter(self.instances.extract_if(.., |it| it.ends_at + 1200 < self.now));
        for Instance { listed, price, ends_at, .. } in forgotten {
            self.charge(price, listed.launched..ends_at.max(listed.launched + 60));
        }
    }

    fn bill(&self) -> Bill {
        let shown = self.instances.iter().filter(|it| it.shown_from <= self.now);
        let machine = |it: &Instance| BilledMachine {
            is_on: it.ends_at > self.now,
            is_ready: it.ready_at <= self.now,
            ..it.listed.clone()
        };
        let controller = billed_machine(
            built_in("i-c"),
            built_in("controller"),
            "standing".into(),
            Purpose::Standing,
            NEW_YEAR,
        );
        let stored_bytes = Some(self.size_at(self.now - 2 * 3600));
        Bill {
            now: self.now,
            machines: shown.map(machine).chain([controller]).collect(),
            stored_bytes,
        }
    }

    fn is_on(&self, node: &NodeName) -> bool {
        self.instances.iter().any(|it| it.listed.node == *node && it.ends_at > self.now)
    }

    fn launch(&mut self, node: &NodeName, (group, price): (&str, i64), first_lease: u64) {
        let launched = self.now + self.random.u64(0..=LAUNCH_WINDOW);
        let id = built_in(&format!("i-{}", self.random.u64(..)));
        self.instances.push(Instance {
            listed: billed_machine(id, node.clone(), group.into(), Purpose::Jobs, launched),
            price,
            shown_from: launched + self.random.u64(0..100),
            ready_at: launched + self.random.u64(30..2500),
            ends_at: launched
                + self.random.u64(0..=BOOT)
                + first_lease
                + self.random.u64(0..=SHUTDOWN),
        });
    }

    fn end_at(&mut self, id: &MachineId, at: u64) {
        let found =
            self.instances.iter_mut().find(|it| it.listed.id == *id && it.ends_at > self.now);
        found.into_iter().for_each(|it| it.ends_at = at.max(it.listed.launched));
    }

    fn is_unlucky(&mut self) -> bool {
        self.random.u8(..8) == 0
    }
}

#[derive(Debug, Default)]
struct Tally {
    months: usize,
    nearly_spent: usize,
    mostly_bytes: usize,
    launches: usize,
    refusals: usize,
    ended_by_the_steward: usize,
}

/// What `meter` does. Each step can be the last, can fail, or can lose its reply.
fn look(cloud: &mut Cloud, ledger: &mut Ledger, terms: PricedBudget, tally: &mut Tally) {
    ledger.count(terms.tariff, &cloud.bill(), None);
    // Jobs land on nodes that are on, and ask nobody.
    let seconds = cloud.random.bool().then(|| cloud.random.u64(0..200_000));
    ledger.note_needs(terms, |_| seconds);
    ledger.renew_leases(terms);
    ledger.unsaved.clear();
    if cloud.is_unlucky() {
        return;
    }
    for id in ledger.out_of_money().filter_map(|it| it.period.id.as_ref()) {
        if !cloud.is_unlucky() {
            cloud.end_at(id, cloud.now);
            tally.ended_by_the_steward += 1;
        }
    }
    for (id, end) in
        Vec::from_iter(ledger.undelivered().map(|it| (it.period.id.clone().unwrap(), it.lease.end)))
    {
        if !cloud.is_unlucky() {
            let late = cloud.random.u64(0..=SHUTDOWN);
            cloud.end_at(&id, end + late);
            if !cloud.is_unlucky() {
                ledger.note_delivered(&id, end);
            }
        }
    }
    let readings = ledger
        .traffic
        .senders
        .keys()
        .filter_map(|id| Some((id.clone(), cloud.firewalls.get(id)?.clone())));
    let mut readings = Vec::from_iter(readings);
    readings.retain(|_| !cloud.is_unlucky());
    for (id, limits) in ledger.renew_allowances(terms, readings) {
        if !cloud.is_unlucky() {
            let allowances = &mut cloud.firewalls.get_mut(&id).unwrap().allowances;
            limits.into_iter().for_each(|(at, it)| allowances.get_mut(&at).unwrap().limit = it);
        }
    }
}

/// What `admit` and the launch do.
fn start_job(cloud: &mut Cloud, ledger: &mut Ledger, terms: PricedBudget, tally: &mut Tally) {
    let group = GROUPS[cloud.random.usize(..2)];
    let first = cloud.random.u8(1..4);
    let nodes = Vec::from_iter(
        (first..=cloud.random.u8(first..5))
            .map(|it| built_in::<NodeName>(&format!("{}-{it}", group.0))),
    );
    let seconds = (!cloud.is_unlucky()).then(|| cloud.random.u64(60..20_000));
    let new = Vec::from_iter(
        nodes.iter().filter(|node| ledger.machines.iter().all(|it| it.period.node != **node)),
    );
    if ledger
        .reserve(
            terms,
            &Request {
                nodes: nodes.iter().map(|it| (it.clone(), built_in(group.0))).collect(),
                seconds,
            },
        )
        .is_err()
    {
        tally.refusals += 1;
        return;
    }
    for node in new {
        match cloud.random.u8(..10) {
            0 => ledger.cancel_launch(node, ledger.now),
            // It is killed first, or the node's address is taken.
            1 => {}
            _ if cloud.is_on(node) => {}
            _ => {
                cloud.launch(node, group, terms.spec.first_lease().as_secs());
                tally.launches += 1;
            }
        }
    }
}

fn run_cluster(seed: u64, tally: &mut Tally) {
    let mut cloud = Cloud {
        random: Rng::with_seed(seed),
        now: NEW_YEAR,
        has_traffic: seed.is_multiple_of(2),
        instances: Vec::new(),
        by_the_byte: BTreeMap::new(),
        firewalls: BTreeMap::new(),
        stored: BTreeMap::new(),
        billed: BTreeMap::new(),
    };
    let (dollars, lease) =
        (cloud.random.i128(80..1500), ["1m", "1h", "8h", "1d"][cloud.random.usize(..4)]);
    let groups = GROUPS.map(|(name, _)| {
        format!("{name}: {{ instance_type: a.b, max: 4, orphan_timeout: {lease} }}")
    });
    let spec = spec(&groups.join(", "), &format!("monthly: {dollars}"));
    let tariff = Tariff {
        prices: GROUPS
            .into_iter()
            .chain([("standing", STANDING)])
            .map(|(name, it)| (name.into(), Price { rate: hourly(it), read_at: Some(0) }))
            .collect(),
        groups: GROUPS
            .map(|(name, it)| {
                (built_in(name), GroupRates { highest: hourly(it), extras: Rate::default() })
            })
            .into(),
        standing: StandingRates { machines: hourly(STANDING), ..StandingRates::default() },
        channels: CHANNELS
            .into_iter()
            .filter(|_| cloud.has_traffic)
            .map(|(at, it)| (at, Money::from_micros(it)))
            .collect(),
        ..Tariff::default()
    };
    let (terms, mut ledger) = (
        PricedBudget { budget: spec.budget.unwrap(), tariff: &tariff, spec: &spec },
        Ledger::default(),
    );
    look(&mut cloud, &mut ledger, terms, tally);
    while cloud.billed.len() <= MONTHS_OF_A_CLUSTER + 1 {
        let pause = match cloud.random.u8(..20) {
            0 => cloud.random.u64(..6 * 86_400),
            1..=5 => cloud.random.u64(..5 * 3600),
            _ => cloud.random.u64(1..900),
        };
        cloud.pass_time(pause);
        look(&mut cloud, &mut ledger, terms, tally);
        match cloud.random.u8(..8) {
            0..=2 => start_job(&mut cloud, &mut ledger, terms, tally),
            // It has been idle, or the cloud takes it back.
            3 if !cloud.instances.is_empty() => {
                let id =
                    cloud.instances[cloud.random.usize(..cloud.instances.len())].listed.id.clone();
                cloud.end_at(&id, cloud.now);
            }
            _ => {}
        }
    }
    for (month, billed) in cloud.billed.iter().take(MONTHS_OF_A_CLUSTER) {
        let of_bytes = cloud.by_the_byte.get(month).unwrap_or(&0) / 3600;
        let (micros, counted) =
            (billed / 3600 + of_bytes, i128::from(ledger.spent(*month).micros()));
        assert!(
            micros <= dollars * 1_000_000,
            "seed {seed}: {month} cost {micros} of {dollars} dollars"
        );
        // Each period can round a millionth away, and a month's last bytes are counted in the next.
        assert!(
            micros - of_bytes <= counted + 1000,
            "seed {seed}: {month} cost {micros}, and the ledger has {counted}"
        );
        tally.months += 1;
        tally.mostly_bytes += usize::from(of_bytes > dollars * 400_000);
        tally.nearly_spent += usize::from(micros > dollars * 900_000);
    }
}

#[test]
fn no_month_passes_its_budget() {
    let mut tally = Tally::default();
    (0..CLUSTERS).for_each(|seed| run_cluster(seed, &mut tally));
    let Tally { months, nearly_spent, mostly_bytes, launches, refusals, ended_by_the_steward } =
        tally;
    // Or a ledger that refused everything would pass.
    assert!(
        months == 2000
            && nearly_spent > 500
            && mostly_bytes > 100
            && launches.min(refusals) > 20_000
            && ended_by_the_steward > 300,
        "{tally:?}"
    );
}
