//! What each pool's instances are launched as.

use std::collections::{BTreeMap, HashMap};

use aws_sdk_ec2::types::{EbsNvmeSupport, Image, Instance, InstanceTypeInfo};
use cluster_core::spec::ImageId;

use super::{
    Place, Places,
    images::{self, ImageChoice},
    storage::volumes,
};
use crate::{
    error::Error,
    prelude::*,
    resources::{efa_cards, token},
};

/// What a root disk gets beyond its image, unless the config says.
const SPARE_GIB: u64 = 32;
pub(crate) const TYPE_KEY: &str = "instance_type";
const GRID_FAMILIES: [&str; 2] = ["g6f.", "gr6f."];
const RESERVATION_KEY: &str = "capacity_reservation";
const NONE: &str = "none";
const REMAKE: &str = "`cluster down` keeps the data, and `cluster up` then makes a new controller";

/// How to launch the instances of one pool. For a controller that exists, it has only the types.
#[derive(Default)]
pub(crate) struct LaunchSettings {
    pub(crate) image: String,
    pub(crate) root_device: String,
    pub(crate) root_gib: u64,
    /// In the config's order.
    pub(crate) types: Vec<InstanceTypeInfo>,
    pub(crate) architecture: String,
}

/// The settings that only a new instance can change. The newest image is not among them.
pub(crate) fn shape(node: &AwsNode, place: &Place) -> String {
    let machine = node.machine;
    let group = node.group.map(|(_, group)| group);
    format!(
        "ami={} root_volume={} hyperthreading={} public_ip={} efa={} placement_group={} {RESERVATION_KEY}={}",
        machine.ami.as_ref().map_or("auto", ImageId::as_str),
        machine.root_volume.map_or_else(|| "auto".into(), |size| size.gib().to_string()),
        machine.hyperthreading,
        place.gives_public_address(node),
        group.is_some_and(|group| group.efa),
        group.is_some_and(|group| group.placement_group),
        // An ARN would not fit in a tag.
        node.reservation().map_or_else(|| NONE.into(), |it| token(&[it.as_str()])[..12].to_owned()),
    )
}

/// The key for whose sake `instance` would have to be replaced.
pub(crate) fn difference(instance: &Instance, node: &AwsNode, places: &Places) -> Option<String> {
    if instance.tag(tags::ELASTIC) != tags::of_life(node.life) {
        return Some("min".into());
    }
    let Some(place) = places.of(node, instance).or(node.group.is_none().then_some(&places.main))
    else {
        return Some(places.key().into());
    };
    if node.reservation().is_some()
        && !instance.tag(tags::SHAPE).is_some_and(|it| it.contains(RESERVATION_KEY))
    {
        return Some(RESERVATION_KEY.into());
    }
    let wanted = shape(node, place);
    // A setting that the tag does not have is newer than the instance, and no reason to end it.
    let mut had = instance
        .tag(tags::SHAPE)
        .unwrap_or_default()
        .split(' ')
        .filter_map(|word| word.split_once('='));
    let differs = |(key, old): &(&str, &str)| {
        wanted
            .split(' ')
            .filter_map(|word| word.split_once('='))
            .any(|(k, new)| k == *key && new != *old)
    };
    let kind = instance.instance_type().map(|kind| kind.as_str());
    let is_listed = node.machine.instance_type.iter().any(|wanted| Some(wanted.as_str()) == kind);
    had.find(differs).map(|(key, _)| key).or((!is_listed).then_some(TYPE_KEY)).map(str::to_owned)
}

/// Where `key` stands for this node: in its own section, or else in `aws`.
pub(super) fn about(finding: Finding, spec: &Spec, node: &AwsNode, key: &str) -> Finding {
    let section = node
        .group
        .map_or_else(|| format!("aws.{}", node.name), |(name, _)| format!("aws.groups.{name}"));
    let keys = [format!("{section}.{key}"), format!("aws.{key}")];
    let is_given = |key: &&String| {
        spec.place(key) != key.rsplit_once('.').and_then(|(above, _)| spec.place(above))
    };
    finding.on(node.pool()).about(spec, keys.iter().find(is_given).unwrap_or(&section))
}

pub(super) async fn launch_settings(
    api: &Api,
    spec: &Spec,
    aws: &AwsSpec,
    existing: &Existing,
    places: &Places,
    findings: &mut Vec<Finding>,
) -> Result<HashMap<String, LaunchSettings>> {
    let servers: Vec<_> = volumes(spec).into_iter().map(|wanted| wanted.server).collect();
    let mut pools = BTreeMap::new();
    for node in aws.samples() {
        // An elastic group may launch at any time.
        let instance = existing.instance(&node.name).filter(|_| node.life == Life::Always);
        let change = instance.map(|instance| difference(instance, &node, places));
        match (change, node.group) {
            (Some(None), _) => {}
            // One thread a core is fixed as a count of cores, which another type may not have.
            (Some(Some(key)), None) if key != TYPE_KEY || !node.machine.hyperthreading => {
                let finding = Finding::error(
                    Code::RefusedChange,
                    format!("the controller's `{key}` can't change while its instance exists"),
                );
                findings.push(about(finding.remedy(REMAKE), spec, &node, &key));
            }
            _ => {
                pools.entry(node.pool().to_owned()).or_insert((node.clone(), false)).1 |=
                    servers.contains(&node.name)
            }
        }
    }
    let mut images = HashMap::new();
    let mut launch_settings = HashMap::new();
    for (pool, (node, has_disks)) in pools {
        let mut found = Vec::new();
        let types = types(api, &node).await?;
        found.extend(types.iter().flat_map(|info| unfit(info, &node, has_disks)));
        if places.choices(&node).iter().any(|it| it.gives_public_address(&node)) {
            found.extend(types.iter().filter_map(|info| unused_cards(info, &node)));
        }
        let architecture = architecture(&types);
        if architecture.is_none() {
            let message = format!(
                "no single image runs on all of {}",
                join(&node.machine.instance_type, ", ")
            );
            let finding = Finding::error(Code::WrongArchitecture, message);
            found.push((TYPE_KEY, finding.remedy("list only x86-64 types, or only arm64 ones")));
        }
        // The choice of a zone has named the types that do not exist.
        if let Some(architecture) = architecture.filter(|_| !types.is_empty()) {
            match existing.instance(&node.name).filter(|_| node.group.is_none()) {
                Some(controller)
                    if controller.architecture().map(|it| it.as_str()) != Some(architecture) =>
                {
                    let finding = Finding::error(
                        Code::WrongArchitecture,
                        "the controller's disk is for another architecture than this instance type",
                    );
                    found.push((TYPE_KEY, finding.remedy(REMAKE)));
                }
                Some(_) => launch_settings.extend([(
                    pool,
                    LaunchSettings {
                        types,
                        architecture: architecture.into(),
                        ..LaunchSettings::default()
                    },
                )]),
                None => {
                    let pool_settings = pool_settings(
                        api,
                        spec,
                        &node,
                        types,
                        architecture,
                        &mut images,
                        &mut found,
                    )
                    .await?;
                    launch_settings
                        .extend(pool_settings.map(|pool_settings| (pool, pool_settings)));
                }
            }
        }
        findings.extend(found.into_iter().map(|(key, finding)| about(finding, spec, &node, key)));
    }
    Ok(launch_settings)
}

/// Those that exist, in the config's order.
async fn types(api: &Api, node: &AwsNode<'_>) -> Result<Vec<InstanceTypeInfo>> {
    let wanted = &node.machine.instance_type;
    let request = api.ec2.describe_instance_types().filters(filter("instance-type", wanted));
    let mut types = pages!(DescribeInstanceTypes, request, instance_types).await?;
    types.sort_by_key(|info| {
        wanted.iter().position(|kind| kind.as_str() == join(info.instance_type(), ""))
    });
    Ok(types)
}

pub(super) fn has_gpu(types: &[InstanceTypeInfo]) -> bool {
    let mut gpus = types.iter().filter_map(InstanceTypeInfo::gpu_info).flat_map(|info| info.gpus());
    gpus.any(|gpu| gpu.manufacturer() == Some("NVIDIA"))
}

fn architecture(types: &[InstanceTypeInfo]) -> Option<&'static str> {
    let all_run = |architecture: &&str| {
        let mut cpus = types.iter().filter_map(InstanceTypeInfo::processor_info);
        cpus.all(|cpu| cpu.supported_architectures().iter().any(|it| it.as_str() == *architecture))
    };
    ["arm64", "x86_64"].into_iter().find(all_run)
}

/// Each with the key that it is about.
fn unfit(info: &InstanceTypeInfo, node: &AwsNode, has_disks: bool) -> Vec<(&'static str, Finding)> {
    let name = join(info.instance_type(), "");
    let has_efa = info.network_info().and_then(|network| network.efa_supported()) == Some(true);
    let mut found = Vec::from_iter(match (node.group.map(|(_, group)| group.efa), has_efa) {
        (Some(true), false) => {
            let finding = Finding::error(Code::EfaUnsupported, format!("{name} has no EFA"));
            Some(("efa", finding.remedy("remove `efa`, or choose a larger type")))
        }
        (Some(false), true) => {
            let finding =
                Finding::warning(Code::EfaUnused, format!("{name} supports EFA, and `efa` is off"));
            Some((
                TYPE_KEY,
                finding.remedy("for jobs that span nodes, set `efa: true`; it costs nothing"),
            ))
        }
        _ => None,
    });
    let keeps_threads = info.v_cpu_info().is_some_and(|cpus| {
        cpus.default_threads_per_core() > Some(1) && !cpus.valid_threads_per_core().contains(&1)
    });
    if keeps_threads && !node.machine.hyperthreading {
        let message = format!("AWS does not list one thread per core as a choice for {name}");
        let finding = Finding::warning(Code::Unsuitable, message);
        found.push((
            "hyperthreading",
            finding.remedy("if AWS refuses the launch, remove `hyperthreading: false`"),
        ));
    }
    if has_disks
        && info.ebs_info().and_then(|ebs| ebs.nvme_support()) == Some(&EbsNvmeSupport::Unsupported)
    {
        let finding = Finding::error(
            Code::Unsuitable,
            format!("{name} shows no disk serial numbers, so its volumes can't be told apart"),
        );
        found.push((
            TYPE_KEY,
            finding.remedy("choose a newer type, such as t3.medium or m7i.large"),
        ));
    }
    if node.machine.ami.is_none() && GRID_FAMILIES.iter().any(|it| name.starts_with(it)) {
        let message = format!(
            "{name} has only a part of a GPU, which needs NVIDIA's GRID driver; the default image does not have that driver"
        );
        found.push((
            TYPE_KEY,
            Finding::error(Code::Unsuitable, message)
                .remedy("use g6.xlarge, or name an `ami` that has the GRID driver"),
        ));
    }
    let has_own_disks = info
        .instance_storage_info()
        .is_some_and(|it| it.nvme_support().is_some_and(|it| it.as_str() != "unsupported"));
    if node.group.is_some_and(|(_, group)| group.scratch.is_some()) && !has_own_disks {
        let finding =
            Finding::error(Code::Unsuitable, format!("{name} has no NVMe instance storage"));
        found.push((
            "scratch",
            finding.remedy(
                "remove `scratch`, or choose a type that has such storage, such as m6id.large or g6.xlarge",
            ),
        ));
    }
    found
}

/// For a node with a public address, which EC2 gives only to an instance with one interface.
fn unused_cards(info: &InstanceTypeInfo, node: &AwsNode) -> Option<(&'static str, Finding)> {
    let (name, cards) = (join(info.instance_type(), ""), efa_cards(info, node));
    let (count, usable) = (cards.len(), if cards.contains(&0) { "only one" } else { "none" });
    (count > 1).then(|| {
        let message = format!(
            "{name} has {count} network cards for EFA, but a node with a public address can use {usable}"
        );
        let finding = Finding::warning(Code::EfaUnused, message);
        ("efa", finding.remedy("for the full bandwidth, set `public_ip: false` on the group"))
    })
}

/// EC2 launches spot instances with a role of its own, which a customer's key does not know. It is said until a launch has worked.
pub(super) async fn check_spot_key(
    api: &Api,
    aws: &AwsSpec,
    existing: &Existing,
) -> Option<Finding> {
    let is_untried = |node: &AwsNode| {
        node.is_spot() && existing.images.iter().all(|it| it.tag(tags::GROUP) != Some(node.pool()))
    };
    let group = aws.samples().into_iter().find(is_untried)?;
    let key =
        call!(GetEbsDefaultKmsKeyId, api.ec2.get_ebs_default_kms_key_id()).await.ok()?.kms_key_id?;
    let ["arn", partition, _, _, account, _] = Vec::from_iter(key.split(':'))[..] else {
        return None;
    };
    let remedy = format!(
        "unless the key is AWS's own or already has that grant, run `aws kms create-grant --region {} --key-id {key} \
         --grantee-principal \
         arn:{partition}:iam::{account}:role/aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot --operations \
         Decrypt Encrypt GenerateDataKey GenerateDataKeyWithoutPlaintext CreateGrant DescribeKey ReEncryptFrom \
         ReEncryptTo`",
        api.region
    );
    let message = "the account encrypts volumes with a chosen key, and a spot instance ends at once unless EC2's spot role has a grant for that key";
    (!key.ends_with("alias/aws/ebs"))
        .then(|| Finding::warning(Code::SpotKey, message).remedy(remedy).on(group.pool()))
}

async fn pool_settings(
    api: &Api,
    spec: &Spec,
    node: &AwsNode<'_>,
    types: Vec<InstanceTypeInfo>,
    architecture: &str,
    known: &mut HashMap<ImageChoice, Image>,
    found: &mut Vec<(&'static str, Finding)>,
) -> Result<Option<LaunchSettings>> {
    let machine = node.machine;
    let has_gpu = has_gpu(&types);
    let has_lustre = super::wanted_lustre(spec).next().is_some();
    let newest = ImageChoice::Newest { is_arm: architecture == "arm64", has_gpu, has_lustre };
    let choice = machine.ami.clone().map_or(newest, ImageChoice::Id);
    let image = match known.get(&choice) {
        Some(image) => image.clone(),
        None => match images::find(api, &choice).await {
            Err(Error::Other(finding)) => {
                found.push(("ami", finding));
                return Ok(None);
            }
            other => other?,
        },
    };
    known.insert(choice, image.clone());

    let id = image.image_id().unwrap_or_default();
    found.extend(images::unsupported(&image).map(|finding| ("ami", finding)));
    if image.architecture().map(|kind| kind.as_str()) != Some(architecture) {
        let message = format!("{id} is for another architecture than {}", machine.instance_type[0]);
        let finding = Finding::error(Code::WrongArchitecture, message);
        found.push(("ami", finding.remedy("set `ami` for each group, or leave it out")));
    }
    let root = image
        .block_device_mappings()
        .iter()
        .find(|disk| disk.device_name() == image.root_device_name());
    let least =
        u64::from(root.and_then(|disk| disk.ebs()?.volume_size()).unwrap_or(8).unsigned_abs());
    let root_gib = machine.root_volume.map_or(least + SPARE_GIB, |size| size.gib());
    if root_gib < least {
        let finding = Finding::error(
            Code::RootTooSmall,
            format!("{id} needs a `root_volume` of at least {least}GiB"),
        );
        found.push(("root_volume", finding.remedy("raise `root_volume`, or leave it out")));
    }
    let root_device = image.root_device_name().unwrap_or_default().to_owned();
    Ok(Some(LaunchSettings {
        image: id.to_owned(),
        root_device,
        root_gib,
        types,
        architecture: architecture.into(),
    }))
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::VCpuInfo;

    use super::*;
    use crate::tests::spec;

    #[test]
    fn a_type_that_keeps_its_threads_is_named() {
        let spec = spec("count: 1, hyperthreading: false", "");
        let node = spec.aws.as_ref().unwrap().nodes().pop().unwrap();
        let codes = |default, valid: &[i32]| {
            let cpus = VCpuInfo::builder().default_threads_per_core(default);
            let cpus = cpus.set_valid_threads_per_core(Some(valid.into())).build();
            let info = InstanceTypeInfo::builder().v_cpu_info(cpus).build();
            Vec::from_iter(unfit(&info, &node, false).into_iter().map(|(_, finding)| finding.code))
        };
        assert_eq!(codes(2, &[]), [Code::Unsuitable]);
        assert_eq!(codes(2, &[1, 2]), []);
        assert_eq!(codes(1, &[]), []);
    }
}
