//! The `users:` section.

use std::{fmt, str::FromStr};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::{EmailAddress, HttpsUrl, KeySource, Location, PasswordSource, keywords};
use crate::model::names::{HostPath, checked_text, is_account_name, is_word};

keywords!(
    #[derive(Default)]
    ComputeLogin { #[default] Any = "any", WithJob = "with-job", InJob = "in-job" }
);
keywords!(
    /// The layout of a directory's entries, as SSSD names it.
    #[derive(Default)]
    LdapSchema { #[default] Rfc2307 = "rfc2307", Rfc2307bis = "rfc2307bis", Ad = "ad" }
);

checked_text!(
    /// Of a person or a group.
    AccountName,
    "a name that Slurm and the system's tools can all use: it may have letters, digits, `-`, `_`, `.`, `@` and a last `$`, \
     and must not be a number. If the account exists, do not list another spelling; rename it with `usermod --login`",
    |text| is_account_name(text, "-_.@") && !text.bytes().all(|it| it.is_ascii_digit()) && text != "ALL"
);

impl AccountName {
    /// The same for names that Slurm's database and LDAP take for one.
    pub fn without_case(&self) -> String {
        self.as_str().to_lowercase()
    }
}

checked_text!(LdapUri, "a server such as `ldaps://ldap.example.org`", |text| {
    let server = text.strip_prefix("ldaps://").or(text.strip_prefix("ldap://"));
    server.is_some_and(|server| is_word(server.strip_suffix('/').unwrap_or(server), 300, "-_.:"))
});

impl LdapUri {
    /// As `HOST:PORT`.
    pub fn server(&self) -> String {
        let (scheme, server) =
            self.as_str().trim_end_matches('/').split_once("://").unwrap_or_default();
        match (server.contains(':'), scheme) {
            (true, _) => server.into(),
            (false, "ldaps") => format!("{server}:636"),
            (false, _) => format!("{server}:389"),
        }
    }
}

checked_text!(DistinguishedName, "a name in a directory, such as `dc=example,dc=org`", |text| {
    text.contains(['=', '@']) && is_one_line(text) && text.starts_with(char::is_alphanumeric)
});
checked_text!(LdapFilter, "an LDAP filter such as `(memberOf=cn=lab,dc=example,dc=org)`", |text| {
    text.starts_with('(') && text.ends_with(')') && is_one_line(text)
});

fn is_one_line(text: &str) -> bool {
    text.len() < 2048 && text == text.trim() && !text.contains(char::is_control)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Users {
    /// The directory that holds the homes of new accounts.
    pub home: Option<HostPath>,
    pub directory: UserDirectory,
    pub compute_login: ComputeLogin,
    pub accounts: IndexMap<AccountName, Person>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UserDirectory {
    /// In each node's own /etc/passwd.
    #[default]
    Files,
    /// In an LDAP server on the controller.
    Ldap,
    /// In a directory of the user's.
    #[serde(untagged)]
    Outside(Box<OutsideDirectory>),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OutsideDirectory {
    /// Its servers, in the order in which they are tried.
    pub uri: Vec<LdapUri>,
    /// The entry under which people are looked for.
    pub base: DistinguishedName,
    /// The name to log in with, unless anyone may read.
    pub bind_dn: Option<DistinguishedName>,
    pub bind_password: Option<PasswordSource>,
    /// The authorities to trust. `None` trusts what the system does.
    pub ca: Option<Location>,
    pub schema: LdapSchema,
    /// The filter that a person must match to log in.
    pub access_filter: Option<LdapFilter>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Person {
    pub uid: Option<PersonId>,
    /// Their home, if the config sets one. No file moves.
    pub home: Option<HostPath>,
    pub ssh_keys: Vec<KeySource>,
    /// The URLs among their `ssh_keys`. Each has one key to a line.
    pub ssh_key_urls: Vec<HttpsUrl>,
    pub groups: Vec<AccountName>,
    pub sudo: bool,
    /// Whether they are kept from logging in.
    pub locked: bool,
    /// The most GPUs that their jobs may hold at once, in place of `limits.gpus_per_user`.
    pub max_gpus: Option<u32>,
    pub email: Option<EmailAddress>,
}

/// As in the config, whose `ssh_keys` holds the URLs too.
impl Serialize for Person {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { uid, home, ssh_keys, ssh_key_urls, groups, sudo, locked, max_gpus, email } =
            self;
        let keys: Vec<_> = ssh_keys
            .iter()
            .map(|it| json!(it))
            .chain(ssh_key_urls.iter().map(|it| json!(it)))
            .collect();
        let mut person = json!({ "uid": uid, "home": home, "ssh_keys": keys, "groups": groups, "sudo": sudo, "locked": locked });
        // Format 1 lacks these, and a config that does without them must equal its stored form.
        for (key, value) in [("max_gpus", json!(max_gpus)), ("email", json!(email))] {
            if !value.is_null() {
                person[key] = value;
            }
        }
        person.serialize(serializer)
    }
}

/// A uid or a gid that is not a system's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PersonId(pub u32);

impl PersonId {
    pub fn new(id: u32) -> Option<Self> {
        matches!(id, 1000..=59_999 | 65_536..=0x7fff_ffff).then_some(Self(id))
    }
}

impl FromStr for PersonId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.parse().ok().and_then(Self::new);
        id.ok_or_else(|| format!("`{text}` is not a person's id: use a number from 1000 to 59999"))
    }
}

impl fmt::Display for PersonId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Users {
    pub(super) fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    pub fn outside(&self) -> Option<&OutsideDirectory> {
        match &self.directory {
            UserDirectory::Outside(directory) => Some(directory),
            UserDirectory::Files | UserDirectory::Ldap => None,
        }
    }
}
