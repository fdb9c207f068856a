//! The record: what the cluster knows of itself, kept on the controller.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::SystemTime,
};

use cluster_core::{
    model::{
        money::seconds_since_1970,
        names::{ClusterId, ClusterName, PartitionName},
        secret::digest,
    },
    spec::{Login, ServiceIds, inputs::materials::Materials},
};
use cluster_host::stored::{self, Stored};
use cluster_playbook::cluster::{CpusPerGpu, Recorded, Safekeeping, Start};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{config::RecordedConfig, urls::WithheldUrls};
use crate::prelude::*;

const SIGNATURES_KEPT: usize = 20;

/// The content of `record.json`. `C` is plain JSON until [`Record::open`] has read the config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record<C = RecordedConfig> {
    /// An older one stays until [`Record::update`], by when the controller's steward has been replaced.
    format: u32,
    pub(crate) id: ClusterId,
    pub(crate) name: ClusterName,
    /// Counts the configs that the cluster has been given.
    pub(crate) revision: u64,
    /// Of the digests of the files that the config refers to. `None` until `revisions.json` has that config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sources_digest: Option<String>,
    config: C,
    pub(crate) ids: ServiceIds,
    /// The nodes that the controller has been told of.
    pub(crate) nodes: Vec<Node>,
    /// Every host that may hold something of ours, whether or not it became a node.
    pub(crate) hosts: Vec<Login>,
    /// Changed, and not yet shown to work.
    pub(crate) unverified: BTreeSet<NodeName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) accounting: Option<Start>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_job_id: Option<u32>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) cpus_per_gpu: CpusPerGpu,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    retired_partitions: BTreeSet<PartitionName>,
    #[serde(default, skip_serializing_if = "Safekeeping::is_unused")]
    pub(crate) safekeeping: Safekeeping,
    /// The last few that came from a file, the newest last.
    #[serde(rename = "revisions", default, skip_serializing_if = "Vec::is_empty")]
    signatures: Vec<Signature>,
}

/// Who applied a revision, and from which text. Unlike `revisions.json`, anyone can read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Signature {
    number: u64,
    /// Seconds since 1970, by its author's clock.
    at: u64,
    by: String,
    digest: String,
}

/// The digest and age of a config file. They let a cluster tell one that is older than its own
/// config.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    pub(crate) digest: String,
    pub(crate) modified: SystemTime,
    pub(crate) path: Option<String>,
    pub(crate) is_from_init: bool,
}

impl ConfigFile {
    /// `path` is absolute. By it and by `is_from_init`, a new starter file is told from an edit of the cluster's own.
    pub fn new(text: &str, modified: SystemTime, path: &Path, is_from_init: bool) -> Self {
        Self {
            digest: digest(text),
            modified,
            path: Some(path.display().to_string()),
            is_from_init,
        }
    }
}

/// Each format only adds keys to the one before, so the older ones read as they are.
impl<C: Serialize> Stored for Record<C> {
    const NAME: &'static str = "record";
    const FORMAT: u32 = 3;
}

fn sources_digest(spec: &Spec, materials: &Materials) -> String {
    let sources = super::revisions::sources(spec, materials);
    digest(format!("{:?}", BTreeSet::from_iter(sources.values())))
}

impl Record<Value> {
    /// Reads the config, so that nothing later can fail to.
    fn open(self, urls: WithheldUrls) -> Result<Record> {
        Ok(Record {
            format: self.format,
            id: self.id,
            name: self.name,
            revision: self.revision,
            sources_digest: self.sources_digest,
            config: RecordedConfig::open(self.config, urls)?,
            ids: self.ids,
            nodes: self.nodes,
            hosts: self.hosts,
            unverified: self.unverified,
            accounting: self.accounting,
            first_job_id: self.first_job_id,
            cpus_per_gpu: self.cpus_per_gpu,
            retired_partitions: self.retired_partitions,
            safekeeping: self.safekeeping,
            signatures: self.signatures,
        })
    }
}

impl Record {
    pub(crate) fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            format: Self::FORMAT,
            id: cluster.id.clone(),
            name: cluster.spec.name.clone(),
            revision: 1,
            sources_digest: None,
            config: RecordedConfig::new(&cluster.spec)?,
            ids: cluster.ids,
            nodes: Vec::new(),
            hosts: Vec::new(),
            unverified: BTreeSet::new(),
            accounting: None,
            first_job_id: None,
            cpus_per_gpu: CpusPerGpu::new(),
            retired_partitions: BTreeSet::new(),
            safekeeping: Safekeeping::default(),
            signatures: Vec::new(),
        })
    }

    /// Notes that the controller now runs `cluster`.
    pub(crate) fn update(&mut self, cluster: &Cluster) -> Result<()> {
        self.revision += u64::from(!self.has_config(&cluster.spec, &cluster.materials));
        self.sources_digest = Some(sources_digest(&cluster.spec, &cluster.materials));
        self.config.replace(&cluster.spec)?;
        self.format = Self::FORMAT;
        self.cpus_per_gpu.clone_from(&cluster.cpus_per_gpu);
        self.retired_partitions.clone_from(&cluster.retired_partitions);
        self.safekeeping.clone_from(&cluster.safekeeping);
        self.accounting.clone_from(&cluster.history.start);
        self.nodes.clone_from(&cluster.nodes);
        self.unverified.retain(|name| cluster.nodes.iter().any(|node| node.name == *name));
        Ok(())
    }

    /// Makes `spec` its config, which the cluster was given after this record was saved.
    pub(crate) fn take_config(&mut self, spec: &Spec, revision: u64) -> Result<()> {
        self.config.replace(spec)?;
        (self.format, self.revision, self.sources_digest) = (Self::FORMAT, revision, None);
        let logins = spec.ssh.hosts.iter().map(|host| host.login.clone());
        self.hosts.extend(Vec::from_iter(logins.filter(|login| !self.knows(login))));
        Ok(())
    }

    /// Whether its config is `spec`, and the files that that refers to are unchanged as far as it knows.
    pub(crate) fn has_config(&self, spec: &Spec, materials: &Materials) -> bool {
        self.config.equals(spec)
            && self.sources_digest.as_ref().is_none_or(|it| *it == sources_digest(spec, materials))
    }

    /// Whether its config was applied by a release that let everyone of an outside directory log in.
    pub(crate) fn admits_whole_directory(&self) -> bool {
        self.format < 3
    }

    /// Whether `revisions.json` has its config.
    pub(crate) fn has_stored_revision(&self) -> bool {
        self.sources_digest.is_some()
    }

    /// When and by whom the present revision was applied, if it came from a file.
    pub(crate) fn signature(&self) -> Option<(u64, String)> {
        self.signatures
            .last()
            .filter(|it| it.number == self.revision)
            .map(|it| (it.at, it.by.clone()))
    }

    /// Notes where the present revision came from.
    pub(crate) fn sign(&mut self, file: &ConfigFile, by: &str) {
        if self.signatures.last().is_none_or(|last| last.number != self.revision) {
            let at = seconds_since_1970();
            let (number, by, digest) = (self.revision, by.to_owned(), file.digest.clone());
            self.signatures.push(Signature { number, at, by, digest });
            self.signatures.drain(..self.signatures.len().saturating_sub(SIGNATURES_KEPT));
        }
    }

    /// The warning, if `file` would undo what someone has applied since it was saved.
    pub(crate) fn outdates(&self, file: &ConfigFile, spec: &Spec) -> Option<Finding> {
        let (Signature { number, at, by, digest }, earlier) = self.signatures.split_last()?;
        if *digest == file.digest || self.config.equals(spec) {
            return None;
        }
        let at = super::revisions::moment(*at);
        let age = match earlier.iter().rfind(|old| old.digest == file.digest) {
            Some(old) => format!("is the older revision {}", old.number),
            None if file.modified < at => "was saved before that".into(),
            None => return None,
        };
        let at = humantime::format_rfc3339_seconds(at);
        let message = format!(
            "the cluster's config is at revision {number}, applied by {by} at {at}, but your file {age}"
        );
        let remedy = "get the newer file, unless you want to go back; `cluster plan` shows what your file would undo";
        Some(Finding::warning(Code::OutdatedFile, message).remedy(remedy))
    }

    /// Leaves no trace of the nodes.
    pub(crate) fn forget(&mut self, names: &[NodeName]) -> Result<()> {
        let gone: Vec<_> = self.nodes.extract_if(.., |node| names.contains(&node.name)).collect();
        self.hosts.retain(|login| gone.iter().all(|node| !node.login.is_same_place(login)));
        self.unverified.retain(|name| !names.contains(name));
        let hosts = self.hosts.clone();
        self.config.forget(names, |login| hosts.iter().any(|it| it.is_same_place(login)))?;
        self.revision += 1;
        Ok(())
    }

    /// Fails if the next run could not read its config.
    pub(crate) fn check_config(&self) -> Result<()> {
        self.config.check()
    }

    pub(crate) fn knows(&self, login: &Login) -> bool {
        self.hosts.iter().any(|known| known.is_same_place(login))
    }

    pub(crate) fn node_at(&self, login: &Login) -> Option<&Node> {
        self.nodes.iter().find(|node| node.login.is_same_place(login))
    }

    pub(crate) fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == *name)
    }

    /// The recorded config, less hosts that were never reached, such as a mistyped one.
    pub(crate) fn spec(&self) -> Spec {
        let mut spec = self.config.spec().clone();
        spec.ssh.hosts.retain(|host| self.knows(&host.login));
        spec
    }

    /// The part of it that the checks compare a config with.
    pub(crate) fn recorded(&self) -> Recorded<'_> {
        Recorded {
            id: &self.id,
            spec: self.config.spec(),
            ids: self.ids,
            nodes: &self.nodes,
            accounting: self.accounting.as_ref(),
            first_job_id: self.first_job_id,
            cpus_per_gpu: &self.cpus_per_gpu,
            retired_partitions: &self.retired_partitions,
            safekeeping: &self.safekeeping,
        }
    }

    /// Needs no sudo.
    pub(crate) async fn fetch(controller: &Remote) -> Result<Option<Self>> {
        let script = Script::of(calls::common::show_state("record"));
        let answer =
            controller.query_as(Privilege::LoginUser, "reading the record", script).await?;
        Self::read(&answer).map_err(|finding| finding.on(&controller.label))
    }

    /// Reads the record and its URLs from what `show_record` printed.
    pub(crate) fn read(answer: &Answer) -> Result<Option<Self>> {
        answer.section("record").map(|text| Self::parse(text, answer.section("urls"))).transpose()
    }

    /// Reads the texts of `record.json` and `urls.json`.
    pub(crate) fn parse(record: &str, urls: Option<&str>) -> Result<Self> {
        let record: Record<Value> = stored::parse(record).map_err(|finding| match finding.code {
            Code::BadAnswer => finding.remedy(
                "this file is the cluster's description of itself. Copy the previous version, \
                 /var/lib/cluster/record.previous.json, over it and run `cluster up`. Or use `cluster restore` with a backup",
            ),
            _ => finding,
        })?;
        record.open(urls.map(stored::parse).transpose()?.unwrap_or_default())
    }

    /// As [`Self::fetch`], for a run that will download what the config refers to. Needs sudo if
    /// there is any such thing.
    pub(crate) async fn fetch_with_urls(controller: &Remote) -> Result<Option<Self>> {
        let lacks_urls = |record: &Self| record.config.lacks_urls();
        let mut record = Self::fetch(controller).await?;
        if record.as_ref().is_some_and(lacks_urls) {
            let script = Script::of(calls::common::show_record());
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
        let script = self.add_saving(Script::strict());
        controller.query("saving the record", script).await.map(drop)
    }

    /// Adds to `script` the saving of the record and its URLs.
    pub(crate) fn add_saving(&self, script: Script) -> Script {
        stored::save(self.config.save_urls(script), self)
    }
}
