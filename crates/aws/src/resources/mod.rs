//! What one pass does for each kind of resource: [`Build`] makes what is missing, and [`Removal`]
//! removes what is not to stay.

mod address;
mod attachments;
mod boundary;
mod credits;
mod efs;
mod elastic;
mod iam;
mod image;
mod instance;
mod interfaces;
mod key_pair;
mod launch;
mod link;
mod log_group;
mod lustre;
mod network;
mod placement;
mod resize;
mod security_group;
mod user_data;
mod user_tags;
mod volume;

use std::collections::HashSet;

use cluster_core::{
    sites::provider::{Data, Keyring},
    spec::{CONTROLLER_NAME, GATEWAY_NAME},
};
use futures::FutureExt;
use sha2::{Digest, Sha256};

use crate::{
    desired::Desired,
    prelude::*,
    tags::Tags,
    work::{Work, all},
};

pub(crate) use self::{
    efs::location,
    instance::{start, stop, terminate},
    interfaces::efa_cards,
    log_group::{log_group_name, store_lines},
    network::Blocks,
};

pub(crate) struct Build<'a> {
    pub(crate) api: &'a Api,
    pub(crate) work: &'a Work<'a>,
    pub(crate) keyring: &'a dyn Keyring,
    pub(crate) spec: &'a Spec,
    pub(crate) aws: &'a AwsSpec,
    pub(crate) desired: &'a Desired,
    pub(crate) existing: &'a Existing,
}

pub(crate) struct Removal<'a> {
    pub(crate) api: &'a Api,
    pub(crate) work: &'a Work<'a>,
    pub(crate) name: &'a ClusterName,
    pub(crate) existing: &'a Existing,
    /// The ids of what stays; for IAM and placement groups, the names.
    pub(crate) keep: HashSet<String>,
    pub(crate) data: Data,
}

impl<'a> Build<'a> {
    pub(crate) async fn pass(&self) -> Result<()> {
        // First, so that nothing is billed if it takes an administrator.
        if !self.boundary().await? && !self.work.is_dry() {
            return Ok(());
        }
        // Instances that left the config must not wait for the rest to succeed, and a killed run
        // can leave two of whatever has no token.
        let spares = self.removal();
        all([
            self.key_pair().boxed(),
            self.network().boxed(),
            self.security_group().boxed(),
            self.gateway_network().boxed(),
            self.placement_groups().boxed(),
            self.roles().boxed(),
            self.instances(&spares).boxed(),
            self.cpu_credits().boxed(),
            self.elastic_ip().boxed(),
            self.volumes().boxed(),
            self.file_systems().boxed(),
            self.log_group().boxed(),
            self.user_tags().boxed(),
            spares.instances().boxed(),
            spares.addresses().boxed(),
            spares.security_groups().boxed(),
            self.spot_role().boxed(),
            spares.spare_networks().boxed(),
        ])
        .await
    }

    /// The removal that leaves what the spec asks for, and all data.
    pub(crate) fn removal(&self) -> Removal<'a> {
        let (nodes, samples) = (self.aws.nodes(), self.aws.samples());
        let single = [
            self.key_pair_id(),
            self.vpc(),
            self.gateway().map(Tagged::id),
            self.group().map(Tagged::id),
            self.address().map(Tagged::id),
            self.gateway_subnet(),
            self.gateway_table().map(Tagged::id),
        ];
        let instances =
            nodes.iter().filter_map(|node| self.existing.instance(&node.name)).map(Tagged::id);
        let volumes = crate::desired::volumes(self.spec);
        let volumes =
            volumes.iter().filter_map(|wanted| wanted.find(self.existing)).map(Tagged::id);
        let file_systems = self
            .wanted_file_systems()
            .filter_map(|(path, efs)| self.existing.file_system(path, efs));
        let subnets = self.desired.places.all().into_iter().filter_map(|it| self.subnet(it));
        let ids = single.into_iter().flatten().chain(subnets).chain(instances).chain(volumes);
        let templates = samples.iter().filter(|node| node.life == Life::Template);
        let images =
            templates.filter_map(|node| self.desired.image(node, self.existing)).map(Tagged::id);
        let ids = ids.chain(self.elastic_instances()).chain(images);
        let mut keep: HashSet<_> =
            ids.chain(file_systems.map(|found| found.about.id())).map(str::to_owned).collect();
        keep.extend(samples.iter().filter_map(|node| self.role_name(node)));
        keep.extend(self.existing.boundary.iter().map(|it| it.arn.clone()));
        keep.extend(self.wanted_placement_groups().into_iter().map(|(_, name)| name));
        Removal {
            api: self.api,
            work: self.work,
            name: &self.spec.name,
            existing: self.existing,
            keep,
            data: Data::Keep,
        }
    }

    /// The key pair's id. Nothing is made before it is there: only one run can make it, so runs
    /// that begin together agree on the cluster's id.
    fn key_pair_id(&self) -> Option<&'a str> {
        self.existing.key_pairs.first().map(Tagged::id)
    }

    fn tags(&self, label: &str) -> Tags {
        Tags::new(&self.spec.name, &self.cluster_id(), self.aws, label)
    }

    fn cluster_id(&self) -> cluster_core::model::names::ClusterId {
        self.existing.cluster_id().unwrap_or_else(|| self.desired.id.clone())
    }

    /// For what needs a name that is unique in the account.
    fn unique_name(&self, part: &str) -> String {
        format!("cluster-{}-{part}", &self.cluster_id().as_str()[..12])
    }

    fn change(&self, action: Action, resource: impl Into<String>) -> Change {
        Change::new(&self.spec.name, action, resource)
    }
}

impl Removal<'_> {
    pub(crate) async fn pass(&self) -> Result<()> {
        all([
            self.instances().boxed(),
            self.addresses().boxed(),
            self.volumes().boxed(),
            self.file_systems().boxed(),
            self.lustre().boxed(),
            self.placement_groups().boxed(),
            self.roles().boxed(),
            self.boundary().boxed(),
            self.security_groups().boxed(),
            self.images().boxed(),
            self.log_group().boxed(),
            self.notes().boxed(),
            self.network().boxed(),
            self.key_pairs().boxed(),
        ])
        .await
    }

    pub(crate) fn removes(&self, resource: &impl Tagged) -> bool {
        !self.keep.contains(resource.id()) && !self.is_kept_for_lustre(resource.id())
    }

    /// Whether none of our instances, mount targets or outgoing Lustre file systems is in `vpc`.
    fn has_left(&self, vpc: Option<&str>) -> bool {
        // An instance that is shutting down no longer tells where it is.
        self.existing
            .present_instances()
            .all(|instance| instance.vpc_id().is_some() && instance.vpc_id() != vpc)
            && self
                .our_mount_targets()
                .all(|(_, target)| target.vpc_id().is_some() && target.vpc_id() != vpc)
            && self
                .existing
                .own_lustre()
                .all(|it| !self.deletes_lustre(it) || it.about.vpc_id() != vpc)
    }

    /// The controller's or the gateway's, also once that is terminated.
    fn first_name(&self) -> &'static str {
        let had_gateway = self
            .existing
            .instances
            .iter()
            .any(|it| it.tag(crate::tags::NODE) == Some(GATEWAY_NAME));
        if had_gateway { GATEWAY_NAME } else { CONTROLLER_NAME }
    }

    fn removal(&self, resource: impl Into<String>) -> Change {
        Change::new(self.name, Action::Remove, resource)
    }
}

/// The same for the same `parts`, and as long as AWS allows.
pub(crate) fn token(parts: &[&str]) -> String {
    hex::encode(Sha256::digest(join(parts, "\n")))
}
