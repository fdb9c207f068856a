//! Which image a pool's instances start from.

use std::time::{Duration, SystemTime};

use aws_sdk_ec2::types::Image;
use cluster_core::spec::ImageId;

use super::{lustre::clients_date, place::not_in_account};
use crate::{api::partition, prelude::*};

/// As the usual images of other systems have them in their names.
const OTHER_SYSTEMS: [&str; 19] = [
    "al2023",
    "amzn",
    "amazon linux",
    "alma",
    "centos",
    "fedora",
    "freebsd",
    "macos",
    "rhel",
    "rocky",
    "suse",
    "bionic",
    "focal",
    "jammy",
    "ubuntu 20.04",
    "ubuntu 22.04",
    "ubuntu-2204",
    "debian-10",
    "debian-11",
];

/// How long after a kernel is in an image AWS is taken to have built its Lustre client.
const CLIENT_LAG: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Which image a pool needs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum ImageChoice {
    Id(ImageId),
    Newest { is_arm: bool, has_gpu: bool, has_lustre: bool },
}

pub(super) async fn find(api: &Api, choice: &ImageChoice) -> Result<Image> {
    let (is_arm, has_gpu, has_lustre) = match *choice {
        ImageChoice::Id(ref id) => {
            let request = api
                .ec2
                .describe_images()
                .include_deprecated(true)
                .filters(filter("image-id", [id]));
            let found = pages!(DescribeImages, request, images).await?;
            return Ok(found.into_iter().next().ok_or_else(|| not_in_account(api, id))?);
        }
        ImageChoice::Newest { is_arm, has_gpu, has_lustre } => (is_arm, has_gpu, has_lustre),
    };
    let architecture = if is_arm { "arm64" } else { "amd64" };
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
        (canonical, format!("ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{architecture}-server-*"))
    };
    let request = api.ec2.describe_images().owners(owner).filters(filter("name", [&name]));
    let found =
        pages!(DescribeImages, request.filters(filter("state", ["available"])), images).await?;
    let limit = match has_lustre {
        true => {
            clients_date(architecture).await.unwrap_or_else(SystemTime::now).checked_sub(CLIENT_LAG)
        }
        false => None,
    };
    newest(found, limit).ok_or_else(|| {
        Finding::error(
            Code::NotInAccount,
            format!("{} has no image `{name}` of the owner {owner}", api.region),
        )
        .remedy("the account's Allowed AMIs setting may hide it; name an image with `ami`")
        .into()
    })
}

/// If all were made after `limit`, the oldest.
fn newest(mut images: Vec<Image>, limit: Option<SystemTime>) -> Option<Image> {
    let made = |image: &Image| humantime::parse_rfc3339(image.creation_date()?).ok();
    images.sort_by_key(made);
    let in_time = images.iter().rposition(|it| limit.is_none() || made(it) <= limit);
    images.into_iter().nth(in_time.unwrap_or(0))
}

/// An image's name is all that tells its system before it boots, so an unknown one passes.
pub(super) fn unsupported(image: &Image) -> Option<Finding> {
    let (id, name) = (image.image_id().unwrap_or_default(), image.name().unwrap_or_default());
    let is_other = OTHER_SYSTEMS.iter().any(|system| name.to_lowercase().contains(system));
    (is_other || image.platform().is_some()).then(|| {
        Finding::error(Code::UnsupportedOs, format!("{id} is `{name}`, which is not a supported system"))
            .remedy("leave `ami` out for Ubuntu 24.04; if the image does have a supported system, pass `--suppress unsupported-os`")
    })
}
