//! What a restore refuses.

use cluster_core::spec::Source;
use cluster_playbook::cluster::people::GivenIds;

use crate::{prelude::*, session::hosts::Live, store::record::Record};

pub(super) fn refusal(
    spec: &Spec,
    saved: &Record,
    live @ Live { facts, .. }: &Live,
) -> Option<Finding> {
    let refused = |message: String, remedy: String| {
        Some(Finding::error(Code::RefusedChange, message).remedy(remedy))
    };
    let name = &saved.name;
    let theirs = saved.nodes.iter().find(|node| node.has(Role::Controller)).map(|node| node.slurm);
    if spec.source != Source::HostsFlag && spec.name != *name {
        refused(
            format!("the backup is of the cluster `{name}`"),
            format!("write `name: {name}` in the config"),
        )
    } else if let Some(other) = live.manifest.as_ref().filter(|it| it.cluster_name != *name) {
        refused(
            format!("this host is in the cluster `{}`", other.cluster_name),
            "run `cluster down` for that cluster first".into(),
        )
    } else if facts.has_handmade_slurm() {
        refused("Slurm has been set up here without `cluster`".into(), "use another host".into())
    } else if let Some((ours, theirs)) =
        facts.slurm.zip(theirs).filter(|(ours, theirs)| !ours.accepts(*theirs))
    {
        refused(
            format!("its Slurm {ours} can't read the state that Slurm {theirs} saved"),
            "use the operating system release that the old controller had".into(),
        )
    } else {
        saved.recorded().other_backend(spec)
    }
}

/// Jobs and files know people by their uids, so no uid may mean two people.
pub(super) fn other_uids(saved: &GivenIds, present: &GivenIds) -> Option<Finding> {
    let is_other = |(name, uid): &(_, _)| {
        present.uids.iter().any(|(other, its)| (other == *name) != (its == *uid))
    };
    let people = join(
        saved.uids.iter().filter(is_other).map(|(name, uid)| format!("`{name}` had uid {uid}")),
        ", ",
    );
    (!people.is_empty()).then(|| {
        Finding::error(Code::UidMismatch, format!("jobs would run as someone else: in the backup, {people}"))
            .remedy("set each person's `uid` in the config to that number, and run `cluster users align` first; or restore onto a blank controller")
    })
}
