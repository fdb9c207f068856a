//! EFS file systems and their mount targets.

use std::collections::{BTreeSet, HashSet};

use aws_sdk_efs::types::{
    LifeCycleState, LifecyclePolicy, MountTargetDescription, ThroughputMode, TransitionToIaRules,
    TransitionToPrimaryStorageClassRules,
};
use cluster_core::{
    model::names::HostPath,
    sites::provider::Data,
    spec::{Backing, Days, Efs, NfsLocation},
};

use super::{Build, Removal, token};
use crate::{existing::FileSystem, prelude::*};

fn rule(days: Days) -> TransitionToIaRules {
    match days.count() {
        1 => TransitionToIaRules::After1Day,
        count => format!("AFTER_{count}_DAYS").as_str().into(),
    }
}

fn target_in<'a>(found: &'a FileSystem, zone: &str) -> Option<&'a MountTargetDescription> {
    found.targets.iter().find(|target| target.availability_zone_name() == Some(zone))
}

/// By address, which needs none of the VPC's DNS settings, and no wait for a name to spread.
pub(crate) fn location(found: &FileSystem, zone: &str) -> Option<NfsLocation> {
    format!("{}:/", target_in(found, zone)?.ip_address()?).parse().ok()
}

impl<'a> Build<'a> {
    pub(crate) fn wanted_file_systems(
        &self,
    ) -> impl Iterator<Item = (&'a HostPath, &'a Efs)> + use<'a> {
        self.spec.storage.iter().filter_map(|(path, share)| match &share.backing {
            Some(Backing::Efs(efs)) => Some((path, efs)),
            _ => None,
        })
    }

    pub(super) async fn file_systems(&self) -> Result<()> {
        let wanted: Vec<_> = self.wanted_file_systems().collect();
        for (path, efs) in wanted {
            let found = self.existing.file_system(path, efs);
            let ready =
                found.filter(|found| *found.about.life_cycle_state() == LifeCycleState::Available);
            if efs.id.is_none() {
                self.own_file_system(path, efs, found, ready.map(|found| found.about.id())).await?;
            }
            self.mount_targets(path, found, ready.map(|found| found.about.id())).await?;
        }
        Ok(())
    }

    /// One in each zone that nodes are in. `ready` is the file system's id, once it takes them.
    async fn mount_targets(
        &self,
        path: &HostPath,
        found: Option<&FileSystem>,
        ready: Option<&str>,
    ) -> Result<()> {
        let (places, only_zone) =
            (&self.desired.places, found.and_then(|it| it.about.availability_zone_name()));
        let mut zones = HashSet::new();
        let mut wanted = places.all();
        wanted.retain(|it| {
            zones.insert(&it.zone)
                && only_zone.is_none_or(|only| only == it.zone || it.zone == places.main.zone)
        });
        let target = |zone: &str| found.and_then(|found| target_in(found, zone));
        // All are noted in one tag, so each call writes those of the others too.
        let made = self.existing.uses().filter(|(id, subnet)| {
            Some(*id) == ready
                && found.iter().flat_map(|it| &it.targets).any(|it| it.subnet_id() == *subnet)
        });
        let missing =
            wanted.iter().filter(|it| target(&it.zone).is_none()).filter_map(|it| self.subnet(it));
        let subnets =
            &join(BTreeSet::from_iter(made.map(|(_, subnet)| subnet).chain(missing)), " ");
        for place in wanted {
            let name = if place.zone == places.main.zone {
                "mount target".into()
            } else {
                format!("mount target in {}", place.zone)
            };
            match target(&place.zone).map(MountTargetDescription::life_cycle_state) {
                Some(LifeCycleState::Available) => {}
                Some(LifeCycleState::Error) => {
                    let finding = Finding::error(
                        Code::CloudFailed,
                        format!("the {name} of {path} has failed"),
                    );
                    return Err(finding
                        .remedy("delete it in the EFS console, then run the command again")
                        .into());
                }
                Some(_) => self.work.wait_for(format!("{name} of {path}")),
                None => {
                    let needs = ready.zip(self.subnet(place)).zip(self.group().map(Tagged::id));
                    let create = |((id, subnet), group)| async move {
                        self.note_use(group, id, subnets).await?;
                        let request =
                            self.api.efs.create_mount_target().file_system_id(id).subnet_id(subnet);
                        order!(CreateMountTarget, request.security_groups(group)).await
                    };
                    self.work
                        .change(Change::new(path, Action::Create, name), needs, create)
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// Bursting throughput grows with what is stored, so a small file system is slow. But Elastic is billed for each byte.
    fn throughput_mode(&self) -> ThroughputMode {
        if self.spec.budget.is_some() { ThroughputMode::Bursting } else { ThroughputMode::Elastic }
    }

    async fn change_throughput(
        &self,
        path: &HostPath,
        found: &FileSystem,
        ready: Option<&str>,
    ) -> Result<()> {
        let (id, wanted) = (found.about.id(), self.throughput_mode());
        let had = found.about.throughput_mode().unwrap_or(&wanted);
        let is_users_choice = *had == ThroughputMode::Provisioned && self.spec.budget.is_none();
        if *had == wanted || is_users_choice || self.work.has_given_up(id) {
            return Ok(());
        }
        let change = Change::new(path, Action::Update, format!("throughput mode to {wanted}"));
        let request = self.api.efs.update_file_system().throughput_mode(wanted.clone());
        let update = |id| order!(UpdateFileSystem, request.file_system_id(id));
        match self.work.change(change, ready, update).await {
            Err(error) if error.is(Refusal::is_too_soon) => {
                let cost = if self.spec.budget.is_some() {
                    ", whose cost the budget does not count"
                } else {
                    ""
                };
                let warning = Finding::warning(
                    Code::RefusedChange,
                    format!("{path} keeps its {had} throughput{cost}"),
                );
                let remedy =
                    "run `cluster up` again tomorrow; AWS allows one change of mode in 24 hours";
                self.work.give_up(id, warning.remedy(remedy));
                Ok(())
            }
            sent => sent,
        }
    }

    async fn own_file_system(
        &self,
        path: &HostPath,
        efs: &Efs,
        found: Option<&FileSystem>,
        ready: Option<&str>,
    ) -> Result<()> {
        let client = &self.api.efs;
        if found.is_none() {
            let request = client
                .create_file_system()
                .creation_token(token(&[self.cluster_id().as_str(), path.as_str()]));
            let request = request.encrypted(true).throughput_mode(self.throughput_mode());
            let request = request.set_tags(self.tags(path.as_str()).with(tags::SHARE, path).efs());
            let change = Change::new(path, Action::Create, "EFS file system");
            self.work
                .change(change, self.key_pair_id(), |_| order!(CreateFileSystem, request))
                .await?;
        }
        if let Some(found) = found {
            self.change_throughput(path, found, ready).await?;
        }
        // Infrequent Access is billed for each byte that is read, which no budget can bound.
        let has_budget = self.spec.budget.is_some();
        let wanted = efs.infrequent_access_after.filter(|_| !has_budget).map(rule);
        if wanted.as_ref() != found.and_then(|found| found.infrequent_after.as_ref()) {
            let away = wanted.map(|rule| LifecyclePolicy::builder().transition_to_ia(rule));
            // So a file that is there already is billed for one read.
            let back = has_budget.then(|| {
                LifecyclePolicy::builder().transition_to_primary_storage_class(
                    TransitionToPrimaryStorageClassRules::After1Access,
                )
            });
            let policies = away.or(back).map(|it| it.build());
            let request = client
                .put_lifecycle_configuration()
                .set_lifecycle_policies(Some(policies.into_iter().collect()));
            let change = Change::new(path, Action::Update, "life-cycle policy");
            self.work
                .change(change, ready, |id| {
                    order!(PutLifecycleConfiguration, request.file_system_id(id))
                })
                .await?;
        }
        Ok(())
    }
}

impl Removal<'_> {
    /// Those that we made, which a user's are not, even on our own file system.
    pub(super) fn our_mount_targets(
        &self,
    ) -> impl Iterator<Item = (&FileSystem, &MountTargetDescription)> {
        let all = self
            .existing
            .all_file_systems()
            .flat_map(|found| found.targets.iter().map(move |target| (found, target)));
        all.filter(|(found, target)| {
            self.existing.uses().any(|used| used == (found.about.id(), target.subnet_id()))
        })
    }

    pub(super) async fn file_systems(&self) -> Result<()> {
        let client = &self.api.efs;
        let name = |found: &FileSystem| match found.about.tag(tags::SHARE) {
            Some(path) if found.about.belongs_to(self.name) => path.to_owned(),
            _ => self.name.to_string(),
        };
        // A mount target is in our security group, even if its file system stays.
        let loses_groups = self.data == Data::Delete
            && self.existing.groups.iter().all(|group| self.removes(group));
        let loses_subnet =
            |id: &str| self.existing.subnets.iter().any(|it| it.id() == id && self.removes(it));
        let targets: Vec<_> = self
            .our_mount_targets()
            .filter(|(found, target)| {
                loses_groups || self.removes(&found.about) || loses_subnet(target.subnet_id())
            })
            .collect();
        for (found, target) in &targets {
            // A node that is shutting down still writes through it.
            let is_unused =
                self.existing.present_instances().all(|instance| !self.removes(instance));
            let needs = (is_unused && *target.life_cycle_state() != LifeCycleState::Deleting)
                .then(|| target.mount_target_id());
            let delete =
                |id| order!(DeleteMountTarget, client.delete_mount_target().mount_target_id(id));
            self.work
                .change(Change::new(name(found), Action::Remove, "mount target"), needs, delete)
                .await?;
        }
        for found in self
            .existing
            .file_systems
            .iter()
            .filter(|found| self.data == Data::Delete && self.removes(&found.about))
        {
            let id = found.about.id();
            let is_free = targets.iter().all(|(other, _)| other.about.id() != id)
                && *found.about.life_cycle_state() != LifeCycleState::Deleting;
            let delete =
                |id| order!(DeleteFileSystem, client.delete_file_system().file_system_id(id));
            self.work
                .change(
                    Change::new(name(found), Action::Remove, "EFS file system"),
                    is_free.then_some(id),
                    delete,
                )
                .await?;
        }
        Ok(())
    }
}
