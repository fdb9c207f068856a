//! Puts an unpacked backup in the place of the controller's data, and takes that back.

use crate::{
    cluster::Node,
    engine::Manifest,
    host::{
        remote::Answer,
        script::{self, Script},
        stored,
    },
    model::{
        change::{Action, Change, Impact},
        finding::{Code, Finding},
        secret::SecretName,
    },
    playbook,
    session::{OrStop, Session, hosts::Live, slurmctld::Snapshot},
    sites::transport::Privilege,
    slurm,
    spec::Role,
    store::{
        backup::{SILENCE, Unpacked},
        record::Record,
        spending,
    },
};

/// How many ids are skipped when nobody knows how many jobs there have been since the backup.
const SKIPPED_IDS: u32 = 100_000;
/// Well below Slurm's `MaxJobId`, after which ids begin again anyway.
const HIGHEST_FIRST_ID: u32 = 60_000_000;
const AS_BEFORE: &str = "nothing was changed, and the cluster runs as before";

fn locked() -> Script {
    Script::new(script::APPLY).run("lock_host")
}

/// Returns the paths to which the controller's own data has been moved. `keeps_keys` is for a controller
/// of which only the record is damaged.
pub(super) async fn place(
    session: &mut Session<'_>,
    live @ Live { remote, .. }: &Live,
    Unpacked { made, record: saved, last_job_id, .. }: Unpacked,
    keeps_keys: bool,
) -> OrStop<Vec<String>> {
    // A cluster that has been made anew keeps its id and its key, which its nodes have.
    let has_nodes = |it: &&Record| {
        it.nodes.iter().any(|node| node.machine.is_some() || !node.has(Role::Controller))
    };
    let present = live.record.as_ref().filter(has_nodes);
    let is_same_cluster = live.manifest_of(&saved.id).is_some();
    let was_metered = saved.spec().is_metered();
    let has_same_record =
        is_same_cluster || live.record.as_ref().is_some_and(|it| it.id == saved.id);
    let mut record = present.cloned().unwrap_or(saved);
    let (state, slurm) = (slurm::state_directory(&record.name), record.ids.slurm.to_string());
    let mut parts = vec![
        ["state", &state, &slurm],
        ["accounting", playbook::DATABASE_DATA, &slurm],
        ["directory", playbook::DIRECTORY_DATA, "0"],
    ];
    if present.is_none() {
        parts.push(["urls.json", "/var/lib/cluster/urls.json", "0"]);
        parts.push(["revisions.json", "/var/lib/cluster/revisions.json", "0"]);
        parts.push(["sources", "/var/lib/cluster/sources", "0"]);
    }
    if live.ledger.is_none() {
        parts.push(["people.json", "/var/lib/cluster/people.json", "0"]);
    }
    // The same cluster's own ledger of spending is newer than any backup's.
    let restores_spending = was_metered && !has_same_record;
    if restores_spending {
        parts.push(["spending", spending::DIRECTORY, "0"]);
    }
    session.working(&remote.label, "restoring");
    let mut staging = parts.iter().fold(locked(), |it, part| it.call("stage_data", part));
    if restores_spending {
        staging = staging.run("mark_spending_restored");
    }
    let staging = staging.call("show_last_job_id", [&state]).run("show_next_job_id");
    let staged =
        remote.query_within(SILENCE, Privilege::Root, "copying the backup's data", staging).await;
    if staged.is_err() {
        session.withdraw_losses();
    }
    let staged = session.or_stop(staged.map_err(|it| it.remedy(AS_BEFORE)))?;

    let mut script = locked().run("begin_restore");
    script = parts.iter().fold(script, |it, [_, path, _]| it.call("place_data", [path]));
    if present.is_none() && !keeps_keys {
        let note = Finding::info(Code::Kept, "the cluster now uses the munge key from the backup");
        session.found([note.remedy(
            "if you have rotated the key since the backup, run `cluster rotate-key` again",
        )]);
        drop_old_controller(&mut record, live);
        script = take_identity(script, live, &record);
    }
    // So that job ids go on after the last one in the database.
    record.accounting = None;
    let next_id = next_job_id(&staged).filter(|_| is_same_cluster);
    record.first_job_id = first_job_id(last_job_id, next_id).or(record.first_job_id);
    let script = stored::save(script, &record).run("commit_restore");
    let answer = remote.query_within(SILENCE, Privilege::Root, "restoring", script).await;
    let answer = session.or_stop(answer)?;
    let change = Change::new(&remote.label, Action::Restore, format!("backup of {made}"));
    session.report.changes.push(Change { impact: Impact::InterruptsJobs, ..change });
    let aside = answer.sections().filter_map(|(name, _)| name.strip_prefix("aside "));
    Ok(aside.map(str::to_owned).collect())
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
    let locked_again = session.lock(remote).await;
    session.or_stop(locked_again)?;
    if !matches!(Snapshot::take(remote, Privilege::Root).await, Ok(None)) {
        return Ok(false);
    }
    let doing = "putting the old data back";
    session.working(&remote.label, doing);
    // The daemons come first, since a full disk may keep the record from being saved.
    let script = locked().call("take_restore_back", aside).run("resume_stateful_services");
    let now = remote.query(doing, Script::new("").call("show_state", ["manifest"])).await;
    let now: Option<Manifest> = session.or_stop(now.and_then(|it| stored::read(&it)))?;
    let mut script = stored::save(script, record);
    if let Some(mut now) = now.filter(|it| it.cluster_id != manifest.cluster_id) {
        now.cluster_id = manifest.cluster_id.clone();
        script = stored::save(script, &now);
    }
    let answer = remote.query_within(SILENCE, Privilege::Root, doing, script).await;
    session.or_stop(answer.map_err(|it| it.remedy("fix this, and run the command again")))?;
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
fn take_identity(script: Script, live: &Live, record: &Record) -> Script {
    let blank = || Manifest::new(record.id.clone(), record.name.clone());
    let mut manifest = live.manifest.clone().unwrap_or_else(blank);
    manifest.cluster_id = record.id.clone();
    let keys = [
        ("munge.key", SecretName::MungeKey, "munge"),
        ("cluster-key.pem", SecretName::DirectoryKey, "slapd"),
    ];
    keys.iter().for_each(|(_, key, _)| manifest.add_file(key.path()));
    keys.iter().fold(stored::save(script, &manifest), |it, (name, key, unit)| {
        it.call("place_key", [*name, key.path().as_str(), unit])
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
