//! The steps that take manifest entries back.

use super::{
    hosts_file,
    manifest::{Entry, Item},
    observe::Observed,
    plan::{Action, Step, call, edit_host_names},
};
use crate::names::{HostPath, Unit};

/// Services stop first, so that none sees its files go. Mounts go next, before the keys that they
/// hide lose their copies. Otherwise the last made goes first.
pub(super) fn steps(entries: &[Entry], observed: &Observed) -> Vec<Step> {
    let mut entries: Vec<&Entry> = entries.iter().rev().collect();
    entries.sort_by_key(|entry| match entry.item {
        Item::Service(_) => 0,
        Item::Mount(_) => 1,
        _ => 2,
    });
    entries.into_iter().filter_map(|entry| step(entry, observed)).collect()
}

fn step(entry: &Entry, observed: &Observed) -> Option<Step> {
    let (action, resource, call) = match (&entry.item, entry.existed) {
        (Item::Service(unit), _) => return Some(stop_service(unit)),
        (Item::Mount(path), _) => {
            (Action::Unmount, path.to_string(), call("unmount_share", [path]))
        }
        (Item::HostNames(path), _) => {
            let old = observed.content(path)?;
            return edit_host_names(
                path,
                Some(old),
                hosts_file::without_block(old),
                Action::Remove,
            );
        }
        (Item::Directory(_) | Item::FirewallPeer(_), true) => return None,
        (Item::Directory(path), false) => return Some(remove_directory(path)),
        (Item::FirewallPeer(address), false) => {
            (Action::Remove, format!("ufw rule for {address}"), call("forget_peer", [address]))
        }
        (Item::File(path), true) => {
            (Action::Restore, format!("file {path}"), call("restore_original", [path]))
        }
        (Item::File(path), false) => {
            (Action::Remove, format!("file {path}"), call("remove_file", [path]))
        }
    };
    Some(Step { action, resource, calls: vec![call] })
}

pub(super) fn stop_service(unit: &Unit) -> Step {
    Step {
        action: Action::Stop,
        resource: format!("service {unit}"),
        calls: vec![call("stop_service", [unit])],
    }
}

pub(super) fn remove_directory(path: &HostPath) -> Step {
    Step {
        action: Action::Remove,
        resource: format!("directory {path}"),
        calls: vec![call("remove_directory", [path])],
    }
}
