//! `cluster init`.

use std::io::{ErrorKind, Write};

use cluster_core::{
    finding::{Code, Finding, Result},
    hostlist,
    spec::{self, Backend, Flags},
};

use crate::args::Global;

const EXAMPLE_HOSTS: [&str; 2] = ["head.local", "gpu[1-2].local"];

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
    file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Finding::error(Code::Usage, format!("{} exists already", path.display()))
                .remedy("edit it, or name another file with `-c`")
        }
        _ => Finding::error(Code::StepFailed, error.to_string()),
    })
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
