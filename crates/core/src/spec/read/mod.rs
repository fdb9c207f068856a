//! From the config file, variables and flags to a [`Spec`].

pub(super) mod layers;
mod reader;
pub(super) mod yaml;

use std::path::Path;

pub(super) use self::{
    reader::{Entry, Reader, Section, items},
    yaml::{Node, Value},
};
use super::{Backend, Flags, Login, Spec, places::Places};
use crate::model::finding::{Code, Finding};

pub const MAX_CONFIG_BYTES: u64 = 4 << 20;

pub struct Loaded {
    pub spec: Option<Spec>,
    pub findings: Vec<Finding>,
}

/// Reads `text`, the config file if there is one, which lies in the directory `base`.
pub fn load(text: Option<&str>, base: &Path, hosts: &[Login], flags: &Flags) -> Loaded {
    let mut reader = Reader::new(base);
    reader.is_reserved = flags.is_reserved;
    let mut loaded = read_with(reader, text, hosts, flags.backend);
    if let Some(spec) = &mut loaded.spec {
        match layers::connection(&spec.ssh.connection, flags) {
            Ok(connection) => spec.ssh.connection = connection,
            Err(finding) => return Loaded { spec: None, findings: vec![finding] },
        }
    }
    loaded
}

/// Reads the config that a record holds. Fails with the errors in it.
pub fn from_record(config: &serde_json::Value) -> Result<Spec, Vec<Finding>> {
    let mut reader = Reader::new(Path::new(""));
    reader.is_record = true;
    let Loaded { spec, mut findings } = read_with(reader, Some(&config.to_string()), &[], None);
    findings.retain(Finding::is_error);
    // The record is no file that a finding could point into.
    spec.map(|spec| Spec { places: Places::default(), ..spec }).ok_or(findings)
}

pub(crate) fn read(
    text: Option<&str>,
    base: &Path,
    named: &[Login],
    flag: Option<Backend>,
) -> Loaded {
    read_with(Reader::new(base), text, named, flag)
}

fn read_with(
    mut reader: Reader,
    text: Option<&str>,
    named: &[Login],
    flag: Option<Backend>,
) -> Loaded {
    let root = match text.map(yaml::parse).transpose() {
        Ok(root) => root,
        Err(finding) => return Loaded { spec: None, findings: vec![finding] },
    };
    let spec = match &root {
        Some(node) if !matches!(node.value, Value::Map(_)) => {
            let finding = Finding::error(Code::MissingKey, "the file has no `key: value` lines");
            reader.report(node, finding.remedy("`cluster init` writes a file to start from"));
            None
        }
        _ => reader.section(root.as_ref(), |reader, top| {
            super::read_sections(reader, top, root.as_ref(), named, flag)
        }),
    };
    let mut findings = reader.findings;
    findings.sort_by_key(|finding| finding.position);
    findings.dedup();
    Loaded { spec: spec.filter(|_| !findings.iter().any(Finding::is_error)), findings }
}

/// The flag decides, then the key, then which section there is.
pub(super) fn backend(
    reader: &mut Reader,
    top: &mut Section,
    root: Option<&Node>,
    named: &[Login],
    flag: Option<Backend>,
) -> Backend {
    let in_file = reader.parse(top.get("backend"));
    let (ssh, aws) = (top.get("ssh"), top.get("aws"));
    let chosen = flag.or(in_file).or((!named.is_empty()).then_some(Backend::Ssh));
    let backend = chosen.unwrap_or(if aws.is_some() { Backend::Aws } else { Backend::Ssh });
    let (code, message, remedy) = match (backend, ssh, aws) {
        (Backend::Aws, ..) if !named.is_empty() => (
            Code::Usage,
            "`--hosts` is for the backend `ssh`",
            "add `--backend ssh`, or leave `--hosts` out",
        ),
        (_, Some(_), Some(_)) if chosen.is_none() && top.get("backend").is_none() => (
            Code::MissingKey,
            "there is both an `ssh` and an `aws` section",
            "choose with `--backend`, or add a line such as `backend: ssh`; `backend: hybrid` uses both",
        ),
        (Backend::Ssh | Backend::Hybrid, None, _)
            if named.is_empty() && !top.has_slip_for("ssh") =>
        {
            (
                Code::MissingKey,
                "there is no `ssh` section",
                "list the machines under `ssh:` and `hosts:`",
            )
        }
        (Backend::Aws | Backend::Hybrid, _, None) if !top.has_slip_for("aws") => (
            Code::MissingKey,
            "there is no `aws` section",
            "`cluster init --backend aws -c FILE` writes a config to start from",
        ),
        _ => return backend,
    };
    let mut finding = Finding::error(code, message).remedy(remedy);
    finding.position = root.filter(|_| code != Code::Usage).map(|root| root.position);
    reader.findings.push(finding);
    backend
}
