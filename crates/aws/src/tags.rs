//! The tags, which are all that AWS stores of a cluster. Their names and meanings never change.

use std::collections::HashMap;

use aws_sdk_ec2::{
    types as ec2,
    types::{ResourceType, TagSpecification},
};
use cluster_core::{
    model::names::{ClusterId, ClusterName},
    spec::{AwsSpec, Life},
};

pub(crate) const NAME: &str = "cluster:name";
pub(crate) const ID: &str = "cluster:id";
/// On an instance: its node name.
pub(crate) const NODE: &str = "cluster:node";
/// On an instance: the settings that only a new one can change.
pub(crate) const SHAPE: &str = "cluster:shape";
/// On an instance: the further security groups and the profile that the config gave it.
pub(crate) const ATTACHED: &str = "cluster:attached";
pub(crate) const HOST_KEY: &str = "cluster:host-key";
/// On an instance, until the host key in its user-data is replaced.
pub(crate) const LAUNCH_KEY: &str = "cluster:launch-key";
/// On an instance that is not always on, its disk and its interface: one of the next two.
pub(crate) const ELASTIC: &str = "cluster:elastic";
pub(crate) const ELASTIC_NODE: &str = "node";
pub(crate) const TEMPLATE: &str = "template";
/// On an image, beside [`SHAPE`]: the group that it is for, and what it was made from.
pub(crate) const GROUP: &str = "cluster:group";
pub(crate) const RECIPE: &str = "cluster:recipe";
/// On a volume or a file system: where it is mounted.
pub(crate) const SHARE: &str = "cluster:share";
/// On a volume that was made empty, until it has a file system.
pub(crate) const BLANK: &str = "cluster:blank";
/// On the data volume: a month, and the millionths of a dollar that it had cost at the last `stop` or `down`.
pub(crate) const SPENT: &str = "cluster:spent";
/// Begins a tag on the security group for each thing that we did to what can't carry our tags.
/// After it comes the id of a borrowed volume that we attached, or of a file system for which we
/// made mount targets; then the value is their subnets, with spaces between.
pub(crate) const USES: &str = "cluster:uses:";
/// On the security group, from before the cluster's first Lustre file system. Without it, FSx is not asked.
pub(crate) const LUSTRE: &str = "cluster:lustre";
/// On a Lustre link that exports, also while its automatic export is off for an export task.
pub(crate) const EXPORTS: &str = "cluster:exports";

pub(crate) trait Tagged {
    fn id(&self) -> &str;

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)>;

    fn tag(&self, key: &str) -> Option<&str> {
        self.pairs().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    fn belongs_to(&self, cluster: &ClusterName) -> bool {
        self.tag(NAME) == Some(cluster.as_str()) && self.tag(ID).is_some()
    }
}

macro_rules! tagged {
    ($($kind:ident . $id:ident),+) => {$(
        impl Tagged for ec2::$kind {
            fn id(&self) -> &str {
                self.$id().unwrap_or_default()
            }

            fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
                self.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())))
            }
        }
    )+};
}

tagged!(
    Address.allocation_id,
    Image.image_id,
    Instance.instance_id,
    InternetGateway.internet_gateway_id,
    KeyPairInfo.key_pair_id,
    PlacementGroup.group_id,
    RouteTable.route_table_id,
    SecurityGroup.group_id,
    Subnet.subnet_id,
    Volume.volume_id,
    Vpc.vpc_id
);

impl Tagged for aws_sdk_efs::types::FileSystemDescription {
    fn id(&self) -> &str {
        self.file_system_id()
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.tags().iter().map(|tag| (tag.key(), tag.value()))
    }
}

impl Tagged for aws_sdk_fsx::types::FileSystem {
    fn id(&self) -> &str {
        self.file_system_id().unwrap_or_default()
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())))
    }
}

#[derive(Clone)]
pub(crate) struct Tags(Vec<(String, String)>);

impl Tags {
    pub(crate) fn none() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn of_user(aws: &AwsSpec) -> Self {
        aws.tags.iter().fold(Self::none(), |tags, (key, value)| tags.with(key.as_str(), value))
    }

    /// `label` is what the AWS console shows.
    pub(crate) fn new(name: &ClusterName, id: &ClusterId, aws: &AwsSpec, label: &str) -> Self {
        let shown = format!("{name} {label}");
        Self::of_user(aws).with("Name", shown.trim_end()).with(NAME, name).with(ID, id)
    }

    #[must_use]
    pub(crate) fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.push((key.to_owned(), value.to_string()));
        self
    }

    pub(crate) fn are_on(&self, resource: &impl Tagged) -> bool {
        self.0.iter().all(|(key, value)| resource.tag(key) == Some(value))
    }

    pub(crate) fn ec2(&self) -> Option<Vec<ec2::Tag>> {
        Some(
            self.0
                .iter()
                .map(|(key, value)| ec2::Tag::builder().key(key).value(value).build())
                .collect(),
        )
    }

    pub(crate) fn on(&self, kind: ResourceType) -> TagSpecification {
        TagSpecification::builder().resource_type(kind).set_tags(self.ec2()).build()
    }

    pub(crate) fn efs(&self) -> Option<Vec<aws_sdk_efs::types::Tag>> {
        let tag = aws_sdk_efs::types::Tag::builder;
        self.0.iter().map(|(key, value)| tag().key(key).value(value).build().ok()).collect()
    }

    pub(crate) fn fsx(&self) -> Option<Vec<aws_sdk_fsx::types::Tag>> {
        let tag = aws_sdk_fsx::types::Tag::builder;
        Some(self.0.iter().map(|(key, value)| tag().key(key).value(value).build()).collect())
    }

    pub(crate) fn map(&self) -> Option<HashMap<String, String>> {
        Some(self.0.iter().cloned().collect())
    }

    pub(crate) fn iam(&self) -> Option<Vec<aws_sdk_iam::types::Tag>> {
        let tag = aws_sdk_iam::types::Tag::builder;
        self.0.iter().map(|(key, value)| tag().key(key).value(value).build().ok()).collect()
    }
}

/// For DeleteTags, where a tag with no value matches any.
pub(crate) fn key_only(key: &str) -> ec2::Tag {
    ec2::Tag::builder().key(key).build()
}

/// The value of [`ELASTIC`].
pub(crate) fn of_life(life: Life) -> Option<&'static str> {
    match life {
        Life::Elastic => Some(ELASTIC_NODE),
        Life::Template => Some(TEMPLATE),
        _ => None,
    }
}
