"""Capacity reservations and Capacity Blocks, which only a scenario makes."""

import secrets
import time
from datetime import UTC, datetime

import instances
from account import Account, handles
from common import Json, require


@handles("ec2:CreateCapacityReservation")
def create(account: Account, request: Json) -> Json:
    """Also takes ReservationType. StartDate and EndDate are seconds from now."""
    id = f"cr-0{secrets.token_hex(8)}"
    for key in request.keys() & {"StartDate", "EndDate"}:
        request[key] = datetime.fromtimestamp(int(time.time()) + request[key], UTC)
    request["TotalInstanceCount"] = request.pop("InstanceCount")
    usual = {"InstancePlatform": "Linux/UNIX", "Tenancy": "default", "CapacityReservationId": id}
    account.reservations[id] = usual | request
    return {"CapacityReservation": {"CapacityReservationId": id}}


def find(account: Account, id: str) -> Json:
    message = f"The capacity reservation ID '{id}' was not found"
    require(id in account.reservations, "InvalidCapacityReservationId.NotFound", message)
    found, now = account.reservations[id], datetime.now(UTC)
    state = "scheduled" if now < found.get("StartDate", now) else "active"
    state = "expired" if now > found.get("EndDate", now) else state
    used = sum(each.get("CapacityReservationId") == id for each in instances.live(account))
    total = found["TotalInstanceCount"] if state == "active" else 0
    counts = {"TotalInstanceCount": total, "AvailableInstanceCount": total - used}
    return found | counts | {"State": state}


@handles("ec2:DescribeCapacityReservations")
def describe(account: Account, request: Json) -> Json:
    ids = request.get("CapacityReservationIds", account.reservations)
    return {"CapacityReservations": [find(account, id) for id in ids]}


def take(account: Account, request: Json, zone: str) -> str | None:
    """The reservation that a launch uses. A resource group has all of the account's."""
    wish = request.get("CapacityReservationSpecification", {})
    target = wish.get("CapacityReservationTarget", {})
    market = request.get("InstanceMarketOptions", {}).get("MarketType")

    def fits(found: Json) -> bool:
        is_block = found.get("ReservationType") == "capacity-block"
        wanted = (request["InstanceType"], zone, market == "capacity-block")
        return (found["InstanceType"], found["AvailabilityZone"], is_block) == wanted

    if id := target.get("CapacityReservationId"):
        is_valid = fits(find(account, id)) and "Placement" not in request
        require(is_valid, "InvalidParameterValue", "The reservation's attributes do not match.")
    ids = [id] if id else account.reservations if target else []
    candidates = [find(account, each) for each in ids]
    free = [each for each in candidates if fits(each) and each["AvailableInstanceCount"] > 0]
    is_bound = id or wish.get("CapacityReservationPreference") == "capacity-reservations-only"
    require(free or not is_bound, "ReservationCapacityExceeded", "The reservation has no room.")
    return str(free[0]["CapacityReservationId"]) if free else None
