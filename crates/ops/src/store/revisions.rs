//! The configs that a cluster has had, with the files that they refer to. Only root can read them, since
//! a URL or a hook can hold a token.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::{
    model::{finding::bad_answer, money::seconds_since_1970, secret::digest},
    spec::{self, LocalPath, Location, inputs::materials::Materials},
};
use cluster_host::stored::{self, Stored};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::record::Record;
use crate::prelude::*;

const KEPT: usize = 100;

/// The content of `revisions.json`, the newest last.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Revisions {
    pub(crate) revisions: Vec<Revision>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub(crate) number: u64,
    /// Seconds since 1970, by its author's clock. This and `by` are unknown for one that was only in the record.
    pub(crate) at: Option<u64>,
    pub(crate) by: Option<Author>,
    /// With people's keys in place of their files.
    pub(crate) config: Value,
    /// The digest of each file that it refers to, by its path on its author's machine.
    pub(crate) sources: Sources,
}

/// Who has applied a config, and from where.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Author {
    /// As in `ada on laptop`.
    pub(crate) name: String,
    pub(crate) home: Option<String>,
    pub(crate) file: Option<String>,
}

impl Author {
    pub(crate) fn is_other_admin(&self, other: &Self) -> bool {
        self.name != other.name || are_known_to_differ(&self.home, &other.home)
    }

    pub(crate) fn has_other_file(&self, other: &Self) -> bool {
        are_known_to_differ(&self.file, &other.file)
    }
}

fn are_known_to_differ(one: &Option<String>, other: &Option<String>) -> bool {
    one.is_some() && other.is_some() && one != other
}

pub(crate) type Sources = BTreeMap<String, String>;

impl Stored for Revisions {
    const NAME: &'static str = "revisions";
    const FORMAT: u32 = 1;
}

impl Revision {
    /// Whether `author` has applied it, from the file that they have now.
    pub(crate) fn came_from(&self, author: &Author) -> bool {
        let is_same = |by: &Author| !by.is_other_admin(author) && !by.has_other_file(author);
        self.by.as_ref().is_some_and(is_same)
    }

    /// `None` if this release can't read it.
    pub(crate) fn spec(&self) -> Option<Spec> {
        spec::from_record(&self.config).ok()
    }

    pub(crate) fn time(&self) -> Option<String> {
        Some(humantime::format_rfc3339_seconds(moment(self.at?)).to_string())
    }
}

/// A stored time, kept within the years that can be printed.
pub(super) fn moment(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds.min(u32::MAX.into()))
}

pub(crate) fn source_name(path: &LocalPath) -> String {
    json!(path).as_str().unwrap_or_default().to_owned()
}

pub(crate) fn sources(spec: &Spec, materials: &Materials) -> Sources {
    Materials::paths(spec)
        .map(|path| (source_name(&path), digest(materials.get(&Location::Path(path)))))
        .collect()
}

impl Revisions {
    /// Those up to the one that `record` has, which is always the last.
    pub(crate) async fn fetch(controller: &Remote, record: &Record) -> Result<Self> {
        let script = Script::of(calls::common::show_state(Self::NAME));
        let answer = controller.query("reading the earlier configs", script).await?;
        let mut all: Self = match stored::read(&answer) {
            // They are a convenience, and the next `up` begins them anew.
            Err(damage) if damage.code == Code::BadAnswer => None,
            other => other?,
        }
        .unwrap_or_default();
        // A later one was rolled back.
        all.revisions.retain(|it| it.number <= record.revision);
        let last = all.revisions.last();
        if last.is_none_or(|last| last.number != record.revision) {
            let (at, by) = record.signature().unzip();
            let by = by.map(|name| Author { name, ..Author::default() });
            let sources = last.map(|it| it.sources.clone()).unwrap_or_default();
            let config = json!(record.spec());
            all.revisions.push(Revision { number: record.revision, at, by, config, sources });
        }
        Ok(all)
    }

    /// Adds `spec` as the revision `number`, and stores the files that no earlier one has.
    pub(crate) async fn add(
        mut self,
        controller: &Remote,
        number: u64,
        by: Author,
        spec: &Spec,
        materials: &Materials,
    ) -> Result<()> {
        let same = self.revisions.pop_if(|last| last.number == number);
        let is_stored = |wanted: &String| {
            self.revisions.iter().any(|it| it.sources.values().any(|it| it == wanted))
        };
        let mut script = Script::strict();
        for path in Materials::paths(spec) {
            let bytes = materials.get(&Location::Path(path));
            if !is_stored(&digest(&bytes)) {
                script = script.content(&bytes).call(calls::batch::save_source(digest(&bytes)));
            }
        }
        self.revisions.push(Revision {
            number,
            at: same.as_ref().and_then(|it| it.at).or(Some(seconds_since_1970())),
            by: same.and_then(|it| it.by).or(Some(by)),
            config: json!(spec.with_inline_keys(materials)),
            sources: sources(spec, materials),
        });
        self.revisions.drain(..self.revisions.len().saturating_sub(KEPT));
        let used: BTreeSet<_> = self.revisions.iter().flat_map(|it| it.sources.values()).collect();
        let script = script.content(stored::text(&self)).call(calls::batch::save_revisions(used));
        controller.query("keeping the config", script).await.map(drop)
    }
}

/// The stored file with this digest. `None` if it is not there whole.
pub(crate) async fn fetch_source(controller: &Remote, wanted: &str) -> Result<Option<Vec<u8>>> {
    let answer = controller
        .query("reading a stored file", Script::of(calls::common::show_source(wanted)))
        .await?;
    let bytes = BASE64
        .decode(answer.text("source"))
        .map_err(|it| bad_answer("stored file", &it.to_string()))?;
    Ok((digest(&bytes) == wanted).then_some(bytes))
}
