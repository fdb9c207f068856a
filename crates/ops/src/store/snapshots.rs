//! restic's list of snapshots, and which of them each directory comes back from.

use std::{cmp::Reverse, collections::BTreeSet, path::Path};

use cluster_core::model::finding::bad_answer;
use serde::{Deserialize, Serialize};

use crate::prelude::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: String,
    /// In RFC 3339, with the cluster's offset.
    pub time: String,
    pub paths: Vec<String>,
    /// take.sh adds `without=PATH` for each home that had no room.
    #[serde(default, skip_serializing)]
    tags: Vec<String>,
}

/// One directory, and for each of its parts a snapshot's id with restic's options that choose that part.
#[derive(Debug, PartialEq)]
pub(crate) struct Directory<'a> {
    pub(crate) path: &'a str,
    pub(crate) parts: Vec<(&'a Snapshot, Vec<&'a str>)>,
}

impl Snapshot {
    /// The newest comes first.
    pub(crate) fn parse_all(json: &str) -> Result<Vec<Self>> {
        let json = if json.is_empty() { "null" } else { json };
        let all: Option<Vec<Self>> = serde_json::from_str(json)
            .map_err(|it| bad_answer("list of snapshots", &it.to_string()))?;
        let mut all = all.unwrap_or_default();
        all.sort_by_key(|it| Reverse(it.moment()));
        Ok(all)
    }

    pub(crate) fn moment(&self) -> Option<jiff::Timestamp> {
        self.time.parse().ok()
    }

    /// As in `2026-09-01 14:30:05`, by the cluster's clock.
    pub fn clock(&self) -> String {
        clock_of(&self.time)
    }

    pub(crate) fn lacking(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().filter_map(|it| it.strip_prefix("without="))
    }

    fn has(&self, directory: &str) -> bool {
        self.paths.iter().any(|it| it == directory)
    }

    /// restic can't both include and exclude.
    fn options_for<'a>(&'a self, directory: &'a str) -> Vec<&'a str> {
        let others = self.paths.iter().filter(|it| !Path::new(directory).starts_with(it));
        match others.clone().any(|it| Path::new(it).starts_with(directory)) {
            true => others.flat_map(|it| ["--exclude", it]).collect(),
            false => vec!["--include", directory],
        }
    }
}

pub fn clock_of(time: &str) -> String {
    time.chars().take(19).collect::<String>().replace('T', " ")
}

/// The directories of the newest of `snapshots`, the inner ones first. What that had no room for comes from an older one.
pub(crate) fn directories(snapshots: &[Snapshot]) -> Vec<Directory<'_>> {
    let named = snapshots
        .iter()
        .take(1)
        .flat_map(|it| it.paths.iter().map(String::as_str).chain(it.lacking()));
    let directory = |path| {
        let mut holders = snapshots.iter().filter(move |it| it.has(path));
        let (older, newest) = (holders.clone(), holders.next()?);
        let homes = newest.lacking().filter(|it| Path::new(it).parent() == Some(Path::new(path)));
        let earlier = homes.filter_map(|home| {
            Some((
                older.clone().find(|it| it.lacking().all(|it| it != home))?,
                vec!["--include", home],
            ))
        });
        Some(Directory {
            path,
            parts: [(newest, newest.options_for(path))].into_iter().chain(earlier).collect(),
        })
    };
    BTreeSet::from_iter(named).into_iter().rev().filter_map(directory).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_had_no_room_comes_from_the_last_snapshot_that_has_it() {
        let all = Snapshot::parse_all(
            r#"[{"id":"old","time":"2027-01-01T03:00:00+09:00","paths":["/data","/shared","/shared/home"]},
            {"id":"new","time":"2027-01-02T23:00:00Z","paths":["/shared","/shared/home"],"tags":["without=/shared/home/bob","without=/data"]},
            {"id":"mid","time":"2027-01-03T03:00:00+09:00","paths":["/data","/shared","/shared/home"],"tags":["without=/shared/home/bob"]}]"#,
        )
        .unwrap();
        let describe = |it: &Directory| {
            let parts =
                it.parts.iter().map(|(it, options)| format!("{} {}", it.id, options.join(" ")));
            format!("{}: {}", it.path, join(parts, ", "))
        };
        assert_eq!(
            Vec::from_iter(directories(&all).iter().map(describe)),
            [
                "/shared/home: new --include /shared/home, old --include /shared/home/bob",
                "/shared: new --exclude /shared/home",
                "/data: mid --include /data"
            ]
        );
        assert_eq!(Snapshot::parse_all("null").unwrap(), []);
    }
}
