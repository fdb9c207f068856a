//! Slurm itself: the config files that we write and the answers that we read.

mod conf;
mod defaults;
mod gres;
mod handmade;
mod jobs;
mod limits;
pub(crate) mod mail;
mod power;
mod reasons;
mod reservations;
mod samples;
mod state;
pub(crate) mod waits;

#[cfg(test)]
mod free_text_tests;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    conf::{
        CONTROLLER_PORT, Config, LOG_DIRECTORY, SPOOL_DIRECTORY, TASK_PROLOG, is_config,
        state_directory,
    },
    defaults::{cpus_per_gpu, uses_pmix, would_block},
    gres::{cuda_indexes, slurm_order},
    handmade::{Difference, Handmade},
    jobs::{Holder, Job, JobDetails, count_tasks, holders, parse_details, parse_jobs, seconds},
    limits::partition_qos,
    power::{
        AWAIT_NODES, RESUME_PROGRAM, SUSPEND_PROGRAM, Unavailable, awaits_nodes, time_to_wake,
    },
    reasons::explain_drain,
    reservations::parse_reservations,
    samples::Samples,
    state::{HEALTH_REASON, Health, NodeState, OUR_REASON, parse_nodes},
};
pub use self::{jobs::JobStatus, reservations::Reservation};

/// The Slurm account that everyone's association is in.
pub(crate) const ACCOUNT: &str = "people";
