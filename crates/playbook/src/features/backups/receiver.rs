//! The account through which other nodes send backups and snapshots, and what each of their keys may do.

use cluster_core::model::names::SshKey;

use super::{PROGRAM, calls};
use crate::features::{prelude::*, snapshots};

pub(in crate::features) const HOME: &str = "/var/lib/cluster-backups";
pub(in crate::features) const PRIVATE: Access = Access { owner: "cluster-backup", mode: 0o700 };

/// With `key`, the node `from` can run `command` here, and nothing else.
pub(in crate::features) fn key_line(from: &Node, key: &SshKey, command: &str) -> String {
    format!(
        "restrict,from=\"{}\",command=\"{command}\" {key}\n",
        join(from.source_addresses(), ",")
    )
}

/// In the first round, so that a new controller gets the homes back before anyone can log in.
pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    let cluster = context.cluster;
    let backups =
        cluster.spec.backups.as_ref().filter(|_| context.backup_node() == Some(context.node));
    let mut lines = snapshots::key_lines(context);
    if backups.is_none() && lines.is_empty() {
        return;
    }
    if !context.facts.traits.backup_account {
        let create = calls::backup_accounts::create_backup_account();
        resources.prepare.push(one_time_task(
            Action::Create,
            "account cluster-backup",
            create,
            &[],
        ));
    }
    resources.prepare.extend([
        directory(HOME, Access::ROOT_EXECUTABLE),
        directory(&format!("{HOME}/.ssh"), Access::ROOT_EXECUTABLE),
    ]);
    if let Some(backups) = backups {
        let receive = Script::strict().call(calls::scheduled_backup::receive_backup(backups.keep));
        resources.configure.extend([
            program(PROGRAM, receive, &[]),
            directory(&format!("{HOME}/received"), PRIVATE),
        ]);
        lines.extend(
            cluster.backup_key.iter().map(|key| key_line(&cluster.controller, key, PROGRAM)),
        );
    }
    let path = format!("{HOME}/.ssh/authorized_keys");
    resources.prepare.push(settings_file(&path, &lines.concat(), &[]));
}
