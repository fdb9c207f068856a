//! The steward, which is the controller's own `cluster`, and what an elastic node does for itself.

use cluster_core::{
    model::names::{PackageName, fixed},
    spec::Role,
};
use cluster_host::resource::{
    Access, Content, Directory, PasswordName, Resource, Service, ServiceState,
};

use super::{HEADER, NodeContext, NodeResources, file, settings_file};
use crate::slurm::{self, AWAIT_NODES, RESUME_PROGRAM, SUSPEND_PROGRAM, Unavailable};

pub const PROGRAM: &str = "/usr/local/lib/cluster/cluster";
pub const STARTER: &str = "/usr/local/sbin/cluster-steward";
pub const LOG: &str = "/var/log/cluster-steward.log";
pub const DIRECTORY: &str = "/var/lib/cluster/steward";
pub const MATERIALS: &str = "/var/lib/cluster/steward/materials.json";
pub const DIRECTORY_PASSWORD: &str = "/var/lib/cluster/steward/directory-password";
const GUARD: &str = "cluster-guard";
const WATCHDOG: &str = "cluster-watchdog";
const AT_BOOT: &str = "[Install]\nWantedBy=multi-user.target\n";

impl NodeContext<'_> {
    fn has_steward(&self) -> bool {
        self.node.has(Role::Controller) && self.cluster.spec.has_steward()
    }

    /// In a hybrid cluster only the gateway has.
    fn has_credentials(&self) -> bool {
        self.has_steward() && !self.cluster.spec.is_hybrid()
    }
}

fn program(path: &str, text: impl Into<String>, restarts: &[&str]) -> Resource {
    file(path, Content::Text(text.into()), Access::ROOT_EXECUTABLE, restarts)
}

fn unit(name: &str, text: &str, restarts: &[&str]) -> Resource {
    settings_file(&format!("/etc/systemd/system/{name}"), text, restarts)
}

pub(super) fn packages(context: &NodeContext) -> Vec<PackageName> {
    let guard = context.has_credentials().then_some("iptables");
    guard
        .into_iter()
        .chain(["openssh-client", "sudo"])
        .filter(|_| context.has_steward())
        .map(fixed)
        .collect()
}

/// Comes after the packages, and before the controller is given any rights.
pub(super) fn add_guard(context: &NodeContext, resources: &mut NodeResources) {
    if !context.has_credentials() {
        return;
    }
    let path = "/etc/slurm/cluster-guard-credentials";
    // Routing rules keep all but root away until the firewall does, so they stay if the script fails.
    // networkd removes the rules that it does not know, unless they say that they are the kernel's.
    let rules = |key: &str, verb: &str| {
        let rule = |(family, address)| {
            format!(
                "{key}=-ip {family} rule {verb} priority 1 to {address} uidrange 1-4294967294 protocol kernel prohibit\n"
            )
        };
        [("-4", "169.254.169.254"), ("-6", "fd00:ec2::254")].map(rule).concat()
    };
    let (close, open) = (rules("ExecStartPre", "add"), rules("ExecStartPost", "delete"));
    let text = format!(
        "[Unit]\nDescription=Keeps users from the controller's cloud credentials\n\
         Before=ssh.service systemd-user-sessions.service cron.service\nAfter=ufw.service nftables.service\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\n{close}ExecStart={path} on\n{open}ExecStop={path} off\n\n{AT_BOOT}"
    );
    resources.prepare.extend([
        program(path, include_str!("../../shell/guard-credentials.sh"), &[GUARD]),
        unit(&format!("{GUARD}.service"), &text, &[GUARD]),
        Resource::Service(Service { unit: fixed(GUARD), state: ServiceState::Running }),
    ]);
}

/// Comes before slurm.conf, which names these programs.
pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    if !context.has_steward() {
        return;
    }
    let spec = &context.cluster.spec;
    resources.configure.push(log_rotation());
    if spec.ships_logs() {
        timer(resources, "ship-logs", "Sends the nodes' logs to CloudWatch", 30);
    }
    if spec.is_metered() {
        timer(
            resources,
            "tend",
            "Counts what is spent, and compares Slurm's elastic nodes with the cloud's instances",
            15,
        );
    }
    if !spec.is_elastic() {
        return;
    }
    let private =
        |path: &str, content| file(path, content, Access { owner: "root", mode: 0o600 }, &[]);
    let through_sudo =
        |task| format!("#!/bin/sh\n{HEADER}exec /usr/bin/sudo -n {STARTER} {task} \"$1\"\n");
    let rule = Content::Text(format!("{HEADER}slurm ALL=(root) NOPASSWD: {STARTER}\n"));
    let access = Access { owner: "root", mode: 0o700 };
    resources.configure.extend([
        Resource::Directory(Directory { path: fixed(DIRECTORY), access, disposable: true }),
        private(MATERIALS, Content::Bytes(context.cluster.materials.stored(spec).into())),
        program(STARTER, include_str!("../../shell/steward-start.sh"), &[]),
        file("/etc/sudoers.d/cluster-steward", rule, Access { owner: "root", mode: 0o440 }, &[]),
        program(RESUME_PROGRAM, through_sudo("resume"), &[]),
        program(SUSPEND_PROGRAM, through_sudo("suspend"), &[]),
    ]);
    if spec.users.outside().is_some_and(|directory| directory.bind_password.is_some()) {
        let password = Content::WithPassword(String::new(), PasswordName::Directory);
        resources.configure.push(private(DIRECTORY_PASSWORD, password));
    }
    if slurm::awaits_nodes(spec) {
        let state = slurm::state_directory(&spec.name);
        let text = include_str!("../../shell/await-nodes.sh").replace("@STATE@", &state);
        resources.configure.push(program(AWAIT_NODES, text, &[]));
    }
}

pub(super) fn log_rotation() -> Resource {
    let text =
        format!("{LOG} {{\n  size 20M\n  rotate 5\n  compress\n  missingok\n  copytruncate\n}}\n");
    settings_file("/etc/logrotate.d/cluster-steward", &text, &[])
}

pub(super) fn timer(resources: &mut NodeResources, task: &str, description: &str, seconds: u8) {
    let (name, start) =
        (format!("cluster-{task}"), format!("[Unit]\nDescription={description}\n\n"));
    let service = format!(
        "{start}[Service]\nType=oneshot\nExecStart={PROGRAM} steward {task}\nTimeoutStartSec=15min\n\
         EnvironmentFile=-/etc/default/cluster-steward\nStandardOutput=append:{LOG}\nLogLevelMax=notice\nUMask=0077\n"
    );
    let timer = format!(
        "{start}[Timer]\nOnActiveSec={seconds}\nOnUnitInactiveSec={seconds}\nAccuracySec=1\n\n\
         [Install]\nWantedBy=timers.target\n"
    );
    let timer_name = format!("{name}.timer");
    resources.configure.push(unit(&format!("{name}.service"), &service, &[]));
    resources.configure.push(unit(&timer_name, &timer, &[&timer_name]));
    resources.service(fixed(&timer_name), ServiceState::Running);
}

/// Comes after slurmd.
pub(super) fn add_watchdog(context: &NodeContext, resources: &mut NodeResources) {
    let Some(elastic_settings) = context.cluster.elastic_settings(context.node) else { return };
    let (path, name) = ("/etc/slurm/cluster-watchdog", &context.node.name);
    let reason =
        Unavailable::Lost.reason("it was shut down, as a spot instance is when AWS takes it back");
    let leased = if context.cluster.spec.budget.is_some() { " leased" } else { "" };
    let place = if context.cluster.is_beyond_link(context.node) {
        "Environment=BEYOND_LINK=1\n"
    } else {
        ""
    };
    // At a shutdown it stops before all that it comes after.
    let text = format!(
        "[Unit]\nDescription=Ends this node if it loses its controller\n\
         After=network-online.target remote-fs.target munge.service slurmd.service slurmstepd.scope {name}_slurmstepd.scope\n\n\
         [Service]\n{place}ExecStart={path} watch {name} {}{leased}\nExecStop=-{path} leave {name} \"{reason}\"\nRestart=on-failure\n\n{AT_BOOT}",
        elastic_settings.orphan_timeout.0.as_secs()
    );
    resources.configure.extend([
        program(path, include_str!("../../shell/watchdog.sh"), &[WATCHDOG]),
        unit(&format!("{WATCHDOG}.service"), &text, &[WATCHDOG]),
    ]);
    resources.service(fixed(WATCHDOG), ServiceState::Running);
}
