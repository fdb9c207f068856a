//! How the config refers to what is not in it: files, downloads and passwords.

use std::{fmt, str::FromStr};

use serde::Serialize;

use super::LocalPath;
use crate::model::names::{checked_text, is_word};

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
