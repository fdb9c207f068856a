//! The steps that take manifest entries back.

use cluster_core::model::{
    change::Action,
    names::{HostPath, Unit},
};

use super::{
    block,
    manifest::{Entry, Item},
    observe::Observed,
    operation::Operation,
    people,
    plan::Step,
    planner::edit_block,
};
use crate::{
    calls,
    system::units::{SLURMCTLD, SLURMD},
};

/// Services stop first, so that none sees its files go, and Slurm's before what they write to.
/// Mounts go next, before the keys that they hide lose their copies. Otherwise the last made goes
/// first.
pub(super) fn steps(entries: &[Entry], observed: &Observed) -> Vec<Step> {
    let mut entries: Vec<&Entry> = entries.iter().rev().collect();
    entries.sort_by_key(|entry| match &entry.item {
        Item::Service(unit) if *unit == SLURMD || *unit == SLURMCTLD => 0,
        Item::Service(_) => 1,
        Item::Mount(_) => 2,
        _ => 3,
    });
    entries.into_iter().filter_map(|entry| step(entry, observed)).collect()
}

fn step(entry: &Entry, observed: &Observed) -> Option<Step> {
    let (action, resource, operation) = match (&entry.item, entry.existed) {
        (Item::Service(unit), _) => return Some(stop_service(unit)),
        (Item::Mount(path), _) => {
            (Action::Unmount, path.to_string(), Operation::Unmount(path.clone()))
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
            (Action::Remove, format!("ufw rule for {address}"), Operation::ForgetPeer(*address))
        }
        (Item::File(path), true) => {
            (Action::Restore, format!("file {path}"), Operation::RestoreOriginal(path.clone()))
        }
        (Item::File(path), false) => {
            (Action::Remove, format!("file {path}"), Operation::RemoveFile(path.clone()))
        }
    };
    let copy = match &entry.item {
        Item::File(path) if observed.exists(path) && observed.is_edited(path) => {
            Some(Operation::KeepEdited(path.clone()))
        }
        _ => None,
    };
    Some(Step::new(action, resource, copy.into_iter().chain([operation])))
}

pub(super) fn stop_service(unit: &Unit) -> Step {
    Step::new(Action::Stop, format!("service {unit}"), [Operation::StopService(unit.clone())])
}

pub(super) fn remove_directory(path: &HostPath) -> Step {
    Step::of(Action::Remove, format!("directory {path}"), calls::files::remove_directory(path))
}
