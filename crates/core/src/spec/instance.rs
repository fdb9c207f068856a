//! What a cloud adds to a host of the config.

use std::{collections::BTreeMap, net::Ipv4Addr};

use crate::model::names::{DiskSerial, HostPath, MachineId, SshKey};

/// Where a host's [`Instance::data_disk`] is mounted.
pub const DATA_DIRECTORY: &str = "/var/lib/cluster-data";

/// What a cloud knows of one host.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// `None` if it does not exist.
    pub id: Option<MachineId>,
    pub running: bool,
    /// It exists only while jobs need it.
    pub elastic: bool,
    /// It was turned on by this run, so it is worth waiting for.
    pub booting: bool,
    /// The host key that it was launched with, until that is replaced. Others may know it.
    pub launch_key: Option<SshKey>,
    pub public_address: Option<Ipv4Addr>,
    pub reaches_internet: bool,
    /// As `uname -m` has it, also before the machine exists.
    pub architecture: Option<String>,
    /// Outlives the machine, and holds what the cluster must not lose.
    pub data_disk: Option<Disk>,
    /// By share.
    pub disks: BTreeMap<HostPath, Disk>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Disk {
    pub serial: DiskSerial,
    /// It was made empty and never used. When encrypted, such a disk need not read as zeros.
    pub new: bool,
}

impl Disk {
    pub fn new(serial: DiskSerial, new: bool) -> Self {
        Self { serial, new }
    }
}
