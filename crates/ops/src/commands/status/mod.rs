//! `status`. It needs only the controller or a login node, and no sudo.

pub(super) mod cards;
mod room;

use std::time::Duration;

use cluster_core::spec::{Share, Source};
use cluster_host::stored::{self, Stored};
use cluster_playbook::{
    cluster::Overview,
    features::{disk_use, snapshots::report::SnapshotState},
    slurm::{self, JobStatus, Reservation},
};
use indexmap::IndexMap;
use serde::Serialize;

use self::{cards::CardSources, room::Room};
use crate::{
    autoscale::unavailable::group_findings,
    prelude::*,
    session::{
        Session,
        context::Context,
        health::self_drain,
        hosts::controller_of,
        installed::Installed,
        report::{NodeStatus, Report},
        slurmctld::{Snapshot, controller_stopped},
        spending::read_summary,
    },
    spending::summary::Spending,
};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Default, Serialize)]
pub struct Status {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub storage: Vec<ShareStatus>,
    /// `None` if slurmctld does not answer, like the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<Vec<JobStatus>>,
    /// Those that have not ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservations: Option<Vec<Reservation>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spending: Option<Spending>,
    /// `None` if they are off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<SnapshotState>,
}

/// The state of one share, as the controller sees it.
#[derive(Clone, Debug, Serialize)]
pub struct ShareStatus {
    pub path: HostPath,
    /// What is behind it, as [`cluster_core::spec::Share::kind`] says.
    pub kind: &'static str,
    pub available: bool,
    /// The size of the whole file system that it is on.
    pub size_mib: Option<u64>,
    pub used_mib: Option<u64>,
}

pub async fn status(context: &Context<'_>, spec: &Spec) -> Report<Status> {
    Session::run(context, spec, async |session| {
        let inventory = session.sites.find(spec).await?;
        // It leaves out only the instances' details, so it is no cause for a warning.
        session.found(inventory.left_out_warning().map(|it| Finding { level: Level::Info, ..it }));
        let mut status = Status::default();
        let described = describe(session, &inventory.hosts, &mut status).await;
        session.tolerate(described);
        Ok(status)
    })
    .await
}

/// Shows the status again and again, also after the controller has been away. Never returns.
pub async fn watch(
    context: &Context<'_>,
    spec: &Spec,
    mut show: impl FnMut(&Report<Status>),
) -> Report {
    loop {
        let (mut session, mut status) = (Session::new(context, spec), Status::default());
        let described = async {
            let hosts = session.sites.find(spec).await?.hosts;
            let described = describe(&mut session, &hosts, &mut status).await;
            if described.as_ref().is_err_and(|finding| finding.code == Code::HostUnreachable) {
                session.disconnect(controller_of(&hosts)?).await;
            }
            described
        };
        let failure = described.await.err();
        session.report.findings.extend(failure);
        show(&session.report.with(status));
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

/// Fills `status`, and the nodes in the session's report, as far as it gets.
pub(super) async fn describe(
    session: &mut Session<'_>,
    hosts: &[Host],
    status: &mut Status,
) -> Result<()> {
    let spec = session.spec;
    if controller_of(hosts)?.is_off() {
        let report = &mut session.report;
        report.cluster = Some(spec.name.clone());
        report.nodes = hosts.iter().filter_map(unmeasured_status).collect();
        report.describe_machines(hosts);
        return Ok(());
    }
    let (controller, record, recorded) = overview(session, hosts).await?;
    let shares = recorded.as_ref().map(|it| it.storage.clone()).unwrap_or_default();
    let mut script = Script::of(calls::slurm::show_shares(shares.keys()))
        .call(calls::guards::show_disk_report("warnings"))
        .call(calls::snapshot_requests::show_snapshot_report());
    if recorded.as_ref().is_some_and(Spec::is_metered) {
        script = script.call(calls::slurm::show_spending_summary());
    }
    script = script
        .call(calls::slurm::show_time())
        .call(calls::slurm::require_controller())
        .call(calls::scheduling::show_obstacles());
    if record.nodes.iter().any(|node| !node.gpus.is_empty()) {
        script = script
            .call(calls::scheduling::show_partitions())
            .call(calls::slurm::describe_jobs_on_gpu_nodes());
    }
    let usage = controller.query_as(Privilege::LoginUser, "measuring what is in use", script);
    let (snapshot, usage) =
        tokio::try_join!(Snapshot::take(&controller, Privilege::LoginUser), usage)?;
    let report = &mut session.report;
    report.cluster = Some(record.name);
    report.describe(&record.nodes, snapshot.as_ref());
    report.describe_machines(hosts);
    let groups = snapshot.iter().flat_map(|it| group_findings(&record.nodes, it, Level::Warning));
    report.findings.extend(groups);
    let now = usage.text("now").parse().unwrap_or(u64::MAX);
    status.reservations =
        usage.section("reservations").map(|it| slurm::parse_reservations(it, now));
    let reservations = status.reservations.as_deref().unwrap_or_default();
    describe_cards(report, &record.nodes, snapshot.as_ref(), reservations, &usage, now);
    let state = |name: &str| snapshot.as_ref()?.nodes.get(name);
    let samples = |name: &str| state(name)?.samples.as_ref().filter(|it| it.is_fresh(now));
    let states = record.nodes.iter().filter_map(|node| state(node.name.as_str()));
    report.findings.extend(states.filter_map(|it| self_drain(it, Level::Warning)));
    let names = record.nodes.iter().map(|node| node.name.as_str());
    report
        .findings
        .extend(cards::held_updates(names.filter_map(|name| Some((name, samples(name)?)))));
    status.jobs =
        snapshot.as_ref().map(|it| it.jobs.iter().map(|job| job.status.clone()).collect());
    status.jobs.iter_mut().flatten().for_each(|job| job.count_from(now));
    let obstacles = slurm::waits::Obstacles::parse(&usage, now);
    for job in status.jobs.iter_mut().flatten() {
        job.explanation =
            job.reason.as_ref().map(|it| obstacles.explain(it, &job.id, &job.partition));
    }
    let (spending, warning) =
        read_summary(&usage, recorded.and_then(|it| it.budget), Level::Warning);
    status.spending = spending;
    report.findings.extend(warning);
    report.findings.extend(disk_use::report::Report::parse(usage.text("disk-report")).alarms());
    status.snapshots = SnapshotState::read(&usage);
    report.findings.extend(status.snapshots.iter().flat_map(SnapshotState::findings));
    status.storage = shares.iter().map(|(path, share)| share_status(path, share, &usage)).collect();
    snapshot.map(drop).ok_or_else(|| controller_stopped(&controller))
}

/// Adds the cards to the report's nodes, which are `nodes`. What `answer` lacks is left out.
pub(super) fn describe_cards(
    report: &mut Report,
    nodes: &[Node],
    snapshot: Option<&Snapshot>,
    reservations: &[Reservation],
    answer: &Answer,
    now: u64,
) {
    let holders = &slurm::holders(&slurm::parse_details(answer));
    let jobs = snapshot.iter().flat_map(|it| &it.jobs);
    let jobs = &jobs.map(|job| (job.status.id.as_str(), job)).collect();
    let partitions = slurm::parse_partitions(answer);
    let starts = snapshot.iter().flat_map(|it| &it.jobs).filter_map(|it| it.status.expected_start);
    let next_start_in = starts.min().unwrap_or(now).saturating_sub(now);
    for (status, node) in report.nodes.iter_mut().zip(nodes).filter(|it| !it.1.gpus.is_empty()) {
        let state = snapshot.and_then(|it| it.nodes.get(node.name.as_str()));
        let held = state.map(|it| it.held_cards.as_slice()).unwrap_or_default();
        let samples = state.and_then(|it| it.samples.as_ref()).filter(|it| it.is_fresh(now));
        let room = Room::of(
            node,
            state.filter(|_| status.takes_jobs),
            &partitions,
            reservations,
            next_start_in,
        );
        status.cards = cards::of_node(node, &CardSources { held, holders, jobs, samples }, room);
    }
}

/// From the controller's record, or else from the copy that a login node has, which lacks the config.
pub(super) async fn overview(
    session: &Session<'_>,
    hosts: &[Host],
) -> Result<(Remote, Overview, Option<Spec>)> {
    let no_record = match Installed::among(session, session.spec, hosts).await {
        Ok(Installed { controller, record, .. }) => {
            let spec = record.spec();
            return Ok((
                controller,
                Overview { name: record.name, nodes: record.nodes },
                Some(spec),
            ));
        }
        Err(finding)
            if finding.code == Code::NoCluster && session.spec.source == Source::HostsFlag =>
        {
            finding
        }
        Err(finding) => return Err(finding),
    };
    let host = session.connect(controller_of(hosts)?).await?;
    let script = Script::of(calls::common::show_state(Overview::NAME));
    let answer = host.query_as(Privilege::LoginUser, "reading the overview", script).await?;
    Ok((host, stored::read(&answer)?.ok_or(no_record)?, None))
}

/// For when the controller is not there to ask.
fn unmeasured_status(host: &Host) -> Option<NodeStatus> {
    Some(NodeStatus {
        name: host.name.clone()?,
        roles: host.roles.clone(),
        state: "unknown".into(),
        reason: None,
        address: host.address?,
        public_address: None,
        cpus: 0,
        cpus_in_use: 0,
        memory_mib: 0,
        gpus: 0,
        gpu_types: IndexMap::new(),
        partitions: host.partitions.clone(),
        cards: Vec::new(),
        takes_jobs: false,
        explanation: None,
        features: Vec::new(),
        instance: None,
    })
}

fn share_status(path: &HostPath, share: &Share, usage: &Answer) -> ShareStatus {
    let mut numbers = usage.text(&format!("share {path}")).split_whitespace().map(str::parse);
    let (size, used_mib) =
        (numbers.next().and_then(|n| n.ok()), numbers.next().and_then(|n| n.ok()));
    // A file system that grows by itself reports a size such as 8 EiB.
    let size_mib = size.filter(|_| !share.is_managed());
    ShareStatus {
        path: path.clone(),
        kind: share.kind(),
        available: size.is_some(),
        size_mib,
        used_mib,
    }
}
