"""What IAM would say to a call that an instance makes with its role's inline policies.

It knows the resources and condition keys of the calls that launch, tag and end instances.
"""

from fnmatch import fnmatchcase
from typing import Any

import backend
import catalog
import instances
from account import Account
from common import ACCOUNT_ID, REGION, AwsError, Json, tags_for, tags_of

# An action, the ARN that it is checked against, and the condition keys that hold there.
Check = tuple[str, str, Json]


def arn(resource: str, service: str = "ec2") -> str:
    return f"arn:aws:{service}:{REGION}:{ACCOUNT_ID}:{resource}"


def keys(kind: str, tags: dict[str, str]) -> Json:
    return {f"aws:{kind}/{key}": value for key, value in tags.items()}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def role_of(profile: str) -> Json:
    found = backend.iam("GetInstanceProfile", InstanceProfileName=profile.rsplit("/")[-1])
    role: Json = found["InstanceProfile"]["Roles"][0]
    return role


def launch_checks(account: Account, request: Json) -> list[Check]:
    action, [interface] = "ec2:RunInstances", request["NetworkInterfaces"]
    checks: list[Check] = []
    for kind in ["instance", "volume", "network-interface"]:
        context = keys("RequestTag", tags_of({"Tags": tags_for(request, kind)}))
        context["ec2:InstanceType"] = request["InstanceType"]
        checks.append((action, arn(f"{kind}/*"), context))
        checks.append(("ec2:CreateTags", arn(f"{kind}/*"), {"ec2:CreateAction": "RunInstances"}))
    image = catalog.find_image(account, request["ImageId"])
    used = [("subnet", backend.describe("Subnets", SubnetIds=[interface["SubnetId"]])[0])]
    groups = backend.describe("SecurityGroups", GroupIds=interface["Groups"])
    used += [("security-group", each) for each in groups]
    used += [("key-pair", backend.describe("KeyPairs", KeyNames=[request["KeyName"]])[0])]
    if name := request.get("Placement", {}).get("GroupName"):
        used.append(("placement-group", account.placement_groups[name]))
    for kind, each in [*used, ("image", image)]:
        id = next(each[key] for key in ["ImageId", "SubnetId", "GroupId", "KeyName"] if key in each)
        context = keys("ResourceTag", tags_of(each))
        context["ec2:Public"] = str(each.get("Public")).lower()
        owner = "" if kind == "image" else ACCOUNT_ID
        checks.append((action, f"arn:aws:ec2:{REGION}:{owner}:{kind}/{id}", context))
    target = request.get("CapacityReservationSpecification", {}).get(
        "CapacityReservationTarget", {}
    )
    for name in target.values():
        is_group = name.startswith("arn:")
        checks.append((action, name if is_group else arn(f"capacity-reservation/{name}"), {}))
    if profile := request.get("IamInstanceProfile"):
        checks.append(("iam:PassRole", role_of(profile["Name"])["Arn"], {}))
    return checks


def checks_of(account: Account, action: str, request: Json) -> list[Check]:
    if action == "ec2:RunInstances":
        return launch_checks(account, request)
    if action.startswith("logs:"):
        return [(action, arn(f"log-group:{request['logGroupName']}:log-stream:x", "logs"), {})]
    ids = listed(
        next(
            (request[key] for key in ["InstanceIds", "InstanceId", "Resources"] if key in request),
            [],
        )
    )
    if not ids or ":Describe" in action:
        return [(action, "*", {})]
    changed = {"aws:TagKeys": list(tags_of(request))} if "Tags" in request else {}
    return [
        (
            action,
            arn(f"instance/{each['InstanceId']}"),
            keys("ResourceTag", tags_of(each)) | changed,
        )
        for each in instances.find(account, *ids)
    ]


def holds(operator: str, value: Any, wanted: list[str]) -> bool:
    match operator:
        case "StringEquals" | "Bool":
            return value in wanted
        case "ForAllValues:StringEquals":
            return all(each in wanted for each in value or [])
        case "Null":
            return str(value is None).lower() in wanted
    raise NotImplementedError(operator)


def allows(statement: Json, action: str, resource: str, context: Json) -> bool:
    return (
        action in statement["Action"]
        and any(fnmatchcase(resource, each) for each in listed(statement["Resource"]))
        and all(
            holds(operator, context.get(key), listed(wanted))
            for operator, conditions in statement.get("Condition", {}).items()
            for key, wanted in conditions.items()
        )
    )


def require_allowed(account: Account, caller: str, action: str, request: Json) -> None:
    [instance] = instances.find(account, caller)
    statements = []
    if profile := instance.get("IamInstanceProfile"):
        role = role_of(profile["Arn"])["RoleName"]
        for name in backend.iam("ListRolePolicies", RoleName=role)["PolicyNames"]:
            policy = backend.iam("GetRolePolicy", RoleName=role, PolicyName=name)
            statements += policy["PolicyDocument"]["Statement"]
    for check in checks_of(account, action, request):
        if not any(allows(statement, *check) for statement in statements):
            raise AwsError("UnauthorizedOperation", f"Not allowed: {check[0]} on {check[1]}", 403)
