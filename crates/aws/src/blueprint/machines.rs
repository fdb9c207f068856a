//! Instance types and images.

use std::collections::{BTreeMap, HashMap};

use aws_sdk_ec2::types::{ArchitectureType, EbsNvmeSupport, Image, Instance, InstanceTypeInfo};
use cluster_core::{
    finding::{Code, Finding},
    names::join,
    spec::{AwsNode, AwsSpec, ImageId, Spec},
};

use super::{Place, place::not_in_account, storage::volumes};
use crate::{
    api::{Api, filter, pages, partition},
    error::{Error, Result},
    holdings::Holdings,
    tags::{self, Tagged},
};

/// What a root disk gets beyond its image, unless the config says.
const SPARE_GIB: u64 = 32;

/// How to launch the instances of one pool.
pub(crate) struct Recipe {
    pub(crate) image: String,
    pub(crate) root_device: String,
    pub(crate) root_gib: u64,
    /// In the config's order.
    pub(crate) types: Vec<InstanceTypeInfo>,
}

/// The settings that only a new instance can change. The newest image is not among them.
pub(crate) fn shape(node: &AwsNode, place: &Place) -> String {
    let machine = node.machine;
    let group = node.group.map(|(_, group)| group);
    format!(
        "ami={} root_volume={} hyperthreading={} public_ip={} efa={} placement_group={}",
        machine.ami.as_ref().map_or("auto", ImageId::as_str),
        machine.root_volume.map_or_else(|| "auto".into(), |size| size.gib().to_string()),
        machine.hyperthreading,
        place.gives_public_address(node),
        group.is_some_and(|group| group.efa),
        group.is_some_and(|group| group.placement_group),
    )
}

/// The key for whose sake `instance` would have to be replaced.
pub(crate) fn difference(instance: &Instance, node: &AwsNode, place: &Place) -> Option<String> {
    let kind = instance.instance_type().map(|kind| kind.as_str());
    if !node.machine.instance_type.iter().any(|wanted| Some(wanted.as_str()) == kind) {
        return Some("instance_type".into());
    }
    let wanted = shape(node, place);
    // A setting that the tag does not have is newer than the instance, and no reason to end it.
    let mut had = instance.tag(tags::SHAPE)?.split(' ').filter_map(|word| word.split_once('='));
    let differs = |(key, old): &(&str, &str)| {
        wanted
            .split(' ')
            .filter_map(|word| word.split_once('='))
            .any(|(k, new)| k == *key && new != *old)
    };
    had.find(differs).map(|(key, _)| key.to_owned())
}

pub(super) async fn recipes(
    api: &Api,
    spec: &Spec,
    aws: &AwsSpec,
    held: &Holdings,
    place: &Place,
    findings: &mut Vec<Finding>,
) -> Result<HashMap<String, Recipe>> {
    let servers: Vec<_> = volumes(spec).into_iter().map(|wanted| wanted.server).collect();
    let mut pools = BTreeMap::new();
    for node in aws.nodes() {
        let change = held.instance(&node.name).map(|instance| difference(instance, &node, place));
        match (change, node.group) {
            (Some(None), _) => {}
            (Some(Some(key)), None) => findings.push(
                Finding::error(
                    Code::RefusedChange,
                    format!("the controller's `{key}` can't change while it exists"),
                )
                .remedy(
                    "`cluster down` keeps the data, and `cluster up` then makes a new controller",
                ),
            ),
            _ => {
                pools.entry(node.pool().to_owned()).or_insert((node.clone(), false)).1 |=
                    servers.contains(&node.name)
            }
        }
    }
    let mut images = HashMap::new();
    let mut recipes = HashMap::new();
    for (pool, (node, has_disks)) in pools {
        match recipe(api, &node, has_disks, &mut images).await {
            Ok(recipe) => recipes.extend([(pool, recipe)]),
            Err(Error::Other(finding)) => findings.push(finding.on(pool)),
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(recipes)
}

/// Which image a pool needs.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Wish {
    Id(ImageId),
    Newest { is_arm: bool, has_gpu: bool },
}

async fn recipe(
    api: &Api,
    node: &AwsNode<'_>,
    has_disks: bool,
    images: &mut HashMap<Wish, Image>,
) -> Result<Recipe> {
    let machine = node.machine;
    let unsuitable = |message: String, remedy: &str| {
        Error::from(Finding::error(Code::Unsuitable, message).remedy(remedy))
    };
    let names = machine.instance_type.iter().map(|kind| kind.as_str().into());
    let request = api.ec2.describe_instance_types().set_instance_types(Some(names.collect()));
    let mut types = pages!(DescribeInstanceTypes, request, instance_types).await?;
    let name =
        |info: &InstanceTypeInfo| info.instance_type().map(ToString::to_string).unwrap_or_default();
    types.sort_by_key(|info| {
        machine.instance_type.iter().position(|kind| kind.as_str() == name(info))
    });

    let runs = |architecture| {
        types.iter().all(|info| {
            info.processor_info()
                .is_some_and(|cpu| cpu.supported_architectures().contains(&architecture))
        })
    };
    let is_arm = runs(ArchitectureType::Arm64);
    if types.is_empty() || !(is_arm || runs(ArchitectureType::X8664)) {
        let message = format!("no one image runs on all of {}", join(&machine.instance_type, ", "));
        return Err(unsuitable(message, "list only x86-64 types, or only arm64 ones"));
    }
    for info in &types {
        let has_efa = info.network_info().and_then(|network| network.efa_supported()) == Some(true);
        if node.group.is_some_and(|(_, group)| group.efa) && !has_efa {
            return Err(unsuitable(
                format!("{} has no EFA", name(info)),
                "remove `efa`, or choose a larger type",
            ));
        }
        if has_disks
            && info.ebs_info().and_then(|ebs| ebs.nvme_support())
                == Some(&EbsNvmeSupport::Unsupported)
        {
            let message =
                format!("{} shows no serials, so its volumes can't be told apart", name(info));
            return Err(unsuitable(message, "choose a newer type, such as t3.medium or m7i.large"));
        }
    }
    let mut gpus = types.iter().filter_map(InstanceTypeInfo::gpu_info).flat_map(|info| info.gpus());
    let has_gpu = gpus.any(|gpu| gpu.manufacturer() == Some("NVIDIA"));
    let wish = machine.ami.clone().map_or(Wish::Newest { is_arm, has_gpu }, Wish::Id);
    let image = match images.get(&wish) {
        Some(image) => image.clone(),
        None => find_image(api, &wish).await?,
    };
    images.insert(wish, image.clone());

    let id = image.image_id().unwrap_or_default();
    if image.architecture().map(|kind| kind.as_str())
        != Some(if is_arm { "arm64" } else { "x86_64" })
    {
        let message = format!("{id} is for another architecture than {}", machine.instance_type[0]);
        return Err(unsuitable(message, "set `ami` for each group, or leave it out"));
    }
    let root = image
        .block_device_mappings()
        .iter()
        .find(|disk| disk.device_name() == image.root_device_name());
    let least =
        u64::from(root.and_then(|disk| disk.ebs()?.volume_size()).unwrap_or(8).unsigned_abs());
    let root_gib = machine.root_volume.map_or(least + SPARE_GIB, |size| size.gib());
    if root_gib < least {
        return Err(unsuitable(
            format!("{id} needs a `root_volume` of at least {least}GiB"),
            "raise it, or leave it out",
        ));
    }
    let root_device = image.root_device_name().unwrap_or_default().to_owned();
    Ok(Recipe { image: id.to_owned(), root_device, root_gib, types })
}

async fn find_image(api: &Api, wish: &Wish) -> Result<Image> {
    let (is_arm, has_gpu) = match *wish {
        Wish::Id(ref id) => {
            let request = api
                .ec2
                .describe_images()
                .include_deprecated(true)
                .filters(filter("image-id", [id]));
            let found = pages!(DescribeImages, request, images).await?;
            return Ok(found.into_iter().next().ok_or_else(|| not_in_account(api, id))?);
        }
        Wish::Newest { is_arm, has_gpu } => (is_arm, has_gpu),
    };
    // Anyone can publish an image under any name, so the owner is what counts.
    let (owner, name) = if has_gpu {
        let arm = if is_arm { "ARM64 " } else { "" };
        ("amazon", format!("Deep Learning {arm}Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) *"))
    } else {
        let canonical = match partition(&api.region) {
            "aws-cn" => "837727238323",
            "aws-us-gov" => "513442679011",
            _ => "099720109477",
        };
        let architecture = if is_arm { "arm64" } else { "amd64" };
        (canonical, format!("ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{architecture}-server-*"))
    };
    let request = api.ec2.describe_images().owners(owner).filters(filter("name", [&name]));
    let found =
        pages!(DescribeImages, request.filters(filter("state", ["available"])), images).await?;
    found.into_iter().max_by(|a, b| a.creation_date.cmp(&b.creation_date)).ok_or_else(|| {
        Finding::error(
            Code::NotInAccount,
            format!("{} has no image `{name}` of the owner {owner}", api.region),
        )
        .remedy("the account's Allowed AMIs setting may hide it; name an image with `ami`")
        .into()
    })
}
