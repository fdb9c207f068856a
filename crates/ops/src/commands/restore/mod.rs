//! `restore`: puts a backup on the controller, for `up` to make a cluster of.

pub mod check;
mod checks;
mod destination;
mod jobs;
mod newer;
mod place;
mod source;
mod survey;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use cluster_core::spec::Source;

use self::{destination::Destination, newer::Choice, source::Opened, survey::Survey};
use super::up::UpFlags;
use crate::{
    converge::proposal::propose,
    prelude::*,
    session::{
        OrStop, Session, context::Context, gate::Consent, hosts::controller_of, report::Report,
    },
    store::{archive::Contents, backup},
};

/// On a busy cluster there would always be one more job to ask about.
const MOST_LOOKS: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct BackupChoice<'a> {
    /// `None` for the newest whole scheduled backup that any host has.
    pub path: Option<&'a Path>,
    pub identities: &'a [PathBuf],
}

/// Places the backup on the controller of `spec`, and then does what `up` does.
pub async fn restore(context: &Context<'_>, spec: &Spec, backup: BackupChoice<'_>) -> Report {
    Session::run(context, spec, async |session| place_and_bring_up(session, backup).await).await
}

async fn place_and_bring_up(session: &mut Session<'_>, backup: BackupChoice<'_>) -> OrStop {
    // The boxes keep a debug build within a thread's stack.
    let (destination, choice, aside) = Box::pin(open_and_place(session, backup)).await?;
    let remote = &destination.live.remote;
    session.unlock().await;
    // The question about jobs has been asked.
    session.may_end_jobs = !choice.keeps_queue;
    let flags = UpFlags { restoring_with: Some(backup.identities.to_vec()), ..UpFlags::default() };
    let result = Box::pin(super::up::bring_up(session, &flags)).await;
    if result.is_err() && place::take_back(session, &destination.live, &aside).await? {
        return result;
    }
    let note = |path| {
        Finding::info(Code::Kept, format!("the data from before the restore is kept in {path}"))
    };
    session.found(aside.iter().map(|path| note(path).on(&remote.label)));
    if !choice.keeps_queue {
        jobs::report(session, remote, &choice.record).await?;
    }
    result
}

async fn open_and_place(
    session: &mut Session<'_>,
    BackupChoice { path, identities }: BackupChoice<'_>,
) -> OrStop<(Destination, Choice, Vec<String>)> {
    let hosts = session.sites.find(session.spec).await?.hosts;
    let host = controller_of(&hosts)?;
    let remote = session.connect(host).await?;
    let keys = source::key_files(identities, Some(session.spec), Some(host));
    let opened = match path {
        Some(path) => source::open_file(path, &keys, session.context.operator).await?,
        None => Box::pin(source::open_newest(session, &hosts, &keys, Level::Warning)).await?,
    };
    if session.spec.source == Source::File {
        // What `up` would refuse must be known while the cluster still runs.
        propose(session, &UpFlags::default()).await?;
    }
    session.lock(&remote).await?;
    let saved = &opened.contents.record;
    let destination =
        Box::pin(Destination::probe(remote.clone(), session.spec, host, saved)).await?;
    session.routes.learn(destination.record().unwrap_or(saved), &host.login, &hosts);
    let placed = Box::pin(check_and_place(session, &hosts, &destination, opened)).await;
    let _ = remote.query("tidying up", Script::of(calls::restore::discard_backup())).await;
    let (choice, aside) = placed?;
    Ok((destination, choice, aside))
}

/// Also returns the paths to which the controller's own data has been moved.
async fn check_and_place(
    session: &mut Session<'_>,
    hosts: &[Host],
    destination: &Destination,
    Opened { file, name, contents: backup }: Opened,
) -> OrStop<(Choice, Vec<String>)> {
    let (live, remote) = (&destination.live, &destination.live.remote);
    let refusal = checks::refusal(session.spec, &backup.record, live);
    session.report_or_stop(refusal.map(|it| it.on(&remote.label)))?;
    let both = backup.given_ids.as_ref().zip(live.given_ids.as_ref());
    session.report_or_stop(both.and_then(|(saved, present)| checks::other_uids(saved, present)))?;
    let mut agreed = BTreeSet::new();
    Box::pin(look_and_ask(session, hosts, destination, &backup, &mut agreed)).await?;

    session.working(&remote.label, "sending the backup");
    let sent = backup::upload(remote, file, &name).await;
    place::unless_failed(session, sent)?;
    // The answer and the upload may have taken hours.
    let mut looks = 1..MOST_LOOKS;
    let (choice, mut survey, consent) = loop {
        let listed = session.report.losses.len();
        let looked =
            Box::pin(look_and_ask(session, hosts, destination, &backup, &mut agreed)).await?;
        if session.report.losses.len() == listed || looks.next().is_none() {
            break looked;
        }
    };
    session.begin(consent);
    let aside = Box::pin(place::place(session, destination, &backup, &choice, &survey)).await?;
    if !choice.keeps_queue && survey.queue.is_some() {
        // A job may have started or ended since the look, and only the stopped slurmctld was told.
        let renewed = async {
            survey.catch_up(Box::pin(Survey::take(session, hosts, destination, &backup)).await?);
            place::renew_evidence(remote, &backup, &choice, &survey).await
        };
        // slurmctld must start again all the same, and the earlier look is only seconds old.
        let failure = renewed.await.err();
        session.found(failure.map(|it| Finding { level: Level::Warning, ..it }));
    }
    Ok((choice, aside))
}

/// Asks the operator about all that the restore takes away, but for the jobs in `agreed`.
async fn look_and_ask(
    session: &mut Session<'_>,
    hosts: &[Host],
    destination: &Destination,
    backup: &Contents,
    agreed: &mut BTreeSet<String>,
) -> OrStop<(Choice, Survey, Consent)> {
    let survey = Box::pin(Survey::take(session, hosts, destination, backup)).await?;
    session.report_or_stop(survey.refusal(backup))?;
    let choice = Choice::new(destination, backup, &survey)?;
    let mut ended = jobs::ended(&survey, backup, choice.record.id == backup.record.id);
    ended.retain(|(_, job)| !choice.keeps_queue && agreed.insert(job.clone()));
    let losses = [choice.losses(backup, &survey, session.spec), jobs::losses(&ended)];
    let consent = session.approve(losses.concat()).await?;
    Ok((choice, survey, consent))
}
