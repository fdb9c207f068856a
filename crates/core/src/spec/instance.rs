//! What a cloud adds to a host of the config.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::model::names::{DiskSerial, HostPath, MachineId, SshKey};

/// Where a host's [`Instance::data_disk`] is mounted.
pub const DATA_DIRECTORY: &str = "/var/lib/cluster-data";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: Option<MachineId>,
    pub running: bool,
    pub kind: Option<String>,
    /// Its zone, if its group has zones of its own.
    pub zone: Option<super::Zone>,
    /// Its state in the cloud's own words.
    pub state: Option<String>,
    /// Whether it exists only while jobs need it.
    pub elastic: bool,
    /// Whether this run turned it on, so that it is worth waiting for.
    pub booting: bool,
    /// The host key that it was launched with, until that is replaced. Others may know it.
    pub launch_key: Option<SshKey>,
    pub public_address: Option<Ipv4Addr>,
    pub reaches_internet: bool,
    /// Its processor as `uname -m` names it, also before the machine exists.
    pub architecture: Option<String>,
    /// The disk that outlives the machine, and holds what the cluster must not lose.
    pub data_disk: Option<Disk>,
    /// The disks of the shares that it serves.
    pub disks: BTreeMap<HostPath, Disk>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    pub serial: DiskSerial,
    /// Whether it was made empty and never used. When encrypted, such a disk need not read as
    /// zeros.
    pub new: bool,
}

impl Disk {
    pub fn new(serial: DiskSerial, new: bool) -> Self {
        Self { serial, new }
    }
}
