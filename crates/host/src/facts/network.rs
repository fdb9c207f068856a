//! A host's IPv4 addresses and the networks that they lie in.

use std::net::Ipv4Addr;

use cluster_core::model::identity::NetworkCards;
use ipnet::Ipv4Net;

/// The starts of the names of bridges for containers and virtual machines, which have the same
/// address on many hosts.
pub const LOCAL_BRIDGES: [&str; 11] = [
    "docker", "br-", "virbr", "lxcbr", "lxdbr", "incusbr", "cni", "podman", "vmnet", "vboxnet",
    "mpqemubr",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub ip: Ipv4Addr,
    mask: Ipv4Addr,
    /// Empty if no route shows it.
    pub interface: String,
    pub has_default_route: bool,
    pub on_local_bridge: bool,
}

impl Address {
    pub fn is_on_link_with(&self, other: Ipv4Addr) -> bool {
        self.ip & self.mask == other & self.mask
    }
}

/// A network that a host has a route of its own for.
#[derive(Clone, Debug)]
pub struct KnownNetwork {
    pub network: Ipv4Net,
    pub interface: String,
    /// It is reached with no router in between.
    pub is_on_link: bool,
}

/// Reads /proc/net/route, less the default routes.
pub(super) fn known_networks(routes: &str) -> Vec<KnownNetwork> {
    let routes = routes.lines().filter_map(route).filter(|it| !it.mask.is_unspecified());
    let known = routes.filter_map(|it| {
        Some(KnownNetwork {
            network: Ipv4Net::with_netmask(it.destination, it.mask).ok()?,
            interface: it.interface.to_owned(),
            is_on_link: it.gateway.is_unspecified(),
        })
    });
    known.collect()
}

struct Route<'a> {
    interface: &'a str,
    destination: Ipv4Addr,
    gateway: Ipv4Addr,
    mask: Ipv4Addr,
}

/// Reads `hostname -I` and /proc/net/route, which every host has; not all have `ip`.
pub(super) fn parse(addresses: &str, routes: &str) -> Vec<Address> {
    let routes: Vec<Route> = routes.lines().filter_map(route).collect();
    let address = |ip: Ipv4Addr| {
        let direct =
            routes.iter().filter(|r| r.gateway.is_unspecified() && !r.mask.is_unspecified());
        let link = direct.filter(|r| ip & r.mask == r.destination).min_by_key(|r| r.mask);
        let interface = link.map(|route| route.interface).unwrap_or_default();
        Address {
            ip,
            interface: interface.to_owned(),
            mask: link.map_or(Ipv4Addr::BROADCAST, |route| route.mask),
            has_default_route: routes
                .iter()
                .any(|r| r.mask.is_unspecified() && r.interface == interface),
            on_local_bridge: LOCAL_BRIDGES.iter().any(|prefix| interface.starts_with(prefix)),
        }
    };
    addresses.split_whitespace().filter_map(|text| text.parse().ok()).map(address).collect()
}

fn route(line: &str) -> Option<Route<'_>> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    // The kernel prints them in its own byte order, which is little-endian on x86-64 and arm64.
    let ip =
        |index: usize| Some(u32::from_str_radix(fields.get(index)?, 16).ok()?.to_le_bytes().into());
    Some(Route { interface: fields.first()?, destination: ip(1)?, gateway: ip(2)?, mask: ip(7)? })
}

/// Reads lines such as `eno1 aa:00:00:00:00:01 real`. Only a container has no real card, and then its own interfaces count.
pub(super) fn cards(listing: &str) -> NetworkCards {
    let interfaces = listing.lines().filter_map(|it| Vec::from_iter(it.split(' ')).try_into().ok());
    let interfaces: Vec<[&str; 3]> = interfaces.collect();
    let has_real = interfaces.iter().any(|[.., kind]| *kind != "virtual");
    // A USB adapter goes from machine to machine, and a BMC's has the same address in all of them.
    let counts = |[name, _, kind]: &[&str; 3]| match has_real {
        _ if name.starts_with("enx") || name.starts_with("usb") => false,
        true => *kind == "real",
        false => !LOCAL_BRIDGES.iter().any(|it| name.starts_with(it)),
    };
    let is_address = |it: &&str| {
        it.len() == 17
            && it.chars().all(|c| c == ':' || c.is_ascii_hexdigit())
            && *it != "00:00:00:00:00:00"
    };
    interfaces
        .into_iter()
        .filter(counts)
        .map(|it| it[1])
        .filter(is_address)
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_lan_from_a_docker_bridge_and_a_vpn() {
        let routes = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
            eno1 00000000 0101A8C0 0003 0 0 100 00000000\n\
            docker0 000011AC 00000000 0001 0 0 0 0000FFFF\n\
            eno1 0001A8C0 00000000 0001 0 0 100 00FFFFFF";
        let found = parse("172.17.0.1 192.168.1.20 100.64.0.7 fd00::1", routes);
        let kinds: Vec<_> =
            found.iter().map(|a| (a.on_local_bridge, a.has_default_route)).collect();
        assert_eq!(kinds, [(true, false), (false, true), (false, false)]);
        assert!(found[1].is_on_link_with([192, 168, 1, 99].into()));
        assert!(!found[2].is_on_link_with([100, 64, 0, 8].into()));
    }

    #[test]
    fn only_built_in_cards_identify_a_machine() {
        let listing = "docker0 02:42:00:00:00:01 virtual\neno1 aa:00:00:00:00:01 real\nenx01 aa:00:00:00:00:02 real\n\
            idrac aa:00:00:00:00:03 usb\nusb0 aa:00:00:00:00:04 real";
        assert_eq!(Vec::from_iter(cards(listing)), ["aa:00:00:00:00:01"]);
    }
}
