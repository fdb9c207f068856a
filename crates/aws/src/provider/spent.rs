//! The month's sum, which a tag on the data volume keeps while the cluster is off.

use std::time::Duration;

use aws_sdk_ec2::{Client, types::Volume};
use cluster_core::{
    model::money::{Money, Month},
    sites::billing::SpentElsewhere,
    spec::{Region, instance::DATA_DIRECTORY},
};
use futures::future::join_all;

use crate::{prelude::*, tags::Tags};

/// A region that is slow or cut off must not hold up an `up` in another.
const DEADLINE: Duration = Duration::from_secs(20);

pub(crate) fn of(volume: &Volume) -> Option<(Month, Money)> {
    let (month, micros) = volume.tag(tags::SPENT)?.split_once(' ')?;
    Some((month.parse().ok()?, Money::from_micros(micros.parse().ok()?)))
}

async fn data_volumes(ec2: &Client, name: &ClusterName) -> Result<Vec<Volume>> {
    let which = [(tags::NAME, name.as_str()), (tags::SHARE, DATA_DIRECTORY)];
    let filters = which.map(|(key, it)| filter(&format!("tag:{key}"), [it]));
    pages!(DescribeVolumes, ec2.describe_volumes().set_filters(Some(filters.into())), volumes).await
}

pub(crate) async fn tag(api: &Api, name: &ClusterName, month: Month, amount: Money) -> Result<()> {
    for volume in data_volumes(&api.ec2, name).await? {
        let tag = Tags::none().with(tags::SPENT, format!("{month} {}", amount.micros()));
        order!(CreateTags, api.ec2.create_tags().resources(volume.id()).set_tags(tag.ec2()))
            .await?;
    }
    Ok(())
}

/// The result of `question`, or why there is none.
async fn in_time<T>(question: impl Future<Output = Result<T>>) -> std::result::Result<T, String> {
    match tokio::time::timeout(DEADLINE, question).await {
        Ok(result) => result.map_err(|it| Finding::from(it).message),
        Err(_) => Err("no answer".into()),
    }
}

fn unasked(regions: &str, causes: &str) -> Finding {
    let message =
        format!("{regions} can't be asked whether this cluster has spent money there this month");
    Finding::warning(Code::CostIncomplete, message)
        .remedy("if it has, give the amount with `cluster up --assume-spent DOLLARS`")
        .log(causes)
}

/// Looks in each of the account's other regions.
pub(crate) async fn elsewhere(api: &Api, name: &ClusterName) -> SpentElsewhere {
    let mut found = SpentElsewhere::default();
    let listed = match in_time(call!(DescribeRegions, api.ec2.describe_regions())).await {
        Ok(listed) => listed,
        Err(cause) => {
            found.failure = Some(unasked("the other regions", &cause));
            return found;
        }
    };
    let regions = listed.regions().iter().filter_map(|it| it.region_name()?.parse::<Region>().ok());
    let look = async |region: Region| {
        let config =
            api.ec2.config().to_builder().region(aws_config::Region::new(region.to_string()));
        let volumes = in_time(data_volumes(&Client::from_conf(config.build()), name)).await;
        (region, volumes)
    };
    let (mut failed, mut causes) = (Vec::new(), Vec::new());
    for (region, volumes) in join_all(regions.filter(|it| *it != api.region).map(look)).await {
        match volumes {
            Ok(volumes) => {
                let sums = volumes.iter().filter_map(of).filter(|it| it.0 == Month::now());
                found.sums.extend(sums.map(|(_, amount)| (amount, region.to_string())));
            }
            Err(cause) => {
                causes.push(format!("{region}: {cause}"));
                failed.push(region.to_string());
            }
        }
    }
    found.failure = (!failed.is_empty()).then(|| unasked(&failed.join(", "), &causes.join("\n")));
    found
}
