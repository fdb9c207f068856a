//! From the config file, variables and flags to a [`Spec`].

use std::path::Path;

use indexmap::IndexMap;

use super::{
    Backend, ConnectionFlags, Login, Partition, PinnedIds, Settings, SlurmSpec, Source, Spec,
    layers, read_hosts,
    reader::{Reader, Section, items, not_supported_yet},
    settings::{OWNED_BY_CLUSTER, OWNED_IN_PARTITION},
    yaml::{self, Node, Value},
};
use crate::{
    finding::{Code, Finding, Result},
    names::{PartitionName, fixed},
};

pub const MAX_CONFIG_BYTES: u64 = 4 << 20;
const NAME_WITHOUT_FILE: &str = "cluster";
/// Keys that are reserved for features to come.
const UNSUPPORTED_KEYS: [&str; 7] =
    ["aws", "storage", "users", "accounting", "limits", "files", "hooks"];

#[non_exhaustive]
pub struct Loaded {
    /// `None` if any finding is an error.
    pub spec: Option<Spec>,
    pub findings: Vec<Finding>,
}

/// Reads `text`, the config file if there is one, which lies in the directory `base`.
pub fn load(text: Option<&str>, base: &Path, hosts: &[Login], flags: &ConnectionFlags) -> Loaded {
    let mut loaded = read(text, base, hosts);
    if let Some(spec) = &mut loaded.spec {
        match layers::connection(&spec.ssh.connection, flags) {
            Ok(connection) => spec.ssh.connection = connection,
            Err(finding) => return Loaded { spec: None, findings: vec![finding] },
        }
    }
    loaded
}

pub(crate) fn from_record(config: &serde_json::Value) -> Result<Spec> {
    let Loaded { spec, findings } = read(Some(&config.to_string()), Path::new(""), &[]);
    spec.ok_or_else(|| {
        let reasons = crate::names::join(findings.iter().map(|finding| &finding.message), "\n");
        crate::remote::bad_answer("recorded config", &reasons)
    })
}

pub(super) fn read(text: Option<&str>, base: &Path, named: &[Login]) -> Loaded {
    let root = match text.map(yaml::parse).transpose() {
        Ok(root) => root,
        Err(finding) => return Loaded { spec: None, findings: vec![finding] },
    };
    let mut reader = Reader::new(base);
    let spec = match &root {
        Some(node) if !matches!(node.value, Value::Map(_)) => {
            let finding = Finding::error(Code::MissingKey, "the file has no `key: value` lines");
            reader.report(node, finding.remedy("`cluster init` writes a file to start from"));
            None
        }
        _ => reader.section(root.as_ref(), |reader, top| spec(reader, top, root.as_ref(), named)),
    };
    let mut findings = reader.findings;
    findings.sort_by_key(|finding| finding.position);
    findings.dedup();
    Loaded { spec: spec.filter(|_| !findings.iter().any(Finding::is_error)), findings }
}

fn spec(
    reader: &mut Reader,
    top: &mut Section,
    root: Option<&Node>,
    named: &[Login],
) -> Option<Spec> {
    let name_node = top.get("name");
    let name = match (root, name_node) {
        (None, _) => Some(fixed(NAME_WITHOUT_FILE)),
        (Some(root), None) => {
            if !top.has_slip_for("name") {
                let finding = Finding::error(Code::MissingKey, "the cluster has no `name`");
                reader.report(root, finding.remedy("add a line such as `name: lab`"));
            }
            None
        }
        (Some(_), Some(_)) => reader.parse(name_node),
    };
    let wants_aws = refuse_unsupported(reader, top);
    let partitions = partitions(reader, top.get("partitions"));

    let ssh_node = top.get("ssh");
    if let (Some(root), None, []) = (root, ssh_node, named)
        && !wants_aws
        && !top.has_slip_for("ssh")
    {
        let finding = Finding::error(Code::MissingKey, "there is no `ssh` section");
        reader.report(root, finding.remedy("list the machines under `ssh:` and `hosts:`"));
    }
    let ssh = read_hosts::ssh(reader, ssh_node, &partitions, named);

    let slurm = reader.section(top.get("slurm"), |reader, slurm| SlurmSpec {
        isolation: reader.parse(slurm.get("isolation")).unwrap_or_default(),
        settings: settings(reader, slurm.get("settings"), OWNED_BY_CLUSTER),
    });
    let ids = ids(reader, top.get("ids"));
    let packages = reader.list(top.get("packages"));
    let source = match (root, named) {
        (None, _) => Source::HostsFlag,
        (Some(_), []) => Source::File,
        (Some(_), _) => Source::FileAndHostsFlag,
    };
    Some(Spec { name: name?, ssh, partitions, slurm, ids, packages, source })
}

/// Returns whether the file is meant for AWS.
fn refuse_unsupported(reader: &mut Reader, top: &mut Section) -> bool {
    let backend = top.get("backend");
    if let (Some(node), Some(Backend::Aws)) = (backend, reader.parse(backend)) {
        reader.report(node, not_supported_yet("the AWS backend"));
    }
    for key in UNSUPPORTED_KEYS {
        if let Some(entry) = top.entry(key) {
            let finding = not_supported_yet(&format!("`{key}`"));
            reader.report(entry.key_node, finding.remedy(format!("remove the `{key}` section")));
        }
    }
    top.get("aws").is_some()
}

fn partitions(reader: &mut Reader, node: Option<&Node>) -> IndexMap<PartitionName, Partition> {
    let mut partitions = IndexMap::<PartitionName, Partition>::new();
    for entry in reader.entries(node) {
        let name = reader.parse(Some(entry.key_node));
        let partition = reader.section(Some(entry.value), |reader, keys| Partition {
            default: reader.flag(keys.get("default")),
            max_time: reader.parse(keys.get("max_time")),
            settings: settings(reader, keys.get("settings"), OWNED_IN_PARTITION),
        });
        if partition.default
            && let Some((other, _)) = partitions.iter().find(|(_, other)| other.default)
        {
            reader.invalid(entry.key_node, format!("`{other}` is the default partition already"));
        }
        partitions.extend(name.map(|name| (name, partition)));
    }
    partitions
}

fn settings(reader: &mut Reader, node: Option<&Node>, owned: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    for entry in reader.entries(node) {
        let parts = items(Some(entry.value)).iter().map(|item| reader.text(item));
        let Some(parts) = parts.collect::<Option<Vec<_>>>() else { continue };
        if let Err(message) = settings.insert(entry.key, parts.join(","), owned) {
            reader.invalid(entry.key_node, message);
        }
    }
    settings
}

fn ids(reader: &mut Reader, node: Option<&Node>) -> PinnedIds {
    let ids = reader.section(node, |reader, ids| PinnedIds {
        slurm: reader.parse(ids.get("slurm")),
        munge: reader.parse(ids.get("munge")),
    });
    if let Some(node) = node.filter(|_| ids.slurm.is_some() && ids.slurm == ids.munge) {
        reader.invalid(node, "`slurm` and `munge` need different ids");
    }
    ids
}
