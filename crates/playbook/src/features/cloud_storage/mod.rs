//! The storage that only a cloud's machines have: Lustre's client, scratch disks, and volumes that grow.

use super::prelude::*;
use crate::cluster::SharedDirectory;

pub(super) const LUSTRE_CLIENT: UnitName = UnitName("cluster-lustre");

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::AfterController, add_growth),
        (Stage::AfterController, add_scratch),
        (Stage::Tools, add_lustre_client),
    ],
    paths: &[
        "/etc/apt/apt.conf.d/52cluster-lustre",
        "/usr/local/sbin/cluster-lustre",
        "/usr/local/sbin/cluster-grow",
        "/usr/local/sbin/cluster-scratch",
        "/usr/local/sbin/cluster-scratch-stop",
    ],
    ..Feature::NONE
};

/// A file system is not made until this has worked on every node.
fn add_lustre_client(context: &NodeContext, resources: &mut NodeResources) {
    if context.spec.storage.values().all(|it| it.lustre().is_none()) {
        return;
    }
    let task = BootTask {
        unit: LUSTRE_CLIENT,
        description: "Installs the Lustre client for the running kernel",
        order: "Wants=network-online.target\nAfter=network-online.target\n",
        start: Script::strict().call(calls::cloud_storage::install_lustre_client()),
        stop: None,
    };
    // A new kernel's client comes weeks after it.
    let hold = "Unattended-Upgrade::Package-Blacklist { \"linux-(image|modules|aws|virtual|generic)\"; };\n";
    resources.prepare.push(settings_file("/etc/apt/apt.conf.d/52cluster-lustre", hold, &[]));
    resources.prepare.extend(task.files());
    resources.prepare.push(service(LUSTRE_CLIENT, ServiceState::Running));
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

fn add_scratch(NodeContext { cluster, node, .. }: &NodeContext, resources: &mut NodeResources) {
    let scratch = node.cloud_group().and_then(|group| cluster.spec.scratch_of(group));
    let Some((path, model)) = scratch else { return };
    let task = BootTask {
        unit: UnitName("cluster-scratch"),
        description: "Mounts the machine's own disks as scratch",
        order: "After=dlami-nvme.service\nBefore=slurmd.service\n",
        start: Script::strict().call(calls::cloud_storage::mount_scratch(path, model)),
        stop: Some(Script::strict().call(calls::cloud_storage::unmount_scratch())),
    };
    task.add_to(resources);
    if node.has(Role::Compute) {
        // A job would fill the root disk.
        resources.configure.push(require_mounts("cluster-scratch", std::slice::from_ref(path)));
    }
}

fn add_growth(NodeContext { cluster, node, .. }: &NodeContext, resources: &mut NodeResources) {
    let mut volumes = cluster.spec.volume_sizes();
    volumes.retain(|(server, ..)| server.map_or(node.has(Role::Controller), |it| *it == node.name));
    if volumes.is_empty() {
        return;
    }
    let task = BootTask {
        unit: UnitName("cluster-grow"),
        description: "Grows file systems to the size of their volumes",
        order: "After=local-fs.target\n",
        start: Script::strict().call_each(
            volumes
                .iter()
                .map(|(_, path, size)| calls::cloud_storage::grow_volume(path, size.gib())),
        ),
        stop: None,
    };
    task.add_to(resources);
}

pub(super) mod calls {
    use crate::calls::*;

    cluster_host::calls! {
        cloud_storage in "cloud-storage.sh" needs [disks] {
            grow_volume(path, gib);
            mount_scratch(path, model);
            unmount_scratch();
            install_lustre_client();
        }
    }
}
