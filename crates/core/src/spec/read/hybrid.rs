//! Reads `aws.gateway`, and checks what the two sections of a hybrid cluster must agree on.

use std::num::NonZeroU16;

use super::{reader::Reader, yaml::Node};
use crate::{
    model::{
        finding::{Code, Finding},
        names::fixed,
    },
    spec::{Backing, GATEWAY_NAME, GatewaySpec, Group, GroupName, MachineSpec, Share, Site, Spec},
};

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
                instance_type: types.unwrap_or_else(|| vec![fixed(USUAL_TYPE)]),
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
