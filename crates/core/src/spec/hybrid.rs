//! What a cluster across a lab and a cloud adds to the config.

use std::{net::Ipv4Addr, num::NonZeroU16, time::Duration};

use indexmap::IndexSet;
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{
    Backend, Backing, Group, GroupName, KeySource, LocalPath, MachineSpec, Share, Spec, keywords,
    read::{Node, Reader},
};
use crate::model::{
    finding::{Code, Finding},
    names::{PartitionName, SshKey, built_in},
};

/// The name of the instance that a lab's hosts dial.
pub const GATEWAY_NAME: &str = "gateway";

keywords!(
    Site { Lab = "lab", Cloud = "cloud" }
);

#[derive(Clone, Debug, PartialEq)]
pub struct GatewaySpec {
    /// It gets nothing that is set for all instances, such as an image with a GPU driver or rights in S3.
    pub machine: MachineSpec,
    pub port: NonZeroU16,
    /// The largest packet inside the tunnel, in bytes.
    pub mtu: u16,
}

/// The tunnel between the lab's hosts and the gateway.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub network: Ipv4Net,
    pub port: NonZeroU16,
    pub mtu: u16,
}

impl Link {
    /// The gateway's address inside the tunnel. It is in no subnet, so only the tunnel leads there.
    pub fn gateway_address(self) -> Ipv4Addr {
        let [first, second, ..] = self.network.addr().octets();
        Ipv4Addr::new(first, second, 33, 1)
    }
}

impl Share {
    /// Whether a hybrid cluster's cloud nodes mount it.
    pub fn reaches_cloud(&self) -> bool {
        self.sites.is_empty() || self.sites.contains(&Site::Cloud)
    }
}

impl Spec {
    pub fn is_hybrid(&self) -> bool {
        self.backend() == Backend::Hybrid
    }

    /// Whether this is the gateway's copy of the config, as the gateway's own `cluster` reads it.
    pub fn is_on_gateway(&self) -> bool {
        self.time_for_hooks_on_gateway.is_some()
    }

    pub fn link(&self) -> Option<Link> {
        let aws = self.aws.as_ref()?;
        let GatewaySpec { port, mtu, .. } = *aws.gateway()?;
        Some(Link { network: aws.network, port, mtu })
    }

    /// The partitions of a hybrid cluster's cloud nodes. No lab host is in them.
    pub fn cloud_partitions(&self) -> IndexSet<&PartitionName> {
        let groups = self.aws.iter().filter(|_| self.is_hybrid()).flat_map(|it| it.groups.values());
        groups.flat_map(|group| &group.partitions).collect()
    }

    /// Whether the nodes of `group` run the default image, and so Ubuntu 24.04's Slurm.
    pub fn has_usual_image(&self, group: &GroupName) -> bool {
        let mut groups = self.aws.iter().filter_map(|aws| aws.groups.get(group));
        groups.any(|it| it.machine.ami.is_none())
    }

    /// The longest that any elastic node goes on without its controller.
    pub fn longest_orphan_timeout(&self) -> Duration {
        let groups = self.aws.iter().flat_map(|aws| aws.groups.values());
        groups
            .filter_map(|it| Some(it.elastic.as_ref()?.orphan_timeout.0))
            .max()
            .unwrap_or_default()
    }

    /// Whether going from this config to `other` needs nothing of the cloud.
    pub fn has_same_cloud(&self, other: &Self) -> bool {
        let comparable = |spec: &Self| {
            let mut aws = spec.aws.clone();
            // Each admin has the files in a place of their own.
            if let Some(aws) = &mut aws {
                aws.identity_file = None;
                for key in &mut aws.admin_keys {
                    if let KeySource::File(LocalPath(path)) = key {
                        *path = path.file_name().unwrap_or_default().into();
                    }
                }
            }
            json!((aws, spec.budget))
        };
        comparable(self) == comparable(other)
    }

    /// A config with the cloud's part alone. It names none of the lab's people, hosts or files.
    pub fn cloud_config(&self) -> Value {
        let limits = self.cloud_partitions().into_iter().filter_map(|name| {
            Some((name.to_string(), json!({ "max_time": self.partitions.get(name)?.max_time })))
        });
        let mut config = json!({
            "name": self.name,
            "backend": Backend::Hybrid,
            "ssh": { "hosts": [{ "host": "lab", "roles": ["controller", "compute"] }] },
            "aws": self.aws,
            "partitions": Value::Object(limits.collect()),
        });
        config["aws"]["admin_keys"] = json!([]);
        if let Some(budget) = self.budget {
            config["budget"] = json!(budget);
        }
        config
    }

    /// This [`Self::cloud_config`] as the gateway must see it. The nodes that it launches let `admins` in.
    pub fn for_gateway(mut self, time_for_hooks: Duration, admins: &[SshKey]) -> Self {
        if let Some(aws) = &mut self.aws {
            aws.admin_keys = admins.iter().cloned().map(KeySource::Key).collect();
        }
        self.time_for_hooks_on_gateway = Some(time_for_hooks);
        self
    }
}

/// For x86-64, like most labs, so that one build of `cluster` serves both.
const USUAL_TYPE: &str = "t3.small";
const USUAL_PORT: NonZeroU16 = NonZeroU16::new(51820).unwrap();
/// It fits through nearly any path.
const USUAL_MTU: u16 = 1280;
/// An internet gateway carries 1500 bytes, of which WireGuard takes 60.
const MTUS: std::ops::RangeInclusive<u16> = 576..=1440;

pub(super) fn gateway(reader: &mut Reader, node: Option<&Node>) -> GatewaySpec {
    reader.section(node, |reader, keys| {
        let types = Some(reader.list(keys.get("instance_type"))).filter(|it| !it.is_empty());
        let mtu = reader.parse_with(keys.get("mtu"), |text| {
            let mtu = text.parse().ok().filter(|it| MTUS.contains(it));
            mtu.ok_or_else(|| {
                format!("`{text}` is not a number from {} to {}", MTUS.start(), MTUS.end())
            })
        });
        GatewaySpec {
            machine: MachineSpec {
                instance_type: types.unwrap_or_else(|| vec![built_in(USUAL_TYPE)]),
                ami: reader.parse(keys.get("ami")),
                hyperthreading: true,
                ..MachineSpec::default()
            },
            port: reader.parse_as(keys.get("port"), "a port").unwrap_or(USUAL_PORT),
            mtu: mtu.unwrap_or(USUAL_MTU),
        }
    })
}

pub(super) fn unfit_group(name: &GroupName, group: &Group) -> Option<Finding> {
    let (code, message, remedy) = if name.as_str() == GATEWAY_NAME {
        (
            Code::InvalidValue,
            "`gateway` is the name of the instance that the lab connects to",
            "give the group another name",
        )
    } else if group.count > 0 {
        (
            Code::NotSupportedYet,
            "a hybrid cluster's cloud nodes can't be always on",
            "write `max` in place of `count` or `min`",
        )
    } else if group.machine.public_ip == Some(false) {
        (
            Code::NotSupportedYet,
            "a hybrid cluster's cloud nodes need a public address to fetch packages",
            "leave `public_ip` out",
        )
    } else {
        return None;
    };
    Some(Finding::error(code, message).remedy(remedy))
}

pub(super) fn unfit_share(share: &Share) -> Option<Finding> {
    let is_cloud_only = !share.sites.is_empty() && !share.sites.contains(&Site::Lab);
    let (message, remedy) = match &share.backing {
        Some(Backing::Nfs(_)) if share.reaches_cloud() => (
            "cloud nodes reach only the cluster's own hosts, and not this NFS server",
            "add `sites: [lab]`",
        ),
        None | Some(Backing::Disk(_) | Backing::Nfs(_)) if !is_cloud_only => return None,
        _ => (
            "a hybrid cluster has only the shares that its lab has too",
            "share a directory of the lab; for large data, give the group `scratch` and `buckets`",
        ),
    };
    Some(Finding::error(Code::NotSupportedYet, message).remedy(remedy))
}

/// What would let a job span the link, or go to the cloud unasked.
pub(super) fn conflicts(spec: &Spec) -> Vec<Finding> {
    let mut findings = Vec::new();
    for name in spec.cloud_partitions() {
        if let Some(host) = spec.ssh.hosts.iter().find(|host| host.partitions.contains(name)) {
            let message = format!(
                "the partition `{name}` has both {} and cloud nodes, so one job could be split between the lab and the cloud",
                host.label()
            );
            let remedy = "give the cloud's group a partition of its own; `sbatch -p lab,cloud` lets a job take either";
            findings.push(
                Finding::error(Code::InvalidValue, message)
                    .about(spec, "aws.groups")
                    .remedy(remedy),
            );
        }
        let is_marked = |it: &crate::spec::Partition| it.default;
        let takes_the_default = name.as_str() == "main" && !spec.partitions.values().any(is_marked);
        if spec.partitions.get(name).is_some_and(is_marked) || takes_the_default {
            let message = format!("`{name}` is in the cloud, so it can't be the default partition");
            let remedy =
                "make a partition of the lab the default; jobs ask for the cloud with `-p`";
            findings.push(
                Finding::error(Code::InvalidValue, message)
                    .about(spec, "partitions")
                    .remedy(remedy),
            );
        }
    }
    if !spec.is_elastic() {
        let finding = Finding::error(Code::MissingKey, "no group of the cloud has a `max`");
        findings.push(finding.about(spec, "aws.groups"));
    }
    findings
}
