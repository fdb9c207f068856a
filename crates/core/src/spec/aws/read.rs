//! Reads the `aws:` section.

use indexmap::IndexMap;
use ipnet::Ipv4Net;

use super::{
    USUAL_NETWORK,
    read_groups::{self, Outside},
};
use crate::{
    model::{
        finding::{Code, Finding},
        units::Size,
    },
    spec::{
        AwsSpec, BucketAccess, BucketPath, CloudWatchLogs, Controller, FirstInstance, ImageId,
        MachineSpec, PolicyArn, ProfileName, Region, SecurityGroupId, SshSource, TagKey, TagValue,
        Zone, hybrid, outside,
        read::{Node, Reader, Section, Value, items},
        ssh::Partitions,
    },
};

const USUAL_DATA_VOLUME: Size = Size::from_mib(50 << 10);
/// AWS allows 50 on a resource, and the rest are ours.
const MAX_TAGS: usize = 20;
/// AWS allows five on an interface, and one is ours.
const MAX_SECURITY_GROUPS: usize = 4;
/// So that a role's policy stays within IAM's size.
const MAX_BUCKETS: usize = 10;

/// What can be set for all machines, or for some.
#[derive(Default)]
pub(super) struct Inherited {
    ami: Option<ImageId>,
    root_volume: Option<Size>,
    security_groups: Vec<SecurityGroupId>,
    iam_policies: Vec<PolicyArn>,
    buckets: IndexMap<BucketPath, BucketAccess>,
    instance_profile: Option<ProfileName>,
}

pub(crate) fn read(
    reader: &mut Reader,
    node: &Node,
    defined: &Partitions,
    is_hybrid: bool,
) -> Option<AwsSpec> {
    reader.section(Some(node), |reader, keys| {
        let region = reader.required(node, keys, "region", "region: us-east-1");
        let region: Option<Region> = reader.parse(region);
        let zone = reader.parse_with(keys.get("zone"), |text| zone_of(region.as_ref(), text));
        let (vpc_node, subnet_node) = (keys.get("vpc"), keys.get("subnet"));
        if let (Some(vpc), None) = (vpc_node, subnet_node) {
            let finding = Finding::error(Code::MissingKey, "`vpc` needs a `subnet` too");
            reader.report(
                vpc,
                finding.remedy("leave both out, and the cluster gets its own network"),
            );
        }
        let (vpc, subnet) = (reader.parse(vpc_node), reader.parse(subnet_node));
        let network = network(reader, keys.get("network"), subnet_node.is_some());
        if let Some(subnet) = subnet_node.filter(|_| is_hybrid) {
            let message =
                "a hybrid cluster needs routes to the lab, and `cluster` never changes a subnet of yours";
            let finding = Finding::error(Code::InvalidValue, message);
            reader.report(
                subnet,
                finding.remedy("leave `subnet` out, and the cluster gets its own network"),
            );
        }
        let gateway = Some(hybrid::gateway(reader, keys.get("gateway"))).filter(|_| is_hybrid);
        let sources = reader.required(
            node,
            keys,
            "ssh_allowed_cidrs",
            "ssh_allowed_cidrs: [YOUR.ADDRESS/32]",
        );
        let ssh_allowed_cidrs = ssh_sources(reader, sources);
        let identity_file = reader.path(keys.get("identity_file"));
        let admin_keys = items(keys.get("admin_keys"))
            .iter()
            .filter_map(|key| outside::key(reader, key))
            .collect();
        let jump = reader.parse(keys.get("jump"));
        let tags = tags(reader, keys.get("tags"));
        let cloudwatch_logs = cloudwatch_logs(reader, keys.get("cloudwatch_logs"));
        let shared = inherited(reader, keys, &Inherited::default());

        let controller = match is_hybrid {
            true => keys.get("controller"),
            false => reader.required(
                node,
                keys,
                "controller",
                "controller: { instance_type: m7i.large }",
            ),
        };
        let controller = controller.map(|node| self::controller(reader, node, &shared));
        let first = gateway.map(FirstInstance::Gateway).or(controller.map(FirstInstance::Controller));
        let example = "groups: { cpu: { instance_type: c7i.xlarge, count: 2 } }";
        let groups = reader.required(node, keys, "groups", example);
        let groups = groups.map(|node| {
            let outside = Outside {
                shared: &shared,
                partitions: defined,
                region: region.as_ref(),
                has_subnet: subnet_node.is_some(),
                is_hybrid,
            };
            read_groups::groups(reader, node, &outside)
        });
        let machines = groups.iter().flat_map(IndexMap::values).map(|it| &it.machine);
        let machines = machines.chain(first.iter().map(FirstInstance::machine));
        let used = Vec::from_iter(machines.flat_map(|it| &it.instance_type));
        let prices = crate::spec::budget::prices(reader, keys.get("prices"), &used);
        Some(AwsSpec {
            region: region?,
            zone,
            vpc,
            subnet,
            network,
            ssh_allowed_cidrs,
            identity_file,
            admin_keys,
            jump,
            tags,
            cloudwatch_logs,
            prices,
            first: first?,
            groups: groups?,
        })
    })
}

fn network(reader: &mut Reader, node: Option<&Node>, has_subnet: bool) -> Ipv4Net {
    let network = reader.parse_with(node, |text| {
        let is_fit = |it: &Ipv4Net| {
            it.prefix_len() == 16 && it.addr() == it.network() && it.addr().is_private()
        };
        match text.parse().ok().filter(is_fit) {
            _ if has_subnet => Err(
                "`network` is only for a network that `cluster` makes, but `subnet` names an existing network"
                    .into(),
            ),
            Some(network) => Ok(network),
            None => Err(format!(
                "`{text}` is not a private network that ends in `.0.0/16`, such as `10.189.0.0/16`"
            )),
        }
    });
    network.unwrap_or(USUAL_NETWORK)
}

pub(super) fn zone_of(region: Option<&Region>, text: &str) -> Result<Zone, String> {
    match region {
        Some(region) if !text.starts_with(region.as_str()) => {
            Err(format!("`{text}` is not a zone of {region}, such as `{region}a`"))
        }
        _ => text.parse(),
    }
}

/// What `cluster init` writes.
const STARTER_ADDRESS: &str = "203.0.113.7/32";

fn ssh_sources(reader: &mut Reader, node: Option<&Node>) -> Vec<SshSource> {
    let Some(node) = node else { return Vec::new() };
    if items(Some(node)).is_empty() {
        reader.invalid(node, "with no network listed, nobody could log in");
    }
    let sources = reader.list(Some(node));
    if sources.iter().any(|source| matches!(source, SshSource::Network(n) if n.prefix_len() == 0)) {
        let finding = Finding::warning(Code::OpenToAll, "the whole internet may try to log in");
        reader.report(node, finding.remedy("list only your own networks"));
    }
    if sources.iter().any(|source| source.to_string() == STARTER_ADDRESS) {
        let message = format!("{STARTER_ADDRESS} is only an example, and lets nobody in");
        let remedy = "put your own address here; `curl https://checkip.amazonaws.com` prints it";
        reader.report(node, Finding::warning(Code::Placeholder, message).remedy(remedy));
    }
    sources
}

fn cloudwatch_logs(reader: &mut Reader, node: Option<&Node>) -> Option<CloudWatchLogs> {
    let retention = match node?.value {
        Value::Map(_) => reader.section(node, |reader, keys| reader.parse(keys.get("retention"))),
        _ => reader.flag(node).then_some(None)?,
    };
    Some(CloudWatchLogs { retention: retention.unwrap_or_default() })
}

fn tags(reader: &mut Reader, node: Option<&Node>) -> IndexMap<TagKey, TagValue> {
    let entries = reader.entries(node);
    if let Some(entry) = entries.get(MAX_TAGS) {
        reader.invalid(entry.key_node, format!("there can be at most {MAX_TAGS} tags"));
    }
    let tag = |entry: &crate::spec::read::Entry| {
        reader.parse(Some(entry.key_node)).zip(reader.parse(Some(entry.value)))
    };
    entries.iter().filter_map(tag).collect()
}

fn buckets(reader: &mut Reader, node: Option<&Node>) -> Vec<(BucketPath, BucketAccess)> {
    let entries = reader.entries(node);
    if let Some(entry) = entries.get(MAX_BUCKETS) {
        reader.invalid(entry.key_node, format!("there can be at most {MAX_BUCKETS} buckets here"));
    }
    let bucket = |entry: &crate::spec::read::Entry| {
        let path = reader
            .parse_with(Some(entry.key_node), |text| text.trim_start_matches("s3://").parse());
        if matches!(entry.value.value, Value::Null) {
            reader.invalid(entry.key_node, "write `read` or `write` after the bucket's name");
        }
        path.zip(reader.parse(Some(entry.value)))
    };
    entries.iter().filter_map(bucket).collect()
}

/// Lists add to those of `outer`, and single values replace them.
fn inherited(reader: &mut Reader, keys: &mut Section, outer: &Inherited) -> Inherited {
    fn joined<T: Clone + PartialEq>(outer: &[T], own: Vec<T>) -> Vec<T> {
        outer.iter().cloned().chain(own.into_iter().filter(|item| !outer.contains(item))).collect()
    }
    Inherited {
        ami: reader.parse(keys.get("ami")).or_else(|| outer.ami.clone()),
        root_volume: reader.volume_size(keys.get("root_volume")).or(outer.root_volume),
        security_groups: joined(&outer.security_groups, reader.list(keys.get("security_groups"))),
        iam_policies: joined(&outer.iam_policies, reader.list(keys.get("iam_policies"))),
        buckets: outer
            .buckets
            .clone()
            .into_iter()
            .chain(buckets(reader, keys.get("buckets")))
            .collect(),
        instance_profile: reader
            .parse(keys.get("instance_profile"))
            .or_else(|| outer.instance_profile.clone()),
    }
}

pub(super) fn machine(
    reader: &mut Reader,
    node: &Node,
    keys: &mut Section,
    shared: &Inherited,
) -> MachineSpec {
    let types = reader.required(node, keys, "instance_type", "instance_type: m7i.large");
    if let Some(types) = types.filter(|types| items(Some(types)).is_empty()) {
        reader.invalid(types, "name at least one instance type");
    }
    let instance_type = reader.list(types);
    let Inherited { ami, root_volume, security_groups, iam_policies, buckets, instance_profile } =
        inherited(reader, keys, shared);
    if security_groups.len() > MAX_SECURITY_GROUPS {
        let message = format!("a machine can have at most {MAX_SECURITY_GROUPS} `security_groups`");
        reader.invalid(node, message);
    }
    if instance_profile.is_some() && !(iam_policies.is_empty() && buckets.is_empty()) {
        let key = if iam_policies.is_empty() { "buckets" } else { "iam_policies" };
        let finding = Finding::error(
            Code::InvalidValue,
            format!("this machine has both `instance_profile` and `{key}`"),
        );
        reader.report(node, finding.remedy("attach the policies to that profile's role yourself"));
    }
    let hyperthreading = keys.get("hyperthreading").is_none_or(|node| reader.flag(Some(node)));
    MachineSpec {
        instance_type,
        ami,
        root_volume,
        security_groups,
        iam_policies,
        buckets,
        instance_profile,
        public_ip: keys.get("public_ip").map(|node| reader.flag(Some(node))),
        hyperthreading,
    }
}

fn controller(reader: &mut Reader, node: &Node, shared: &Inherited) -> Controller {
    reader.section(Some(node), |reader, keys| {
        if let Some(key) = keys.remove("binary") {
            let message = "the key `aws.controller.binary` is now `binary`, at the top of the file";
            let remedy = "move the line to the top level, beside `name`";
            reader.report(key, Finding::error(Code::UnknownKey, message).remedy(remedy));
        }
        Controller {
            machine: machine(reader, node, keys, shared),
            elastic_ip: reader.flag(keys.get("elastic_ip")),
            data_volume: reader.volume_size(keys.get("data_volume")).unwrap_or(USUAL_DATA_VOLUME),
        }
    })
}
