//! Tries the database and an outside directory from the controller, before anything is told to use them.

use std::collections::BTreeMap;

use cluster_core::spec::{Database, LdapSchema, Location, OutsideDirectory};
use cluster_host::resource::PasswordName;
use cluster_playbook::{
    cluster::{History, Start},
    features, slurm,
};

use super::{hosts::Hosts, inputs::Inputs};
use crate::{
    prelude::*,
    session::{OrStop, Session},
};

/// Takes the names of the database and of the cluster, and Slurm's state directory.
type Question = fn(String, String, String) -> calls::inspect::Call;

struct Inspector<'a> {
    controller: &'a Remote,
    spec: &'a Spec,
    inputs: &'a Inputs,
}

/// Until the controller `is_prepared`, it may lack the programs that can ask.
async fn inspect(
    session: &mut Session<'_>,
    controller: &Remote,
    spec: &Spec,
    inputs: &Inputs,
    recorded: Option<&Start>,
    is_prepared: bool,
) -> OrStop<History> {
    // The steward has neither the passwords, nor any business with the database.
    if spec.is_for_steward {
        let mut history = History::default();
        history.start = recorded.cloned();
        return Ok(history);
    }
    let inspector = Inspector { controller, spec, inputs };
    if let Some(directory) = spec.users.outside() {
        let warnings = inspector.directory(directory).await?;
        session.report_or_stop(warnings)?;
    }
    let Some(database) = spec.accounting.as_ref().map(|it| &it.database) else {
        return Ok(History::default());
    };
    let history = inspector.database(database).await?;
    if history.is_none() && is_prepared {
        return Err(database_failure(database, "").on(&controller.label).into());
    }
    let mut history = history.unwrap_or_default();
    history.start =
        recorded.filter(|start| start.database == database.label()).cloned().or(history.start);
    Ok(history)
}

/// slurmdbd could make it, but with MariaDB 11.8.9's library it dies of the failed attempt to
/// connect that comes first.
pub(super) async fn add_database(
    session: &mut Session<'_>,
    controller: &Remote,
    cluster: &Cluster,
    inputs: &Inputs,
) -> OrStop {
    let Some((database, change)) = absent_database(cluster) else { return Ok(()) };
    let inspector = Inspector { controller, spec: &cluster.spec, inputs };
    inspector.ask_database(database, calls::inspect::add_database).await?;
    session.report.changes.push(change);
    Ok(())
}

pub(super) fn absent_database(cluster: &Cluster) -> Option<(&Database, Change)> {
    let database =
        &cluster.spec.accounting.as_ref().filter(|_| cluster.history.is_absent)?.database;
    let resource = format!("database {}", database.label());
    Some((database, Change::new(&cluster.spec.name, Action::Create, resource)))
}

/// Whether the controller can use its database, with what slurmdbd has been told.
pub(crate) async fn try_stored_password(controller: &Remote, spec: &Spec) -> Result<()> {
    let Some(accounting) = &spec.accounting else { return Ok(()) };
    let script = Script::of(calls::inspect::use_stored_password());
    ask(controller, spec, &accounting.database, script, calls::inspect::inspect_database)
        .await
        .map(drop)
}

/// `script` has set the password and the authorities.
async fn ask(
    controller: &Remote,
    spec: &Spec,
    database: &Database,
    script: Script,
    question: Question,
) -> Result<Answer> {
    let script = match &database.server {
        None => script.call(calls::inspect::use_own_database(features::DATABASE_SOCKET)),
        Some(server) => {
            let (port, tls) = (server.port.to_string(), server.tls.to_string());
            script.call(calls::inspect::use_database(&server.host, &port, &server.user, &tls))
        }
    };
    let call = question(
        database.name.to_string(),
        spec.name.to_string(),
        slurm::state_directory(&spec.name),
    );
    let answer = controller.query("trying the database", script.call(call)).await?;
    match answer.section("refused") {
        Some(words) => Err(database_failure(database, words).on(&controller.label)),
        None => Ok(answer),
    }
}

impl Inspector<'_> {
    fn script(
        &self,
        authorities: Option<&Location>,
        password: Option<PasswordName>,
    ) -> Result<Script> {
        let mut script = Script::new();
        if let Some(location) = authorities {
            script = script
                .content(self.inputs.materials.get(location))
                .call(calls::inspect::use_authorities());
        }
        Ok(match password {
            Some(name) => script.secret_content(self.inputs.secrets.password(name)?),
            None => script,
        })
    }

    async fn ask_database(&self, database: &Database, question: Question) -> Result<Answer> {
        let script = match &database.server {
            None => Script::new(),
            Some(server) => {
                self.script(server.authorities().as_ref(), Some(features::DATABASE_PASSWORD))?
            }
        };
        ask(self.controller, self.spec, database, script, question).await
    }

    /// `None` while the controller lacks the client, or our own server is not running.
    async fn database(&self, database: &Database) -> Result<Option<History>> {
        let answer = self.ask_database(database, calls::inspect::inspect_database).await?;
        Ok(answer.section("clusters").map(|_| History::parse(&answer, &self.spec.name, database)))
    }

    /// Passes while the controller lacks the client.
    async fn directory(&self, directory: &OutsideDirectory) -> Result<Vec<Finding>> {
        let password = directory.bind_password.as_ref().map(|_| features::DIRECTORY_PASSWORD);
        let key = if directory.schema == LdapSchema::Ad { "sAMAccountName" } else { "uid" };
        let unlocked = self.spec.users.accounts.iter().filter(|(_, person)| !person.locked);
        let wanted: Vec<_> = unlocked.map(|(name, _)| name).collect();
        let filter = format!(
            "(|({key}=root){})",
            join(wanted.iter().map(|name| format!("({key}={name})")), "")
        );
        let bind_dn = directory.bind_dn.as_ref().map_or("", |it| it.as_str());
        let script =
            self.script(directory.ca.as_ref(), password)?.call(calls::inspect::inspect_directory(
                &directory.base,
                bind_dn,
                filter,
                key,
                &directory.uri,
            ));
        let answer = self.controller.query("trying the directory", script).await?;
        let failure = |finding: Finding| Err(finding.on(&self.controller.label));
        if let Some(words) = answer.section("refused") {
            return failure(directory_failure(directory, words));
        }
        let Some(found) = answer.section("found") else { return Ok(Vec::new()) };
        let uids: BTreeMap<_, _> = found
            .split("\n\n")
            .flat_map(|entry| directory_names(entry, directory.schema))
            .collect();
        let local: BTreeMap<_, _> =
            answer.text("local").lines().filter_map(|line| line.split_once(':')).collect();
        let is_known = |name: &str| uids.contains_key(name) || local.contains_key(name);
        let unknown = join(wanted.iter().filter(|name| !is_known(name.as_str())), ", ");
        if unknown.is_empty() {
            let hidden =
                wanted.iter().filter(|_| directory.schema != LdapSchema::Ad).filter_map(|name| {
                    let (theirs, own) = ((*uids.get(name.as_str())?)?, *local.get(name.as_str())?);
                    let message =
                        format!("`{name}` has uid {own} here, but {theirs} in the directory");
                    let finding = Finding::warning(Code::UidMismatch, message).remedy(
                        "give the local account the directory's uid, or remove the local account",
                    );
                    (theirs != own).then(|| finding.on(&self.controller.label))
                });
            return Ok(hidden.collect());
        }
        let finding =
            Finding::error(Code::DirectoryFailed, format!("the directory does not show {unknown}"));
        failure(finding.remedy(
            "check those names and their capitals, `base` and `schema`, and whether the directory needs a `bind_dn`",
        ))
    }
}

/// The names in one entry, each with the entry's uid. SSSD minds their case, except in Active Directory.
fn directory_names(
    entry: &str,
    schema: LdapSchema,
) -> impl Iterator<Item = (String, Option<&str>)> {
    let (uids, names): (Vec<_>, Vec<_>) = entry
        .lines()
        .filter_map(|line| line.split_once(": "))
        .partition(|(key, _)| key.eq_ignore_ascii_case("uidNumber"));
    let uid = uids.first().map(|(_, uid)| *uid);
    let spelled =
        move |name: &str| if schema == LdapSchema::Ad { name.to_lowercase() } else { name.into() };
    names.into_iter().map(move |(_, name)| (spelled(name), uid))
}

fn database_failure(database: &Database, words: &str) -> Finding {
    let number = words.split("ERROR ").nth(1).and_then(|rest| rest.split(' ').next());
    let (cause, remedy) = match number {
        Some("1045" | "1698") => (
            "it refuses the user or the password",
            "check `user` and `password`; if the user must connect with TLS, remove `tls: false`",
        ),
        Some("1044" | "1142") => (
            "the user has no rights to it",
            "ask the database's admin to run `GRANT ALL ON NAME.* TO USER`",
        ),
        Some("1130") => (
            "it has no user for the controller's address",
            "ask the database's admin to allow that address",
        ),
        Some("2026") => (
            "TLS failed",
            "name the server's certificate authority in `ca`, and use the `host` that its certificate names; or, if the server has no TLS, set `tls: false`",
        ),
        Some("3159") => ("it requires TLS", "remove `tls: false`"),
        Some("2002" | "2003" | "2005" | "2013") | None => (
            "it can't be reached",
            "check `host` and `port`, that the server is up, and that its firewall or security group lets the controller in",
        ),
        Some(_) => (
            "it refuses the request",
            "fix the error that the server reports, then run the command again",
        ),
    };
    let message = format!("the database {} can't be used: {cause}", database.label());
    Finding::error(Code::DatabaseFailed, message).log(words).remedy(remedy)
}

fn directory_failure(directory: &OutsideDirectory, words: &str) -> Finding {
    let (cause, remedy) = if words.contains("Invalid credentials") {
        ("it refuses the name or the password", "check `bind_dn` and `bind_password`")
    } else if words.contains("No such object") {
        ("it does not show `base`", "check `base`, and whether the directory needs a `bind_dn`")
    } else if words.contains("TLS:")
        || words.contains("TLS certificate")
        || words.contains("extended operation")
    {
        (
            "TLS failed",
            "the server must offer TLS; name its certificate authority in `ca`, and use the host name that is in its certificate",
        )
    } else if words.contains("Can't contact") || words.is_empty() {
        ("it can't be reached", "check `uri`, and that the server's firewall lets the nodes in")
    } else {
        (
            "it refuses the request",
            "fix the error that the server reports, then run the command again",
        )
    };
    let message = format!("the directory at {} can't be used: {cause}", join(&directory.uri, ", "));
    Finding::error(Code::DirectoryFailed, message).log(words).remedy(remedy)
}

/// Tries the database and an outside directory from the controller.
pub(super) async fn try_outside_services(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    is_prepared: bool,
) -> OrStop {
    let Some(controller) = hosts.controller().map(|live| live.remote.clone()) else {
        return Ok(());
    };
    let recorded = hosts.record.as_ref().and_then(|record| record.accounting.as_ref());
    hosts.history =
        inspect(session, &controller, hosts.spec, hosts.inputs, recorded, is_prepared).await?;
    Ok(())
}
