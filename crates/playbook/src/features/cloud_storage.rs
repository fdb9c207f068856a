//! The storage that only a cloud's machines have: Lustre's client, scratch disks, and volumes that grow.

use cluster_core::spec::Role;
use cluster_host::{
    resource::{Resource, ShareRoot},
    script::Script,
};

use super::{NodeContext, NodeResources, boot_task::BootTask, settings_file};
use crate::{calls, cluster::SharedDirectory};

pub(super) const LUSTRE_CLIENT: &str = "cluster-lustre";

/// Comes after the packages. A file system is not made until this has worked on every node.
pub(super) fn add_lustre_client(context: &NodeContext, resources: &mut NodeResources) {
    if context.cluster.spec.storage.values().all(|it| it.lustre().is_none()) {
        return;
    }
    let (files, service) = BootTask {
        name: LUSTRE_CLIENT,
        description: "Installs the Lustre client for the running kernel",
        order: "Wants=network-online.target\nAfter=network-online.target\n",
        start: Script::strict().call(calls::cloud_storage::install_lustre_client()),
        stop: None,
    }
    .resources();
    // A new kernel's client comes weeks after it.
    let hold = "Unattended-Upgrade::Package-Blacklist { \"linux-(image|modules|aws|virtual|generic)\"; };\n";
    resources.prepare.push(settings_file("/etc/apt/apt.conf.d/52cluster-lustre", hold, &[]));
    resources.prepare.extend(files.into_iter().chain([service]));
}

/// FSx makes a link's directory root's, so nobody could write what is to be exported. Comes after the mount.
pub(super) fn exporting_directories(
    SharedDirectory { path, share, .. }: &SharedDirectory,
) -> impl Iterator<Item = Resource> {
    let keeps_top = share.mode.is_some() || share.owner.is_some() || path.as_str() == "/home";
    let links = share.lustre().into_iter().flat_map(|it| &it.s3).filter(|it| it.export);
    links.filter(move |it| !keeps_top || it.path.as_str() != "/").filter_map(move |link| {
        let path = format!("{path}{}", link.path).trim_end_matches('/').parse().ok()?;
        Some(Resource::ShareRoot(ShareRoot { open_if_imported: true, ..ShareRoot::as_it_is(path) }))
    })
}

/// Comes before slurmd.
pub(super) fn add_scratch(
    NodeContext { cluster, node, .. }: &NodeContext,
    resources: &mut NodeResources,
) {
    let scratch = node.cloud_group().and_then(|group| cluster.spec.scratch_of(group));
    let Some((path, model)) = scratch else { return };
    let script = || Script::strict();
    let (files, service) = BootTask {
        name: "cluster-scratch",
        description: "Mounts the machine's own disks as scratch",
        order: "After=dlami-nvme.service\nBefore=slurmd.service\n",
        start: script().call(calls::cloud_storage::mount_scratch(&path, model)),
        stop: Some(script().call(calls::cloud_storage::unmount_scratch())),
    }
    .resources();
    resources.configure.extend(files);
    resources.services.push(service);
    if node.has(Role::Compute) {
        // A job would fill the root disk.
        let text = format!("[Service]\nExecStartPre=grep -qF \" {path} \" /proc/self/mounts\n");
        let file = "/etc/systemd/system/slurmd.service.d/cluster-scratch.conf";
        resources.configure.push(settings_file(file, &text, &["slurmd"]));
    }
}

pub(super) fn add_growth(
    NodeContext { cluster, node, .. }: &NodeContext,
    resources: &mut NodeResources,
) {
    let mut volumes = cluster.spec.volume_sizes();
    volumes.retain(|(server, ..)| server.map_or(node.has(Role::Controller), |it| *it == node.name));
    if volumes.is_empty() {
        return;
    }
    let (files, service) = BootTask {
        name: "cluster-grow",
        description: "Grows file systems to the size of their volumes",
        order: "After=local-fs.target\n",
        start: volumes.iter().fold(Script::strict(), |script, (_, path, size)| {
            script.call(calls::cloud_storage::grow_volume(*path, size.gib()))
        }),
        stop: None,
    }
    .resources();
    resources.configure.extend(files);
    resources.services.push(service);
}
