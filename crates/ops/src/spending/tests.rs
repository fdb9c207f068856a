use std::time::Instant;

use cluster_core::{
    fixtures::billed_machine,
    model::money::{Month, Rate},
    sites::billing::{Bill, BilledMachine, Price, Purpose},
    spec::{self, Flags},
};
use cluster_host::stored;

use super::{
    budget::{PricedBudget, Request},
    job_runs::JobRun,
    ledger::{Ledger, Line, Sent, SwitchedOff},
    statement::{CostGroup, Statement},
    summary::Summary,
    tariff::{GroupRates, StandingRates, Tariff},
};
use crate::{
    prelude::*,
    store::spending::{parse_ledger, parse_lines},
};

/// 2027-01-01, 00:00 UTC.
pub(super) const NEW_YEAR: u64 = 1_798_761_600;
/// A dollar a second.
const DEAR: i64 = 3_600_000_000;

pub(super) fn spec(groups: &str, budget: &str) -> Spec {
    let text = format!(
        "name: x\nbudget: {{ {budget} }}\npartitions: {{ gpu: {{ max_time: 2d }} }}\naws: {{ region: us-east-1, ssh_allowed_cidrs: [10.0.0.0/8], \
         controller: {{ instance_type: m7i.large }}, groups: {{ {groups} }} }}"
    );
    spec::load(Some(&text), "/".as_ref(), &[], &Flags::default()).spec.unwrap()
}

pub(super) fn hourly(micros: i64) -> Rate {
    Rate::hourly(Money::from_micros(micros))
}

/// Nodes at a dollar a second, and nothing standing.
struct Fixture {
    spec: Spec,
    tariff: Tariff,
    ledger: Ledger,
    bill: Bill,
}

impl Fixture {
    fn new(budget: &str) -> Self {
        let tariff = Tariff {
            prices: [("g.1".into(), Price { rate: hourly(DEAR), read_at: Some(0) })].into(),
            groups: [(
                built_in("gpu"),
                GroupRates { highest: hourly(DEAR), extras: Rate::default() },
            )]
            .into(),
            ..Tariff::default()
        };
        let spec = spec("gpu: { instance_type: g.1, max: 30 }", budget);
        let mut fixture = Self { spec, tariff, ledger: Ledger::default(), bill: Bill::default() };
        fixture.look(0);
        fixture
    }

    fn look(&mut self, at: u64) {
        self.bill.now = NEW_YEAR + at;
        assert!(self.ledger.count(&self.tariff, &self.bill, None).is_empty());
        let terms = PricedBudget {
            budget: self.spec.budget.unwrap(),
            tariff: &self.tariff,
            spec: &self.spec,
        };
        self.ledger.renew_leases(terms);
        let due = Vec::from_iter(
            self.ledger.undelivered().map(|it| (it.period.id.clone().unwrap(), it.lease.end)),
        );
        due.iter().for_each(|(id, end)| self.ledger.note_delivered(id, *end));
    }

    fn launch(&mut self, number: u32, at: u64) -> &mut BilledMachine {
        let (id, node) =
            (built_in(&format!("i-{at}-{number}")), built_in(&format!("gpu-{number}")));
        self.bill.machines.push(billed_machine(
            id,
            node,
            "g.1".into(),
            Purpose::Jobs,
            NEW_YEAR + at,
        ));
        self.bill.machines.last_mut().unwrap()
    }

    fn reserve(&mut self, numbers: &[u32], seconds: u64) -> Result<(), String> {
        let nodes =
            numbers.iter().map(|it| (built_in(&format!("gpu-{it}")), built_in("gpu"))).collect();
        let terms = PricedBudget {
            budget: self.spec.budget.unwrap(),
            tariff: &self.tariff,
            spec: &self.spec,
        };
        self.ledger
            .reserve(terms, &Request { nodes, seconds: Some(seconds) })
            .map_err(|it| it.to_string())
    }

    fn run(&mut self, id: &str, user: &str, node: u32, share: u64, time: std::ops::Range<u64>) {
        let (shares, start) =
            (vec![(built_in(&format!("gpu-{node}")), share)], NEW_YEAR + time.start);
        let run = JobRun {
            id: id.into(),
            user: user.into(),
            shares,
            started: start,
            start,
            end: NEW_YEAR + time.end,
        };
        self.ledger.unsaved.push((Month::of(start), Line::Job(run)));
    }

    fn rows(&self, month: &str, by: CostGroup) -> String {
        let month = month.parse().unwrap();
        let lines = Vec::from_iter(
            self.ledger.unsaved.iter().filter(|it| it.0 == month).map(|it| it.1.clone()),
        );
        let statement = Statement::new(&self.ledger, &lines, month, by);
        assert_eq!(statement.total, self.ledger.spent(month));
        join(statement.rows.iter().map(|it| format!("{} {}", it.name, it.usd.dollars())), ", ")
    }
}

#[test]
fn a_lease_outlasts_any_short_drop_of_the_link() {
    let text = "name: x\nbackend: hybrid\nssh: { hosts: [{ host: head, roles: [controller, compute] }] }\nbudget: { monthly: 1000000 }\n\
        aws: { region: us-east-1, ssh_allowed_cidrs: [10.0.0.0/8], groups: { gpu: { instance_type: g.1, max: 1, orphan_timeout: 5m } } }";
    let mut it = Fixture::new("monthly: 1000000");
    it.spec = spec::load(Some(text), "/".as_ref(), &[], &Flags::default()).spec.unwrap();
    it.launch(1, 0).is_ready = true;
    for now in (15..1000).step_by(15) {
        it.look(now);
        assert!(it.ledger.machines[0].lease.end >= NEW_YEAR + now + 360, "at {now}");
    }
}

fn with_every_kind_of_row() -> Fixture {
    let mut it = Fixture::new("monthly: 1000000");
    it.reserve(&[1, 2, 3], 60).unwrap();
    (1..=3).for_each(|number| _ = it.launch(number, 0));
    it.bill.machines[2].is_on = false;
    it.look(20);
    // The second fails its set-up.
    (it.bill.machines[0].is_ready, it.bill.machines[1].is_on) = (true, false);
    it.look(100);
    it.run("7", "ada", 1, 500_000, 90..190);
    it.run("8", "bob", 1, 250_000, 150..170);
    it.run("8", "bob", 1, 250_000, 200..240);
    it.look(200);
    it.bill.machines[0].is_on = false;
    it.look(300);
    it
}

#[test]
fn rows_add_up_for_two_users_a_requeue_a_failed_set_up_and_a_short_life() {
    let it = with_every_kind_of_row();
    let rest = "unused 75, idle 70, boot 250, standing 0";
    assert_eq!(it.rows("2027-01", CostGroup::User), format!("ada 50, bob 15, {rest}"));
    assert_eq!(it.rows("2027-01", CostGroup::Job), format!("7 50, 8 15, {rest}"));
    assert_eq!(it.rows("2027-01", CostGroup::Group), format!("gpu 65, {rest}"));
}

#[test]
fn a_job_gets_all_its_nodes_or_none_and_a_cheap_one_passes() {
    // A node is paid for through 10 minutes of boot, its job, 10 idle minutes and 5 of shutdown.
    let mut it = Fixture::new("monthly: 18000");
    assert_eq!(it.reserve(&[1, 2], 3600), Ok(()));
    assert_eq!(it.reserve(&[3, 4], 3600), Err("$10200.00".into()));
    assert_eq!(it.reserve(&[3], 3600), Ok(()));
    assert_eq!([it.reserve(&[4], 3600).is_ok(), it.reserve(&[4], 60).is_ok()], [false, true]);
    assert_eq!(it.ledger.launches.len(), 4);
    // None of them shows up, and the meter was there to see that.
    it.look(600);
    assert_eq!((it.ledger.launches.len(), it.ledger.spent(it.ledger.month())), (0, Money::ZERO));
}

#[test]
fn what_the_meter_did_not_see_is_counted_to_the_end_of_its_lease() {
    let mut it = Fixture::new("monthly: 1000000");
    it.reserve(&[1], 60).unwrap();
    it.launch(1, 0).is_ready = true;
    it.look(100);
    it.reserve(&[2], 60).unwrap();
    it.bill.machines.clear();
    it.look(86_400);
    let statement = Statement::new(
        &it.ledger,
        &Vec::from_iter(it.ledger.unsaved.iter().map(|it| it.1.clone())),
        it.ledger.month(),
        CostGroup::User,
    );
    assert_eq!(
        (statement.total.dollars(), statement.estimated.dollars()),
        (100.0 + 3900.0 + 2520.0, 3900.0 + 2520.0)
    );
}

#[test]
fn leases_shrink_to_the_money_unless_jobs_may_finish() {
    for (at_limit, ends_at) in [("stop", Some(4680)), ("finish", None)] {
        let mut it = Fixture::new(&format!("monthly: 5000, at_limit: {at_limit}"));
        it.reserve(&[1], 60).unwrap();
        it.launch(1, 0).is_ready = true;
        let mut looks = (0..10_000).step_by(20);
        let end = looks.find(|at| {
            it.look(*at);
            it.ledger.out_of_money().count() == 1
        });
        assert_eq!(end, ends_at);
    }
}

#[test]
fn a_node_across_the_months_end_is_split_and_an_earlier_clock_refunds_nothing() {
    const JANUARY: u64 = 31 * 86_400;
    let mut it = Fixture::new("monthly: 5000");
    it.look(JANUARY - 100);
    it.reserve(&[1], 60).unwrap();
    it.launch(1, JANUARY - 100).is_ready = true;
    it.look(JANUARY - 100);
    it.look(JANUARY + 50);
    it.look(JANUARY - 10);
    assert_eq!(it.rows("2027-01", CostGroup::User), "idle 100, boot 0, standing 0");
    assert_eq!(it.rows("2027-02", CostGroup::User), "idle 50, boot 0, standing 0");
    it.bill.now = NEW_YEAR;
    assert!(it.ledger.is_ahead_of(&it.bill));
}

#[test]
fn a_cluster_that_was_switched_off_pays_only_for_its_disks() {
    for (word, dollars) in [(None, 30_000.0), (Some(false), 20_220.0), (Some(true), 10_440.0)] {
        let mut it = Fixture::new("monthly: 1000000");
        let rate = hourly(DEAR);
        it.tariff.standing =
            StandingRates { until_down: rate, until_deleted: rate, ..StandingRates::default() };
        it.launch(0, 0).purpose = Purpose::Standing;
        it.look(0);
        (it.bill.machines[0].launched, it.bill.now) = (NEW_YEAR + 9900, NEW_YEAR + 10_000);
        it.ledger.count(
            &it.tariff,
            &it.bill,
            word.map(|is_down| SwitchedOff { at: NEW_YEAR, is_down }),
        );
        assert_eq!(it.ledger.spent(it.ledger.month()).dollars(), dollars, "{word:?}");
    }
}

#[test]
fn admins_are_warned_by_what_is_left_for_jobs() {
    let mut it = Fixture::new("monthly: 10000");
    it.tariff.standing.until_deleted = Rate::monthly("5000".parse().unwrap());
    let mut warning_after = |spent: &str| {
        it.ledger.assume_spent(spent.parse().unwrap());
        let terms =
            PricedBudget { budget: it.spec.budget.unwrap(), tariff: &it.tariff, spec: &it.spec };
        Summary::new(&it.ledger, Some(terms), 0)
            .finding(it.spec.budget, 0, Level::Error)
            .map(|it| it.message)
    };
    assert_eq!(warning_after("3999"), None);
    assert_eq!(
        warning_after("4000").unwrap(),
        "2027-01 has cost $4000.00 of its $10000.00 budget, and $1000.00 is left for jobs"
    );
}

#[test]
fn traffic_counts_once_also_when_its_counter_begins_anew() {
    let mut it = Fixture::new("monthly: 1000");
    let price = Price { rate: Rate::monthly(Money::from_micros(90_000)), read_at: None };
    it.tariff.prices.insert(spec::TRAFFIC_PRICE.into(), price);
    let mut read = |counter: &str, bytes| {
        it.ledger.count_traffic(&it.tariff, Sent { counter: counter.into(), bytes });
        it.ledger.spent(it.ledger.month()).micros()
    };
    // None of these steps costs a whole micro-dollar.
    (1..1 << 17).for_each(|step| _ = read("first", step << 13));
    assert_eq!(
        [read("first", 1 << 30), read("first", 1 << 30), read("second", 2 << 30)],
        [90_000, 90_000, 270_000]
    );
    let statement = Statement::new(&it.ledger, &[], it.ledger.month(), CostGroup::User);
    assert_eq!(statement.total.micros(), 270_000);
}

/// The samples were written by a steward of the release that brought the format in, and never change.
#[test]
fn the_released_format_opens_whole() {
    let sample = |name: &str| fs_err::read_to_string(format!("formats/1/spending/{name}")).unwrap();
    let (ledger, tariff) = (
        parse_ledger(&sample("ledger.json")).unwrap(),
        stored::parse::<Tariff>(&sample("tariff.json")).unwrap(),
    );
    assert_eq!(
        [stored::text(&ledger), stored::text(&tariff)],
        ["ledger.json", "tariff.json"].map(sample)
    );
    let with_traffic = sample("gateway-ledger.json");
    assert_eq!(stored::text(&parse_ledger(&with_traffic).unwrap()), with_traffic);
    let (month, totals) = ledger.months.iter().next().unwrap();
    let file = sample(&format!("{month}.jsonl"));
    let lines = parse_lines(file.as_bytes(), totals.bytes, *month).unwrap();
    assert_eq!(join(lines.iter().map(|it| format!("{}\n", serde_json::json!(it))), ""), file);
    assert_eq!(Statement::new(&ledger, &lines, *month, CostGroup::Job).total, ledger.spent(*month));
    assert!(parse_lines(&file.as_bytes()[1..], totals.bytes, *month).is_err());
    assert!(
        parse_ledger(&sample("ledger.json")[..200]).unwrap_err().message.ends_with("is damaged")
    );
}

/// docs/benchmarks.md has its time.
#[test]
#[allow(clippy::print_stdout)]
fn a_year_of_100_000_launches_is_summed() {
    let mut it = Fixture::new("monthly: 1000000");
    for launch in 0..100_000 {
        let (at, node) = (launch * 315, launch as u32 % 30 + 1);
        it.bill.machines.clear();
        it.launch(node, at).is_on = false;
        it.bill.now = NEW_YEAR + at + 100;
        it.ledger.count(&it.tariff, &it.bill, None);
        it.run(
            &launch.to_string(),
            &format!("user{}", launch % 50),
            node,
            1_000_000,
            at + 40..at + 90,
        );
    }
    let file = |month| {
        join(
            it.ledger
                .unsaved
                .iter()
                .filter(|it| it.0 == month)
                .map(|it| serde_json::to_string(&it.1).unwrap()),
            "\n",
        )
    };
    let files = Vec::from_iter(it.ledger.months.keys().map(|month| (*month, file(*month))));
    let start = Instant::now();
    let total = |(month, file): &(Month, String)| {
        let lines = parse_lines(file.as_bytes(), file.len() as u64, *month).unwrap();
        Statement::new(&it.ledger, &lines, *month, CostGroup::User).total
    };
    assert_eq!(files.iter().map(total).sum::<Money>().dollars(), 100_000.0 * 100.0);
    println!("summed in {:?}", start.elapsed());
}
