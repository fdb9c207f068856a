//! Whether the scheduled backups are being taken and copied.

use std::time::Duration;

use cluster_core::{model::names::NodeName, spec::Backups};

use super::calls;
use crate::features::prelude::*;

/// A backup waits up to ten minutes for an admin's run, and then takes a while itself.
const GRACE: Duration = Duration::from_secs(15 * 60);

pub(super) const CHECK: Check = Check {
    on: CheckedOn::Controller("looking at the backups"),
    ask: |it| it.spec.backups.as_ref().map(|_| calls::doctor_backups::check_backups().into()),
    judge: |it, answer| {
        let node = it.safekeeping.backups_on.as_ref();
        Vec::from_iter(it.spec.backups.iter().filter_map(|it| judge(answer, it, node)))
    },
};

fn judge(answer: &Answer, backups: &Backups, node: Option<&NodeName>) -> Option<Finding> {
    let mut times = answer.text("backup-times").lines().filter_map(|it| it.parse::<u64>().ok());
    let age = Duration::from_secs(times.next()?.saturating_sub(times.max().unwrap_or(0)));
    let (message, log) = if age > backups.every.0 * 2 + GRACE {
        let hours = humantime::format_duration(Duration::from_secs(age.as_secs() / 60 * 60));
        (format!("no backup has been taken for {hours}"), answer.text("backup-failed"))
    } else if let Some(path) = answer.section("backup-damaged") {
        (format!("the newest backup has been damaged since it was taken: {path}"), "")
    } else if let Some((node, log)) = node.zip(answer.section("copy-failed")) {
        (format!("the newest backup was not copied to {node}"), log)
    } else {
        ("the last backup failed".into(), answer.section("backup-failed")?)
    };
    let remedy = "fix the cause, and try again there with `sudo systemctl start cluster-backup`";
    Some(Finding::warning(Code::OldBackup, message).log(log).remedy(remedy))
}
