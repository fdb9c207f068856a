//! Whether the controller's mail, chat messages and heartbeat get out.

use cluster_core::{
    model::finding::{Code, Finding},
    spec::Spec,
};
use cluster_host::{remote::Remote, script::Script};

use crate::calls;

const WAITS: &str =
    "check `mail` in the config, and the address; each mail is tried again for three days";

/// The section of the answer that shows a fault, and the finding's code, message and remedy.
const FAULTS: [(&str, Code, &str, &str); 7] = [
    (
        "admins-waiting",
        Code::MailNotSent,
        "an admin's mail is waiting, because the mail relay does not accept it",
        WAITS,
    ),
    (
        "admins-lost",
        Code::MailNotSent,
        "an admin has missed an alert, because the mail relay has permanently refused it or never took it",
        "correct or remove the address, in `mail.admins` or in the person's `email`, and run `cluster up`",
    ),
    (
        "jobs-waiting",
        Code::MailNotSent,
        "some jobs' mail is waiting, because the mail relay does not accept it",
        WAITS,
    ),
    (
        "jobs-lost",
        Code::MailNotSent,
        "in the last three days the mail relay has permanently refused some mail about jobs, or never took it",
        "check the addresses in the relay's answer",
    ),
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

pub(super) async fn check(controller: &Remote, spec: &Spec) -> Vec<Finding> {
    if !spec.has_outbox() {
        return Vec::new();
    }
    let script = Script::of(calls::doctor_outbox::check_outbox());
    let answer = match controller.query("looking at mail and alerts", script).await {
        Ok(answer) => answer,
        Err(finding) => return vec![finding],
    };
    let finding = |(section, code, message, remedy): (&str, Code, &str, &str)| {
        let words = answer.section(section).filter(|it| !it.is_empty())?;
        Some(Finding::warning(code, message).log(words).remedy(remedy).on(&controller.label))
    };
    FAULTS.into_iter().filter_map(finding).collect()
}
