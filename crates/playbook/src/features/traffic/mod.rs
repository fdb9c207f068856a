//! The firewall that keeps a cloud's machine to its allowances of traffic.

use cluster_core::spec::Channel;

use super::prelude::*;
use crate::cluster::Origin;

const PRIVATE: &str = "{ 10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16 }";
/// An admin must be able to log in and to delete files, and the meter to reach AWS, whatever is used up.
const TRICKLE: &str = "\
    tcp sport 22 limit rate 4 kbytes/second burst 4 mbytes accept
    tcp sport 22 drop
    tcp dport 2049 limit rate 2 kbytes/second burst 4 mbytes accept
    meta skuid 0 limit rate 2 kbytes/second burst 4 mbytes accept
    drop";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::AfterController, add)],
    packages: |context| needed([(packages::NFTABLES, context.counts_traffic())]),
    paths: &["/usr/local/sbin/cluster-traffic", "/usr/local/sbin/cluster-traffic-stop"],
    ..Feature::NONE
};

impl NodeContext<'_> {
    fn counts_traffic(&self) -> bool {
        self.spec.budget.is_some() && (self.node.machine.is_some() || self.node.elastic.is_some())
    }
}

fn add(context: &NodeContext, resources: &mut NodeResources) {
    if !context.counts_traffic() {
        return;
    }

    let task = BootTask {
        unit: UnitName("cluster-traffic"),
        description: "Keeps this machine's traffic within the budget",
        order: "Wants=network-online.target\nAfter=network-online.target nftables.service\nBefore=slurmd.service\n",
        start: Script::strict().call(calls::traffic::count_traffic(rules(context))),
        stop: Some(Script::strict().call(calls::traffic::stop_counting())),
    };
    task.add_to(resources);
}

fn rules(NodeContext { cluster, node, .. }: &NodeContext) -> String {
    let channels = cluster.spec.channels();
    let count = |channel: Channel, packets: &str| match channels.contains(&channel) {
        true => format!("{packets} quota name \"{channel}\" goto held_back"),
        false => String::new(),
    };
    let own_efs = cluster.shares.iter().filter(|it| !it.share.is_borrowed()).filter_map(|it| {
        let Origin::Managed(place) = &it.origin else { return None };
        Some(it.by_zone.values().chain([place]))
    });
    let efs = join(own_efs.flatten().filter_map(|it| Some(it.as_str().split_once(':')?.0)), ", ");
    let lab = join(cluster.linked_nodes().map(|it| it.address), ", ");
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    if !efs.is_empty() {
        // Shorter packets ask for data, and bring none.
        sent.push(count(Channel::Files, &format!("ip daddr {{ {efs} }} meta length > 512")));
    }
    if !lab.is_empty() {
        // The gateway can be in another zone.
        if node.zone.is_some() {
            sent.push(count(Channel::Zones, &format!("ip daddr {{ {lab} }}")));
            received.push(count(Channel::Zones, &format!("ip saddr {{ {lab} }} tcp dport != 22")));
        }
        sent.push(count(Channel::Lab, &format!("ip daddr {{ {lab} }}")));
        sent.push(format!("ip daddr {{ {lab} }} accept"));
    }
    sent.extend([
        "ip daddr @near accept\nip daddr @free accept".into(),
        "ip daddr { 169.254.0.0/16, 224.0.0.0/3 } accept\nip6 daddr fc00::/6 accept".into(),
        count(Channel::Zones, &format!("ip daddr {PRIVATE} th dport != 53")),
        format!("ip daddr {PRIVATE} accept"),
        count(Channel::Internet, ""),
    ]);
    // What the cluster's other machines send, they count themselves. Lustre's servers can't.
    received.push(count(Channel::Zones, "ip saddr != @near tcp sport 988"));
    let quota = |it: &Channel| format!("quota {it} {{ over {} bytes; }}", it.least_allowance());
    let set = |name| format!("set {name} {{ type ipv4_addr; flags interval; auto-merge; }}");
    let hook = |hook: &str, device: &str, chain: &str| {
        format!(
            "chain {hook}_hook {{\ntype filter hook {hook} priority 300;\n\
             {device} \"eth*\" jump {chain}\n{device} \"en*\" jump {chain}\n}}"
        )
    };
    let lines = channels.iter().map(quota).chain([
        set("near"),
        set("free"),
        format!("chain held_back {{\n{TRICKLE}\n}}"),
        format!("chain sent {{\n{}\n}}", sent.join("\n")),
        format!("chain received {{\n{}\n}}", received.join("\n")),
        hook("postrouting", "oifname", "sent"),
        hook("prerouting", "iifname", "received"),
    ]);
    format!("table inet cluster_traffic {{\n{}\n}}", join(lines, "\n"))
}

pub mod calls {
    cluster_host::calls! {
        traffic in "traffic.sh" {
            count_traffic(rules);
            stop_counting();
            show_traffic(digest, networks);
            set_limit(counter, channel, limit);
        }
    }
}
