//! Reads what disk-judge.sh writes about the disks.

use serde::Serialize;

use crate::features::prelude::*;

#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// By path, and then the largest first.
    pub uses: Vec<DiskUse>,
    /// A place, a person, and the MiB that the kernel counts against their quota there, if that is more.
    pub(super) on_whole_disk: Vec<(String, String, u64)>,
    /// What is wrong, and whether only one person need know.
    warnings: Vec<(Finding, bool)>,
    /// About the figures.
    notes: Vec<Finding>,
}

/// What one person has in the homes or in a share.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DiskUse {
    pub path: String,
    /// A uid, if it has no name.
    pub user: String,
    pub used_mib: u64,
    /// `None` unless the config gives the person a fixed limit there.
    pub quota_mib: Option<u64>,
    /// Within the last day.
    pub grown_mib: u64,
}

impl Report {
    pub fn parse(text: &str) -> Self {
        let mut report = Self::default();
        for line in text.lines() {
            let [kind, path, word, rest] = {
                let mut words = line.splitn(4, ' ');
                [(); 4].map(|()| words.next().unwrap_or_default())
            };
            let warning = |code| {
                Finding::warning(code, rest).remedy("`cluster usage --disk` shows who uses what")
            };
            match kind {
                "use" => report.uses.extend(DiskUse::parse(path, word, rest)),
                "all" => {
                    let mib = rest.parse::<u64>().unwrap_or_default().div_ceil(1024);
                    report.on_whole_disk.push((path.into(), word.into(), mib));
                }
                "full" | "fast" => report.warnings.push((warning(Code::DiskFilling), false)),
                "near" => report.warnings.push((Finding::warning(Code::OverQuota, rest), true)),
                "note" => report.notes.push(Finding::info(Code::DiskUseUnknown, rest)),
                _ => {}
            }
        }
        report
            .uses
            .sort_by(|a, b| (&a.path, b.used_mib, &a.user).cmp(&(&b.path, a.used_mib, &b.user)));
        report
    }

    /// What the admins must know.
    pub fn alarms(self) -> Vec<Finding> {
        self.warnings.into_iter().filter(|(_, is_personal)| !is_personal).map(|it| it.0).collect()
    }

    /// All that goes with the figures.
    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let warnings = self.warnings.iter().map(|(it, _)| Finding { remedy: None, ..it.clone() });
        warnings.chain(self.notes.iter().cloned())
    }
}

impl DiskUse {
    fn parse(path: &str, user: &str, figures: &str) -> Option<Self> {
        let mut mib = figures.split(' ').map(|kib| Some(kib.parse::<u64>().ok()?.div_ceil(1024)));
        let (used_mib, grown_mib, quota_mib) = (mib.next()??, mib.next()??, mib.next()?);
        Some(Self { path: path.into(), user: user.into(), used_mib, quota_mib, grown_mib })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_come_first_and_only_a_disks_trouble_is_an_alarm() {
        let report = Report::parse(
            "use /home ada 1025 0 -\nuse /home bob 4096 2048 5120\nuse /home cut 1\n\
             near /home bob bob has 4 MiB\nfull /home 90 the disk is 91% full",
        );
        let rows =
            report.uses.iter().map(|it| (&*it.user, it.used_mib, it.grown_mib, it.quota_mib));
        assert_eq!(Vec::from_iter(rows), [("bob", 4, 2, Some(5)), ("ada", 2, 0, None)]);
        assert_eq!(report.findings().count(), 2);
        assert_eq!(join(report.alarms().iter().map(|it| &it.message), ";"), "the disk is 91% full");
    }
}
