//! A config as data that any admin can compare or use, whatever their paths and logins.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{KeySource, PersonKey, Spec, from_record, inputs::materials::Materials};
use crate::model::finding::{Code, Finding, Result};

/// The keys whose values can be paths on an admin's machine.
const PATH_KEYS: [&str; 8] =
    ["script", "source", "ca", "ssh_keys", "admin_keys", "file", "binary", "identity_file"];
const LOGIN_KEYS: [&str; 5] = ["host", "user", "port", "identity_file", "jump"];
/// The keys that the stored form spells out even where the user left them out.
const DEFAULTED_KEYS: &str = "roles run timeout isolation directory compute_login schema gpus settings ids slurm \
    users partitions database port tls name type data_volume idle_timeout retry_after orphan_timeout every keep max_file mtu";

impl Spec {
    /// With people's keys in place of the files that hold them.
    #[must_use]
    pub fn with_inline_keys(&self, materials: &Materials) -> Self {
        let mut spec = self.clone();
        for person in spec.users.accounts.values_mut() {
            let local = person.ssh_keys.iter().filter(|it| matches!(it, PersonKey::Local(_)));
            let keys = local.flat_map(|source| materials.keys(source)).map(|key| key.to_string());
            let keys = indexmap::IndexSet::<_>::from_iter(keys)
                .into_iter()
                .filter_map(|key| key.parse().ok());
            let keys = keys.map(KeySource::Key).map(PersonKey::Local);
            person.ssh_keys = keys.chain(person.key_urls().cloned().map(PersonKey::Url)).collect();
        }
        spec
    }

    /// Each of its values with the keys that lead there, as in `users.accounts.ada.sudo=true`.
    pub fn statements(&self) -> BTreeSet<String> {
        let mut config = json!(self);
        for_each_path(&mut config, &mut |path| {
            *path = path.rsplit('/').next().unwrap_or_default().into()
        });
        let hosts = self.ssh.hosts.iter().map(|host| {
            let mut entry = json!(host);
            entry.as_object_mut().into_iter().for_each(|it| {
                it.retain(|key, _| key != "name" && !LOGIN_KEYS.contains(&key.as_str()))
            });
            (host.label(), entry)
        });
        config["ssh"] = json!({ "hosts": Value::Object(hosts.collect()), "gpu_driver": self.ssh.gpu_driver, "scratch": self.ssh.scratch });
        config["health"] = json!(self.health.to_string());
        for section in ["backups", "snapshots"] {
            if config[section] == json!(false) {
                config[section] = json!("false");
            }
        }
        let mut statements = BTreeSet::new();
        add_statements("", &config, &mut statements);
        statements
    }
}

fn add_statements(at: &str, value: &Value, statements: &mut BTreeSet<String>) {
    match value {
        Value::Object(entries) => {
            statements.insert(at.to_owned());
            entries
                .iter()
                .for_each(|(key, it)| add_statements(&format!("{at}{key}."), it, statements));
        }
        Value::Array(items) => items.iter().for_each(|it| add_statements(at, it, statements)),
        Value::Null | Value::Bool(false) => {}
        other => _ = statements.insert(format!("{at}={other}")),
    }
}

/// Visits each path on an admin's machine that the stored form `config` has.
pub fn for_each_path(config: &mut Value, visit: &mut impl FnMut(&mut String)) {
    let children: Vec<(bool, &mut Value)> = match config {
        Value::Object(entries) => {
            entries.iter_mut().map(|(key, it)| (PATH_KEYS.contains(&key.as_str()), it)).collect()
        }
        Value::Array(items) => items.iter_mut().map(|it| (false, it)).collect(),
        _ => Vec::new(),
    };
    for (may_be_path, child) in children {
        let values = match child {
            Value::Array(items) if may_be_path => items.as_mut_slice(),
            other => std::slice::from_mut(other),
        };
        for value in values {
            match value {
                Value::String(text) if may_be_path && text.starts_with(['/', '~']) => visit(text),
                other => for_each_path(other, visit),
            }
        }
    }
}

/// The stored form `config` as a file, with no key that only repeats a default.
pub fn to_yaml(mut config: Value) -> Result<String> {
    let meaning = |config: &Value| from_record(config).ok().map(|spec| json!(spec));
    let whole = meaning(&config);
    // A section can go only after its keys have.
    for _ in 0..3 {
        let mut candidates = BTreeMap::new();
        add_possible_defaults(&config, &mut candidates);
        for ((key, _), value) in candidates {
            let mut shorter = config.clone();
            remove_all(&mut shorter, &key, &value);
            if whole.is_some() && meaning(&shorter) == whole {
                config = shorter;
            }
        }
    }
    serde_saphyr::to_string(&config).map_err(|error| {
        Finding::error(Code::StepFailed, format!("the config can't be written: {error}"))
    })
}

fn add_possible_defaults(value: &Value, found: &mut BTreeMap<(String, String), Value>) {
    value.as_array().into_iter().flatten().for_each(|it| add_possible_defaults(it, found));
    for (key, value) in value.as_object().into_iter().flatten() {
        let is_blank = [json!(null), json!(false), json!(0), json!([])].contains(value);
        let is_small = value.as_object().is_none_or(serde_json::Map::is_empty);
        // A host's `name` is never a default, and each would be tried in turn.
        let is_listed = DEFAULTED_KEYS.split(' ').any(|it| it == key)
            && (key != "name" || value == "slurm_acct_db");
        if is_blank || (is_small && is_listed) {
            found.insert((key.clone(), value.to_string()), value.clone());
        }
        add_possible_defaults(value, found);
    }
}

fn remove_all(config: &mut Value, key: &str, value: &Value) {
    match config {
        Value::Object(entries) => {
            entries.retain(|it, its_value| it != key || its_value != value);
            entries.values_mut().for_each(|it| remove_all(it, key, value));
        }
        Value::Array(items) => items.iter_mut().for_each(|it| remove_all(it, key, value)),
        _ => {}
    }
}
