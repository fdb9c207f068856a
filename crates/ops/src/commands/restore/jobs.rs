//! What a restore does to jobs: which it ends, and which may have run already.

use std::collections::{BTreeMap, BTreeSet};

use cluster_playbook::{features::alerts, slurm};

use super::survey::{Hold, Survey};
use crate::{
    prelude::*,
    session::{OrStop, Session, disruption::count_jobs},
    store::{archive::Contents, record::Record},
};

/// How many ids a message names.
const NAMED: usize = 20;

/// Why the backup's queue has no place for a job as it is now.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    SubmittedLater,
    StartedLater,
    OtherCluster,
}

/// The jobs that the restore ends. `is_same_cluster` is false if their ids mean other jobs in the backup.
pub(super) fn ended(
    survey: &Survey,
    backup: &Contents,
    is_same_cluster: bool,
) -> Vec<(Cause, String)> {
    let cause = |submitted_as: u32, start: Option<u64>| match start {
        _ if !is_same_cluster => Some(Cause::OtherCluster),
        _ if submitted_as > backup.last_job_id => Some(Cause::SubmittedLater),
        Some(start) if start >= backup.queue_at => Some(Cause::StartedLater),
        _ => None,
    };
    if let Some(queue) = &survey.queue {
        let ended =
            queue.iter().filter_map(|it| Some((cause(it.submitted_as, it.start)?, &it.name)));
        return ended.map(|(cause, name)| (cause, name.clone())).collect();
    }
    let mut starts = BTreeMap::new();
    for (id, start) in survey.nodes.iter().flat_map(|node| &node.jobs) {
        starts.entry(*id).and_modify(|it: &mut u64| *it = (*it).min(*start)).or_insert(*start);
    }
    // A node can't tell a later job from a task that has since left its array.
    let ended = starts.into_iter().filter_map(|(id, start)| {
        let start = if id > backup.last_job_id { u64::MAX } else { start };
        Some((cause(0, Some(start))?, id.to_string()))
    });
    ended.collect()
}

pub(super) fn losses(ended: &[(Cause, String)]) -> Vec<Loss> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    ended.iter().for_each(|(cause, name)| by_cause.entry(*cause).or_default().push(name));
    let loss = |(cause, names): (Cause, Vec<&String>)| {
        let which = match cause {
            Cause::SubmittedLater => "submitted since the backup",
            Cause::StartedLater => "started since the backup",
            Cause::OtherCluster => "of this cluster",
        };
        let message = format!("ends {} {which} ({})", count_jobs(names.len()), some_of(&names));
        Loss::serious(LossKind::Jobs, message)
    };
    by_cause.into_iter().map(loss).collect()
}

fn some_of(names: &[impl std::fmt::Display]) -> String {
    let more = if names.len() > NAMED { ", ..." } else { "" };
    join(names.iter().take(NAMED), ", ") + more
}

/// The program that slurmctld's unit runs first.
pub(super) fn program(record: &Record) -> Vec<u8> {
    let state = slurm::state_directory(&record.name);
    Script::strict().call(calls::after_restore::settle_queue(state)).to_bytes()
}

/// What shows that a job of the backup has not run twice, one fact to a line, for that program.
/// `record` is the cluster as it is known now.
pub(super) fn evidence(survey: &Survey, backup: &Contents, record: &Record) -> String {
    let taken = format!("taken {}", backup.queue_at);
    if record.id != backup.record.id {
        return taken + "\n";
    }
    let mut facts = BTreeSet::from([taken]);
    let ends = survey.nodes.iter().flat_map(|node| &node.ends);
    let ends = ends.filter(|(id, time)| *id <= backup.last_job_id && *time > backup.queue_at);
    // Of a job's steps, the last to end counts.
    let ends = BTreeMap::from_iter(BTreeSet::from_iter(ends.copied()));
    facts.extend(ends.iter().map(|(id, time)| format!("ended {id} {time}")));
    for node in &survey.nodes {
        for id in node.jobs.keys() {
            facts.extend([format!("runs {} {id}", node.name), format!("allocated {id}")]);
        }
    }
    facts.extend(survey.unasked.iter().map(|name| format!("unasked {name}")));
    facts.extend(survey.unasked.first().map(|_| "some-unasked".into()));
    for job in survey.queue.iter().flatten() {
        facts.insert(match (job.start, job.hold) {
            (Some(_), _) => format!("allocated {}", job.id),
            (None, Some(Hold::Admin)) => format!("held-by-admin {}", job.name),
            (None, Some(Hold::Owner)) => format!("held-by-owner {}", job.name),
            (None, None) => format!("waits {}", job.name),
        });
    }
    facts.extend(survey.queue.as_ref().map(|_| "queue-known".into()));
    if let Some(launches) = all_launches(survey, backup, record).filter(|_| survey.queue.is_none())
    {
        facts.insert("all-launches-known".into());
        facts.extend(launches.into_iter().map(|id| match id > backup.last_job_id {
            true => "launched later".into(),
            false => format!("launched {id}"),
        }));
    }
    join(facts.iter().map(|fact| format!("{fact}\n")), "")
}

/// `None` unless every node that could have run a job has a log that says.
fn all_launches(survey: &Survey, backup: &Contents, record: &Record) -> Option<BTreeSet<u32>> {
    let settings = record.spec().slurm.settings;
    let has_own_log = ["SlurmdDebug", "SlurmdLogFile", "LogTimeFormat"]
        .iter()
        .any(|it| settings.get(it).is_some());
    let recorded = backup.record.nodes.iter().chain(&record.nodes);
    let has_reported = |name: &str| survey.nodes.iter().any(|it| it.name == name);
    let all_have_reported =
        recorded.filter(|it| it.has(Role::Compute)).all(|it| has_reported(it.name.as_str()));
    // A later config may have added a node.
    let copies = survey.nodes.iter().filter_map(|it| it.people.as_ref());
    let has_all_later = copies.flat_map(|it| &it.nodes).all(|it| has_reported(it.as_str()));
    if has_own_log || !all_have_reported || !has_all_later || !survey.unasked.is_empty() {
        return None;
    }
    let logs = survey.nodes.iter().filter(|it| !it.name.is_empty()).map(|it| it.launches.clone());
    Some(logs.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Tells the operator and the owners which jobs that program has held or cancelled.
pub(super) async fn report(
    session: &mut Session<'_>,
    controller: &Remote,
    record: &Record,
) -> OrStop {
    let script =
        Script::of(calls::restore_survey::show_restored_jobs(slurm::state_directory(&record.name)));
    let answer = controller.query("listing the held jobs", script).await?;
    let mut by_owner = BTreeMap::<_, BTreeSet<_>>::new();
    for line in answer.text("restored-jobs").lines() {
        if let [what, jobs, owner] = Vec::from_iter(line.split(' '))[..] {
            by_owner.entry((owner, what)).or_default().insert(fold_tasks(jobs));
        }
    }
    let mut notices = Script::new();
    for ((owner, what), jobs) in &by_owner {
        let jobs = some_of(&Vec::from_iter(jobs));
        let (message, remedy) = match *what {
            "held" => (
                format!(
                    "these jobs of {owner} may have run since the backup, and are held: {jobs}"
                ),
                "look at each job's results; then `scancel ID` drops it, or `scontrol release ID` runs it",
            ),
            _ => (
                format!(
                    "these jobs of {owner} no longer run and can't be requeued, so they are cancelled: {jobs}"
                ),
                "look at each job's results, and submit it again if it did not finish",
            ),
        };
        let subject = format!("Slurm: after a restore, {message}");
        notices = notices.then(alerts::tell_person(owner, &subject));
        session.found([Finding::warning(Code::JobsHeld, message).remedy(remedy)]);
    }
    if !by_owner.is_empty()
        && (alerts::reaches_people(&record.spec()) || alerts::reaches_people(session.spec))
    {
        controller.query("telling the jobs' owners", notices).await?;
    }
    Ok(())
}

/// Makes `7_[1-3,5]` of `7_[1,2,3,5]`.
fn fold_tasks(jobs: &str) -> String {
    let Some((array, tasks)) = jobs.trim_end_matches(']').split_once('[') else {
        return jobs.into();
    };
    cluster_core::model::hostlist::fold(tasks.split(',').map(|task| format!("{array}{task}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `function` prints, given two files with these texts.
    fn run(function: &'static str, texts: [String; 2]) -> String {
        let directory = tempfile::tempdir().unwrap();
        let [first, second, script] = ["1", "2", "script"].map(|it| directory.path().join(it));
        fs_err::write(&first, &texts[0]).unwrap();
        fs_err::write(&second, &texts[1]).unwrap();
        let files = [first, second].map(|it| it.display().to_string());
        let text = Script::strict()
            .call(cluster_host::fixtures::any_call_in(&calls::after_restore::FILE, function, files))
            .to_bytes();
        fs_err::write(&script, text).unwrap();
        let output = std::process::Command::new("sh").arg(script).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The orders for these jobs of ada's, each "NAME ID STATE IS_BATCH HOST PRIORITY".
    fn orders(evidence: &str, queue: &[&str]) -> String {
        let line = |job: &&str| {
            let [name, id, rest @ ..] = &Vec::from_iter(job.split(' '))[..] else { panic!() };
            format!("{name}|{id}|{id}|{}|ada\n", rest.join("|"))
        };
        let files = [evidence.replace(", ", "\n"), join(queue.iter().map(line), "")];
        join(run("choose_orders", files).replace(" ada", "").lines(), ", ")
    }

    #[test]
    fn a_waiting_job_is_held_unless_it_is_known_not_to_have_run() {
        let queue = [
            "5 5 PENDING 1 - 9",
            "6 6 PENDING 1 - 0",
            "7_1 7 PENDING 1 - 9",
            "7_2 7 PENDING 1 - 9",
        ];
        for (evidence, expected) in [
            ("", "hold_waiting 5, hold_waiting 7_[1,2]"),
            ("all-launches-known", ""),
            ("all-launches-known, launched 6, launched later", "note_held 6, hold_waiting 7_[1,2]"),
            (
                "queue-known, held-by-admin 5, waits 6, waits 7_2",
                "hold_for_admin 5, release 6, hold_waiting 7_[1]",
            ),
        ] {
            assert_eq!(orders(evidence, &queue), expected, "{evidence}");
        }
    }

    #[test]
    fn a_job_that_depends_on_an_unknown_end_is_held() {
        let orders = "cancel 57 ada\nhold_ended 62_[1] ada\nforbid_rerun 50 ada\n";
        let waiting = |id, after| format!("{id}|{id}|{id}|PENDING|1|n/a|9|ada|{after}\n");
        let queue = [
            waiting(70, "afternotok:57(unfulfilled)"),
            waiting(71, "afterok:50(unfulfilled),afterany:62_*(unfulfilled)"),
            waiting(72, "afterok:50(unfulfilled)"),
            waiting(73, "(null)"),
        ];
        let held = run("hold_dependents", [orders.into(), queue.concat()]);
        assert_eq!(held, "hold_waiting 70 ada\nhold_waiting 71 ada\n");
    }

    #[test]
    fn a_running_job_goes_on_only_where_it_still_is() {
        let queue = ["1 1 RUNNING 1 a 9", "2 2 RUNNING 1 b 9", "3 3 RUNNING 0 a 9"];
        for (evidence, expected) in [
            ("runs a 1, runs a 2, allocated 3", "hold_ended 2"),
            ("", "hold_ended 1, hold_ended 2, cancel 3"),
            ("unasked b, some-unasked", "hold_ended 1, forbid_rerun 2"),
        ] {
            assert_eq!(orders(evidence, &queue), expected, "{evidence}");
        }
    }

    #[test]
    fn a_job_ends_when_it_was_last_seen() {
        let queue = ["1 1 RUNNING 1 a 9", "2 2 RUNNING 0 a 9", "3 3 RUNNING 1 a 9"];
        assert_eq!(
            orders("taken 500, ended 1 700, ended 3 600, runs a 3", &queue),
            "note_end 1 700, hold_ended 1, note_end 2 500, cancel 2"
        );
    }

    #[test]
    fn tasks_are_folded() {
        assert_eq!([fold_tasks("7_[1,2,3,5]"), fold_tasks("8")], ["7_[1-3,5]", "8"]);
    }
}
