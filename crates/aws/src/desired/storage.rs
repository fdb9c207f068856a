//! The volumes that a spec asks for, and whether they and its file systems can be had.

use aws_sdk_ec2::types::{Volume, VolumeModification};
use cluster_core::{
    model::names::HostPath,
    sites::provider::moved_share,
    spec::{Backing, CONTROLLER_NAME, Ebs, Efs, instance::DATA_DIRECTORY},
};

use super::{Place, place::not_in_account};
use crate::{existing::FileSystem, prelude::*};

pub(crate) struct Wanted {
    pub(crate) path: HostPath,
    pub(crate) ebs: Ebs,
    pub(crate) server: NodeName,
}

/// The controller's data volume, then those of the shares.
pub(crate) fn volumes(spec: &Spec) -> Vec<Wanted> {
    let data = Ebs { size: spec.aws.as_ref().map(|aws| aws.first.data_volume()), ..Ebs::default() };
    let first = built_in(spec.aws.as_ref().map_or(CONTROLLER_NAME, |aws| aws.first.name()));
    let mut volumes = vec![Wanted { path: built_in(DATA_DIRECTORY), ebs: data, server: first }];
    for (path, share) in &spec.storage {
        if let Some(Backing::Ebs(ebs)) = &share.backing {
            let server = share.server.clone().unwrap_or_else(|| built_in(CONTROLLER_NAME));
            volumes.push(Wanted { path: path.clone(), ebs: ebs.clone(), server });
        }
    }
    volumes
}

impl Wanted {
    /// What must change for `volume` to be as the config says, if anything. Nothing is ever lowered.
    pub(crate) fn modification(&self, volume: &Volume) -> Option<Ebs> {
        let exceeds =
            |wanted: &u32, had: Option<i32>| had.is_none_or(|had| *wanted > had.unsigned_abs());
        let size =
            self.ebs.size.filter(|it| it.gib() > volume.size().unwrap_or(0).unsigned_abs().into());
        let had = volume.volume_type().map(ToString::to_string);
        let kind = self.ebs.kind.filter(|it| Some(it.to_string()) != had);
        let iops = self.ebs.iops.filter(|it| kind.is_some() || exceeds(it, volume.iops()));
        let throughput = self.ebs.throughput.filter(|it| exceeds(it, volume.throughput()));
        let change = Ebs { size, kind, iops, throughput, ..Ebs::default() };
        (change != Ebs::default()).then_some(change)
    }

    /// Of two, the one that is in use, or else the one that has been.
    pub(crate) fn find<'a>(&self, existing: &'a Existing) -> Option<&'a Volume> {
        if let Some(id) = &self.ebs.id {
            return existing.borrowed_volumes.iter().find(|volume| volume.id() == id.as_str());
        }
        let own = existing
            .volumes
            .iter()
            .filter(|volume| volume.tag(tags::SHARE) == Some(self.path.as_str()));
        own.filter(|volume| volume.state().is_none_or(|state| state.as_str() != "deleting"))
            .min_by_key(|volume| {
                (volume.attachments().is_empty(), volume.tag(tags::BLANK).is_some())
            })
    }
}

impl Existing {
    pub(crate) fn file_system(&self, path: &HostPath, efs: &Efs) -> Option<&FileSystem> {
        match &efs.id {
            Some(id) => self.all_file_systems().find(|found| found.about.id() == id.as_str()),
            None => self.file_systems.iter().find(|found| {
                found.about.tag(tags::SHARE) == Some(path.as_str())
                    && found.about.life_cycle_state().as_str() != "deleting"
            }),
        }
    }
}

pub(super) async fn check(
    api: &Api,
    spec: &Spec,
    existing: &Existing,
    place: &Place,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let volumes = volumes(spec);
    for wanted in &volumes {
        findings.extend(match (wanted.find(existing), &wanted.ebs.id) {
            (Some(volume), _) => match check_volume(wanted, volume, existing, place) {
                None => check_modification(api, wanted, volume).await?,
                finding => finding,
            },
            (None, Some(id)) => Some(not_in_account(api, id)),
            (None, None) => check_snapshot(api, wanted, &volumes, existing).await?,
        });
    }
    for (path, share) in &spec.storage {
        let is_here = |tag: Option<&str>| tag == Some(path.as_str());
        let on_volume = existing
            .volumes
            .iter()
            .any(|v| is_here(v.tag(tags::SHARE)) && !v.attachments().is_empty());
        let on_efs = existing
            .file_systems
            .iter()
            .any(|f| is_here(f.about.tag(tags::SHARE)) && !f.targets.is_empty());
        let (wants_volume, wants_efs) = match &share.backing {
            Some(Backing::Ebs(ebs)) => (ebs.id.is_none(), false),
            Some(Backing::Efs(efs)) => (false, efs.id.is_none()),
            _ => (false, false),
        };
        if (on_volume && !wants_volume) || (on_efs && !wants_efs) {
            findings.push(moved_share(path));
        }
        if let Some(Backing::Efs(efs)) = &share.backing {
            findings.extend(match existing.file_system(path, efs) {
                Some(found) => check_file_system(found, existing, place),
                None => efs.id.as_ref().map(|id| not_in_account(api, id)),
            });
            if spec.budget.is_some() && efs.infrequent_access_after.is_some() {
                let message = format!(
                    "under a budget, no file of {path} moves to Infrequent Access, where each read is billed"
                );
                let warning = Finding::warning(Code::Unsuitable, message)
                    .remedy("remove `infrequent_access_after`");
                findings.push(warning.about(spec, &format!("storage.{path}")));
            }
        }
    }
    Ok(())
}

fn check_volume(
    Wanted { path, ebs, server }: &Wanted,
    volume: &Volume,
    existing: &Existing,
    place: &Place,
) -> Option<Finding> {
    let (id, zone) = (volume.id(), volume.availability_zone().unwrap_or_default());
    if zone != place.zone {
        let message =
            format!("{id}, for {path}, is in {zone}, and the cluster is in {}", place.zone);
        return Some(
            Finding::error(Code::Unsuitable, message)
                .remedy("use a subnet in the volume's zone, or a `snapshot` of the volume"),
        );
    }
    if let Some(holder) =
        volume.attachments().iter().find_map(|attachment| attachment.instance_id())
    {
        match existing.instances.iter().find(|instance| instance.id() == holder) {
            None => {
                let message = format!(
                    "{id}, for {path}, is attached to {holder}, which is not part of this cluster"
                );
                return Some(
                    Finding::error(Code::Unsuitable, message).remedy("detach the volume first"),
                );
            }
            Some(instance) if instance.tag(tags::NODE) != Some(server.as_str()) => {
                return Some(moved_share(path));
            }
            Some(_) => {}
        }
    }
    ebs.snapshot
        .as_ref()
        .filter(|it| volume.snapshot_id() != Some(it.as_str()))
        .map(|_| moved_share(path))
}

async fn check_modification(
    api: &Api,
    wanted: &Wanted,
    volume: &Volume,
) -> Result<Option<Finding>> {
    let (id, path, size) = (volume.id(), &wanted.path, volume.size().unwrap_or(0));
    if wanted.modification(volume).is_none() {
        let is_larger = wanted.ebs.size.is_some_and(|it| it.gib() < size.unsigned_abs().into());
        let note = Finding::info(
            Code::RefusedChange,
            format!("{id}, for {path}, keeps its {size} GiB, since a volume can't shrink"),
        );
        return Ok(is_larger.then(|| note.remedy(format!("write {size}GiB in the config"))));
    }
    let request = api.ec2.describe_volumes_modifications().filters(filter("volume-id", [id]));
    let earlier = pages!(DescribeVolumesModifications, request, volumes_modifications).await?;
    let is_under_way = |it: &VolumeModification| {
        it.modification_state().is_some_and(|it| ["modifying", "optimizing"].contains(&it.as_str()))
    };
    // One that a killed run began may not show in the volume yet.
    let is_ours = |it: &VolumeModification| {
        it.target_size().map(|it| it.unsigned_abs().into()) == wanted.ebs.size.map(|it| it.gib())
            && it.target_size() != Some(size)
    };
    Ok(earlier.iter().any(|it| is_under_way(it) && !is_ours(it)).then(|| {
        Finding::error(
            Code::RefusedChange,
            format!(
                "{id}, for {path}, is still being changed, and AWS allows one change at a time"
            ),
        )
        .remedy(
            "try again once the EC2 console shows that change as completed; a large volume takes hours",
        )
    }))
}

async fn check_snapshot(
    api: &Api,
    Wanted { path, ebs, server }: &Wanted,
    all: &[Wanted],
    existing: &Existing,
) -> Result<Option<Finding>> {
    let Some(id) = &ebs.snapshot else { return Ok(None) };
    let request = api.ec2.describe_snapshots().filters(filter("snapshot-id", [id]));
    let found = pages!(DescribeSnapshots, request, snapshots).await?;
    let Some(snapshot) = found.first() else { return Ok(Some(not_in_account(api, id))) };
    // Disks are mounted by UUID, so after a boot either of the two could be in either place.
    let is_twin = |other: &&Wanted| {
        let is_source =
            other.find(existing).is_some_and(|volume| Some(volume.id()) == snapshot.volume_id());
        other.path != *path
            && other.server == *server
            && (is_source || other.ebs.snapshot == ebs.snapshot)
    };
    if let Some(twin) = all.iter().find(is_twin) {
        let message = format!(
            "{id}, for {path}, is a copy of {}, and one node can't tell the two volumes apart",
            twin.path
        );
        return Ok(Some(
            Finding::error(Code::Unsuitable, message)
                .remedy("give one of the two shares another `server`"),
        ));
    }
    let least = u64::from(snapshot.volume_size().unwrap_or(0).unsigned_abs());
    Ok(ebs.size.filter(|size| size.gib() < least).map(|_| {
        Finding::error(Code::Unsuitable, format!("{id}, for {path}, needs {least}GiB"))
            .remedy("raise `size`, or leave it out")
    }))
}

fn check_file_system(found: &FileSystem, existing: &Existing, place: &Place) -> Option<Finding> {
    let is_here = |vpc: &str| match &place.borrowed {
        Some(subnet) => subnet.vpc_id() == Some(vpc),
        None => existing.vpcs.iter().any(|own| own.id() == vpc),
    };
    let elsewhere =
        found.targets.iter().filter_map(|target| target.vpc_id()).find(|vpc| !is_here(vpc))?;
    let message =
        format!("{} is in use in {elsewhere}, and EFS serves only one VPC", found.about.id());
    Some(Finding::error(Code::Unsuitable, message).remedy("set `subnet` to a subnet in that VPC"))
}
