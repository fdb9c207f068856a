//! The ledger's files, as the steward keeps them.
//!
//! A month's file is only appended to, and `ledger.json` says how much of it counts. That is replaced in
//! one step, after the lines are on disk. So a kill tears nothing, and whatever is torn has been damaged.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use cluster_core::{
    model::money::{Month, seconds_since_1970},
    spec::Budget,
};
use cluster_host::stored;
use cluster_playbook::features::link::DEVICE;

use super::files::{FileLock, StewardFiles};
use crate::{
    prelude::*,
    spending::{
        ledger::{Ledger, SWITCHING_OFF, Sent, SwitchedOff},
        summary::{ALERT, SUMMARY, Summary},
        tariff::Tariff,
    },
    store::spending::{DIRECTORY, parse_ledger, restored, unusable},
};

const LOCK_PATIENCE: Duration = Duration::from_secs(120);
const LOCK_INTERVAL: Duration = Duration::from_millis(50);

/// The ledger, while this process is its one writer.
pub(super) struct OpenLedger {
    pub(super) ledger: Ledger,
    pub(super) tariff: Tariff,
    /// What an admin has said that the month has cost at least.
    pub(super) assumed: Option<Money>,
    directory: PathBuf,
    _lock: FileLock,
}

impl OpenLedger {
    /// `None` if there is no ledger, and no budget that needs one.
    pub(super) async fn open(files: StewardFiles<'_>, has_budget: bool) -> Result<Option<Self>> {
        let (lock, directory) = (lock(files).await?, files.path(DIRECTORY));
        let read = |name: &str| match fs_err::read(directory.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => {
                other.map(|it| Some(String::from_utf8_lossy(&it).into_owned())).map_err(failed)
            }
        };
        let assumed = read("assumed")?.and_then(|it| it.parse().ok()).map(Money::from_micros);
        let ledger = match read("ledger.json")? {
            Some(text) => parse_ledger(&text).and_then(|it| require_lines(&directory, it)),
            None if has_budget || assumed.is_some() => Err(unusable("is missing")),
            None => return Ok(None),
        };
        let ledger = match ledger {
            Err(finding) if finding.code == Code::MeterFailed && assumed.is_some() => {
                begin_anew(&directory)?
            }
            Ok(_) if has_budget && assumed.is_none() && directory.join("restored").exists() => {
                return Err(restored());
            }
            other => other?,
        };
        let no_prices = || {
            Finding::error(Code::MeterFailed, "the controller's prices are missing or damaged")
                .remedy("run `cluster up`")
        };
        let tariff =
            read("tariff.json")?.and_then(|it| stored::parse(&it).ok()).ok_or_else(no_prices)?;
        Ok(Some(Self { ledger, tariff, assumed, directory, _lock: lock }))
    }

    /// Changes the ledger of a budget, without counting.
    pub(super) async fn amend<T>(
        files: StewardFiles<'_>,
        change: impl FnOnce(&mut Ledger, &Tariff) -> T,
    ) -> Result<Option<T>> {
        let Some(mut open) = Self::open(files, true).await? else { return Ok(None) };
        let result = change(&mut open.ledger, &open.tariff);
        // Only a look at the bill can act on that.
        open.assumed = None;
        open.save().map(|()| Some(result))
    }

    /// The word of `stop` or `down`, by the clock of a cloud that says `now`.
    pub(super) fn switched_off(&self, now: u64) -> Option<SwitchedOff> {
        let text = std::fs::read_to_string(self.directory.join("switched-off")).ok()?;
        let (at, how) = text.trim().split_once(' ')?;
        let age = seconds_since_1970().checked_sub(at.parse().ok()?)?;
        Some(SwitchedOff { at: now.saturating_sub(age), is_down: how == "down" })
    }

    /// Moves a ledger that can't go on out of the way.
    pub(super) fn begin_anew(&mut self) -> Result<()> {
        self.ledger = begin_anew(&self.directory)?;
        Ok(())
    }

    pub(super) fn save(&mut self) -> Result<()> {
        let mut by_month = BTreeMap::<Month, String>::new();
        for (month, line) in self.ledger.unsaved.drain(..) {
            *by_month.entry(month).or_default() += &format!("{}\n", serde_json::json!(line));
        }
        for (month, lines) in by_month {
            let bytes = &mut self.ledger.months.entry(month).or_default().bytes;
            append(&month_file(&self.directory, month), *bytes, &lines).map_err(failed)?;
            *bytes += lines.len() as u64;
        }
        replace(&self.directory.join("ledger.json"), &stored::text(&self.ledger), 0o600)
            .map_err(failed)?;
        let now = self.ledger.now;
        let is_old = self.switched_off(now).is_some_and(|it| it.at + SWITCHING_OFF < now);
        let is_assumed = self.assumed.take().is_some();
        for (name, is_done) in
            [("switched-off", is_old), ("restored", is_assumed), ("assumed", is_assumed)]
        {
            if is_done {
                let _ = std::fs::remove_file(self.directory.join(name));
            }
        }
        Ok(())
    }
}

async fn lock(files: StewardFiles<'_>) -> Result<FileLock> {
    let deadline = tokio::time::Instant::now() + LOCK_PATIENCE;
    while tokio::time::Instant::now() < deadline {
        match files.try_lock("ledger")? {
            Some(lock) => return Ok(lock),
            None => tokio::time::sleep(LOCK_INTERVAL).await,
        }
    }
    Err(Finding::error(Code::MeterFailed, "another process keeps the ledger of costs locked"))
}

fn month_file(directory: &Path, month: Month) -> PathBuf {
    directory.join(format!("{month}.jsonl"))
}

/// Fails unless the file of the ledger's month is as long as the ledger says.
fn require_lines(directory: &Path, ledger: Ledger) -> Result<Ledger> {
    let month = ledger.month();
    let length = std::fs::metadata(month_file(directory, month)).map_or(0, |it| it.len());
    match ledger.months.get(&month).is_some_and(|it| it.bytes > length) {
        true => Err(unusable(&format!("lacks a part of {month}"))),
        false => Ok(ledger),
    }
}

/// The old files are kept in a directory of their own.
fn begin_anew(directory: &Path) -> Result<Ledger> {
    let aside = directory.join(format!("damaged-{}", seconds_since_1970()));
    let move_all = || {
        fs_err::create_dir_all(&aside)?;
        for entry in fs_err::read_dir(directory)? {
            let name = entry?.file_name();
            if name == "ledger.json" || name.to_string_lossy().ends_with(".jsonl") {
                fs_err::rename(directory.join(&name), aside.join(&name))?;
            }
        }
        Ok(Ledger::default())
    };
    move_all().map_err(failed)
}

fn append(path: &Path, after: u64, text: &str) -> io::Result<()> {
    let mut file = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
    file.set_len(after)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

fn replace(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    // One name, so that kills leave no pile of files.
    let new = path.with_extension("new");
    let mut file = fs_err::File::create(&new)?;
    file.set_permissions(std::fs::Permissions::from_mode(mode))?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs_err::rename(&new, path)?;
    fs_err::File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn failed(error: io::Error) -> Finding {
    Finding::error(Code::MeterFailed, format!("the ledger can't be read or written: {error}"))
        .remedy("if the data volume of the controller or the gateway is full, free some space there; the meter then continues by itself")
}

impl StewardFiles<'_> {
    /// `None` while there is no tunnel.
    pub(super) fn sent_to_lab(self) -> Option<Sent> {
        let read =
            |path: &str| Some(std::fs::read_to_string(self.path(path)).ok()?.trim().to_owned());
        let of_device = |name| read(&format!("/sys/class/net/{DEVICE}/{name}"));
        let counter =
            format!("{} {}", read("/proc/sys/kernel/random/boot_id")?, of_device("ifindex")?);
        Some(Sent { counter, bytes: of_device("statistics/tx_bytes")?.parse().ok()? })
    }

    pub(super) fn last_summary(self) -> Option<Summary> {
        serde_json::from_slice(&std::fs::read(self.path(SUMMARY)).ok()?).ok()
    }

    /// Leaves `summary` for `status`, and for the alert to admins.
    pub(super) fn publish(self, summary: &Summary, budget: Option<Budget>) -> Result<()> {
        replace(&self.path(SUMMARY), &serde_json::json!(summary).to_string(), 0o644)
            .map_err(failed)?;
        match summary.alert(budget, seconds_since_1970()) {
            Some(text) => replace(&self.path(ALERT), &text, 0o644).map_err(failed)?,
            None => drop(std::fs::remove_file(self.path(ALERT))),
        }
        Ok(())
    }
}
