//! Whether the Lustre file systems can be had, and mounted.

mod buckets;

use std::{
    collections::{BTreeSet, HashMap},
    time::SystemTime,
};

use aws_sdk_ec2::types::{IpPermission, Subnet};
use aws_sdk_fsx::types::{DataCompressionType, FileSystemType, LustreDeploymentType};
use cluster_core::{
    model::names::HostPath,
    spec::{self, LustreType},
};

use super::{LaunchSettings, Place, place::not_in_account};
use crate::{existing::Lustre, fetch, prelude::*};

const PORT: i32 = 988;
/// The bucket behind AWS's apt repository of clients, and where it is.
const REPOSITORY: (&str, &str) = ("fsx-lustre-client-repo", "us-east-1");

pub(crate) fn wanted_lustre(spec: &Spec) -> impl Iterator<Item = (&HostPath, &spec::Lustre)> {
    spec.storage.iter().filter_map(|(path, share)| Some((path, share.lustre()?)))
}

/// The type, and for a persistent one the throughput.
pub(crate) fn deployment(wanted: &spec::Lustre) -> (LustreDeploymentType, Option<i32>) {
    match wanted.kind.unwrap_or_default() {
        LustreType::Scratch => (LustreDeploymentType::Scratch2, None),
        _ => (
            LustreDeploymentType::Persistent2,
            Some(wanted.throughput.unwrap_or(spec::Lustre::THROUGHPUTS[0]).into()),
        ),
    }
}

pub(super) async fn check(
    api: &Api,
    spec: &Spec,
    aws: &AwsSpec,
    existing: &Existing,
    place: &Place,
    launch_settings: &HashMap<String, LaunchSettings>,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (path, wanted) in wanted_lustre(spec) {
        let finding = match (existing.lustre_for(path, wanted), &wanted.id) {
            (Some(found), Some(_)) => check_borrowed(api, aws, found, existing, place).await?,
            (Some(found), None) => check_own(found, wanted),
            (None, id) => id.as_ref().map(|id| not_in_account(api, id)),
        };
        let links = buckets::check(api, &wanted.s3, existing.lustre_for(path, wanted)).await?;
        let found = finding.into_iter().chain(links);
        findings.extend(found.map(|it| it.about(spec, &format!("storage.{path}"))));
    }
    // An image of the user's may have its own client, and one that has been prepared has shown that it can get one.
    let is_new =
        |pool: &str| existing.images.iter().all(|it| it.tag(crate::tags::GROUP) != Some(pool));
    let nodes = aws.samples();
    let pools = nodes
        .iter()
        .filter(|it| it.machine.ami.is_none() && is_new(it.pool()))
        .filter_map(|it| launch_settings.get(it.pool()));
    let architectures: BTreeSet<_> =
        pools.map(|it| it.architecture.replace("x86_64", "amd64")).collect();
    for architecture in architectures.iter().filter(|_| wanted_lustre(spec).next().is_some()) {
        findings.extend(check_clients(architecture).await);
    }
    Ok(findings)
}

/// The key of the list of clients. `architecture` is as Debian names it.
fn index(architecture: &str) -> String {
    format!("ubuntu/dists/noble/main/binary-{architecture}/Packages")
}

/// When AWS last published clients.
pub(super) async fn clients_date(architecture: &str) -> Option<SystemTime> {
    fetch::public_date(REPOSITORY.0, REPOSITORY.1, &index(architecture)).await
}

/// An image does not tell its kernel, so each node is checked again before a file system is made.
async fn check_clients(architecture: &str) -> Option<Finding> {
    match fetch::public_object(REPOSITORY.0, REPOSITORY.1, &index(architecture)).await {
        Ok(index) => {
            let is_client = |line: &str| {
                line.starts_with("Package: lustre-client-modules-") && line.ends_with("-aws")
            };
            (!String::from_utf8_lossy(&index).lines().any(is_client)).then(|| {
                Finding::error(
                    Code::NoLustreClient,
                    format!(
                        "AWS has no Lustre client for any kernel of Ubuntu 24.04 on {architecture}"
                    ),
                )
                .remedy("use an `ami` that has a client, or instance types of another architecture")
            })
        }
        Err(why) => {
            let message = "AWS's list of Lustre clients can't be read, so the nodes' kernels are checked only once they run";
            Some(Finding::warning(Code::NoLustreClient, message).log(&join(&why.log, "\n")))
        }
    }
}

fn check_own(found: &Lustre, wanted: &spec::Lustre) -> Option<Finding> {
    let (about, (kind, throughput)) = (&found.about, deployment(wanted));
    let (settings, gib) = (about.lustre_configuration()?, about.storage_capacity().unwrap_or(0));
    let key = match () {
        () if settings.deployment_type() != Some(&kind) => "type",
        () if wanted.size.is_some_and(|it| it.gib() > gib.unsigned_abs().into()) => "size",
        () if throughput > settings.per_unit_storage_throughput() => "throughput",
        () if wanted.compression
            != (settings.data_compression_type() == Some(&DataCompressionType::Lz4)) =>
        {
            "compression"
        }
        () => return None,
    };
    let remedy = if key == "type" {
        "a file system's type can't change; give the share another path"
    } else {
        "modify it in the FSx console first"
    };
    Some(
        Finding::error(
            Code::RefusedChange,
            format!("{} exists already with another `{key}`", found.describe()),
        )
        .remedy(remedy),
    )
}

async fn check_borrowed(
    api: &Api,
    aws: &AwsSpec,
    found: &Lustre,
    existing: &Existing,
    place: &Place,
) -> Result<Option<Finding>> {
    let (about, id) = (&found.about, found.about.id());
    let unsuitable = |what: String, remedy: &str| {
        Ok(Some(Finding::error(Code::Unsuitable, format!("{id} {what}")).remedy(remedy)))
    };
    let is_here = match place.borrowed.as_ref().and_then(Subnet::vpc_id) {
        Some(vpc) => about.vpc_id() == Some(vpc),
        None => existing.vpcs.iter().any(|it| Some(it.id()) == about.vpc_id()),
    };
    if about.file_system_type() != Some(&FileSystemType::Lustre) {
        return unsuitable(
            "is not a Lustre file system".into(),
            "mount OpenZFS and ONTAP with `nfs`",
        );
    } else if !is_here {
        return unsuitable(
            format!("is in {}, and the cluster is not", about.vpc_id().unwrap_or_default()),
            "set `aws.subnet` to a subnet in that VPC",
        );
    } else if about.file_system_type_version() == Some("2.10") {
        return unsuitable(
            "has Lustre 2.10, which the client for Ubuntu 24.04 can't mount".into(),
            "copy its data to a file system with Lustre 2.15",
        );
    } else if found.location().is_none() {
        return unsuitable(
            format!(
                "is {}",
                about.lifecycle().map_or("not ready", |it| it.as_str()).to_lowercase()
            ),
            "try again once it is available",
        );
    }
    // FSx does not tell its security groups, but its interfaces do.
    let ids: BTreeSet<_> =
        found.interfaces.iter().flat_map(|it| it.groups()).filter_map(|it| it.group_id()).collect();
    if ids.is_empty() {
        return Ok(None);
    }
    let groups = pages!(
        DescribeSecurityGroups,
        api.ec2.describe_security_groups().filters(filter("group-id", &ids)),
        security_groups
    )
    .await?;
    let has_port = |rule: &&IpPermission| {
        rule.ip_protocol() == Some("-1")
            || (rule.from_port()..=rule.to_port()).contains(&Some(PORT))
    };
    let rules: Vec<_> = groups.iter().flat_map(|it| it.ip_permissions()).filter(has_port).collect();
    let admitted: Vec<_> = rules
        .iter()
        .flat_map(|it| it.user_id_group_pairs())
        .filter_map(|it| it.group_id())
        .collect();
    let admits_all =
        rules.iter().any(|it| !it.ip_ranges().is_empty() || !it.prefix_list_ids().is_empty())
            || existing.groups.iter().any(|it| admitted.contains(&it.id()))
            || aws.samples().iter().all(|node| {
                node.machine.security_groups.iter().any(|it| admitted.contains(&it.as_str()))
            });
    if admits_all {
        return Ok(None);
    }
    let remedy = format!(
        "add {} to `aws.security_groups`",
        admitted.first().unwrap_or(&"a security group that the file system lets in")
    );
    unsuitable(
        format!(
            "lets only some security groups in on port {PORT}, and not every node is in one of those groups"
        ),
        &remedy,
    )
}
