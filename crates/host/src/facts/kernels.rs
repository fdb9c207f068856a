//! A host's kernels, and where each gets its NVIDIA module from.

use std::collections::BTreeSet;

use crate::remote::Answer;

/// Begins the name of Ubuntu's prebuilt modules, as in `linux-modules-nvidia-580-server-6.8.0-51-generic`.
pub const PREBUILT: &str = "linux-modules-nvidia-";

/// Each kernel is named as by `uname -r`.
#[derive(Clone, Debug, Default)]
pub struct Kernels {
    pub running: String,
    pub installed: Vec<String>,
    pub with_module: Vec<String>,
    /// The kernel's and the driver's.
    pub packages: BTreeSet<String>,
    /// Those of them that someone has marked with `apt-mark hold`.
    pub held: BTreeSet<String>,
    /// DKMS builds the module for each kernel that has its headers.
    pub has_dkms: bool,
}

/// The package's name without its kernel, and that kernel: `linux-modules-extra` and `6.8.0-51-generic`.
pub fn split_kernel(package: &str) -> Option<(&str, &str)> {
    let is_version = |text: &str| {
        let (major, rest) = text.split_once('.').unwrap_or_default();
        major.parse::<u8>().is_ok() && rest.starts_with(|c: char| c.is_ascii_digit())
    };
    let mut splits = package.match_indices('-').map(|(at, _)| (&package[..at], &package[at + 1..]));
    splits.find(|(_, rest)| is_version(rest))
}

pub fn age_key(kernel: &str) -> Vec<u64> {
    kernel.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}

impl Kernels {
    pub fn parse(answer: &Answer) -> Self {
        let names = |section| answer.text(section).lines().map(str::to_owned).collect();
        let packages =
            || answer.text("kernel-packages").lines().filter_map(|it| it.split_once(' '));
        let is_dkms = |name: &str| name.contains("-dkms") && !name.contains("-no-dkms");
        Self {
            running: answer.text("running-kernel").into(),
            installed: names("kernels"),
            with_module: names("kernels-with-module"),
            packages: packages().map(|(_, name)| name.into()).collect(),
            held: packages().filter(|(want, _)| *want == "hold").map(|(_, it)| it.into()).collect(),
            has_dkms: answer.section("driver-in-dkms").is_some()
                || packages().any(|(_, name)| is_dkms(name)),
        }
    }

    /// The package that is to `kernel` what the newest installed prebuilt module is to its own.
    pub fn prebuilt_for(&self, kernel: &str) -> Option<String> {
        let modules = self.packages.iter().filter(|it| it.starts_with(PREBUILT));
        let (name, _) = modules.filter_map(|it| split_kernel(it)).max_by_key(|it| age_key(it.1))?;
        Some(format!("{name}-{kernel}"))
    }
}
