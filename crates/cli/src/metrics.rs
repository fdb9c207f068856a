//! `metrics`: the report of `status` as Prometheus text. docs/metrics.md lists the names.
//!
//! No label holds a job's id or name, since each new value is a new series for ever.

use std::{collections::HashMap, io::Write, os::unix::fs::PermissionsExt, path::Path};

use cluster_core::{
    model::{
        finding::{Code, Finding, Result},
        money::Money,
    },
    spec::Role,
};
use cluster_ops::{
    commands::status::Status,
    session::report::{CardStatus, NodeStatus, Report},
    spending::summary::Spending,
};
use cluster_playbook::features::snapshots::report::SnapshotState;
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};

const MIB: u64 = 1 << 20;

#[derive(Default)]
struct Gauges {
    registry: Registry,
    by_name: HashMap<&'static str, GaugeVec>,
}

impl Gauges {
    /// Adds `value` to the series, if there is one. Every use of a name has the same labels.
    fn add(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &[(&str, &str)],
        value: impl Into<Option<f64>>,
    ) -> prometheus::Result<()> {
        let Some(value) = value.into() else { return Ok(()) };
        let (names, values): (Vec<_>, Vec<_>) = labels.iter().copied().unzip();
        if !self.by_name.contains_key(name) {
            let gauge = GaugeVec::new(Opts::new(name, help).namespace("cluster"), &names)?;
            self.registry.register(Box::new(gauge.clone()))?;
            self.by_name.insert(name, gauge);
        }
        self.by_name[name].get_metric_with_label_values(&values).map(|it| it.add(value))
    }

    fn add_node(&mut self, node: &NodeStatus) -> prometheus::Result<()> {
        let labels = [("node", node.name.as_str())];
        self.add(
            "node_state",
            "1 for the node's state in Slurm.",
            &[labels[0], ("state", &node.state)],
            1.0,
        )?;
        if !node.roles.contains(&Role::Compute) {
            return Ok(());
        }
        self.add(
            "node_takes_jobs",
            "Whether an ordinary job could start on the node, if the node had room.",
            &labels,
            f64::from(node.takes_jobs),
        )?;
        self.add("node_cpus", "The CPUs that jobs can have.", &labels, node.cpus as f64)?;
        self.add(
            "node_cpus_held",
            "The CPUs that jobs have now.",
            &labels,
            node.cpus_in_use as f64,
        )?;
        self.add(
            "node_memory_bytes",
            "The memory that jobs can have.",
            &labels,
            bytes(Some(node.memory_mib)),
        )?;
        node.cards.iter().try_for_each(|card| self.add_card(node, card))
    }

    fn add_card(&mut self, node: &NodeStatus, card: &CardStatus) -> prometheus::Result<()> {
        let (index, user) = (card.index.to_string(), card.user.as_deref().unwrap_or_default());
        let labels = [
            ("node", node.name.as_str()),
            ("gpu", &index),
            ("type", card.kind.as_str()),
            ("user", user),
        ];
        let seconds = |seconds: Option<u64>| seconds.map(|it| it as f64);
        self.add("gpu_held", "Whether a job holds the card.", &labels, f64::from(card.held))?;
        self.add(
            "gpu_free",
            "Whether a default job would start on the card now, and find it empty.",
            &labels[..3],
            f64::from(card.free),
        )?;
        // What processes outside the job use is not the job's owner's.
        let mut nobodys = labels;
        nobodys[3].1 = "";
        let of_strays =
            card.strays.iter().filter_map(|it| it.memory_mib).fold(0, u64::saturating_add);
        let of_strays = card.memory_used_mib.map(|used| used.min(of_strays)).filter(|it| *it > 0);
        self.add(
            "gpu_use_ratio",
            "How busy the card was at its last sample.",
            if card.occupied { &nobodys } else { &labels },
            card.use_percent.map(|it| f64::from(it) / 100.0),
        )?;
        let of_job = card.memory_used_mib.map(|used| used - of_strays.unwrap_or(0));
        for (labels, mib) in [(labels, of_job), (nobodys, of_strays)] {
            self.add(
                "gpu_memory_used_bytes",
                "The card's memory that is in use.",
                &labels,
                bytes(mib),
            )?;
        }
        self.add("gpu_memory_bytes", "The card's memory.", &labels[..3], bytes(card.memory_mib))?;
        self.add(
            "gpu_idle_seconds",
            "For how long the card's job has left it unused.",
            &labels,
            seconds(card.idle_seconds),
        )?;
        self.add(
            "gpu_time_left_seconds",
            "How much longer the card's job may run.",
            &labels,
            seconds(card.seconds_left),
        )?;
        self.add(
            "gpu_stray_processes",
            "The processes on the card that are in no job.",
            &labels[..3],
            card.strays.len() as f64,
        )
    }

    fn add_spending(&mut self, it: &Spending) -> prometheus::Result<()> {
        let dollars = |amount: Option<Money>| amount.map(Money::dollars);
        self.add(
            "spent_dollars",
            "What AWS has cost this month, at list prices.",
            &[],
            it.spent.dollars(),
        )?;
        self.add("budget_dollars", "The budget for a month.", &[], dollars(it.budget))?;
        self.add(
            "budget_left_dollars",
            "What the budget leaves for jobs in the rest of this month.",
            &[],
            dollars(it.left),
        )?;
        self.add(
            "budget_waiting_jobs",
            "The jobs that wait for money.",
            &[],
            it.jobs_waiting as f64,
        )?;
        self.add("meter_up", "Whether spending is being counted.", &[], f64::from(it.is_counting))
    }

    fn add_snapshots(&mut self, it: &SnapshotState) -> prometheus::Result<()> {
        let seconds = |time: Option<u64>| time.map(|it| it as f64);
        self.add(
            "snapshot_taken_timestamp_seconds",
            "When the newest snapshot of people's files was begun.",
            &[],
            seconds(it.taken),
        )?;
        self.add(
            "snapshot_checked_timestamp_seconds",
            "When a part of the snapshots was last read back.",
            &[],
            seconds(it.checked),
        )?;
        self.add(
            "snapshot_used_bytes",
            "The room that the snapshots take.",
            &[],
            bytes(it.used_mib),
        )?;
        self.add(
            "snapshot_limit_bytes",
            "The most room that the snapshots may take.",
            &[],
            bytes(it.limit_mib),
        )?;
        SnapshotState::problem_kinds().try_for_each(|kind| {
            let is_present = it.problems.iter().any(|it| it.kind == kind);
            self.add(
                "snapshot_problem",
                "Whether the snapshots have this kind of problem.",
                &[("kind", kind)],
                f64::from(is_present),
            )
        })
    }

    fn add_report(&mut self, report: &Report<Status>) -> prometheus::Result<()> {
        report.result.spending.iter().try_for_each(|it| self.add_spending(it))?;
        report.result.snapshots.iter().try_for_each(|it| self.add_snapshots(it))?;
        self.add(
            "slurm_up",
            "Whether slurmctld answered.",
            &[],
            f64::from(report.queue.is_some()),
        )?;
        let Some(queue) = report.queue else { return Ok(()) };
        for (state, count) in [("running", queue.running), ("pending", queue.pending)] {
            self.add(
                "queue_jobs",
                "The jobs in the queue. Each task of an array counts.",
                &[("state", state)],
                count as f64,
            )?;
        }
        for job in report.result.jobs.iter().flatten() {
            let state = job.state.to_string();
            let labels =
                [("user", job.user.as_str()), ("partition", &job.partition), ("state", &state)];
            self.add(
                "jobs",
                "The jobs in the queue, by owner, partition and state.",
                &labels,
                job.tasks as f64,
            )?;
        }
        for share in &report.result.storage {
            let labels = [("path", share.path.as_str())];
            self.add(
                "share_up",
                "Whether the share answers the controller.",
                &labels,
                f64::from(share.available),
            )?;
            self.add(
                "share_size_bytes",
                "The size of the share's file system.",
                &labels,
                bytes(share.size_mib),
            )?;
            self.add(
                "share_used_bytes",
                "How much of that file system is in use.",
                &labels,
                bytes(share.used_mib),
            )?;
        }
        report.nodes.iter().try_for_each(|node| self.add_node(node))
    }
}

fn bytes(mib: Option<u64>) -> Option<f64> {
    mib.map(|it| it as f64 * MIB as f64)
}

pub(crate) fn text(report: &Report<Status>) -> Result<String> {
    let mut gauges = Gauges::default();
    let text = gauges
        .add_report(report)
        .and_then(|()| TextEncoder::new().encode_to_string(&gauges.registry.gather()));
    text.map_err(|error| {
        Finding::error(Code::StepFailed, format!("can't write the metrics: {error}"))
    })
}

/// Replaces the file in one step, so that the node exporter never reads half of it.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    let replace = || {
        let path = std::path::absolute(path)?;
        if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(std::fs::Permissions::from_mode(0o644))?;
        file.persist(&path).map(drop).map_err(|it| it.error)
    };
    replace().map_err(|error| {
        Finding::error(Code::StepFailed, format!("can't write {}: {error}", path.display()))
    })
}
