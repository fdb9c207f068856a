//! The `accounting:` and `limits:` sections.

use std::num::NonZeroU16;

use serde::Serialize;

use super::{Location, PasswordSource};
use crate::model::names::{HostName, checked_text, fixed, is_word};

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
    /// Its server. `None` is our own MariaDB on the controller.
    #[serde(flatten)]
    pub server: Option<DatabaseServer>,
}

/// A MySQL or MariaDB server of the user's.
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
        self.ca.clone().or((self.tls && is_rds).then(|| Location::Https(fixed(bundle))))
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
