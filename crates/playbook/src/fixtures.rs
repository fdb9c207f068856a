//! Made-up clusters for unit tests, put through the real checks.

use cluster_core::sites::scope::Scope;
use cluster_core::{
    model::{
        finding::Policy,
        names::{HostPath, built_in},
    },
    sites::provider::Inventory,
    spec::Spec,
};
use cluster_host::facts::Facts;

use crate::{
    checks::{self, Assessment, ProbedHost},
    cluster::{Cluster, Recorded},
    features::{is_reserved, submit_script},
};

/// `facts` has one item for each host; `None` is a host that is off.
pub fn assess(spec: &Spec, facts: &[Option<Facts>], before: Option<&Cluster>) -> Assessment {
    assess_inventory(spec, &Inventory::new(spec.ssh.hosts.clone()), facts, before)
}

pub(crate) fn assess_inventory(
    spec: &Spec,
    inventory: &Inventory,
    facts: &[Option<Facts>],
    before: Option<&Cluster>,
) -> Assessment {
    let (hosts, untried) = (inventory.hosts.iter().zip(facts), Default::default());
    let seen: Vec<_> = hosts
        .map(|(host, facts)| ProbedHost {
            host,
            facts: facts.as_ref(),
            answered_at: None,
            tried: &untried,
            owner: None,
            given_ids: None,
        })
        .collect();
    let recorded = before.map(|it| Recorded {
        id: &it.id,
        spec: &it.spec,
        ids: it.ids,
        nodes: &it.nodes,
        accounting: it.history.start.as_ref(),
        first_job_id: None,
        cpus_per_gpu: &it.cpus_per_gpu,
        retired_partitions: &it.retired_partitions,
        safekeeping: &it.safekeeping,
    });
    checks::assess(
        spec,
        &Scope::default(),
        inventory,
        &seen,
        recorded,
        &built_in(&"a".repeat(32)),
        &Policy::default(),
    )
}

pub fn cluster_of(spec: &Spec, facts: &[Option<Facts>]) -> Cluster {
    let assessment = assess(spec, facts, None);
    assessment.cluster.unwrap_or_else(|| panic!("{:?}", assessment.findings))
}

/// Whether a site's file could take the place of ours at `path`, and is not meant to.
pub fn lacks_reservation(path: &HostPath) -> bool {
    let sites_own =
        [submit_script::SUBMIT_SCRIPT, "/etc/slurm/topology.conf", "/etc/slurm/job_container.conf"];
    !is_reserved(path) && !sites_own.contains(&path.as_str())
}
