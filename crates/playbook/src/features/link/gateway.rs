//! The gateway of a hybrid cluster. It has no Slurm and no munge key.

use cluster_core::{
    sites::{provider::ADMIN_KEYS_DIRECTORY, transport::SHELL_READY},
    spec::Link,
};
use cluster_host::stored;

use crate::{
    cluster::link::GatewayCopy,
    features::{prelude::*, steward},
};

/// On the root disk, so that it goes with the machine.
pub const COPY: &str = "/etc/cluster-link/gateway.json";
const SERVE: &str = "/usr/local/sbin/cluster-serve";

pub fn resources_of(cluster: &Cluster, link: Link, facts: &Facts) -> NodeResources {
    let (address, mut resources) = (link.gateway_address(), NodeResources::default());
    let packages = packages::WIREGUARD.names().chain(packages::LOGROTATE.names());
    resources.prepare.push(Resource::Packages(packages.collect()));
    resources.prepare.extend(super::key(facts, address));
    // Each peer has only its own address, so the rest of the campus is out of reach.
    let peers = cluster.linked_nodes().filter_map(|node| {
        let key = node.link_key.as_ref()?;
        Some(format!(
            "\n# {}\n[Peer]\nPublicKey = {key}\nAllowedIPs = {}/32\n",
            node.name, node.address
        ))
    });
    let more = format!("ListenPort = {}\n{}", link.port, join(peers, ""));
    resources.prepare.extend(super::tunnel(link, address, &more));

    let serve = include_str!("gateway-serve.sh").replace("@READY@", SHELL_READY);
    let copy = Content::Text(stored::text(&copy(cluster)));
    resources.configure.extend([
        file(COPY, copy, Access { owner: "root", mode: 0o600 }, &[]),
        executable(SERVE, serve, &[]),
        steward::log_rotation(),
    ]);
    add_keys(cluster, &mut resources);
    steward::timer(
        &mut resources,
        steward::TEND,
        "Counts what is spent, and ends the nodes of a lab that has fallen silent",
    );
    resources
}

fn copy(cluster: &Cluster) -> GatewayCopy {
    GatewayCopy {
        cluster_id: cluster.id.clone(),
        config: cluster.spec.cloud_config(),
        seconds_for_hooks: cluster.spec.time_for_hooks().as_secs(),
        nodes: cluster.nodes.iter().filter(|it| cluster.is_beyond_link(it)).cloned().collect(),
        admin_keys: cluster.admin.iter().flat_map(|it| &it.keys).cloned().collect(),
    }
}

/// The lab's controller is an admin of the nodes. Here it can only give orders, and only through the tunnel.
fn add_keys(cluster: &Cluster, resources: &mut NodeResources) {
    let controller = &cluster.controller;
    let key = controller.sshd.as_ref().and_then(|it| it.stewards_key());
    let line = key
        .map(|key| format!("restrict,from=\"{}\",command=\"{SERVE}\" {key}\n", controller.address));
    let path = |user: &str| format!("{ADMIN_KEYS_DIRECTORY}/{user}");
    resources.configure.push(settings_file(&path("root"), &line.unwrap_or_default(), &[]));
    if let Some(admin) = &cluster.admin {
        let keys = admin.keys.iter().filter(|it| Some(*it) != key).map(|it| format!("{it}\n"));
        resources.configure.push(settings_file(&path(admin.user.as_str()), &join(keys, ""), &[]));
    }
}
