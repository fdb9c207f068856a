//! Whether a host's system can carry a node of this cluster.

use super::Reference;
use crate::{
    facts::Facts,
    finding::{Code, Finding},
    spec::{Host, Isolation, Role},
};

/// munge allows 300 s between any two nodes, and two can lie on opposite sides of the controller.
const MAX_CLOCK_SKEW: u64 = 150;
const NOTABLE_CLOCK_SKEW: u64 = 30;

pub(super) fn check(reference: &Reference, host: &Host, facts: &Facts, found: &mut Vec<Finding>) {
    found.extend(os(facts));
    found.extend(owner(reference, host, facts));
    found.extend(isolation(reference, host, facts));
    if let Some(controller) = reference.controller {
        found.extend(slurm_version(controller, facts));
        found.extend(clock(controller, facts));
    }
}

fn os(facts: &Facts) -> Option<Finding> {
    let remedy = "use Ubuntu 24.04, Debian 12 or Debian 13";
    if !facts.traits.systemd_and_apt {
        let message = format!("{} lacks systemd or apt", facts.os_name);
        return Some(Finding::error(Code::NoSystemd, message).remedy(remedy));
    }
    (!facts.os_supported).then(|| {
        Finding::error(Code::UnsupportedOs, format!("{} is not supported", facts.os_name))
            .remedy(format!("{remedy}; or try it with `--suppress unsupported-os`"))
    })
}

fn owner(reference: &Reference, host: &Host, facts: &Facts) -> Option<Finding> {
    match &facts.manifest {
        // With no controller to ask, nobody knows which cluster this is meant to be.
        Some(manifest) if manifest.cluster_id != *reference.id && reference.controller.is_some() => {
            let message = if host.roles.contains(&Role::Controller) {
                format!("this is a node of the cluster `{}`, but not its controller", manifest.cluster_name)
            } else {
                format!("this host belongs to another cluster, named `{}`", manifest.cluster_name)
            };
            let remedy = format!("to take it out of that cluster, run `cluster down --hosts {}`", host.login);
            Some(Finding::error(Code::ForeignCluster, message).remedy(remedy))
        }
        None if facts.traits.slurm_configured => Some(
            Finding::error(Code::ExistingSlurm, "Slurm has been set up here by other means")
                .remedy("to start afresh, stop slurmd and slurmctld and move /etc/slurm/slurm.conf away"),
        ),
        _ => None,
    }
}

fn isolation(reference: &Reference, host: &Host, facts: &Facts) -> Option<Finding> {
    let needed =
        reference.spec.slurm.isolation == Isolation::Cgroup && host.roles.contains(&Role::Compute);
    (needed && !facts.traits.cgroup_v2).then(|| {
        let message =
            "jobs can't be isolated: there is no cgroup v2 with the cpuset and memory controllers";
        Finding::error(Code::NoCgroupV2, message).remedy(
            "boot with `systemd.unified_cgroup_hierarchy=1`; or set `slurm.isolation: none`, \
             which lets a job use memory and GPUs that it was not given",
        )
    })
}

fn slurm_version(controller: &Facts, facts: &Facts) -> Option<Finding> {
    let (theirs, ours) = controller.slurm.zip(facts.slurm).filter(|(a, b)| a != b)?;
    let finding = if theirs.accepts(ours) {
        Finding::warning(
            Code::SlurmVersion,
            format!("it has Slurm {ours} and the controller {theirs}"),
        )
    } else {
        Finding::error(
            Code::SlurmVersion,
            format!("its Slurm {ours} can't talk to the controller's {theirs}"),
        )
    };
    Some(
        finding
            .remedy(format!("run the controller's system, {}, on every host", controller.os_name)),
    )
}

fn clock(controller: &Facts, facts: &Facts) -> Option<Finding> {
    let skew = facts.clock_ahead.abs_diff(controller.clock_ahead);
    let side = if facts.clock_ahead > controller.clock_ahead { "ahead of" } else { "behind" };
    let message =
        format!("its clock is {skew} s {side} the controller's; munge needs them to agree");
    let finding = match skew {
        0..NOTABLE_CLOCK_SKEW => return None,
        NOTABLE_CLOCK_SKEW..MAX_CLOCK_SKEW => Finding::warning(Code::ClockSkew, message),
        _ => Finding::error(Code::ClockSkew, message),
    };
    let controller_is_off =
        controller.clock_ahead.unsigned_abs() > facts.clock_ahead.unsigned_abs();
    let place = if controller_is_off { "the controller" } else { "this host" };
    Some(finding.remedy(format!("on {place}, run `sudo timedatectl set-ntp true` or set the time")))
}
