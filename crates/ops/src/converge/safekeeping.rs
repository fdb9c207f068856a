//! What `up` does for the backups and the snapshots, beyond their resources.

use std::{collections::BTreeSet, path::PathBuf};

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
    for key in hosts.inputs.own_keys.iter().filter_map(|path| public_half(path)) {
        if known.iter().all(|it| it.key != key) {
            known.push(AdminKey { key, holder: session.context.who.clone() });
        }
    }
}

/// Says who can open the backups, in the run that first sets that up.
pub(super) fn encryption_note(
    before: Option<&Safekeeping>,
    cluster: &Cluster,
    files: &[PathBuf],
) -> Option<Finding> {
    let kept = &cluster.safekeeping;
    if kept.admin_keys.is_empty() {
        return own_keys::doubt(&cluster.spec, kept, files)
            .filter(|_| !cluster.spec.is_for_steward);
    }
    before.is_none_or(|it| it.admin_keys != kept.admin_keys).then(|| {
        let files = join(files.iter().map(|it| it.display()), " or ");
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
        let message = format!("begins new snapshots on {new}; the earlier ones stay on {old}, where people can't get at them");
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
    let (finding, remedy) = match homes::open_snapshots(
        session,
        &server.remote,
        &hosts.spec.name,
        &keys,
    )
    .await
    {
        Err(finding) => (
            finding,
            "the cluster runs without the homes; fix this, and run `cluster snapshots restore`",
        ),
        Ok(snapshots) => match homes::bring_back(session, &server.remote, &snapshots).await {
            Ok(()) => return Ok(()),
            Err(finding) if given.is_some() => {
                let remedy = "fix this, and run `cluster up`; if the homes still can't be brought back, that starts the cluster without them";
                return Err(finding.remedy(remedy).into());
            }
            Err(finding) => (
                finding,
                "the cluster runs without the homes; fix this, and run `cluster snapshots restore`",
            ),
        },
    };
    let remedy =
        finding.remedy.as_ref().map_or(remedy.into(), |first| format!("{remedy}: {first}"));
    session.found([
        Finding { level: Level::Warning, code: Code::SnapshotFailed, ..finding }.remedy(remedy)
    ]);
    Ok(())
}
