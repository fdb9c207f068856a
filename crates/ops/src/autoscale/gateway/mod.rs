//! How the steward of a hybrid cluster works through its gateway, which has the cloud's role and the ledger.
//!
//! The steward logs in with the controller's host key, sends one order as a line of JSON, and gets one
//! reply. Nothing in an order says what a machine is launched as. The two ends can be of different releases,
//! so an order or a reply only ever gains optional fields.

pub(crate) mod client;
pub(crate) mod server;

use std::net::Ipv4Addr;

use cluster_core::{
    model::{
        event::Log,
        names::{SshKey, UserName},
    },
    sites::provider::Admin,
    spec::instance::Instance,
};
use serde::{Deserialize, Serialize};

use crate::{
    autoscale::meter::QueueReport,
    prelude::*,
    spending::{budget::Request, traffic::Sender},
};

/// All that a lab can ask of its gateway.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Order {
    Look(Option<QueueReport>),
    Launch {
        nodes: Vec<NodeName>,
        jobs: Vec<Request>,
    },
    Delivered(Vec<(MachineId, u64)>),
    Traffic(Vec<(MachineId, Sender)>),
    Find,
    #[serde(rename = "awake")]
    ElasticInstances,
    End(MachineId),
    HostKeyMade(MachineId, SshKey),
    LaunchKeyGone(MachineId),
    HasEnded(NodeName),
    #[serde(rename = "testimony")]
    Diagnostics(NodeName),
    StoreLog(MachineId, Log),
}

/// The cloud's part of an inventory.
#[derive(Serialize, Deserialize)]
pub(super) struct CloudInventory {
    machines: Vec<CloudHost>,
    admin: Option<Admin>,
    findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize)]
struct CloudHost {
    name: NodeName,
    address: Ipv4Addr,
    user: Option<UserName>,
    host_keys: Vec<SshKey>,
    instance: Instance,
}

impl From<Inventory> for CloudInventory {
    fn from(Inventory { hosts, admin, findings, .. }: Inventory) -> Self {
        let machines = hosts.into_iter().filter_map(|host| {
            Some(CloudHost {
                name: host.name?,
                address: host.address?,
                user: host.login.user,
                host_keys: host.login.host_keys.unwrap_or_default(),
                instance: host.instance?,
            })
        });
        Self { machines: machines.collect(), admin, findings }
    }
}
