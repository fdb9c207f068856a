//! `snapshots get`. The person's own shell writes the files, so their rights and their quota hold.

use std::path::Path;

use serde::Serialize;

use super::{
    clock_of,
    list::{absence, left_out},
    reader::{Entry, Kind, Question, Reader, decoded},
};
use crate::{
    prelude::*,
    session::{Session, context::Context, report::Report},
};

const NAMES_SHOWN: usize = 5;
const MOST_COPIES: usize = 50;
/// With the date and a number after it, a name is still one that Linux takes.
const LONGEST_STEM_BYTES: usize = 200;

#[derive(Debug, Serialize)]
pub struct Fetched {
    pub version: Entry,
    /// Where it is now.
    pub to: String,
}

/// Puts the newest version of the path back, or beside what is there now, or at `to`.
pub async fn get(
    context: &Context<'_>,
    spec: &Spec,
    question: &Question,
    to: Option<&str>,
) -> Report<Option<Fetched>> {
    Session::run(context, spec, async |session| {
        let mut reader = Reader::connect(session, question).await?;
        reader.load(question.at.as_ref()).await?;
        let path = reader.place_of(question.path.as_deref().unwrap_or_default()).await?.path;
        let mut entries = reader.newest_entries(&path).await?.into_iter();
        let Some(version) = entries.next() else { return Err(absence(&reader, &path).await.into()) };
        // Of such a directory, restic keeps only the marker.
        let is_marker = |it: &Entry| it.path.ends_with("/CACHEDIR.TAG") || it.path.ends_with("/conda-meta");
        if matches!(entries.as_slice(), [only] if is_marker(only)) {
            let message = format!("what was in {path} is in no snapshot, since it is a cache or an environment");
            return Err(Finding::error(Code::NotInSnapshots, message).into());
        }
        let kind = match version.kind {
            Kind::File => "file",
            Kind::Directory => "dir",
            Kind::Link | Kind::Other => {
                let finding = Finding::error(Code::NotInSnapshots, format!("in the snapshot, {path} is a link or a special file"));
                return Err(finding.remedy("name the file that it led to, or get the directory that it was in").into());
            }
        };
        let (directory, names) = destination(&reader, &version, to).await?;
        let Entry { snapshot, mode, owner, modified, .. } = &version;
        let fetch = Script::of(calls::snapshot_requests::use_version(snapshot, &path, kind, format!("{mode:o}"), owner, modified))
            .call(calls::snapshot_requests::fetch_version(&directory, &names));
        let answer = reader.run(&format!("getting {path} into {directory}"), fetch).await?;
        let at = |name: &str| Path::new(&directory).join(name).display().to_string();
        let Some(name) = answer.section("fetched") else {
            let finding = Finding::error(Code::Usage, format!("{} exists, and is never overwritten", at(&names[0])));
            return Err(finding.remedy("name a new path with `--to`").into());
        };
        let withheld = answer.stderr().lines().find_map(|it| it.strip_prefix("withheld "));
        session.found(withheld.map(|count| {
            Finding::warning(Code::NotInSnapshots, format!("{count} of the files and directories in {path} belonged to someone else, and are left out"))
                .remedy("an admin can get them, with `--sudo`")
        }));
        let to = at(&decoded(name)?);
        if version.kind == Kind::Directory && to != path {
            session.found(incompleteness(&reader, &path).await);
        }
        Ok(Some(Fetched { version, to }))
    })
    .await
}

/// So that nobody takes the copy for the whole, and deletes the original.
async fn incompleteness(reader: &Reader, path: &str) -> Option<Finding> {
    let missing = left_out(reader, path).await.ok().filter(|it| !it.is_empty())?;
    let more = if missing.len() > NAMES_SHOWN { ", and more" } else { "" };
    let names = join(missing.iter().take(NAMES_SHOWN).map(|it| &it.path), ", ");
    let finding = Finding::warning(
        Code::NotInSnapshots,
        format!("the copy lacks what snapshots leave out: {names}{more}"),
    );
    Some(finding.remedy("`cluster snapshots list --left-out DIRECTORY` says why"))
}

/// A directory, and the names to try in it.
async fn destination(
    reader: &Reader,
    version: &Entry,
    to: Option<&str>,
) -> Result<(String, Vec<String>)> {
    let split = |path: &str| {
        let (directory, name) = path.rsplit_once('/').unwrap_or_default();
        (if directory.is_empty() { "/" } else { directory }.to_owned(), name.to_owned())
    };
    let (own_directory, name) = split(&version.path);
    let names = names(&name, version);
    let Some(to) = to else { return Ok((own_directory, names)) };
    let place = reader.place_of(to).await?;
    if place.is_directory || to.ends_with('/') {
        return Ok((place.path, names));
    }
    let (directory, name) = split(&place.path);
    Ok((directory, vec![name]))
}

/// Its own name, and then names with the snapshot's date. A file keeps its extension.
fn names(name: &str, version: &Entry) -> Vec<String> {
    let start_of_end = name.rfind(".tar.").or(name.rfind('.'));
    let parts = start_of_end
        .map(|it| (&name[..it], &name[it + 1..]))
        .filter(|(stem, end)| version.kind == Kind::File && !stem.is_empty() && end.len() < 16);
    let (stem, end) = parts.map_or((name, String::new()), |(stem, end)| (stem, format!(".{end}")));
    let stem = &stem[..stem.floor_char_boundary(LONGEST_STEM_BYTES)];
    let day: String = clock_of(&version.snapshot_time).chars().take(10).collect();
    let numbered = (2..MOST_COPIES).map(|number| format!("{stem}.{day}-{number}{end}"));
    [name.to_owned(), format!("{stem}.{day}{end}")].into_iter().chain(numbered).collect()
}
