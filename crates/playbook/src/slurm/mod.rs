//! Slurm itself: the config files that we write and the answers that we read.

pub mod budget_jobs;
mod conf;
mod defaults;
mod gpu_history;
mod gpu_types;
mod gres;
mod handmade;
mod job_id;
pub mod job_records;
mod jobs;
pub mod limits;
mod output_path;
mod partitions;
mod power;
mod reasons;
mod reservations;
mod samples;
mod state;
mod state_names;
mod topology;
pub mod waits;

#[cfg(test)]
mod free_text_tests;
#[cfg(test)]
mod tests;

pub(crate) use self::conf::Options;
pub use self::{
    conf::{CONTROLLER_PORT, Config, LOG_DIRECTORY, is_config, state_directory},
    defaults::{cpus_per_gpu, uses_pmix, would_block},
    gpu_history::{CardHistory, card_history},
    gpu_types::jobs_asking_for,
    gres::slurm_order,
    handmade::{Difference, Handmade},
    job_id::JobId,
    job_records::{JobDescription, JobRecord},
    jobs::{
        Holder, Job, JobDetails, JobStatus, cards_in, count_tasks, expand as expand_nodes, holders,
        parse_details, parse_jobs, seconds,
    },
    partitions::{DefaultMemory, PartitionState, parse_partitions},
    power::{LINK_DOWN, Unavailable},
    reasons::explain_drain,
    reservations::{Reservation, parse_reservations},
    samples::Samples,
    state::{BUDGET_REASON, HEALTH_REASON, Health, NodeState, OUR_REASON, parse_nodes},
    state_names::{JobState, NodeFlag},
};
pub(crate) use self::{
    conf::{SPOOL_DIRECTORY, TASK_PROLOG},
    gpu_types::handmade_type,
    gres::cuda_indexes,
    limits::partition_qos,
    power::{AWAIT_NODES, RESUME_PROGRAM, SUSPEND_PROGRAM, awaits_nodes},
};
