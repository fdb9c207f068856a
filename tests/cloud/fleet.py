"""Keeps test hosts, disks, NFS servers and the network in step with the account."""

import os
import sys
from functools import cache
from pathlib import Path

import backend
import efs
import instances
import network
from account import Account
from common import PUBLIC_PREFIX, Json, tags_of
from file_server import FileServer
from machine import Container, Machine, Settings, Vm, spawn
from router import ROUTER, Interface, Router, sh


@cache
def hardware(kind: str) -> Json:
    return backend.describe("InstanceTypes", InstanceTypes=[kind])[0]


class NoFleet:
    """Instances exist only in the API."""

    def __init__(self) -> None:
        self.is_full = True
        # Nothing listens there, so connections are refused.
        sh(f"ip route replace local {PUBLIC_PREFIX}0/24 dev lo")

    def is_on(self, id: str) -> bool:
        return False

    def follow(self, account: Account) -> None:
        pass

    def tick(self, account: Account) -> None:
        pass

    def access(self, node: str) -> Json | None:
        raise NotImplementedError("this cloud has no hosts")

    def close(self) -> None:
        sh(f"ip route delete local {PUBLIC_PREFIX}0/24 dev lo")


class Fleet:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Further instances exist only in the API.
        self.is_full = False
        self.machines: dict[str, Machine] = {}
        self.file_servers: dict[str, FileServer] = {}
        # Live instances by their `cluster:node` tag or their id.
        self.names: dict[str, str] = {}
        self.disks = Path(settings.directory, "disks")
        self.disks.mkdir()
        sh(f"ssh-keygen -q -t ed25519 -N '' -C testbed -f {settings.directory}/key")
        self.router = Router(settings.lab)
        enter = ["nsenter", f"--net=/run/netns/{self.router.name}", sys.executable]
        serve = ["-m", "http.server", "--protocol=HTTP/1.1", f"--bind={ROUTER}", "80"]
        mirror = f"--directory={settings.cloud_image}/mirror"
        self.mirror = spawn([*enter, *serve, mirror], Path(os.devnull))

    def is_on(self, id: str) -> bool:
        return id in self.machines and self.machines[id].is_on()

    def tick(self, account: Account) -> None:
        for id, machine in self.machines.items():
            machine.tick()
            behavior = account.launches[id].request.get("InstanceInitiatedShutdownBehavior")
            has_shut_down = machine.process and not machine.is_on() and id not in account.phases
            if has_shut_down and behavior == "terminate":
                instances.terminate(account, id)
        for server in self.file_servers.values():
            server.check()

    def access(self, node: str) -> Json | None:
        machine = self.machines.get(self.names.get(node, node))
        if not machine or not machine.is_on():
            return None
        return machine.access() | {"console": str(machine.directory / "console")}

    def follow(self, account: Account) -> None:
        # With a hundred instances, looking at each after every call would take minutes.
        if self.is_full and account.phases.keys().isdisjoint(self.machines):
            return
        subnets = {each["SubnetId"]: each for each in backend.describe("Subnets")}
        live = [i for i in instances.live(account) if i["State"]["Name"] != "shutting-down"]
        self.names = {tags_of(each).get("cluster:node", ""): each["InstanceId"] for each in live}
        for id, image in account.images.items():
            if not (copy := self.disks.with_name(id)).exists():
                self.machines[image["SourceInstanceId"]].copy_root(copy)
        for id in self.machines.keys() - {each["InstanceId"] for each in live}:
            self.machines.pop(id).destroy()
        volumes = backend.describe("Volumes")
        self.follow_disks(volumes)
        for instance in live:
            self.follow_instance(account, instance, subnets[instance["SubnetId"]], volumes)
        if self.settings.tier == "Vms":
            self.follow_file_systems(account)
        self.router.enforce(interfaces(account, subnets))

    def follow_disks(self, volumes: list[Json]) -> None:
        snapshots = backend.describe("Snapshots")
        # Each with what it is a copy of.
        wanted = {each["SnapshotId"]: (each["VolumeId"], each["VolumeSize"]) for each in snapshots}
        wanted |= {each["VolumeId"]: (each.get("SnapshotId"), each["Size"]) for each in volumes}
        for id, (source, gib) in wanted.items():
            if not (file := self.disks / id).exists():
                if source and (self.disks / source).exists():
                    sh(f"cp --sparse=always {self.disks / source} {file}")
                file.touch()
            if file.stat().st_size < gib << 30:
                os.truncate(file, gib << 30)
                sh(f"losetup -nO NAME -j {file} | xargs -r -n 1 losetup --set-capacity")
        for file in self.disks.iterdir():
            if file.name not in wanted:
                file.unlink()

    def follow_instance(
        self, account: Account, instance: Json, subnet: Json, volumes: list[Json]
    ) -> None:
        id, state = instance["InstanceId"], instance["State"]["Name"]
        if id not in self.machines:
            if state != "running" or self.is_full:
                return
            address = f"{instance['PrivateIpAddress']}/{subnet['CidrBlock'].split('/')[1]}"
            kind = Vm if self.settings.tier == "Vms" else Container
            self.machines[id] = kind(self.settings, self.router, id, address)
            account.consoles[id] = self.machines[id].directory / "console"
            launch = account.launches[id]
            data = launch.request.get("UserData", b"")
            if launch.request["ImageId"] in account.images:
                self.machines[id].own_image = self.disks.with_name(launch.request["ImageId"])
            self.machines[id].add_gpus(hardware(instance["InstanceType"]))
            self.machines[id].create(data.encode() if isinstance(data, str) else data, launch.key)
        machine = self.machines[id]
        attached = [
            volume["VolumeId"]
            for volume in volumes
            for link in volume["Attachments"]
            if link["InstanceId"] == id and link["Device"] != instance["RootDeviceName"]
            if account.phases.get(volume["VolumeId"]) != "attaching"
        ]
        disks = {each.replace("-", ""): self.disks / each for each in attached}
        if "InstanceStorageInfo" in hardware(instance["InstanceType"]):
            # It is blank after a stop.
            own = machine.directory / "instance-storage"
            own.touch()
            os.truncate(own, 0 if state == "stopped" else 1 << 30)
            disks |= {} if state == "stopped" else {f"AWS{id[2:].upper()}": own}
        machine.set_disks(disks)
        if state == "running" and not machine.process:
            machine.power_on()
        elif state in ("stopping", "stopped"):
            machine.shut_down()

    def follow_file_systems(self, account: Account) -> None:
        ids = {each["FileSystemId"] for each in efs.file_systems()}
        for id in self.file_servers.keys() - ids:
            self.file_servers.pop(id).destroy()
        for id in ids:
            if id not in self.file_servers:
                self.file_servers[id] = FileServer(self.settings, self.router, id)
            ready = [t for t in efs.mount_targets(id) if t["MountTargetId"] not in account.phases]
            self.file_servers[id].set_addresses({target["IpAddress"] for target in ready})

    def close(self) -> None:
        for machine in self.machines.values():
            machine.destroy()
        for server in self.file_servers.values():
            server.destroy()
        self.mirror.kill()
        self.mirror.wait()
        self.router.close()


def interfaces(account: Account, subnets: dict[str, Json]) -> list[Interface]:
    rules = {each["GroupId"]: each["IpPermissions"] for each in backend.describe("SecurityGroups")}
    for rule in (rule for group in rules.values() for rule in group):
        for each in rule.get("PrefixListIds", []):
            reply = backend.ec2("GetManagedPrefixListEntries", PrefixListId=each["PrefixListId"])
            rule["IpRanges"] += [{"CidrIp": entry["Cidr"]} for entry in reply.get("Entries", [])]
    routes = {id: network.routes_of(subnet) for id, subnet in subnets.items()}
    is_open = {id: network.has_route_out(subnet, routes[id]) for id, subnet in subnets.items()}
    found, routed = [], network.routed_blocks(account)
    for each in instances.describe_interfaces(account, {})["NetworkInterfaces"]:
        groups = {group["GroupId"] for group in each["Groups"]}
        own = [rule for group in sorted(groups) for rule in rules[group]]
        public = each.get("Association", {}).get("PublicIp") if is_open[each["SubnetId"]] else None
        blocks = routed.get(each["NetworkInterfaceId"], [])
        follows = any(route.get("NetworkInterfaceId") for route in routes[each["SubnetId"]])
        address = each["PrivateIpAddress"]
        found.append(Interface(address, each["VpcId"], groups, own, public, blocks, follows))
    return found
