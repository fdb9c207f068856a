//! Connection settings in layers: the file, then `CLUSTER_SSH__*` variables, then flags.

use figment::{
    Figment,
    providers::{Env, Serialized},
};
use serde::Serialize;

use crate::{
    model::{
        finding::{Code, Finding, Result},
        names::HostPath,
    },
    spec::{Backend, Connection, HostKeyChecking},
};

/// Not `CLUSTER_`: people export `CLUSTER_NAME` for other tools.
const PREFIX: &str = "CLUSTER_SSH__";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Flags {
    #[serde(skip)]
    pub backend: Option<Backend>,
    /// Whether `files` may not use a path.
    #[serde(skip)]
    pub is_reserved: Option<fn(&HostPath) -> bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_key_checking: Option<HostKeyChecking>,
}

pub(super) fn connection(file: &Connection, flags: &Flags) -> Result<Connection> {
    let mut layers = Figment::from(Serialized::defaults(file));
    for (key, value) in Env::prefixed(PREFIX).iter().filter(|(_, value)| !value.is_empty()) {
        // Taken as text, since figment would read the user `1234` as a number.
        layers = layers.merge(Serialized::default(key.as_str(), value));
    }
    layers.merge(Serialized::defaults(flags)).extract_lossy().map_err(|error| {
        let variable = format!("{PREFIX}{}", error.path.join("__").to_uppercase());
        Finding::error(
            Code::InvalidValue,
            format!("the variable {variable} is wrong: {}", error.kind),
        )
    })
}
