"""The order in which a network may be taken apart, and the rules of security groups."""

import backend
import instances
from account import Account, handles, in_vpc
from common import Json, require, where


def require_unused(id: str, users: object) -> None:
    message = f"resource {id} has a dependent object and cannot be deleted"
    require(not users, "DependencyViolation", message)


@handles("ec2:DeleteVpc")
def delete_vpc(account: Account, request: Json) -> Json:
    id = request["VpcId"]
    backend.describe("Vpcs", VpcIds=[id])
    require_unused(id, in_vpc("Subnets", id))
    require_unused(id, [g for g in in_vpc("SecurityGroups", id) if g["GroupName"] != "default"])
    require_unused(id, backend.describe("InternetGateways", Filters=where("attachment.vpc-id", id)))
    backend.delete_vpc(id)
    return {}


@handles("ec2:DeleteSubnet")
def delete_subnet(account: Account, request: Json) -> Json:
    id = request["SubnetId"]
    require_unused(id, id in account.lingering)
    require_unused(id, backend.describe("NetworkInterfaces", Filters=where("subnet-id", id)))
    return backend.ec2("DeleteSubnet", **request)


@handles("ec2:DeleteSecurityGroup")
def delete_security_group(account: Account, request: Json) -> Json:
    id = request["GroupId"]
    require_unused(id, id in account.lingering)
    for interface in backend.describe("NetworkInterfaces"):
        require_unused(id, any(each["GroupId"] == id for each in interface["Groups"]))
    for group in backend.describe("SecurityGroups"):
        rules = group["IpPermissions"] + group["IpPermissionsEgress"]
        peers = [pair.get("GroupId") for rule in rules for pair in rule["UserIdGroupPairs"]]
        require_unused(id, group["GroupId"] != id and id in peers)
    return backend.ec2("DeleteSecurityGroup", **request)


@handles("ec2:DetachInternetGateway")
def detach_gateway(account: Account, request: Json) -> Json:
    vpc = request["VpcId"]
    mapped = [i for i in instances.live(account) if i["VpcId"] == vpc and "PublicIpAddress" in i]
    message = f"Network {vpc} has some mapped public address(es). "
    message += "Please unmap those public address(es) before detaching the gateway."
    require(not mapped, "DependencyViolation", message)
    return backend.ec2("DetachInternetGateway", **request)


@handles("ec2:CreateRoute")
def create_route(account: Account, request: Json) -> Json:
    if id := request.get("GatewayId"):
        [table] = backend.describe("RouteTables", RouteTableIds=[request["RouteTableId"]])
        message = f"route table {table['RouteTableId']} and network gateway {id} "
        message += "belong to different networks"
        require(id in gateways_of(table["VpcId"]), "InvalidParameterValue", message)
    return backend.ec2("CreateRoute", **request)


def routed_blocks(account: Account) -> dict[str, list[str]]:
    """By interface. An instance gets packets for others only with its check of addresses off."""
    blocks: dict[str, list[str]] = {}
    for route in (each for table in backend.describe("RouteTables") for each in table["Routes"]):
        if id := route.get("NetworkInterfaceId"):
            blocks.setdefault(id, []).append(route["DestinationCidrBlock"])
    running = (
        [i for i in instances.live(account) if i["State"]["Name"] == "running"] if blocks else []
    )
    forwarding = [n for i in running if not i["SourceDestCheck"] for n in i["NetworkInterfaces"]]
    return {id: blocks.get(id, []) for id in (each["NetworkInterfaceId"] for each in forwarding)}


def gateways_of(vpc: str) -> list[str]:
    gateways = backend.describe("InternetGateways", Filters=where("attachment.vpc-id", vpc))
    return [gateway["InternetGatewayId"] for gateway in gateways]


def routes_of(subnet: Json) -> list[Json]:
    tables = in_vpc("RouteTables", subnet["VpcId"])
    links = [(link, table) for table in tables for link in table["Associations"]]
    own = [table for link, table in links if link.get("SubnetId") == subnet["SubnetId"]]
    main = [table for link, table in links if link.get("Main")]
    routes: list[Json] = (own or main)[0]["Routes"]
    return routes


def has_route_out(subnet: Json, routes: list[Json]) -> bool:
    gateways = gateways_of(subnet["VpcId"])
    return any(
        route.get("DestinationCidrBlock") == "0.0.0.0/0" and route.get("GatewayId") in gateways
        for route in routes
    )
