//! The `accounting:` and `limits:` sections.

use std::{num::NonZeroU16, str::FromStr};

use serde::Serialize;

use super::{
    Location, PasswordSource, Settings, outside,
    read::{Node, Reader, Section},
};
use crate::model::{
    finding::{Code, Finding},
    names::{HostName, built_in, checked_text, is_word},
};

checked_text!(
    /// slurmdbd puts it into SQL with no quotes.
    DatabaseName,
    "a database name: use up to 64 letters, digits and `_`, and begin with a letter",
    |text| is_word(text, 64, "_") && text.starts_with(|c: char| c.is_ascii_alphabetic())
);
checked_text!(DatabaseUser, "a database user of letters, digits, `-`, `_`, `.` and `@`", |text| {
    is_word(text.trim_start_matches('_'), 128, "-_.@")
});

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Accounting {
    pub database: Database,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Database {
    pub name: DatabaseName,
    #[serde(flatten)]
    pub server: Option<DatabaseServer>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DatabaseServer {
    pub host: HostName,
    pub port: NonZeroU16,
    pub user: DatabaseUser,
    pub password: PasswordSource,
    pub tls: bool,
    /// The authorities to trust. `None` trusts what the system does, or for RDS what Amazon
    /// publishes.
    pub ca: Option<Location>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Limits {
    /// The most GPUs that one person's jobs may hold at once.
    pub gpus_per_user: Option<u32>,
    /// Whether those who have used less go first.
    pub fairshare: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs_per_user: Option<JobCount>,
}

/// The most jobs that one person may have waiting or running. Each task of an array is one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct JobCount(u32);

impl JobCount {
    pub const USUAL: Self = Self(20_000);
    /// The queue holds several times as many, and Slurm's makers advise against over a million.
    const MOST: u32 = 200_000;

    pub fn get(self) -> u32 {
        self.0
    }
}

impl FromStr for JobCount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.parse().ok().filter(|it| (1..=Self::MOST).contains(it));
        count.map(Self).ok_or_else(|| {
            format!("`{text}` is not a number of jobs from 1 to {}, in digits alone", Self::MOST)
        })
    }
}

impl Limits {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }
}

impl DatabaseServer {
    /// RDS's authorities are in no system's store. China and GovCloud have their own.
    pub fn authorities(&self) -> Option<Location> {
        let host = self.host.as_str();
        let is_rds = host.ends_with(".rds.amazonaws.com") && !host.contains(".us-gov-");
        let bundle = "https://truststore.pki.rds.amazonaws.com/global/global-bundle.pem";
        self.ca.clone().or((self.tls && is_rds).then(|| Location::Https(built_in(bundle))))
    }
}

impl Database {
    /// Differs between databases, and can be shown.
    pub fn label(&self) -> String {
        match &self.server {
            Some(server) => format!("{} at {}:{}", self.name, server.host, server.port),
            None => format!("{} on the controller", self.name),
        }
    }
}

/// Never the cluster's name, so that one rebuilt under another name finds the history.
const USUAL_NAME: &str = "slurm_acct_db";
const USUAL_PORT: NonZeroU16 = NonZeroU16::new(3306).unwrap();
const SERVER_KEYS: [&str; 6] = ["host", "port", "user", "password", "tls", "ca"];
/// With `accounting`, these are ours.
const OWNED: [&str; 3] =
    ["AccountingStorageType", "AccountingStorageHost", "AccountingStoragePort"];

pub(super) fn read(reader: &mut Reader, node: &Node, settings: &Settings) -> Accounting {
    if let Some(key) = OWNED.iter().find(|key| settings.get(key).is_some()) {
        reader.invalid(node, format!("with `accounting`, take `{key}` out of `slurm.settings`"));
    }
    let database = reader.section(Some(node), |_, keys| keys.get("database"));
    let database = reader.section(database, |reader, keys| {
        let is_outside = SERVER_KEYS.map(|key| keys.get(key)).iter().any(Option::is_some);
        Database {
            name: reader.parse(keys.get("name")).unwrap_or_else(|| built_in(USUAL_NAME)),
            server: database.filter(|_| is_outside).and_then(|node| server(reader, node, keys)),
        }
    });
    Accounting { database }
}

fn server(reader: &mut Reader, node: &Node, keys: &mut Section) -> Option<DatabaseServer> {
    let host = reader.required(node, keys, "host", "host: db.example.org");
    let user = reader.required(node, keys, "user", "user: slurm");
    let source = reader.required(node, keys, "password", "password: { env: SLURM_DB_PASSWORD }");
    let password = outside::password(reader, source);
    if let (Some(PasswordSource::SecretArn(arn)), Some(node)) = (&password, source)
        && arn.is_managed_by_rds()
    {
        let message =
            "RDS changes this password weekly, and accounting then waits for the next `up`";
        let finding = Finding::warning(Code::RotatingPassword, message);
        reader.report(node, finding.remedy("give Slurm a database user of its own"));
    }
    let tls = keys.get("tls").is_none_or(|node| reader.flag(Some(node)));
    if let Some(ca) = keys.get("ca").filter(|_| !tls) {
        reader.invalid(ca, "`ca` does not go with `tls: false`");
    }
    let ca = outside::location(reader, keys.get("ca"));
    let port = reader.parse_as(keys.get("port"), "a port").unwrap_or(USUAL_PORT);
    let (host, user) = (reader.parse(host), reader.parse(user));
    Some(DatabaseServer { host: host?, port, user: user?, password: password?, tls, ca })
}

pub(super) fn limits(reader: &mut Reader, node: Option<&Node>, has_accounting: bool) -> Limits {
    let limits = reader.section(node, |reader, keys| Limits {
        gpus_per_user: reader.parse_as(keys.get("gpus_per_user"), "a number of GPUs"),
        fairshare: reader.flag(keys.get("fairshare")),
        jobs_per_user: reader.parse(keys.get("jobs_per_user")),
    });
    let needs_accounting = limits.gpus_per_user.is_some() || limits.fairshare;
    if let Some(node) = node.filter(|_| needs_accounting && !has_accounting) {
        let key = if limits.fairshare { "fairshare" } else { "gpus_per_user" };
        let finding = Finding::error(Code::MissingKey, format!("`limits.{key}` needs accounting"));
        reader.report(node, finding.remedy("add the line `accounting: {}`"));
    }
    limits
}

/// The limit of one person or one partition.
pub(super) fn gpu_limit(
    reader: &mut Reader,
    node: Option<&Node>,
    has_accounting: bool,
) -> Option<u32> {
    if let Some(node) = node.filter(|_| !has_accounting) {
        let finding = Finding::error(Code::MissingKey, "a limit on GPUs needs accounting");
        reader.report(node, finding.remedy("add the line `accounting: {}`"));
    }
    reader.parse_as(node, "a number of GPUs")
}
