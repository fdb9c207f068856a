//! The bound on what runs leave on the operator's machine.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use regex_lite::Regex;

const RUNS_KEPT: usize = 200;
const BYTES_KEPT: u64 = 200 << 20;
/// Anything else in the directory is not ours to delete.
const FILE_OF_RUN: &str = r"^(\d{4}-\d\d-\d\dT\d{6}Z-[\d-]+)\.(jsonl|log|tar\.gz)$";

/// Deletes the oldest runs that are past the bound, but never the newest. A failure stops no run.
pub(crate) fn remove(directory: &Path) {
    let Ok(pattern) = Regex::new(FILE_OF_RUN) else { return };
    // A run's id begins with its time.
    let mut runs = BTreeMap::<String, Vec<(PathBuf, u64)>>::new();
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        if let Some(parts) = pattern.captures(&entry.file_name().to_string_lossy()) {
            let size = entry.metadata().map_or(0, |it| it.len());
            runs.entry(parts[1].to_owned()).or_default().push((entry.path(), size));
        }
    }
    let mut bytes = 0;
    for (newer_runs, files) in runs.into_values().rev().enumerate() {
        bytes += files.iter().map(|(_, size)| size).sum::<u64>();
        if newer_runs >= RUNS_KEPT || (newer_runs > 0 && bytes > BYTES_KEPT) {
            files.iter().for_each(|(path, _)| drop(std::fs::remove_file(path)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left_of(files: impl IntoIterator<Item = (String, u64)>) -> Vec<String> {
        let directory = tempfile::tempdir().unwrap();
        for (name, size) in files {
            std::fs::File::create(directory.path().join(name)).unwrap().set_len(size).unwrap();
        }
        remove(directory.path());
        let entries = directory.path().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn the_oldest_runs_go_whole_and_other_files_stay() {
        let files = |year| ["jsonl", "log"].map(|it| format!("{year}-01-01T000000Z-7.{it}"));
        let all = (2000..2203).flat_map(files).chain(["0-notes.log".into()]);
        let expected = ["0-notes.log".into()].into_iter().chain((2003..2203).flat_map(files));
        assert_eq!(left_of(all.map(|name| (name, 1))), Vec::from_iter(expected));
    }

    #[test]
    fn large_runs_go_sooner_but_the_newest_stays() {
        let bundle = |year| format!("{year}-01-01T000000Z-7-1.tar.gz");
        let left = left_of([2001, 2002, 2003].map(|it| (bundle(it), BYTES_KEPT / 2)));
        assert_eq!(left, [bundle(2002), bundle(2003)]);
        assert_eq!(left_of([(bundle(2001), BYTES_KEPT + 1)]), [bundle(2001)]);
    }

    #[test]
    fn a_new_run_has_a_name_that_is_known() {
        let name = format!("{}-1.log", crate::journal::timestamp());
        assert!(Regex::new(FILE_OF_RUN).unwrap().is_match(&name));
    }
}
