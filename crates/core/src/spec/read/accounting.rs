//! Reads the `accounting:` and `limits:` sections.

use std::num::NonZeroU16;

use super::{
    outside,
    reader::{Reader, Section},
    yaml::Node,
};
use crate::{
    model::{
        finding::{Code, Finding},
        names::fixed,
    },
    spec::{Accounting, Database, DatabaseServer, Limits, PasswordSource, Settings},
};

/// Never the cluster's name, so that one rebuilt under another name finds the history.
const USUAL_NAME: &str = "slurm_acct_db";
const USUAL_PORT: NonZeroU16 = NonZeroU16::new(3306).unwrap();
const SERVER_KEYS: [&str; 6] = ["host", "port", "user", "password", "tls", "ca"];
/// With `accounting`, these are ours.
const OWNED: [&str; 3] =
    ["AccountingStorageType", "AccountingStorageHost", "AccountingStoragePort"];

pub(super) fn accounting(reader: &mut Reader, node: &Node, settings: &Settings) -> Accounting {
    if let Some(key) = OWNED.iter().find(|key| settings.get(key).is_some()) {
        reader.invalid(node, format!("with `accounting`, take `{key}` out of `slurm.settings`"));
    }
    let database = reader.section(Some(node), |_, keys| keys.get("database"));
    let database = reader.section(database, |reader, keys| {
        let is_outside = SERVER_KEYS.map(|key| keys.get(key)).iter().any(Option::is_some);
        Database {
            name: reader.parse(keys.get("name")).unwrap_or_else(|| fixed(USUAL_NAME)),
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
    });
    if let Some(node) = node.filter(|_| !has_accounting && !limits.is_unused()) {
        let finding = Finding::error(Code::MissingKey, "`limits` needs accounting");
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
