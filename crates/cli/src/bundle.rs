//! Logs as one .tar.gz.

use std::{
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use cluster_core::model::{
    event::Log,
    finding::{Code, Finding, Result},
    redaction::blot_secrets,
};
use flate2::{Compression, write::GzEncoder};

/// Marks a host's own output in a run's log. A bundle has it only from the host, where the
/// secrets in it are known.
pub(crate) const HOSTS_WORDS: &str = "the host said: ";

/// `runs` are files of the operator's own runs. Never overwrites.
pub(crate) fn write(path: &Path, logs: &[Log], runs: &[PathBuf]) -> Result<()> {
    pack(path, logs, runs).map_err(|error| {
        Finding::error(Code::StepFailed, format!("can't write {}: {error}", path.display()))
    })
}

fn pack(path: &Path, logs: &[Log], runs: &[PathBuf]) -> io::Result<()> {
    let directory = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let file = tempfile::NamedTempFile::new_in(directory)?;
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    let nodes = logs
        .iter()
        .map(|log| (format!("nodes/{}/{}.log", log.node, log.service), log.text.clone() + "\n"));
    let runs = runs.iter().filter_map(|path| {
        let text = std::fs::read_to_string(path).ok()?;
        let text: String =
            text.split_inclusive('\n').filter(|line| !line.contains(HOSTS_WORDS)).collect();
        Some((format!("runs/{}", path.file_name()?.display()), blot_secrets(&text, &[])))
    });
    for (name, text) in nodes.chain(runs) {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        archive.append_data(&mut header, format!("cluster-logs/{name}"), text.as_bytes())?;
    }
    let file = archive.into_inner()?.finish()?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path).map(drop).map_err(|error| error.error)
}
