//! The controller's program that tells the admins of faults, by mail and in a chat, and the heartbeat.

use cluster_core::{
    model::names::{PackageName, fixed},
    spec::{Alerts, Role},
};
use cluster_host::{
    resource::{Access, Content, Directory, PasswordName, Resource, ServiceState},
    script::Script,
};

use super::{NodeContext, NodeResources, file, mail, program, settings_file};
use crate::{calls, slurm::mail::PROGRAM};

const HEARTBEAT_TIMER: &str = "cluster-heartbeat.timer";

impl NodeContext<'_> {
    pub(super) fn has_outbox(&self) -> bool {
        self.node.has(Role::Controller) && self.cluster.spec.has_outbox()
    }
}

pub(super) fn packages(context: &NodeContext) -> Vec<PackageName> {
    let has_urls = context.has_outbox() && context.cluster.spec.alerts != Alerts::default();
    ["curl", "ca-certificates"].into_iter().filter(|_| has_urls).map(fixed).collect()
}

/// Comes before slurm.conf, which names the program.
pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    if !context.has_outbox() {
        return;
    }
    let spec = &context.cluster.spec;
    let script = mail::add_settings(spec, Script::new()).call(calls::alerts::do_task(&spec.name));
    resources.configure.extend([
        Resource::Directory(Directory {
            path: fixed("/var/spool/cluster-mail"),
            access: Access { owner: "slurm", mode: 0o700 },
            disposable: true,
        }),
        // After a boot, slurmctld can have mail before the timer has run.
        settings_file(
            "/etc/tmpfiles.d/cluster-mail.conf",
            "d /run/cluster-mail 0700 slurm slurm\n",
            &[],
        ),
        program(PROGRAM, script),
    ]);
    if spec.alerts.webhook.is_some() {
        resources.configure.push(url_file("webhook", PasswordName::Webhook, "cluster-mail.timer"));
    }
    if spec.mail.is_some() || spec.alerts.webhook.is_some() {
        let description = "Tells the admins of faults, and sends the messages that wait";
        add_timer(resources, "cluster-mail", description, "timer", 30);
    }
    if spec.alerts.heartbeat.is_some() {
        resources.configure.push(url_file("heartbeat", PasswordName::Heartbeat, HEARTBEAT_TIMER));
        let description = "Calls the heartbeat's URL while slurmctld answers";
        add_timer(resources, "cluster-heartbeat", description, "heartbeat", 60);
    }
}

/// A config file for curl. The restart of `timer` has a new URL tried at once.
fn url_file(name: &str, secret: PasswordName, timer: &str) -> Resource {
    let path = format!("/etc/slurm/cluster-alerts-{name}");
    let content = Content::WithPassword("url = ".into(), secret);
    file(&path, content, Access { owner: "slurm", mode: 0o600 }, &[timer])
}

fn add_timer(
    resources: &mut NodeResources,
    unit: &str,
    description: &str,
    task: &str,
    seconds: u32,
) {
    let start = format!("[Unit]\nDescription={description}\nStartLimitIntervalSec=0\n");
    // A site that needs a proxy names it in /etc/environment.
    let service = format!(
        "{start}After=slurmctld.service\n\n[Service]\nType=oneshot\nUser=slurm\nExecStart={PROGRAM} {task}\n\
         EnvironmentFile=-/etc/environment\nTimeoutStartSec=5min\nLogLevelMax=notice\n\
         RuntimeDirectory=cluster-mail\nRuntimeDirectoryMode=700\nRuntimeDirectoryPreserve=yes\n"
    );
    let schedule = format!(
        "{start}\n[Timer]\nOnActiveSec=0\nOnUnitInactiveSec={seconds}\nAccuracySec=1\n\n[Install]\nWantedBy=timers.target\n"
    );
    let timer = format!("{unit}.timer");
    resources.configure.extend([
        settings_file(&format!("/etc/systemd/system/{unit}.service"), &service, &[]),
        settings_file(&format!("/etc/systemd/system/{timer}"), &schedule, &[&timer]),
    ]);
    resources.service(fixed(&timer), ServiceState::Running);
}
