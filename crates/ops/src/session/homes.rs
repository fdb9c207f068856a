//! Brings the homes back from the snapshots, onto a server that has lost them.

use std::{
    io::{Read, Seek, Write},
    path::PathBuf,
    time::Duration,
};

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::model::{names::ClusterName, secret::Secret};

use super::Session;
use crate::{
    prelude::*,
    store::{
        encryption::{Undecrypted, decrypted},
        snapshots::{Directory, Snapshot, directories},
    },
};

/// Terabytes take days.
pub(crate) const PATIENCE: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// It waits for a snapshot that is under way.
async fn in_turn(server: &Remote, doing: &str, script: impl Into<Script>) -> Result<Answer> {
    let script =
        Script::strict().call(calls::snapshot_settings::enter_snapshots()).then(script.into());
    server.query_within(PATIENCE, Privilege::Root, doing, script).await
}

/// Lists the snapshots. If `server` lacks their key, it gets the store's copy, which one of `key_files` opens.
pub(crate) async fn open_snapshots(
    session: &Session<'_>,
    server: &Remote,
    cluster: &ClusterName,
    key_files: &[PathBuf],
) -> Result<Vec<Snapshot>> {
    session.working(&server.label, "looking for the snapshots");
    let answer = in_turn(
        server,
        "reaching the snapshots' store",
        calls::bring_back::show_key_copies(cluster),
    )
    .await?;
    let Some(copies) = answer.text("key-copies").strip_suffix("end") else { return Ok(Vec::new()) };
    let list = async |first: Script| {
        let answer = in_turn(
            server,
            "opening the snapshots",
            first.call(calls::bring_back::show_all_snapshots()),
        )
        .await?;
        Snapshot::parse_all(answer.text("snapshots"))
    };
    let mut listed = list(Script::new()).await;
    for copy in copies.lines() {
        if listed.is_ok() {
            break;
        }
        listed = match open_copy(session, copy, key_files).await {
            Ok(key) => {
                let save = Script::of(calls::bring_back::await_homes()).secret_content(&key);
                list(save.call(calls::bring_back::save_snapshot_key())).await
            }
            Err(why) => Err(why.finding("the snapshots' key")),
        };
    }
    listed
}

async fn open_copy(
    session: &Session<'_>,
    copy: &str,
    key_files: &[PathBuf],
) -> Result<Secret, Undecrypted> {
    let damaged = |error: std::io::Error| Undecrypted::Damaged(error.to_string());
    let bytes = BASE64.decode(copy).map_err(|it| Undecrypted::Damaged(it.to_string()))?;
    let mut file = tempfile::tempfile().map_err(damaged)?;
    file.write_all(&bytes).and_then(|()| file.rewind()).map_err(damaged)?;
    let mut key = Vec::new();
    decrypted(file, key_files, session.context.operator)
        .await?
        .read_to_end(&mut key)
        .map_err(damaged)?;
    Ok(Secret::new(key))
}

/// Restores each directory that is not the one that the snapshots were taken of. It overwrites nothing.
pub(crate) async fn bring_back(
    session: &mut Session<'_>,
    server: &Remote,
    snapshots: &[Snapshot],
) -> Result<()> {
    if snapshots.is_empty() {
        let note = Finding::info(
            Code::NotProtected,
            "there is no snapshot of the homes, so none was brought back",
        );
        session.found([note.on(&server.label)]);
    }
    for Directory { path, parts } in directories(snapshots) {
        let doing = format!("bringing {path} back");
        session.working(&server.label, &doing);
        let script = Script::of(calls::bring_back::await_homes())
            .call(calls::bring_back::begin_directory(path))
            .call_each(
                parts
                    .iter()
                    .map(|(it, options)| calls::bring_back::fetch_directory(&it.id, options)),
            )
            .call(calls::bring_back::place_directory());
        let answer = in_turn(server, &doing, script).await?;
        for (name, text) in answer.sections() {
            let (word, place) = name.split_once(' ').unwrap_or_default();
            if word == "restored" {
                let times = parts.iter().map(|(it, options)| match options.as_slice() {
                    ["--include", home] if *home != path => format!("{home} as of {}", it.clock()),
                    _ => format!("{path} as of {}", it.clock()),
                });
                for what in times {
                    session
                        .found([Finding::info(Code::Kept, format!("brought back {what}"))
                            .on(&server.label)]);
                    session.report.changes.push(Change::new(&server.label, Action::Restore, what));
                }
            }
            session.found(note(word, place, text).map(|it| it.on(&server.label)));
        }
    }
    in_turn(server, "letting the snapshots go on", calls::bring_back::end_awaiting_homes())
        .await
        .map(drop)
}

/// From a section of bring-back.sh.
fn note(word: &str, place: &str, text: &str) -> Option<Finding> {
    let by_hand = "`cluster snapshots get --sudo PATH` gets single homes and files";
    Some(match word {
        "intact" => {
            Finding::info(Code::Kept, format!("{place} has not been lost, so it is left as it is"))
                .remedy(by_hand)
        }
        "aside" => {
            let message = format!(
                "some names were taken on this host, so the snapshot's versions are in {place}: {}",
                join(text.lines().take(20), ", ")
            );
            Finding::info(Code::Kept, message)
                .remedy("their owners can move what they want from there")
        }
        _ => return None,
    })
}
