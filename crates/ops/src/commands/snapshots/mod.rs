//! `snapshots`: an admin's `take` and `restore` here, and everyone's `list` and `get` beside it.

mod get;
mod list;
mod reader;

use std::path::PathBuf;

use cluster_playbook::{cluster::Safekeeping, features::snapshots::report::SnapshotState};
use serde::Serialize;

pub use self::{
    get::{Fetched, get},
    list::{LeftOut, Listing, Reason, list},
    reader::{Entry, Kind, Question},
};
pub use crate::store::snapshots::{Snapshot, clock_of};
use crate::{
    prelude::*,
    session::{OrStop, Session, context::Context, homes, installed::Installed, report::Report},
    store::own_keys,
};

#[derive(Debug, Default, Serialize)]
pub struct Taken {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<SnapshotState>,
}

fn turned_off() -> Finding {
    Finding::error(Code::NotInSnapshots, "this cluster takes no snapshots, or this node does not serve them")
        .remedy("use the controller or a login node; an admin turns snapshots on with `cluster up`, unless the config has `snapshots: false`")
}

async fn connect_to_server(session: &Session<'_>, installed: &Installed) -> Result<Remote> {
    let server = Safekeeping::server(&installed.record.spec(), &installed.record.nodes)
        .ok_or_else(turned_off)?;
    let named = installed.named(&[server.name.to_string()])?;
    let remote = session.connect(&named.first().ok_or_else(turned_off)?.1).await?;
    let answer = remote
        .query("looking for the snapshots", calls::snapshot_requests::require_snapshots())
        .await?;
    answer.section("no-snapshots").map_or(Ok(remote), |_| Err(turned_off()))
}

/// Takes a snapshot now, as the timer would. It goes on if the connection ends, and needs no lock on the cluster.
pub async fn take(context: &Context<'_>, spec: &Spec) -> Report<Taken> {
    Session::run(context, spec, async |session| {
        let installed = Installed::open(session).await?;
        let server = connect_to_server(session, &installed).await?;
        let consent = session.approve(None).await?;
        session.begin(consent);
        let doing = "taking a snapshot";
        session.working(&server.label, doing);
        let script = Script::of(calls::snapshot_requests::take_snapshot_now())
            .call(calls::snapshot_requests::show_snapshot_report());
        let answer = server.query_within(homes::PATIENCE, Privilege::Root, doing, script).await?;
        if server.label != installed.controller.label {
            let renew = calls::snapshot_requests::renew_snapshot_report();
            session.tolerate(installed.controller.query("fetching the report", renew).await);
        }
        let (state, log) = (SnapshotState::read(&answer), answer.section("snapshot-failure"));
        let mut problems = Vec::from_iter(state.iter().flat_map(SnapshotState::findings));
        session.finished(&server.label, log.is_none());
        if let Some(log) = log {
            let cause = state
                .iter()
                .flat_map(|it| &it.problems)
                .find(|it| ["paused", "failed", "full"].contains(&it.kind));
            let message = cause.map_or("the snapshot was not taken", |it| &it.message);
            let known = problems.extract_if(.., |it| it.message == message).next();
            let remedy = known
                .filter(|_| cause.is_some_and(|it| it.kind != "failed"))
                .and_then(|it| it.remedy);
            let log = &join(log.lines().filter(|it| *it != message), "\n");
            problems
                .push(Finding { remedy, ..Finding::error(Code::SnapshotFailed, message).log(log) });
        } else {
            session.report.changes.push(Change::new(&server.label, Action::Create, "snapshot"));
        }
        session.found(problems.into_iter().map(|it| it.on(&server.label)));
        Ok(Taken { snapshots: state })
    })
    .await
}

/// Brings back the homes whose disk is new, and gives the server the snapshots' key if it lacks that.
pub async fn restore(context: &Context<'_>, spec: &Spec, identities: &[PathBuf]) -> Report {
    Session::run(context, spec, async |session| restore_homes(session, identities).await).await
}

async fn restore_homes(session: &mut Session<'_>, identities: &[PathBuf]) -> OrStop {
    let installed = Installed::open_locked(session).await?;
    let server = connect_to_server(session, &installed).await?;
    let own = own_keys::files(Some(session.spec), installed.nodes.first().map(|it| &it.1));
    let consent = session.approve(None).await?;
    session.begin(consent);
    let keys = [identities, &own].concat();
    let snapshots = homes::open_snapshots(session, &server, &installed.record.name, &keys).await?;
    homes::bring_back(session, &server, &snapshots).await?;
    session.finished(&server.label, true);
    Ok(())
}
