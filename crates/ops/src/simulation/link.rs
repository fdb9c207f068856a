//! The tunnel of a hybrid cluster, as far as the product asks about it.

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_playbook::features::{gateway::COPY, link::UNIT};

use super::{
    machine::{File, Machine},
    shell::Call,
    world::World,
};

pub(super) const NOTE: &str = "/var/lib/cluster/cloud.json";
pub(super) const PUBLIC_KEY: &str = "/etc/cluster-link/key.pub";
pub(super) const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key.pub";
const CONFIG: &str = "/etc/cluster-link/wireguard.conf";

impl Machine {
    fn knows_peer(&self, peer: &Self) -> bool {
        let key = peer.files.get(PUBLIC_KEY).and_then(|it| it.text().split(' ').next());
        let config = self.files.get(CONFIG).filter(|_| self.running.contains_key(UNIT));
        !self.is_off && config.zip(key).is_some_and(|(config, key)| config.text().contains(key))
    }

    pub(super) fn change_link(&mut self, call: &Call) -> bool {
        match call.function.as_str() {
            "make_link_key" => {
                let key = BASE64.encode(format!("{:32}", format!("{} {}", self.name, self.boots)));
                self.write(PUBLIC_KEY, &format!("{key} {}", call.arguments[0]));
            }
            "forget_cloud" => self.remove(NOTE),
            _ => return false,
        }
        true
    }
}

impl World {
    /// Whether the lab's host at `address` and the gateway have each other's key.
    pub(super) fn is_linked(&self, address: &str) -> bool {
        let (host, gateway) =
            (&self.machines[address], self.machines.values().find(|it| it.name == "gateway"));
        gateway.is_some_and(|it| it.knows_peer(host) && host.knows_peer(it))
    }

    pub(super) fn answer_for_link(&self, address: &str, call: &mut Call) -> bool {
        match call.function.as_str() {
            "show_gateway_copy" => {
                let copy = self.machines[address].files.get(COPY);
                copy.map(File::text).iter().for_each(|it| call.section("gateway", it));
            }
            "try_link" => {
                call.section("link", if self.is_linked(address) { "works" } else { "silent" })
            }
            _ => return false,
        }
        true
    }
}
