//! The vocabulary of every other layer: names, units, secrets, findings, events and changes.

pub(crate) mod change;
mod code;
pub mod event;
pub mod finding;
pub mod hostlist;
pub(crate) mod identity;
pub(crate) mod loss;
pub(crate) mod moment;
pub mod money;
pub mod names;
pub(crate) mod redaction;
pub(crate) mod secret;
pub(crate) mod slurm_version;
pub mod units;
