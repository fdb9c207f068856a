//! Scheduled backups: the controller's timer. `receiver` sets up the node that gets the copies.

mod doctor;
pub(super) mod receiver;

use cluster_core::spec::Backups;

use super::{alerts, prelude::*};
use crate::grants::end_of;

/// Of `backup.json`. Format 2 adds the URLs, the earlier configs with their files, and the ledger of spending.
pub const FORMAT: u32 = 2;
pub(super) const DATA: &str = "/var/lib/cluster/backups";
/// `restore` writes this program, which holds the jobs that may have run already.
pub const AFTER_RESTORE: &str = "/var/lib/cluster/after-restore";
const PROGRAM: &str = "/usr/local/sbin/cluster-backup";
/// Of the cluster's id, in a backup's name. scheduled-backup.sh has the number too.
const ID_DIGITS: usize = 8;
/// The first one after `up` or a boot does not wait for longer.
pub(super) const FIRST_SECONDS: u64 = 30 * 60;

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::Servers, receiver::add),
        (Stage::Background, add_timer),
        (Stage::Tools, add_key),
    ],
    packages,
    paths: &[PROGRAM, receiver::HOME],
    grants,
    checks: &[doctor::CHECK],
    ..Feature::NONE
};

fn grants(spec: &Spec, grants: &mut Grants) {
    let Some(backups) = &spec.backups else { return };
    let whole = grants.add("backups", LossKind::Data, "turns off", "the scheduled backups");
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
        self.spec.backups.as_ref()?;
        self.cluster.node(self.cluster.safekeeping.backups_on.as_ref()?)
    }
}

/// The line for slurmctld's unit. It is always there, so that a restore need not reload systemd.
pub(super) fn before_slurmctld() -> String {
    format!("ExecStartPre=/bin/sh -c '[ ! -e {AFTER_RESTORE} ] || exec /bin/sh {AFTER_RESTORE}'\n")
}

fn packages(context: &NodeContext) -> Vec<Package> {
    let takes = context.takes_backups().is_some();
    needed([
        (packages::AGE, takes && !context.cluster.recipients().is_empty()),
        (packages::SSH_CLIENT, takes && context.backup_node().is_some()),
    ])
}

/// In the first round, since the other node needs the key.
fn add_key(context: &NodeContext, resources: &mut NodeResources) {
    if context.takes_backups().and(context.backup_node()).is_some()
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
    let Some(Backups { every, keep, .. }) = context.takes_backups() else { return };
    let name = &context.spec.name;
    let id: String = context.cluster.id.as_str().chars().take(ID_DIGITS).collect();
    let mut script = Script::strict().call(calls::scheduled_backup::take_backup(
        FORMAT,
        slurm::state_directory(name),
        name,
        id,
        keep,
        context.cluster.recipients(),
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

/// What a host holds for other nodes, or of its own homes, with each directory that `down --delete-data` deletes.
pub fn kept_copies(facts: &Facts) -> Vec<(Option<&'static str>, HostPath)> {
    let traits = &facts.traits;
    let received = match (traits.stored_backups, traits.stored_snapshots.is_some()) {
        (true, true) => Some("the snapshots and the copies of the backups"),
        (true, false) => Some("the copies of the backups"),
        (false, true) => Some("the snapshots"),
        (false, false) => None,
    };
    let places = [
        (traits.backup_account, received, receiver::HOME),
        (traits.takes_snapshots, Some("the snapshots' key and local data"), super::snapshots::DATA),
    ];
    places.into_iter().filter(|it| it.0).map(|(_, what, path)| (what, built_in(path))).collect()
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
