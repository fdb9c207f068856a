//! The config inside the record.

use cluster_core::{
    model::finding::bad_answer,
    spec::{self, Login},
};
use cluster_host::stored;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::urls::{self, WithheldUrls};
use crate::prelude::*;

/// A config in its stored form, together with what that means.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RecordedConfig {
    /// With a placeholder for each URL, unless it is of format 1.
    json: Value,
    /// Empty unless root read the record.
    urls: WithheldUrls,
    spec: Spec,
}

impl RecordedConfig {
    /// Reads the config back at once, so that none is saved which the next run would refuse.
    pub(super) fn new(spec: &Spec) -> Result<Self> {
        let mut urls = WithheldUrls::default();
        Self::open(urls.withhold(json!(spec)), urls)
    }

    pub(super) fn open(json: Value, urls: WithheldUrls) -> Result<Self> {
        let spec = spec::from_record(&urls.restore(json.clone())).map_err(refusal)?;
        Ok(Self { json, urls, spec })
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.spec
    }

    pub(super) fn equals(&self, spec: &Spec) -> bool {
        json!(spec) == self.urls.restore(self.json.clone())
    }

    pub(super) fn replace(&mut self, spec: &Spec) -> Result<()> {
        let mut urls = self.urls.clone();
        if self.equals(spec) {
            self.json = self.urls.withhold(json!(spec));
        } else {
            // Those of the outgoing config are needed until the record is saved.
            urls.keep_only(&self.json);
            *self = Self::open(urls.withhold(json!(spec)), urls)?;
        }
        Ok(())
    }

    /// Whether the next run could read it as it is now.
    pub(super) fn check(&self) -> Result<()> {
        spec::from_record(&self.json).map(drop).map_err(refusal)
    }

    /// Drops the hosts of the nodes `names`, and the copies of backups and snapshots to them. Changes nothing else,
    /// so that a record of format 1 stays one.
    pub(super) fn forget(
        &mut self,
        names: &[NodeName],
        stays: impl Fn(&Login) -> bool,
    ) -> Result<()> {
        let mut spec = spec::from_record(&self.json).map_err(refusal)?;
        for spec in [&mut spec, &mut self.spec] {
            spec.ssh.hosts.retain(|host| stays(&host.login));
            if let Some(backups) = &mut spec.backups {
                backups.to.take_if(|node| names.contains(node));
            }
            if let Some(snapshots) = &mut spec.snapshots {
                snapshots.to.take_if(|node| names.contains(node));
            }
        }
        self.json = json!(spec);
        Ok(())
    }

    pub(super) fn lacks_urls(&self) -> bool {
        !urls::placeholders(&self.urls.restore(self.json.clone())).is_empty()
    }

    pub(super) fn save_urls(&self, script: Script) -> Script {
        match self.urls.is_empty() {
            true => script,
            false => script.content(stored::text(&self.urls)).call(calls::batch::save_urls()),
        }
    }
}

impl Serialize for RecordedConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

fn refusal(findings: Vec<Finding>) -> Finding {
    let reasons = join(findings.iter().map(|it| &it.message), "\n");
    match findings.iter().any(|it| matches!(it.code, Code::UnknownKey | Code::NotSupportedYet)) {
        true => {
            stored::newer("the cluster's config has keys that this program does not know".into())
                .log(&reasons)
        }
        false => bad_answer("recorded config", &reasons),
    }
}
