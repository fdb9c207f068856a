//! The instances that AWS is billing, by AWS's own clock.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        interceptors::BeforeDeserializationInterceptorContextRef,
    },
    error::BoxError,
    primitives::{DateTime, DateTimeFormat},
    types::{Instance, InstanceLifecycleType, InstanceStateName, PrefixList},
};
use cluster_core::{
    model::money::Rate,
    sites::billing::{Bill, BilledMachine, Purpose},
};
use ipnet::Ipv4Net;

use crate::{
    existing::{file_systems, state},
    prelude::*,
    work::lock,
};

/// The name of the price, which is nothing, of an instance in a Capacity Block.
pub(crate) const PREPAID: &str = "capacity-block";

/// The time in the `Date` header of EC2's last reply.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(Arc<Mutex<Option<DateTime>>>);

impl Intercept for Clock {
    fn name(&self) -> &'static str {
        "Clock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> std::result::Result<(), BoxError> {
        let date = context.response().headers().get("date");
        *lock(&self.0) = date.and_then(|it| DateTime::from_str(it, DateTimeFormat::HttpDate).ok());
        Ok(())
    }
}

fn is_on(instance: &Instance) -> bool {
    matches!(state(instance), InstanceStateName::Pending | InstanceStateName::Running)
}

/// The type and zone of a spot instance that is on.
fn spot_market(instance: &Instance) -> Option<(&str, &str)> {
    let kind = instance.instance_type().filter(|_| {
        is_on(instance) && instance.instance_lifecycle() == Some(&InstanceLifecycleType::Spot)
    });
    Some((kind?.as_str(), instance.placement()?.availability_zone()?))
}

/// The present prices, by type and zone.
async fn spot_prices(
    api: &Api,
    kinds: BTreeSet<&str>,
    now: DateTime,
) -> Result<HashMap<(String, String), Rate>> {
    if kinds.is_empty() {
        return Ok(HashMap::new());
    }
    let request =
        api.ec2.describe_spot_price_history().product_descriptions("Linux/UNIX").start_time(now);
    let request = request.set_instance_types(Some(kinds.into_iter().map(Into::into).collect()));
    let mut history = pages!(DescribeSpotPriceHistory, request, spot_price_history).await?;
    history.sort_by_key(|it| it.timestamp().map(DateTime::secs));
    let prices = history.into_iter().filter_map(|it| {
        Some((
            (it.instance_type?.to_string(), it.availability_zone?),
            Rate::hourly(it.spot_price?.parse().ok()?),
        ))
    });
    Ok(prices.collect())
}

pub(crate) async fn bill(api: &Api, name: &ClusterName) -> Result<Bill> {
    let instances = Existing::machines(api, name).await?.instances;
    let now = lock(&api.clock.0)
        .ok_or_else(|| Finding::error(Code::CloudFailed, "EC2's reply has no date"))?;
    let kinds = instances.iter().filter_map(spot_market).map(|(kind, _)| kind).collect();
    // Without them, the list price counts, which is higher.
    let spot = spot_prices(api, kinds, now).await.unwrap_or_default();
    let machine = |instance: &Instance| {
        let purpose = match instance.tag(tags::ELASTIC) {
            None => Purpose::Standing,
            Some(tags::TEMPLATE) => Purpose::Image,
            Some(_) => Purpose::Jobs,
        };
        let (id, node) = (instance.id().parse().ok()?, instance.tag(tags::NODE)?.parse().ok()?);
        let launched = instance.launch_time().unwrap_or(&now).secs().unsigned_abs();
        let kind = match instance.instance_lifecycle() {
            Some(InstanceLifecycleType::CapacityBlock) => PREPAID,
            _ => instance.instance_type()?.as_str(),
        };
        let spot_rate = spot_market(instance)
            .and_then(|(kind, zone)| spot.get(&(kind.into(), zone.into())).copied());
        let (is_on, is_ready) = (is_on(instance), instance.tag(tags::LAUNCH_KEY).is_none());
        Some(BilledMachine {
            id,
            node,
            kind: kind.into(),
            purpose,
            launched,
            is_on,
            is_ready,
            spot_rate,
        })
    };
    let machines = instances.iter().filter_map(machine).collect();
    Ok(Bill { now: now.secs().unsigned_abs(), machines, stored_bytes: None })
}

/// The size of the cluster's own EFS file systems.
pub(crate) async fn stored_bytes(api: &Api, name: &ClusterName) -> Result<u64> {
    let ours = file_systems(api, true).await?.into_iter().filter(|it| it.belongs_to(name));
    Ok(ours.filter_map(|it| it.size_in_bytes).map(|it| it.value.unsigned_abs()).sum())
}

/// The addresses of S3 in this region, to which traffic is free.
pub(crate) async fn free_networks(api: &Api) -> Result<Vec<Ipv4Net>> {
    let name = format!("com.amazonaws.{}.s3", api.region);
    let request = api.ec2.describe_prefix_lists().filters(filter("prefix-list-name", [&name]));
    let lists = pages!(DescribePrefixLists, request, prefix_lists).await?;
    let lists = lists.iter().filter(|it| it.prefix_list_name() == Some(&name));
    Ok(lists.flat_map(PrefixList::cidrs).filter_map(|it| it.parse().ok()).collect())
}
