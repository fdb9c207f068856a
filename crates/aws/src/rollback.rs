//! What a rollback must leave.

use std::collections::HashSet;

use crate::prelude::*;

pub(crate) struct RollbackPoint {
    ids: HashSet<String>,
    had_controller: bool,
}

/// In the terms of `Removal::keep`, for all but instances.
fn fixtures(existing: &Existing) -> Vec<String> {
    fn ids(items: &[impl Tagged]) -> Vec<String> {
        items.iter().map(|it| it.id().to_owned()).collect()
    }
    [
        ids(&existing.key_pairs),
        ids(&existing.vpcs),
        ids(&existing.subnets),
        ids(&existing.gateways),
        ids(&existing.route_tables),
        ids(&existing.groups),
        ids(&existing.addresses),
        ids(&existing.images),
        Vec::from_iter(existing.log_group.as_ref().and_then(|it| it.log_group_name.clone())),
        ids(&existing.volumes),
        ids(&existing.borrowed_volumes),
        existing.all_file_systems().map(|it| it.about.id().to_owned()).collect(),
        existing.lustre.iter().map(|it| it.about.id().to_owned()).collect(),
        existing.placement_groups.iter().filter_map(|it| it.group_name.clone()).collect(),
        existing.boundary.iter().map(|it| it.arn.clone()).collect(),
        existing.roles.iter().map(|it| it.name.clone()).collect(),
        existing.profiles.iter().map(|it| it.instance_profile_name.clone()).collect(),
    ]
    .concat()
}

impl RollbackPoint {
    pub(crate) fn of(existing: &Existing) -> Self {
        let instances = existing.live_instances().map(|it| it.id().to_owned());
        let had_controller = existing.first_instance().is_some();
        Self { ids: fixtures(existing).into_iter().chain(instances).collect(), had_controller }
    }

    /// In a cluster that was running, people may have written to a new share already, and its old
    /// machines may use a new address or role. There only the new instances go.
    pub(crate) fn ids_to_keep(&self, existing: &Existing) -> HashSet<String> {
        let mut ids = self.ids.clone();
        if self.had_controller {
            ids.extend(fixtures(existing));
            // The controller has launched these, for jobs.
            let elastic = existing
                .live_instances()
                .filter(|it| it.tag(tags::ELASTIC) == Some(tags::ELASTIC_NODE));
            ids.extend(elastic.map(|it| it.id().to_owned()));
        }
        ids
    }
}
