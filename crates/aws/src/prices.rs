//! Prices from AWS's Price List API, and their cache on the operator's machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use aws_sdk_pricing::types::{Filter, FilterType};
use cluster_core::{
    model::money::{Money, Rate, seconds_since_1970},
    sites::billing::{Price, PriceList},
    spec::{LOGS_PRICE, Region, TRAFFIC_PRICE, ZONE_TRAFFIC_PRICE, rate_of},
};
use futures::future::join_all;
use serde_json::Value;

use crate::{api::partition, prelude::*};

const FRESH_FOR: u64 = 24 * 3600;
/// No command waits longer for a price.
const DEADLINE: Duration = Duration::from_secs(15);
const EC2: &str = "AmazonEC2";
const TRANSFER: &str = "AWSDataTransfer";
/// In millionths of a dollar: the one price of every region, and more than the dearest region's.
const FIXED: [(&str, i64); 2] = [(ZONE_TRAFFIC_PRICE, 20_000), (LOGS_PRICE, 1_000_000)];

/// How to find one price in the list.
struct Product {
    service: &'static str,
    filters: Vec<(&'static str, String)>,
    /// Its `usagetype` after the region's prefix, where the filters let other products through.
    usage: Option<String>,
}

/// The region whose endpoint has the list. There are only three.
pub(crate) fn list_region(region: &Region) -> &'static str {
    match region.as_str().split('-').next() {
        Some("eu") => "eu-central-1",
        Some("ap") => "ap-south-1",
        _ => "us-east-1",
    }
}

fn product(name: &str) -> Product {
    let product = |service, filters: &[(&'static str, &str)], usage: Option<&str>| Product {
        service,
        filters: filters.iter().map(|(key, value)| (*key, (*value).to_owned())).collect(),
        usage: usage.map(String::from),
    };
    let of_volume = |family, kind, usage| {
        product(EC2, &[("productFamily", family), ("volumeApiName", kind)], usage)
    };
    let lustre = |usage: &str| {
        product(
            "AmazonFSx",
            &[("productFamily", "Storage"), ("fileSystemType", "Lustre")],
            Some(usage),
        )
    };
    match (name, name.strip_prefix("lustre-")) {
        ("ipv4", _) => product("AmazonVPC", &[], Some("PublicIPv4:InUseAddress")),
        (TRAFFIC_PRICE, _) => {
            let filters = [("transferType", "AWS Outbound"), ("toLocation", "External")];
            product(TRANSFER, &filters, Some("DataTransfer-Out-Bytes"))
        }
        ("gp3-iops", _) => of_volume("System Operation", "gp3", Some("EBS:VolumeP-IOPS.gp3")),
        // Its first tier, which is the dearest.
        ("io2-iops", _) => of_volume("System Operation", "io2", Some("EBS:VolumeP-IOPS.io2")),
        ("gp3-throughput", _) => of_volume("Provisioned Throughput", "gp3", None),
        ("snapshot", _) => {
            product(EC2, &[("productFamily", "Storage Snapshot")], Some("EBS:SnapshotUsage"))
        }
        ("efs", _) => {
            product("AmazonEFS", &[("productFamily", "Storage")], Some("TimedStorage-ByteHrs"))
        }
        (_, Some("scratch")) => lustre("Storage"),
        (_, Some(throughput)) => lustre(&format!("Storage.SSD.{throughput}")),
        _ if !name.contains('.') => of_volume("Storage", name, None),
        _ => {
            let filters = [
                ("instanceType", name),
                ("operatingSystem", "Linux"),
                ("tenancy", "Shared"),
                ("preInstalledSw", "NA"),
                ("capacitystatus", "Used"),
                ("marketoption", "OnDemand"),
                ("licenseModel", "No License required"),
            ];
            product(EC2, &filters, None)
        }
    }
}

/// Whether `usagetype` is `wanted` after a region's prefix, such as `APN1-`, or after none.
fn is_usage(usagetype: &str, wanted: &str) -> bool {
    usagetype.strip_suffix(wanted).is_some_and(|prefix| match prefix.strip_suffix('-') {
        // `IA-` and the like name another class of storage.
        Some(region) => {
            region == "EU"
                || (!region.contains('-') && region.ends_with(|c: char| c.is_ascii_digit()))
        }
        None => prefix.is_empty(),
    })
}

fn micros(dimension: &Value) -> Option<i64> {
    let micros = dimension["pricePerUnit"]["USD"].as_str()?.parse::<Money>().ok()?.micros();
    // The list has throughput by the GiB a second, and a volume has it by the MiB.
    Some(if dimension["unit"] == "GiBps-mo" { (micros + 1023) / 1024 } else { micros })
}

/// The one price above zero among `products`. Anything else means that the filters no longer fit the list.
fn only_price(products: &[String], usage: Option<&str>) -> Option<Money> {
    let mut amounts = BTreeSet::new();
    for product in products {
        let product: Value = serde_json::from_str(product).ok()?;
        let usagetype = product["product"]["attributes"]["usagetype"].as_str().unwrap_or_default();
        let terms = product["terms"]["OnDemand"]
            .as_object()
            .filter(|_| usage.is_none_or(|it| is_usage(usagetype, it)));
        let terms = terms.into_iter().flat_map(|it| it.values());
        for tiers in terms.filter_map(|it| it["priceDimensions"].as_object()) {
            let tiers: Option<Vec<_>> = tiers.values().map(micros).collect();
            // A price can fall with the amount that is used. The dearest counts.
            amounts.extend(tiers?.into_iter().max());
        }
    }
    amounts.remove(&0);
    amounts.pop_first().filter(|_| amounts.is_empty()).map(Money::from_micros)
}

async fn look_up(api: &Api, name: &str) -> Result<Option<Rate>> {
    if let Some((_, micros)) = FIXED.iter().find(|(it, _)| *it == name) {
        return Ok(Some(rate_of(name, Money::from_micros(*micros))));
    }
    let Product { service, filters, usage } = product(name);
    let place = if service == TRANSFER { "fromRegionCode" } else { "regionCode" };
    let filters = filters.into_iter().chain([(place, api.region.to_string())]);
    let filter = |(field, value)| {
        Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build().ok()
    };
    let request =
        api.pricing.get_products().service_code(service).set_filters(filters.map(filter).collect());
    let products = pages!(GetProducts, request, price_list).await?;
    Ok(only_price(&products, usage.as_deref()).map(|amount| rate_of(name, amount)))
}

fn cache_path(region: &Region) -> Option<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(cache.join(format!("cluster/prices-{region}.json")))
}

fn read_cache(region: &Region) -> Option<BTreeMap<String, Price>> {
    serde_json::from_slice(&std::fs::read(cache_path(region)?).ok()?).ok()
}

fn write_cache(region: &Region, prices: &BTreeMap<String, Price>) -> Option<()> {
    let path = cache_path(region)?;
    std::fs::create_dir_all(path.parent()?).ok()?;
    let file = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
    serde_json::to_writer(&file, prices).ok()?;
    file.persist(path).ok().map(drop)
}

/// Each price is the config's, or else today's from the list, or else the last one that this machine has seen.
pub(crate) async fn prices(api: &Api, aws: &AwsSpec, names: &BTreeSet<String>) -> PriceList {
    let (mut cache, now) = (read_cache(&api.region).unwrap_or_default(), seconds_since_1970());
    let is_fresh = |name: &str| {
        cache
            .get(name)
            .and_then(|it| now.checked_sub(it.read_at?))
            .is_some_and(|age| age < FRESH_FOR)
    };
    let due: Vec<_> =
        names.iter().filter(|it| !aws.prices.contains_key(*it) && !is_fresh(it)).collect();
    let ask = async |name: &str| {
        if partition(&api.region) != "aws" {
            return Err(Finding::error(
                Code::NoPrice,
                format!("AWS has no list of prices in US dollars for {}", api.region),
            ));
        }
        let late = |_| Finding::error(Code::CloudFailed, "AWS's price list does not answer");
        Ok(tokio::time::timeout(DEADLINE, look_up(api, name)).await.map_err(late)??)
    };
    let mut list = PriceList::default();
    for (name, answer) in due.iter().zip(join_all(due.iter().map(|it| ask(it))).await) {
        match answer {
            Ok(rate) => cache
                .extend(rate.map(|it| ((*name).clone(), Price { rate: it, read_at: Some(now) }))),
            Err(finding) => list.failure = Some(finding),
        }
    }
    if !due.is_empty() {
        // Without a cache, the next command only asks again.
        let _ = write_cache(&api.region, &cache);
    }
    let own = |name: &String| {
        aws.prices.get(name).map(|it| Price { rate: rate_of(name, it.0), read_at: None })
    };
    list.prices = names
        .iter()
        .filter_map(|name| Some((name.clone(), own(name).or(cache.get(name).copied())?)))
        .collect();
    list
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(usagetype: &str, usd: &str) -> String {
        let dimensions = json!({ "d": { "unit": "Hrs", "pricePerUnit": { "USD": usd } } });
        json!({ "product": { "attributes": { "usagetype": usagetype } }, "terms": { "OnDemand": { "t": { "priceDimensions": dimensions } } } }).to_string()
    }

    #[test]
    fn only_one_price_above_zero_will_do() {
        let price = |amounts: &[&str]| {
            only_price(&Vec::from_iter(amounts.iter().map(|it| listed("", it))), None)
        };
        assert_eq!(price(&["0.0000000000", "0.8048000000"]), Some(Money::from_micros(804_800)));
        assert_eq!(
            [price(&[]), price(&["0.0"]), price(&["1", "2"]), price(&["1", "n/a"])],
            [None; 4]
        );
    }

    #[test]
    fn another_class_of_storage_is_no_match() {
        let matches = |usagetype| is_usage(usagetype, "TimedStorage-ByteHrs");
        assert!(
            ["TimedStorage-ByteHrs", "APN1-TimedStorage-ByteHrs", "EU-TimedStorage-ByteHrs"]
                .into_iter()
                .all(matches)
        );
        assert!(
            ![
                "APN1-IATimedStorage-ByteHrs",
                "IA-TimedStorage-ByteHrs",
                "USE1-BOS1-TimedStorage-ByteHrs"
            ]
            .into_iter()
            .any(matches)
        );
    }
}
