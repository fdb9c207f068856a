//! All that a cluster has in the account, as AWS shows it at one moment.

mod boundary;
mod iam;
mod log_group;
mod lustre;

use std::collections::BTreeSet;

use aws_sdk_cloudwatchlogs::types::LogGroup;
use aws_sdk_ec2::types::{
    Address, Filter, Image, ImageState, Instance, InstanceStateName, InternetGateway, KeyPairInfo,
    PlacementGroup, PlacementGroupState, RouteTable, SecurityGroup, Subnet, Volume, VolumeState,
    Vpc,
};
use aws_sdk_efs::types::{
    FileSystemDescription, LifeCycleState, MountTargetDescription, TransitionToIaRules,
};
use aws_sdk_iam::types::InstanceProfile;
use cluster_core::{
    model::names::ClusterId,
    spec::{Backing, CONTROLLER_NAME, Ebs, Efs, GATEWAY_NAME},
};
use futures::future::try_join_all;

use crate::{calls::Need, prelude::*};

pub(crate) use self::{
    boundary::{Boundary, listed_policies},
    iam::{BUCKETS_POLICY, Role, STEWARD_POLICY, iam_path, users_roles},
    lustre::Lustre,
};

/// What the instance that is in no group can be called.
pub(crate) const FIRST_NAMES: [&str; 2] = [CONTROLLER_NAME, GATEWAY_NAME];

/// Each list is sorted by id, so that every run chooses alike among duplicates.
#[derive(Default)]
pub(crate) struct Existing {
    pub(crate) key_pairs: Vec<KeyPairInfo>,
    /// Terminated ones too.
    pub(crate) instances: Vec<Instance>,
    pub(crate) vpcs: Vec<Vpc>,
    pub(crate) subnets: Vec<Subnet>,
    pub(crate) gateways: Vec<InternetGateway>,
    /// Those of our own VPCs.
    pub(crate) route_tables: Vec<RouteTable>,
    pub(crate) groups: Vec<SecurityGroup>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) placement_groups: Vec<PlacementGroup>,
    /// Not root disks, which go with their instances.
    pub(crate) volumes: Vec<Volume>,
    pub(crate) root_volumes: Vec<Volume>,
    pub(crate) borrowed_volumes: Vec<Volume>,
    pub(crate) file_systems: Vec<FileSystem>,
    pub(crate) borrowed_file_systems: Vec<FileSystem>,
    /// Borrowed ones too.
    pub(crate) lustre: Vec<Lustre>,
    /// Looked at only if the config has spot instances.
    pub(crate) lacks_spot_role: bool,
    pub(crate) images: Vec<Image>,
    pub(crate) log_group: Option<LogGroup>,
    /// One that has the name of ours, and not our tags.
    pub(crate) borrowed_log_group: Option<LogGroup>,
    pub(crate) boundary: Option<Boundary>,
    pub(crate) roles: Vec<Role>,
    pub(crate) profiles: Vec<InstanceProfile>,
}

pub(crate) struct FileSystem {
    pub(crate) about: FileSystemDescription,
    pub(crate) targets: Vec<MountTargetDescription>,
    pub(crate) infrequent_after: Option<TransitionToIaRules>,
}

pub(crate) fn state(instance: &Instance) -> InstanceStateName {
    instance.state().and_then(|state| state.name()).cloned().unwrap_or(InstanceStateName::Pending)
}

pub(crate) fn is_elastic(instance: &Instance) -> bool {
    instance.tag(tags::ELASTIC).is_some()
}

pub(crate) fn is_live(instance: &Instance) -> bool {
    !matches!(state(instance), InstanceStateName::ShuttingDown | InstanceStateName::Terminated)
}

fn ours<T: Tagged>(mut found: Vec<T>, name: &ClusterName) -> Vec<T> {
    found.retain(|resource| resource.belongs_to(name));
    found.sort_by(|a, b| a.id().cmp(b.id()));
    found
}

fn named(name: &ClusterName) -> Filter {
    filter(&format!("tag:{}", tags::NAME), [name])
}

pub(crate) async fn instances(api: &Api, which: Filter) -> Result<Vec<Instance>> {
    let found =
        pages!(DescribeInstances, api.ec2.describe_instances().filters(which), reservations);
    Ok(found.await?.into_iter().flat_map(|batch| batch.instances.unwrap_or_default()).collect())
}

/// Whoever uses no EFS need not be allowed to look at it.
pub(crate) async fn file_systems(api: &Api, is_needed: bool) -> Result<Vec<FileSystemDescription>> {
    let found = pages!(DescribeFileSystems, api.efs.describe_file_systems(), file_systems, next_marker => set_marker);
    unless(found.await, |refusal| refusal.is_denied() && !is_needed)
}

pub(crate) async fn images(api: &Api, name: &ClusterName) -> Result<Vec<Image>> {
    let request = api.ec2.describe_images().owners("self").filters(named(name));
    let mut found = ours(pages!(DescribeImages, request, images).await?, name);
    found.retain(|image| image.state() != Some(&ImageState::Deregistered));
    Ok(found)
}

impl Existing {
    /// Only the instances.
    pub(crate) async fn machines(api: &Api, name: &ClusterName) -> Result<Self> {
        Ok(Self { instances: ours(instances(api, named(name)).await?, name), ..Self::default() })
    }

    /// `spec` tells what is borrowed and not in use yet.
    pub(crate) async fn read(api: &Api, name: &ClusterName, spec: Option<&Spec>) -> Result<Self> {
        let (ec2, mine) = (&api.ec2, || named(name));
        let needs = |need| spec.is_some_and(|spec| crate::policy::needs(spec, need));
        let (
            machines,
            key_pairs,
            vpcs,
            subnets,
            gateways,
            groups,
            addresses,
            placements,
            volumes,
            efs,
            ((roles, profiles), boundary),
            images,
            log_group,
        ) = tokio::try_join!(
            Self::machines(api, name),
            call!(
                DescribeKeyPairs,
                ec2.describe_key_pairs().filters(mine()).include_public_key(true)
            ),
            pages!(DescribeVpcs, ec2.describe_vpcs().filters(mine()), vpcs),
            pages!(DescribeSubnets, ec2.describe_subnets().filters(mine()), subnets),
            pages!(
                DescribeInternetGateways,
                ec2.describe_internet_gateways().filters(mine()),
                internet_gateways
            ),
            pages!(
                DescribeSecurityGroups,
                ec2.describe_security_groups().filters(mine()),
                security_groups
            ),
            call!(DescribeAddresses, ec2.describe_addresses().filters(mine())),
            call!(DescribePlacementGroups, ec2.describe_placement_groups().filters(mine())),
            pages!(DescribeVolumes, ec2.describe_volumes().filters(mine()), volumes),
            file_systems(api, needs(Need::Efs)),
            async {
                if api.is_steward {
                    return Ok(Default::default());
                }
                let found =
                    tokio::try_join!(iam::identities(api, name), boundary::boundary(api, name));
                unless(found, |why| why.is_denied() && !needs(Need::Role))
            },
            images(api, name),
            log_group::log_group(api, name, needs(Need::Logs)),
        )?;
        let (log_group, borrowed_log_group) = match log_group {
            Some((group, true)) => (Some(group), None),
            other => (None, other.map(|it| it.0)),
        };
        let mut existing = Self {
            key_pairs: ours(key_pairs.key_pairs.unwrap_or_default(), name),
            vpcs: ours(vpcs, name),
            subnets: ours(subnets, name),
            gateways: ours(gateways, name),
            groups: ours(groups, name),
            addresses: ours(addresses.addresses.unwrap_or_default(), name),
            placement_groups: ours(placements.placement_groups.unwrap_or_default(), name),
            volumes: ours(volumes, name),
            images,
            log_group,
            borrowed_log_group,
            boundary,
            roles,
            profiles,
            ..machines
        };
        existing
            .placement_groups
            .retain(|group| group.state() != Some(&PlacementGroupState::Deleted));
        existing.volumes.retain(|it| it.state() != Some(&VolumeState::Deleted));
        existing.root_volumes =
            existing.volumes.extract_if(.., |it| it.tag(tags::SHARE).is_none()).collect();
        existing.read_dependents(api, name, spec, efs).await?;
        existing.read_lustre(api, name, spec).await?;
        existing.lacks_spot_role =
            needs(Need::Spot) && !api.is_steward && iam::lacks_spot_role(api).await?;
        Ok(existing)
    }

    async fn read_dependents(
        &mut self,
        api: &Api,
        name: &ClusterName,
        spec: Option<&Spec>,
        mut efs: Vec<FileSystemDescription>,
    ) -> Result<()> {
        let in_spec = spec.iter().flat_map(|spec| spec.storage.values()).filter_map(|share| {
            match &share.backing {
                Some(Backing::Ebs(Ebs { id: Some(id), .. })) => Some(id.as_str()),
                Some(Backing::Efs(Efs { id: Some(id), .. })) => Some(id.as_str()),
                _ => None,
            }
        });
        let borrowed: BTreeSet<_> = in_spec.chain(self.uses().map(|(id, _)| id)).collect();
        efs.retain(|about| {
            *about.life_cycle_state() != LifeCycleState::Deleted
                && (about.belongs_to(name) || borrowed.contains(about.id()))
        });
        efs.sort_by(|a, b| a.id().cmp(b.id()));
        let volume_ids: Vec<_> = borrowed.iter().filter(|id| id.starts_with("vol-")).collect();
        let volumes = async {
            let request = api.ec2.describe_volumes().filters(filter("volume-id", &volume_ids));
            if volume_ids.is_empty() {
                Ok(Vec::new())
            } else {
                pages!(DescribeVolumes, request, volumes).await
            }
        };
        let tables = async {
            let request = api
                .ec2
                .describe_route_tables()
                .filters(filter("vpc-id", self.vpcs.iter().map(Tagged::id)));
            if self.vpcs.is_empty() {
                Ok(Vec::new())
            } else {
                pages!(DescribeRouteTables, request, route_tables).await
            }
        };
        let details = try_join_all(efs.into_iter().map(|about| file_system(api, name, about)));
        let (volumes, tables, file_systems) = tokio::try_join!(volumes, tables, details)?;
        (self.borrowed_volumes, self.route_tables) = (volumes, tables);
        self.route_tables.sort_by(|a, b| a.id().cmp(b.id()));
        (self.file_systems, self.borrowed_file_systems) =
            file_systems.into_iter().partition(|found| found.about.belongs_to(name));
        Ok(())
    }

    /// The ids and values of the [`tags::USES`] tags.
    pub(crate) fn uses(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.groups.iter().flat_map(Tagged::pairs);
        let notes = pairs.filter_map(|(key, value)| Some((key.strip_prefix(tags::USES)?, value)));
        notes.flat_map(|(id, values)| values.split(' ').map(move |value| (id, value)))
    }

    /// Kept data hands the id on to the next `up`.
    pub(crate) fn cluster_id(&self) -> Option<ClusterId> {
        let volumes = self.volumes.iter().map(|volume| volume.tag(tags::ID));
        let key_pairs = self.key_pairs.iter().map(|pair| pair.tag(tags::ID));
        let instances = self.live_instances().map(|instance| instance.tag(tags::ID));
        let file_systems = self.file_systems.iter().map(|found| found.about.tag(tags::ID));
        key_pairs
            .chain(volumes)
            .chain(instances)
            .chain(file_systems)
            .chain(self.own_lustre().map(|it| it.about.tag(tags::ID)))
            .find_map(|id| id?.parse().ok())
    }

    pub(crate) fn live_instances(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| is_live(instance))
    }

    /// Those that still hold on to their network and their disks.
    pub(crate) fn present_instances(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| state(instance) != InstanceStateName::Terminated)
    }

    /// Of two with one name, the one that has been set up.
    pub(crate) fn instance(&self, node: &NodeName) -> Option<&Instance> {
        let named = self
            .live_instances()
            .filter(|instance| instance.tag(tags::NODE) == Some(node.as_str()));
        named.min_by_key(|instance| instance.tag(tags::HOST_KEY).is_none())
    }

    /// The controller, or else the gateway.
    pub(crate) fn first_instance(&self) -> Option<&Instance> {
        FIRST_NAMES.into_iter().find_map(|name| self.instance(&built_in(name)))
    }

    /// The route tables that we have made, and not a VPC's main one.
    pub(crate) fn own_route_tables(&self) -> impl Iterator<Item = &RouteTable> {
        self.route_tables.iter().filter(|table| table.tag(tags::ID).is_some())
    }

    pub(crate) fn all_file_systems(&self) -> impl Iterator<Item = &FileSystem> {
        self.file_systems.iter().chain(&self.borrowed_file_systems)
    }

    /// What costs money, in words.
    pub(crate) fn billed(&self) -> Vec<String> {
        let stopped =
            self.live_instances().filter(|i| state(i) == InstanceStateName::Stopped).count();
        let counted = [
            (self.live_instances().count() - stopped, "running instance"),
            (stopped, "stopped instance's root disk"),
            (self.images.len(), "image"),
        ];
        let mut billed: Vec<_> = counted
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }))
            .collect();
        billed.extend(
            self.addresses.iter().filter_map(|a| Some(format!("the address {}", a.public_ip()?))),
        );
        billed.extend(
            self.log_group
                .iter()
                .filter_map(|it| Some(format!("the log group {}", it.log_group_name()?))),
        );
        billed.extend(self.volumes.iter().map(describe_volume));
        billed.extend(self.file_systems.iter().map(describe_file_system));
        billed.extend(self.own_lustre().map(Lustre::describe));
        billed
    }
}

pub(crate) fn describe_volume(volume: &Volume) -> String {
    let purpose = match volume.tag(tags::SHARE).unwrap_or_default() {
        // No controller's is so small.
        cluster_core::spec::instance::DATA_DIRECTORY if volume.size() == Some(1) => "the ledger",
        cluster_core::spec::instance::DATA_DIRECTORY => "homes, plain shares and Slurm's state",
        path => path,
    };
    format!("the {} GiB volume {} with {purpose}", volume.size().unwrap_or(0), volume.id())
}

pub(crate) fn describe_file_system(FileSystem { about, .. }: &FileSystem) -> String {
    format!(
        "the EFS file system {} with {}",
        about.id(),
        about.tag(tags::SHARE).unwrap_or_default()
    )
}

async fn file_system(
    api: &Api,
    name: &ClusterName,
    about: FileSystemDescription,
) -> Result<FileSystem> {
    let request = api.efs.describe_mount_targets().file_system_id(about.id());
    let targets = pages!(DescribeMountTargets, request, mount_targets, next_marker => set_marker);
    let mut targets = unless(targets.await, Refusal::is_early)?;
    targets.retain(|target| *target.life_cycle_state() != LifeCycleState::Deleted);
    let mut infrequent_after = None;
    if about.belongs_to(name) && *about.life_cycle_state() == LifeCycleState::Available {
        let request = api.efs.describe_lifecycle_configuration().file_system_id(about.id());
        let policies = call!(DescribeLifecycleConfiguration, request).await;
        let policies = unless(policies.map(|reply| reply.lifecycle_policies), Refusal::is_early)?;
        infrequent_after =
            policies.into_iter().flatten().find_map(|policy| policy.transition_to_ia);
    }
    Ok(FileSystem { about, targets, infrequent_after })
}
