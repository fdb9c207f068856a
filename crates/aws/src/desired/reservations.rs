//! The user's capacity reservations. None is ever bought or changed.

use std::{
    collections::HashMap,
    ops::Range,
    time::{Duration, SystemTime},
};

use aws_sdk_ec2::{
    primitives::DateTime,
    types::{CapacityReservation, CapacityReservationState as State, CapacityReservationType},
};

use super::{Places, machines::about, place::not_in_account};
use crate::prelude::*;

const KEY: &str = "capacity_reservation";
/// EC2 begins to end a block's instances this long before its end, and twice as long for UltraServers.
const EARLY_END: u64 = 30 * 60;

/// By group. A resource group's are not known here.
#[derive(Default)]
pub(crate) struct Reservations(HashMap<String, CapacityReservation>);

fn seconds(time: Option<&DateTime>) -> Option<u64> {
    time?.secs().try_into().ok()
}

fn moment(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
        .to_string()
}

impl Reservations {
    pub(super) async fn read(api: &Api, aws: &AwsSpec) -> Result<Self> {
        let mut all = HashMap::new();
        for (name, group) in &aws.groups {
            let Some(id) = group.capacity_reservation.as_ref().filter(|it| !it.is_group()) else {
                continue;
            };
            let request =
                api.ec2.describe_capacity_reservations().capacity_reservation_ids(id.as_str());
            let found = pages!(DescribeCapacityReservations, request, capacity_reservations).await;
            let found =
                unless(found, |why| why.is_not_found() || why.code.ends_with(".Malformed"))?;
            all.extend(found.into_iter().next().map(|it| (name.to_string(), it)));
        }
        Ok(Self(all))
    }

    pub(super) fn zone(&self, group: &str) -> Option<&str> {
        self.0.get(group)?.availability_zone()
    }

    pub(crate) fn is_block(&self, node: &AwsNode) -> bool {
        self.0.get(node.pool()).is_some_and(|it| {
            it.reservation_type() == Some(&CapacityReservationType::CapacityBlock)
        })
    }

    /// The name of the placement group that the reservation is in, if any.
    pub(crate) fn placement_group(&self, node: &AwsNode) -> Option<&str> {
        Some(self.0.get(node.pool())?.placement_group_arn()?.split_once(":placement-group/")?.1)
    }

    /// Whether an instance could be launched now, as far as is known.
    pub(super) fn has_room(&self, node: &AwsNode) -> bool {
        self.0.get(node.pool()).is_none_or(|it| {
            it.state() == Some(&State::Active) && it.available_instance_count() > Some(0)
        })
    }

    /// For a block: when its instances can run, in seconds since 1970.
    pub(super) fn window(&self, node: &AwsNode) -> Option<Range<u64>> {
        let block = self.0.get(node.pool()).filter(|_| self.is_block(node))?;
        let is_ultra = block.instance_type().is_some_and(|it| it.contains("-gb"));
        Some(
            seconds(block.start_date())?
                ..seconds(block.end_date())?.saturating_sub(EARLY_END << u8::from(is_ultra)),
        )
    }

    pub(super) fn check(
        &self,
        api: &Api,
        spec: &Spec,
        aws: &AwsSpec,
        places: &Places,
    ) -> Vec<Finding> {
        let mut pools = aws.samples();
        pools.dedup_by(|a, b| a.pool() == b.pool());
        let finding = |node: &AwsNode| {
            let id = node.reservation().filter(|it| !it.is_group())?;
            let finding = match self.0.get(node.pool()) {
                Some(reservation) => self.mismatch(node, reservation, places)?,
                None => not_in_account(api, id),
            };
            Some(about(finding, spec, node, KEY))
        };
        pools.iter().filter_map(finding).collect()
    }

    fn mismatch(
        &self,
        node: &AwsNode,
        it: &CapacityReservation,
        places: &Places,
    ) -> Option<Finding> {
        let (group, id) = (node.group?.1, node.reservation()?);
        let (kind, zone) =
            (it.instance_type().unwrap_or_default(), it.availability_zone().unwrap_or_default());
        let (total, most) = (
            it.total_instance_count().unwrap_or(0),
            group.elastic.as_ref().map_or(group.count, |it| it.max),
        );
        let platform = it.instance_platform().map_or("", |it| it.as_str());
        let error = |what: String, remedy: &str| {
            Some(Finding::error(Code::Reservation, format!("{id} {what}")).remedy(remedy))
        };
        let warning = |what: String, remedy: &str| {
            Some(Finding::warning(Code::Reservation, format!("{id} {what}")).remedy(remedy))
        };
        if node.machine.instance_type.iter().any(|wanted| wanted.as_str() != kind) {
            return error(format!("is for {kind}"), "set `instance_type` to that type");
        }
        if platform != "Linux/UNIX" || it.tenancy().is_some_and(|it| it.as_str() != "default") {
            return error(
                format!("is for {platform}, or for dedicated instances"),
                "use a reservation for Linux/UNIX with the default tenancy",
            );
        }
        if places.all_of(node).iter().any(|place| place.zone != zone) {
            return error(
                format!("is in {zone}, and the group is not"),
                &format!("list only that zone in the group's `{}`", places.key()),
            );
        }
        if self.is_block(node) && group.count > 0 {
            return error(
                "is a Capacity Block, whose instances can't be always on".into(),
                "use `max` alone, with a long `idle_timeout`",
            );
        }
        let begins = seconds(it.start_date()).map(moment).unwrap_or_default();
        match it.state() {
            Some(State::Active) if total < group.count.into() => {
                error(format!("has room for only {total}"), "lower `count`")
            }
            Some(State::Active) if total < most.into() => warning(
                format!("has room for only {total}, so further nodes will not start"),
                "lower `max`",
            ),
            Some(State::Active) => None,
            Some(State::Scheduled) if self.is_block(node) => Some(Finding::info(
                Code::Reservation,
                format!("{id} begins at {begins}, and the group's jobs wait until then"),
            )),
            state => {
                let what = format!(
                    "is {}, so no node of the group can start",
                    state.map_or("not active", |it| it.as_str())
                );
                warning(
                    what,
                    "name another reservation, or remove `capacity_reservation` to pay the on-demand price",
                )
            }
        }
    }
}
