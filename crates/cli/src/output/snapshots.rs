//! The results of `snapshots` as text.

use cluster_core::model::names::join;
use cluster_ops::{
    commands::snapshots::{Entry, Fetched, Kind, LeftOut, Listing, Snapshot, Taken, clock_of},
    session::report::Report,
};

use super::{printable, tables::columns};

pub(crate) fn listing(report: &Report<Listing>) -> String {
    let Listing { snapshots, path, versions, entries, left_out } = &report.result;
    let path = printable(path.as_deref().unwrap_or_default());
    match (left_out, entries, versions.first()) {
        _ if !report.is_done() => String::new(),
        (Some(all), ..) if all.is_empty() => {
            format!("The snapshots leave out nothing under {path}.\n")
        }
        (Some(all), ..) => {
            let row = |it: &LeftOut| [printable(&it.path), it.reason.to_string()];
            columns(["LEFT OUT", "BECAUSE IT IS"], all.iter().map(row))
        }
        (_, Some(entries), Some(version)) => directory(&path, version, entries),
        (_, _, Some(_)) => file(&path, versions),
        _ if snapshots.is_empty() => "There is no snapshot yet.\n".into(),
        _ => {
            let row = |it: &Snapshot| [it.clock(), printable(&it.paths.join(", "))];
            columns(["SNAPSHOT", "OF"], snapshots.iter().map(row))
                + "\n`cluster snapshots list FILE` shows the versions of a file, and `--left-out` what is in no snapshot.\n"
        }
    }
}

fn size(entry: &Entry) -> String {
    match entry.kind {
        Kind::File => bytesize::ByteSize(entry.size).to_string(),
        Kind::Link => "link".into(),
        Kind::Directory | Kind::Other => String::new(),
    }
}

fn directory(path: &str, version: &Entry, entries: &[Entry]) -> String {
    let row = |it: &Entry| {
        let name = printable(it.path.rsplit('/').next().unwrap_or_default());
        [name + if it.kind == Kind::Directory { "/" } else { "" }, size(it), clock_of(&it.modified)]
    };
    format!(
        "{path} in the snapshot of {}:\n{}\n`--at DATE` shows an earlier snapshot, and `cluster snapshots list` the dates.\n",
        clock_of(&version.snapshot_time),
        columns(["NAME", "SIZE", "MODIFIED"], entries.iter().map(row))
    )
}

/// A version that several snapshots have is shown once, with the last of them.
fn file(path: &str, versions: &[Entry]) -> String {
    let mut distinct = Vec::from_iter(versions);
    distinct.dedup_by_key(|it| (&it.modified, it.size));
    let row = |it: &&Entry| [clock_of(&it.modified), size(it), clock_of(&it.snapshot_time)];
    let example = join(distinct.last().map(|it| clock_of(&it.snapshot_time)), "");
    format!(
        "{}\nTo get a version, name its snapshot: cluster snapshots get {} --at '{example}'\n",
        columns(["MODIFIED", "SIZE", "SNAPSHOT"], distinct.iter().map(row)),
        shlex::try_quote(path).unwrap_or_default()
    )
}

pub(crate) fn fetched(report: &Report<Option<Fetched>>) -> String {
    let line = |Fetched { version, to }: &Fetched| {
        let note = match (*to == version.path, version.kind) {
            (true, Kind::Directory) => " Snapshots have no caches, environments or large files.",
            (true, _) => "",
            (false, _) => " Nothing was overwritten.",
        };
        format!(
            "Wrote {}, from the snapshot of {}.{note}\n",
            printable(to),
            clock_of(&version.snapshot_time)
        )
    };
    join(report.result.iter().map(line), "")
}

pub(crate) fn taken(report: &Report<Taken>) -> String {
    let Some(state) = report.result.snapshots.as_ref().filter(|_| report.is_done()) else {
        return String::new();
    };
    let size = |mib: Option<u64>| bytesize::ByteSize::mib(mib.unwrap_or_default());
    format!(
        "Took a snapshot. On {}, the snapshots use {} of the {} that they may.\n",
        printable(&state.target),
        size(state.used_mib),
        size(state.limit_mib)
    )
}

pub(crate) fn restored(report: &Report) -> String {
    match report.changes.is_empty() {
        _ if !report.is_done() => String::new(),
        true => "Nothing needed restoring.\n".into(),
        false => "The homes are back.\n".into(),
    }
}
