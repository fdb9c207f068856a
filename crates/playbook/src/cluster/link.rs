//! What each end of a hybrid cluster's link keeps of the other.

use std::net::Ipv4Addr;

use cluster_core::{
    model::{
        finding::{Result, bad_answer},
        names::{ClusterId, LinkKey, SshKey, join},
    },
    spec::{self, Spec},
};
use cluster_host::stored::Stored;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Node;

/// All that a lab's host needs to reach the gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatewayAccess {
    pub public_address: Ipv4Addr,
    pub link_key: LinkKey,
    pub host_keys: Vec<SshKey>,
}

/// The content of the controller's `cloud.json`. It is saved before the cloud bills anything, so that
/// a later run can remove what a failed one has made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudNote {
    /// A [`Spec::cloud_config`].
    pub config: Value,
    /// `None` until the gateway has been set up.
    pub gateway: Option<GatewayAccess>,
    /// The id that the cloud's resources are tagged with, while some are sure to exist.
    pub id: Option<ClusterId>,
}

/// The content of the gateway's `gateway.json`. Only `up` writes it, so the lab has no say in what may be launched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayCopy {
    pub cluster_id: ClusterId,
    /// A [`Spec::cloud_config`].
    pub config: Value,
    pub seconds_for_hooks: u64,
    /// Only the cloud's.
    pub nodes: Vec<Node>,
    /// Who may log in to them, with the lab's controller.
    pub admin_keys: Vec<SshKey>,
}

impl Stored for CloudNote {
    const NAME: &'static str = "cloud";
    const FORMAT: u32 = 1;
}

impl Stored for GatewayCopy {
    const NAME: &'static str = "gateway";
    const FORMAT: u32 = 1;
}

/// Reads a [`Spec::cloud_config`].
pub fn cloud_spec(config: &Value) -> Result<Spec> {
    spec::from_record(config).map_err(|findings| {
        bad_answer("copy of the cloud's config", &join(findings.iter().map(|it| &it.message), "\n"))
    })
}
