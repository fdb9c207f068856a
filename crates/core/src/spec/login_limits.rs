//! The key `users.login_limits`.

use std::num::NonZeroU16;

use serde::{Serialize, Serializer};

use super::read::{Node, Reader, Value};
use crate::model::units::Size;

/// With less, a person could not even log in.
const LEAST_MEMORY: Size = Size::from_mib(128);
/// No machine has more, and the kernel counts it in bytes.
const MOST_MEMORY: Size = Size::from_mib(1 << 30);

/// What all the logins of one person may use on a node.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum LoginLimits {
    #[serde(serialize_with = "as_false")]
    Off,
    /// What is `None` follows from the node's size.
    Each { memory: Option<Size>, cpus: Option<NonZeroU16> },
}

impl Default for LoginLimits {
    fn default() -> Self {
        Self::Each { memory: None, cpus: None }
    }
}

impl LoginLimits {
    pub(super) fn is_usual(&self) -> bool {
        *self == Self::default()
    }
}

fn as_false<S: Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(false)
}

pub(super) fn read(reader: &mut Reader, node: Option<&Node>) -> LoginLimits {
    if node.is_some_and(|it| matches!(it.value, Value::Text(_))) {
        let limits = reader.parse_with(node, |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" => Ok(LoginLimits::default()),
            "false" | "no" | "none" => Ok(LoginLimits::Off),
            _ => Err(format!("`{text}` is neither `false` nor `{{ memory: 8GiB, cpus: 4 }}`")),
        });
        return limits.unwrap_or_default();
    }
    reader.section(node, |reader, keys| LoginLimits::Each {
        memory: reader.parse_with(keys.get("memory"), |text| match text.parse()? {
            size if size < LEAST_MEMORY => Err(format!("a login needs at least {LEAST_MEMORY}")),
            size if size > MOST_MEMORY => Err(format!("no node has `{text}` of memory")),
            size => Ok(size),
        }),
        cpus: reader.parse_as(keys.get("cpus"), "a whole number of CPUs, from 1 up"),
    })
}
