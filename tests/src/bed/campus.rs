//! A NAT between a lab's hosts and the simulated cloud. It drops all that comes in unasked.

use super::{Host, Lab, container, host::Tier, local};

/// The addresses of the simulated cloud's instances, from outside.
const CLOUD: &str = "198.51.100.0/24";

pub(crate) struct Campus<'a>(&'a Lab);

impl<'a> Campus<'a> {
    /// Comes after the cloud has started, and before any host boots.
    pub(crate) fn new(lab: &'a Lab) -> Self {
        fs_err::write(lab.directory.join("campus"), "").unwrap();
        let campus = Self(lab);
        campus.sh("echo 1 >/proc/sys/net/ipv4/ip_forward");
        campus.unblock();
        campus
    }

    fn sh(&self, script: &str) {
        self.0.run(script).succeeded();
    }

    fn set(&self, drops: &str) {
        self.sh(&format!(
            "nft -f - <<'RULES'
            flush ruleset
            table ip campus {{
                chain out {{ type nat hook postrouting priority srcnat; ip saddr 10.77.0.0/24 oifname cloud masquerade random; }}
                chain through {{
                    type filter hook forward priority filter; policy drop
                    iifname bridge0 oifname bridge0 accept
                    {drops}
                    ct state established,related accept
                    iifname bridge0 accept
                }}
            }}
RULES"
        ));
    }

    /// Gives a host its way out, and WireGuard's packages.
    pub(crate) fn connect(&self, host: &Host) {
        if host.tier == Tier::Vm {
            host.sh(&format!("ip route add {CLOUD} via 10.77.0.1"));
            return;
        }
        local(&format!("ip -n {} route add {CLOUD} via 10.77.0.1", container::id(host)));
        // This machine's kernel may have no WireGuard.
        host.sh("echo 'deb [trusted=yes] file:/srv/cloud-mirror ./' >>/etc/apt/sources.list
            dpkg-deb -x /srv/cloud-mirror/wireguard-go_*.deb /");
    }

    /// Gives a container a second address, from which it sends all that goes to the internet.
    pub(crate) fn dial_from(&self, host: &Host, address: &str) {
        let ip = format!("ip -n {}", container::id(host));
        local(&format!("{ip} address add {address}/24 dev eth0"));
        local(&format!("{ip} route replace {CLOUD} via 10.77.0.1 src {address}"));
    }

    /// Drops the packets that fit an nftables match, such as `udp dport 51820`. An empty one drops all.
    pub(crate) fn block(&self, packets: &str) {
        self.set(&format!("{packets} drop"));
    }

    pub(crate) fn unblock(&self) {
        self.set("");
    }

    /// The lab's addresses are public from now on.
    pub(crate) fn remove_nat(&self) {
        // The cloud's router sends the lab's packets to the first address, even after a move.
        self.sh("nft flush ruleset; ip address replace 203.0.113.10/24 dev cloud");
    }

    /// The NAT gets another address, and the old one leads nowhere.
    pub(crate) fn move_address(&self) {
        self.sh(&format!("ip address flush dev cloud; ip address add 203.0.113.11/24 dev cloud; ip route add {CLOUD} via 203.0.113.1"));
    }
}
