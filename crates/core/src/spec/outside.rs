//! How the config refers to what is not in it: files, downloads and passwords.

use std::{fmt, str::FromStr};

use serde::Serialize;

use super::{
    KeySource, LocalPath,
    read::{Node, Reader, Value},
};
use crate::model::{
    finding::{Code, Finding},
    names::{SshKey, checked_text, is_word},
};

checked_text!(
    HttpsUrl,
    "a URL such as `https://example.org/setup.sh`, with no space and no password in it",
    |text| text.strip_prefix("https://").is_some_and(|rest| {
        let host = rest.split(['/', '?']).next().unwrap_or_default();
        is_word(host.trim_start_matches('['), 300, "-_.:]")
            && rest.len() < 8192
            && !rest.contains(|c: char| c.is_whitespace() || c.is_control())
    })
);
checked_text!(S3Url, "an object such as `s3://bucket/setup.sh`", |text| {
    let parts = text.strip_prefix("s3://").and_then(|rest| rest.split_once('/'));
    parts.is_some_and(|(bucket, key)| {
        is_word(bucket, 255, "-_.")
            && (1..=1024).contains(&key.len())
            && !key.contains(char::is_control)
    })
});
checked_text!(
    SecretArn,
    "a secret's ARN, such as `arn:aws:secretsmanager:REGION:ACCOUNT:secret:NAME`",
    |text| is_word(text, 2048, ":/_+=.@!-")
        && matches!(
            text.split(':').collect::<Vec<_>>()[..],
            ["arn", _, "secretsmanager", region, _, "secret", name]
                if !region.is_empty() && !name.is_empty()
        )
);

/// A file that the operator's machine reads or downloads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Location {
    Path(LocalPath),
    Https(HttpsUrl),
    S3(S3Url),
}

/// Where a password is found. The config never holds one.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PasswordSource {
    Env(VariableName),
    File(LocalPath),
    SecretArn(SecretArn),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct VariableName(String);

impl FromStr for VariableName {
    type Err = String;

    /// The error does not repeat the text, which may be the password itself.
    fn from_str(text: &str) -> Result<Self, String> {
        is_word(text.trim_start_matches('_'), 200, "_")
            .then(|| Self(text.into()))
            .ok_or_else(|| "`env` takes the name of a variable, with no `$`".into())
    }
}

impl VariableName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl S3Url {
    pub fn bucket_and_key(&self) -> (&str, &str) {
        self.0.trim_start_matches("s3://").split_once('/').unwrap_or_default()
    }
}

impl SecretArn {
    pub fn region(&self) -> &str {
        self.0.split(':').nth(3).unwrap_or_default()
    }

    /// RDS names its own secrets so, and by default changes them weekly.
    pub fn is_managed_by_rds(&self) -> bool {
        self.0.contains(":secret:rds!")
    }
}

impl Location {
    /// The same for every admin, wherever their copy lies.
    pub fn file_name(&self) -> String {
        let text = self.to_string();
        let name = text.rsplit('/').find(|part| !part.is_empty()).unwrap_or_default();
        name.replace(char::is_control, " ")
    }
}

/// Without a URL's query or fragment, which can hold a token.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.resolve().display().fmt(f),
            Self::Https(url) => f.write_str(url.0.split(['?', '#']).next().unwrap_or_default()),
            Self::S3(url) => url.fmt(f),
        }
    }
}

pub(super) fn location(reader: &mut Reader, node: Option<&Node>) -> Option<Location> {
    match reader.text(node?)?.split_once("://") {
        None => reader.path(node).map(Location::Path),
        Some(("https", _)) => reader.parse(node).map(Location::Https),
        Some(("s3", _)) => reader.parse(node).map(Location::S3),
        Some((scheme, _)) => {
            reader.invalid(
                node?,
                format!("`{scheme}://` is not supported; use a path, https:// or s3://"),
            );
            None
        }
    }
}

pub(super) fn key(reader: &mut Reader, node: &Node) -> Option<KeySource> {
    let text = reader.text(node)?;
    if text.contains("PRIVATE KEY") {
        let message = "this is a private key; give the public one, from the `.pub` file";
        reader.findings.push(unquoted(node, message));
        None
    } else if ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| text.starts_with(kind))
        && text.contains(' ')
    {
        reader.parse_with(Some(node), SshKey::from_line).map(KeySource::Key)
    } else {
        reader.path(Some(node)).map(KeySource::File)
    }
}

pub(super) fn password(reader: &mut Reader, node: Option<&Node>) -> Option<PasswordSource> {
    source(reader, node?, "the config must not hold a password, only where to find the password")
}

/// Where a secret is found. `complaint` is for anything else.
pub(super) fn source(reader: &mut Reader, node: &Node, complaint: &str) -> Option<PasswordSource> {
    let is_source = |key: &Node| matches!(&key.value, Value::Text(key) if ["env", "file", "secret_arn"].contains(&&**key));
    if !matches!(&node.value, Value::Map(pairs) if pairs.len() == 1 && is_source(&pairs[0].0)) {
        let finding = unquoted(node, complaint);
        let remedy = "write `{ env: VARIABLE }`, `{ file: PATH }` or `{ secret_arn: ARN }`";
        reader.findings.push(finding.remedy(remedy));
        return None;
    }
    reader.section(Some(node), |reader, keys| {
        let [env, file, arn] =
            ["env", "file", "secret_arn"].map(|key| keys.entry(key).map(|e| e.value));
        if let Some(env) = env {
            let name = reader.text(env)?.parse().map_err(|why: String| unquoted(env, &why));
            return name.map_err(|why| reader.findings.push(why)).ok().map(PasswordSource::Env);
        }
        let file = reader.path(file).map(PasswordSource::File);
        file.or_else(|| reader.parse(arn).map(PasswordSource::SecretArn))
    })
}

/// With no position, so that the line, which may hold a secret, is not shown.
pub(super) fn unquoted(node: &Node, message: &str) -> Finding {
    Finding::error(Code::InvalidValue, format!("line {}: {message}", node.position.line))
}
