//! Scheduled backups: the controller's timer, and the node that gets the copies.

use cluster_core::{
    model::names::{HostPath, PackageName, fixed, join},
    spec::{Backups, Role},
};
use cluster_host::{
    facts::Facts,
    resource::{Access, OneTimeTask, Resource, ServiceState},
    script::Script,
};

use super::{NodeContext, NodeResources, directory, mail, program, settings_file};
use crate::{calls, cluster::Node, slurm};

/// Of `backup.json`. Format 2 adds the URLs, the earlier configs with their files, and the ledger of spending.
pub const FORMAT: u32 = 2;
pub(super) const DATA: &str = "/var/lib/cluster/backups";
/// `restore` writes this program, which holds the jobs that may have run already.
pub const AFTER_RESTORE: &str = "/var/lib/cluster/after-restore";
const PROGRAM: &str = "/usr/local/sbin/cluster-backup";
const ACCOUNT: &str = "cluster-backup";
const HOME: &str = "/var/lib/cluster-backups";
/// Of the cluster's id, in a backup's name. shell/scheduled-backup.sh has the number too.
const ID_DIGITS: usize = 8;
/// The first one after `up` or a boot does not wait for longer.
const FIRST_SECONDS: u64 = 300;

impl NodeContext<'_> {
    fn takes_backups(&self) -> Option<&Backups> {
        self.cluster.spec.backups.as_ref().filter(|_| self.node.has(Role::Controller))
    }

    /// The node that gets the copies, once it is one.
    fn backup_node(&self) -> Option<&Node> {
        let name = self.cluster.spec.backups.as_ref()?.to.as_ref()?;
        self.cluster.nodes.iter().find(|node| node.name == *name && !node.has(Role::Controller))
    }
}

/// The line for slurmctld's unit. It is always there, so that a restore need not reload systemd.
pub(super) fn before_slurmctld() -> String {
    format!("ExecStartPre=/bin/sh -c '[ ! -e {AFTER_RESTORE} ] || exec /bin/sh {AFTER_RESTORE}'\n")
}

pub(super) fn packages(context: &NodeContext) -> Vec<PackageName> {
    let Some(backups) = context.takes_backups() else { return Vec::new() };
    let wanted =
        [("age", !backups.encrypt_to.is_empty()), ("openssh-client", backups.to.is_some())];
    wanted.into_iter().filter(|it| it.1).map(|it| fixed(it.0)).collect()
}

/// Comes after the packages, in the first round, since the other node needs the key.
pub(super) fn add_key(context: &NodeContext, resources: &mut NodeResources) {
    if context.takes_backups().is_some_and(|it| it.to.is_some())
        && context.facts.backup_key.is_none()
    {
        resources.prepare.push(Resource::OneTimeTask(OneTimeTask::MakeBackupKey));
    }
}

pub(super) fn add_timer(context: &NodeContext, resources: &mut NodeResources) {
    let Some(Backups { every, keep, encrypt_to, .. }) = context.takes_backups() else { return };
    let name = &context.cluster.spec.name;
    let id: String = context.cluster.id.as_str().chars().take(ID_DIGITS).collect();
    let mut script = Script::strict().call(calls::scheduled_backup::take_backup(
        FORMAT,
        slurm::state_directory(name),
        name,
        id,
        keep,
        encrypt_to.iter().map(|it| it.as_str()),
    ));
    if let Some((node, sshd)) =
        context.backup_node().and_then(|node| Some((node, node.sshd.as_ref()?)))
    {
        script =
            script.call(calls::scheduled_backup::copy_backup(&node.address, sshd.port_number()));
        let known = join(sshd.host_keys.iter().map(|key| format!("backups {key}\n")), "");
        resources.configure.push(settings_file("/var/lib/cluster/backup-known-hosts", &known, &[]));
    }
    let (every, start) =
        (every.0.as_secs(), "[Unit]\nDescription=Takes a backup of the cluster\n\n");
    let service = format!(
        "{start}[Service]\nType=oneshot\nExecStart={PROGRAM}\nTimeoutStartSec=6h\n{}",
        mail::after_backup(context)
    );
    let timer = format!(
        "{start}[Timer]\nOnActiveSec={}\nOnUnitInactiveSec={every}\nAccuracySec=1\n\n[Install]\nWantedBy=timers.target\n",
        every.min(FIRST_SECONDS)
    );
    resources.configure.extend([
        program(PROGRAM, script),
        settings_file("/etc/systemd/system/cluster-backup.service", &service, &[]),
        settings_file(
            "/etc/systemd/system/cluster-backup.timer",
            &timer,
            &["cluster-backup.timer"],
        ),
    ]);
    resources.service(fixed("cluster-backup.timer"), ServiceState::Running);
}

/// The controller's key can add a backup there, and do nothing else.
pub(super) fn add_receiver(context: &NodeContext, resources: &mut NodeResources) {
    let cluster = context.cluster;
    let Some(backups) =
        cluster.spec.backups.as_ref().filter(|_| context.backup_node() == Some(context.node))
    else {
        return;
    };
    if !context.facts.traits.backup_account {
        resources.configure.push(Resource::OneTimeTask(OneTimeTask::CreateBackupAccount));
    }
    let from = join(cluster.controller.source_addresses(), ",");
    let line = |key| format!("restrict,from=\"{from}\",command=\"{PROGRAM}\" {key}\n");
    resources.configure.extend([
        program(
            PROGRAM,
            Script::strict().call(calls::scheduled_backup::receive_backup(&backups.keep)),
        ),
        directory(HOME, Access::ROOT_EXECUTABLE),
        directory(&format!("{HOME}/.ssh"), Access::ROOT_EXECUTABLE),
        directory(&format!("{HOME}/received"), Access { owner: ACCOUNT, mode: 0o700 }),
        settings_file(
            &format!("{HOME}/.ssh/authorized_keys"),
            &join(cluster.backup_key.iter().map(line), ""),
            &[],
        ),
    ]);
}

/// Where a host has been sent copies, if it ever was.
pub fn received_copies(facts: &Facts) -> Option<HostPath> {
    facts.traits.backup_account.then(|| fixed(HOME))
}
