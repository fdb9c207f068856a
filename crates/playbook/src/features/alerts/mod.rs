//! The controller's program that tells the admins of faults, by mail and in a chat, and the heartbeat.

use cluster_core::spec::Alerts;

use super::{mail, prelude::*};

pub(super) const PROGRAM: &str = "/usr/local/sbin/cluster-mail";
/// In memory, since a full disk is a thing to tell of.
const OUTBOX: &str = "/run/cluster-mail";
/// For the next boot.
const OUTBOX_COPY: &str = "/var/spool/cluster-mail";
const MAKE_OUTBOX: &str = "/etc/tmpfiles.d/cluster-mail.conf";
const TIMER: UnitName = UnitName("cluster-mail.timer");
const HEARTBEAT_TIMER: UnitName = UnitName("cluster-heartbeat.timer");

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Controller, add)],
    packages,
    paths: &[PROGRAM, OUTBOX_COPY, MAKE_OUTBOX],
    leftovers: &[OUTBOX],
    passwords: &[WEBHOOK, HEARTBEAT],
    grants,
    checks: &[Check { on: CheckedOn::Controller("looking at mail and alerts"), ask, judge }],
    ..Feature::NONE
};

/// Its file is a config file for curl, like the next.
const WEBHOOK: Password = Password {
    name: PasswordName("Webhook"),
    source: |spec| Some(Source::Url("alerts.webhook", spec.alerts.webhook.as_ref()?)),
    quote: None,
    path: "/etc/slurm/cluster-alerts-webhook",
    prefix: "url = ",
};
const HEARTBEAT: Password = Password {
    name: PasswordName("Heartbeat"),
    source: |spec| Some(Source::Url("alerts.heartbeat", spec.alerts.heartbeat.as_ref()?)),
    path: "/etc/slurm/cluster-alerts-heartbeat",
    ..WEBHOOK
};

/// The section of `check_outbox` that shows a fault, and the finding's code, message and remedy.
pub(super) type Fault = (&'static str, Code, &'static str, &'static str);
const FAULTS: [Fault; 3] = [
    (
        "chat-waiting",
        Code::AlertNotSent,
        "alerts are waiting, because the chat's webhook does not accept them",
        "check `alerts.webhook` in the config; each alert is tried again for three days",
    ),
    (
        "chat-lost",
        Code::AlertNotSent,
        "the chat has missed alerts, because its webhook never took them",
        "check `alerts.webhook` in the config",
    ),
    (
        "heartbeat",
        Code::AlertNotSent,
        "the last heartbeat did not get through",
        "check `alerts.heartbeat` in the config; the controller tries again every minute",
    ),
];

impl NodeContext<'_> {
    fn has_outbox(&self) -> bool {
        self.node.has(Role::Controller) && self.spec.has_outbox()
    }
}

/// Whether anything comes of [`tell_person`].
pub fn reaches_people(spec: &Spec) -> bool {
    spec.mail.is_some()
}

/// For the controller.
pub fn tell_person(person: &str, subject: &str) -> Script {
    calls::outbox_tools::tell_person(PROGRAM, person, subject).into()
}

/// The line for the backup's unit, with which the admins are told if it fails.
pub(super) fn after_backup(context: &NodeContext) -> String {
    let line = format!(
        "ExecStopPost=-/usr/bin/setpriv --reuid slurm --regid slurm --groups systemd-journal {PROGRAM} backup\n"
    );
    if context.has_outbox() { line } else { String::new() }
}

fn packages(context: &NodeContext) -> Vec<Package> {
    let has_urls = context.has_outbox() && context.spec.alerts != Alerts::default();
    needed([(packages::CURL, has_urls), (packages::AUTHORITIES, has_urls)])
}

fn grants(spec: &Spec, grants: &mut Grants) {
    if spec.alerts.webhook.is_some() {
        grants.add("alerts", LossKind::Setting, "turns off", "the alerts to the chat");
    }
    if spec.alerts.heartbeat.is_some() {
        grants.add("alerts", LossKind::Setting, "turns off", "the heartbeat");
    }
}

fn add(context @ NodeContext { spec, .. }: &NodeContext, resources: &mut NodeResources) {
    if !context.has_outbox() {
        return;
    }
    let task = calls::alerts::do_task(&spec.name, OUTBOX, OUTBOX_COPY);
    resources.configure.extend([
        disposable_directory(OUTBOX_COPY, "slurm", 0o700),
        // After a boot, slurmctld can have mail before the timer has run.
        settings_file(MAKE_OUTBOX, &format!("d {OUTBOX} 0700 slurm slurm\n"), &[]),
        program(PROGRAM, mail::add_settings(spec, Script::new()).call(task), &[]),
    ]);
    // The restart of a timer has a new URL tried at once.
    if spec.alerts.webhook.is_some() {
        resources.configure.push(WEBHOOK.file("", "slurm", &[TIMER]));
    }
    if spec.mail.is_some() || spec.alerts.webhook.is_some() {
        let description = "Tells the admins of faults, and sends the messages that wait";
        add_timer(resources, TIMER, description, "timer", 30);
    }
    if spec.alerts.heartbeat.is_some() {
        resources.configure.push(HEARTBEAT.file("", "slurm", &[HEARTBEAT_TIMER]));
        let description = "Calls the heartbeat's URL while slurmctld answers";
        add_timer(resources, HEARTBEAT_TIMER, description, "heartbeat", 60);
    }
}

fn add_timer(
    resources: &mut NodeResources,
    unit: UnitName,
    description: &str,
    task: &str,
    seconds: u64,
) {
    // A site that needs a proxy names it in /etc/environment.
    let service = format!(
        "User=slurm\nExecStart={PROGRAM} {task}\n\
         EnvironmentFile=-/etc/environment\nTimeoutStartSec=5min\nLogLevelMax=notice\n\
         RuntimeDirectory=cluster-mail\nRuntimeDirectoryMode=700\nRuntimeDirectoryPreserve=yes\n"
    );
    let timer = Timer {
        unit,
        description,
        has_start_limit: false,
        order: "After=slurmctld.service\n",
        service: &service,
        first_after_seconds: 0,
        repeat: Repeat::SecondsAfterEnd(seconds),
    };
    timer.add_to(resources);
}

fn ask(CheckedNode { spec, .. }: &CheckedNode) -> Option<Script> {
    spec.has_outbox().then(|| calls::outbox_tools::check_outbox(OUTBOX, mail::SETTINGS).into())
}

fn judge(_: &CheckedNode, answer: &Answer) -> Vec<Finding> {
    let finding = |(section, code, message, remedy): Fault| {
        let words = answer.section(section).filter(|it| !it.is_empty())?;
        Some(Finding::warning(code, message).log(words).remedy(remedy))
    };
    mail::FAULTS.into_iter().chain(FAULTS).filter_map(finding).collect()
}

pub mod calls {
    use crate::features::mail::calls::mail;

    cluster_host::calls! {
        alert_urls in "alert-urls.sh" {}
        alerts in "alerts.sh" needs [outbox, mail, alert_urls] {
            do_task(cluster, outbox, copy);
        }
        outbox in "outbox.sh" needs [alert_urls, mail] {}
        outbox_tools in "outbox-tools.sh" {
            check_outbox(directory, relay_settings);
            tell_person(program, person, subject);
        }
    }
}
