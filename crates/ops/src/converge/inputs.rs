//! What a run needs from outside the cluster.

use std::{path::PathBuf, sync::Arc};

use cluster_core::spec::{LocalPath, Source, inputs::materials::Materials};
use cluster_host::engine::Secrets;

use super::{costs::Costs, image::ImageChoice, program::Program};
use crate::{
    prelude::*,
    session::{OrStop, Session, installed::Installed},
    store::{
        record::Record,
        revisions::{Revisions, fetch_source, source_name},
    },
};

/// The files, passwords, program and prices that a run sends to hosts.
pub(crate) struct Inputs {
    pub(crate) materials: Arc<Materials>,
    pub(super) secrets: Secrets,
    /// For the controller and the login nodes.
    pub(super) program: Option<Program>,
    /// `None` unless a cloud has said what it charges.
    pub(super) costs: Option<Costs>,
    pub(super) images: ImageChoice,
    /// The operator's private keys that can decrypt.
    pub(super) own_keys: Vec<PathBuf>,
    /// For a run of `restore`: the keys that it was given.
    pub(super) restoring_with: Option<Vec<PathBuf>>,
}

impl Inputs {
    pub(crate) fn new(materials: Materials, secrets: Secrets) -> Self {
        Self {
            materials: Arc::new(materials),
            secrets,
            program: None,
            costs: None,
            images: ImageChoice::default(),
            own_keys: Vec::new(),
            restoring_with: None,
        }
    }

    /// The elastic groups that are to get a new image.
    pub(crate) fn wanted_images(&self, spec: &Spec, inventory: &Inventory) -> Vec<GroupName> {
        self.images.wanted(spec, &self.materials, inventory)
    }

    /// What the budget of `spec` takes away, if it is not that of `record`.
    pub(super) fn losses(&self, record: &Record, spec: &Spec) -> Vec<Loss> {
        match (record.recorded().spec.budget, spec.budget) {
            // It goes with the cloud.
            _ if !spec.is_hybrid() && record.recorded().spec.is_hybrid() => Vec::new(),
            (Some(old), None) => vec![Loss::serious(
                LossKind::Limit,
                format!("lifts the budget of {} a month", old.monthly),
            )],
            (Some(old), Some(new))
                if new.monthly >= old.monthly && new.at_limit == old.at_limit =>
            {
                Vec::new()
            }
            _ => self.costs.iter().flat_map(|it| it.losses.clone()).collect(),
        }
    }

    /// Reads and downloads the files and passwords that `spec` refers to.
    pub(super) async fn gather(session: &mut Session<'_>, spec: &Spec) -> OrStop<Self> {
        let (fetcher, stored) = (session.context.fetcher, stored_files(session, spec).await);
        let stored = stored?;
        let ((materials, findings), (secrets, more)) = tokio::join!(
            Materials::gather(spec, fetcher, &stored),
            cluster_playbook::features::passwords::read(spec, fetcher)
        );
        session.report_or_stop([findings, more].concat())?;
        Ok(Self::new(materials, secrets))
    }
}

/// The controller's copies of the files that the recorded config names, and that this machine lacks.
async fn stored_files(session: &Session<'_>, spec: &Spec) -> Result<Materials> {
    let mut stored = Materials::default();
    let is_missing = |path: &LocalPath| {
        spec.source == Source::HostsFlag && std::fs::File::open(path.resolve()).is_err()
    };
    let missing: Vec<_> = Materials::paths(spec).filter(is_missing).collect();
    if missing.is_empty() {
        return Ok(stored);
    }
    let Installed { controller, record, .. } =
        Installed::among(session, spec, &spec.ssh.hosts).await?;
    let sources = Revisions::fetch(&controller, &record)
        .await?
        .revisions
        .pop()
        .map(|it| it.sources)
        .unwrap_or_default();
    for path in missing {
        let Some(digest) = sources.get(&source_name(&path)) else { continue };
        if let Some(bytes) = fetch_source(&controller, digest).await? {
            stored.insert(path, bytes);
        }
    }
    Ok(stored)
}
