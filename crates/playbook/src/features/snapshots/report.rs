//! Reads the report that the server keeps on the snapshots, and says what they do not protect against.

use serde::Serialize;

use super::calls;
use crate::{cluster::Safekeeping, features::prelude::*};

/// The key of a problem's line, and what to do about it.
const REMEDIES: [(&str, &str); 8] = [
    (
        "!paused",
        "an admin should mount the disk, or run `cluster snapshots restore`; to go on with a directory as it is, make the directory `.cluster-snapshots` in it",
    ),
    ("!incomplete", "an admin should correct `snapshots.paths`, or check the disk"),
    (
        "!failed",
        "an admin can see why with `cluster logs --service backups`, and try again with `cluster snapshots take`",
    ),
    ("!old", "an admin can take one with `cluster snapshots take`, which shows what is wrong"),
    (
        "!full",
        "`cluster usage --disk` shows who has much. An admin can free room on that node's disk, name another node in `snapshots.to`, or lower `snapshots.max_file` or `snapshots.keep`",
    ),
    (
        "!damaged",
        "an admin should check that node's disk, and follow \"Damaged snapshots\" in the manual's page on snapshots",
    ),
    (
        "!upkeep",
        "an admin can see why with `cluster logs --service backups`; it is tried again every hour",
    ),
    ("!lost", "files from before then can't be brought back; this warning ends after a day"),
];

pub(super) const CHECK: Check = Check {
    on: CheckedOn::Controller("looking at the snapshots"),
    ask: |_| Some(calls::snapshot_requests::show_snapshot_report().into()),
    judge: |it, answer| {
        let state = SnapshotState::read(answer);
        let problems = state.iter().flat_map(SnapshotState::findings);
        problems.chain(unprotected(it.spec, it.safekeeping, state.as_ref())).collect()
    },
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SnapshotState {
    /// The node that takes them.
    pub server: String,
    /// The node that stores them.
    pub target: String,
    /// When the newest was begun, in seconds since 1970.
    pub taken: Option<u64>,
    /// When a part of them was last read back.
    pub checked: Option<u64>,
    pub used_mib: Option<u64>,
    pub limit_mib: Option<u64>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub kind: &'static str,
    pub message: String,
    #[serde(skip)]
    remedy: &'static str,
}

impl SnapshotState {
    pub fn problem_kinds() -> impl Iterator<Item = &'static str> {
        REMEDIES.into_iter().map(|(key, _)| &key[1..])
    }

    /// From the answer of `show_snapshot_report`. `None` if the snapshots are off.
    pub fn read(answer: &Answer) -> Option<Self> {
        let text = answer.section("snapshot-report")?;
        let value = |key: &str| text.lines().find_map(|it| it.strip_prefix(key)?.strip_prefix(' '));
        let number = |key| value(key)?.parse::<u64>().ok();
        let problem = |(key, remedy): (&'static str, _)| {
            Some(Problem { kind: &key[1..], message: value(key)?.into(), remedy })
        };
        Some(Self {
            server: value("server")?.into(),
            target: value("target")?.into(),
            taken: number("taken"),
            checked: number("checked"),
            used_mib: number("used").map(|it| it.div_ceil(1024)),
            limit_mib: number("limit").map(|it| it / 1024),
            problems: REMEDIES.into_iter().filter_map(problem).collect(),
        })
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.problems
            .iter()
            .map(|it| Finding::warning(Code::SnapshotFailed, &it.message).remedy(it.remedy))
    }
}

fn unprotected(spec: &Spec, kept: &Safekeeping, state: Option<&SnapshotState>) -> Vec<Finding> {
    let note =
        |message: String, remedy: &str| Finding::info(Code::NotProtected, message).remedy(remedy);
    let (loss, remedy) = match spec.cloud_region().is_some() && !spec.is_hybrid() {
        true => (
            "the loss of that volume or of the AWS account, or `down --delete-data`",
            "copy what matters off AWS, or have AWS Backup take snapshots of the volumes",
        ),
        false => (
            "a dead disk, theft or fire there",
            "add a second host with free room, or copy what matters to another machine",
        ),
    };
    let mut notes = Vec::from_iter(state.filter(|it| it.server == it.target).map(|it| {
        let message = format!(
            "the snapshots stay on {}, beside the homes. They undo a deletion, but do not protect against {loss}",
            it.server
        );
        note(message, remedy)
    }));
    if spec.backups.is_some() && kept.backups_on.is_none() {
        let message =
            format!("the backups stay on the controller, so they do not protect against {loss}");
        notes.push(note(message, "`cluster backup` saves one on your own machine"));
    }
    let homes = spec.homes();
    if spec.snapshots.is_some() && !spec.homes_in_snapshots().contains(&homes) {
        let message = format!(
            "the homes in {homes} get no snapshots, since no node of the cluster serves them"
        );
        notes.push(note(message, "use the snapshots or backups of their file server; for EFS and FSx, that is AWS Backup"));
    }
    notes
}
