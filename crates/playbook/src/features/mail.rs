//! The controller's mail: about jobs for their owners, and about faults for the admins.

use cluster_core::{
    model::names::{PackageName, fixed},
    spec::{Mail, Role, Spec},
};
use cluster_host::{
    resource::{Access, Content, PasswordName, Resource},
    script::Script,
};

use super::{NodeContext, NodeResources, SYSTEM_AUTHORITIES, file, settings_file};
use crate::{
    calls,
    slurm::mail::{PROGRAM, SUBMIT_SCRIPT, submit_script},
};

const AUTHORITIES: &str = "/etc/slurm/cluster-mail-ca.pem";
const PASSWORD: &str = "/etc/slurm/cluster-mail-password";
/// The port on which TLS begins at once, and not after STARTTLS.
const IMPLICIT_TLS_PORT: u16 = 465;

impl NodeContext<'_> {
    fn sends_mail(&self) -> Option<&Mail> {
        self.cluster.spec.mail.as_ref().filter(|_| self.node.has(Role::Controller))
    }
}

pub(super) fn packages(context: &NodeContext) -> Vec<PackageName> {
    let Some(mail) = context.sends_mail() else { return super::alerts::packages(context) };
    // A packaged queue, such as dma, would replace the site's own mail server. msmtp conflicts with none.
    ["msmtp"]
        .into_iter()
        .chain(mail.tls.then_some("ca-certificates"))
        .map(fixed)
        .chain(super::alerts::packages(context))
        .collect()
}

/// The line for the backup's unit.
pub(super) fn after_backup(context: &NodeContext) -> String {
    let line = format!(
        "ExecStopPost=-/usr/bin/setpriv --reuid slurm --regid slurm --groups systemd-journal {PROGRAM} backup\n"
    );
    if context.has_outbox() { line } else { String::new() }
}

/// Comes before slurm.conf, which names these files.
pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    let spec = &context.cluster.spec;
    // slurmctld reads it again whenever it changes.
    let script = submit_script(spec).filter(|_| context.node.has(Role::Controller));
    resources
        .configure
        .extend(script.map(|it| file(SUBMIT_SCRIPT, Content::Text(it), Access::ROOT_FILE, &[])));
    let Some(mail) = context.sends_mail() else { return };
    resources.configure.extend(client_files(context, mail));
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
        files.push(file(
            AUTHORITIES,
            Content::Bytes(context.cluster.materials.get(location)),
            Access::ROOT_FILE,
            &[],
        ));
    }
    if let Some(user) = &mail.user {
        settings += &format!("auth on\nuser {user}\npasswordeval cat {PASSWORD}\n");
        let password = Content::WithPassword(String::new(), PasswordName::Mail);
        files.push(file(PASSWORD, password, Access { owner: "slurm", mode: 0o600 }, &[]));
    }
    files.push(settings_file("/etc/slurm/cluster-mail-settings", &settings, &[]));
    files
}
