//! Whether the account's vCPU quotas have room for the cluster alone.

use std::collections::{BTreeMap, HashMap};

use aws_sdk_ec2::types::InstanceTypeInfo;
use cluster_core::model::finding::Level;

use super::{LaunchSettings, TYPE_KEY, machines::about};
use crate::prelude::*;

/// The letters that a family's name begins with, the codes of its on-demand and any spot quota, and their name.
const QUOTAS: [(&[&str], &[&str], &str); 10] = [
    (
        &["a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"],
        &["L-1216C47A", "L-34B43A08"],
        "Standard",
    ),
    (&["g", "gr", "vt"], &["L-DB2E81BA", "L-3819A6DF"], "G and VT"),
    (&["p"], &["L-417A185B", "L-7212CCBC"], "P"),
    (&["f"], &["L-74FC7D96", "L-88CF9481"], "F"),
    (&["inf"], &["L-1945791B", "L-B5D1601B"], "Inf"),
    (&["x"], &["L-7295265B", "L-E3A00192"], "X"),
    (&["trn"], &["L-2C3B7624", "L-6B0D517C"], "Trn"),
    (&["dl"], &["L-6E869C2A", "L-85EED4F7"], "DL"),
    (&["hpc"], &["L-F7808C92"], "HPC"),
    (&["u"], &["L-43DA4232"], "High Memory"),
];

fn class(kind: &str) -> Option<usize> {
    let family = kind.split(|c: char| !c.is_ascii_alphabetic()).next()?;
    QUOTAS.iter().position(|(families, ..)| families.contains(&family))
}

/// The quota that a node counts against for certain, and the least that it takes of it.
fn need(
    node: &AwsNode,
    existing: &Existing,
    launch_settings: &HashMap<String, LaunchSettings>,
) -> Option<(usize, i32)> {
    let Some(LaunchSettings { types, .. }) = launch_settings.get(node.pool()) else {
        let instance = existing.instance(&node.name)?;
        let cpus = instance.cpu_options()?;
        return Some((
            class(instance.instance_type()?.as_str())?,
            cpus.core_count()? * cpus.threads_per_core()?,
        ));
    };
    let need = |info: &InstanceTypeInfo| {
        Some((class(info.instance_type()?.as_str())?, info.v_cpu_info()?.default_v_cpus()?))
    };
    let needs: Vec<_> = types.iter().map(need).collect::<Option<_>>()?;
    needs.iter().min().copied().filter(|least| needs.iter().all(|it| it.0 == least.0))
}

#[derive(Default)]
struct Demand<'a> {
    /// By the nodes that are always on.
    always: i32,
    /// By the largest of the elastic nodes, and by all of them.
    one_more: i32,
    elastic: i32,
    /// One that is yet to be launched.
    newcomer: Option<AwsNode<'a>>,
}

/// A quota that can't be read is no finding: the launch will tell.
pub(super) async fn check(
    api: &Api,
    spec: &Spec,
    aws: &AwsSpec,
    existing: &Existing,
    launch_settings: &HashMap<String, LaunchSettings>,
) -> Vec<Finding> {
    let mut demands = BTreeMap::<(usize, bool), Demand>::new();
    // A reservation has taken its share already, and a Capacity Block takes none.
    for node in aws
        .nodes_that_live(&[Life::Always, Life::Elastic])
        .into_iter()
        .filter(|it| it.reservation().is_none())
    {
        let Some((class, cpus)) = need(&node, existing, launch_settings) else { continue };
        let demand = demands.entry((class, node.is_spot())).or_default();
        match node.life {
            Life::Always => demand.always += cpus,
            _ => {
                (demand.one_more, demand.elastic) =
                    (demand.one_more.max(cpus), demand.elastic + cpus)
            }
        }
        if launch_settings.contains_key(node.pool()) {
            demand.newcomer = Some(node);
        }
    }
    let mut findings = Vec::new();
    for ((class, is_spot), Demand { always, one_more, elastic, newcomer }) in demands {
        let (_, codes, name) = QUOTAS[class];
        let (Some(node), Some(&code)) = (newcomer, codes.get(usize::from(is_spot))) else {
            continue;
        };
        let (market, most) = (if is_spot { "Spot" } else { "On-Demand" }, always + elastic);
        let reply = call!(
            GetServiceQuota,
            api.quotas.get_service_quota().service_code("ec2").quota_code(code)
        )
        .await;
        let Some(quota) =
            reply.ok().and_then(|reply| reply.quota?.value).filter(|it| *it < most.into())
        else {
            continue;
        };
        // A group that has launched before is no reason to stop a cluster's other changes.
        let has_run = existing.images.iter().any(|it| it.tag(tags::GROUP) == Some(node.pool()));
        let least = always + if has_run { 0 } else { one_more };
        let (level, total, when) = if quota < least.into() {
            (Level::Error, least, "")
        } else {
            (Level::Warning, most, " with all elastic nodes on")
        };
        let message = format!(
            "the cluster needs {total} vCPUs of {market} {name} instances{when}, and the account may have {quota}"
        );
        let remedy = format!(
            "ask for more: `aws service-quotas request-service-quota-increase --region {} --service-code ec2 --quota-code {code} --desired-value {most}`",
            api.region
        );
        findings.push(about(
            Finding::new(level, Code::VcpuQuota, message).remedy(remedy),
            spec,
            &node,
            TYPE_KEY,
        ));
    }
    findings
}
