//! What only a controller is asked to do: copies of its config, backups, the steward, and `--adopt`.

use std::io::Read;

use cluster_core::model::secret::digest;
use cluster_playbook::features::steward::PROGRAM;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::{
    machine::{File, MUNGE_KEY, Machine},
    shell::Call,
};
use crate::store::spending::DIRECTORY as SPENDING;

pub(super) const RECORD: &str = "/var/lib/cluster/record.json";
pub(super) const LEDGER: &str = "/var/lib/cluster/people.json";
pub(super) const LEASE: &str = "/run/cluster-lease";
const REVISIONS: &str = "/var/lib/cluster/revisions.json";
/// Where a backup is unpacked.
pub(super) const STAGE: &str = "/var/tmp/cluster-backup";
/// Stands for Slurm's state. Nothing but a test and a restore changes it.
pub(super) const QUEUE: &str = "/var/lib/slurm/state-lab";
const QUEUE_ASIDE: &str = "/var/lib/slurm/state-lab.before-restore-then";
const ADOPTED: &str = "/var/backups/cluster-adopted/then";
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

    fn unpacked(&self, path: &str) -> Option<Vec<u8>> {
        let (_, name) = SAVED.iter().find(|it| it.0 == path)?;
        let mut archive = tar::Archive::new(GzDecoder::new(&*self.files[STAGE].bytes));
        let mut entries = archive.entries().unwrap().map(Result::unwrap);
        let mut bytes = Vec::new();
        entries.find(|it| *it.path_bytes() == *name.as_bytes())?.read_to_end(&mut bytes).unwrap();
        Some(bytes)
    }

    fn backup(&self, format: &str) -> Vec<u8> {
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

    fn put_queue_back(&mut self) {
        let aside = self.files.remove(QUEUE_ASIDE);
        self.files.extend(aside.map(|it| (QUEUE.into(), it)));
    }

    pub(super) fn answer_as_controller(&self, call: &mut Call) -> bool {
        match call.function.as_str() {
            "show_kept_config" if self.previous.1 => call.section("kept", ""),
            "show_kept_config" | "show_last_job_id" | "show_next_job_id" => {}
            "survey_controller" if self.running.contains_key("slurmctld") => {
                call.section("queue", "")
            }
            "survey_controller" | "survey_node" | "ping_controller" | "try_port" => {}
            "show_controller_role" if self.running.contains_key("slurmctld") => {
                call.section("controls", "")
            }
            "show_controller_role" | "show_restored_jobs" => {}
            "show_spending" => {
                for name in ["spending/tariff", "spending/ledger"] {
                    let file = self.files.get(&format!("/var/lib/cluster/{name}.json"));
                    file.iter().for_each(|it| call.section(name, it.text()));
                }
            }
            "show_spending_summary" => {}
            "show_clocks" => call.section("clocks", "boot 0 0"),
            "show_program" => {
                call.section(
                    "digest",
                    self.files.get(PROGRAM).map_or(String::new(), |it| digest(&it.bytes)),
                );
                call.section("machine", "x86_64");
            }
            _ => return false,
        }
        true
    }

    pub(super) fn change_as_controller(&mut self, call: &mut Call) -> bool {
        let arguments = call.arguments.clone();
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let is_config = |path: &String| path.starts_with("/etc/slurm/") && path.ends_with(".conf");
        match (call.function.as_str(), arguments.as_slice()) {
            ("forget_record", []) => {
                [RECORD, REVISIONS, super::link::NOTE].iter().for_each(|path| self.remove(path))
            }
            ("save_revisions", _) => drop(
                self.files.insert(REVISIONS.into(), File::new(call.content.clone(), "root", "600")),
            ),
            ("keep_slurm_config", []) if self.previous.1 => {}
            ("keep_slurm_config", []) => {
                self.previous =
                    (self.files.clone().into_iter().filter(|it| is_config(&it.0)).collect(), true);
            }
            ("take_slurm_config_back", []) => {
                for (path, file) in self.previous.0.clone() {
                    self.manage(&path, file);
                }
                self.start("slurmctld");
                self.restart_marks.remove("slurmctld");
                self.previous.1 = false;
            }
            ("keep_copy", [path]) => {
                let copy = self.files.get(*path).cloned();
                self.files.extend(copy.map(|it| (format!("{path}.previous"), it)));
            }
            ("take_copy_back", [path]) => {
                let copy = self.files.remove(&format!("{path}.previous"));
                self.files.extend(copy.map(|it| ((*path).to_owned(), it)));
            }
            ("pause_stateful_services", []) | ("begin_restore", ["slurmctld", ..]) => {
                drop(self.running.remove("slurmctld"))
            }
            ("resume_stateful_services", []) => self.start_enabled(),
            ("receive_program", _) => drop(
                self.files.insert(PROGRAM.into(), File::new(call.input.clone(), "root", "755")),
            ),
            ("make_backup", [format, _]) => call.binary = self.backup(format),
            ("unpack_backup", _) => {
                self.files.insert(STAGE.into(), File::new(call.input.clone(), "root", "700"));
            }
            ("place_key", [_, path, unit]) => {
                if let Some(key) = self.unpacked(path) {
                    self.restart_marks.insert((*unit).into());
                    self.manage(path, File::new(key, "root", "400"));
                }
            }
            ("discard_backup", []) => self.remove(STAGE),
            ("place_data", [QUEUE]) => {
                if let Some(queue) = self.unpacked(QUEUE) {
                    let old = self.files.insert(QUEUE.into(), File::new(queue, "slurm", "600"));
                    old.iter().for_each(|_| call.section(&format!("aside {QUEUE_ASIDE}"), ""));
                    self.files.extend(old.map(|it| (QUEUE_ASIDE.into(), it)));
                }
            }
            ("take_restore_back", _) => {
                self.running.remove("slurmctld");
                self.put_queue_back();
            }
            ("copy_slurm", _) => {
                let theirs = self
                    .files
                    .clone()
                    .into_iter()
                    .filter(|it| is_config(&it.0) || it.0 == MUNGE_KEY);
                self.handmade = (theirs.collect(), self.running.keys().cloned().collect());
                call.section("copy", ADOPTED);
            }
            ("retire_slurm", _) => {
                self.running.retain(|unit, _| !unit.starts_with("slurm"));
                self.files.retain(|path, _| !is_config(path));
            }
            ("reinstate_slurm", [ADOPTED]) => {
                let (files, units) = self.handmade.clone();
                self.files.extend(files);
                units.iter().for_each(|unit| self.start(unit));
            }
            ("save_spending", [name]) => drop(self.files.insert(
                format!("{SPENDING}/{name}"),
                File::new(call.content.clone(), "root", "600"),
            )),
            ("save_lease", _) => self.write(LEASE, ""),
            // What these change, nothing here reads.
            ("run_meter" | "note_switching_off", _) => {}
            ("save_source" | "stage_data" | "place_data" | "commit_restore", _) => {}
            ("save_program" | "save_evidence" | "save_people_copy", _) => {}
            ("begin_restore" | "keep_node_state", _) => {}
            ("move_waiting_jobs" | "move_jobs_back", _) => {}
            _ => return false,
        }
        true
    }
}
