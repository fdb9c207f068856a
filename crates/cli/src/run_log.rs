//! The debug log of a run.

use std::{path::PathBuf, sync::Mutex};

use tracing::Level;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

use crate::journal::Journal;

/// Returns the log's path if one is kept. A log that can't be written does not stop the run.
pub(crate) fn start(journal: Option<&Journal>, verbosity: u8) -> Option<PathBuf> {
    // Ours only: the SSH library's own traces can show what it sends.
    let ours = || Targets::new().with_target("cluster", Level::DEBUG);
    let create = |path: PathBuf| std::fs::File::create(&path).ok().map(|file| (path, file));
    let (path, file) = journal.and_then(|journal| create(journal.beside("log"))).unzip();
    let to_file = file.map(|file| {
        fmt::layer().with_target(false).with_writer(Mutex::new(file)).with_filter(ours())
    });
    let to_screen =
        (verbosity > 1).then(|| fmt::layer().with_writer(std::io::stderr).with_filter(ours()));
    tracing_subscriber::registry().with(to_file).with(to_screen).init();
    path
}
