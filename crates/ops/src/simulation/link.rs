//! The tunnel of a hybrid cluster, as far as the product asks about it.

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_playbook::features::link::UNIT;

use super::{machine::Machine, world::World};

pub(super) const NOTE: &str = "/var/lib/cluster/cloud.json";
pub(super) const PUBLIC_KEY: &str = "/etc/cluster-link/key.pub";
pub(super) const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key.pub";
const CONFIG: &str = "/etc/cluster-link/wireguard.conf";

impl Machine {
    fn knows_peer(&self, peer: &Self) -> bool {
        let key = peer.files.get(PUBLIC_KEY).and_then(|it| it.text().split(' ').next());
        let config = self.files.get(CONFIG).filter(|_| self.running.contains_key(UNIT.0));
        !self.is_off && config.zip(key).is_some_and(|(config, key)| config.text().contains(key))
    }

    pub(super) fn make_link_key(&mut self, address: &str) {
        let key = BASE64.encode(format!("{:32}", format!("{} {}", self.name, self.boots)));
        self.write(PUBLIC_KEY, &format!("{key} {address}"));
    }
}

impl World {
    /// Whether the lab's host at `address` and the gateway have each other's key.
    pub(super) fn is_linked(&self, address: &str) -> bool {
        let (host, gateway) =
            (&self.machines[address], self.machines.values().find(|it| it.name == "gateway"));
        gateway.is_some_and(|it| it.knows_peer(host) && host.knows_peer(it))
    }
}
