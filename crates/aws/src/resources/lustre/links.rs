//! The links of a Lustre file system to S3.

use aws_sdk_fsx::types::{
    AutoExportPolicy, AutoImportPolicy, DataRepositoryLifecycle, EventType, FileSystemLifecycle,
    S3DataRepositoryConfiguration,
};
use cluster_core::{model::names::HostPath, spec::S3Link};

use super::{Build, export::Export, failed, fsx_token};
use crate::{existing::Lustre, prelude::*, s3_link::Link, work::Work};

/// A deletion here never reaches S3, and none there reaches a file that a job may have open.
fn events(is_on: bool) -> Option<Vec<EventType>> {
    Some(if is_on { vec![EventType::New, EventType::Changed] } else { Vec::new() })
}

fn import_policy(is_on: bool) -> AutoImportPolicy {
    AutoImportPolicy::builder().set_events(events(is_on)).build()
}

fn export_policy(is_on: bool) -> AutoExportPolicy {
    AutoExportPolicy::builder().set_events(events(is_on)).build()
}

/// Turns automatic import and export on or off. The one that does not change keeps its events.
pub(super) async fn switch(
    api: &Api,
    work: &Work<'_>,
    found: &Lustre,
    link: &Link,
    (imports, exports): (bool, bool),
) -> Result<()> {
    let mut policies =
        link.0.s3.clone().unwrap_or_else(|| S3DataRepositoryConfiguration::builder().build());
    if imports != link.auto_imports() {
        policies.auto_import_policy = Some(import_policy(imports));
    }
    if exports != link.auto_exports() {
        policies.auto_export_policy = Some(export_policy(exports));
    }
    let request = api
        .fsx
        .update_data_repository_association()
        .client_request_token(fsx_token(&[link.id(), &work.salt()?, &format!("{policies:?}")]))
        .s3(policies);
    let change = Change::new(found.share(), Action::Update, format!("link to {}", link.url()));
    let update = |_| order!(UpdateDataRepositoryAssociation, request.association_id(link.id()));
    work.change(change, link.is_at_rest().then(|| (link.id(), imports, exports)), update).await
}

impl Build<'_> {
    pub(super) fn is_linked(&self, found: &Lustre, wanted: &[S3Link]) -> bool {
        let is_ready = |link| {
            found.link_for(link).is_some_and(|it| {
                it.is(DataRepositoryLifecycle::Available) && !self.must_switch(it, link)
            })
        };
        wanted.iter().all(is_ready) && self.old_links(found, wanted).is_empty()
    }

    fn must_switch(&self, made: &Link, wanted: &S3Link) -> bool {
        made.belongs_to(&self.spec.name)
            && (made.auto_imports(), made.auto_exports()) != (wanted.auto_import, wanted.export)
    }

    fn old_links<'l>(&self, found: &'l Lustre, wanted: &[S3Link]) -> Vec<&'l Link> {
        let ours = found.links.iter().filter(|it| it.belongs_to(&self.spec.name));
        ours.filter(|it| !wanted.iter().any(|link| it.is_for(link))).collect()
    }

    fn export<'e>(&'e self, found: &'e Lustre) -> Export<'e> {
        Export { api: self.api, work: self.work, cluster: &self.spec.name, found }
    }

    pub(super) async fn links(
        &self,
        path: &HostPath,
        wanted: &[S3Link],
        found: Option<&Lustre>,
    ) -> Result<()> {
        let mut ready = None;
        if let Some(found) = found {
            let old = self.old_links(found, wanted);
            self.remove_links(found, &old).await?;
            ready = (found.is(FileSystemLifecycle::Available) && old.is_empty())
                .then(|| found.about.id());
        }
        for link in wanted {
            if let Some((found, made)) = found.and_then(|it| Some((it, it.link_for(link)?))) {
                self.keep_link(found, made, link).await?;
            } else {
                let change = Change::new(path, Action::Create, format!("link to {}", link.url));
                self.work.change(change, ready, |id| self.create_link(id, path, link)).await?;
            }
        }
        Ok(())
    }

    async fn remove_links(&self, found: &Lustre, old: &[&Link]) -> Result<()> {
        let is_exported = self.export(found).before_deleting(old.iter().copied()).await?;
        for link in old {
            // The files stay, on both sides.
            let request =
                self.api.fsx.delete_data_repository_association().delete_data_in_file_system(false);
            let is_free = link.is_at_rest() || link.is(DataRepositoryLifecycle::Failed);
            let change =
                Change::new(found.share(), Action::Remove, format!("link to {}", link.url()));
            let delete = |id| order!(DeleteDataRepositoryAssociation, request.association_id(id));
            self.work.change(change, (is_exported && is_free).then(|| link.id()), delete).await?;
        }
        Ok(())
    }

    async fn keep_link(&self, found: &Lustre, made: &Link, wanted: &S3Link) -> Result<()> {
        if made.is_at_rest() && self.must_switch(made, wanted) {
            let is_paused = wanted.export && !made.auto_exports();
            if !is_paused || self.export(found).catch_up(made).await? || self.work.is_dry() {
                switch(self.api, self.work, found, made, (wanted.auto_import, wanted.export))
                    .await?;
            }
            return Ok(());
        }
        match made.0.lifecycle() {
            Some(DataRepositoryLifecycle::Available) => {}
            Some(DataRepositoryLifecycle::Failed | DataRepositoryLifecycle::Misconfigured)
                if !self.work.is_dry() =>
            {
                let why = made.0.failure_details().and_then(|it| it.message());
                let remedy = "check the bucket's name and policy; to start again, run `up` once without the link";
                let what = format!("the link of {} to {} does not work", found.share(), wanted.url);
                return failed(what, why, remedy);
            }
            _ => self.work.wait_long_for(&format!("link to {}, which takes minutes", wanted.url)),
        }
        Ok(())
    }

    async fn create_link(&self, id: &str, path: &HostPath, link: &S3Link) -> Result<()> {
        let policies = S3DataRepositoryConfiguration::builder()
            .set_auto_import_policy(link.auto_import.then(|| import_policy(true)))
            .set_auto_export_policy(link.export.then(|| export_policy(true)));
        let tags = self.tags(path.as_str());
        let tags = if link.export { tags.with(crate::tags::EXPORTS, "yes") } else { tags };
        // New for each run, so that a link can be made again. FSx refuses a second one for the same path.
        let token = fsx_token(&[id, &self.work.salt()?, &format!("{link:?}")]);
        let request = self
            .api
            .fsx
            .create_data_repository_association()
            .client_request_token(token)
            .file_system_id(id)
            .file_system_path(link.path.as_str())
            .data_repository_path(link.url.as_str())
            .batch_import_meta_data_on_create(true)
            .s3(policies.build())
            .set_tags(tags.fsx());
        order!(CreateDataRepositoryAssociation, request).await
    }
}
