"""The Price List API, spot prices, and the account's own count of billed seconds."""

import json
from datetime import UTC, datetime

from account import Account, handles
from common import REGION, Json, require

# Made up, and round enough to add up in a test. Any other type costs the last.
INSTANCES = {"m7i-flex.large": "0.1", "m5.large": "0.125", "c7i-flex.large": "0.08", "": "1"}
INSTANCES["t3.small"] = "0.02"
LINUX = {
    "productFamily": "Compute Instance",
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "licenseModel": "No License required",
}
# What a query with too few filters also gets.
DECOYS = [
    ({"operatingSystem": "Windows"}, "9.1"),
    ({"tenancy": "Dedicated"}, "9.2"),
    ({"preInstalledSw": "SQL Ent"}, "9.3"),
    ({"capacitystatus": "UnusedCapacityReservation"}, "9.4"),
    ({"marketoption": "CapacityBlock"}, "9.5"),
    ({"licenseModel": "Bring your own license"}, "9.6"),
    ({"regionCode": "us-east-1"}, "9.7"),
    # These pass every filter.
    ({"usagetype": "APN1-HostBoxUsage"}, "0.0000000000"),
    ({"usagetype": "APN1-Reservation"}, "0.0000000000"),
]
# Service, family, the attribute that names the kind, usage type, unit and price.
VOLUME = "volumeApiName"
OTHERS = [
    ("AmazonEC2", "Storage", {VOLUME: "gp3"}, "EBS:VolumeUsage.gp3", "GB-Mo", "0.1"),
    ("AmazonEC2", "Storage", {VOLUME: "gp2"}, "EBS:VolumeUsage.gp2", "GB-Mo", "0.12"),
    ("AmazonEC2", "Storage", {VOLUME: "io2"}, "EBS:VolumeUsage.io2", "GB-Mo", "0.14"),
    ("AmazonEC2", "Storage", {VOLUME: "st1"}, "EBS:VolumeUsage.st1", "GB-Mo", "0.05"),
    ("AmazonEC2", "Storage", {VOLUME: "sc1"}, "EBS:VolumeUsage.sc1", "GB-Mo", "0.02"),
    ("AmazonEC2", "System Operation", {VOLUME: "gp3"}, "EBS:VolumeP-IOPS.gp3", "IOPS-Mo", "0.006"),
    ("AmazonEC2", "System Operation", {VOLUME: "io2"}, "EBS:VolumeP-IOPS.io2", "IOPS-Mo", "0.07"),
    ("AmazonEC2", "System Operation", {VOLUME: "io2"}, "EBS:VolumeP-IOPS.io2.tier2", "", "0.05"),
    ("AmazonEC2", "Provisioned Throughput", {VOLUME: "gp3"}, "EBS:Throughput", "GiBps-mo", "51.2"),
    ("AmazonEC2", "Storage Snapshot", {}, "EBS:SnapshotArchiveStorage", "GB-Mo", "0.0125"),
    ("AmazonEC2", "Storage Snapshot", {}, "EBS:SnapshotUsage.outposts", "GB-Mo", "0.027"),
    ("AmazonEC2", "Storage Snapshot", {}, "EBS:SnapshotUsage", "GB-Mo", "0.05"),
    ("AmazonVPC", "", {}, "TransitGateway-Hours", "Hrs", "0.07"),
    ("AmazonVPC", "", {}, "PublicIPv4:IdleAddress", "Hrs", "0.006"),
    ("AmazonVPC", "", {}, "VpcEndpoint-Hours", "Hrs", "0.014"),
    ("AmazonVPC", "", {}, "PublicIPv4:InUseAddress", "Hrs", "0.005"),
    ("AmazonEFS", "Storage", {}, "IATimedStorage-ByteHrs", "GB-Mo", "0.02"),
    ("AmazonEFS", "Storage", {}, "TimedStorage-ByteHrs", "GB-Mo", "0.36"),
    ("AmazonFSx", "Storage", {"fileSystemType": "Windows"}, "Storage", "GB-Mo", "0.9"),
    ("AmazonFSx", "Storage", {"fileSystemType": "Lustre"}, "BackupUsage", "GB-Mo", "0.05"),
    ("AmazonFSx", "Storage", {"fileSystemType": "Lustre"}, "Storage", "GB-Mo", "0.16"),
    ("AmazonFSx", "Storage", {"fileSystemType": "Lustre"}, "Storage.SSD.125", "GB-Mo", "0.18"),
    ("AmazonFSx", "Storage", {"fileSystemType": "Lustre"}, "Storage.SSD.250", "GB-Mo", "0.25"),
]
# Kind, destination, usage type, and the price of each tier.
TRANSFERS = [
    ("InterRegion Outbound", "US East (Ohio)", "APN1-USE2-AWS-Out-Bytes", ["0.09"]),
    ("AWS Outbound", "External", "APN1-DataTransfer-Out-ABytes", ["0.4"]),
    ("AWS Outbound", "External", "APN1-DataTransfer-Out-Bytes", ["0.08", "0.11", "0"]),
]
PAGE_SIZE = 2


def list_price(instance_type: str) -> str:
    return INSTANCES.get(instance_type, INSTANCES[""])


def product(service: str, attributes: Json, unit: str, usd: str) -> Json:
    def terms(usd: str) -> Json:
        return {"t": {"priceDimensions": {"d": {"unit": unit, "pricePerUnit": {"USD": usd}}}}}

    return {
        "serviceCode": service,
        "product": {"attributes": {"regionCode": REGION} | attributes},
        "terms": {"OnDemand": terms(usd), "Reserved": terms("0.001")},
    }


def transfer(kind: str, to: str, usage: str, tiers: list[str]) -> Json:
    """It has no `regionCode`."""
    where = {"fromRegionCode": REGION, "toLocation": to}
    dimensions = {usd: {"unit": "GB", "pricePerUnit": {"USD": usd}} for usd in tiers}
    return {
        "serviceCode": "AWSDataTransfer",
        "product": {"attributes": where | {"transferType": kind, "usagetype": usage}},
        "terms": {"OnDemand": {"t": {"priceDimensions": dimensions}}},
    }


@handles("pricing:GetProducts")
def get_products(account: Account, request: Json) -> Json:
    require("ServiceCode" in request, "InvalidParameterException", "A service code is needed.")
    wanted = {each["Field"]: each["Value"] for each in request.get("Filters", [])}
    kind = wanted.get("instanceType", "")
    instance = LINUX | {"instanceType": kind, "usagetype": f"APN1-BoxUsage:{kind}"}
    variants = [*DECOYS, ({}, list_price(kind))]
    products = [product("AmazonEC2", instance | other, "Hrs", usd) for other, usd in variants]
    for service, family, more, usage, unit, usd in OTHERS:
        attributes = {"productFamily": family, "usagetype": f"APN1-{usage}"} | more
        products.append(product(service, attributes, unit, usd))
    products += [transfer(*each) for each in TRANSFERS]
    found = [
        json.dumps(each)
        for each in products
        if each["serviceCode"] == request["ServiceCode"]
        and wanted.items() <= each["product"]["attributes"].items()
    ]
    start = int(request.get("NextToken", 0))
    more_pages = {"NextToken": str(start + PAGE_SIZE)} if found[start + PAGE_SIZE :] else {}
    return {"FormatVersion": "aws_v1", "PriceList": found[start : start + PAGE_SIZE]} | more_pages


@handles("ec2:DescribeSpotPriceHistory")
def describe_spot_prices(account: Account, request: Json) -> Json:
    """A quarter of the list price now, and the whole of it a day ago."""
    return {
        "SpotPriceHistory": [
            {
                "InstanceType": kind,
                "AvailabilityZone": REGION + zone,
                "ProductDescription": "Linux/UNIX",
                "SpotPrice": f"{float(list_price(kind)) / divisor:.6f}",
                "Timestamp": datetime.fromtimestamp(account.now() - age, UTC),
            }
            for kind in request["InstanceTypes"]
            for zone in "acd"
            for divisor, age in [(4, 60), (1, 86400)]
        ]
    }


def billed_seconds(account: Account) -> list[Json]:
    """One entry for each time that an instance was on."""
    return [
        {"id": id, "seconds": max(60, (end or account.now()) - start)}
        for id, launch in account.launches.items()
        for start, end in launch.times
    ]
