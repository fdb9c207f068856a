//! The `aws:` section.

mod read;
mod read_groups;

use std::{collections::BTreeSet, fmt, str::FromStr};

use indexmap::IndexMap;
use ipnet::Ipv4Net;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::json;

pub(super) use self::{read::read, read_groups::check_scratch};
use super::{
    CloudWatchLogs, Elastic, GATEWAY_NAME, GatewaySpec, Host, LocalPath, Login, Role, keywords,
};
use crate::model::{
    names::{
        Feature, HostPath, Jump, NodeName, PartitionName, SshKey, built_in, checked_text, is_word,
    },
    units::Size,
};

/// The controller's node name. A group's nodes are `<group>-<n>`, counted from 1.
pub const CONTROLLER_NAME: &str = "controller";

/// Out of the way of Docker's networks and of the usual VPCs.
const USUAL_NETWORK: Ipv4Net = Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 188, 0, 0), 16);

fn is_id(text: &str, prefix: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit() || ('a'..='f').contains(&c);
    text.strip_prefix(prefix)
        .is_some_and(|id| (8..=40).contains(&id.len()) && id.chars().all(is_digit))
}

fn is_name(text: &str, max_length: usize, others: &str) -> bool {
    is_word(text, max_length, others) && !text.contains(|c: char| c.is_ascii_uppercase())
}

/// What both EC2 and the stricter EFS and IAM take.
fn is_tag_text(text: &str, max_length: usize) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || " +-=._:/@".contains(c);
    text.chars().count() <= max_length && text.chars().all(is_allowed)
}

checked_text!(Region, "a region such as `us-east-1`", |text| {
    is_name(text, 40, "-") && text.contains('-') && text.ends_with(|c: char| c.is_ascii_digit())
});
checked_text!(Zone, "a zone such as `us-east-1a`", |text| is_name(text, 60, "-"));
checked_text!(VpcId, "a VPC id (`vpc-...`)", |text| is_id(text, "vpc-"));
checked_text!(SubnetId, "a subnet id (`subnet-...`)", |text| is_id(text, "subnet-"));
checked_text!(SecurityGroupId, "a security group id (`sg-...`)", |text| is_id(text, "sg-"));
checked_text!(PrefixListId, "a prefix list id (`pl-...`)", |text| is_id(text, "pl-"));
checked_text!(ImageId, "an image id (`ami-...`)", |text| is_id(text, "ami-"));
checked_text!(VolumeId, "a volume id (`vol-...`)", |text| is_id(text, "vol-"));
checked_text!(SnapshotId, "a snapshot id (`snap-...`)", |text| is_id(text, "snap-"));
checked_text!(FileSystemId, "a file system's id (`fs-...`)", |text| is_id(text, "fs-"));
checked_text!(
    CapacityReservation,
    "a capacity reservation's id (`cr-...`), or the ARN of a resource group of them",
    |text| is_id(text, "cr-")
        || (text.starts_with("arn:")
            && text.contains(":resource-groups:")
            && is_word(text, 1600, "-_.:/"))
);
checked_text!(
    BucketPath,
    "a bucket's name, or a bucket's name and a prefix, as in `datasets/images/`",
    |text| {
        let (bucket, keys) = text.split_once('/').unwrap_or((text, ""));
        is_word(&bucket.replace('*', "x"), 63, "-._")
            && keys.len() <= 512
            && keys.chars().all(|c| c.is_alphanumeric() || "!-_.*'()/=+@ ".contains(c))
    }
);
keywords!(
    BucketAccess { Read = "read", Write = "write" }
);
checked_text!(InstanceType, "an instance type such as `m7i.large`", |text| {
    is_name(text, 63, "-.") && text.contains('.')
});
checked_text!(PolicyArn, "a policy's ARN (`arn:aws:iam::...:policy/...`)", |text| {
    text.starts_with("arn:") && text.contains(":policy/") && is_word(text, 2048, "-_+=,.@:/")
});
checked_text!(ProfileName, "an instance profile's name", |text| is_word(text, 128, "-_+=,.@"));
checked_text!(
    /// It begins host names, and names a partition.
    GroupName,
    "a group name: use up to 32 lower-case letters, digits and `-`, and not `default` or `controller`",
    |text| is_name(text, 32, "-") && !["default", CONTROLLER_NAME].contains(&text)
);
checked_text!(
    TagKey,
    "a tag's key: use up to 127 letters, digits, spaces and `+-=._:/@`, and not `Name`, `aws:...` or `cluster:...`",
    |text| {
        let is_reserved = |start: &str| text.to_lowercase().starts_with(start);
        is_tag_text(text, 127)
            && !["", "Name"].contains(&text)
            && !is_reserved("aws:")
            && !is_reserved("cluster:")
    }
);
checked_text!(
    TagValue,
    "a tag's value: use up to 256 letters, digits, spaces and `+-=._:/@`",
    |text| { is_tag_text(text, 256) }
);

#[derive(Clone, Debug, PartialEq)]
pub struct AwsSpec {
    pub region: Region,
    pub zone: Option<Zone>,
    /// The VPC that `subnet` must be in.
    pub vpc: Option<VpcId>,
    /// `None` gives the cluster a network of its own.
    pub subnet: Option<SubnetId>,
    /// The addresses of a network of the cluster's own. Always a /16.
    pub network: Ipv4Net,
    pub ssh_allowed_cidrs: Vec<SshSource>,
    /// Each admin has their own, so the record leaves it out.
    pub identity_file: Option<LocalPath>,
    pub admin_keys: Vec<KeySource>,
    pub jump: Option<Jump>,
    pub tags: IndexMap<TagKey, TagValue>,
    pub cloudwatch_logs: Option<CloudWatchLogs>,
    /// The prices that stand in place of AWS's list, by instance type or by one of [`super::PRICE_NAMES`].
    pub prices: IndexMap<String, super::OwnPrice>,
    pub first: FirstInstance,
    pub groups: IndexMap<GroupName, Group>,
}

/// The instance that is in no group. It has the data volume, and leads to the others.
#[derive(Clone, Debug, PartialEq)]
pub enum FirstInstance {
    Controller(Controller),
    /// In a hybrid cluster, whose controller is in the lab.
    Gateway(GatewaySpec),
}

impl FirstInstance {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Controller(_) => CONTROLLER_NAME,
            Self::Gateway(_) => GATEWAY_NAME,
        }
    }

    pub fn machine(&self) -> &MachineSpec {
        match self {
            Self::Controller(Controller { machine, .. })
            | Self::Gateway(GatewaySpec { machine, .. }) => machine,
        }
    }

    pub fn has_elastic_ip(&self) -> bool {
        match self {
            Self::Controller(controller) => controller.elastic_ip,
            Self::Gateway(_) => true,
        }
    }

    pub fn data_volume(&self) -> Size {
        match self {
            Self::Controller(controller) => controller.data_volume,
            // It holds only the ledger.
            Self::Gateway(_) => Size::from_mib(1 << 10),
        }
    }
}

/// Stored files are compared as text, so `gateway` and `controller` each keep their place among the keys.
impl Serialize for AwsSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut keys = serializer.serialize_map(None)?;
        keys.serialize_entry("region", &self.region)?;
        keys.serialize_entry("zone", &self.zone)?;
        keys.serialize_entry("vpc", &self.vpc)?;
        keys.serialize_entry("subnet", &self.subnet)?;
        if self.network != USUAL_NETWORK {
            keys.serialize_entry("network", &self.network)?;
        }
        if let FirstInstance::Gateway(GatewaySpec { machine, port, mtu }) = &self.first {
            let MachineSpec { instance_type, ami, .. } = machine;
            let gateway =
                json!({ "instance_type": instance_type, "ami": ami, "port": port, "mtu": mtu });
            keys.serialize_entry("gateway", &gateway)?;
        }
        keys.serialize_entry("ssh_allowed_cidrs", &self.ssh_allowed_cidrs)?;
        keys.serialize_entry("admin_keys", &self.admin_keys)?;
        keys.serialize_entry("jump", &self.jump)?;
        keys.serialize_entry("tags", &self.tags)?;
        if let Some(logs) = &self.cloudwatch_logs {
            keys.serialize_entry("cloudwatch_logs", logs)?;
        }
        if !self.prices.is_empty() {
            keys.serialize_entry("prices", &self.prices)?;
        }
        if let FirstInstance::Controller(controller) = &self.first {
            keys.serialize_entry("controller", controller)?;
        }
        keys.serialize_entry("groups", &self.groups)?;
        keys.end()
    }
}

/// What an instance is launched from. The values set for all of `aws:` are folded in.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MachineSpec {
    /// The instance types to try, in order. Never empty.
    pub instance_type: Vec<InstanceType>,
    pub ami: Option<ImageId>,
    pub root_volume: Option<Size>,
    pub security_groups: Vec<SecurityGroupId>,
    /// The policies of the role that is made for it.
    pub iam_policies: Vec<PolicyArn>,
    /// What that role may do in S3.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub buckets: IndexMap<BucketPath, BucketAccess>,
    /// An instance profile of the user's, in place of that role.
    pub instance_profile: Option<ProfileName>,
    /// Whether it gets a public address. `None` leaves that to the subnet.
    pub public_ip: Option<bool>,
    pub hyperthreading: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Controller {
    #[serde(flatten)]
    pub machine: MachineSpec,
    /// Whether its public address outlives a stop.
    pub elastic_ip: bool,
    /// The size of the disk for /home, Slurm's state, the record and plain shared directories.
    pub data_volume: Size,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Group {
    #[serde(flatten)]
    pub machine: MachineSpec,
    /// The number of nodes that are always on.
    pub count: u16,
    #[serde(flatten)]
    pub elastic: Option<Elastic>,
    pub efa: bool,
    pub placement_group: bool,
    pub partitions: Vec<PartitionName>,
    pub features: Vec<Feature>,
    /// The user's subnets that its nodes are spread over. Empty for the cluster's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<SubnetId>,
    /// The zones that its nodes are spread over, in a network of the cluster's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<Zone>,
    /// The only capacity that its instances may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_reservation: Option<CapacityReservation>,
    #[serde(skip_serializing_if = "only_computes")]
    pub roles: BTreeSet<Role>,
    /// Where its instances' own disks are mounted, if they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scratch: Option<HostPath>,
}

fn only_computes(roles: &BTreeSet<Role>) -> bool {
    roles.iter().eq([&Role::Compute])
}

impl Group {
    /// The ids of its `subnets`, or else its `zones`.
    pub(super) fn places(&self) -> Vec<&str> {
        self.subnets.iter().map(AsRef::as_ref).chain(self.zones.iter().map(AsRef::as_ref)).collect()
    }
}

impl CapacityReservation {
    /// Whether it names a resource group, and not one reservation.
    pub fn is_group(&self) -> bool {
        self.0.starts_with("arn:")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SshSource {
    Network(Ipv4Net),
    PrefixList(PrefixListId),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum KeySource {
    Key(SshKey),
    /// A file of keys on the operator's machine.
    File(LocalPath),
}

/// One instance that the config asks for.
#[derive(Clone, Debug)]
pub struct AwsNode<'a> {
    pub name: NodeName,
    pub machine: &'a MachineSpec,
    /// Its group. `None` for the controller and the gateway.
    pub group: Option<(&'a GroupName, &'a Group)>,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// As long as the cluster does.
    Always,
    /// While jobs need it.
    Elastic,
    /// `<group>-0`, until an image has been made of it.
    Template,
}

impl AwsSpec {
    pub fn gateway(&self) -> Option<&GatewaySpec> {
        match &self.first {
            FirstInstance::Controller(_) => None,
            FirstInstance::Gateway(gateway) => Some(gateway),
        }
    }

    /// The nodes that are always on, beginning with [`Self::first`].
    pub fn nodes(&self) -> Vec<AwsNode<'_>> {
        self.nodes_that_live(&[Life::Always])
    }

    /// The nodes that have one of `lives`, in the order of the groups.
    pub fn nodes_that_live(&self, lives: &[Life]) -> Vec<AwsNode<'_>> {
        let first = AwsNode {
            name: built_in(self.first.name()),
            machine: self.first.machine(),
            group: None,
            life: Life::Always,
        };
        let members = self.groups.iter().flat_map(|(name, group)| {
            let numbers = group.elastic.as_ref().map_or(1..=group.count, |it| 0..=it.max);
            numbers.map(move |number| AwsNode {
                name: built_in(&format!("{name}-{number}")),
                machine: &group.machine,
                group: Some((name, group)),
                life: match number {
                    0 => Life::Template,
                    _ if number <= group.count => Life::Always,
                    _ => Life::Elastic,
                },
            })
        });
        let all = std::iter::once(first).chain(members);
        all.filter(|node| lives.contains(&node.life)).collect()
    }

    /// At least one node of each pool that can have an instance.
    pub fn samples(&self) -> Vec<AwsNode<'_>> {
        self.nodes_that_live(&[Life::Always, Life::Template])
    }
}

impl AwsNode<'_> {
    pub fn is_gateway(&self) -> bool {
        self.name.as_str() == GATEWAY_NAME
    }

    /// Its group's name, or else its own.
    pub fn pool(&self) -> &str {
        self.group.map_or(self.name.as_str(), |(name, _)| name.as_str())
    }

    /// Its place among its group's nodes, from 0. They take the group's subnets or zones in turn.
    pub fn position(&self) -> usize {
        let number = self.name.as_str().rsplit('-').next().and_then(|it| it.parse::<usize>().ok());
        number.unwrap_or(0).saturating_sub(1)
    }

    pub fn reservation(&self) -> Option<&CapacityReservation> {
        self.group?.1.capacity_reservation.as_ref()
    }

    pub fn is_spot(&self) -> bool {
        let elastic_settings = self.group.and_then(|(_, group)| group.elastic.as_ref());
        self.life != Life::Always && elastic_settings.is_some_and(|it| it.spot)
    }

    pub fn host(&self, login: Login) -> Host {
        let mut host = Host::new(login, [Role::Controller, Role::Login]);
        host.name = Some(self.name.clone());
        host.roles.retain(|_| !self.is_gateway());
        if let Some((_, group)) = self.group {
            host.roles.clone_from(&group.roles);
            host.partitions.clone_from(&group.partitions);
            host.features.clone_from(&group.features);
        }
        host
    }
}

impl FromStr for SshSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with("pl-") {
            return text.parse().map(Self::PrefixList);
        }
        let network = text.parse().ok().or_else(|| format!("{text}/32").parse().ok());
        // EC2 drops the host bits, and a rule that reads back otherwise would never settle.
        network.map(|network: Ipv4Net| Self::Network(network.trunc())).ok_or_else(|| {
            format!("`{text}` is not an IPv4 network such as `203.0.113.0/24`, or a prefix list")
        })
    }
}

impl fmt::Display for SshSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(network) => network.fmt(f),
            Self::PrefixList(id) => id.fmt(f),
        }
    }
}

impl Serialize for SshSource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
