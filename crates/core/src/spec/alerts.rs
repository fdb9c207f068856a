//! The `alerts:` section.

use std::{fmt, str::FromStr};

use serde::Serialize;

use super::{
    PasswordSource, mask_url_paths, outside,
    read::{Node, Reader, Value},
};
use crate::model::names::is_word;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Alerts {
    /// The chat that gets all that the admins are told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<AlertUrl>,
    /// What the controller calls while slurmctld answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<AlertUrl>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum AlertUrl {
    /// The config has the URL itself.
    Given(SecretUrl),
    /// It is found as a password is.
    Elsewhere(PasswordSource),
}

/// A URL that lets anyone who knows it post there. No message shows it.
#[derive(Clone, PartialEq, Serialize)]
pub struct SecretUrl(String);

impl SecretUrl {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for SecretUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rest = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
        let authority = rest.and_then(|it| it.split(['/', '?', '#']).next());
        let host = authority.and_then(|it| it.rsplit('@').next());
        let is_url = host
            .is_some_and(|it| is_word(it.trim_start_matches(['[', ':']), 300, "-_.:]"))
            && text.len() <= 1024
            && !text.contains(|c: char| c.is_whitespace() || c.is_control());
        is_url.then(|| Self(text.into())).ok_or(
            "expected a URL that begins with `https://` or `http://`, with no space and at most 1024 bytes",
        )
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretUrl")
    }
}

impl Alerts {
    pub(super) fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &PasswordSource> {
        self.webhook.iter().chain(&self.heartbeat).filter_map(|url| match url {
            AlertUrl::Given(_) => None,
            AlertUrl::Elsewhere(source) => Some(source),
        })
    }
}

pub(super) fn read(reader: &mut Reader, node: Option<&Node>) -> Alerts {
    let earlier = reader.findings.len();
    let alerts = reader.section(node, |reader, keys| Alerts {
        webhook: url(reader, keys.get("webhook")),
        heartbeat: url(reader, keys.get("heartbeat")),
    });
    // A slip can put a URL where a key belongs.
    for finding in reader.findings.iter_mut().skip(earlier) {
        finding.message = mask_url_paths(&finding.message);
    }
    alerts
}

fn url(reader: &mut Reader, node: Option<&Node>) -> Option<AlertUrl> {
    let node = node?;
    if matches!(node.value, Value::Map(_)) {
        return outside::source(reader, node, "expected a URL, or where to find the URL")
            .map(AlertUrl::Elsewhere);
    }
    let url = reader.text(node)?.parse();
    url.map_err(|why| reader.findings.push(outside::unquoted(node, why))).ok().map(AlertUrl::Given)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_one_word_for_curl() {
        for text in ["https://h.example/a/b?c=%3D&d", "http://me:pw@10.0.0.1:8065", "http://[::1]/"]
        {
            assert!(text.parse::<SecretUrl>().is_ok(), "{text}");
        }
        for text in ["h.example/a", "file:///etc/passwd", "https:///a", "https://h/a\noutput = b"] {
            assert!(text.parse::<SecretUrl>().is_err(), "{text}");
        }
    }
}
