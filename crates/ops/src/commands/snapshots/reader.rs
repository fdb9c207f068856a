//! Asks a node's service what the snapshots have of a person's. answer.pl decides what they may know.

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::model::{
    finding::bad_answer,
    moment::{Instant, Moment},
};
use serde::Serialize;

use super::{Snapshot, connect_to_server, turned_off};
use crate::{
    prelude::*,
    session::{OrStop, Session, homes::PATIENCE, installed::Installed},
};

const MAX_PATH_BYTES: usize = 4095;

#[derive(Clone, Debug, Default)]
pub struct Question {
    /// On the cluster. A relative one begins where the person's shell there does.
    pub path: Option<String>,
    /// Later snapshots do not count.
    pub at: Option<Moment>,
    /// Ask as root, who may have everyone's files.
    pub sudo: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Directory,
    Link,
    Other,
}

/// A file or a directory in one snapshot.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    pub path: String,
    pub kind: Kind,
    pub size: u64,
    /// In RFC 3339, like the next.
    pub modified: String,
    pub snapshot_time: String,
    pub snapshot: String,
    #[serde(skip)]
    pub(super) mode: u32,
    #[serde(skip)]
    pub(super) owner: String,
}

/// A path with no link in it, and whether a directory is there now.
pub(super) struct Place {
    pub(super) path: String,
    pub(super) is_directory: bool,
}

pub(super) struct Reader {
    host: Remote,
    privilege: Privilege,
    /// Those up to the question's time, the newest first.
    pub(super) snapshots: Vec<Snapshot>,
    /// Of those after that time, the first.
    pub(super) next_snapshot: Option<Snapshot>,
}

pub(super) fn decoded(text: &str) -> Result<String> {
    let bytes = BASE64.decode(text).map_err(|_| bad_answer("path", text))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Reader {
    pub(super) async fn connect(session: &mut Session<'_>, question: &Question) -> OrStop<Self> {
        // On another node, root may not write in the homes.
        let (host, privilege) = if question.sudo {
            let installed = Installed::open(session).await?;
            (connect_to_server(session, &installed).await?, Privilege::Root)
        } else {
            (session.connect_to_slurm().await?, Privilege::LoginUser)
        };
        // On the cluster itself, a shell runs as this program does.
        if question.sudo
            && host.query("asking who you are", calls::job_records::show_uid()).await?.text("uid")
                != "0"
        {
            let finding =
                Finding::error(Code::NoSudo, "`--sudo` is for admins, on their own computers");
            return Err(finding
                .remedy("on the cluster, an admin runs `sudo cluster snapshots ...`")
                .into());
        }
        Ok(Self { host, privilege, snapshots: Vec::new(), next_snapshot: None })
    }

    pub(super) fn is_root(&self) -> bool {
        self.privilege == Privilege::Root
    }

    pub(super) async fn run(&self, doing: &str, script: Script) -> Result<Answer> {
        let script = script.strictly();
        let answer = self.host.run(PATIENCE, self.privilege, doing, script, |_| ()).await?;
        match answer.stderr().trim() {
            _ if answer.section("no-snapshots").is_some() => Err(turned_off()),
            _ if answer.succeeded => Ok(answer),
            words if words.starts_with("it belongs to someone else") => {
                Err(Finding::error(Code::NotInSnapshots, "the file belongs to someone else")
                    .remedy("its owner can get it, and so can an admin, with `--sudo`"))
            }
            words if !words.contains('\n') && !words.is_empty() => {
                Err(Finding::error(Code::StepFailed, words))
            }
            words => Err(Finding::error(Code::StepFailed, format!("{doing} failed")).log(words)),
        }
    }

    async fn ask(&self, words: [&str; 3]) -> Result<Answer> {
        let script = Script::of(calls::snapshot_requests::require_snapshots())
            .call(calls::snapshot_requests::show_snapshot_answer(words));
        self.run("reading the snapshots", script).await
    }

    pub(super) async fn load(&mut self, at: Option<&Moment>) -> Result<()> {
        self.snapshots =
            Snapshot::parse_all(self.ask(["snapshots", "", ""]).await?.text("answer"))?;
        if let Some(at) = at {
            let last = self.last_second_of(at).await?;
            let is_later = |it: &mut Snapshot| it.moment().is_none_or(|it| it.as_second() > last);
            self.next_snapshot = self.snapshots.extract_if(.., is_later).last();
        }
        Ok(())
    }

    /// A day or a minute that is named counts whole.
    async fn last_second_of(&self, at: &Moment) -> Result<i64> {
        let doing = "reading the clock";
        let answer = self.run(doing, Script::of(calls::usage::show_today())).await?;
        let today =
            answer.text("today").parse().map_err(|_| bad_answer("date", answer.text("today")))?;
        let bounds = at.bounds(today).map_err(|why| Finding::error(Code::Usage, why))?;
        let answer = self.run(doing, Script::of(calls::usage::show_seconds(bounds.end))).await?;
        let end: i64 = answer
            .text("seconds")
            .parse()
            .map_err(|_| bad_answer("time", answer.text("seconds")))?;
        Ok(match bounds.end {
            _ if bounds.start != bounds.end => end - 1,
            Instant::Local(time) if time.second() == 0 => end + 59,
            _ => end,
        })
    }

    pub(super) async fn place_of(&self, path: &str) -> Result<Place> {
        if path.is_empty() || path.len() > MAX_PATH_BYTES {
            return Err(Finding::error(
                Code::Usage,
                format!("a path has 1 to {MAX_PATH_BYTES} bytes"),
            ));
        }
        let script = Script::in_users_environment()
            .call(calls::snapshot_requests::show_real_path("path", path));
        let answer = self.run("finding the path", script).await?;
        let (path, rest) = answer.text("path").split_once(' ').unwrap_or((answer.text("path"), ""));
        Ok(Place {
            path: decoded(path)?.trim_end_matches('\0').into(),
            is_directory: !rest.is_empty(),
        })
    }

    /// The entry at `path` in `snapshot`, and then those in it.
    pub(super) async fn entries(&self, snapshot: &str, path: &str) -> Result<Vec<Entry>> {
        self.parse(&self.ask(["entries", snapshot, path]).await?)
    }

    /// The entry at `path` in each snapshot that has it, the newest first.
    pub(super) async fn versions(&self, path: &str) -> Result<Vec<Entry>> {
        let mut versions = self.parse(&self.ask(["versions", "", path]).await?)?;
        versions.sort_by_key(|entry| self.snapshots.iter().position(|it| it.id == entry.snapshot));
        Ok(versions)
    }

    /// As [`Self::entries`], from the newest snapshot that has `path`.
    pub(super) async fn newest_entries(&self, path: &str) -> Result<Vec<Entry>> {
        let Some(newest) = self.snapshots.first().filter(|_| path != "/") else {
            return Ok(Vec::new());
        };
        let entries = self.entries(&newest.id, path).await?;
        if !entries.is_empty() || self.snapshots.len() == 1 {
            return Ok(entries);
        }
        match self.versions(path).await?.first() {
            Some(version) => self.entries(&version.snapshot, path).await,
            None => Ok(Vec::new()),
        }
    }

    /// Leaves out those of later snapshots.
    fn parse(&self, answer: &Answer) -> Result<Vec<Entry>> {
        let entry = |line: &str| {
            let [snapshot, kind, size, mode, uid, gid, modified, path] =
                Vec::from_iter(line.splitn(8, ' ')).try_into().ok()?;
            let kind = match kind {
                "file" => Kind::File,
                "dir" => Kind::Directory,
                "symlink" => Kind::Link,
                _ => Kind::Other,
            };
            let time = self.snapshots.iter().find(|it| it.id == snapshot).map(|it| it.time.clone());
            Some(Entry {
                path: serde_json::from_str(path).ok()?,
                kind,
                size: size.parse().ok()?,
                modified: modified.into(),
                snapshot_time: time.unwrap_or_default(),
                snapshot: snapshot.into(),
                mode: mode.parse::<u32>().ok()? & 0o777,
                owner: format!("{uid}:{gid}"),
            })
        };
        let entries = answer
            .text("answer")
            .lines()
            .map(|it| entry(it).ok_or_else(|| bad_answer("entry of a snapshot", it)));
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        entries.retain(|it| !it.snapshot_time.is_empty());
        Ok(entries)
    }
}
