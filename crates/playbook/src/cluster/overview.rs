//! What a login node is told of its cluster, so that `status` works there.

use cluster_core::model::names::ClusterName;
use cluster_host::stored::Stored;
use serde::{Deserialize, Serialize};

use super::Node;

#[derive(Serialize, Deserialize)]
pub struct Overview {
    pub name: ClusterName,
    pub nodes: Vec<Node>,
}

impl Stored for Overview {
    const NAME: &'static str = "overview";
    const FORMAT: u32 = 1;
}
