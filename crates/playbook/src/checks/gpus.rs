//! Which cards a node offers. A card that does not work is an error, never a smaller node.

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::{GpuUuid, join},
    },
    spec::{GpuSelector, Host, PciAddress},
};
use cluster_host::facts::{
    Card, Facts, GpuFacts,
    kernels::{Kernels, age_key},
};

use crate::cluster::{Gpu, Node};

/// Returns the working cards, and the places of those that should work and do not.
pub(super) fn select(
    facts: &GpuFacts,
    exclude: &[GpuSelector],
    recorded: &[Gpu],
    found: &mut Vec<Finding>,
) -> (Vec<Gpu>, Vec<PciAddress>) {
    let mut unused: Vec<_> = exclude.iter().collect();
    let mut is_excluded = |index: Option<u16>, address: PciAddress, uuid: Option<&GpuUuid>| {
        let names_it = |selector: &GpuSelector| match selector {
            GpuSelector::Index(wanted) => Some(*wanted) == index,
            GpuSelector::Uuid(wanted) => Some(wanted) == uuid,
            GpuSelector::Pci(wanted) => *wanted == address,
        };
        unused.retain(|selector| !names_it(selector));
        exclude.iter().any(names_it)
    };

    let (mut gpus, mut dead) = (Vec::new(), Vec::new());
    for ((&address, card), index) in facts.cards.iter().zip(0..=u16::MAX) {
        let was = || recorded.iter().find(|gpu| gpu.address == address).map(|gpu| &gpu.uuid);
        let excluded =
            is_excluded(Some(index), address, card.as_ref().map(|card| &card.uuid).or_else(was));
        match card {
            Some(Card { mig: true, .. }) if !excluded => found.push(
                Finding::error(
                    Code::GpuMig,
                    format!("GPU {index} is split with MIG, which is not supported"),
                )
                .remedy(format!(
                    "run `sudo nvidia-smi -i {index} -mig 0`, or add {index} to `gpus.exclude`"
                )),
            ),
            Some(Card { uuid, kind, minor, .. }) => {
                gpus.push(Gpu {
                    uuid: uuid.clone(),
                    address,
                    kind: kind.clone(),
                    minor: *minor,
                    excluded,
                });
            }
            None if excluded => {}
            None => dead.push(address),
        }
    }

    // With as many cards as before, one was swapped. With fewer, the indexes have shifted too.
    if facts.cards.len() < recorded.len() {
        let is_present =
            |was: &&Gpu| dead.contains(&was.address) || gpus.iter().any(|gpu| gpu.uuid == was.uuid);
        let gone = recorded.iter().filter(|was| !is_present(was));
        let gone: Vec<_> =
            gone.filter(|was| !is_excluded(None, was.address, Some(&was.uuid))).collect();
        if !gone.is_empty() {
            found.push(missing(&gone));
        }
    }
    found.extend(unused.into_iter().map(|selector| {
        let message = format!("`gpus.exclude` lists {selector}, but there is no such card");
        Finding::warning(Code::GpuExclusionUnused, message)
            .remedy("`nvidia-smi -L` lists the cards; remove the entry if its card is gone")
    }));
    (gpus, dead)
}

pub(super) fn no_driver(facts: &Facts, dead: &[PciAddress]) -> Option<Finding> {
    dead.first()?;
    let (no_module, facts) = (missing_module(&facts.driver.kernels), &facts.gpus);
    let cure = if !facts.has_driver_tools {
        "install the driver, for example with `ssh.gpu_driver: install`"
    } else if facts.error_lines.contains("version mismatch") {
        "reboot the host, for example with `cluster node reboot`: the driver was updated while the old one was loaded"
    } else if let Some((_, cure)) = &no_module {
        cure
    } else {
        "make `nvidia-smi` list every card (turn the host off and on, and check Secure Boot)"
    };
    let listed = join(dead.iter().map(|address| format!("\"{address}\"")), ", ");
    let cause = no_module.as_ref().map(|(cause, _)| format!(": {cause}")).unwrap_or_default();
    let message =
        format!("no working NVIDIA driver for the card at {}{cause}", join(dead, " and "));
    let remedy = format!("{cure}; or leave the card out, with `gpus: {{ exclude: [{listed}] }}`");
    Some(Finding::error(Code::GpuDriver, message).log(&facts.error_lines).remedy(remedy))
}

/// The cause and its cure, if only other kernels than the running one have the driver's module.
fn missing_module(kernels: &Kernels) -> Option<(String, String)> {
    let Kernels { running, with_module, .. } = kernels;
    if with_module.is_empty() || with_module.contains(running) {
        return None;
    }
    let cause = format!(
        "the running kernel {running} has no NVIDIA module (nvidia.ko), which is installed only for {}",
        join(with_module, " and ")
    );
    let next_boot = kernels.installed.last().filter(|it| age_key(it) > age_key(running));
    let cure = match kernels.prebuilt_for(running) {
        _ if next_boot.is_some_and(|it| with_module.contains(it)) => {
            "boot the newer kernel, with `cluster node reboot`".into()
        }
        Some(package) => {
            format!("run `cluster node upgrade` for the node, or `sudo apt-get install {package}` there")
        }
        None if kernels.has_dkms => format!(
            "there, run `sudo apt-get install linux-headers-{running}` and `sudo dkms autoinstall`"
        ),
        None => "install the driver's module for this kernel: its `linux-modules-nvidia` package, or the .run file again with `--dkms`".into(),
    };
    Some((cause, cure))
}

fn missing(gone: &[&Gpu]) -> Finding {
    let cards =
        join(gone.iter().map(|gpu| format!("the {} at {}", gpu.kind, gpu.address)), " and ");
    let uuids = join(gone.iter().map(|gpu| &gpu.uuid), ", ");
    Finding::error(Code::GpuMissing, format!("this host has fewer GPUs than before: {cards} is gone"))
        .remedy(format!(
            "turn the host off and on; if the card was taken out, run `cluster up` once with `gpus: {{ exclude: [{uuids}] }}`"
        ))
}

pub fn broken_gpus(node: &Node, host: &Host, facts: &Facts) -> Vec<Finding> {
    let recorded =
        node.gpus.iter().filter(|gpu| gpu.excluded).map(|gpu| GpuSelector::Uuid(gpu.uuid.clone()));
    let excluded: Vec<_> = recorded.chain(host.gpus.exclude.iter().cloned()).collect();
    let mut findings = Vec::new();
    let (_, dead) = select(&facts.gpus, &excluded, &node.gpus, &mut findings);
    findings.splice(..0, no_driver(facts, &dead));
    findings.retain(Finding::is_error);
    findings
}
