//! The CPUs, memory and GPUs that a node offers.

use super::gpus;
use crate::{
    cluster::{Cpus, Gpu, Node},
    facts::Facts,
    finding::{Code, Finding},
    spec::{Host, Role},
    units::Size,
};

pub(super) struct Hardware {
    pub(super) cpus: Cpus,
    pub(super) memory: Size,
    pub(super) reserved_memory: Size,
    pub(super) gpus: Vec<Gpu>,
}

pub(super) fn measure(
    host: &Host,
    facts: &Facts,
    recorded: Option<&Node>,
    found: &mut Vec<Finding>,
) -> Hardware {
    let cpus = facts.cpus.unwrap_or(Cpus::estimate(facts.online_cpus));
    let memory = steady_memory(facts.memory, recorded.map(|node| node.memory));
    let reserved_memory = host.reserved_memory.unwrap_or(usual_reserve(memory));
    let mut hardware = Hardware { cpus, memory, reserved_memory, gpus: Vec::new() };
    if !host.roles.contains(&Role::Compute) {
        return hardware;
    }
    if reserved_memory.mib().saturating_add(cpus.total()) > memory.mib() {
        let message = format!("`reserved_memory` is {reserved_memory}, and it has only {memory}");
        found.push(Finding::error(Code::ReservedTooMuch, message).remedy("reserve less"));
    }
    if u64::from(host.reserved_cores) >= cpus.cores() {
        let message = format!(
            "`reserved_cores` is {}, and it has only {}",
            host.reserved_cores,
            cpus.cores()
        );
        found.push(Finding::error(Code::ReservedTooMuch, message).remedy("reserve fewer"));
    }
    if cpus.total() < facts.online_cpus.into() {
        let message = format!(
            "Slurm uses {} of its {} CPUs; it leaves out efficiency cores",
            cpus.total(),
            facts.online_cpus
        );
        found.push(Finding::info(Code::CpusLeftOut, message));
    }
    let recorded_gpus = recorded.map(|node| node.gpus.as_slice()).unwrap_or_default();
    hardware.gpus = gpus::select(&facts.gpus, &host.gpus.exclude, recorded_gpus, found);
    hardware
}

/// Slurm drains a node that has less than its config says, and a new kernel can take a little
/// more. So we stay 2% below, and keep the recorded figure while it is near.
fn steady_memory(measured: Size, recorded: Option<Size>) -> Size {
    let mib = measured.mib();
    let near = |recorded: &Size| (mib - mib / 20..=mib).contains(&recorded.mib());
    recorded.filter(near).unwrap_or(Size::from_mib(mib - mib / 50))
}

/// For the system itself: 5%, from 512 MiB to 4 GiB, and never over a quarter.
pub(super) fn usual_reserve(memory: Size) -> Size {
    Size::from_mib((memory.mib() / 20).clamp(512, 4096).min(memory.mib() / 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_steady_across_kernels_and_follows_real_changes() {
        let steady = |measured, recorded: Option<u64>| {
            steady_memory(Size::from_mib(measured), recorded.map(Size::from_mib)).mib()
        };
        assert_eq!(steady(64_000, None), 62_720);
        assert_eq!(steady(63_900, Some(62_720)), 62_720);
        assert_eq!(steady(32_000, Some(62_720)), 31_360);
        assert_eq!(steady(128_000, Some(62_720)), 125_440);
    }
}
