//! What apt would upgrade on one host.

use std::collections::BTreeSet;

use cluster_core::model::slurm_version::Version;

use super::kernel::KernelPlan;
use crate::prelude::*;

/// What a simulated run of apt would do.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Trial {
    /// New packages, and new versions.
    pub(super) installed: BTreeSet<String>,
    pub(super) removed: BTreeSet<String>,
    pub(super) kept_back: BTreeSet<String>,
}

impl Trial {
    pub(super) fn parse(text: &str) -> Self {
        let named = |start: &str| {
            let names = text.lines().filter_map(|line| line.strip_prefix(start)?.split(' ').next());
            names.map(str::to_owned).collect()
        };
        let kept_back = text.lines().skip_while(|line| !line.ends_with("kept back:")).skip(1);
        let kept_back =
            kept_back.take_while(|line| line.starts_with(' ')).flat_map(str::split_whitespace);
        Self {
            installed: named("Inst "),
            removed: named("Remv "),
            kept_back: kept_back.map(str::to_owned).collect(),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Updates {
    pub(super) kernel: KernelPlan,
    /// Slurm's own packages.
    pub(super) of_slurm: BTreeSet<String>,
    pub(super) others: BTreeSet<String>,
    /// Those that apt can upgrade only by removing another, or that someone holds.
    kept_back: BTreeSet<String>,
    update_errors: String,
    pub(super) offered_slurm: Option<Version>,
    /// Its slurmd would be newer than the controller is now.
    pub(super) is_slurm_ahead: bool,
    /// An earlier run was cut short in Slurm's packages.
    pub(super) is_slurm_half_done: bool,
    is_half_done: bool,
    is_reboot_due: bool,
}

impl Updates {
    /// Reads what `list_updates` prints. `update_errors` are those of `update_lists`.
    pub(super) fn parse(answer: &Answer, kernel: KernelPlan, update_errors: &str) -> Self {
        let has = |name| answer.section(name).is_some();
        let Trial { installed, kept_back, .. } = Trial::parse(answer.text("upgrade-trial"));
        let is_slurms = |name: &String| answer.text("slurm-packages").lines().any(|it| it == name);
        let (of_slurm, others) =
            (&installed | &kernel.effect.installed).into_iter().partition(is_slurms);
        Self {
            of_slurm,
            others,
            kept_back: &kept_back - &kernel.effect.installed,
            kernel,
            update_errors: update_errors.into(),
            offered_slurm: Version::find(answer.text("slurm-offered")),
            is_slurm_ahead: has("slurm-ahead"),
            is_slurm_half_done: has("slurm-half-done"),
            is_half_done: has("half-done"),
            is_reboot_due: has("reboot-due"),
        }
    }

    pub(super) fn packages(&self) -> impl Iterator<Item = &String> {
        self.of_slurm.union(&self.others)
    }

    pub(super) fn has_work(&self) -> bool {
        self.packages().next().is_some() || self.is_half_done || self.is_reboot_due
    }

    /// What stays out of date, whatever the run does.
    pub(super) fn warnings(&self) -> Vec<Finding> {
        let unlisted = (!self.update_errors.is_empty()).then(|| {
            Finding::warning(
                Code::LeftOut,
                "apt could not fetch all of its lists, so updates may be missing",
            )
            .log(&self.update_errors)
            .remedy("make `sudo apt-get update` work there, and run this again")
        });
        let kept_back = (!self.kept_back.is_empty()).then(|| {
            Finding::warning(
                Code::LeftOut,
                format!(
                    "apt keeps back the updates of these packages: {}",
                    join(&self.kept_back, ", ")
                ),
            )
            .remedy(
                "see `apt-mark showhold` there, and what `sudo apt-get dist-upgrade` would remove",
            )
        });
        let kernels = self.kernel.kept_back.iter().map(|kernel| {
            let message =
                format!("the kernel {kernel} is not installed, since it would have no NVIDIA module");
            Finding::warning(Code::LeftOut, message).remedy(
                "run this again in a few days, when apt may offer the module; a driver from a .run file needs `--dkms`",
            )
        });
        unlisted.into_iter().chain(kernels).chain(kept_back).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_packages_and_those_kept_back_are_told_apart() {
        let trial = "The following packages have been kept back:\n  a b\n  c\nThe following packages will be upgraded:\n  d slurmd\n\
            Inst d [1] (2 x [all])\nInst slurmd [1] (2 x [amd64])\nConf d (2 x [all])";
        let updates = Updates::parse(
            &Answer::of(&[("upgrade-trial", trial), ("slurm-packages", "slurmctld\nslurmd")]),
            KernelPlan::default(),
            "",
        );
        let lists = [
            join(&updates.of_slurm, " "),
            join(&updates.others, " "),
            join(&updates.kept_back, " "),
        ];
        assert_eq!(lists, ["slurmd", "d", "a b c"]);
    }
}
