"""The whole account at a glance."""

import backend
import efs
import instances
from account import Account

KINDS = [
    ("vpc", "Vpcs", "VpcId"),
    ("subnet", "Subnets", "SubnetId"),
    ("internet-gateway", "InternetGateways", "InternetGatewayId"),
    ("route-table", "RouteTables", "RouteTableId"),
    ("security-group", "SecurityGroups", "GroupId"),
    ("key-pair", "KeyPairs", "KeyPairId"),
    ("volume", "Volumes", "VolumeId"),
    ("network-interface", "NetworkInterfaces", "NetworkInterfaceId"),
    ("address", "Addresses", "AllocationId"),
]


def holdings(account: Account) -> list[str]:
    held = [(kind, each[id]) for kind, name, id in KINDS for each in backend.describe(name)]
    held += [("instance", each["InstanceId"]) for each in instances.live(account)]
    held += [("placement-group", each["GroupId"]) for each in account.placement_groups.values()]
    held += [("image", id) for id in account.images]
    held += [("snapshot", id) for id in account.snapshots]
    groups = backend.call("logs:DescribeLogGroups", {})["logGroups"]
    held += [("log-group", each["logGroupName"]) for each in groups]
    held += [("file-system", each["FileSystemId"]) for each in efs.file_systems()]
    held += [("mount-target", each["MountTargetId"]) for each in efs.mount_targets()]
    held += [("lustre", id) for id in account.lustre]
    held += [("lustre-link", id) for id in account.links]
    roles = backend.iam("ListRoles")["Roles"]
    held += [("role", each["RoleName"]) for each in roles if "service-role" not in each["Path"]]
    profiles = backend.iam("ListInstanceProfiles")["InstanceProfiles"]
    held += [("instance-profile", each["InstanceProfileName"]) for each in profiles]
    return sorted(f"{kind} {id}" for kind, id in held)
