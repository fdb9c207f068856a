//! Everything about a Slurm cluster that does not depend on where its machines come from.
//!
//! A run reads a [`spec::Spec`], asks a [`provider::Provider`] for machines, probes them over a
//! [`transport::Transport`], and applies what the playbook wants and the hosts lack. The commands
//! are in [`run`].

mod checks;
mod cluster;
mod elastic;
mod engine;
pub mod event;
mod facts;
pub mod finding;
pub mod hostlist;
pub mod materials;
mod name_table;
pub mod names;
mod passwords;
mod people;
mod playbook;
pub mod provider;
mod record;
mod remote;
mod resource;
pub mod run;
mod script;
mod secret;
mod slurm;
pub mod spec;
pub mod transport;
pub mod units;
mod withheld;

#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod properties;
