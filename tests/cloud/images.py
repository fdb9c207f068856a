"""Images that are made from instances."""

import copy
import secrets
from datetime import UTC, datetime

import catalog
import instances
from account import Account, handles
from common import ACCOUNT_ID, Json, require, tags_for


@handles("ec2:CreateImage")
def create_image(account: Account, request: Json) -> Json:
    [instance] = instances.find(account, request["InstanceId"])
    is_new = all(each["Name"] != request["Name"] for each in account.images.values())
    require(is_new, "InvalidAMIName.Duplicate", "The name is in use.")
    launched = account.launches[instance["InstanceId"]].request
    image = copy.deepcopy(catalog.find_image(account, launched["ImageId"]))
    del image["ImageOwnerAlias"]
    id = f"ami-0{secrets.token_hex(8)}"
    disk = image["BlockDeviceMappings"][0]["Ebs"]
    disk["VolumeSize"] = launched["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"]
    account.images[id] = image | {
        "ImageId": id,
        "Name": request["Name"],
        "OwnerId": ACCOUNT_ID,
        "Public": False,
        "State": "pending",
        "CreationDate": datetime.now(UTC).isoformat(),
        "Tags": tags_for(request, "image"),
        "SourceInstanceId": instance["InstanceId"],
    }
    account.snapshots.add(id)
    account.later(lambda: account.images.get(id, {}).update(State="available"))
    return {"ImageId": id}


@handles("ec2:DeregisterImage")
def deregister_image(account: Account, request: Json) -> Json:
    id = request["ImageId"]
    require(account.images.pop(id, None), "InvalidAMIID.Unavailable", "It is no longer available.")
    if request.get("DeleteAssociatedSnapshots"):
        account.snapshots.remove(id)
    return {"Return": True}
