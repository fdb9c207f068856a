//! FSx for Lustre file systems, and their links to S3.

use aws_sdk_fsx::types::{
    AutoExportPolicy, AutoImportPolicy, CreateFileSystemLustreConfiguration, DataCompressionType,
    DataRepositoryAssociation, DataRepositoryLifecycle, EventType, FileSystemLifecycle,
    FileSystemType, S3DataRepositoryConfiguration,
};
use cluster_core::{
    finding::{Code, Finding},
    names::HostPath,
    provider::Data,
    run::{Action, Change},
    spec::{self, S3Link},
};

use super::{Build, Removal, network::attached_to, token, volume::number};
use crate::{
    api::order,
    desired::{deployment, wanted_lustre},
    error::Result,
    existing::Lustre,
    tags::{self, Tagged, Tags},
};

/// The default is an older one, which the client for Ubuntu 24.04 may not mount.
const VERSION: &str = "2.15";
const LONGEST_TOKEN: usize = 63;

fn is_link(found: &DataRepositoryAssociation, wanted: &S3Link) -> bool {
    let is_same = |had: Option<&str>, wanted: &str| {
        had.map(|it| it.trim_end_matches('/')) == Some(wanted.trim_end_matches('/'))
    };
    let exports =
        found.s3().and_then(|it| it.auto_export_policy()).is_some_and(|it| !it.events().is_empty());
    is_same(found.file_system_path(), wanted.path.as_str())
        && is_same(found.data_repository_path(), wanted.url.as_str())
        && exports == wanted.export
}

fn failed(what: String, why: Option<&str>, remedy: &str) -> Result<()> {
    Err(Finding::error(Code::CloudFailed, what).log(why.unwrap_or_default()).remedy(remedy).into())
}

impl Build<'_> {
    fn own_lustre(&self) -> impl Iterator<Item = (&HostPath, &spec::Lustre, Option<&Lustre>)> {
        let own = wanted_lustre(self.spec).filter(|(_, wanted)| wanted.id.is_none());
        own.map(|(path, wanted)| (path, wanted, self.existing.lustre_for(path, wanted)))
    }

    /// Whether [`Self::lustre`] has anything to do or to wait for.
    pub(crate) fn lacks_lustre(&self) -> bool {
        let is_ready = |found: &Lustre, wanted: &spec::Lustre| {
            let is_linked = |link| {
                found.links.iter().any(|it| {
                    is_link(it, link) && it.lifecycle() == Some(&DataRepositoryLifecycle::Available)
                })
            };
            found.location().is_some()
                && wanted.s3.iter().all(is_linked)
                && found.links.iter().filter(|it| self.made(it)).count() <= wanted.s3.len()
        };
        !self.api.is_steward
            && !self
                .own_lustre()
                .all(|(_, wanted, found)| found.is_some_and(|it| is_ready(it, wanted)))
    }

    fn made(&self, link: &DataRepositoryAssociation) -> bool {
        link.tags()
            .iter()
            .any(|it| it.key() == Some(tags::NAME) && it.value() == Some(self.spec.name.as_str()))
    }

    /// Is no part of [`Self::pass`], since a file system is made only once the nodes have a client.
    pub(crate) async fn lustre(&self) -> Result<()> {
        for (path, wanted, found) in Vec::from_iter(self.own_lustre()) {
            match found {
                None => self.create_lustre(path, wanted).await?,
                Some(found) if found.is(FileSystemLifecycle::Failed) && !self.work.is_dry() => {
                    let why = found.about.failure_details().and_then(|it| it.message());
                    let remedy = format!(
                        "delete it with `aws fsx delete-file-system --file-system-id {}`, then run the command again",
                        found.about.id()
                    );
                    return failed(
                        format!("AWS could not make the file system of {path}"),
                        why,
                        &remedy,
                    );
                }
                Some(found) if found.location().is_none() => {
                    self.work.wait_long_for(&format!("file system of {path}, which takes minutes"))
                }
                Some(_) => {}
            }
            self.links(path, &wanted.s3, found).await?;
        }
        Ok(())
    }

    /// It is in the cluster's own security group, whose members may send each other anything.
    async fn create_lustre(&self, path: &HostPath, wanted: &spec::Lustre) -> Result<()> {
        let ((kind, throughput), gib) = (deployment(wanted), wanted.size.map_or(0, |it| it.gib()));
        let settings = CreateFileSystemLustreConfiguration::builder()
            .deployment_type(kind)
            .set_per_unit_storage_throughput(throughput)
            .data_compression_type(if wanted.compression {
                DataCompressionType::Lz4
            } else {
                DataCompressionType::None
            });
        let request = self
            .api
            .fsx
            .create_file_system()
            .client_request_token(
                &token(&[self.cluster_id().as_str(), path.as_str()])[..LONGEST_TOKEN],
            )
            .file_system_type(FileSystemType::Lustre)
            .file_system_type_version(VERSION)
            .storage_capacity(number(gib))
            .lustre_configuration(settings.build())
            .set_tags(self.tags(path.as_str()).with(tags::SHARE, path).fsx());
        let needs = self.subnet(&self.desired.places.main).zip(self.group().map(Tagged::id));
        let create = |(subnet, group)| async move {
            let note = Tags::none().with(tags::LUSTRE, "yes");
            order!(CreateTags, self.api.ec2.create_tags().resources(group).set_tags(note.ec2()))
                .await?;
            order!(CreateLustre, request.subnet_ids(subnet).security_group_ids(group)).await
        };
        self.work
            .change(
                Change::new(path, Action::Create, format!("Lustre file system ({gib} GiB)")),
                needs,
                create,
            )
            .await
    }

    async fn links(
        &self,
        path: &HostPath,
        wanted: &[S3Link],
        found: Option<&Lustre>,
    ) -> Result<()> {
        let (fsx, had) = (&self.api.fsx, found.map(|it| it.links.as_slice()).unwrap_or_default());
        let change = |action, url: &str| Change::new(path, action, format!("link to {url}"));
        let old: Vec<_> = had
            .iter()
            .filter(|it| self.made(it) && !wanted.iter().any(|link| is_link(it, link)))
            .collect();
        for link in &old {
            // The files stay, on both sides.
            let request =
                fsx.delete_data_repository_association().delete_data_in_file_system(false);
            let needs = link.association_id().filter(|_| {
                !matches!(
                    link.lifecycle(),
                    Some(DataRepositoryLifecycle::Deleting | DataRepositoryLifecycle::Creating)
                )
            });
            let delete = |id| order!(DeleteDataRepositoryAssociation, request.association_id(id));
            self.work
                .change(
                    change(Action::Remove, link.data_repository_path().unwrap_or_default()),
                    needs,
                    delete,
                )
                .await?;
        }
        for link in wanted {
            let Some(made) = had.iter().find(|it| is_link(it, link)) else {
                let ready = found
                    .filter(|it| it.is(FileSystemLifecycle::Available) && old.is_empty())
                    .map(|it| it.about.id());
                self.work
                    .change(change(Action::Create, link.url.as_str()), ready, |id| {
                        self.create_link(id, path, link)
                    })
                    .await?;
                continue;
            };
            match made.lifecycle() {
                Some(DataRepositoryLifecycle::Available) => {}
                Some(DataRepositoryLifecycle::Failed | DataRepositoryLifecycle::Misconfigured)
                    if !self.work.is_dry() =>
                {
                    let why = made.failure_details().and_then(|it| it.message());
                    let remedy = "check the bucket's name and policy; to start again, run `up` once without the link";
                    return failed(
                        format!("the link of {path} to {} does not work", link.url),
                        why,
                        remedy,
                    );
                }
                _ => self.work.wait_long_for(&format!("link to {}, which takes minutes", link.url)),
            }
        }
        Ok(())
    }

    async fn create_link(&self, id: &str, path: &HostPath, link: &S3Link) -> Result<()> {
        let changes = || vec![EventType::New, EventType::Changed];
        // A deletion here never reaches S3, and none there reaches a file that a job may have open.
        let policies = S3DataRepositoryConfiguration::builder()
            .auto_import_policy(AutoImportPolicy::builder().set_events(Some(changes())).build())
            .set_auto_export_policy(
                link.export
                    .then(|| AutoExportPolicy::builder().set_events(Some(changes())).build()),
            );
        // New for each run, so that a link can be made again. FSx refuses a second one for the same path.
        let salt = self.work.memory().salt.clone().unwrap_or_default();
        let request = self
            .api
            .fsx
            .create_data_repository_association()
            .client_request_token(&token(&[id, &salt, &format!("{link:?}")])[..LONGEST_TOKEN])
            .file_system_id(id)
            .file_system_path(link.path.as_str())
            .data_repository_path(link.url.as_str())
            .batch_import_meta_data_on_create(true)
            .s3(policies.build())
            .set_tags(self.tags(path.as_str()).fsx());
        order!(CreateDataRepositoryAssociation, request).await
    }
}

impl Removal<'_> {
    pub(super) fn deletes_lustre(&self, found: &Lustre) -> bool {
        self.data == Data::Delete && !self.keep.contains(found.about.id())
    }

    /// A file system can't leave its subnet or its security group, and the VPC's route needs its gateway. They cost nothing.
    pub(super) fn is_kept_for_lustre(&self, id: &str) -> bool {
        self.existing.own_lustre().filter(|it| !self.deletes_lustre(it)).any(
            |Lustre { about, .. }| {
                about.vpc_id() == Some(id)
                    || about.subnet_ids().iter().any(|it| it == id)
                    || self
                        .existing
                        .gateways
                        .iter()
                        .any(|it| it.id() == id && attached_to(it) == about.vpc_id())
                    || self
                        .existing
                        .groups
                        .iter()
                        .any(|it| it.id() == id && it.vpc_id() == about.vpc_id())
            },
        )
    }

    pub(super) async fn lustre(&self) -> Result<()> {
        for found in self.existing.own_lustre().filter(|it| self.deletes_lustre(it)) {
            let path = found.about.tag(tags::SHARE).unwrap_or_default();
            if found.is(FileSystemLifecycle::Deleting) || found.is(FileSystemLifecycle::Creating) {
                self.work.wait_long_for(&format!("file system of {path}, which takes minutes"));
            }
            let is_unused =
                self.existing.present_instances().all(|instance| !self.removes(instance));
            let is_settled = !found.is(FileSystemLifecycle::Deleting)
                && !found.is(FileSystemLifecycle::Creating);
            let delete = |id| {
                let request = self
                    .api
                    .fsx
                    .delete_file_system()
                    .client_request_token(&token(&[id])[..LONGEST_TOKEN]);
                order!(DeleteLustre, request.file_system_id(id))
            };
            let needs = (is_unused && is_settled).then(|| found.about.id());
            self.work
                .change(Change::new(path, Action::Remove, "Lustre file system"), needs, delete)
                .await?;
        }
        Ok(())
    }
}
