//! Puts an unpacked backup in the place of the controller's data, and takes that back.

use cluster_core::model::{change::Impact, secret::SecretName};
use cluster_host::{engine::Manifest, stored, system::units};
use cluster_playbook::{
    features::{self, backups::AFTER_RESTORE},
    slurm,
};

use super::{
    Destination, jobs,
    newer::{Choice, MungeKey},
    survey::Survey,
};
use crate::{
    prelude::*,
    session::{OrStop, Session, hosts::Live, slurmctld::Snapshot},
    store::{archive::Contents, backup::SILENCE, record::Record, spending},
};

/// How many ids are skipped when nobody knows how many jobs there have been since the backup.
const SKIPPED_IDS: u32 = 100_000;
/// Well below Slurm's `MaxJobId`, after which ids begin again anyway.
const HIGHEST_FIRST_ID: u32 = 60_000_000;
const AS_BEFORE: &str = "nothing was changed, and the cluster runs as before";

fn locked() -> Script {
    Script::of(calls::batch::lock_host())
}

/// The value of `result`. A failure has left the cluster as it was.
pub(super) fn unless_failed<T>(session: &mut Session<'_>, result: Result<T>) -> OrStop<T> {
    if result.is_err() {
        session.withdraw_losses();
    }
    Ok(result?)
}

/// Returns the paths to which the controller's own data has been moved.
pub(super) async fn place(
    session: &mut Session<'_>,
    destination: &Destination,
    backup: &Contents,
    choice: &Choice,
    survey: &Survey,
) -> OrStop<Vec<String>> {
    let (live, remote) = (&destination.live, &destination.live.remote);
    let mut record = choice.record.clone();
    let (state, slurm) = (slurm::state_directory(&record.name), record.ids.slurm.to_string());
    let (mut parts, mut daemons) = (Vec::new(), Vec::new());
    if !choice.keeps_queue {
        parts.extend([["state", &state, &slurm], ["accounting", features::DATABASE_DATA, &slurm]]);
        daemons.extend([units::SLURMCTLD, units::SLURMDBD, features::DATABASE_SERVER]);
    }
    if backup.has_passwords && !choice.keeps_passwords {
        parts.push(["directory", features::DIRECTORY_DATA, "0"]);
        daemons.extend(live.facts.traits.directory_data.then_some(units::LDAP_SERVER));
    }
    if !choice.keeps_revisions {
        parts.push(["revisions.json", "/var/lib/cluster/revisions.json", "0"]);
        parts.push(["sources", "/var/lib/cluster/sources", "0"]);
    }
    // The same cluster's own ledger of spending is newer than any backup's.
    let restores_spending = backup.record.spec().is_metered() && !destination.is_own_controller;
    if restores_spending {
        parts.push(["spending", spending::DIRECTORY, "0"]);
    }
    session.working(&remote.label, "restoring");
    let mut staging = parts.iter().fold(locked(), |it, [name, path, owner]| {
        it.call(calls::restore::stage_data(name, path, owner))
    });
    if restores_spending {
        staging = staging.call(calls::spending::mark_spending_restored());
    }
    if !choice.keeps_queue {
        staging = staging
            .content(jobs::program(&record))
            .call(calls::restore::save_program(AFTER_RESTORE));
        staging = save_evidence(staging, &format!("{state}.part"), backup, choice, survey);
    }
    let staging = staging
        .call(calls::restore::show_last_job_id(&state))
        .call(calls::restore::show_next_job_id());
    let staged =
        remote.query_within(SILENCE, Privilege::Root, "copying the backup's data", staging).await;
    let staged = unless_failed(session, staged.map_err(|it| it.remedy(AS_BEFORE)))?;

    let mut script = locked().call(calls::restore::begin_restore(daemons));
    if !choice.keeps_queue {
        if choice.keeps_node_state {
            script = script.call(calls::restore::keep_node_state(&state));
        }
        // So that job ids go on after the last one in the database.
        record.accounting = None;
        let next_id = next_job_id(&staged).filter(|_| destination.is_own_controller);
        record.first_job_id = first_job_id(backup.last_job_id, next_id).or(record.first_job_id);
    }
    script =
        parts.iter().fold(script, |it, [_, path, _]| it.call(calls::restore::place_data(path)));
    if !destination.is_own_controller && record.spec().snapshots.is_some() {
        script = script.call(calls::bring_back::await_homes());
    }
    if let Some(key) = &choice.munge_key {
        drop_old_controller(&mut record, live);
        script = take_identity(script, live, &record, key);
    }
    if choice.given_ids != live.given_ids.clone().unwrap_or_default() {
        script = stored::save(script, &choice.given_ids);
    }
    let script = record.add_saving(script).call(calls::restore::commit_restore());
    let answer = remote.query_within(SILENCE, Privilege::Root, "restoring", script).await?;
    let change = Change::new(&remote.label, Action::Restore, format!("backup of {}", backup.made));
    let impact = if choice.keeps_queue { Impact::Live } else { Impact::InterruptsJobs };
    session.report.changes.push(Change { impact, ..change });
    session.found(choice.notes(backup));
    let aside = answer.sections().filter_map(|(name, _)| name.strip_prefix("aside "));
    Ok(aside.map(str::to_owned).collect())
}

fn save_evidence(
    script: Script,
    state: &str,
    backup: &Contents,
    choice: &Choice,
    survey: &Survey,
) -> Script {
    script
        .content(jobs::evidence(survey, backup, &choice.record))
        .call(calls::restore::save_evidence(state))
}

/// Replaces what [`place`] has noted of the jobs.
pub(super) async fn renew_evidence(
    controller: &Remote,
    backup: &Contents,
    choice: &Choice,
    survey: &Survey,
) -> Result<()> {
    let state = slurm::state_directory(&choice.record.name);
    let script = save_evidence(locked(), &state, backup, choice, survey);
    controller.query("noting which jobs still run", script).await.map(drop)
}

/// Puts back what was moved to `aside`, unless slurmctld runs: then it has acted on the backup's queue.
/// `before` is the controller as it was. Returns whether it did.
pub(super) async fn take_back(
    session: &mut Session<'_>,
    before: &Live,
    aside: &[String],
) -> OrStop<bool> {
    let Live { remote, record: Some(record), manifest: Some(manifest), .. } = before else {
        return Ok(false);
    };
    session.lock(remote).await?;
    if !matches!(Snapshot::take(remote, Privilege::Root).await, Ok(None)) {
        return Ok(false);
    }
    let doing = "putting the old data back";
    session.working(&remote.label, doing);
    // The daemons come first, since a full disk may keep the record from being saved.
    let script = locked()
        .call(calls::restore::take_restore_back(aside))
        .call(calls::services::resume_stateful_services());
    let now = remote.query(doing, Script::of(calls::common::show_state("manifest"))).await;
    let now: Option<Manifest> = now.and_then(|it| stored::read(&it))?;
    let mut script = record.add_saving(script);
    if let Some(mut now) = now.filter(|it| it.cluster_id != manifest.cluster_id) {
        now.cluster_id = manifest.cluster_id.clone();
        script = stored::save(script, &now);
    }
    let answer = remote.query_within(SILENCE, Privilege::Root, doing, script).await;
    answer.map_err(|it| it.remedy("fix this, and run the command again"))?;
    session.withdraw_losses();
    let message = "the backup is not restored, and the cluster runs with the queue and the history that it had";
    session.found([Finding::warning(Code::RolledBack, message)
        .remedy("fix the errors above, and run the command again")]);
    Ok(true)
}

/// The host takes the old controller's place. That needs no cleaning if it is this very machine.
fn drop_old_controller(record: &mut Record, Live { facts, .. }: &Live) {
    let old = record.nodes.extract_if(.., |node| node.has(Role::Controller)).next();
    let is_this_machine =
        |it: &Node| it.identity.as_ref().is_some_and(|it| it.shares_a_card(&facts.cards));
    if let Some(old) = old.filter(is_this_machine) {
        record.hosts.retain(|login| !old.login.is_same_place(login));
    }
}

/// Makes the host the controller of `record`'s cluster, with that cluster's keys.
fn take_identity(script: Script, live: &Live, record: &Record, munge_key: &MungeKey) -> Script {
    let blank = || Manifest::new(record.id.clone(), record.name.clone());
    let mut manifest = live.manifest.clone().unwrap_or_else(blank);
    manifest.cluster_id = record.id.clone();
    let keys = [
        ("munge.key", SecretName::MungeKey, "munge"),
        ("cluster-key.pem", SecretName::DirectoryKey, "slapd"),
    ];
    keys.iter().for_each(|(_, key, _)| manifest.add_file(key.path()));
    let mut script = stored::save(script, &manifest);
    if let MungeKey::OfNodes(key) = munge_key {
        script = script.secret_content(key).call(calls::restore::replace_staged("munge.key"));
    }
    keys.iter().fold(script, |it, (name, key, unit)| {
        it.call(calls::restore::place_key(*name, key.path().as_str(), unit))
    })
}

/// The id that the controller would have given its next job.
fn next_job_id(staged: &Answer) -> Option<u32> {
    let last = staged.text("last-job-id").parse::<u32>().ok();
    staged.text("next-job-id").parse().ok().max(last.map(|it| it.saturating_add(1)))
}

/// An id that was used again would overwrite its first job's `slurm-ID.out`. `next` is the present controller's.
fn first_job_id(last_in_backup: u32, next: Option<u32>) -> Option<u32> {
    let skipped = || (last_in_backup / SKIPPED_IDS).saturating_add(2).saturating_mul(SKIPPED_IDS);
    Some(next.unwrap_or_else(skipped)).filter(|first| (2..HIGHEST_FIRST_ID).contains(first))
}
