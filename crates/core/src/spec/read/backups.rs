//! Reads the `backups:` section.

use std::num::NonZeroU16;

use super::{
    reader::{Reader, items},
    yaml::Node,
};
use crate::{
    model::names::NodeName,
    spec::{Backups, Recipient, inputs::materials},
};

const USUALLY_KEPT: NonZeroU16 = NonZeroU16::new(7).unwrap();

/// `nodes` are the names that the config has, if it has them all.
pub(super) fn backups(reader: &mut Reader, node: &Node, nodes: Option<&[NodeName]>) -> Backups {
    reader.section(Some(node), |reader, keys| Backups {
        every: reader.parse(keys.get("every")).unwrap_or_default(),
        keep: reader.parse_as(keys.get("keep"), "a number from 1 to 65535").unwrap_or(USUALLY_KEPT),
        to: reader.parse_with(keys.get("to"), |text| {
            let name = text.parse()?;
            match nodes.is_none_or(|nodes| nodes.contains(&name)) {
                true => Ok(name),
                false => Err(format!("there is no node `{name}` that is always on")),
            }
        }),
        encrypt_to: items(keys.get("encrypt_to"))
            .iter()
            .flat_map(|item| recipients(reader, item))
            .collect(),
    })
}

/// A file is read at once, so that the record has the keys themselves.
fn recipients(reader: &mut Reader, item: &Node) -> Vec<Recipient> {
    let Some(text) = reader.text(item) else { return Vec::new() };
    if !text.ends_with(".pub") || text.contains(" AAAA") {
        return Vec::from_iter(reader.parse(Some(item)));
    }
    let Some(path) = reader.path(Some(item)) else { return Vec::new() };
    let keys = materials::read(&path.resolve()).map_err(|it| it.message).and_then(|bytes| {
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
        let keys = lines.map(str::parse).collect::<Result<Vec<_>, _>>()?;
        if keys.is_empty() { Err("the file holds no key".into()) } else { Ok(keys) }
    });
    keys.map_err(|why| reader.invalid(item, why)).unwrap_or_default()
}
