//! Whether the shares can be mounted without harm, and where each comes from.

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::HostPath,
    },
    sites::provider::{Inventory, moved_share},
    spec::{Backing, Host, Role, Share, Spec},
};
use cluster_host::facts::{Contents, Facts, Obstacle};

use super::ProbedHost;
use crate::cluster::{Node, Origin, SharedDirectory};

pub(super) fn check(spec: &Spec, host: &Host, facts: &Facts, found: &mut Vec<Finding>) {
    for (path, share) in
        spec.storage.iter().filter(|(_, it)| it.reaches_cloud() || !host.is_elastic())
    {
        let is_own_directory = share.is_served_by(host) && share.backing.is_none();
        let obstacle = facts.storage.places.get(path).and_then(|place| place.obstacle.as_ref());
        found.extend(match obstacle {
            Some(Obstacle::NoDirectory) => Some(
                Finding::error(Code::MountHidesFiles, format!("{path} is a link or a file"))
                    .remedy("share the real directory, or move the link or file away"),
            ),
            _ if is_own_directory && !facts.keeps_on_data_disk(path) => None,
            Some(Obstacle::OtherMount) => Some(
                Finding::error(Code::MountHidesFiles, format!("{path} has a mount of its own"))
                    .remedy("unmount it and take it out of /etc/fstab, or share another path"),
            ),
            Some(Obstacle::File(_)) if spec.gathers_files(path) => None,
            Some(Obstacle::File(file)) => Some(
                Finding::error(
                    Code::MountHidesFiles,
                    format!("mounting {path} would hide what is there, such as {file}"),
                )
                .remedy("move those files away, or share another path"),
            ),
            None => None,
        });
    }
    for (path, (disk, contents)) in &facts.storage.disks {
        let disk = format!("the disk {} for {path}", disk.serial);
        found.extend(match contents {
            Contents::Missing => Some(
                Finding::error(Code::DiskMissing, format!("{disk} is not there"))
                    .remedy("`lsblk -do NAME,SERIAL,SIZE` on that host shows the disks"),
            ),
            Contents::Unusable(why) => Some(
                Finding::error(Code::DiskNotBlank, format!("{disk} {why}, and is left alone"))
                    .remedy(
                        "use a blank disk, or one with ext4, XFS or Btrfs on the whole of it; \
                     or mount it there yourself, and share that as a plain directory",
                    ),
            ),
            Contents::Blank | Contents::FileSystem { .. } => None,
        });
    }
}

/// A share that got another source would seem to have lost its files.
pub(super) fn moved_shares(spec: &Spec, recorded: &Spec) -> Vec<Finding> {
    let disk = |share: &Share| match &share.backing {
        Some(Backing::Disk(serial)) => Some(serial.clone()),
        _ => None,
    };
    let source =
        |share: &Share| (share.kind(), share.server.clone(), share.is_borrowed(), disk(share));
    let moved = spec.storage.iter().filter(|(path, share)| {
        recorded.storage.get(*path).is_some_and(|old| source(old) != source(share))
    });
    moved.map(|(path, _)| moved_share(path)).collect()
}

/// Leaves out those whose server, disk or file system is not there yet.
pub(super) fn resolve(
    spec: &Spec,
    inventory: &Inventory,
    hosts: &[ProbedHost],
    nodes: &[Node],
) -> Vec<SharedDirectory> {
    let origin = |path: &HostPath, share: &Share| match &share.backing {
        Some(Backing::Nfs(location)) => Some(Origin::Server(location.clone())),
        Some(Backing::Lustre(_)) => inventory.lustre.get(path).cloned().map(Origin::Lustre),
        _ if share.is_managed() => inventory.file_systems.get(path).cloned().map(Origin::Managed),
        _ => {
            let serves = |node: &&Node| match &share.server {
                Some(name) => node.name == *name,
                None => node.has(Role::Controller),
            };
            let has_disk = |probed: &ProbedHost| {
                probed
                    .host
                    .instance
                    .as_ref()
                    .is_some_and(|instance| instance.disks.contains_key(path))
            };
            let is_ready = !share.is_on_volume() || hosts.iter().any(has_disk);
            nodes.iter().find(serves).filter(|_| is_ready).map(|node| Origin::Node(node.address))
        }
    };
    let resolved = spec.storage.iter().filter_map(|(path, share)| {
        Some(SharedDirectory {
            path: path.clone(),
            share: share.clone(),
            origin: origin(path, share)?,
            by_zone: inventory.file_systems_by_zone.get(path).cloned().unwrap_or_default(),
        })
    });
    resolved.collect()
}
