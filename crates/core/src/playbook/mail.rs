//! The controller's mail: about jobs for their owners, and about faults for the admins.

use super::{
    NodeContext, NodeResources, SYSTEM_AUTHORITIES, file, program,
    resource::{Access, Content, Resource, ServiceState},
    settings_file,
};
use crate::{
    host::script::{self, Script},
    model::{
        names::{PackageName, fixed},
        secret::PasswordName,
    },
    slurm::mail::{PROGRAM, SUBMIT_SCRIPT, submit_script},
    spec::{Mail, Role},
};

const AUTHORITIES: &str = "/etc/slurm/cluster-mail-ca.pem";
const PASSWORD: &str = "/etc/slurm/cluster-mail-password";
const TIMER: &str = "cluster-mail.timer";
/// The port on which TLS begins at once, and not after STARTTLS.
const IMPLICIT_TLS_PORT: u16 = 465;

impl NodeContext<'_> {
    fn sends_mail(&self) -> Option<&Mail> {
        self.cluster.spec.mail.as_ref().filter(|_| self.node.has(Role::Controller))
    }
}

pub(super) fn packages(context: &NodeContext) -> Vec<PackageName> {
    let Some(mail) = context.sends_mail() else { return Vec::new() };
    ["msmtp"].into_iter().chain(mail.tls.then_some("ca-certificates")).map(fixed).collect()
}

/// The line for the backup's unit.
pub(super) fn after_backup(context: &NodeContext) -> String {
    let line = format!(
        "ExecStopPost=-/usr/bin/setpriv --reuid slurm --regid slurm --groups systemd-journal {PROGRAM} backup\n"
    );
    context.sends_mail().map(|_| line).unwrap_or_default()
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

    let addresses = spec
        .users
        .accounts
        .iter()
        .filter_map(|(name, it)| Some(format!("{name}={}", it.email.as_ref()?)));
    let admins = spec.admin_addresses(mail).into_iter().map(AsRef::as_ref);
    let script = Script::new(script::MAIL)
        .call("use_address", addresses)
        .call("handle_mail", [spec.name.as_str(), mail.from.as_str()].into_iter().chain(admins));
    let start = "[Unit]\nDescription=Tells the admins of drained nodes, and sends the mail that waits\nStartLimitIntervalSec=0\n\n";
    let service = format!(
        "{start}[Service]\nType=oneshot\nUser=slurm\nExecStart={PROGRAM} timer\nTimeoutStartSec=15min\nLogLevelMax=notice\n\
         RuntimeDirectory=cluster-mail\nRuntimeDirectoryMode=700\nRuntimeDirectoryPreserve=yes\n"
    );
    let timer = format!(
        "{start}[Timer]\nOnActiveSec=0\nOnUnitInactiveSec=30\nAccuracySec=1\n\n[Install]\nWantedBy=timers.target\n"
    );
    resources.configure.extend(client_files(context, mail));
    resources.configure.extend([
        program(PROGRAM, script),
        settings_file("/etc/systemd/system/cluster-mail.service", &service, &[]),
        settings_file("/etc/systemd/system/cluster-mail.timer", &timer, &[TIMER]),
    ]);
    resources.service(fixed(TIMER), ServiceState::Running);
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
