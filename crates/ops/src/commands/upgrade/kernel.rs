//! Keeps a kernel and its NVIDIA module together in an upgrade.
//!
//! Each of Ubuntu's prebuilt modules needs exactly its own version of the driver. So a new driver can come only
//! if the older kernels' modules go, and `apt-get upgrade`, which removes nothing, would bring the kernel alone.

use std::collections::BTreeSet;

use cluster_host::facts::kernels::{Kernels, PREBUILT, age_key, split_kernel};

use super::updates::Trial;

/// Has the drivers of many network cards, and no kernel's image depends on it.
const EXTRA_MODULES: &str = "linux-modules-extra";
const MODULE_PARTS: [&str; 3] = [PREBUILT, "linux-objects-nvidia-", "linux-signatures-nvidia"];

/// What is done about the kernel and the driver, beside `apt-get upgrade`.
#[derive(Debug, Default, PartialEq)]
pub(super) struct KernelPlan {
    /// The packages to ask for first.
    pub(super) first: Vec<String>,
    /// What asking for them does.
    pub(super) effect: Trial,
    /// The new kernels that would have no module.
    pub(super) kept_back: BTreeSet<String>,
}

/// A host's kernels, with what `apt-get upgrade` would do to it.
pub(super) struct KernelUpdates<'a> {
    pub(super) kernels: &'a Kernels,
    pub(super) upgrade: &'a Trial,
}

fn image_of(package: &str) -> Option<&str> {
    let (name, kernel) = split_kernel(package)?;
    ["linux-image", "linux-image-unsigned"]
        .contains(&name)
        .then(|| kernel.trim_end_matches("-unsigned"))
}

impl<'a> KernelUpdates<'a> {
    fn is_prebuilt(&self) -> bool {
        self.kernels.prebuilt_for("").is_some()
    }

    /// The driver's own updates, those that `apt-get upgrade` keeps back too.
    pub(super) fn of_driver(&self) -> BTreeSet<String> {
        let updates = self.upgrade.installed.iter().chain(&self.upgrade.kept_back);
        let is_due = |name: &&String| {
            let name = name.split(':').next().unwrap_or_default();
            self.kernels.packages.contains(name)
                && !self.kernels.held.contains(name)
                && name.contains("nvidia")
                && !name.contains("container")
        };
        updates.filter(|_| self.is_prebuilt()).filter(is_due).cloned().collect()
    }

    /// The kernels that the upgrade and `first` bring.
    fn new_kernels(&self, first: &'a Trial) -> BTreeSet<&'a str> {
        let packages = self.upgrade.installed.iter().chain(&first.installed);
        let is_new = |kernel: &&str| self.kernels.installed.iter().all(|it| it != kernel);
        packages.filter_map(|it| image_of(it)).filter(is_new).collect()
    }

    /// The kernel that the host boots once it has `new` too.
    fn next_boot(&self, new: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        self.kernels.installed.iter().map(String::as_str).chain(new).max_by_key(|it| age_key(it))
    }

    fn has_module(&self, kernel: &str, first: &Trial) -> bool {
        let is_its_module = |name: &String| {
            name.starts_with(PREBUILT) && split_kernel(name).is_some_and(|it| it.1 == kernel)
        };
        let headers = format!("linux-headers-{kernel}");
        let has_headers = [&self.kernels.packages, &self.upgrade.installed, &first.installed]
            .iter()
            .any(|it| it.contains(&headers));
        let keeps_it = self.kernels.with_module.iter().any(|it| it == kernel)
            && !first.removed.iter().any(is_its_module);
        keeps_it
            || first.installed.iter().any(is_its_module)
            || (self.kernels.has_dkms && has_headers)
    }

    /// What the new kernels and the next boot's would still lack after `first`.
    pub(super) fn lacking(&self, first: &'a Trial) -> BTreeSet<String> {
        let (new, mut lacking) = (self.new_kernels(first), BTreeSet::new());
        for kernel in new.iter().copied().chain(self.next_boot(new.iter().copied())) {
            if !self.has_module(kernel, first) {
                let headers = self.kernels.has_dkms.then(|| format!("linux-headers-{kernel}"));
                lacking.extend(self.kernels.prebuilt_for(kernel).or(headers));
            }
        }
        // `apt-get upgrade` brings these with the kernel, but a prebuilt module brings only the image.
        if self.is_prebuilt()
            && self.kernels.packages.iter().any(|it| it.starts_with(EXTRA_MODULES))
        {
            let has_module = |it: &&&str| {
                self.has_module(it, first)
                    || first.installed.iter().any(|name| name.ends_with(**it))
            };
            let extras = new.iter().filter(has_module).map(|it| format!("{EXTRA_MODULES}-{it}"));
            lacking.extend(extras.filter(|it| !first.installed.contains(it)));
        }
        lacking
    }

    /// `effect` is what asking for `first` does. That is done only if it is safe.
    pub(super) fn plan(&self, first: Vec<String>, effect: &'a Trial) -> KernelPlan {
        if self.kernels.with_module.is_empty() && !self.is_prebuilt() {
            return KernelPlan::default();
        }
        let (fit, unfit): (BTreeSet<_>, BTreeSet<_>) =
            self.new_kernels(effect).into_iter().partition(|it| self.has_module(it, effect));
        let is_old_module = |name: &String| {
            MODULE_PARTS.iter().any(|it| name.starts_with(it)) && split_kernel(name).is_some()
        };
        let is_safe = effect.removed.iter().all(is_old_module)
            && effect.installed.iter().filter_map(|it| image_of(it)).all(|it| !unfit.contains(it))
            && self.next_boot(fit).is_none_or(|it| self.has_module(it, effect));
        if is_safe && !effect.installed.is_empty() {
            let kept_back = unfit.into_iter().map(str::to_owned).collect();
            return KernelPlan { first, effect: effect.clone(), kept_back };
        }
        let nothing = Trial::default();
        let new = self.new_kernels(effect).into_iter().filter(|it| !self.has_module(it, &nothing));
        KernelPlan { kept_back: new.map(str::to_owned).collect(), ..KernelPlan::default() }
    }
}

#[cfg(test)]
mod tests {
    use cluster_core::model::names::join;
    use cluster_host::remote::Answer;

    use super::*;

    const OLD_MODULE: &str = "linux-modules-nvidia-580-6.8.0-9-generic";
    const NEW_MODULE: &str = "linux-modules-nvidia-580-6.8.0-10-generic";
    const NEW_IMAGE: &str = "Inst linux-image-6.8.0-10-generic (1)";

    fn kernels(package: &str) -> Kernels {
        Kernels::parse(&Answer::of(&[
            ("kernels", "6.8.0-9-generic"),
            ("kernels-with-module", "6.8.0-9-generic"),
            ("kernel-packages", &format!("install {package}")),
        ]))
    }

    /// What the new kernel lacks at first, and then what is removed and kept back if asking does `effect`.
    fn outcome(package: &str, effect: &str) -> [String; 3] {
        let (kernels, upgrade) = (&kernels(package), &Trial::parse(NEW_IMAGE));
        let (updates, nothing, effect) =
            (KernelUpdates { kernels, upgrade }, Trial::default(), Trial::parse(effect));
        let plan = updates.plan(Vec::new(), &effect);
        [updates.lacking(&nothing), plan.effect.removed, plan.kept_back].map(|it| join(it, " "))
    }

    #[test]
    fn only_an_older_kernels_module_may_go() {
        let swap = format!("Remv {OLD_MODULE} [1]\n{NEW_IMAGE}\nInst {NEW_MODULE} (1)");
        assert_eq!(outcome(OLD_MODULE, &swap), [NEW_MODULE, OLD_MODULE, ""]);
        for effect in [
            format!("{swap}\nRemv cuda-toolkit [1]"),
            format!("{swap}\nRemv linux-modules-nvidia-580-generic [1]"),
            format!("Remv {OLD_MODULE} [1]\nInst nvidia-kernel-common-580 [1] (2)"),
        ] {
            assert_eq!(
                outcome(OLD_MODULE, &effect),
                [NEW_MODULE, "", "6.8.0-10-generic"],
                "{effect}"
            );
        }
    }

    #[test]
    fn dkms_needs_headers_and_a_run_file_gets_no_kernel() {
        let headers = "linux-headers-6.8.0-10-generic";
        assert_eq!(outcome("nvidia-dkms-580", &format!("Inst {headers} (1)")), [headers, "", ""]);
        assert_eq!(outcome("nvidia-dkms-580", ""), [headers, "", "6.8.0-10-generic"]);
        assert_eq!(outcome("linux-base", ""), ["", "", "6.8.0-10-generic"]);
    }
}
