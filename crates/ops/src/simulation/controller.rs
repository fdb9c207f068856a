//! What only a controller has: its record, its backups and the steward.

use std::io::Read;

use cluster_playbook::features::steward::PROGRAM;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::machine::{File, MUNGE_KEY, Machine};
use crate::store::spending::DIRECTORY as SPENDING;

pub(super) const RECORD: &str = "/var/lib/cluster/record.json";
pub(super) const LEDGER: &str = "/var/lib/cluster/people.json";
pub(super) const LEASE: &str = "/run/cluster-lease";
pub(super) const REVISIONS: &str = "/var/lib/cluster/revisions.json";
/// Where a backup is unpacked.
pub(super) const STAGE: &str = "/var/tmp/cluster-backup";
/// Stands for Slurm's state. Nothing but a test and a restore changes it.
pub(super) const QUEUE: &str = "/var/lib/slurm/state-lab";
pub(super) const QUEUE_ASIDE: &str = "/var/lib/slurm/state-lab.before-restore-then";
/// Stands for the steward of the first release, which reads only format 1.
pub(super) const FIRST_STEWARD: &str = "the first release";
/// Stands for the steward of the second release, which reads formats 1 and 2.
pub(super) const SECOND_STEWARD: &str = "the second release";

/// Where the fake's backup has each file.
const SAVED: [(&str, &str); 4] = [
    (RECORD, "cluster-backup/record.json"),
    (LEDGER, "cluster-backup/people.json"),
    (MUNGE_KEY, "cluster-backup/munge.key"),
    (QUEUE, "cluster-backup/state/queue"),
];

impl Machine {
    /// A record that the installed steward can't read.
    pub(super) fn outgrown_steward(&self) -> Option<String> {
        let (steward, record) = (&*self.files.get(PROGRAM)?.bytes, self.files.get(RECORD)?.text());
        let has_format = |format: u32| record.contains(&format!("\"format\": {format},"));
        let is_newer = if steward == FIRST_STEWARD.as_bytes() {
            !has_format(1) || record.contains("has_task_prolog")
        } else {
            steward == SECOND_STEWARD.as_bytes() && !has_format(1) && !has_format(2)
        };
        is_newer.then(|| "the steward can't read the record".into())
    }

    /// A budget that the steward could not keep.
    pub(super) fn budget_without_ledger(&self, gateway: Option<&Self>) -> Option<String> {
        let record = self.files.get(RECORD)?.text();
        let has_budget = record.contains("\"budget\"") && self.has_file(REVISIONS);
        let keeper = if record.contains("\"hybrid\"") { gateway? } else { self };
        let lacks = |name: &&str| has_budget && !keeper.has_file(&format!("{SPENDING}/{name}"));
        ["ledger.json", "tariff.json"].into_iter().find(lacks).map(|it| format!("there is no {it}"))
    }

    pub(super) fn unpacked(&self, path: &str) -> Option<Vec<u8>> {
        let (_, name) = SAVED.iter().find(|it| it.0 == path)?;
        let mut archive = tar::Archive::new(GzDecoder::new(&*self.files[STAGE].bytes));
        let mut entries = archive.entries().unwrap().map(Result::unwrap);
        let mut bytes = Vec::new();
        entries.find(|it| *it.path_bytes() == *name.as_bytes())?.read_to_end(&mut bytes).unwrap();
        Some(bytes)
    }

    pub(super) fn backup(&self, format: &str) -> Vec<u8> {
        let label = format!(r#"{{"format": {format}, "made": "2027-01-01 00:00:00 UTC"}}"#);
        let saved =
            SAVED.iter().filter_map(|(path, name)| Some((*name, &*self.files.get(*path)?.bytes)));
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
        for (name, bytes) in saved.chain([("cluster-backup/backup.json", label.as_bytes())]) {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, name, bytes).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    pub(super) fn undo_restore(&mut self) {
        self.put_queue_back();
        self.start_enabled();
    }

    pub(super) fn put_queue_back(&mut self) {
        let aside = self.files.remove(QUEUE_ASIDE);
        self.files.extend(aside.map(|it| (QUEUE.into(), it)));
    }

    /// Puts the backup's queue in place. Returns whether another had to be set aside.
    pub(super) fn place_queue(&mut self) -> bool {
        let new = self.unpacked(QUEUE).map(|it| File::new(it, "slurm", "600"));
        let Some(old) = new.and_then(|it| self.files.insert(QUEUE.into(), it)) else {
            return false;
        };
        self.files.insert(QUEUE_ASIDE.into(), old);
        true
    }
}
