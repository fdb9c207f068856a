"""probe.py FUNCTION: a client of the simulated cloud, for the scenarios that test it."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import check_output
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError

from common import REGION, Json, where

CONFIG = Config(region_name=REGION, retries={"total_max_attempts": 1})
ec2, efs, iam = (boto3.client(name, config=CONFIG) for name in ("ec2", "efs", "iam"))
TAGS = [{"Key": "cluster:name", "Value": "probe"}]
OURS = where("tag:cluster:name", "probe")
ZONE = "ap-northeast-1c"
Call = Callable[..., Any]


def tagged(*kinds: str) -> Json:
    return {"TagSpecifications": [{"ResourceType": kind, "Tags": TAGS} for kind in kinds]}


def outcome(call: Call, **request: Any) -> str:
    try:
        call(**request)
    except ClientError as error:
        return str(error.response["Error"]["Code"])
    except ConnectionClosedError:
        return "lost"
    return "ok"


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def soon(call: Call, **request: Any) -> Any:
    """Repeats a call until it succeeds."""
    deadline = time.monotonic() + 10
    while True:
        try:
            return call(**request)
        except ClientError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def fails(code: str, call: Call, **request: Any) -> None:
    assert (found := outcome(call, **request)) == code, f"{found} instead of {code}"


def listed(client: Any, operation: str, **request: Any) -> Any:
    return client.get_paginator(operation).paginate(**request).build_full_result()


def three_vpcs() -> None:
    blocks = ["10.0.0.0/16", "10.0.0.0/16", "10.1.0.0/16"]
    print(*(outcome(ec2.create_vpc, CidrBlock=block) for block in blocks))


def is_new_id_unknown() -> bool:
    """On a busy machine it can be known by the time of the next call."""
    vpc = ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    found = outcome(ec2.describe_vpcs, VpcIds=[vpc])
    soon(ec2.delete_vpc, VpcId=vpc)
    return found == "InvalidVpcID.NotFound"


def life_cycle() -> None:
    until(is_new_id_unknown)
    vpc = ec2.create_vpc(CidrBlock="10.9.0.0/16", **tagged("vpc"))["Vpc"]["VpcId"]
    soon(ec2.modify_vpc_attribute, VpcId=vpc, EnableDnsHostnames={"Value": True})
    assert ec2.describe_vpcs(Filters=OURS)["Vpcs"] == [], "the first page is empty"
    assert len(listed(ec2, "describe_vpcs", Filters=OURS)["Vpcs"]) == 1
    reply = ec2.create_subnet(VpcId=vpc, CidrBlock="10.9.0.0/18", AvailabilityZone=ZONE)
    subnet = reply["Subnet"]["SubnetId"]
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    link = {"InternetGatewayId": gateway, "VpcId": vpc}
    soon(ec2.attach_internet_gateway, **link)
    group, other = (
        ec2.create_security_group(VpcId=vpc, GroupName=name, Description=name)["GroupId"]
        for name in ("one", "other")
    )
    rules = [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}]
    soon(ec2.authorize_security_group_egress, GroupId=group, IpPermissions=rules)
    soon(ec2.authorize_security_group_ingress, GroupId=other, IpPermissions=rules)
    fails("DependencyViolation", ec2.delete_security_group, GroupId=group)

    check_catalog()
    request = launch_request(subnet, group)
    instance = launch(request)
    ec2.modify_instance_attribute(InstanceId=instance, Groups=[other])
    assert [each["GroupId"] for each in describe(instance)["SecurityGroups"]] == [other]
    volume, address = attach_volume(instance), associate_address(instance)
    file_system, target = create_file_system(subnet, group)

    fails("DependencyViolation", ec2.delete_security_group, GroupId=other)
    fails("DependencyViolation", ec2.delete_subnet, SubnetId=subnet)
    fails("DependencyViolation", ec2.detach_internet_gateway, **link)
    fails("InvalidIPAddress.InUse", ec2.release_address, AllocationId=address)
    fails("InvalidPlacementGroup.InUse", ec2.delete_placement_group, GroupName="probe")
    fails("FileSystemInUse", efs.delete_file_system, FileSystemId=file_system)
    fails("DeleteConflict", iam.delete_role, RoleName="probe")

    ec2.terminate_instances(InstanceIds=[instance])
    until(lambda: describe(instance)["State"]["Name"] == "terminated")
    ec2.terminate_instances(InstanceIds=[instance])
    fails("IncorrectInstanceState", ec2.start_instances, InstanceIds=[instance])
    fails("IdempotentInstanceTerminated", ec2.run_instances, **request)
    ec2.release_address(AllocationId=address)
    ec2.delete_volume(VolumeId=volume)
    ec2.delete_placement_group(GroupName="probe")
    ec2.delete_key_pair(KeyName="probe")
    efs.delete_mount_target(MountTargetId=target)
    soon(efs.delete_file_system, FileSystemId=file_system)
    delete_role()
    for each in (other, group):
        soon(ec2.delete_security_group, GroupId=each)
    soon(ec2.delete_subnet, SubnetId=subnet)
    fails("DependencyViolation", ec2.delete_vpc, VpcId=vpc)
    ec2.detach_internet_gateway(**link)
    ec2.delete_internet_gateway(InternetGatewayId=gateway)
    ec2.delete_vpc(VpcId=vpc)


def check_catalog() -> None:
    name = where("name", "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*")
    assert len(listed(ec2, "describe_images", Filters=name)["Images"]) == 4
    assert len(listed(ec2, "describe_images", Filters=name, Owners=["099720109477"])["Images"]) == 3
    assert len(ec2.describe_availability_zones()["AvailabilityZones"]) == 3
    request = {"LocationType": "availability-zone"}
    request |= {"Filters": where("instance-type", "m7i-flex.xlarge")}  # type: ignore[dict-item]
    reply = listed(ec2, "describe_instance_type_offerings", **request)
    zones = {each["Location"] for each in reply["InstanceTypeOfferings"]}
    assert ZONE in zones and "ap-northeast-1a" not in zones, zones
    reply = listed(ec2, "describe_instance_types", InstanceTypes=["g5.12xlarge"])
    assert reply["InstanceTypes"][0]["GpuInfo"]["Gpus"][0]["Count"] == 4
    fails("InvalidInstanceType", ec2.describe_instance_types, InstanceTypes=["m7i.small"])


def launch_request(subnet: str, group: str) -> Json:
    """Also makes what it refers to."""
    key = check_output(["ssh-keygen", "-y", "-f", Path.home() / ".ssh/id_ed25519"])
    ec2.import_key_pair(KeyName="probe", PublicKeyMaterial=key, **tagged("key-pair"))
    until(lambda: ec2.describe_key_pairs(Filters=OURS)["KeyPairs"])
    [pair] = ec2.describe_key_pairs(Filters=OURS, IncludePublicKey=True)["KeyPairs"]
    assert pair["PublicKey"].split()[1] == key.decode().split()[1]
    ec2.create_placement_group(GroupName="probe", Strategy="cluster", **tagged("placement-group"))
    until(lambda: ec2.describe_placement_groups(Filters=OURS)["PlacementGroups"])
    iam.create_role(RoleName="probe", Path="/probe/", AssumeRolePolicyDocument="{}", Tags=TAGS)
    policy = "arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess"
    iam.attach_role_policy(RoleName="probe", PolicyArn=policy)
    iam.create_instance_profile(InstanceProfileName="probe", Path="/probe/", Tags=TAGS)
    iam.add_role_to_instance_profile(InstanceProfileName="probe", RoleName="probe")
    interface = {"SubnetId": subnet, "Groups": [group], "AssociatePublicIpAddress": True}
    root = {"VolumeSize": 20, "VolumeType": "gp3", "Encrypted": True}
    return tagged("instance", "volume", "network-interface") | {
        "ImageId": "ami-00000000000000002",
        "InstanceType": "c5n.18xlarge",
        "MinCount": 1,
        "MaxCount": 1,
        "ClientToken": "token",
        "KeyName": "probe",
        "UserData": "#cloud-config\n",
        "NetworkInterfaces": [interface | {"DeviceIndex": 0, "InterfaceType": "efa"}],
        "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": root}],
        "CpuOptions": {"CoreCount": 36, "ThreadsPerCore": 1},
        "Placement": {"GroupName": "probe"},
        "IamInstanceProfile": {"Name": "probe"},
        "MetadataOptions": {"HttpTokens": "required"},
    }


def describe(instance: str) -> Any:
    return soon(ec2.describe_instances, InstanceIds=[instance])["Reservations"][0]["Instances"][0]


def launch(request: Json) -> str:
    small = [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 1}}]
    mistakes: list[tuple[str, Json]] = [
        ("InvalidParameterValue", {"UserData": "x" * 20000}),
        ("InvalidParameterValue", {"ImageId": "ami-00000000000000012"}),
        ("InvalidParameterValue", {"ClientToken": "x" * 65}),
        ("InvalidParameterValue", {"IamInstanceProfile": {"Name": "none"}}),
        ("InvalidParameterCombination", {"SecurityGroupIds": ["sg-1"]}),
        ("InvalidBlockDeviceMapping", {"BlockDeviceMappings": small}),
    ]
    for code, mistake in mistakes:
        fails(code, ec2.run_instances, **request | mistake)
    [instance] = soon(ec2.run_instances, **request)["Instances"]
    id: str = instance["InstanceId"]
    assert instance["State"]["Name"] == "pending"
    assert ec2.run_instances(**request)["Instances"][0]["InstanceId"] == id
    fails("IdempotentParameterMismatch", ec2.run_instances, **request | {"UserData": "other"})
    until(lambda: describe(id)["State"]["Name"] == "running")
    assert describe(id)["PublicIpAddress"].startswith("198.51.100.")
    assert describe(id)["IamInstanceProfile"]["Arn"].endswith("/probe")
    assert listed(ec2, "describe_network_interfaces", Filters=OURS)["NetworkInterfaces"]
    assert listed(ec2, "describe_volumes", Filters=OURS)["Volumes"][0]["Encrypted"]
    return id


def attach_volume(instance: str) -> str:
    volume = ec2.create_volume(AvailabilityZone=ZONE, Size=1024, Encrypted=True, VolumeType="gp3")
    assert volume["State"] == "creating"
    request = {"VolumeId": volume["VolumeId"], "InstanceId": instance, "Device": "/dev/sdf"}
    soon(ec2.attach_volume, **request)
    fails("VolumeInUse", ec2.attach_volume, **request)
    ec2.detach_volume(VolumeId=volume["VolumeId"])
    soon(ec2.attach_volume, **request)
    return str(volume["VolumeId"])


def associate_address(instance: str) -> str:
    address = ec2.allocate_address(Domain="vpc", **tagged("elastic-ip"))
    soon(ec2.associate_address, AllocationId=address["AllocationId"], InstanceId=instance)
    assert ec2.describe_addresses(Filters=OURS)["Addresses"][0]["InstanceId"] == instance
    ec2.stop_instances(InstanceIds=[instance])
    soon(ec2.start_instances, InstanceIds=[instance])
    until(lambda: describe(instance)["State"]["Name"] == "running")
    assert describe(instance)["PublicIpAddress"] == address["PublicIp"]
    return str(address["AllocationId"])


def create_file_system(subnet: str, group: str) -> tuple[str, str]:
    id = efs.create_file_system(CreationToken="token", Encrypted=True, Tags=TAGS)["FileSystemId"]
    fails("FileSystemAlreadyExists", efs.create_file_system, CreationToken="token")
    request = {"FileSystemId": id, "LifecyclePolicies": [{"TransitionToIA": "AFTER_30_DAYS"}]}
    soon(efs.put_lifecycle_configuration, **request)
    assert efs.describe_lifecycle_configuration(FileSystemId=id)["LifecyclePolicies"]
    request["LifecyclePolicies"] = [{"TransitionToIA": "AFTER_31_DAYS"}]
    fails("BadRequest", efs.put_lifecycle_configuration, **request)
    efs.tag_resource(ResourceId=id, Tags=[{"Key": "more", "Value": "yes"}])
    assert len(listed(efs, "describe_file_systems")["FileSystems"][0]["Tags"]) == 2
    target = efs.create_mount_target(FileSystemId=id, SubnetId=subnet, SecurityGroups=[group])
    assert target["LifeCycleState"] == "creating"
    fails("MountTargetConflict", efs.create_mount_target, FileSystemId=id, SubnetId=subnet)
    assert efs.describe_mount_targets(FileSystemId=id)["MountTargets"]
    return id, target["MountTargetId"]


def delete_role() -> None:
    assert len(listed(iam, "list_roles", PathPrefix="/probe/")["Roles"]) == 1
    assert not listed(iam, "list_instance_profiles", PathPrefix="/other/")["InstanceProfiles"]
    [policy] = listed(iam, "list_attached_role_policies", RoleName="probe")["AttachedPolicies"]
    iam.remove_role_from_instance_profile(InstanceProfileName="probe", RoleName="probe")
    iam.delete_instance_profile(InstanceProfileName="probe")
    iam.detach_role_policy(RoleName="probe", PolicyArn=policy["PolicyArn"])
    iam.delete_role(RoleName="probe")


if __name__ == "__main__":
    {"life_cycle": life_cycle, "three_vpcs": three_vpcs}[sys.argv[1]]()
