//! The record: what the cluster knows of itself, kept on the controller.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::urls::{self, WithheldUrls};
use crate::{
    cluster::{Cluster, CpusPerGpu, Node, Start},
    host::{
        remote::{Answer, Remote},
        script::{self, Script},
    },
    model::{
        finding::{Code, Finding, Result, bad_answer},
        names::{ClusterId, ClusterName, NodeName},
    },
    run::ConfigFile,
    sites::transport::Privilege,
    spec::{self, Login, ServiceIds, Spec},
};

/// Of the ledger and manifests.
pub(crate) const FORMAT: u32 = 1;
/// Of the record, its withheld URLs and backups. Format 2 only adds keys, so format 1 reads as it.
pub(crate) const RECORD_FORMAT: u32 = 2;
const REVISIONS_KEPT: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// An older one stays until [`Self::adopt`], by when the controller's steward has been replaced.
    pub(crate) format: u32,
    pub(crate) id: ClusterId,
    pub(crate) name: ClusterName,
    /// Counts the configs that the cluster has been given.
    revision: u64,
    /// With placeholders for its URLs.
    config: serde_json::Value,
    /// Empty unless root read the record.
    #[serde(skip)]
    urls: WithheldUrls,
    pub(crate) ids: ServiceIds,
    /// The nodes that the controller has been told of.
    pub(crate) nodes: Vec<Node>,
    /// Every host that may hold something of ours, whether or not it became a node.
    pub(crate) hosts: Vec<Login>,
    /// Changed, and not yet shown to work.
    pub(crate) unverified: BTreeSet<NodeName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) accounting: Option<Start>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) cpus_per_gpu: CpusPerGpu,
    /// The last few that came from a file, the newest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    revisions: Vec<Revision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Revision {
    number: u64,
    /// Seconds since 1970, by its author's clock.
    at: u64,
    by: String,
    /// Of the file's text.
    digest: String,
}

impl Record {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let mut urls = WithheldUrls::default();
        Self {
            format: RECORD_FORMAT,
            id: cluster.id.clone(),
            name: cluster.spec.name.clone(),
            revision: 1,
            config: urls.withhold(serde_json::json!(cluster.spec)),
            urls,
            ids: cluster.ids,
            nodes: Vec::new(),
            hosts: Vec::new(),
            unverified: BTreeSet::new(),
            accounting: None,
            cpus_per_gpu: CpusPerGpu::new(),
            revisions: Vec::new(),
        }
    }

    /// Notes that the controller now runs `cluster`.
    pub(crate) fn adopt(&mut self, cluster: &Cluster) {
        let config = serde_json::json!(cluster.spec);
        if config != self.whole_config() {
            self.revision += 1;
            // Those of the outgoing config are needed until the record is saved.
            self.urls.keep_only(&self.config);
        }
        self.format = RECORD_FORMAT;
        self.config = self.urls.withhold(config);
        self.cpus_per_gpu.clone_from(&cluster.cpus_per_gpu);
        self.accounting.clone_from(&cluster.history.start);
        self.nodes.clone_from(&cluster.nodes);
        self.unverified.retain(|name| cluster.nodes.iter().any(|node| node.name == *name));
    }

    /// Notes where the present revision came from.
    pub(crate) fn sign(&mut self, file: &ConfigFile, by: &str) {
        if self.revisions.last().is_none_or(|last| last.number != self.revision) {
            let at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            let (number, by, digest) = (self.revision, by.to_owned(), file.digest.clone());
            self.revisions.push(Revision { number, at, by, digest });
            self.revisions.drain(..self.revisions.len().saturating_sub(REVISIONS_KEPT));
        }
    }

    /// The warning, if `file` would undo what someone has applied since it was saved.
    pub(crate) fn outdates(&self, file: &ConfigFile, spec: &Spec) -> Option<Finding> {
        let (Revision { number, at, by, digest }, earlier) = self.revisions.split_last()?;
        if *digest == file.digest || serde_json::json!(spec) == self.whole_config() {
            return None;
        }
        // Past the year 9999 it could not be printed.
        let at = SystemTime::UNIX_EPOCH + Duration::from_secs((*at).min(u32::MAX.into()));
        let age = match earlier.iter().rfind(|old| old.digest == file.digest) {
            Some(old) => format!("is that of revision {}", old.number),
            None if file.modified < at => "was saved earlier".into(),
            None => return None,
        };
        let at = humantime::format_rfc3339_seconds(at);
        let message = format!(
            "the cluster is at revision {number}, applied by {by} at {at}, and this file {age}"
        );
        let remedy = "unless you mean to go back, get the newer file; `cluster plan` shows what this one undoes";
        Some(Finding::warning(Code::OutdatedFile, message).remedy(remedy))
    }

    /// Leaves no trace of the nodes.
    pub(crate) fn forget(&mut self, names: &[NodeName]) -> Result<()> {
        let gone: Vec<_> = self.nodes.extract_if(.., |node| names.contains(&node.name)).collect();
        self.hosts.retain(|login| gone.iter().all(|node| !node.login.is_same_place(login)));
        self.unverified.retain(|name| !names.contains(name));
        self.config = serde_json::json!(self.spec_from(&self.config)?);
        self.revision += 1;
        Ok(())
    }

    pub(crate) fn knows(&self, login: &Login) -> bool {
        self.hosts.iter().any(|known| known.is_same_place(login))
    }

    pub(crate) fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == *name)
    }

    pub(crate) fn nodes_by_name(&self) -> HashMap<&NodeName, &Node> {
        self.nodes.iter().map(|node| (&node.name, node)).collect()
    }

    /// The recorded config, less hosts that were never reached, such as a mistyped one.
    pub(crate) fn spec(&self) -> Result<Spec> {
        self.spec_from(&self.whole_config())
    }

    fn whole_config(&self) -> serde_json::Value {
        self.urls.restore(self.config.clone())
    }

    fn spec_from(&self, config: &serde_json::Value) -> Result<Spec> {
        let mut spec = spec::from_record(config)?;
        spec.ssh.hosts.retain(|host| self.knows(&host.login));
        Ok(spec)
    }

    /// The refusal, if the cluster was made by another backend than that of `spec`.
    pub(crate) fn other_backend(&self, spec: &Spec) -> Option<Finding> {
        let backend = self.spec().ok()?.backend();
        (backend != spec.backend()).then(|| {
            let message =
                format!("the cluster `{}` was made with the backend `{backend}`", self.name);
            Finding::error(Code::RefusedChange, message).remedy("use the config that made it")
        })
    }

    /// Needs no sudo.
    pub(crate) async fn fetch(controller: &Remote) -> Result<Option<Self>> {
        let script = Script::new("").call("show_state", ["record"]);
        let answer =
            controller.query_as(Privilege::LoginUser, "reading the record", script).await?;
        read_stored(&answer, "record").map_err(|finding| finding.on(&controller.label))
    }

    /// Reads the record and its URLs from what `show_record` printed.
    pub(crate) fn read(answer: &Answer) -> Result<Option<Self>> {
        let record: Option<Self> = read_stored(answer, "record")?;
        let urls = read_stored(answer, "urls")?.unwrap_or_default();
        Ok(record.map(|record| record.with_urls(urls)))
    }

    pub(crate) fn with_urls(self, urls: WithheldUrls) -> Self {
        Self { urls, ..self }
    }

    /// As [`Self::fetch`], for a run that will download what the config refers to. Needs sudo if
    /// there is any such thing.
    pub(crate) async fn fetch_with_urls(controller: &Remote) -> Result<Option<Self>> {
        let lacks_urls = |record: &Self| !urls::placeholders(&record.whole_config()).is_empty();
        let mut record = Self::fetch(controller).await?;
        if record.as_ref().is_some_and(lacks_urls) {
            let script = Script::new("").run("show_record");
            record = Self::read(&controller.query("reading the record", script).await?)?;
        }
        if record.as_ref().is_some_and(lacks_urls) {
            let message = "the config's URLs are missing from /var/lib/cluster/urls.json";
            let finding = Finding::error(Code::SourceUnreadable, message);
            return Err(finding
                .remedy("run `cluster up` with the config file")
                .on(&controller.label));
        }
        Ok(record)
    }

    pub(crate) async fn save(&self, controller: &Remote) -> Result<()> {
        let mut script = Script::strict(script::APPLY);
        if !self.urls.is_empty() {
            let urls = format!("{:#}\n", serde_json::json!(self.urls));
            script = script.content(urls).run("save_urls");
        }
        let script = store(script, "record", self);
        controller.query("saving the record", script).await.map(drop)
    }
}

/// Adds to `script` the saving of the record or of a manifest.
pub(crate) fn store(script: Script, name: &str, value: &impl Serialize) -> Script {
    script.content(format!("{:#}\n", serde_json::json!(value))).call("save_state", [name])
}

/// Reads the section that `show_state` printed.
pub(crate) fn read_stored<T: DeserializeOwned>(answer: &Answer, name: &str) -> Result<Option<T>> {
    answer.section(name).map(|text| parse_stored(text, name)).transpose()
}

pub(crate) fn parse_stored<T: DeserializeOwned>(text: &str, name: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }

    let damaged = |error: serde_json::Error| {
        bad_answer(&format!("/var/lib/cluster/{name}.json"), &error.to_string())
    };
    let Header { format } = serde_json::from_str(text).map_err(damaged)?;
    let newest = if ["manifest", "people"].contains(&name) { FORMAT } else { RECORD_FORMAT };
    if format > newest {
        let message =
            format!("the {name} has format {format}, and this program knows up to {newest}");
        return Err(Finding::error(Code::NewerFormat, message).remedy("use a newer `cluster`"));
    }
    serde_json::from_str(text).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{cluster::people::Ledger, engine::Manifest};

    #[test]
    fn a_newer_format_is_refused_whatever_it_holds() {
        let answer = Answer::of(&[("record", r#"{"format": 3, "nodes": "other"}"#)]);
        assert_eq!(read_stored::<Record>(&answer, "record").unwrap_err().code, Code::NewerFormat);
    }

    /// The samples were written by the release that brought the format in, and never change.
    #[test]
    fn format_1_opens_whole() {
        assert_opens_whole(
            include_str!("../../formats/1/record.json"),
            include_str!("../../formats/1/manifest.json"),
        );
        assert_opens_whole(
            include_str!("../../formats/1/aws-record.json"),
            include_str!("../../formats/1/aws-manifest.json"),
        );
        assert_opens_whole(
            include_str!("../../formats/1/site-record.json"),
            include_str!("../../formats/1/site-manifest.json"),
        );
        assert_opens_whole(
            include_str!("../../formats/1/elastic-record.json"),
            include_str!("../../formats/1/elastic-manifest.json"),
        );
        let text = include_str!("../../formats/1/people.json");
        let ledger: Option<Ledger> =
            read_stored(&Answer::of(&[("people", text)]), "people").unwrap();
        assert_eq!(format!("{:#}\n", serde_json::json!(ledger)), text);
    }

    #[test]
    fn format_2_opens_whole() {
        assert_opens_whole(
            include_str!("../formats/2/record.json"),
            include_str!("../formats/1/manifest.json"),
        );
    }

    fn assert_opens_whole(record_text: &str, manifest_text: &str) {
        let answer = Answer::of(&[("record", record_text), ("manifest", manifest_text)]);
        let record: Record = read_stored(&answer, "record").unwrap().unwrap();
        let manifest: Manifest = read_stored(&answer, "manifest").unwrap().unwrap();
        let json = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(serde_json::json!(record), json(record_text));
        assert_eq!(serde_json::json!(manifest), json(manifest_text));
        assert_eq!(serde_json::json!(record.spec().unwrap()), record.config);
    }
}
