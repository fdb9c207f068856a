//! The vocabulary of every other layer: names, units, secrets, findings, events and changes.

pub mod change;
mod code;
pub mod event;
pub mod finding;
pub mod hostlist;
pub mod identity;
pub mod loss;
pub mod moment;
pub mod money;
pub mod names;
pub mod redaction;
pub mod secret;
pub mod slurm_version;
pub mod units;
