//! `cluster list`.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::InstanceStateName;
use cluster_core::{model::finding::Result, sites::provider::Listing, spec::Region};

use crate::{
    existing::{self, is_live, state},
    prelude::*,
};

/// The clusters of a region, also those of which only data is left.
pub async fn list(region: Option<&Region>) -> Result<Vec<Listing>> {
    let api = Api::new(region).await?;
    let tagged = || filter("tag-key", [tags::NAME]);
    let (key_pairs, instances, volumes, file_systems) = tokio::try_join!(
        call!(DescribeKeyPairs, api.ec2.describe_key_pairs().filters(tagged())),
        existing::instances(&api, tagged()),
        pages!(DescribeVolumes, api.ec2.describe_volumes().filters(tagged()), volumes),
        existing::file_systems(&api, false),
    )?;
    let names = (key_pairs.key_pairs().iter().map(name))
        .chain(instances.iter().filter(|instance| is_live(instance)).map(name))
        .chain(volumes.iter().map(name))
        .chain(file_systems.iter().map(name));
    let mut listings = Vec::new();
    for name in names.flatten().collect::<BTreeSet<_>>() {
        let existing = Box::pin(Existing::read(&api, &name, None)).await?;
        listings.push(listing(name, &existing));
    }
    Ok(listings)
}

fn name(resource: &impl Tagged) -> Option<ClusterName> {
    resource.tag(tags::NAME)?.parse().ok().filter(|name| resource.belongs_to(name))
}

fn listing(name: ClusterName, existing: &Existing) -> Listing {
    let controller = existing.first_instance();
    let all_are = |wanted| existing.live_instances().all(|instance| state(instance) == wanted);
    let state = match controller {
        Some(_) if all_are(InstanceStateName::Running) => "running",
        Some(_) if all_are(InstanceStateName::Stopped) => "stopped",
        None if existing.key_pairs.is_empty() && existing.live_instances().next().is_none() => {
            "down"
        }
        _ => "partial",
    };
    Listing {
        name,
        state,
        instances: existing.live_instances().count(),
        address: controller.and_then(|instance| instance.public_ip_address()?.parse().ok()),
        billed: existing.billed(),
    }
}
