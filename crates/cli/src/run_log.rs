//! The log of a run: the only thing that is kept on the operator's machine.

use std::{path::PathBuf, sync::Mutex, time::SystemTime};

use cluster_core::names::ClusterName;
use tracing::Level;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

/// Returns the log's path if one is kept. A log that can't be written does not stop the run.
pub(crate) fn start(name: &ClusterName, keep: bool, verbosity: u8) -> Option<PathBuf> {
    // Ours only: the SSH library's own traces can show what it sends.
    let ours = || Targets::new().with_target("cluster", Level::DEBUG);
    let (path, file) = keep.then(|| create(name)).flatten().unzip();
    let to_file = file.map(|file| {
        fmt::layer().with_target(false).with_writer(Mutex::new(file)).with_filter(ours())
    });
    let to_screen =
        (verbosity > 1).then(|| fmt::layer().with_writer(std::io::stderr).with_filter(ours()));
    tracing_subscriber::registry().with(to_file).with(to_screen).init();
    path
}

fn create(name: &ClusterName) -> Option<(PathBuf, std::fs::File)> {
    let state =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let directory = state
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?
        .join("cluster")
        .join(name.as_str());
    std::fs::create_dir_all(&directory).ok()?;
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
    let path = directory.join(format!("{time}-{}.log", std::process::id()));
    let file = std::fs::File::create(&path).ok()?;
    Some((path, file))
}
