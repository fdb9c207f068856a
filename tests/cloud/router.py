"""The network namespace that joins the operator and the test hosts, and leads nowhere else.

Each host has a link of its own, so that all traffic passes the security groups.
"""

import ipaddress
import itertools
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from common import PUBLIC_PREFIX, Json

OPERATOR = "203.0.113.10"
# Where a campus's NAT moves to.
OTHER_OUTSIDE = "203.0.113.11"
# Reached directly only if its campus has no NAT.
LAB = "10.77.0.0/24"
# Also the address of the apt mirror.
ROUTER = "192.0.2.1"
# Where instances find AWS's API.
API_PORT = 8080
# The routing table with the routes that lead to an instance.
TO_LAB = 100


@dataclass
class Interface:
    address: str
    vpc: str
    groups: set[str]
    rules: list[Json]
    # Only if the subnet has a route to a gateway.
    public_address: str | None
    # The blocks that its VPC routes to it, if it may forward.
    routed: list[str]
    # Whether its own subnet has those routes.
    follows_routes: bool


def sh(script: str, *arguments: str, text: str = "") -> str:
    command = ["sh", "-ec", script, "sh", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{script}\n{done.stderr}")
    return done.stdout.strip()


def host_network(address: str | None) -> str:
    """The commands that bring up a host's network."""
    return f"""ip link set lo up
        ip link set eth0 up
        {f"ip address add {address} dev eth0" if address else ""}
        ip route add default via {ROUTER} dev eth0 onlink
        ip route add unreachable 169.254.0.0/16"""


class Router:
    def __init__(self, lab: str) -> None:
        self.lab, self.name = lab, f"{lab}-router"
        self.links = itertools.count()
        self.ruleset = ""
        self.routed: dict[str, str] = {}
        self.followers: set[str] = set()
        self.relay: subprocess.Popen[bytes] | None = None
        sh(f"ip netns add {self.name}")
        self.sh(f"""echo 1 >/proc/sys/net/ipv4/ip_forward
            ip link set lo up
            ip address add {ROUTER}/32 dev lo
            ip link add outside type veth peer cloud netns {lab}""")
        self.join_outside()

    def join_outside(self) -> None:
        self.sh(f"""ip address add 203.0.113.1/24 dev outside
            ip link set outside up
            ip route add {LAB} via {OPERATOR}
            ip -n {self.lab} address add {OPERATOR}/24 dev cloud
            ip -n {self.lab} link set cloud up
            ip -n {self.lab} route add {PUBLIC_PREFIX}0/24 via 203.0.113.1""")

    def delay(self, round_trip: float) -> None:
        """From now on, packets to and from the outside take their time. That is in seconds."""
        self.sh("ip link delete outside")
        command = [sys.executable, str(Path(__file__).with_name("relay.py")), str(round_trip / 2)]
        self.relay = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        assert self.relay.stdout and self.relay.stdout.readline()
        sh(f"ip link set outside netns {self.name}")
        self.join_outside()

    def sh(self, script: str, text: str = "") -> None:
        sh(f'nsenter --net=/run/netns/{self.name} sh -ec "$1"', script, text=text)

    def close(self) -> None:
        sh(f"ip -n {self.name} link delete outside; ip netns delete {self.name}")
        if self.relay:
            self.relay.kill()
            self.relay.wait()

    def listen(self, port: int) -> socket.socket:
        """A socket stays in the namespace that it was made in."""
        ours, theirs = socket.socketpair()
        script = f"""import socket
server = socket.create_server(("{ROUTER}", {port}), backlog=256)
socket.send_fds(socket.socket(fileno=0), [b"."], [server.fileno()])"""
        enter = ["nsenter", f"--net=/run/netns/{self.name}"]
        subprocess.run([*enter, sys.executable, "-c", script], stdin=theirs.fileno(), check=True)
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def new_link(self) -> str:
        return f"link{next(self.links)}"

    def add_link(self, link: str, command: str) -> None:
        self.sh(f"""{command}
            echo 1 >/proc/sys/net/ipv4/conf/{link}/proxy_arp
            echo 0 >/proc/sys/net/ipv4/neigh/{link}/proxy_delay
            ip link set {link} up""")

    def add_tap(self, link: str) -> None:
        self.add_link(link, f"ip tuntap add {link} mode tap")

    def connect(self, namespace: str, link: str, setup: str) -> None:
        """Makes a host's network namespace."""
        sh(f"ip netns add {namespace}")
        self.add_link(link, f"ip link add {link} type veth peer eth0 netns {namespace}")
        sh(f'nsenter --net=/run/netns/{namespace} sh -ec "$1"', setup)

    def remove_link(self, link: str) -> None:
        self.sh(f"ip link delete {link}")

    def route(self, address: str, link: str) -> None:
        self.sh(f"ip route replace {address}/32 dev {link} src {ROUTER}")

    def enforce(self, interfaces: list[Interface]) -> None:
        if (rules := ruleset(interfaces)) != self.ruleset:
            self.sh("nft -f -", text=rules)
            self.ruleset = rules
        routed = {block: each.address for each in interfaces for block in each.routed}
        for block in self.routed.keys() - routed.keys():
            self.sh(f"ip route delete {block} table {TO_LAB} 2>/dev/null || true")
        for block, address in routed.items() - self.routed.items():
            link = f"$(ip -o route get {address} | cut -d' ' -f3)"
            self.sh(f"ip route replace {block} via {address} dev {link} onlink table {TO_LAB}")
        followers = {each.address for each in interfaces if each.follows_routes}
        for address in followers ^ self.followers:
            verb = "add" if address in followers else "delete"
            self.sh(f"ip rule {verb} from {address} lookup {TO_LAB}")
        self.routed, self.followers = routed, followers


def admitted(target: Interface, interfaces: list[Interface]) -> list[str]:
    peers = {each.address: each.groups for each in interfaces if each.vpc == target.vpc}
    peers |= {OPERATOR: set(), OTHER_OUTSIDE: set()}
    routed = [block for each in interfaces if each.vpc == target.vpc for block in each.routed]
    lines = []
    for rule in target.rules:
        networks = [ipaddress.ip_network(each["CidrIp"], False) for each in rule["IpRanges"]]
        groups = {each.get("GroupId") for each in rule["UserIdGroupPairs"]}
        sources = [
            address
            for address, its_groups in peers.items()
            if groups & its_groups or any(ipaddress.ip_address(address) in n for n in networks)
        ]
        sources += [b for b in routed if any(ipaddress.ip_network(b) == n for n in networks)]
        sources += [LAB for each in networks if each.prefixlen == 0]
        match rule["IpProtocol"]:
            case "-1":
                traffic = ""
            case "tcp" | "udp" as protocol:
                traffic = f"{protocol} dport {rule['FromPort']}-{rule['ToPort']}"
            case protocol:
                traffic = f"ip protocol {protocol}"
        places = ", ".join([target.address, *target.routed])
        lines += [f"ip saddr {each} ip daddr {{ {places} }} {traffic} accept" for each in sources]
    return lines


def ruleset(interfaces: list[Interface]) -> str:
    public = {each.public_address: each.address for each in interfaces if each.public_address}
    chains = {
        "nat hook prerouting priority dstnat": [
            f"iifname outside ip daddr {outer} dnat to {inner}" for outer, inner in public.items()
        ],
        "filter hook forward priority 0": [
            # A connection does not outlive the public address that it was made to.
            f"iifname outside ct original ip daddr != {{ {', '.join([ROUTER, *public])} }} "
            "reject with tcp reset",
            "ct state established,related accept",
            *(line for each in interfaces for line in admitted(each, interfaces)),
            "drop",
        ],
        "filter hook input priority 0": [
            *(f"ip saddr {inner} accept" for inner in public.values()),
            f"tcp dport {{ 80, {API_PORT} }} reject with tcp reset",
        ],
    }
    lines = ["flush ruleset", "table ip cloud {"]
    for number, (kind, rules) in enumerate(chains.items()):
        lines += [f"chain c{number} {{", f"type {kind};", *rules, "}"]
    return "\n".join([*lines, "}\n"])
