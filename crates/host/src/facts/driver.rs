//! What a host has of the NVIDIA driver, and what apt offers. Empty unless the config asks for it.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::spec::PciAddress;

use super::kernels::Kernels;
use crate::remote::Answer;

#[derive(Clone, Debug, Default)]
pub struct DriverFacts {
    /// The driver's packages and the kernel's.
    pub installed: BTreeSet<String>,
    /// Known only while the driver is missing, like the kernel and the architecture.
    pub offered: BTreeSet<String>,
    pub kernel: String,
    pub architecture: String,
    /// The PCI device id of each card, which tells its generation.
    pub device_ids: BTreeMap<PciAddress, u16>,
    /// The texts of the files in which Debian lists its archives.
    pub sources: Vec<String>,
    pub has_our_sources: bool,
    /// NVIDIA's own installer has been run.
    pub from_run_file: bool,
    pub has_nvidia_repository: bool,
    /// An installation of ours was cut short.
    pub is_unfinished: bool,
    pub is_desktop: bool,
    /// Secure Boot is on, and DKMS's key is not enrolled.
    pub refuses_own_modules: bool,
    /// Known whenever nvidia-smi fails, whatever the config asks for.
    pub kernels: Kernels,
    /// With `--adopt`, the gres.conf of a hand-made Slurm, and its slurm.conf. They name the cards.
    pub handmade_gres: String,
    pub handmade_nodes: String,
}

impl DriverFacts {
    pub(super) fn parse(answer: &Answer) -> Self {
        let names = |section| answer.text(section).lines().map(str::to_owned).collect();
        let has = |word| answer.text("driver-traits").lines().any(|it| it == word);
        let device_id = |line: &str| {
            let (address, id) = line.split_once(" 0x")?;
            Some((address.parse().ok()?, u16::from_str_radix(id, 16).ok()?))
        };
        let sources = answer.sections().filter(|(name, _)| *name == "apt-source");
        Self {
            installed: names("driver-installed"),
            offered: names("driver-offered"),
            kernel: answer.text("kernel").into(),
            architecture: answer.text("architecture").into(),
            device_ids: answer.text("card-ids").lines().filter_map(device_id).collect(),
            sources: sources.map(|(_, text)| text.into()).collect(),
            has_our_sources: has("our-sources"),
            from_run_file: has("run-file"),
            has_nvidia_repository: has("nvidia-repository"),
            is_unfinished: has("unfinished"),
            is_desktop: has("desktop"),
            refuses_own_modules: has("secure-boot"),
            kernels: Kernels::parse(answer),
            handmade_gres: answer.text("handmade-gres").into(),
            handmade_nodes: answer.text("handmade-nodes").into(),
        }
    }

    /// The kinds of kernel that it follows, such as `generic-hwe-24.04` or `amd64`.
    pub fn kernel_flavours(&self) -> impl Iterator<Item = &str> {
        let images = self.installed.iter().filter_map(|it| it.strip_prefix("linux-image-"));
        images.filter(|it| {
            !it.starts_with(|c: char| c.is_ascii_digit()) && !it.starts_with("unsigned-")
        })
    }
}
