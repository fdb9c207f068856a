//! What a login node is told of its cluster, so that `status` works there.

use serde::{Deserialize, Serialize};

use super::Node;
use crate::{host::stored::Stored, model::names::ClusterName};

/// The content of `overview.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Overview {
    pub(crate) name: ClusterName,
    pub(crate) nodes: Vec<Node>,
}

impl Stored for Overview {
    const NAME: &'static str = "overview";
    const FORMAT: u32 = 1;
}
