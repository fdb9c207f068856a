//! Whether a host's system can carry a node of this cluster.

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::join,
    },
    spec::{Host, Isolation, Role},
};
use cluster_host::facts::Facts;

use super::{HostOwner, Reference};

/// munge allows 300 s between any two nodes, and two can lie on opposite sides of the controller.
const MAX_CLOCK_SKEW: u64 = 150;
const NOTABLE_CLOCK_SKEW: u64 = 30;

pub(super) fn check(
    reference: &Reference,
    host: &Host,
    owner: Option<HostOwner>,
    facts: &Facts,
    found: &mut Vec<Finding>,
) {
    found.extend(os(facts));
    found.extend(other_owner(reference, host, owner, facts));
    found.extend(isolation(reference, host, facts));
    // A compute node is kept awake by its slurmd.
    found.extend(
        (facts.traits.may_suspend && !host.roles.contains(&Role::Compute)).then(may_suspend),
    );
    if host.roles.contains(&Role::Controller) {
        found.extend(unused_gpus(host, facts));
        found.extend(mysql_in_the_way(reference, facts));
    }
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

fn other_owner(
    reference: &Reference,
    host: &Host,
    owner: Option<HostOwner>,
    facts: &Facts,
) -> Option<Finding> {
    let is_controller = host.roles.contains(&Role::Controller);
    let adopts = reference.scope.adopt;
    if let Some(path) = &facts.other_slurm {
        let message = format!(
            "{path} is a Slurm that does not come from apt, and would hide the Slurm from apt"
        );
        return Some(
            Finding::error(Code::ExistingSlurm, message).remedy("uninstall that Slurm first"),
        );
    }
    match owner {
        // With no controller to ask, nobody knows which cluster this is meant to be.
        Some(owner) if owner.id != reference.id && reference.controller.is_some() => {
            let name = owner.name;
            let down = format!("`cluster down --hosts {}`", host.login);
            let (message, remedy) = match (owner.is_controller, is_controller) {
                (true, _) => (
                    format!("this host is the controller of another cluster, named `{name}`"),
                    format!("to remove that cluster, run {down}"),
                ),
                _ if adopts => return None,
                (_, true) => (
                    format!("this is a node of the cluster `{name}`, but not its controller"),
                    format!(
                        "to make this node the controller, use `cluster restore`; to take it out of that cluster, run {down}"
                    ),
                ),
                _ => (
                    format!("this host belongs to another cluster, named `{name}`"),
                    format!(
                        "take the host over with `--adopt`, or take it out of that cluster with {down}"
                    ),
                ),
            };
            Some(Finding::error(Code::ForeignCluster, message).remedy(remedy))
        }
        _ if facts.has_handmade_slurm() && !adopts => Some(
            Finding::error(Code::ExistingSlurm, "Slurm has been set up here by other means")
                .remedy("`cluster plan --adopt` shows what taking it over would change"),
        ),
        _ => None,
    }
}

pub fn may_suspend() -> Finding {
    let message = "this host is a desktop that may suspend when idle, even while jobs run";
    Finding::warning(Code::MaySuspend, message)
        .remedy("on that host, run `sudo systemctl mask sleep.target suspend.target`")
}

fn unused_gpus(host: &Host, facts: &Facts) -> Option<Finding> {
    (!facts.gpus.cards.is_empty() && !host.roles.contains(&Role::Compute)).then(|| {
        let remedy = match host.instance {
            Some(_) => "choose an `instance_type` without GPUs, which costs less",
            None => "add `compute` to the controller's `roles`",
        };
        let message = "the controller has GPUs, and no job can use them";
        Finding::warning(Code::GpusUnused, message).remedy(remedy)
    })
}

fn mysql_in_the_way(Reference { spec, .. }: &Reference, facts: &Facts) -> Option<Finding> {
    let has_own_database = spec.accounting.is_some() && spec.database_server().is_none();
    (has_own_database && !facts.mysql_packages.is_empty()).then(|| {
        let packages = join(&facts.mysql_packages, ", ");
        let message = format!("`accounting` needs MariaDB, and apt would remove MySQL to install it ({packages})");
        Finding::error(Code::PackageConflict, message).about(spec, "accounting").remedy(
            "keep the history in a MySQL server: make a user there, and write `accounting: { database: \
             { host: localhost, user: NAME, password: { env: VARIABLE }, tls: false } }`; or remove MySQL yourself",
        )
    })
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
        let message = format!("this host has Slurm {ours}, and the controller has {theirs}");
        Finding::warning(Code::SlurmVersion, message)
    } else {
        let message = format!("this host's Slurm {ours} can't talk to the controller's {theirs}");
        Finding::error(Code::SlurmVersion, message)
    };
    Some(finding.remedy(format!(
        "run the controller's operating system, {}, on every host",
        controller.os_name
    )))
}

pub fn clock(controller: &Facts, facts: &Facts) -> Option<Finding> {
    let skew = facts.clock_ahead.abs_diff(controller.clock_ahead);
    let side = if facts.clock_ahead > controller.clock_ahead { "ahead of" } else { "behind" };
    let message = format!(
        "this host's clock is {skew} s {side} the controller's; munge needs the clocks to agree"
    );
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
