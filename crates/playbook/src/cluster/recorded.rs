//! The cluster as the last run left it.

use std::collections::BTreeSet;

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::{ClusterId, PartitionName},
    },
    spec::{ServiceIds, Spec},
};

use super::{CpusPerGpu, Node, Safekeeping, Start};

/// What the controller's record says of the running cluster.
#[derive(Clone, Copy)]
pub struct Recorded<'a> {
    pub id: &'a ClusterId,
    pub spec: &'a Spec,
    pub ids: ServiceIds,
    pub nodes: &'a [Node],
    pub accounting: Option<&'a Start>,
    pub first_job_id: Option<u32>,
    pub cpus_per_gpu: &'a CpusPerGpu,
    pub retired_partitions: &'a BTreeSet<PartitionName>,
    pub safekeeping: &'a Safekeeping,
}

impl Recorded<'_> {
    /// The refusal, if the cluster was made by another backend than that of `spec`.
    pub fn other_backend(&self, spec: &Spec) -> Option<Finding> {
        let (name, backend) = (&self.spec.name, self.spec.backend());
        (backend != spec.backend()).then(|| {
            let message = format!("the cluster `{name}` was made with the backend `{backend}`");
            Finding::error(Code::RefusedChange, message)
                .remedy("use the config that made the cluster")
        })
    }
}
