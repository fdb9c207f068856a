//! The `users:` section.

use std::{fmt, str::FromStr};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{KeySource, Location, PasswordSource, keywords};
use crate::model::names::{HostPath, checked_text, is_word};

keywords!(#[derive(Default)] ComputeLogin { #[default] Any = "any", WithJob = "with-job" });
keywords!(
    /// As SSSD names them.
    #[derive(Default)]
    LdapSchema { #[default] Rfc2307 = "rfc2307", Rfc2307bis = "rfc2307bis", Ad = "ad" }
);

checked_text!(
    /// Of a person or a group.
    AccountName,
    "a name for an account: use up to 32 letters, digits, `-`, `_` and `.`, and begin with a letter",
    |text| is_word(text.trim_start_matches('_'), 32, "-_.")
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && text != "ALL"
);
checked_text!(LdapUri, "a server such as `ldaps://ldap.example.org`", |text| {
    let server = text.strip_prefix("ldaps://").or(text.strip_prefix("ldap://"));
    server.is_some_and(|server| is_word(server.strip_suffix('/').unwrap_or(server), 300, "-_.:"))
});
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
#[non_exhaustive]
pub struct Users {
    /// Holds the homes of new accounts.
    pub home: Option<HostPath>,
    pub directory: UserDirectory,
    pub compute_login: ComputeLogin,
    pub accounts: IndexMap<AccountName, Person>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum UserDirectory {
    #[default]
    Files,
    Ldap,
    #[serde(untagged)]
    Outside(Box<OutsideDirectory>),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OutsideDirectory {
    pub uri: Vec<LdapUri>,
    pub base: DistinguishedName,
    pub bind_dn: Option<DistinguishedName>,
    pub bind_password: Option<PasswordSource>,
    /// `None` trusts what the system does.
    pub ca: Option<Location>,
    pub schema: LdapSchema,
    /// Whoever does not match can't log in.
    pub access_filter: Option<LdapFilter>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Person {
    pub uid: Option<PersonId>,
    /// Set only when asked for. No file moves.
    pub home: Option<HostPath>,
    pub ssh_keys: Vec<KeySource>,
    pub groups: Vec<AccountName>,
    pub sudo: bool,
    pub locked: bool,
}

/// A uid or a gid that is not a system's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PersonId(pub(crate) u32);

impl PersonId {
    pub(crate) fn new(id: u32) -> Option<Self> {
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

    pub(crate) fn outside(&self) -> Option<&OutsideDirectory> {
        match &self.directory {
            UserDirectory::Outside(directory) => Some(directory),
            UserDirectory::Files | UserDirectory::Ldap => None,
        }
    }
}
