//! The `backups:` section.

use std::{num::NonZeroU16, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize, Serializer};

use super::{
    inputs::materials,
    read::{Node, Reader, items},
};
use crate::model::names::{NodeName, SshKey};

pub(super) const DAY: u64 = 24 * 60 * 60;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Backups {
    pub every: Schedule,
    /// How many are kept, on the controller and on `to`.
    pub keep: NonZeroU16,
    /// The node that gets a copy of each, if the config chooses it.
    pub to: Option<NodeName>,
    /// The keys that can open them. With none, those are the admins' own keys.
    pub encrypt_to: Vec<Recipient>,
}

/// The time between two backups, such as `6h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule(pub Duration);

/// A public key that age can encrypt to: ed25519, RSA, or one of age's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Recipient(String);

impl Default for Backups {
    fn default() -> Self {
        Self { every: Schedule::default(), keep: USUALLY_KEPT, to: None, encrypt_to: Vec::new() }
    }
}

impl Default for Schedule {
    fn default() -> Self {
        Self(Duration::from_secs(DAY))
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = match text {
            "hourly" => "1h",
            "daily" => "1d",
            "weekly" => "7d",
            other => other,
        };
        let seconds = humantime::parse_duration(time).map(|it| it.as_secs());
        let seconds = seconds.ok().filter(|it| (1..=365 * DAY).contains(it));
        seconds
            .map(|it| Self(Duration::from_secs(it)))
            .ok_or_else(|| format!("`{text}` is not a time such as `6h` or `1d`, up to `365d`"))
    }
}

impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

impl FromStr for Recipient {
    type Err = String;

    /// The error does not repeat the text, which may be a private key.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let key =
            Self(SshKey::from_line(text).map_or_else(|_| text.to_owned(), |key| key.to_string()));
        match key.for_age() {
            Some(_) => Ok(key),
            None => Err("age can't encrypt to this; give a public key that begins with `ssh-ed25519`, `ssh-rsa` (2048 to 4096 bits) or `age1`".into()),
        }
    }
}

impl TryFrom<String> for Recipient {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Recipient {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn for_age(&self) -> Option<Box<dyn age::Recipient + Send>> {
        match self.0.parse::<age::x25519::Recipient>() {
            Ok(key) => Some(Box::new(key)),
            Err(_) => Some(Box::new(self.0.parse::<age::ssh::Recipient>().ok()?)),
        }
    }
}

const USUALLY_KEPT: NonZeroU16 = NonZeroU16::new(7).unwrap();

/// `nodes` are the names that the config has, if it has them all.
pub(super) fn read(reader: &mut Reader, node: &Node, nodes: Option<&[NodeName]>) -> Backups {
    reader.section(Some(node), |reader, keys| Backups {
        every: reader.parse(keys.get("every")).unwrap_or_default(),
        keep: reader.parse_as(keys.get("keep"), "a number from 1 to 65535").unwrap_or(USUALLY_KEPT),
        to: lasting_node(reader, keys.get("to"), nodes),
        encrypt_to: items(keys.get("encrypt_to"))
            .iter()
            .flat_map(|item| recipients(reader, item))
            .collect(),
    })
}

pub(super) fn lasting_node(
    reader: &mut Reader,
    node: Option<&Node>,
    nodes: Option<&[NodeName]>,
) -> Option<NodeName> {
    reader.parse_with(node, |text| {
        let name = text.parse()?;
        match nodes.is_none_or(|nodes| nodes.contains(&name)) {
            true => Ok(name),
            false => Err(format!("there is no node `{name}` that is always on")),
        }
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
