//! The WireGuard tunnel of a hybrid cluster. Each lab host dials the gateway, and cloud nodes have no tunnel.

pub mod gateway;

use std::net::Ipv4Addr;

use cluster_core::spec::Link;

use super::prelude::*;

/// As in link.sh, like the next.
pub const DEVICE: &str = "cluster0";
pub(super) const DIRECTORY: &str = "/etc/cluster-link";
pub const UNIT: UnitName = UnitName("cluster-link");
const PROGRAM: &str = "/usr/local/sbin/cluster-link";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Tools, add)],
    packages: |context| needed([(packages::WIREGUARD, context.link().is_some())]),
    paths: &[DIRECTORY, PROGRAM],
    ..Feature::NONE
};

impl NodeContext<'_> {
    fn link(&self) -> Option<Link> {
        self.spec.link().filter(|_| self.node.elastic.is_none())
    }
}

/// In the first round, so that the link is tried before Slurm knows of the cloud.
fn add(context: &NodeContext, resources: &mut NodeResources) {
    let (Some(link), address) = (context.link(), context.node.address) else { return };
    resources.prepare.extend(key(context.facts, address));
    let Some(gateway) = &context.cluster.gateway else { return };
    // The keepalive holds a NAT open for what the cloud sends.
    let peer = format!(
        "\n[Peer]\nPublicKey = {}\nEndpoint = {}:{}\nAllowedIPs = {}\nPersistentKeepalive = 25\n",
        gateway.link_key, gateway.public_address, link.port, link.network
    );
    resources.prepare.extend(tunnel(link, address, &peer));
}

pub(super) fn key(facts: &Facts, address: Ipv4Addr) -> impl Iterator<Item = Resource> {
    let make = calls::link_checks::make_link_key(address);
    let task = one_time_task(Action::Install, "key for the link", make, &[UNIT]);
    let is_missing = facts.link_key_for(address).is_none();
    [disposable_directory(DIRECTORY, "root", 0o700)].into_iter().chain(is_missing.then_some(task))
}

/// One end of the link. `more` goes on from the `[Interface]` section of WireGuard's config.
pub(super) fn tunnel(link: Link, address: Ipv4Addr, more: &str) -> [Resource; 6] {
    let Link { network, mtu, .. } = link;
    let settings = format!(
        "NETWORK={network}\nGATEWAY={}\nADDRESS={address}\nMTU={mtu}\n",
        link.gateway_address()
    );
    let unit = format!(
        "[Unit]\nDescription=The tunnel between the lab and its cloud\n\
         Wants=network-online.target\nAfter=network-online.target\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=notify\nNotifyAccess=all\nRuntimeDirectory={UNIT}\nRuntimeDirectoryMode=0700\n\
         ExecStart={PROGRAM} run\nExecReload={PROGRAM} apply\nExecStopPost=-{PROGRAM} stop\n\
         Restart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n"
    );
    [
        executable(PROGRAM, include_str!("link.sh"), &[UNIT]),
        settings_file(&format!("{DIRECTORY}/settings"), &settings, &[UNIT]),
        settings_file(
            &format!("{DIRECTORY}/wireguard.conf"),
            &format!("MTU = {mtu}\nTable = off\n{more}"),
            &[UNIT],
        ),
        unit_file(UNIT, &unit),
        // A restart of the gateway's end would drop the link of every host.
        service(UNIT, ServiceState::Reloaded),
        service(UNIT, ServiceState::Running),
    ]
}

pub mod calls {
    cluster_host::calls! {
        link_checks in "link-checks.sh" {
            make_link_key(address);
            show_gateway_copy();
            forget_cloud();
            try_servers(; servers);
            try_link(address, mtu, seconds) -> "link";
        }
    }
}
