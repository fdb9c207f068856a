//! Scheduled backups: the controller's timer, and the node that gets the copies.

mod doctor;

use cluster_core::spec::Backups;

use super::{alerts, prelude::*};
use crate::grants::end_of;

/// Of `backup.json`. Format 2 adds the URLs, the earlier configs with their files, and the ledger of spending.
pub const FORMAT: u32 = 2;
pub(super) const DATA: &str = "/var/lib/cluster/backups";
/// `restore` writes this program, which holds the jobs that may have run already.
pub const AFTER_RESTORE: &str = "/var/lib/cluster/after-restore";
const PROGRAM: &str = "/usr/local/sbin/cluster-backup";
const ACCOUNT: &str = "cluster-backup";
const HOME: &str = "/var/lib/cluster-backups";
/// Of the cluster's id, in a backup's name. scheduled-backup.sh has the number too.
const ID_DIGITS: usize = 8;
/// The first one after `up` or a boot does not wait for longer.
const FIRST_SECONDS: u64 = 300;

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::Background, add_receiver),
        (Stage::Background, add_timer),
        (Stage::Tools, add_key),
    ],
    packages,
    paths: &[PROGRAM, HOME],
    grants,
    checks: &[doctor::CHECK],
    ..Feature::NONE
};

fn grants(spec: &Spec, grants: &mut Grants) {
    let Some(backups) = &spec.backups else { return };
    let whole = grants.add("backups", LossKind::Data, "turns off", "the scheduled backups");
    if let Some(node) = &backups.to {
        grants.detail(&whole, LossKind::Data, "stops copying the backups to", node);
    }
    for end in backups.encrypt_to.iter().map(|key| end_of(key.as_str())) {
        grants.detail(&whole, LossKind::Data, "stops encrypting the backups to", end);
    }
}

impl NodeContext<'_> {
    fn takes_backups(&self) -> Option<&Backups> {
        self.spec.backups.as_ref().filter(|_| self.node.has(Role::Controller))
    }

    /// The node that gets the copies, once it is one.
    fn backup_node(&self) -> Option<&Node> {
        let name = self.spec.backups.as_ref()?.to.as_ref()?;
        self.cluster.nodes.iter().find(|node| node.name == *name && !node.has(Role::Controller))
    }
}

/// The line for slurmctld's unit. It is always there, so that a restore need not reload systemd.
pub(super) fn before_slurmctld() -> String {
    format!("ExecStartPre=/bin/sh -c '[ ! -e {AFTER_RESTORE} ] || exec /bin/sh {AFTER_RESTORE}'\n")
}

fn packages(context: &NodeContext) -> Vec<Package> {
    let Some(backups) = context.takes_backups() else { return Vec::new() };
    needed([
        (packages::AGE, !backups.encrypt_to.is_empty()),
        (packages::SSH_CLIENT, backups.to.is_some()),
    ])
}

/// In the first round, since the other node needs the key.
fn add_key(context: &NodeContext, resources: &mut NodeResources) {
    if context.takes_backups().is_some_and(|it| it.to.is_some())
        && context.facts.backup_key.is_none()
    {
        let make = calls::backup_accounts::make_backup_key();
        resources.prepare.push(one_time_task(
            Action::Install,
            "key for sending backups",
            make,
            &[],
        ));
    }
}

fn add_timer(context: &NodeContext, resources: &mut NodeResources) {
    let Some(Backups { every, keep, encrypt_to, .. }) = context.takes_backups() else { return };
    let name = &context.spec.name;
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
            script.call(calls::scheduled_backup::copy_backup(node.address, sshd.port_number()));
        let known = join(sshd.host_keys.iter().map(|key| format!("backups {key}\n")), "");
        resources.configure.push(settings_file("/var/lib/cluster/backup-known-hosts", &known, &[]));
    }
    resources.configure.push(program(PROGRAM, script, &[]));
    let service =
        format!("ExecStart={PROGRAM}\nTimeoutStartSec=6h\n{}", alerts::after_backup(context));
    let timer = Timer {
        unit: UnitName("cluster-backup.timer"),
        description: "Takes a backup of the cluster",
        has_start_limit: true,
        order: "",
        service: &service,
        first_after_seconds: every.0.as_secs().min(FIRST_SECONDS),
        repeat: Repeat::SecondsAfterEnd(every.0.as_secs()),
    };
    timer.add_to(resources);
}

/// The controller's key can add a backup there, and do nothing else.
fn add_receiver(context: &NodeContext, resources: &mut NodeResources) {
    let cluster = context.cluster;
    let Some(backups) =
        cluster.spec.backups.as_ref().filter(|_| context.backup_node() == Some(context.node))
    else {
        return;
    };
    if !context.facts.traits.backup_account {
        let create = calls::backup_accounts::create_backup_account();
        resources.configure.push(one_time_task(
            Action::Create,
            "account cluster-backup",
            create,
            &[],
        ));
    }
    let from = join(cluster.controller.source_addresses(), ",");
    let line = |key| format!("restrict,from=\"{from}\",command=\"{PROGRAM}\" {key}\n");
    resources.configure.extend([
        program(
            PROGRAM,
            Script::strict().call(calls::scheduled_backup::receive_backup(backups.keep)),
            &[],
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
    facts.traits.backup_account.then(|| built_in(HOME))
}

pub mod calls {
    use crate::calls::*;

    cluster_host::calls! {
        backup in "backup.sh" needs [batch, services] {
            make_backup(format, state);
            show_backup(path);
        }
        backup_accounts in "backup-accounts.sh" {
            make_backup_key();
            create_backup_account();
        }
        doctor_backups in "doctor-backups.sh" {
            check_backups() -> "backup-times";
        }
        scheduled_backup in "scheduled-backup.sh" needs [backup] {
            take_backup(format, state, cluster, id, keep; keys);
            copy_backup(address, port);
            receive_backup(keep);
        }
    }
}
