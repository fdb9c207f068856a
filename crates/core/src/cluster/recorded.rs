//! The cluster as the last run left it.

use std::collections::BTreeSet;

use super::{CpusPerGpu, Node, Start};
use crate::{
    model::{
        finding::{Code, Finding},
        names::{ClusterId, PartitionName},
    },
    spec::{ServiceIds, Spec},
};

/// What the controller's record says of the running cluster.
#[derive(Clone, Copy)]
pub(crate) struct Recorded<'a> {
    pub(crate) id: &'a ClusterId,
    pub(crate) spec: &'a Spec,
    pub(crate) ids: ServiceIds,
    pub(crate) nodes: &'a [Node],
    pub(crate) accounting: Option<&'a Start>,
    pub(crate) first_job_id: Option<u32>,
    pub(crate) cpus_per_gpu: &'a CpusPerGpu,
    pub(crate) retired_partitions: &'a BTreeSet<PartitionName>,
}

impl Recorded<'_> {
    /// The refusal, if the cluster was made by another backend than that of `spec`.
    pub(crate) fn other_backend(&self, spec: &Spec) -> Option<Finding> {
        let (name, backend) = (&self.spec.name, self.spec.backend());
        (backend != spec.backend()).then(|| {
            let message = format!("the cluster `{name}` was made with the backend `{backend}`");
            Finding::error(Code::RefusedChange, message)
                .remedy("use the config that made the cluster")
        })
    }
}
