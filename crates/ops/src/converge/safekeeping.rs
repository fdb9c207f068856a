//! What `up` does for the backups and the snapshots, beyond their resources.

use std::collections::BTreeSet;

use cluster_playbook::cluster::{AdminKey, Safekeeping};

use super::{
    hosts::Hosts,
    target::{Member, Target},
};
use crate::{
    prelude::*,
    session::{OrStop, Session, homes},
    store::{encryption::public_half, own_keys, record::Record},
};

/// An admin who only looks, or who applies the config as it is, finds no changes for their key's sake.
pub(super) fn add_own_keys(session: &Session<'_>, hosts: &Hosts<'_>, cluster: &mut Cluster) {
    let is_new_config =
        hosts.record.as_ref().is_none_or(|it| !it.has_config(hosts.spec, &cluster.materials));
    let known = &mut cluster.safekeeping.admin_keys;
    if !Safekeeping::takes_admin_keys(hosts.spec) || !(is_new_config || known.is_empty()) {
        return;
    }
    let mut keys =
        Vec::from_iter(hosts.inputs.own_keys.iter().filter_map(|path| public_half(path)));
    if !keys.is_empty() && runs_on_cluster(hosts) {
        // These would be lost with the homes, so they count only beside a key that is elsewhere.
        let elsewhere =
            Vec::from_iter(own_keys::of_logins().into_iter().filter(|it| !keys.contains(it)));
        keys = if elsewhere.is_empty() { elsewhere } else { [keys, elsewhere].concat() };
    }
    for key in keys {
        if known.iter().all(|it| it.key != key) {
            known.push(AdminKey { key, holder: session.context.who.clone() });
        }
    }
}

fn runs_on_cluster(hosts: &Hosts<'_>) -> bool {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    hosts
        .machines
        .iter()
        .filter_map(|it| it.live.as_ref())
        .any(|it| it.facts.boot_id == boot.trim())
}

/// Says who can open the backups, in the run that first sets that up.
pub(super) fn encryption_note(
    before: Option<&Record>,
    cluster: &Cluster,
    hosts: &Hosts<'_>,
) -> Option<Finding> {
    let (kept, files) = (&cluster.safekeeping, &hosts.inputs.own_keys);
    if kept.admin_keys.is_empty() {
        return own_keys::doubt(&cluster.spec, kept, files)
            .filter(|_| !cluster.spec.is_for_steward);
    }
    before.is_none_or(|it| it.safekeeping.admin_keys != kept.admin_keys).then(|| {
        let files = match runs_on_cluster(hosts) {
            true => "with which you log in to this machine".into(),
            false => join(files.iter().map(|it| it.display()), " or "),
        };
        let nodes =
            hostlist::fold(BTreeSet::from_iter(kept.backups_on.iter().chain(&kept.snapshots_on)));
        let nodes = if nodes.is_empty() { nodes } else { format!(", and the copies on {nodes}") };
        let message =
            format!("to restore this cluster and its homes, you will need the key {files}{nodes}");
        Finding::info(Code::NotProtected, message)
            .remedy("keep a copy of the key in a safe place off the cluster")
    })
}

/// Snapshots move only from their server. Those on another node stay there.
pub(super) fn left_behind(record: &Record, cluster: &Cluster) -> Option<Loss> {
    let old = record.safekeeping.snapshots_on.as_ref()?;
    let server = Safekeeping::server(&cluster.spec, &cluster.nodes)?;
    let new = cluster.safekeeping.snapshots_on.as_ref().unwrap_or(&server.name);
    (new != old && *old != server.name).then(|| {
        let message = format!("sends the snapshots to {new}; people can't get at those on {old}, unless you copy them as snapshots.md says");
        Loss::routine(LossKind::Data, message)
    })
}

/// Brings the homes back, if a restore has left that to do. It comes before any job can start, or anyone can log in.
pub(super) async fn finish_restore(
    session: &mut Session<'_>,
    hosts: &Hosts<'_>,
    target: &Target,
) -> OrStop {
    let server = Safekeeping::server(hosts.spec, &target.cluster.nodes).map(|it| &it.name);
    let awaits = |member: &&Member| {
        Some(&member.node.name) == server
            && hosts.live(member).is_some_and(|it| it.facts.traits.awaits_homes)
    };
    let Some(server) = target.members().find(awaits) else { return Ok(()) };
    let given = hosts.inputs.restoring_with.as_deref();
    let keys = [given.unwrap_or_default(), &hosts.inputs.own_keys].concat();
    let opened = homes::open_snapshots(session, &server.remote, &hosts.spec.name, &keys).await;
    // A store that is dead must not keep the cluster down.
    let is_unreachable = opened.as_ref().is_err_and(|it| it.code != Code::SourceUnreadable);
    let restored = async { homes::bring_back(session, &server.remote, &opened?).await };
    let Err(finding) = restored.await else { return Ok(()) };
    let first = finding.remedy.clone().unwrap_or_else(|| "fix this".into());
    if given.is_some() && !is_unreachable {
        let remedy = format!(
            "{first}. Then run `cluster restore` again. To start the cluster without the homes, run `cluster up`"
        );
        return Err(finding.remedy(remedy).into());
    }
    let message = format!("the cluster runs without the homes: {}", finding.message);
    let warning = Finding { level: Level::Warning, code: Code::SnapshotFailed, message, ..finding };
    session.found([warning.remedy(format!("{first}. Then run `cluster snapshots restore`"))]);
    Ok(())
}

/// Lets a new admin's key open the snapshots now, and not only after the next one.
pub(super) async fn share_key(session: &mut Session<'_>, before: Option<&Record>, target: &Target) {
    let Cluster { spec, nodes, safekeeping, .. } = &target.cluster;
    let is_same =
        |it: &Record| it.safekeeping.recipients(it.recorded().spec) == safekeeping.recipients(spec);
    let server = Safekeeping::server(spec, nodes).filter(|_| !before.is_none_or(is_same));
    let Some(server) = target.members().find(|it| Some(&it.node) == server) else { return };
    let script = calls::snapshot_requests::share_snapshot_key();
    let failure =
        server.remote.query("copying the snapshots' key for the new keys", script).await.err();
    session.found(failure.map(|it| {
        Finding { level: Level::Warning, code: Code::SnapshotFailed, ..it }.remedy(
            "the next snapshot does it; until then, only the earlier keys open the snapshots",
        )
    }));
}
