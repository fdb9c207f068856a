//! Everything about a Slurm cluster that does not depend on where its machines come from.
//!
//! A run reads a [`spec::Spec`], asks a [`provider::Provider`] for machines, probes them over a
//! [`transport::Transport`], and applies what the playbook wants and the hosts lack. The commands
//! are in [`run`].

mod checks;
mod cluster;
mod engine;
mod host;
mod model;
mod playbook;
pub mod run;
mod sites;
mod slurm;
pub mod spec;
mod store;

#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod properties;

pub use self::{
    model::{event, finding, hostlist, names, units},
    sites::transport,
};

/// The files that a config refers to, and how they are downloaded.
pub mod materials {
    pub use crate::spec::inputs::materials::{Fetcher, MAX_FILE_BYTES, check};
}

/// Where machines come from. A provider knows nothing of Slurm.
pub mod provider {
    pub use crate::{
        sites::{
            on_demand::{Awake, Hardware, OnDemand, Pool, Reserve},
            provider::{
                ADMIN_KEYS_DIRECTORY, Admin, Cloud, Data, Inventory, Keyring, Listing, Milestone,
                Proposal, Provider, SSHD_DROP_IN, Testimony, moved_share,
            },
        },
        spec::instance::{DATA_DIRECTORY, Disk, Instance},
    };
}
