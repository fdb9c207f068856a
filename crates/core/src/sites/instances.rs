//! A cloud's machines once they exist. A gateway does all of this for its lab too.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::model::{
    event::Log,
    finding::Result,
    names::{MachineId, NodeName, SshKey},
};

#[async_trait]
pub trait Instances: Send + Sync {
    /// The machines of elastic nodes that cost money.
    async fn elastic_instances(&self) -> Result<Vec<ElasticInstance>>;

    /// Ends a machine, and does not wait until it is gone.
    async fn end(&self, machine: &MachineId) -> Result<()>;

    /// Remembers that the machine is about to show this host key.
    async fn note_host_key(&self, id: &MachineId, key: &SshKey) -> Result<()>;

    /// Remembers that the machine no longer shows the host key that it was launched with.
    async fn note_launch_key_gone(&self, id: &MachineId) -> Result<()>;

    /// Whether it has stopped or gone. It is asked often, of every machine that boots.
    async fn has_ended(&self, node: &NodeName) -> Result<bool>;

    /// What the cloud itself can tell of a machine that does not answer.
    async fn diagnostics(&self, node: &NodeName) -> Result<Diagnostics>;

    /// Appends to what is stored of that log of `machine`.
    async fn store_log(&self, machine: &MachineId, log: &Log) -> Result<()>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ElasticInstance {
    pub node: NodeName,
    pub machine: MachineId,
    /// Whether it is stopped, or the node has another.
    pub is_useless: bool,
}

/// A cloud's diagnostics of a node's newest machine, even if that has ended. All is empty if it
/// never had one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnostics {
    /// The machine's state, such as `running` or `terminated`.
    pub state: String,
    pub reason: Option<String>,
    pub console: String,
}
