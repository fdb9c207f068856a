//! Slurm's daemons and config files, by a node's roles.

mod compute;
pub(super) mod controller;
mod login;

use super::prelude::*;

const CONFIG: [&str; 3] =
    ["/etc/slurm/slurm.conf", "/etc/slurm/gres.conf", "/etc/slurm/cgroup.conf"];

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::Controller, controller::add),
        (Stage::Compute, compute::add),
        (Stage::AfterCompute, login::add),
    ],
    paths: &[
        CONFIG[0],
        CONFIG[1],
        CONFIG[2],
        "/etc/logrotate.d/slurmctld",
        "/etc/logrotate.d/slurmd",
        slurm::SPOOL_DIRECTORY,
    ],
    logs: &[
        Log { rank: 50, name: "slurmctld", source: LogSource::Daemon(units::SLURMCTLD) },
        Log { rank: 60, name: "slurmd", source: LogSource::Daemon(units::SLURMD) },
        Log { rank: 100, name: "config", source: LogSource::Whole(&CONFIG) },
    ],
    ..Feature::NONE
};
