//! Whether the scheduled backups are being taken and copied.

use std::time::Duration;

use cluster_core::{
    model::finding::{Code, Finding},
    spec::Backups,
};
use cluster_host::{
    remote::{Answer, Remote},
    script::Script,
};

use crate::calls;

/// A backup waits this long for an admin's run, and then takes a while itself.
const GRACE: Duration = Duration::from_secs(15 * 60);

pub(super) async fn check(controller: &Remote, backups: &Backups) -> Option<Finding> {
    match controller
        .query("looking at the backups", Script::of(calls::doctor::check_backups()))
        .await
    {
        Ok(answer) => judge(&answer, backups).map(|it| it.on(&controller.label)),
        Err(finding) => Some(finding),
    }
}

fn judge(answer: &Answer, backups: &Backups) -> Option<Finding> {
    let mut times = answer.text("backup-times").lines().filter_map(|it| it.parse::<u64>().ok());
    let age = Duration::from_secs(times.next()?.saturating_sub(times.max().unwrap_or(0)));
    let (message, log) = if age > backups.every.0 * 2 + GRACE {
        let hours = humantime::format_duration(Duration::from_secs(age.as_secs() / 60 * 60));
        (format!("no backup has been taken for {hours}"), answer.text("backup-failed"))
    } else if let Some(path) = answer.section("backup-damaged") {
        (format!("the newest backup has been damaged since it was taken: {path}"), "")
    } else if let Some((node, log)) = backups.to.as_ref().zip(answer.section("copy-failed")) {
        (format!("the newest backup was not copied to {node}"), log)
    } else {
        ("the last backup failed".into(), answer.section("backup-failed")?)
    };
    let remedy = "fix the cause, and try again there with `sudo systemctl start cluster-backup`";
    Some(Finding::warning(Code::OldBackup, message).log(log).remedy(remedy))
}
