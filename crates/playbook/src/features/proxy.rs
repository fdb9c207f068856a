//! Packages for nodes with no way to the internet, through a proxy on the controller.

use cluster_core::{
    model::names::{PackageName, fixed, join},
    spec::Role,
};
use cluster_host::resource::{Resource, Service, ServiceState};

use super::{NodeContext, NodeResources, settings_file};

const UNIT: &str = "cluster-proxy";
const CONFIG: &str = "/etc/cluster-proxy.conf";
const PORT: u16 = 3128;

impl NodeContext<'_> {
    pub(super) fn is_proxy(&self) -> bool {
        self.node.has(Role::Controller) && !self.cluster.proxy_clients.is_empty()
    }
}

pub(super) fn package(context: &NodeContext) -> Option<PackageName> {
    context.is_proxy().then(|| fixed("tinyproxy-bin"))
}

/// Comes before the packages.
pub(super) fn add_client(context: &NodeContext, resources: &mut NodeResources) {
    if context.cluster.proxy_clients.contains(&context.node.address) {
        let proxy = format!("\"http://{}:{PORT}\";\n", context.cluster.controller.address);
        let text = format!("Acquire::http::Proxy {proxy}Acquire::https::Proxy {proxy}");
        resources.prepare.push(settings_file("/etc/apt/apt.conf.d/90cluster-proxy", &text, &[]));
    }
}

/// Comes after them.
pub(super) fn add_server(context: &NodeContext, resources: &mut NodeResources) {
    if !context.is_proxy() {
        return;
    }
    let clients = context.cluster.proxy_clients.iter().map(|address| format!("Allow {address}\n"));
    let config = format!(
        "Port {PORT}\nListen {}\nMaxClients 1000\nLogLevel Warning\nConnectPort 443\n{}",
        context.node.address,
        join(clients, "")
    );
    // Its clients must reach neither the controller's cloud credentials nor its local ports.
    let unit = format!(
        "[Unit]\nDescription=Fetches packages for the cluster's private nodes\n\
         Wants=network-online.target\nAfter=network-online.target\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStart=tinyproxy -d -c {CONFIG}\nDynamicUser=yes\nLimitNOFILE=4096\n\
         IPAddressDeny=link-local localhost fd00:ec2::/32\nIPAddressAllow=127.0.0.53\n\
         Restart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n"
    );
    resources.prepare.extend([
        settings_file(CONFIG, &config, &[UNIT]),
        settings_file(&format!("/etc/systemd/system/{UNIT}.service"), &unit, &[UNIT]),
        Resource::Service(Service { unit: fixed(UNIT), state: ServiceState::Running }),
    ]);
}
