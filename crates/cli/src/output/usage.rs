//! The result of `usage`, as a table or as CSV.

use std::sync::LazyLock;

use cluster_ops::commands::usage::{DiskUse, Period, UsageGroup, UsageRow};
use regex_lite::Regex;

use super::{
    printable,
    tables::{columns, gib},
};

pub(super) fn table(period: &Period, by: UsageGroup, rows: &[UsageRow]) -> String {
    let minute = |time: &str| printable(&time.get(..16).unwrap_or(time).replace('T', " "));
    let heading = format!(
        "From {} to {}, by the cluster's clock:\n",
        minute(&period.since),
        minute(&period.until)
    );
    if rows.is_empty() {
        return heading + "No job ran.\n";
    }
    let line = |name: &str, gpu: f64, cpu: f64, jobs: String| {
        [printable(name), format!("{gpu:9.2}"), format!("{cpu:9.2}"), jobs]
    };
    let sum = |part: fn(&UsageRow) -> f64| rows.iter().map(part).sum();
    // A job can be in two rows, so the jobs are not added up.
    let total = (rows.len() > 1)
        .then(|| line("(all)", sum(|it| it.gpu_hours), sum(|it| it.cpu_hours), String::new()));
    let lines =
        rows.iter().map(|it| line(&it.name, it.gpu_hours, it.cpu_hours, it.jobs.to_string()));
    heading
        + &columns(
            [&by.word().to_uppercase(), "GPU HOURS", "CPU HOURS", "JOBS"],
            lines.chain(total),
        )
}

pub(super) fn csv(by: UsageGroup, rows: &[UsageRow]) -> String {
    let header = [by.word(), "gpu_hours", "cpu_hours", "jobs"].map(String::from);
    let record = |it: &UsageRow| {
        [
            as_text(&it.name),
            format!("{:.4}", it.gpu_hours),
            format!("{:.4}", it.cpu_hours),
            it.jobs.to_string(),
        ]
    };
    csv_text([header].into_iter().chain(rows.iter().map(record)))
}

pub(super) fn disk_table(rows: &[DiskUse]) -> String {
    if rows.is_empty() {
        return "Nobody has files in the homes or the shares.\n".into();
    }
    let size =
        |mib: u64| format!("{:>10}", if mib < 1024 { format!("{mib} MiB") } else { gib(mib) });
    let line = |it: &DiskUse| {
        let quota = it.quota_mib.map_or_else(|| format!("{:>10}", "-"), size);
        [printable(&it.path), printable(&it.user), size(it.used_mib), quota, size(it.grown_mib)]
    };
    columns(["PATH", "USER", "      USED", "     QUOTA", "ADDED IN A DAY"], rows.iter().map(line))
}

pub(super) fn disk_csv(rows: &[DiskUse]) -> String {
    let header = ["path", "user", "used_mib", "quota_mib", "grown_mib"].map(String::from);
    let record = |it: &DiskUse| {
        let quota = it.quota_mib.map(|it| it.to_string()).unwrap_or_default();
        [
            printable(&it.path),
            as_text(&it.user),
            it.used_mib.to_string(),
            quota,
            it.grown_mib.to_string(),
        ]
    };
    csv_text([header].into_iter().chain(rows.iter().map(record)))
}

fn csv_text<const N: usize>(records: impl Iterator<Item = [String; N]>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in records {
        // It writes to memory.
        let _ = writer.write_record(record);
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// With a `'` before a name that a spreadsheet would take for a formula, a number, a date or a truth value.
fn as_text(name: &str) -> String {
    static IS_VALUE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let months = "jan|january|feb|february|mar|march|apr|april|may|jun|june|jul|july|aug|august|sep|sept|september|oct|october|nov|november|dec|december";
        Regex::new(&format!(r"(?i)^([^a-z_]|(true|false)$|({months})[-. /]?\d)")).ok()
    });
    let mark = if IS_VALUE.as_ref().is_none_or(|it| it.is_match(name)) { "'" } else { "" };
    format!("{mark}{}", printable(name))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_stay_text_in_a_spreadsheet() {
        for name in ["=1+1", "-a", "@a", "4090", "1e5", "007", "TRUE", "sept2", "march-1"] {
            assert_eq!(super::as_text(name), format!("'{name}"));
        }
        for name in ["ada", "may", "mark2", "a100", "_x"] {
            assert_eq!(super::as_text(name), name);
        }
    }
}
