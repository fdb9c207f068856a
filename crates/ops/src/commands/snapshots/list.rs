//! `snapshots list`, and why a path is in no snapshot.

use std::path::Path;

use serde::Serialize;

use super::{
    Snapshot,
    reader::{Entry, Kind, Question, Reader, decoded},
};
use crate::{
    prelude::*,
    session::{Session, context::Context, report::Report},
};

#[derive(Debug, Default, Serialize)]
pub struct Listing {
    /// The newest first, like the versions.
    pub snapshots: Vec<Snapshot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Of a file: one for each snapshot that has it. Of a directory: only the newest.
    pub versions: Vec<Entry>,
    /// What the directory has in that version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<Vec<Entry>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out: Option<Vec<LeftOut>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LeftOut {
    pub path: String,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    CacheOrEnvironment,
    TooLarge,
    OtherMachine,
    NotCovered,
    NoRoom,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::CacheOrEnvironment => "a cache or an environment",
            Self::TooLarge => "larger than the cluster's limit for one file",
            Self::OtherMachine => "mounted from another machine",
            Self::NotCovered => "outside the directories that get snapshots",
            Self::NoRoom => "too much for the room that the snapshots have left",
        })
    }
}

/// With `wants_left_out`, it lists what snapshots leave out under the path, or under the person's home.
pub async fn list(
    context: &Context<'_>,
    spec: &Spec,
    question: &Question,
    wants_left_out: bool,
) -> Report<Listing> {
    Session::run(context, spec, async |session| {
        let mut reader = Reader::connect(session, question).await?;
        reader.load(question.at.as_ref()).await?;
        let mut listing = Listing { snapshots: reader.snapshots.clone(), ..Listing::default() };
        let Some(path) = question.path.as_deref().or(wants_left_out.then_some("~")) else {
            return Ok(listing);
        };
        let path = reader.place_of(path).await?.path;
        if wants_left_out {
            listing.left_out = Some(left_out(&reader, &path).await?);
        } else {
            let mut entries = reader.newest_entries(&path).await?.into_iter();
            match entries.next() {
                None => return Err(absence(&reader, &path).await.into()),
                Some(it) if it.kind == Kind::Directory => {
                    (listing.versions, listing.entries) = (vec![it], Some(entries.collect()))
                }
                Some(_) => listing.versions = reader.versions(&path).await?,
            }
        }
        Ok(Listing { path: Some(path), ..listing })
    })
    .await
}

pub(super) async fn left_out(reader: &Reader, path: &str) -> Result<Vec<LeftOut>> {
    let is_within = |directory: &str| Path::new(path).starts_with(directory);
    if let Some(newest) = reader.snapshots.first() {
        if let Some(home) = newest.lacking().find(|it| is_within(it)) {
            return Ok(vec![LeftOut { path: home.into(), reason: Reason::NoRoom }]);
        } else if !newest.paths.iter().any(|it| is_within(it)) {
            return Ok(vec![LeftOut { path: path.into(), reason: Reason::NotCovered }]);
        }
    }
    let answer = reader
        .run("looking through the files", Script::of(calls::snapshot_requests::show_left_out(path)))
        .await?;
    let tops = reader.snapshots.first().map(|it| it.paths.as_slice()).unwrap_or_default();
    Ok(parse_left_out(&decoded(answer.text("left-out"))?, tops))
}

/// From what left-out.sh prints. What lies inside another is not listed. A marker in one of `tops` has no effect.
fn parse_left_out(text: &str, tops: &[String]) -> Vec<LeftOut> {
    let entry = |(word, path): (&str, &str)| {
        let reason = match word {
            "size" => Reason::TooLarge,
            "mount" => Reason::OtherMachine,
            _ => Reason::CacheOrEnvironment,
        };
        LeftOut { path: path.into(), reason }
    };
    let mut all = Vec::from_iter(text.split('\0').filter_map(|it| it.split_once(' ')).map(entry));
    all.retain(|it| !tops.contains(&it.path));
    all.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
    all.dedup_by(|inner, outer| Path::new(&inner.path).starts_with(&outer.path));
    all
}

/// Why the snapshots have no `path` for this person. It does not tell whether they have one for another.
pub(super) async fn absence(reader: &Reader, path: &str) -> Finding {
    let error = |message: String| Finding::error(Code::NotInSnapshots, message);
    let Some(newest) = reader.snapshots.first() else {
        return match &reader.next_snapshot {
            Some(first) => {
                error(format!("there is no snapshot that old; the oldest is of {}", first.clock()))
            }
            None => error("no snapshot has been taken yet".into())
                .remedy("an admin can take one now with `cluster snapshots take`"),
        };
    };
    let found = left_out(reader, path).await.unwrap_or_default();
    if let Some(LeftOut { path: cause, reason }) =
        found.iter().find(|it| Path::new(path).starts_with(&it.path))
    {
        let subject = if cause == path { "it" } else { cause };
        let finding = error(format!("{path} is in no snapshot, since {subject} is {reason}"));
        return match reason {
            Reason::NotCovered => finding.remedy(format!(
                "the snapshots have {}; give a path as it is on the cluster",
                newest.paths.join(", ")
            )),
            _ => finding.remedy(
                "`cluster snapshots list --left-out` shows all that is left out of your home",
            ),
        };
    }
    let (whose, for_admins) = match reader.is_root() {
        true => ("anything", ""),
        false => ("a file of yours", "; an admin gets other people's files with `--sudo`"),
    };
    error(format!("no snapshot up to {} has {whose} at {path}", newest.clock())).remedy(format!(
        "`cluster snapshots list DIRECTORY --at DATE` shows what a directory had{for_admins}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outermost_of_what_is_left_out_is_listed() {
        let all = parse_left_out(
            "size /h/env/big\0size /h/env 2\nb\0name /h/env/lib/site-packages\0marker /h/env\0marker /h\0",
            &["/h".into()],
        );
        let all = Vec::from_iter(all.iter().map(|it| (it.path.as_str(), it.reason)));
        assert_eq!(
            all,
            [("/h/env", Reason::CacheOrEnvironment), ("/h/env 2\nb", Reason::TooLarge)]
        );
    }
}
