//! Sections that are on unless the config has `false` in their place.

use serde::{Serialize, Serializer};

use super::read::{Node, Reader, Value};

pub(super) fn read<T: Default>(
    reader: &mut Reader,
    node: Option<&Node>,
    read_keys: impl FnOnce(&mut Reader, &Node) -> T,
) -> Option<T> {
    match node {
        None => Some(T::default()),
        Some(Node { value: Value::Text(_), .. }) => {
            let is_on = reader.parse_with(node, |text| match text.to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" => Ok(true),
                "false" | "no" | "off" | "none" => Ok(false),
                _ => Err(format!("`{text}` is neither `false` nor keys such as `{{ every: 6h }}`")),
            });
            is_on.unwrap_or(true).then(T::default)
        }
        Some(node) => Some(read_keys(reader, node)),
    }
}

#[expect(clippy::ref_option, reason = "serde passes the field")]
pub(super) fn is_usual<T: Default + PartialEq>(section: &Option<T>) -> bool {
    *section == Some(T::default())
}

#[expect(clippy::ref_option, reason = "serde passes the field")]
pub(super) fn write<T: Serialize, S: Serializer>(
    section: &Option<T>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match section {
        Some(keys) => keys.serialize(serializer),
        None => serializer.serialize_bool(false),
    }
}
