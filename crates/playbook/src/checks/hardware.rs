//! The CPUs, memory and GPUs that a node offers.

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::PackageName,
        units::Size,
    },
    spec::{GpuDriver, Host, Role, Spec},
};
use cluster_host::facts::{Cpus, Facts};

use super::{ProbedHost, driver, gpus};
use crate::cluster::{Gpu, Node};

pub(super) struct Hardware {
    pub(super) cpus: Cpus,
    pub(super) efficiency_cores: bool,
    pub(super) memory: Size,
    pub(super) reserved_memory: Size,
    pub(super) gpus: Vec<Gpu>,
    /// `Some` while its cards wait for a driver of our installing.
    pub(super) driver: Option<Vec<PackageName>>,
}

/// Whether Slurm is to use efficiency cores, which it can only be told for all nodes at once. It
/// then gives up second threads, so that is done only for a processor that has none to lose.
pub(super) fn allows_efficiency_cores(
    spec: &Spec,
    hosts: &[ProbedHost],
    recorded: &[Option<&Node>],
) -> bool {
    if let Some(theirs) = spec.slurm.settings.get("SlurmdParameters") {
        return theirs.to_lowercase().contains("allow_ecores");
    }
    let gains = |facts: &Facts| {
        facts.all_cpus.is_some() && facts.cpus.is_some_and(|cpus| cpus.threads_per_core == 1)
    };
    let mut compute =
        hosts.iter().zip(recorded).filter(|(probed, _)| probed.host.roles.contains(&Role::Compute));
    compute.any(|(probed, was)| {
        probed.facts.map_or(was.is_some_and(|node| node.efficiency_cores), gains)
    })
}

pub(super) fn measure(
    spec: &Spec,
    host: &Host,
    facts: &Facts,
    recorded: Option<&Node>,
    allows_efficiency_cores: bool,
    found: &mut Vec<Finding>,
) -> Hardware {
    let efficiency_cores =
        allows_efficiency_cores && facts.all_cpus.is_some() && host.roles.contains(&Role::Compute);
    let cpus = facts.cpus_counting(efficiency_cores).unwrap_or(Cpus::estimate(facts.online_cpus));
    let memory = steady_memory(facts.memory, recorded.map(|node| node.memory));
    let reserved_memory = host.reserved_memory.unwrap_or(usual_reserve(memory));
    let mut hardware = Hardware {
        cpus,
        efficiency_cores,
        memory,
        reserved_memory,
        gpus: Vec::new(),
        driver: None,
    };
    if !host.roles.contains(&Role::Compute) {
        return hardware;
    }
    if reserved_memory.mib().saturating_add(cpus.total()) > memory.mib() {
        let message =
            format!("`reserved_memory` is {reserved_memory}, but this host has only {memory}");
        found
            .push(Finding::error(Code::ReservedTooMuch, message).remedy("lower `reserved_memory`"));
    }
    if u64::from(host.reserved_cores) >= cpus.cores() {
        let message = format!(
            "`reserved_cores` is {}, but this host has only {}",
            host.reserved_cores,
            cpus.cores()
        );
        found.push(Finding::error(Code::ReservedTooMuch, message).remedy("lower `reserved_cores`"));
    }
    if cpus.total() < facts.online_cpus.into() {
        let message =
            format!("Slurm uses {} of this host's {} CPUs", cpus.total(), facts.online_cpus);
        found.push(match facts.all_cpus.filter(|_| !efficiency_cores) {
            Some(all) => Finding::info(Code::CpusLeftOut, message + "; it leaves out efficiency cores")
                .remedy(format!(
                    "for {} cores with one thread each, add `SlurmdParameters: allow_ecores` to `slurm.settings`",
                    all.cores()
                )),
            None => Finding::info(Code::CpusLeftOut, message + ", since not all of the cores are alike"),
        });
    }
    let recorded_gpus = recorded.map(|node| node.gpus.as_slice()).unwrap_or_default();
    let (working, dead) = gpus::select(&facts.gpus, &host.gpus.exclude, recorded_gpus, found);
    let usable = working.iter().filter(|it| !it.excluded).map(|it| it.address);
    let wanted: Vec<_> = usable.chain(dead.iter().copied()).collect();
    let installs = spec.ssh.gpu_driver == GpuDriver::Install && host.instance.is_none();
    match if installs { driver::choose(facts, &wanted, dead.is_empty()) } else { Ok(None) } {
        Ok(None) => found.extend(gpus::no_driver(facts, &dead)),
        Ok(packages) => hardware.driver = packages,
        Err(refusal) => found.push(refusal),
    }
    hardware.gpus = working;
    hardware
}

/// Slurm drains a node that has less than its config says, and a new kernel can take a little
/// more. So we stay 2% below, and keep the recorded figure while it is near.
fn steady_memory(measured: Size, recorded: Option<Size>) -> Size {
    let mib = measured.mib();
    let near = |recorded: &Size| (mib - mib / 20..=mib).contains(&recorded.mib());
    recorded.filter(near).unwrap_or(Size::from_mib(mib - mib / 50))
}

/// Slurm drains a node whose /var/tmp is smaller than its config says, and a tmpfs follows the memory.
pub(super) fn tmp_disk(facts: &Facts, recorded: Option<&Node>) -> Size {
    let mib = facts.tmp_disk.mib();
    let near = |recorded: &Size| (mib / 2..=mib).contains(&recorded.mib());
    recorded.and_then(|it| it.tmp_disk).filter(near).unwrap_or(Size::from_mib(mib - mib / 10))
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
