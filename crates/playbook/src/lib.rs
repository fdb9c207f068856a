//! From the hosts' facts to a cluster, and from that to what each node should have. It does no I/O.

pub mod calls;
pub mod checks;
pub mod cluster;
pub mod features;
pub mod grants;
pub mod slurm;

#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
