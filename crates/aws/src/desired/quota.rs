//! Whether the account's vCPU quotas have room for the cluster alone.

use std::collections::{BTreeMap, HashMap};

use aws_sdk_ec2::types::InstanceTypeInfo;
use cluster_core::{
    finding::{Code, Finding},
    spec::{AwsNode, AwsSpec, Spec},
};

use super::{LaunchSettings, TYPE_KEY, machines::about};
use crate::{
    api::{Api, call},
    existing::Existing,
};

/// The letters that a family's name begins with, and the quota's code and name.
const QUOTAS: [(&[&str], &str, &str); 3] = [
    (&["a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"], "L-1216C47A", "Standard"),
    (&["g", "gr", "vt"], "L-DB2E81BA", "G and VT"),
    (&["p"], "L-417A185B", "P"),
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

/// A quota that can't be read is no finding: the launch will tell.
pub(super) async fn check(
    api: &Api,
    spec: &Spec,
    aws: &AwsSpec,
    existing: &Existing,
    launch_settings: &HashMap<String, LaunchSettings>,
) -> Vec<Finding> {
    let mut needs = BTreeMap::<usize, (i32, Option<AwsNode>)>::new();
    for node in aws.nodes() {
        let Some((class, cpus)) = need(&node, existing, launch_settings) else { continue };
        let (total, newcomer) = needs.entry(class).or_default();
        *total += cpus;
        if launch_settings.contains_key(node.pool()) {
            *newcomer = Some(node);
        }
    }
    let mut findings = Vec::new();
    for (class, (total, newcomer)) in needs {
        let (Some(node), (_, code, name)) = (newcomer, QUOTAS[class]) else { continue };
        let reply = call!(
            GetServiceQuota,
            api.quotas.get_service_quota().service_code("ec2").quota_code(code)
        )
        .await;
        let quota = reply.ok().and_then(|reply| reply.quota?.value);
        findings.extend(quota.filter(|quota| *quota < f64::from(total)).map(|quota| {
            let message = format!("the cluster needs {total} vCPUs of On-Demand {name} instances, and the account may have {quota}");
            let remedy = format!(
                "ask for more: `aws service-quotas request-service-quota-increase --region {} --service-code ec2 --quota-code {code} --desired-value {total}`",
                api.region
            );
            about(Finding::error(Code::VcpuQuota, message).remedy(remedy), spec, &node, TYPE_KEY)
        }));
    }
    findings
}
