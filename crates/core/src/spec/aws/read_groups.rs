//! Reads `aws.groups`.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::read::{Inherited, machine, zone_of};
use crate::{
    model::{
        finding::{Code, Finding},
        hostlist::MAX_HOSTS,
        names::{HostPath, built_in},
    },
    spec::{
        AwsSpec, Elastic, Group, GroupName, Region, Role, Share, Zone,
        read::{Node, Reader, Section, Value, items},
        ssh::{Partitions, partitions},
        storage,
    },
};

/// No region has more zones.
const MAX_PLACES: usize = 8;
const USUAL_SCRATCH: &str = "/scratch";

/// What a group is read against.
pub(super) struct Outside<'a> {
    pub(super) shared: &'a Inherited,
    pub(super) partitions: &'a Partitions,
    pub(super) region: Option<&'a Region>,
    pub(super) has_subnet: bool,
    pub(super) is_hybrid: bool,
}

pub(super) fn groups(
    reader: &mut Reader,
    node: &Node,
    outside: &Outside,
) -> IndexMap<GroupName, Group> {
    let reported = reader.findings.len();
    let mut groups = IndexMap::new();
    for entry in reader.entries(Some(node)) {
        let name: Option<GroupName> = reader.parse(Some(entry.key_node));
        let mut group = reader.section(Some(entry.value), |reader, keys| {
            group(reader, entry.key_node, keys, outside)
        });
        let Some(name) = name else { continue };
        if outside.is_hybrid {
            reader.findings.extend(
                crate::spec::hybrid::unfit_group(&name, &group)
                    .map(|it| it.at(entry.key_node.position)),
            );
        }
        if group.partitions.is_empty() && group.roles.contains(&Role::Compute) {
            group.partitions.push(built_in(name.as_str()));
        }
        groups.insert(name, group);
    }
    let most = |group: &Group| usize::from(group.elastic.as_ref().map_or(group.count, |it| it.max));
    let computes = |group: &Group| group.roles.contains(&Role::Compute) && most(group) > 0;
    if reader.findings.len() == reported && !groups.values().any(computes) {
        let finding = Finding::error(Code::MissingKey, "no group has a node to run jobs");
        reader.report(node, finding.remedy("give a group a `count` or a `max` of 1 or more"));
    } else if groups.values().map(most).sum::<usize>() >= MAX_HOSTS {
        reader.invalid(node, format!("a cluster can have at most {MAX_HOSTS} hosts"));
    }
    groups
}

fn group(reader: &mut Reader, node: &Node, keys: &mut Section, outside: &Outside) -> Group {
    let (count, elastic) = size(reader, node, keys, outside);
    let zones = items(keys.get("zones")).iter();
    let zones = zones
        .filter_map(|it| reader.parse_with(Some(it), |text| ordinary_zone(outside.region, text)));
    let zones = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(zones));
    let group = Group {
        count,
        elastic,
        machine: machine(reader, node, keys, outside.shared),
        efa: reader.flag(keys.get("efa")),
        placement_group: reader.flag(keys.get("placement_group")),
        partitions: partitions(reader, keys.get("partitions"), outside.partitions),
        features: reader.list(keys.get("features")),
        subnets: reader.list(keys.get("subnets")),
        zones,
        capacity_reservation: reader.parse(keys.get("capacity_reservation")),
        roles: roles(reader, keys.get("roles")),
        scratch: scratch(reader, keys.get("scratch")),
    };
    for (key, message) in conflicts(&group, outside) {
        reader.invalid(keys.get(key).unwrap_or(node), message);
    }
    group
}

/// The network has room for one subnet in each of these.
fn ordinary_zone(region: Option<&Region>, text: &str) -> Result<Zone, String> {
    let letter = region.and_then(|it| text.strip_prefix(it.as_str()));
    match letter.map(str::as_bytes) {
        Some([b'a'..=b'l']) | None => zone_of(region, text),
        Some(_) => Err(format!(
            "`{text}` is not one of the region's ordinary zones, which end in one letter"
        )),
    }
}

fn roles(reader: &mut Reader, node: Option<&Node>) -> BTreeSet<Role> {
    let roles = BTreeSet::from_iter(reader.list(node));
    if roles.is_empty() { [Role::Compute].into() } else { roles }
}

fn scratch(reader: &mut Reader, node: Option<&Node>) -> Option<HostPath> {
    match &node?.value {
        Value::Text(text) if text.contains('/') || !text.chars().all(char::is_alphabetic) => {
            reader.parse_with(node, |text| storage::path(text, [].iter()))
        }
        _ => reader.flag(node).then(|| built_in(USUAL_SCRATCH)),
    }
}

/// `node` is the `storage` section.
pub(crate) fn check_scratch(
    reader: &mut Reader,
    node: &Node,
    aws: &AwsSpec,
    shares: &IndexMap<HostPath, Share>,
) {
    for (name, scratch) in
        aws.groups.iter().filter_map(|(name, it)| Some((name, it.scratch.as_ref()?)))
    {
        if let Some(share) = shares.keys().find(|it| it.is_in(scratch) || scratch.is_in(it)) {
            reader.invalid(
                node,
                format!("the share {share} overlaps {scratch}, the `scratch` of `{name}`"),
            );
        }
    }
}

/// What can't go together, each with the key that it is reported at.
fn conflicts(group: &Group, outside: &Outside) -> Vec<(&'static str, String)> {
    let is_reserved = group.capacity_reservation.is_some();
    let has_one_reservation = group.capacity_reservation.as_ref().is_some_and(|it| !it.is_group());
    let computes = group.roles.contains(&Role::Compute);
    let too_many = format!("a group can have at most {MAX_PLACES} zones or subnets");
    let rules = [
        (
            "subnets",
            !group.subnets.is_empty() && !outside.has_subnet,
            "`subnets` need `aws.subnet`, in the same VPC; if `cluster` makes the network, use `zones`",
        ),
        (
            "zones",
            !group.zones.is_empty() && outside.has_subnet,
            "`cluster` makes no subnet in a VPC of yours; list a subnet for each zone in `subnets`",
        ),
        (
            if group.zones.is_empty() { "subnets" } else { "zones" },
            group.places().len() > MAX_PLACES,
            &too_many,
        ),
        (
            "spot",
            is_reserved && group.elastic.as_ref().is_some_and(|it| it.spot),
            "a spot instance can't use a `capacity_reservation`",
        ),
        (
            "instance_type",
            has_one_reservation && group.machine.instance_type.len() > 1,
            "a reservation is for one instance type; put the other types in a group of their own",
        ),
        (
            "capacity_reservation",
            has_one_reservation && group.places().len() > 1,
            "a reservation is in one zone; list only that zone or its subnet",
        ),
        (
            "placement_group",
            has_one_reservation && group.placement_group,
            "a reservation decides where its instances are, so it can't go with `placement_group`",
        ),
        (
            "roles",
            group.roles.contains(&Role::Controller),
            "a group's roles are `compute` and `login`",
        ),
        (
            "roles",
            group.roles.contains(&Role::Login) && group.elastic.is_some(),
            "login nodes are always on; give the group a `count` and no `max`",
        ),
        (
            "partitions",
            !computes && !group.partitions.is_empty(),
            "a group that only has the role `login` is in no partition",
        ),
    ];
    rules
        .into_iter()
        .filter(|(_, applies, _)| *applies)
        .map(|(key, _, message)| (key, message.into()))
        .collect()
}

/// With a `max`, `count` is another word for `min`.
fn size(
    reader: &mut Reader,
    node: &Node,
    keys: &mut Section,
    outside: &Outside,
) -> (u16, Option<Elastic>) {
    let [count, min, max] = ["count", "min", "max"].map(|key| keys.get(key));
    let spot = keys.get("spot").filter(|node| reader.flag(Some(node)));
    let times = ["idle_timeout", "retry_after", "orphan_timeout"].map(|key| keys.get(key));
    let number = |reader: &mut Reader, node| reader.parse_as::<u16>(node, "a number of nodes");
    if max.is_none() {
        if min.or(spot).or(times.into_iter().flatten().next()).is_some() {
            reader.required(node, keys, "max", "max: 8");
            return (0, None);
        }
        let count = reader.required(node, keys, "count", "count: 2");
        return (number(reader, count).unwrap_or(0), None);
    }
    if let Some((_, min)) = count.zip(min) {
        reader.invalid(min, "`count` and `min` mean the same; keep one");
    }
    let least = number(reader, min.or(count)).unwrap_or(0);
    let Some((most, max)) = number(reader, max).zip(max) else { return (0, None) };
    if most < least {
        reader.invalid(max, format!("`max` is below the {least} nodes that are always on"));
    } else if let Some(spot) = spot.filter(|_| most == least) {
        reader
            .invalid(spot, "only the nodes above `min` can be spot instances, and there are none");
    }
    let [idle, retry, orphan] = times.map(|node| reader.parse(node));
    let elastic = Elastic {
        max: most,
        spot: spot.is_some(),
        idle_timeout: idle.unwrap_or(Elastic::IDLE_TIMEOUT),
        retry_after: retry.unwrap_or(Elastic::RETRY_AFTER),
        orphan_timeout: orphan.unwrap_or(match outside.is_hybrid {
            true => Elastic::HYBRID_ORPHAN_TIMEOUT,
            false => Elastic::ORPHAN_TIMEOUT,
        }),
    };
    (least, (most > least).then_some(elastic))
}
