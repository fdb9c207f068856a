//! The cluster's Lustre file systems, and those that it borrows.

use aws_sdk_ec2::types::NetworkInterface;
use aws_sdk_fsx::types::{FileSystem, FileSystemLifecycle, Filter, FilterName};
use cluster_core::{
    model::names::HostPath,
    spec::{self, LustreLocation, S3Link},
};

use super::Existing;
use crate::{prelude::*, s3_link::Link};

pub(crate) struct Lustre {
    pub(crate) about: FileSystem,
    pub(crate) is_own: bool,
    /// Read only for our own.
    pub(crate) links: Vec<Link>,
    /// Read only while the config has Lustre.
    pub(crate) interfaces: Vec<NetworkInterface>,
}

impl Lustre {
    pub(crate) fn is(&self, state: FileSystemLifecycle) -> bool {
        self.about.lifecycle() == Some(&state)
    }

    /// `None` while it can't be mounted.
    pub(crate) fn location(&self) -> Option<LustreLocation> {
        let is_up = [
            FileSystemLifecycle::Available,
            FileSystemLifecycle::Updating,
            FileSystemLifecycle::Misconfigured,
        ];
        let name = self
            .about
            .lustre_configuration()?
            .mount_name()
            .filter(|_| is_up.into_iter().any(|it| self.is(it)))?;
        format!("{}@tcp:/{name}", self.host()?).parse().ok()
    }

    /// The address of its first interface. Its name resolves only in a VPC that has DNS hostnames on.
    fn host(&self) -> Option<&str> {
        let first = self.about.network_interface_ids().first().map(String::as_str);
        let interface = self.interfaces.iter().find(|it| it.network_interface_id() == first);
        let address = interface.and_then(NetworkInterface::private_ip_address);
        address.or(self.about.dns_name().filter(|_| !self.is_own))
    }

    pub(crate) fn link_for(&self, wanted: &S3Link) -> Option<&Link> {
        self.links.iter().find(|it| it.is_for(wanted))
    }

    /// Where one of our own is mounted.
    pub(crate) fn share(&self) -> &str {
        self.about.tag(tags::SHARE).unwrap_or_default()
    }

    pub(crate) fn describe(&self) -> String {
        let (gib, path) = (self.about.storage_capacity().unwrap_or(0), self.share());
        format!("the {gib} GiB Lustre file system {} with {path}", self.about.id())
    }
}

impl Existing {
    pub(crate) fn own_lustre(&self) -> impl Iterator<Item = &Lustre> {
        self.lustre.iter().filter(|it| it.is_own)
    }

    pub(crate) fn lustre_for(&self, path: &HostPath, wanted: &spec::Lustre) -> Option<&Lustre> {
        self.lustre.iter().find(|it| match &wanted.id {
            Some(id) => it.about.id() == id.as_str(),
            None => {
                it.is_own
                    && it.about.tag(tags::SHARE) == Some(path.as_str())
                    && !it.is(FileSystemLifecycle::Deleting)
            }
        })
    }

    /// Comes after the security groups have been read.
    pub(super) async fn read_lustre(
        &mut self,
        api: &Api,
        name: &ClusterName,
        spec: Option<&Spec>,
    ) -> Result<()> {
        let wanted: Vec<_> =
            spec.iter().flat_map(|it| it.storage.values()).filter_map(|it| it.lustre()).collect();
        let had_some =
            !api.is_steward && self.groups.iter().any(|it| it.tag(tags::LUSTRE).is_some());
        if wanted.is_empty() && !had_some {
            return Ok(());
        }
        let mut found =
            pages!(DescribeLustre, api.fsx.describe_file_systems(), file_systems).await?;
        found.retain(|it| {
            it.belongs_to(name)
                || wanted.iter().flat_map(|it| &it.id).any(|id| id.as_str() == it.id())
        });
        found.sort_by(|a, b| a.id().cmp(b.id()));
        for about in found {
            let (is_own, mut links) = (about.belongs_to(name), Vec::new());
            if is_own && !api.is_steward {
                let which =
                    Filter::builder().name(FilterName::FileSystemId).values(about.id()).build();
                let request = api.fsx.describe_data_repository_associations().filters(which);
                links = unless(
                    pages!(DescribeDataRepositoryAssociations, request, associations).await,
                    |why| why.is_not_found(),
                )?;
            }
            let (ids, mut interfaces) = (about.network_interface_ids(), Vec::new());
            if !wanted.is_empty() && !ids.is_empty() {
                let request = api
                    .ec2
                    .describe_network_interfaces()
                    .filters(filter("network-interface-id", ids));
                interfaces = pages!(DescribeNetworkInterfaces, request, network_interfaces).await?;
            }
            let links = links.into_iter().map(Link).collect();
            self.lustre.push(Lustre { about, is_own, links, interfaces });
        }
        Ok(())
    }
}
