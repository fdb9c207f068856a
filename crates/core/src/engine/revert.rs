//! The steps that take manifest entries back.

use super::{
    block,
    differ::edit_block,
    manifest::{Entry, Item},
    observe::Observed,
    people,
    plan::{Step, call},
};
use crate::model::{
    change::Action,
    names::{HostPath, Unit},
};

/// Services stop first, so that none sees its files go, and Slurm's before what they write to.
/// Mounts go next, before the keys that they hide lose their copies. Otherwise the last made goes
/// first.
pub(super) fn steps(entries: &[Entry], observed: &Observed) -> Vec<Step> {
    let mut entries: Vec<&Entry> = entries.iter().rev().collect();
    entries.sort_by_key(|entry| match &entry.item {
        Item::Service(unit) if ["slurmd", "slurmctld"].contains(&unit.as_str()) => 0,
        Item::Service(_) => 1,
        Item::Mount(_) => 2,
        _ => 3,
    });
    entries.into_iter().filter_map(|entry| step(entry, observed)).collect()
}

fn step(entry: &Entry, observed: &Observed) -> Option<Step> {
    let (action, resource, call) = match (&entry.item, entry.existed) {
        (Item::Service(unit), _) => return Some(stop_service(unit)),
        (Item::Mount(path), _) => {
            (Action::Unmount, path.to_string(), call("unmount_share", [path]))
        }
        (Item::HostNames(path) | Item::Block(path), _) => {
            let what = if matches!(entry.item, Item::Block(_)) { "lines" } else { "names" };
            let old = observed.content(path)?;
            return edit_block(what, path, old, block::without_block(old), Action::Remove);
        }
        (Item::Membership(membership), false) => {
            return Some(people::membership(membership, Action::Remove));
        }
        (Item::Directory(_) | Item::FirewallPeer(_) | Item::Membership(_), true) => return None,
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
