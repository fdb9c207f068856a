"""The images and instance types on offer."""

from collections.abc import Callable
from fnmatch import fnmatchcase

import backend
from account import Account, handles
from common import ACCOUNT_ID, Json, require, tags_of, where

CANONICAL = "099720109477"
AMAZON = "898082745236"
STRANGER = "111122223333"
UBUNTU = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{}-server-{}"
GPU = "Deep Learning {}Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) {}"
# So that the first zone is the wrong choice.
NOT_SOLD = {(name, "ap-northeast-1a") for name in ["c7i-flex.large", "m7i-flex.xlarge"]}


def image(number: int, name: str, owner: str, architecture: str) -> Json:
    date = name[-8:]
    root = {
        "SnapshotId": f"snap-{number:017}",
        "VolumeSize": 75 if owner == AMAZON else 8,
        "VolumeType": "gp3",
        "DeleteOnTermination": True,
        "Encrypted": False,
    }
    return {
        "ImageId": f"ami-{number:017}",
        "Name": name,
        "OwnerId": owner,
        "Architecture": architecture,
        "CreationDate": f"{date[:4]}-{date[4:6]}-{date[6:]}T00:00:00.000Z",
        "State": "available",
        "Public": True,
        "ImageType": "machine",
        "VirtualizationType": "hvm",
        "EnaSupport": True,
        "RootDeviceType": "ebs",
        "RootDeviceName": "/dev/sda1",
        "BlockDeviceMappings": [
            {"DeviceName": "/dev/sda1", "Ebs": root},
            {"DeviceName": "/dev/sdb", "VirtualName": "ephemeral0"},
        ],
    } | ({"ImageOwnerAlias": "amazon"} if owner != STRANGER else {})


# The right choices are 2, 12, 6 and 16; none is the first or the last of its kind.
IMAGES = [
    image(base + number, name, owner, architecture)
    for base, architecture, debian, gpu in [
        (0, "x86_64", "amd64", ""),
        (10, "arm64", "arm64", "ARM64 "),
    ]
    for number, name, owner in [
        (1, UBUNTU.format(debian, "20260101"), CANONICAL),
        (2, UBUNTU.format(debian, "20261101"), CANONICAL),
        (3, UBUNTU.format(debian, "20260601"), CANONICAL),
        (4, UBUNTU.format(debian, "20261201"), STRANGER),
        (5, GPU.format(gpu, "20260101"), AMAZON),
        (6, GPU.format(gpu, "20261101"), AMAZON),
        (7, GPU.format(gpu, "20261201"), STRANGER),
        (8, "al2023-ami-2023.9.20261101", STRANGER),
    ]
]

IMAGE_FILTERS = {
    "architecture": "Architecture",
    "image-id": "ImageId",
    "name": "Name",
    "owner-alias": "ImageOwnerAlias",
    "owner-id": "OwnerId",
    "root-device-type": "RootDeviceType",
    "state": "State",
    "virtualization-type": "VirtualizationType",
}


def passes(request: Json, value_of: Callable[[str], str | None]) -> bool:
    def holds(name: str, patterns: list[str]) -> bool:
        value = value_of(name)
        return value is not None and any(fnmatchcase(value, pattern) for pattern in patterns)

    return all(holds(each["Name"], each["Values"]) for each in request.get("Filters", []))


def find_image(account: Account, image_id: str) -> Json:
    found = [each for each in [*IMAGES, *account.images.values()] if each["ImageId"] == image_id]
    require(found, "InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")
    return found[0]


@handles("ec2:DescribeImages")
def describe_images(account: Account, request: Json) -> Json:
    def is_wanted(image: Json) -> bool:
        owners = {image["OwnerId"], image.get("ImageOwnerAlias")}
        owners.add("self" if image["OwnerId"] == ACCOUNT_ID else None)

        def value_of(name: str) -> str | None:
            is_tag = name.startswith("tag:")
            return tags_of(image).get(name[4:]) if is_tag else image.get(IMAGE_FILTERS[name])

        return bool(owners.intersection(request.get("Owners", owners))) and passes(
            request, value_of
        )

    images = [find_image(account, each) for each in request.get("ImageIds", [])]
    images = images or [*IMAGES, *account.images.values()]
    return {"Images": [each for each in images if is_wanted(each)]}


@handles("ec2:DescribeInstanceTypes")
def describe_instance_types(account: Account, request: Json) -> Json:
    reply = backend.ec2("DescribeInstanceTypes", **request)
    known = {each["InstanceType"] for each in reply["InstanceTypes"]}
    unknown = ", ".join(each for each in request.get("InstanceTypes", []) if each not in known)
    message = f"The following supplied instance types do not exist: [{unknown}]"
    require(not unknown or "Filters" in request, "InvalidInstanceType", message)
    return reply


@handles("ec2:DescribeInstanceTypeOfferings")
def describe_offerings(account: Account, request: Json) -> Json:
    offerings = backend.describe("InstanceTypeOfferings", **request)
    sold = [each for each in offerings if (each["InstanceType"], each["Location"]) not in NOT_SOLD]
    return {"InstanceTypeOfferings": sold}


def is_sold(account: Account, instance_type: str, zone: str) -> bool:
    filters = where("instance-type", instance_type) + where("location", zone)
    request = {"LocationType": "availability-zone", "Filters": filters}
    return bool(describe_offerings(account, request)["InstanceTypeOfferings"])


@handles("ec2:DescribeAvailabilityZones")
def describe_zones(account: Account, request: Json) -> Json:
    zones = [
        {"OptInStatus": "opt-in-not-required", "ZoneType": "availability-zone"} | zone
        for zone in backend.describe("AvailabilityZones")
    ]
    fields = {
        "opt-in-status": "OptInStatus",
        "region-name": "RegionName",
        "state": "State",
        "zone-id": "ZoneId",
        "zone-name": "ZoneName",
        "zone-type": "ZoneType",
    }

    def is_wanted(zone: Json) -> bool:
        is_named = zone["ZoneName"] in request.get("ZoneNames", [zone["ZoneName"]])
        return is_named and passes(request, lambda name: zone[fields[name]])

    return {"AvailabilityZones": [zone for zone in zones if is_wanted(zone)]}


@handles("servicequotas:GetServiceQuota")
def get_quota(account: Account, request: Json) -> Json:
    code = request["QuotaCode"]
    require(code in account.quotas, "AccessDeniedException", "You may not read this quota.")
    return {"Quota": {"QuotaCode": code, "Value": account.quotas[code]}}
