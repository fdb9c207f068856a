//! Packages for nodes with no way to the internet, through a proxy on the controller.

use super::prelude::*;

const UNIT: UnitName = UnitName("cluster-proxy");
const CONFIG: &str = "/etc/cluster-proxy.conf";
const APT_CONFIG: &str = "/etc/apt/apt.conf.d/90cluster-proxy";
const PORT: u16 = 3128;

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Start, add_client), (Stage::Servers, add_server)],
    packages: |context| needed([(packages::TINYPROXY, context.is_proxy())]),
    paths: &[CONFIG, APT_CONFIG],
    ..Feature::NONE
};

impl NodeContext<'_> {
    pub(super) fn is_proxy(&self) -> bool {
        self.node.has(Role::Controller) && !self.cluster.proxy_clients.is_empty()
    }
}

fn add_client(context: &NodeContext, resources: &mut NodeResources) {
    if context.cluster.proxy_clients.contains(&context.node.address) {
        let proxy = format!("\"http://{}:{PORT}\";\n", context.cluster.controller.address);
        let text = format!("Acquire::http::Proxy {proxy}Acquire::https::Proxy {proxy}");
        resources.prepare.push(settings_file(APT_CONFIG, &text, &[]));
    }
}

fn add_server(context: &NodeContext, resources: &mut NodeResources) {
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
        unit_file(UNIT, &unit),
        service(UNIT, ServiceState::Running),
    ]);
}
