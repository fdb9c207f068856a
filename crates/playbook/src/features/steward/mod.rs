//! The steward, which is the controller's own `cluster`, and what an elastic node does for itself.

use super::prelude::*;
use crate::slurm::{AWAIT_NODES, RESUME_PROGRAM, SUSPEND_PROGRAM, Unavailable};

pub const PROGRAM: &str = "/usr/local/lib/cluster/cluster";
pub const STARTER: &str = "/usr/local/sbin/cluster-steward";
pub(crate) const LOG: &str = "/var/log/cluster-steward.log";
pub const DIRECTORY: &str = "/var/lib/cluster/steward";
pub const MATERIALS: &str = "/var/lib/cluster/steward/materials.json";
pub const DIRECTORY_PASSWORD: &str = "/var/lib/cluster/steward/directory-password";
const GUARD: UnitName = UnitName("cluster-guard");
const WATCHDOG: UnitName = UnitName("cluster-watchdog");
const AT_BOOT: &str = "[Install]\nWantedBy=multi-user.target\n";

/// A timer, the task of `cluster steward` that it runs, and the seconds between two runs.
type Task = (UnitName, &'static str, u64);
pub(super) const TEND: Task = (UnitName("cluster-tend.timer"), "tend", 15);
const SHIP_LOGS: Task = (UnitName("cluster-ship-logs.timer"), "ship-logs", 30);

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::Base, add),
        (Stage::AfterCompute, add_watchdog),
        (Stage::Tools, add_guard),
    ],
    packages,
    paths: &[
        STARTER,
        "/usr/local/lib/cluster",
        "/etc/sudoers.d/cluster-steward",
        "/etc/logrotate.d/cluster-steward",
    ],
    logs: &[
        Log { rank: 110, name: "steward", source: LogSource::File(LOG) },
        Log {
            rank: 120,
            name: "failed-nodes",
            source: LogSource::Directory("/var/log/cluster-failed"),
        },
    ],
    ..Feature::NONE
};

impl NodeContext<'_> {
    fn has_steward(&self) -> bool {
        self.node.has(Role::Controller) && self.spec.has_steward()
    }

    /// In a hybrid cluster only the gateway has.
    fn has_credentials(&self) -> bool {
        self.has_steward() && !self.spec.is_hybrid()
    }
}

fn packages(context: &NodeContext) -> Vec<Package> {
    let has_steward = context.has_steward();
    needed([
        (packages::IPTABLES, context.has_credentials()),
        (packages::SSH_CLIENT, has_steward),
        (packages::SUDO, has_steward),
    ])
}

/// Comes after the packages, and before the controller is given any rights.
fn add_guard(context: &NodeContext, resources: &mut NodeResources) {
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
        executable(path, include_str!("guard-credentials.sh"), &[GUARD]),
        unit_file(GUARD, &text),
        service(GUARD, ServiceState::Running),
    ]);
}

/// Comes before slurm.conf, which names these programs.
fn add(context: &NodeContext, resources: &mut NodeResources) {
    if !context.has_steward() {
        return;
    }
    let spec = context.spec;
    resources.configure.push(log_rotation());
    if spec.ships_logs() {
        timer(resources, SHIP_LOGS, "Sends the nodes' logs to CloudWatch");
    }
    if spec.is_metered() {
        timer(
            resources,
            TEND,
            "Counts what is spent, and compares Slurm's elastic nodes with the cloud's instances",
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
    resources.configure.extend([
        disposable_directory(DIRECTORY, "root", 0o700),
        private(MATERIALS, Content::Bytes(context.cluster.materials.stored(spec).into())),
        executable(STARTER, include_str!("steward-start.sh"), &[]),
        file("/etc/sudoers.d/cluster-steward", rule, Access { owner: "root", mode: 0o440 }, &[]),
        executable(RESUME_PROGRAM, through_sudo("resume"), &[]),
        executable(SUSPEND_PROGRAM, through_sudo("suspend"), &[]),
    ]);
    if spec.users.outside().is_some_and(|directory| directory.bind_password.is_some()) {
        let password = Content::WithPassword(String::new(), super::DIRECTORY_PASSWORD);
        resources.configure.push(private(DIRECTORY_PASSWORD, password));
    }
    if slurm::awaits_nodes(spec) {
        let state = slurm::state_directory(&spec.name);
        let text = include_str!("await-nodes.sh").replace("@STATE@", &state);
        resources.configure.push(executable(AWAIT_NODES, text, &[]));
    }
}

pub(super) fn log_rotation() -> Resource {
    let text =
        format!("{LOG} {{\n  size 20M\n  rotate 5\n  compress\n  missingok\n  copytruncate\n}}\n");
    settings_file("/etc/logrotate.d/cluster-steward", &text, &[])
}

pub(super) fn timer(resources: &mut NodeResources, (unit, task, seconds): Task, description: &str) {
    let service = format!(
        "ExecStart={PROGRAM} steward {task}\nTimeoutStartSec=15min\n\
         EnvironmentFile=-/etc/default/cluster-steward\nStandardOutput=append:{LOG}\nLogLevelMax=notice\nUMask=0077\n"
    );
    let timer = Timer {
        unit,
        description,
        has_start_limit: true,
        order: "",
        service: &service,
        first_after_seconds: seconds,
        repeat: Repeat::SecondsAfterEnd(seconds),
    };
    timer.add_to(resources);
}

fn add_watchdog(context: &NodeContext, resources: &mut NodeResources) {
    let Some(elastic_settings) = context.cluster.elastic_settings(context.node) else { return };
    let (path, name) = ("/etc/slurm/cluster-watchdog", &context.node.name);
    let reason =
        Unavailable::Lost.reason("it was shut down, as a spot instance is when AWS takes it back");
    let leased = if context.spec.budget.is_some() { " leased" } else { "" };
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
        executable(path, include_str!("watchdog.sh"), &[WATCHDOG]),
        unit_file(WATCHDOG, &text),
    ]);
    resources.service(WATCHDOG, ServiceState::Running);
}
