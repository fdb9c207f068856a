//! EBS volumes: the controller's data, and shares.

use aws_sdk_ec2::types::{
    Instance, InstanceStateName, ResourceType, Volume, VolumeAttachmentState, VolumeState,
};
use cluster_core::{sites::provider::Data, spec::instance::DATA_DIRECTORY};

use super::{Build, Removal, token};
use crate::{
    desired::{self, Wanted},
    existing::{is_live, state},
    prelude::*,
};

/// How often the volume of one share can be deleted by hand and made anew within a day.
const MOST_ATTEMPTS: u8 = 5;

/// `first` is the name of the instance that has the data volume.
fn change(first: &str, path: &str, action: Action, detail: &str) -> Change {
    match path {
        DATA_DIRECTORY => Change::new(first, action, format!("data volume{detail}")),
        _ => Change::new(path, action, format!("volume{detail}")),
    }
}

pub(super) fn number(value: u64) -> i32 {
    i32::try_from(value).unwrap_or(i32::MAX)
}

fn attached_to(volume: &Volume) -> Option<&str> {
    let mut attachments = volume.attachments().iter();
    attachments.find(|it| it.state() != Some(&VolumeAttachmentState::Detached))?.instance_id()
}

impl Build<'_> {
    pub(super) async fn volumes(&self) -> Result<()> {
        // Names that this pass has handed out, or that AWS may not show as taken yet.
        let known = self
            .existing
            .volumes
            .iter()
            .chain(&self.existing.borrowed_volumes)
            .flat_map(Volume::attachments);
        let mut claimed: Vec<_> =
            known.filter_map(|attachment| attachment.device.clone()).collect();
        for wanted in desired::volumes(self.spec) {
            let volume = wanted.find(self.existing);
            if volume.is_none() {
                let size = wanted
                    .ebs
                    .size
                    .map(|size| format!(" ({} GiB)", size.gib()))
                    .unwrap_or_default();
                let create = |key_pair_id| self.create_volume(key_pair_id, &wanted);
                self.work
                    .change(
                        change(self.aws.first.name(), wanted.path.as_str(), Action::Create, &size),
                        self.key_pair_id(),
                        create,
                    )
                    .await?;
            }
            if let Some(volume) = volume {
                self.modify_volume(&wanted, volume).await?;
            }
            if !self.work.memory().failed.contains_key(&wanted.server) {
                self.attach(&wanted, volume, &mut claimed).await?;
            }
        }
        Ok(())
    }

    /// The volume stays in use. Its server then grows the file system.
    async fn modify_volume(&self, wanted: &Wanted, volume: &Volume) -> Result<()> {
        let Some(new) = wanted.modification(volume) else { return Ok(()) };
        let request = self
            .api
            .ec2
            .modify_volume()
            .set_size(new.size.map(|size| number(size.gib())))
            .set_volume_type(new.kind.map(|kind| kind.to_string().as_str().into()))
            .set_iops(new.iops.map(|iops| number(iops.into())))
            .set_throughput(new.throughput.map(|rate| number(rate.into())));
        let parts = [
            new.size.map(|it| format!("{} GiB", it.gib())),
            new.kind.map(|it| it.to_string()),
            new.iops.map(|it| format!("{it} IOPS")),
            new.throughput.map(|it| format!("{it} MiB/s")),
        ];
        let change = change(
            self.aws.first.name(),
            wanted.path.as_str(),
            Action::Update,
            &format!(" to {}", join(parts.iter().flatten(), ", ")),
        );
        self.work
            .change(change, Some(volume.id()), |id| order!(ModifyVolume, request.volume_id(id)))
            .await
    }

    async fn create_volume(
        &self,
        key_pair_id: &str,
        Wanted { path, ebs, .. }: &Wanted,
    ) -> Result<()> {
        let mut tags = self.tags(path.as_str()).with(tags::SHARE, path);
        if ebs.snapshot.is_none() {
            tags = tags.with(tags::BLANK, "yes");
        }
        let request = self
            .api
            .ec2
            .create_volume()
            .availability_zone(&self.desired.places.main.zone)
            .encrypted(true);
        let request = request
            .volume_type(ebs.kind.unwrap_or_default().to_string().as_str().into())
            .set_size(ebs.size.map(|size| number(size.gib())))
            .set_snapshot_id(ebs.snapshot.as_ref().map(ToString::to_string))
            .set_iops(ebs.iops.map(|iops| number(iops.into())))
            .set_throughput(ebs.throughput.map(|rate| number(rate.into())))
            .tag_specifications(tags.on(ResourceType::Volume));
        for attempt in 0..MOST_ATTEMPTS {
            let token = token(&[key_pair_id, path.as_str(), &format!("{ebs:?} {attempt}")]);
            let made = call!(CreateVolume, request.clone().client_token(token)).await?;
            // A token also brings back the reply for a volume that has been deleted since.
            let is_old = made.create_time().is_some_and(|time| {
                std::time::SystemTime::try_from(*time)
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 600))
            });
            let request =
                self.api.ec2.describe_volumes().filters(filter("volume-id", made.volume_id()));
            let is_deleted =
                matches!(made.state(), Some(VolumeState::Deleting | VolumeState::Deleted));
            let is_gone = is_old && pages!(DescribeVolumes, request, volumes).await?.is_empty();
            if !is_deleted && !is_gone {
                break;
            }
        }
        Ok(())
    }

    async fn attach(
        &self,
        wanted: &Wanted,
        volume: Option<&Volume>,
        claimed: &mut Vec<String>,
    ) -> Result<()> {
        let Wanted { path, server, ebs } = wanted;
        let instance = self.existing.instance(server).filter(|it| !self.replaces(server, it));
        if let Some(volume) = volume
            .filter(|volume| instance.is_some() && attached_to(volume) == instance.map(Tagged::id))
        {
            if volume
                .attachments()
                .iter()
                .all(|it| it.state() != Some(&VolumeAttachmentState::Attached))
            {
                self.work.wait_for(format!("volume of {path}"));
            }
            return Ok(());
        }
        let instance = instance.filter(|instance| state(instance) == InstanceStateName::Running);
        let taken = instance
            .iter()
            .flat_map(|it| it.block_device_mappings())
            .filter_map(|disk| disk.device_name());
        let taken: Vec<_> = taken.chain(claimed.iter().map(String::as_str)).collect();
        let device = ('f'..='z')
            .map(|letter| format!("/dev/sd{letter}"))
            .find(|name| !taken.contains(&name.as_str()));
        claimed.extend(device.clone());
        let free = volume.filter(|volume| volume.state() == Some(&VolumeState::Available));
        let needs =
            free.map(Tagged::id).zip(instance.map(Tagged::id)).zip(self.group().map(Tagged::id));
        let attach = |((volume, instance), group)| async move {
            if ebs.id.is_some() {
                self.note_use(group, volume, path.as_str()).await?;
            }
            order!(
                AttachVolume,
                self.api
                    .ec2
                    .attach_volume()
                    .volume_id(volume)
                    .instance_id(instance)
                    .set_device(device)
            )
            .await
        };
        self.work
            .change(change(self.aws.first.name(), path.as_str(), Action::Attach, ""), needs, attach)
            .await
    }
}

impl Removal<'_> {
    /// The instance of ours that it is attached to.
    pub(super) fn holder(&self, volume: &Volume) -> Option<&Instance> {
        self.existing
            .present_instances()
            .find(|instance| Some(instance.id()) == attached_to(volume))
    }

    /// Short of `--delete-data`, only a second volume for one share that never had a file system.
    pub(crate) fn deletes(&self, volume: &Volume) -> bool {
        let is_twin = |other: &Volume| {
            !self.removes(other) && other.tag(tags::SHARE) == volume.tag(tags::SHARE)
        };
        let is_spare = volume.tag(tags::BLANK).is_some()
            && attached_to(volume).is_none()
            && self.existing.volumes.iter().any(is_twin);
        self.removes(volume) && (self.data == Data::Delete || is_spare)
    }

    pub(super) async fn volumes(&self) -> Result<()> {
        let (ec2, existing) = (&self.api.ec2, self.existing);
        for volume in existing
            .volumes
            .iter()
            .chain(&existing.borrowed_volumes)
            .filter(|volume| self.removes(*volume))
        {
            // An instance that goes lets go by itself, after a clean shutdown.
            if self
                .holder(volume)
                .is_some_and(|instance| is_live(instance) && !self.removes(instance))
            {
                let noted =
                    existing.uses().find(|(id, _)| *id == volume.id()).map(|(_, path)| path);
                let path = noted.or(volume.tag(tags::SHARE)).unwrap_or_default();
                let detach = |id| order!(DetachVolume, ec2.detach_volume().volume_id(id));
                self.work
                    .change(
                        change(self.first_name(), path, Action::Detach, ""),
                        Some(volume.id()),
                        detach,
                    )
                    .await?;
            }
        }
        for volume in existing.volumes.iter().filter(|volume| self.deletes(volume)) {
            let holder = attached_to(volume);
            if let Some(stranger) =
                holder.filter(|id| existing.instances.iter().all(|ours| ours.id() != *id))
            {
                let message = format!(
                    "{} is attached to {stranger}, which is not part of this cluster",
                    volume.id()
                );
                return Err(Finding::error(Code::Unsuitable, message)
                    .remedy("detach the volume first")
                    .into());
            }
            let change = change(
                self.first_name(),
                volume.tag(tags::SHARE).unwrap_or_default(),
                Action::Remove,
                "",
            );
            let delete = |id| order!(DeleteVolume, ec2.delete_volume().volume_id(id));
            let is_free = holder.is_none() && volume.state() != Some(&VolumeState::Deleting);
            self.work.change(change, is_free.then(|| volume.id()), delete).await?;
        }
        Ok(())
    }
}
