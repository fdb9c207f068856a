//! The controller's mail: about jobs for their owners, and about faults for the admins.

use cluster_core::spec::Mail;

use super::{alerts, prelude::*, submit_script::has_submit_script};

const AUTHORITIES: &str = "/etc/slurm/cluster-mail-ca.pem";
pub(super) const SETTINGS: &str = "/etc/slurm/cluster-mail-settings";
/// The port on which TLS begins at once, and not after STARTTLS.
const IMPLICIT_TLS_PORT: u16 = 465;

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Controller, add)],
    packages,
    passwords: &[PASSWORD],
    slurm_options: |cluster, options| {
        if cluster.spec.mail.is_some() {
            options.set("MailProg", alerts::PROGRAM);
        }
    },
    submit_lua: submit_warning,
    grants: |spec, grants| {
        if spec.mail.is_some() {
            grants.add("mail", LossKind::Setting, "turns off", "mail about jobs and faults");
        }
    },
    ..Feature::NONE
};

const PASSWORD: Password = Password {
    name: PasswordName("Mail"),
    source: |spec| {
        Some(Source::Password("the mail relay's", spec.mail.as_ref()?.password.as_ref()?))
    },
    quote: None,
    path: "/etc/slurm/cluster-mail-password",
    prefix: "",
};

const WAITS: &str =
    "check `mail` in the config, and the address; each mail is tried again for three days";
pub(super) const FAULTS: [alerts::Fault; 4] = [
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
];

impl NodeContext<'_> {
    fn sends_mail(&self) -> Option<&Mail> {
        self.spec.mail.as_ref().filter(|_| self.node.has(Role::Controller))
    }
}

fn packages(context: &NodeContext) -> Vec<Package> {
    let Some(mail) = context.sends_mail() else { return Vec::new() };
    // A packaged queue, such as dma, would replace the site's own mail server. msmtp conflicts with none.
    needed([(packages::MSMTP, true), (packages::AUTHORITIES, mail.tls)])
}

/// Not beside a site's own script or program, which may deliver mail in other ways.
fn submit_warning(spec: &Spec) -> Option<String> {
    let people = spec.users.accounts.iter().filter(|(_, person)| person.contact.email.is_some());
    let warning = include_str!("warning.lua")
        .replace("HAS_RELAY", &spec.mail.is_some().to_string())
        .replace("HAS_DOMAIN", &spec.slurm.settings.get("MailDomain").is_some().to_string())
        .replace("PEOPLE", &join(people.map(|(name, _)| format!("[\"{name}\"] = true")), ", "));
    (has_submit_script(spec) && spec.slurm.settings.get("MailProg").is_none()).then_some(warning)
}

fn add(context: &NodeContext, resources: &mut NodeResources) {
    resources
        .configure
        .extend(context.sends_mail().into_iter().flat_map(|it| client_files(context, it)));
}

/// The calls that give the controller's program the addresses.
pub(super) fn add_settings(spec: &Spec, script: Script) -> Script {
    let Some(mail) = &spec.mail else { return script };
    let addresses = spec
        .users
        .accounts
        .iter()
        .filter_map(|(name, it)| Some(format!("{name}={}", it.contact.email.as_ref()?)));
    let admins = spec.admin_addresses(mail);
    script.call(calls::mail::use_address(addresses)).call(calls::mail::use_mail(&mail.from, admins))
}

fn client_files(context: &NodeContext, mail: &Mail) -> Vec<Resource> {
    let (host, port) = mail.relay.host_and_port();
    let (from, own_name) = (&mail.from, &context.node.hostname);
    let domain = from.as_str().rsplit('@').next().unwrap_or_default();
    let mut settings = format!(
        "account default\nhost {host}\nport {port}\nfrom {from}\ndomain {own_name}.{domain}\ntimeout 20\nsyslog LOG_MAIL\n"
    );
    let mut files = Vec::new();
    if mail.tls {
        let trusted = if mail.ca.is_some() { AUTHORITIES } else { SYSTEM_AUTHORITIES };
        let starttls = if port == IMPLICIT_TLS_PORT { "off" } else { "on" };
        settings += &format!("tls on\ntls_starttls {starttls}\ntls_trust_file {trusted}\n");
    }
    if let Some(location) = &mail.ca {
        files.push(plain_file(
            AUTHORITIES,
            Content::Bytes(context.cluster.materials.get(location)),
            &[],
        ));
    }
    if let Some(user) = &mail.user {
        settings += &format!("auth on\nuser {user}\npasswordeval cat {}\n", PASSWORD.path);
        files.push(PASSWORD.file("", "slurm", &[]));
    }
    files.push(settings_file(SETTINGS, &settings, &[]));
    files
}

pub(super) mod calls {
    use crate::features::alerts::calls::outbox;

    cluster_host::calls! {
        mail in "mail.sh" needs [outbox] {
            use_mail(sender; admins);
            use_address(; addresses);
        }
    }
}
