//! `config`: gives the cluster's config back.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::{Path, PathBuf},
};

use cluster_core::{
    model::{
        names::UserName,
        redaction::{blot_config, blot_hook_arguments},
        secret::digest,
    },
    spec::{LocalPath, Login, PasswordSource, text},
};
use fs_err::os::unix::fs::OpenOptionsExt;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    prelude::*,
    session::{OrStop, Session, context::Context, installed::Installed, report::Report},
    store::{
        record::Record,
        revisions::{Revision, Revisions, fetch_source},
    },
};

#[derive(Clone, Debug, Default)]
pub struct ConfigQuery {
    /// The revision's number. `None` for the present one.
    pub revision: Option<u64>,
    /// Whether to list the revisions in place of giving one.
    pub list: bool,
    /// A directory that gets `cluster.yaml`, and the files that it refers to.
    pub into: Option<PathBuf>,
    /// Whether to leave out the arguments of hooks, and all else that may be a secret.
    pub hides_secrets: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stored {
    Config(String),
    /// The newest is last.
    Revisions(Vec<RevisionStatus>),
}

#[derive(Clone, Debug, Serialize)]
pub struct RevisionStatus {
    pub number: u64,
    /// In the form of RFC 3339.
    pub at: Option<String>,
    pub by: Option<String>,
    /// The sections in which it differs from the one before.
    pub changed: Vec<String>,
}

/// Reports the cluster's config as a file, or the configs that it has had. Changes nothing there.
pub async fn config(
    context: &Context<'_>,
    spec: &Spec,
    query: &ConfigQuery,
) -> Report<Option<Stored>> {
    Session::run(context, spec, async |session| give(session, query).await.map(Some)).await
}

async fn give(session: &mut Session<'_>, query: &ConfigQuery) -> OrStop<Stored> {
    let Installed { controller, record, nodes } = Installed::open(session).await?;
    let record = Record::fetch_with_urls(&controller).await?.unwrap_or(record);
    let revisions = Revisions::fetch(&controller, &record).await?.revisions;
    if query.list {
        return Ok(Stored::Revisions(list(&revisions)));
    }
    let number = query.revision.unwrap_or(record.revision);
    let Some(revision) = revisions.iter().find(|it| it.number == number) else {
        let finding = Finding::error(Code::Usage, format!("revision {number} is not kept"));
        return Err(finding
            .remedy("`cluster config --list` shows the revisions that are kept")
            .into());
    };
    let mut config = revision.config.clone();
    if let Some((node, host)) = nodes.first().filter(|(node, _)| node.machine.is_none()) {
        use_login(
            &mut config,
            node.name.as_str(),
            &host.login,
            session.spec.ssh.connection.user.as_ref(),
        );
    }
    let files =
        gather_files(session, &controller, revision, &mut config, query.into.is_some()).await?;
    session.found(
        revision.spec().iter().flat_map(Spec::password_sources).filter_map(missing_password),
    );
    if query.hides_secrets {
        blot_hook_arguments(&mut config);
    }
    let text = text::to_yaml(config)?;
    if let Some(directory) = &query.into {
        write_all(directory, &text, &files)?;
    }
    Ok(Stored::Config(if query.hides_secrets { blot_config(&text) } else { text }))
}

fn list(revisions: &[Revision]) -> Vec<RevisionStatus> {
    let statements = |it: &Revision| it.spec().map(|spec| spec.statements()).unwrap_or_default();
    let earlier = std::iter::once(None).chain(revisions.iter().map(Some));
    let status = |(revision, earlier): (&Revision, Option<&Revision>)| {
        let differences = &statements(revision) ^ &statements(earlier.unwrap_or(revision));
        let mut changed: BTreeSet<_> = differences
            .iter()
            .filter_map(|it| it.split('.').next())
            .filter(|it| !it.is_empty())
            .collect();
        let digests = |it: &Revision| it.sources.values().cloned().collect::<BTreeSet<_>>();
        if changed.is_empty() && earlier.is_some_and(|it| digests(it) != digests(revision)) {
            changed.insert("the content of files");
        }
        let changed = changed.into_iter().map(String::from).collect();
        RevisionStatus {
            number: revision.number,
            at: revision.time(),
            by: revision.by.as_ref().map(|it| it.name.clone()),
            changed,
        }
    };
    revisions.iter().zip(earlier).map(status).collect()
}

/// Gives the controller's entry the login that has just worked, so that the file works from here.
fn use_login(config: &mut Value, name: &str, login: &Login, user: Option<&UserName>) {
    let entries = config["ssh"]["hosts"].as_array_mut().into_iter().flatten();
    let is_controller = |it: &&mut Value| {
        it["roles"].as_array().is_some_and(|it| it.contains(&json!(Role::Controller)))
    };
    for entry in entries.filter(is_controller) {
        if entry["host"] != json!(login.host) {
            entry["name"] = json!(name);
        }
        json!(login)
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| entry[key] = value.clone());
    }
    if let Some(user) = user {
        config["ssh"]["user"] = json!(user);
    }
}

/// Returns the stored files by their new paths if `takes_files`, and warns of those that stay missing.
async fn gather_files(
    session: &mut Session<'_>,
    controller: &Remote,
    revision: &Revision,
    config: &mut Value,
    takes_files: bool,
) -> OrStop<BTreeMap<String, Vec<u8>>> {
    let mut paths = BTreeSet::new();
    text::for_each_path(config, &mut |path| _ = paths.insert(path.clone()));
    let (mut files, mut moved, mut stored, mut lost) =
        (BTreeMap::new(), BTreeMap::new(), Vec::new(), Vec::new());
    for path in paths {
        let (here, wanted) =
            (LocalPath::new(&path, "".as_ref()).resolve(), revision.sources.get(&path));
        let bytes = match wanted.filter(|_| takes_files) {
            Some(wanted) => fetch_source(controller, wanted).await?,
            None => None,
        };
        match (bytes, wanted) {
            (Some(bytes), _) => {
                // A hook is known by its file's name, so that stays.
                let name = path.rsplit('/').next().unwrap_or_default();
                let mut places =
                    [format!("files/{name}"), format!("files/{}/{name}", files.len())].into_iter();
                let place = places.find(|it| !files.contains_key(it)).unwrap_or_default();
                files.insert(place.clone(), bytes);
                moved.insert(path, place);
            }
            (None, Some(wanted)) if fs_err::read(&here).is_ok_and(|it| digest(it) == *wanted) => {}
            (None, Some(_)) if !takes_files => stored.push(path),
            (None, None) if here.exists() => {}
            (None, _) => lost.push(path),
        }
    }
    text::for_each_path(config, &mut |path| *path = moved.get(path).unwrap_or(path).clone());
    for (paths, remedy) in [
        (stored, "`cluster config --into DIRECTORY` saves these files with the config"),
        (
            lost,
            "the cluster has no copy; ask whoever applied the config for the files, or change the paths",
        ),
    ] {
        let message =
            format!("the config refers to files that this machine lacks: {}", join(&paths, ", "));
        session.found(
            (!paths.is_empty())
                .then(|| Finding::warning(Code::SourceUnreadable, message).remedy(remedy)),
        );
    }
    Ok(files)
}

fn missing_password(source: &PasswordSource) -> Option<Finding> {
    let PasswordSource::Env(name) = source else { return None };
    let message = format!(
        "the config takes a password from the variable {}, which is not set",
        name.as_str()
    );
    std::env::var_os(name.as_str()).is_none().then(|| {
        Finding::warning(Code::SourceUnreadable, message)
            .remedy("set the variable yourself; `cluster config` never prints a password")
    })
}

/// Overwrites nothing, and writes the config last.
fn write_all(directory: &Path, config: &str, files: &BTreeMap<String, Vec<u8>>) -> Result<()> {
    let all = files
        .iter()
        .map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
        .chain([("cluster.yaml", config.as_bytes())]);
    let all: Vec<_> = all.map(|(name, bytes)| (directory.join(name), bytes)).collect();
    if let Some((path, _)) = all.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        let finding = Finding::error(Code::Usage, format!("{} exists already", path.display()));
        return Err(finding.remedy("name another directory"));
    }
    let write = |(path, bytes): &(PathBuf, &[u8])| {
        fs_err::create_dir_all(path.parent().unwrap_or(directory))?;
        fs_err::OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?
            .write_all(bytes)
    };
    all.iter()
        .try_for_each(write)
        .map_err(|error| Finding::error(Code::StepFailed, error.to_string()))
}
