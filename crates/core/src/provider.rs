//! Where machines come from. A provider knows nothing of Slurm.

use async_trait::async_trait;

use crate::{
    finding::{Finding, Result},
    spec::{Host, Spec},
};

#[async_trait]
pub trait Provider: Send + Sync {
    /// What would keep `create` from working. Changes nothing.
    async fn check(&self, spec: &Spec) -> Vec<Finding>;

    /// The machines that exist now. Changes nothing.
    async fn find(&self, spec: &Spec) -> Result<Inventory>;

    /// Makes the machines that are missing.
    async fn create(&self, spec: &Spec) -> Result<Inventory>;

    /// Removes what `create` made, and says what it kept.
    async fn destroy(&self, spec: &Spec, data: Data) -> Result<Vec<Finding>>;
}

/// What happens to data when a cluster is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    Keep,
    Delete,
}

/// Machines, each with its roles and its own way to be reached.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inventory {
    pub hosts: Vec<Host>,
}

impl Inventory {
    pub fn new(hosts: Vec<Host>) -> Self {
        Self { hosts }
    }
}
