//! `restore`: puts a backup on the controller, for `up` to make a cluster of.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use crate::{
    cluster::people::Ledger,
    converge::proposal::propose,
    engine::Manifest,
    host::{
        facts,
        parallel::in_parallel,
        remote::Remote,
        script::{self, Script},
        stored,
    },
    model::{
        change::{Action, Change, Impact},
        finding::{Code, Finding, Result},
        loss::{Loss, LossKind},
        names::join,
        secret::SecretName,
    },
    playbook,
    session::{
        OrStop, Session,
        context::Context,
        hosts::{Live, controller_of},
        installed::Installed,
        report::Report,
        slurmctld::Snapshot,
    },
    sites::transport::Privilege,
    slurm::{self, count_tasks},
    spec::{Host, LocalPath, Role, Source, Spec},
    store::{
        backup::{self, SILENCE, Unpacked},
        encryption::decrypted,
        record::Record,
    },
};

const USUAL_KEYS: [&str; 2] = ["~/.ssh/id_ed25519", "~/.ssh/id_rsa"];
/// How many ids are skipped when nobody knows how many jobs there have been since the backup.
const SKIPPED_IDS: u32 = 100_000;
/// Well below Slurm's `MaxJobId`, after which ids begin again anyway.
const HIGHEST_FIRST_ID: u32 = 60_000_000;

/// Places the backup at `path` on the controller of `spec`, and then does what `up` does.
pub async fn restore(context: &Context<'_>, spec: &Spec, path: &Path) -> Report {
    Session::run(context, spec, async |session| place_and_bring_up(session, Some(path)).await).await
}

/// As [`restore`], with the newest scheduled backup that any host of `spec` has.
pub async fn restore_newest(context: &Context<'_>, spec: &Spec) -> Report {
    Session::run(context, spec, async |session| place_and_bring_up(session, None).await).await
}

async fn place_and_bring_up(session: &mut Session<'_>, path: Option<&Path>) -> OrStop {
    let hosts = session.or_stop(session.sites.find(session.spec).await)?.hosts;
    let host = session.or_stop(controller_of(&hosts))?;
    let remote = session.or_stop(session.connect(host).await)?;
    let (file, name) = match path {
        Some(path) => {
            let unreadable = |error| {
                Finding::error(
                    Code::SourceUnreadable,
                    format!("can't use {}: {error}", path.display()),
                )
            };
            (session.or_stop(File::open(path).map_err(unreadable))?, path.display().to_string())
        }
        None => find_newest(session, &hosts).await?,
    };
    let file = decrypted(file, &key_files(session, host), session.context.operator).await;
    let file = session.or_stop(file)?;
    if session.spec.source == Source::File {
        // What `up` would refuse must be known while the cluster still runs.
        propose(session).await?;
    }
    let locked = session.lock(&remote).await;
    session.or_stop(locked)?;
    let live = session.or_stop(probe(remote.clone(), session.spec, host).await)?;
    let placed = place(session, &live, file, &name).await;
    let _ = remote.query("tidying up", Script::new(script::APPLY).run("discard_backup")).await;
    placed?;
    session.unlock().await;
    // The question about jobs has been asked.
    session.may_end_jobs = true;
    let result = super::up::bring_up(session).await;
    if result.is_err() && live.record.is_some() && session.lock(&remote).await.is_ok() {
        let _ = remote
            .query("starting Slurm", Script::new(script::APPLY).run("resume_stateful_services"))
            .await;
    }
    result
}

/// A host that does not answer has none, as far as this run can know.
async fn find_newest(session: &mut Session<'_>, hosts: &[Host]) -> OrStop<(File, String)> {
    let spec = session.spec;
    let mut hosts = hosts.to_vec();
    if let Ok(installed) = Installed::among(session, spec, &hosts).await {
        let to = installed.record.spec().backups.and_then(|it| it.to);
        hosts.extend(
            installed
                .nodes
                .into_iter()
                .filter(|(node, _)| Some(&node.name) == to.as_ref())
                .map(|it| it.1),
        );
    }
    let name = Some(&spec.name).filter(|_| spec.source != Source::HostsFlag);
    let answers = in_parallel(hosts.iter().filter(|host| !host.is_off()), async |host| {
        let remote = session.connect(host).await?;
        Ok(backup::newest(&remote, name).await?.map(|(time, path)| (time, path, remote)))
    });
    let answers: Vec<Result<_>> = answers.await;
    let failures = answers.iter().filter_map(|it| it.as_ref().err().cloned());
    session
        .found(failures.map(|it| Finding { level: crate::model::finding::Level::Warning, ..it }));
    let Some((_, path, remote)) = answers.into_iter().flatten().flatten().max_by_key(|it| it.0)
    else {
        let finding =
            Finding::error(Code::SourceUnreadable, "none of these hosts has a scheduled backup");
        return session.or_stop(Err(finding.remedy("name a backup's file; or add the node that gets the copies, as in `--hosts CONTROLLER,NODE`")));
    };
    session.found([
        Finding::info(Code::Kept, format!("the newest backup is {path}")).on(&remote.label)
    ]);
    let file = backup::fetch(&remote, &path).await;
    session.finished(&remote.label, file.is_ok());
    Ok((session.or_stop(file)?, path))
}

fn key_files(session: &Session<'_>, controller: &Host) -> Vec<PathBuf> {
    let of_login = controller
        .login
        .identity_file
        .iter()
        .chain(&session.spec.ssh.connection.identity_file)
        .cloned();
    let usual = of_login.chain(USUAL_KEYS.map(|path| LocalPath::new(path, "".as_ref())));
    session
        .context
        .options
        .identities
        .iter()
        .cloned()
        .chain(usual.map(|path| path.resolve()))
        .collect()
}

/// As [`Live::probe`], but a damaged file counts as absent, since it is about to be replaced.
async fn probe(remote: Remote, spec: &Spec, host: &Host) -> Result<Live> {
    fn unless_damaged<T>(read: Result<Option<T>>) -> Result<Option<T>> {
        read.or_else(
            |finding| if finding.code == Code::BadAnswer { Ok(None) } else { Err(finding) },
        )
    }
    let (facts, answer) = facts::probe(&remote, spec, host).await?;
    let (record, ledger) =
        (unless_damaged(Record::read(&answer))?, unless_damaged(stored::read(&answer))?);
    Ok(Live { remote, facts, manifest: stored::read(&answer)?, record, ledger })
}

async fn place(
    session: &mut Session<'_>,
    live @ Live { remote, .. }: &Live,
    file: File,
    name: &str,
) -> OrStop {
    session.working(&remote.label, "sending the backup");
    let Unpacked { made, record: mut saved, ledger, last_job_id } =
        session.or_stop(backup::upload(remote, file, name).await)?;
    session.report_or_stop(refusal(session.spec, &saved, live).map(|it| it.on(&remote.label)))?;
    let both = ledger.as_ref().zip(live.ledger.as_ref());
    session.report_or_stop(both.and_then(|(saved, present)| other_uids(saved, present)))?;
    session.approve(losses(&made, Snapshot::if_available(Some(remote)).await, last_job_id)).await?;
    session.has_begun = true;

    // A cluster that has been made anew keeps its id and its key, which its nodes have.
    let has_nodes = |it: &&Record| {
        it.nodes.iter().any(|node| node.machine.is_some() || !node.has(Role::Controller))
    };
    let present = live.record.as_ref().filter(has_nodes);
    let mut record = present.unwrap_or(&saved).clone();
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
    session.working(&remote.label, "restoring");
    let staging = parts
        .iter()
        .fold(Script::new(script::APPLY).run("lock_host"), |it, part| it.call("stage_data", part));
    let staging = staging.call("show_last_job_id", [&state]).run("show_next_job_id");
    let staged =
        remote.query_within(SILENCE, Privilege::Root, "copying the backup's data", staging).await;
    let staged = session.or_stop(
        staged.map_err(|it| it.remedy("nothing was changed, and the cluster runs as before")),
    )?;
    let of_state =
        staged.text("last-job-id").parse::<u32>().ok().map(|last| last.saturating_add(1));
    let next_id = staged
        .text("next-job-id")
        .parse()
        .ok()
        .max(of_state)
        .filter(|_| live.manifest_of(&saved.id).is_some());

    let mut script = Script::new(script::APPLY).run("lock_host").run("begin_restore");
    script = parts.iter().fold(script, |it, [_, path, _]| it.call("place_data", [path]));
    if present.is_none() {
        let note = Finding::info(Code::Kept, "the munge key is the backup's");
        session
            .found([note.remedy("if you have rotated it since, run `cluster rotate-key` again")]);
        let old = saved.nodes.extract_if(.., |node| node.has(Role::Controller)).next();
        let is_this_machine = |it: &&crate::cluster::Node| {
            it.identity.as_ref().is_some_and(|it| it.shares_a_card(&live.facts.cards))
        };
        record.hosts.retain(|login| {
            old.as_ref().filter(is_this_machine).is_none_or(|old| !old.login.is_same_place(login))
        });
        record.nodes = saved.nodes;
        script = take_identity(script, live, &record);
    }
    // So that job ids go on after the last one in the database.
    record.accounting = None;
    record.first_job_id = first_job_id(last_job_id, next_id).or(record.first_job_id);
    let script = stored::save(script, &record).run("commit_restore");
    let answer = session
        .or_stop(remote.query_within(SILENCE, Privilege::Root, "restoring", script).await)?;
    let change = Change::new(&remote.label, Action::Restore, format!("backup of {made}"));
    session.report.changes.push(Change { impact: Impact::InterruptsJobs, ..change });
    let aside = answer.sections().filter_map(|(name, _)| name.strip_prefix("aside "));
    session.found(aside.map(|path| {
        Finding::info(Code::Kept, format!("what was there is in {path}")).on(&remote.label)
    }));
    Ok(())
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

fn losses(made: &str, snapshot: Option<Snapshot>, last_job_id: u32) -> Vec<Loss> {
    let message = format!(
        "sets the queue and the history back to {made}, so jobs that have ended since may run again"
    );
    let is_later = |id: &str| {
        id.split(['_', '+'])
            .next()
            .and_then(|it| it.parse::<u32>().ok())
            .is_some_and(|it| it > last_job_id)
    };
    let jobs = match snapshot
        .map(|it| count_tasks(it.jobs.iter().filter(|job| is_later(&job.status.id))))
    {
        Some(0) => None,
        Some(count) => {
            Some(format!("ends {} submitted since", crate::session::disruption::count_jobs(count)))
        }
        None => Some("ends any job submitted since".into()),
    };
    [Loss::serious(LossKind::History, message)]
        .into_iter()
        .chain(jobs.map(|it| Loss::serious(LossKind::Jobs, it)))
        .collect()
}

/// An id that was used again would overwrite its first job's `slurm-ID.out`. `next` is the present controller's.
fn first_job_id(last_in_backup: u32, next: Option<u32>) -> Option<u32> {
    let skipped = || (last_in_backup / SKIPPED_IDS).saturating_add(2).saturating_mul(SKIPPED_IDS);
    Some(next.unwrap_or_else(skipped)).filter(|first| (2..HIGHEST_FIRST_ID).contains(first))
}

fn refusal(spec: &Spec, saved: &Record, live @ Live { facts, .. }: &Live) -> Option<Finding> {
    let refused = |message: String, remedy: String| {
        Some(Finding::error(Code::RefusedChange, message).remedy(remedy))
    };
    let name = &saved.name;
    let theirs = saved.nodes.iter().find(|node| node.has(Role::Controller)).map(|node| node.slurm);
    if spec.source != Source::HostsFlag && spec.name != *name {
        refused(format!("the backup is of the cluster `{name}`"), format!("write `name: {name}`"))
    } else if let Some(other) = live.manifest.as_ref().filter(|it| it.cluster_name != *name) {
        refused(
            format!("this host is in the cluster `{}`", other.cluster_name),
            "run `cluster down` for that one first".into(),
        )
    } else if facts.has_handmade_slurm() {
        refused("Slurm has been set up here by other means".into(), "use another host".into())
    } else if let Some((ours, theirs)) =
        facts.slurm.zip(theirs).filter(|(ours, theirs)| !ours.accepts(*theirs))
    {
        refused(
            format!("its Slurm {ours} can't read the state of {theirs}"),
            "use the system that the old controller had".into(),
        )
    } else {
        saved.recorded().other_backend(spec)
    }
}

/// Jobs and files know people by their uids, so no uid may mean two people.
fn other_uids(saved: &Ledger, present: &Ledger) -> Option<Finding> {
    let is_other = |(name, uid): &(_, _)| {
        present.uids.iter().any(|(other, its)| (other == *name) != (its == *uid))
    };
    let people = join(
        saved.uids.iter().filter(is_other).map(|(name, uid)| format!("`{name}` had {uid}")),
        ", ",
    );
    (!people.is_empty()).then(|| {
        Finding::error(Code::UidMismatch, format!("jobs would run as someone else: in the backup, {people}"))
            .remedy("set those as `uid` in the config, and run `cluster users align` first; or restore onto a blank controller")
    })
}
