//! The `users:` section.

use std::{collections::HashMap, fmt, str::FromStr};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    Contact, HttpsUrl, Isolation, KeySource, Location, PasswordSource, accounting, keywords,
    login_limits::{self, LoginLimits},
    not_one_of, outside,
    read::{Node, Reader, Section, Value, items},
};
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
    /// Whether a login may use the cards that are for jobs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gpus_outside_jobs: bool,
    #[serde(skip_serializing_if = "LoginLimits::is_usual")]
    pub login_limits: LoginLimits,
    /// A size is for the homes, and `none` is for every disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<super::Quota>,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Person {
    pub uid: Option<PersonId>,
    /// Their home, if the config sets one. No file moves.
    pub home: Option<HostPath>,
    /// The URLs come last.
    pub ssh_keys: Vec<PersonKey>,
    pub groups: Vec<AccountName>,
    pub sudo: bool,
    pub locked: bool,
    /// The most GPUs that their jobs may hold at once, in place of `limits.gpus_per_user`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_gpus: Option<u32>,
    /// A size is for the homes and for each share that has a quota, and `none` is for every disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<super::Quota>,
    #[serde(flatten)]
    pub contact: Contact,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum PersonKey {
    Local(KeySource),
    /// It has one key to a line.
    Url(HttpsUrl),
}

impl Person {
    pub fn local_keys(&self) -> impl Iterator<Item = &KeySource> {
        self.ssh_keys.iter().filter_map(|key| match key {
            PersonKey::Local(source) => Some(source),
            PersonKey::Url(_) => None,
        })
    }

    pub fn key_urls(&self) -> impl Iterator<Item = &HttpsUrl> {
        self.ssh_keys.iter().filter_map(|key| match key {
            PersonKey::Url(url) => Some(url),
            PersonKey::Local(_) => None,
        })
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

const MAX_ACCOUNTS: usize = 5000;

pub(super) fn read(
    reader: &mut Reader,
    node: Option<&Node>,
    isolation: Isolation,
    has_accounting: bool,
) -> Users {
    reader.section(node, |reader, keys| {
        let directory = keys.get("directory").and_then(|node| directory(reader, node));
        let directory = directory.unwrap_or_default();
        Users {
            home: reader.host_path(keys.get("home")),
            compute_login: reader
                .parse_with(keys.get("compute_login"), |text| match (text.parse()?, isolation) {
                    (ComputeLogin::InJob, Isolation::None) => Err(
                        "with `slurm.isolation: none` no login session can be confined; use `with-job`"
                            .into(),
                    ),
                    (rule, _) => Ok(rule),
                })
                .unwrap_or_default(),
            gpus_outside_jobs: reader.flag(keys.get("gpus_outside_jobs")),
            login_limits: login_limits::read(reader, keys.get("login_limits")),
            quota: reader.parse(keys.get("quota")),
            accounts: accounts(reader, keys.get("accounts"), &directory, has_accounting),
            directory,
        }
    })
}

fn directory(reader: &mut Reader, node: &Node) -> Option<UserDirectory> {
    if !matches!(node.value, Value::Map(_)) {
        return reader.parse_with(Some(node), |text| match text {
            "files" => Ok(UserDirectory::Files),
            "ldap" => Ok(UserDirectory::Ldap),
            _ => Err(not_one_of(text, &["files", "ldap", "{ uri: ..., base: ... }"])),
        });
    }
    reader.section(Some(node), |reader, keys| {
        let uri = reader.required(node, keys, "uri", "uri: ldaps://ldap.example.org");
        let base = reader.required(node, keys, "base", "base: dc=example,dc=org");
        if let Some(uri) = uri.filter(|_| items(uri).is_empty()) {
            reader.invalid(uri, "`uri` needs at least one server");
        }
        if keys.get("bind_dn").is_some() != keys.get("bind_password").is_some() {
            reader.invalid(node, "set both `bind_dn` and `bind_password`, or neither");
        }
        let (uri, base) = (reader.list(uri), reader.parse(base));
        let bind_dn = reader.parse(keys.get("bind_dn"));
        let bind_password = outside::password(reader, keys.get("bind_password"));
        let ca = outside::location(reader, keys.get("ca"));
        let schema = reader.parse(keys.get("schema")).unwrap_or_default();
        let access_filter = reader.parse(keys.get("access_filter"));
        let directory = OutsideDirectory {
            uri,
            base: base?,
            bind_dn,
            bind_password,
            ca,
            schema,
            access_filter,
        };
        Some(UserDirectory::Outside(Box::new(directory)))
    })
}

fn accounts(
    reader: &mut Reader,
    node: Option<&Node>,
    directory: &UserDirectory,
    has_accounting: bool,
) -> IndexMap<AccountName, Person> {
    let is_outside = matches!(directory, UserDirectory::Outside(_));
    let entries = reader.entries(node);
    if let Some(entry) = entries.get(MAX_ACCOUNTS) {
        reader.invalid(entry.key_node, format!("there can be at most {MAX_ACCOUNTS} accounts"));
    }
    let mut accounts = IndexMap::new();
    let mut holders = HashMap::new();
    for entry in entries.iter().take(MAX_ACCOUNTS) {
        let name = reader.parse_with(Some(entry.key_node), |text| account_name(text, directory));
        let person = reader.section(Some(entry.value), |reader, keys| {
            person(reader, keys, is_outside, has_accounting)
        });
        if let Some(other) = person.uid.and_then(|uid| holders.insert(uid, entry.key)) {
            reader.invalid(entry.key_node, format!("`{other}` has this uid too"));
        }
        accounts.extend(name.map(|name| (name, person)));
    }
    accounts
}

fn account_name(text: &str, directory: &UserDirectory) -> Result<AccountName, String> {
    if ["root", "nobody", "munge", "slurm"].contains(&text) {
        return Err(format!("`{text}` is a system account"));
    }
    // To SSSD, an `@` begins a domain. LDAP takes only ASCII for the path of a home.
    let fits_ldap = text.is_ascii() && !text.contains('@');
    match directory {
        UserDirectory::Ldap if !fits_ldap => Err(format!(
            "LDAP can't serve the name `{text}`; use `directory: files`, or leave it out: a local account works unlisted"
        )),
        UserDirectory::Outside(_) if !fits_ldap => Err(format!(
            "`{text}` can't be listed beside a directory service; write the name without a domain, or admit the person with `access_filter`"
        )),
        UserDirectory::Outside(it)
            if it.schema == LdapSchema::Ad && text != text.to_lowercase() =>
        {
            Err(format!(
                "the nodes know people from Active Directory in lower case; write `{}`",
                text.to_lowercase()
            ))
        }
        _ => text.parse(),
    }
}

fn person(
    reader: &mut Reader,
    keys: &mut Section,
    is_outside: bool,
    has_accounting: bool,
) -> Person {
    for key in ["uid", "home"] {
        if let Some(node) = keys.get(key).filter(|_| is_outside) {
            reader.invalid(
                node,
                format!("`{key}` comes from your directory service, and can't be set"),
            );
        }
    }
    let is_url = |node: &&Node| matches!(&node.value, Value::Text(text) if !text.contains(" AAAA") && text.contains("://"));
    let mut ssh_keys = Vec::from_iter(items(keys.get("ssh_keys")));
    ssh_keys.sort_by_key(is_url);
    Person {
        uid: reader.parse(keys.get("uid")),
        home: reader.host_path(keys.get("home")),
        ssh_keys: ssh_keys
            .into_iter()
            .filter_map(|node| match is_url(&node) {
                true => reader.parse(Some(node)).map(PersonKey::Url),
                false => outside::key(reader, node).map(PersonKey::Local),
            })
            .collect(),
        groups: reader.list(keys.get("groups")),
        sudo: reader.flag(keys.get("sudo")),
        locked: reader.flag(keys.get("locked")),
        max_gpus: accounting::gpu_limit(reader, keys.get("max_gpus"), has_accounting),
        quota: reader.parse(keys.get("quota")),
        contact: Contact::read(reader, keys),
    }
}
