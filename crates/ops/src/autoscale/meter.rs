//! The meter: counts what the cloud bills, and under a budget renews the nodes' leases or ends the nodes.
//!
//! It does that with or without slurmctld.

use std::{collections::HashMap, time::Duration};

use cluster_core::{
    model::{finding::bad_answer, money::seconds_since_1970},
    spec::Channel,
};
use cluster_playbook::slurm::{BUDGET_REASON, NodeFlag, NodeState, Unavailable};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::{
    connect_to_controller, end_machine,
    files::StewardFiles,
    gateway::{Order, client::GatewayClient},
    in_time,
    ledger_files::OpenLedger,
    unavailable::set_unavailable,
    waiting_jobs::{QueuedJobs, review},
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        slurmctld::{order_slurm, running_slurm},
    },
    spending::{
        budget::PricedBudget,
        job_runs::{SeenJob, seen_jobs},
        ledger::{Ledger, MeteredMachine},
        summary::Summary,
        tariff::Tariff,
    },
    store::spending::unusable,
};

const BILL_DEADLINE: Duration = Duration::from_secs(60);
/// One node that hangs must not cost the others their leases.
const DELIVERY_DEADLINE: Duration = Duration::from_secs(20);
const USED_UP: &str = "this month's budget is used up";

/// The ledger as one look has left it.
#[derive(Serialize, Deserialize)]
pub(super) struct Counted {
    pub(super) ledger: Ledger,
    pub(super) tariff: Tariff,
    /// Whether it was under a budget. During an `up`, the gateway has a new config before the lab.
    has_leases: bool,
}

impl Counted {
    pub(super) fn new(open: OpenLedger, spec: &Spec) -> Self {
        Self { ledger: open.ledger, tariff: open.tariff, has_leases: spec.budget.is_some() }
    }
}

/// What the ledger needs to know of the queue.
#[derive(Serialize, Deserialize)]
pub(super) struct QueueReport {
    jobs: Vec<SeenJob>,
    /// When it was taken by the controller's clock, and how many seconds ago.
    taken_at: u64,
    age: u64,
    seconds_left: HashMap<String, Option<u64>>,
}

impl QueueReport {
    fn new(queue: &QueuedJobs, nodes: &[Node]) -> Self {
        Self {
            jobs: seen_jobs(queue.jobs.iter().map(|it| &it.record), nodes),
            taken_at: queue.now,
            age: queue.taken.elapsed().as_secs(),
            seconds_left: queue.seconds_left(),
        }
    }
}

pub(super) fn terms<'a>(spec: &'a Spec, tariff: &'a Tariff) -> Option<PricedBudget<'a>> {
    spec.budget.map(|budget| PricedBudget { budget, tariff, spec })
}

/// Opens the ledger, and counts up to now. The caller saves it. Under a budget, it fails if a price is not known.
pub(super) async fn count(session: &Session<'_>) -> Result<Option<OpenLedger>> {
    let has_budget = session.spec.budget.is_some();
    let Some(mut open) = OpenLedger::open(StewardFiles::of(session), has_budget).await? else {
        return Ok(None);
    };
    let late = |_| Finding::error(Code::CloudFailed, "the cloud does not answer");
    let cloud = session.sites.billing()?;
    let mut bill = timeout(BILL_DEADLINE, cloud.bill()).await.map_err(late)??;
    if open.tariff.channels.contains_key(&Channel::Files) {
        // Without it, all that was written goes on counting.
        let size = timeout(DELIVERY_DEADLINE, cloud.stored_bytes()).await;
        bill.stored_bytes = size.ok().and_then(Result::ok);
    }
    if open.assumed.is_some() && open.ledger.is_ahead_of(&bill) {
        open.begin_anew()?;
    }
    if open.ledger.is_ahead_of(&bill) {
        return Err(unusable("is ahead of the cloud's clock"));
    }
    let off = open.switched_off(bill.now);
    let unpriced = open.ledger.count(&open.tariff, &bill, off);
    if let Some(sent) =
        StewardFiles::of(session).sent_to_lab().filter(|_| session.spec.is_on_gateway())
    {
        open.ledger.count_traffic(&open.tariff, sent);
    }
    open.assumed.iter().for_each(|amount| open.ledger.assume_spent(*amount));
    if has_budget && !unpriced.is_empty() {
        open.save()?;
        let finding = Finding::error(
            Code::NoPrice,
            format!("the price of {} is not known", join(unpriced, ", ")),
        );
        return Err(finding
            .remedy("run `cluster up`; if that does not find the price, give it in `aws.prices`"));
    }
    Ok(Some(open))
}

/// Counts and renews the leases, here or on the gateway.
pub(super) async fn look(
    session: &Session<'_>,
    queue: Option<QueueReport>,
) -> Result<Option<Counted>> {
    if let Some(gateway) = GatewayClient::of(session) {
        return gateway.ask(&Order::Look(queue)).await;
    }
    let began = Instant::now();
    let Some(mut open) = count(session).await? else { return Ok(None) };
    let OpenLedger { ledger, tariff, .. } = &mut open;
    if let Some(QueueReport { jobs, taken_at, age, .. }) = &queue {
        ledger.note_jobs(jobs, *taken_at, age.saturating_add(began.elapsed().as_secs()));
    }
    match terms(session.spec, tariff) {
        Some(terms) => {
            if let Some(left) = queue.map(|it| it.seconds_left) {
                ledger
                    .note_needs(terms, |node| left.get(node.as_str()).copied().unwrap_or(Some(0)));
            }
            ledger.renew_leases(terms);
        }
        None => ledger.drop_leases(),
    }
    open.save()?;
    Ok(Some(Counted::new(open, session.spec)))
}

pub(crate) async fn meter(session: &mut Session<'_>) -> OrStop {
    let (files, spec) = (StewardFiles::of(session), session.spec);
    let Some(_only_one) = files.try_lock("meter")? else { return Ok(()) };
    let nodes = files.record()?.nodes;
    let controller = connect_to_controller(session).await?;
    let queue = QueuedJobs::fetch(&controller).await.ok().flatten();
    // No later than the ledger's `now`, so no lease comes out too long.
    let (at, report) = (Instant::now(), queue.as_ref().map(|it| QueueReport::new(it, &nodes)));
    let Counted { ledger, tariff, has_leases } = match look(session, report).await {
        Ok(Some(look)) => look,
        Ok(None) => return Ok(()),
        Err(finding) => {
            let first = || Summary::uncounted(seconds_since_1970());
            let mut summary = files.last_summary().unwrap_or_else(first);
            summary.failure = Some((finding.message.clone(), finding.remedy.clone()));
            summary.is_cut_off = finding.code == Code::LinkDown;
            session.found(files.publish(&summary, spec.budget).err());
            let level = if spec.budget.is_some() { Level::Error } else { Level::Warning };
            session.found([Finding { level, ..finding }]);
            return Ok(());
        }
    };
    let terms = terms(spec, &tariff).filter(|_| has_leases);
    let mut summary = Summary::new(&ledger, terms, seconds_since_1970());
    if let Some(terms) = terms {
        let ending: Vec<_> = ledger.out_of_money().collect();
        summary.is_at_limit = ledger.is_short(terms);
        let result = end_nodes(session, queue.as_ref().map(|_| &controller), &ending).await;
        session.tolerate(result);
        deliver_leases(session, &ledger, at).await;
    }
    if let Some(queue) = &queue {
        // Also with no budget, since jobs can still be waiting for one that has been lifted.
        let room = terms.map(|terms| (terms, ledger.room_for_launches(terms)));
        let waiting = review(session, &controller, queue, &nodes, room).await;
        summary.waiting = session.tolerate(waiting).unwrap_or(0);
        let result = drain_if_short(session, &controller, &nodes, summary.is_at_limit).await;
        session.tolerate(result);
    }
    let published = files.publish(&summary, spec.budget);
    if terms.is_some() {
        super::allowances::renew(session, &ledger, &tariff).await;
    }
    Ok(published?)
}

/// `controller` is `None` if slurmctld does not answer.
async fn end_nodes(
    session: &mut Session<'_>,
    controller: Option<&Remote>,
    machines: &[&MeteredMachine],
) -> OrStop {
    let names = Vec::from_iter(machines.iter().map(|it| &it.period.node));
    if let Some(controller) = controller.filter(|_| !names.is_empty()) {
        let result =
            set_unavailable(session, controller, &names, Unavailable::OverBudget, USED_UP).await;
        session.tolerate(result);
    }
    for (node, id) in
        machines.iter().filter_map(|it| Some((&it.period.node, it.period.id.as_ref()?)))
    {
        session.working(node.as_str(), "ending its instance, since its lease can't be renewed");
        end_machine(session, node, id).await?;
    }
    Ok(())
}

async fn deliver_leases(session: &mut Session<'_>, ledger: &Ledger, at: Instant) {
    let due: Vec<_> = ledger
        .undelivered()
        .filter_map(|it| Some((it.period.id.as_ref()?, it.lease.end)))
        .collect();
    if due.is_empty() {
        return;
    }
    let Some(inventory) = session.tolerate(session.sites.find(session.spec).await) else { return };
    let host_of =
        |id: &MachineId| inventory.hosts.iter().find(|host| host.machine_id() == Some(id));
    let hosts = due.iter().filter_map(|(id, end)| Some((host_of(id)?, *id, *end)));
    let results = in_parallel(hosts, async |(host, id, end)| {
        let until = at + Duration::from_secs(end - ledger.now);
        let late = "it did not take its lease in time";
        in_time(host, DELIVERY_DEADLINE, late, deliver(session, host, until))
            .await
            .map(|()| (id, end))
    });
    let results = results.await;
    session.found(results.iter().filter_map(|it| it.clone().err()));
    let delivered = results.into_iter().flatten().map(|(id, end)| (id.clone(), end));
    let noted = note_delivered(session, delivered.collect()).await;
    session.found(noted.err());
}

/// Notes that each machine will end itself at that moment.
pub(super) async fn note_delivered(
    session: &Session<'_>,
    leases: Vec<(MachineId, u64)>,
) -> Result<()> {
    if let Some(gateway) = GatewayClient::of(session) {
        return gateway.ask(&Order::Delivered(leases)).await;
    }
    let note = |ledger: &mut Ledger, _: &Tariff| {
        leases.iter().for_each(|(id, end)| ledger.note_delivered(id, *end))
    };
    OpenLedger::amend(StewardFiles::of(session), note).await.map(drop)
}

async fn deliver(session: &Session<'_>, host: &Host, until: Instant) -> Result<()> {
    let remote = session.connect(host).await?;
    let answer =
        remote.query("reading its clocks", Script::of(calls::budget::show_clocks())).await?;
    let left = until.saturating_duration_since(Instant::now()).as_secs();
    let later = |clock: &str| Some(clock.parse::<u64>().ok()?.checked_add(left)?.to_string());
    let lease = || {
        let [boot, uptime, time] =
            Vec::from_iter(answer.text("clocks").split(' ')).try_into().ok()?;
        Some([boot.to_owned(), later(uptime)?, later(time)?])
    };
    let [boot, uptime, time] = lease().ok_or_else(|| bad_answer("clock", answer.text("clocks")))?;
    remote
        .query(
            "renewing its lease",
            Script::strict().call(calls::budget::save_lease(boot, uptime, time)),
        )
        .await
        .map(drop)
}

/// A job can land on a node that is on already, with no launch to refuse.
async fn drain_if_short(
    session: &mut Session<'_>,
    controller: &Remote,
    nodes: &[Node],
    is_short: bool,
) -> OrStop {
    let states = running_slurm(controller).await?.nodes;
    let is_due = |state: &NodeState| match is_short {
        true => !state.is_out_of_service() && !state.is_asleep() && !state.is(NodeFlag::PoweringUp),
        false => state.is_drained_for_money() && !state.is(NodeFlag::PowerDown),
    };
    let elastic = nodes.iter().filter(|it| it.elastic.is_some()).map(|it| &it.name);
    let names = hostlist::fold(
        elastic.filter(|it: &&NodeName| states.get(it.as_str()).is_some_and(is_due)),
    );
    match (names.is_empty(), is_short) {
        (true, _) => Ok(()),
        (false, true) => {
            let reason = format!("{BUDGET_REASON}too little is left for new jobs");
            order_slurm(
                session,
                controller,
                &format!("draining {names}"),
                calls::slurm::drain_nodes(&names, &reason),
            )
            .await
        }
        (false, false) => {
            order_slurm(
                session,
                controller,
                &format!("putting back {names}"),
                calls::slurm::resume_nodes(&names),
            )
            .await
        }
    }
}
