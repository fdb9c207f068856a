//! FSx for Lustre file systems.

mod export;
mod links;

use aws_sdk_fsx::types::{
    CreateFileSystemLustreConfiguration, DataCompressionType, FileSystemLifecycle, FileSystemType,
};
use cluster_core::{model::names::HostPath, sites::provider::Data, spec};

use self::export::Export;
use super::{Build, Removal, network::attached_to, token, volume::number};
use crate::{
    desired::{deployment, wanted_lustre},
    existing::Lustre,
    prelude::*,
    tags::Tags,
};

/// The default is an older one, which the client for Ubuntu 24.04 may not mount.
const VERSION: &str = "2.15";
const LONGEST_TOKEN: usize = 63;

fn fsx_token(parts: &[&str]) -> String {
    token(parts)[..LONGEST_TOKEN].to_owned()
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
            found.location().is_some() && self.is_linked(found, &wanted.s3)
        };
        !self.api.is_steward
            && !self
                .own_lustre()
                .all(|(_, wanted, found)| found.is_some_and(|it| is_ready(it, wanted)))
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
            .client_request_token(fsx_token(&[self.cluster_id().as_str(), path.as_str()]))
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
            let path = found.share();
            if found.is(FileSystemLifecycle::Deleting) || found.is(FileSystemLifecycle::Creating) {
                self.work.wait_long_for(&format!("file system of {path}, which takes minutes"));
            }
            let is_unused =
                self.existing.present_instances().all(|instance| !self.removes(instance));
            let is_settled = !found.is(FileSystemLifecycle::Deleting)
                && !found.is(FileSystemLifecycle::Creating);
            let delete = |id| {
                let request =
                    self.api.fsx.delete_file_system().client_request_token(fsx_token(&[id]));
                order!(DeleteLustre, request.file_system_id(id))
            };
            // Only when the nodes are gone has the last file been written.
            let export = Export { api: self.api, work: self.work, cluster: self.name, found };
            let is_exported = ((is_unused && is_settled) || self.work.is_dry())
                && export.before_deleting(&found.links).await?;
            let needs = is_exported.then(|| found.about.id());
            self.work
                .change(Change::new(path, Action::Remove, "Lustre file system"), needs, delete)
                .await?;
        }
        Ok(())
    }
}
