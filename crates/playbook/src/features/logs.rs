//! The scripts that read the features' logs.

use super::{FEATURES, prelude::*};
use crate::calls::logs as calls;

fn all() -> impl Iterator<Item = &'static Log> {
    FEATURES.iter().flat_map(|it| it.logs)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let mut logs = Vec::from_iter(all());
    logs.sort_by_key(|log| log.rank);
    logs.into_iter().map(|log| log.name)
}

/// Each log among `names` with its kind and places, as logs.sh takes them.
fn named<'a>(names: &[&'a str]) -> impl Iterator<Item = (&'a str, (&'a str, Vec<&'a str>))> {
    let logs = names.iter().filter_map(|name| all().find(|log| log.name == *name));
    logs.map(|log| {
        let source = match log.source {
            LogSource::Daemon(unit) => ("daemon", vec![unit.0]),
            LogSource::File(path) => ("file", vec![path]),
            LogSource::Journal(units) => ("journal", units.iter().map(|it| it.0).collect()),
            LogSource::Hooks(path) => ("hooks", vec![path]),
            LogSource::Directory(path) => ("directory", vec![path]),
            LogSource::Whole(paths) => ("whole", paths.to_vec()),
        };
        (log.name, source)
    })
}

/// Its answer has the section `log NAME` for each.
pub fn show(names: &[&str], lines: u32) -> Script {
    Script::new().call_each(
        named(names).map(|(name, (kind, places))| calls::show_log_of(name, lines, kind, places)),
    )
}

/// It prints each line after `NAME: `, until the connection ends.
pub fn follow(names: &[&str], lines: u32) -> Script {
    let logs =
        named(names).map(|(name, (kind, places))| calls::follow_log(name, lines, kind, places));
    Script::new().call_each(logs).call(calls::await_hangup())
}

/// The section `secrets` of its answer has what to blot out.
pub fn show_secrets() -> Script {
    let passwords = FEATURES.iter().flat_map(|it| it.passwords);
    Script::of(calls::show_secrets())
        .call_each(passwords.map(|it| calls::show_password(it.path, it.prefix)))
}
