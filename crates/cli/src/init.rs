//! `cluster init`.

use std::{
    io::{ErrorKind, Write},
    path::Path,
};

use cluster_core::{
    model::{
        finding::{Code, Finding, Result},
        hostlist,
    },
    spec::{self, Backend, Flags},
};

use crate::args::Global;

const EXAMPLE_HOSTS: [&str; 2] = ["head.local", "gpu[1-2].local"];
/// What `cluster backup` writes, by default into the config's directory.
const IGNORED: [&str; 2] = ["*.tar.gz", "*.tar.gz.age"];

pub(crate) fn write(global: &Global) -> Result<()> {
    let patterns = global
        .hosts
        .as_ref()
        .map_or_else(|| EXAMPLE_HOSTS.map(String::from).into(), |hosts| hosts.patterns.clone());
    let text = match (global.backend, &global.hosts) {
        (Some(Backend::Aws), None) => include_str!("starter-aws.yaml").to_owned(),
        (Some(Backend::Aws), Some(_)) => {
            return Err(Finding::error(
                Code::Usage,
                "`--hosts` is for the backend `ssh`, not for `aws`",
            ));
        }
        (Some(Backend::Hybrid), _) => starter(&patterns)? + include_str!("starter-hybrid.yaml"),
        _ => starter(&patterns)?,
    };
    let path = global.config_path();
    let file = fs_err::OpenOptions::new().write(true).create_new(true).open(&path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
        match error.kind() {
            ErrorKind::AlreadyExists => {
                Finding::error(Code::Usage, format!("{} exists already", path.display()))
                    .remedy("edit it, or name another file with `-c`")
            }
            _ => Finding::error(Code::StepFailed, error.to_string()),
        }
    })?;
    ignore_backups(&path.with_file_name(".gitignore"))
        .map_err(|error| Finding::error(Code::StepFailed, error.to_string()))
}

/// Adds to the lines that the file has.
fn ignore_backups(path: &Path) -> std::io::Result<()> {
    let mut file = fs_err::OpenOptions::new().append(true).create(true).open(path)?;
    let old = String::from_utf8_lossy(&fs_err::read(path)?).into_owned();
    let missing =
        Vec::from_iter(IGNORED.into_iter().filter(|it| old.lines().all(|line| line != *it)));
    if missing.is_empty() {
        return Ok(());
    }
    let gap = if old.is_empty() { "" } else { "\n" };
    writeln!(file, "{gap}# Backups of the cluster hold its munge key.\n{}", missing.join("\n"))
}

fn starter(patterns: &[String]) -> Result<String> {
    let usage = |why: String| Finding::error(Code::Usage, format!("--hosts: {why}"));
    // Only one host can be the controller, so a range in first place is spelt out.
    let mut hosts = hostlist::expand(&patterns[0]).map_err(usage)?;
    hosts.extend_from_slice(&patterns[1..]);
    let entries = hosts.iter().enumerate().map(|(index, host)| {
        let quote = if host.starts_with(|c: char| c.is_ascii_alphanumeric()) { "" } else { "\"" };
        let roles = if index == 0 { "\n      roles: [controller, compute]" } else { "" };
        format!("    - host: {quote}{host}{quote}{roles}")
    });
    let text =
        include_str!("starter.yaml").replace("@HOSTS@", &entries.collect::<Vec<_>>().join("\n"));
    let loaded = spec::load(Some(&text), "".as_ref(), &[], &Flags::default());
    loaded.findings.into_iter().next().map_or(Ok(text), |finding| Err(usage(finding.message)))
}

/// Whether `config` still has the first line of a starter file.
pub(crate) fn has_begun(config: &str) -> bool {
    let starters = [include_str!("starter.yaml"), include_str!("starter-aws.yaml")];
    starters.iter().filter_map(|it| it.lines().next()).any(|line| config.contains(line))
}
