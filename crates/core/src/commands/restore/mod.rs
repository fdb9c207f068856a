//! `restore`: puts a backup on the controller, for `up` to make a cluster of.

mod checks;
mod place;
mod source;

use std::{fs::File, path::Path};

use crate::{
    converge::proposal::propose,
    host::{
        facts,
        remote::Remote,
        script::{self, Script},
        stored,
    },
    model::finding::{Code, Finding, Result},
    session::{
        OrStop, Session,
        context::Context,
        hosts::{Live, controller_of},
        report::Report,
        slurmctld::Snapshot,
    },
    spec::{Host, Source, Spec},
    store::{backup, record::Record},
};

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
    let (file, name) = source::open(session, &hosts, host, path).await?;
    if session.spec.source == Source::File {
        // What `up` would refuse must be known while the cluster still runs.
        propose(session).await?;
    }
    let locked = session.lock(&remote).await;
    session.or_stop(locked)?;
    let (live, is_damaged) = session.or_stop(probe(remote.clone(), session.spec, host).await)?;
    let placed = check_and_place(session, &live, is_damaged, file, &name).await;
    let _ = remote.query("tidying up", Script::new(script::APPLY).run("discard_backup")).await;
    let aside = placed?;
    session.unlock().await;
    // The question about jobs has been asked.
    session.may_end_jobs = true;
    let result = super::up::bring_up(session).await;
    if result.is_ok() || !place::take_back(session, &live, &aside).await? {
        let note = |path| {
            Finding::info(Code::Kept, format!("the data from before the restore is kept in {path}"))
        };
        session.found(aside.iter().map(|path| note(path).on(&remote.label)));
    }
    result
}

/// As [`Live::probe`], but a damaged file counts as absent, since it is about to be replaced. Also
/// returns whether the record is damaged.
async fn probe(remote: Remote, spec: &Spec, host: &Host) -> Result<(Live, bool)> {
    fn unless_damaged<T>(read: Result<Option<T>>) -> Result<Option<T>> {
        read.or_else(|it| if it.code == Code::BadAnswer { Ok(None) } else { Err(it) })
    }
    let (facts, answer) = facts::probe(&remote, spec, host).await?;
    let (record, ledger) =
        (unless_damaged(Record::read(&answer))?, unless_damaged(stored::read(&answer))?);
    let is_damaged = record.is_none() && answer.section("record").is_some();
    Ok((
        Live {
            remote,
            facts,
            manifest: unless_damaged(stored::read(&answer))?,
            record,
            ledger,
            cloud: unless_damaged(stored::read(&answer))?,
        },
        is_damaged,
    ))
}

async fn check_and_place(
    session: &mut Session<'_>,
    live @ Live { remote, .. }: &Live,
    is_damaged: bool,
    file: File,
    name: &str,
) -> OrStop<Vec<String>> {
    session.working(&remote.label, "sending the backup");
    let backup = session.or_stop(backup::upload(remote, file, name).await)?;
    let refusal = checks::refusal(session.spec, &backup.record, live);
    session.report_or_stop(refusal.map(|it| it.on(&remote.label)))?;
    let both = backup.ledger.as_ref().zip(live.ledger.as_ref());
    session.report_or_stop(both.and_then(|(saved, present)| checks::other_uids(saved, present)))?;
    let snapshot = Snapshot::if_available(Some(remote)).await;
    session.approve(checks::losses(&backup.made, snapshot, backup.last_job_id)).await?;
    session.has_begun = true;
    let keeps_keys = is_damaged && live.manifest_of(&backup.record.id).is_some();
    place::place(session, live, backup, keeps_keys).await
}
