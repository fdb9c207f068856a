//! What a rollback must leave.

use std::collections::HashSet;

use cluster_core::{names::fixed, spec::CONTROLLER_NAME};

use crate::{
    holdings::Holdings,
    tags::{self, Tagged},
};

pub(crate) struct Before {
    ids: HashSet<String>,
    had_controller: bool,
}

/// In the terms of `Sweep::keep`, for all but instances.
fn fixtures(held: &Holdings) -> Vec<String> {
    fn ids(items: &[impl Tagged]) -> Vec<String> {
        items.iter().map(|it| it.id().to_owned()).collect()
    }
    [
        ids(&held.key_pairs),
        ids(&held.vpcs),
        ids(&held.subnets),
        ids(&held.gateways),
        ids(&held.groups),
        ids(&held.addresses),
        ids(&held.images),
        Vec::from_iter(held.log_group.as_ref().and_then(|it| it.log_group_name.clone())),
        ids(&held.volumes),
        ids(&held.borrowed_volumes),
        held.all_file_systems().map(|it| it.about.id().to_owned()).collect(),
        held.placement_groups.iter().filter_map(|it| it.group_name.clone()).collect(),
        held.roles.iter().map(|it| it.name.clone()).collect(),
        held.profiles.iter().map(|it| it.instance_profile_name.clone()).collect(),
    ]
    .concat()
}

impl Before {
    pub(crate) fn of(held: &Holdings) -> Self {
        let instances = held.live_instances().map(|it| it.id().to_owned());
        let had_controller = held.instance(&fixed(CONTROLLER_NAME)).is_some();
        Self { ids: fixtures(held).into_iter().chain(instances).collect(), had_controller }
    }

    /// In a cluster that was running, people may have written to a new share already, and its old
    /// machines may use a new address or role. There only the new instances go.
    pub(crate) fn survivors(&self, held: &Holdings) -> HashSet<String> {
        let mut ids = self.ids.clone();
        if self.had_controller {
            ids.extend(fixtures(held));
            // The controller has launched these, for jobs.
            let elastic = held
                .live_instances()
                .filter(|it| it.tag(tags::ELASTIC) == Some(tags::ELASTIC_NODE));
            ids.extend(elastic.map(|it| it.id().to_owned()));
        }
        ids
    }
}
