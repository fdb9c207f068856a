//! Shares. A server is ready by the end of the first round, so every mount in the second finds it.

use cluster_core::{
    model::{names::FileSystemUuid, secret::digest},
    spec::{Backing, Share, instance::DATA_DIRECTORY},
};
use cluster_host::facts::Contents;

use super::{
    cloud_storage::{LUSTRE_CLIENT, exporting_directories},
    prelude::*,
};
use crate::{
    calls,
    cluster::{Origin, SharedDirectory},
};

const LATER_MOVE: UnitName = UnitName("cluster-move-homes");
const RETRIES: UnitName = UnitName("cluster-mounts");
/// With `nofail` a boot does not wait for a server that is away.
const NFS_OPTIONS: &str = "hard,_netdev,nofail,retry=0,x-systemd.mount-timeout=30";
/// For a file system that a cloud runs. They are those that AWS advises for EFS.
const MANAGED_OPTIONS: &str =
    "nfsvers=4.1,rsize=1048576,wsize=1048576,timeo=600,retrans=2,noresvport";
/// Without `flock`, programs that lock files fail there.
const LUSTRE_OPTIONS: &str = "flock,noatime,user_xattr,_netdev,nofail";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Base, add_client), (Stage::Servers, add_server)],
    packages,
    paths: &["/etc/exports.d/cluster.exports", "/usr/local/sbin/cluster-move-homes"],
    grants,
    ..Feature::NONE
};

fn grants(spec: &Spec, grants: &mut Grants) {
    for (path, share) in &spec.storage {
        let whole = grants.add("storage", LossKind::Data, "stops sharing", path);
        if let Some(Backing::Nfs(source)) = &share.backing {
            grants.detail(&whole, LossKind::Data, "stops mounting", format!("{source} at {path}"));
        }
    }
}

impl NodeContext<'_> {
    fn serves(&self, shared: &SharedDirectory) -> bool {
        shared.origin == Origin::Node(self.node.address)
    }

    fn served(&self) -> impl Iterator<Item = &SharedDirectory> {
        self.cluster.shares.iter().filter(|shared| self.serves(shared))
    }

    /// With no client named, a line in the exports would be for the whole world.
    pub(super) fn exports(&self) -> bool {
        self.served().next().is_some() && self.cluster.nodes.len() > 1
    }

    /// The controller must see the homes that are there before it gives anyone a uid.
    fn mounts_early(&self, shared: &SharedDirectory) -> bool {
        let spec = self.spec;
        self.node.has(Role::Controller)
            && !matches!(shared.origin, Origin::Node(_))
            && !spec.users.accounts.is_empty()
            && spec.homes().is_in(&shared.path)
    }

    pub(super) fn mounts(&self) -> impl Iterator<Item = Mount> {
        self.cluster.shares.iter().filter_map(|shared| self.mount(shared))
    }

    /// Jobs may be working in the directory whose files have to move.
    fn must_wait(&self, mount: &Mount) -> bool {
        mount.gathers_files
            && self.facts.storage.places.get(&mount.path).is_some_and(|it| it.is_in_use)
    }

    pub(super) fn has_share(&self, share: &Share) -> bool {
        share.reaches_cloud() || !self.cluster.is_beyond_link(self.node)
    }

    /// `None` for a directory that is simply there, or is not for this node.
    fn mount(&self, shared: &SharedDirectory) -> Option<Mount> {
        let path = &shared.path;
        let (source, kind, options) = match &shared.origin {
            _ if !self.has_share(&shared.share) => return None,
            _ if self.serves(shared) => match self.facts.storage.disks.get(path) {
                Some((_, Contents::FileSystem { uuid, kind })) => {
                    (format!("UUID={uuid}"), *kind, "nofail".into())
                }
                Some((disk, _)) => {
                    let uuid = FileSystemUuid::derived(&self.cluster.id, &disk.serial);
                    (format!("UUID={uuid}"), "ext4", "nofail".into())
                }
                None if self.facts.keeps_on_data_disk(path) => (
                    on_data_disk(path),
                    "none",
                    format!("bind,nofail,x-systemd.requires-mounts-for={DATA_DIRECTORY}"),
                ),
                None => return None,
            },
            Origin::Node(address) => (format!("{address}:{path}"), "nfs4", NFS_OPTIONS.into()),
            Origin::Managed(place) => {
                // Traffic between zones is billed.
                let place =
                    self.node.zone.as_ref().and_then(|it| shared.by_zone.get(it)).unwrap_or(place);
                (place.to_string(), "nfs4", format!("{MANAGED_OPTIONS},{NFS_OPTIONS}"))
            }
            Origin::Lustre(place) => (
                place.to_string(),
                "lustre",
                format!("{LUSTRE_OPTIONS},x-systemd.after={LUSTRE_CLIENT}.service"),
            ),
            Origin::Server(place) => (place.to_string(), "nfs", NFS_OPTIONS.into()),
        };
        let gathers_files = self.spec.gathers_files(path) && !self.serves(shared);
        Some(Mount { source, path: path.clone(), kind, options, gathers_files })
    }
}

fn on_data_disk(path: &HostPath) -> String {
    format!("{DATA_DIRECTORY}/shares{path}")
}

fn packages(context: &NodeContext) -> Vec<Package> {
    let is_nfs_client = |it: &SharedDirectory| !context.serves(it) && it.share.lustre().is_none();
    needed([
        (packages::NFS_SERVER, context.exports()),
        (packages::NFS_CLIENT, context.cluster.shares.iter().any(is_nfs_client)),
        (packages::EXT4, !context.facts.storage.disks.is_empty()),
    ])
}

fn add_server(context: &NodeContext, resources: &mut NodeResources) {
    for shared in context.served() {
        match context.facts.storage.disks.get(&shared.path) {
            Some((disk, Contents::Blank)) => resources.prepare.push(Resource::Format(Format {
                disk: disk.clone(),
                uuid: FileSystemUuid::derived(&context.cluster.id, &disk.serial),
            })),
            None if context.facts.keeps_on_data_disk(&shared.path) => {
                resources.prepare.push(Resource::ShareRoot(ShareRoot::as_it_is(built_in(
                    &on_data_disk(&shared.path),
                ))));
            }
            _ => {}
        }
        resources.prepare.extend(context.mount(shared).map(Resource::Mount));
        resources.prepare.push(root(shared));
    }
    let early = context.cluster.shares.iter().filter(|shared| context.mounts_early(shared));
    resources.prepare.extend(early.filter_map(|shared| context.mount(shared)).map(Resource::Mount));
    if context.exports() {
        let lines = join(context.served().map(|shared| export(context, shared)), "");
        resources.prepare.extend([
            directory("/etc/exports.d", Access::ROOT_EXECUTABLE),
            settings_file("/etc/exports.d/cluster.exports", &lines, &[units::NFS_SERVER]),
            // A restart would hold every client up for the grace period.
            service(units::NFS_SERVER, ServiceState::Reloaded),
            service(units::NFS_SERVER, ServiceState::RunningForGood),
        ]);
    }
}

fn export(context: &NodeContext, shared: &SharedDirectory) -> String {
    let SharedDirectory { path, share, .. } = shared;
    let squash = if share.root_squash.unwrap_or(true) { "root_squash" } else { "no_root_squash" };
    // Otherwise a disk that failed to mount would be exported as the empty directory under it.
    let guard = if context.mount(shared).is_some() { ",mountpoint" } else { "" };
    let id = &digest(format!("{}{path}", context.cluster.id))[..32];
    let storage = &context.facts.storage;
    let is_whole = storage.disks.contains_key(path)
        || storage.places.get(path).is_some_and(|it| it.is_whole_file_system);
    // Without the check, a client can reach any file of the server's file system by its number.
    let check = if is_whole { "no_subtree_check" } else { "subtree_check" };
    // `secure` keeps out users who tunnel to the server over SSH.
    let options = format!("rw,sync,secure,{check},{squash},fsid={id}{guard}");
    let clients = context.cluster.nodes.iter().filter(|node| node.address != context.node.address);
    let clients =
        clients.filter(|node| share.reaches_cloud() || !context.cluster.is_beyond_link(node));
    let clients = Vec::from_iter(clients);
    if clients.is_empty() {
        return String::new();
    }
    let clients = clients.iter().flat_map(|node| node.source_addresses());
    format!("{path} {}\n", join(clients.map(|address| format!("{address}({options})")), " "))
}

fn root(SharedDirectory { path, share, .. }: &SharedDirectory) -> Resource {
    let is_set = share.mode.is_some() || share.owner.is_some();
    Resource::ShareRoot(ShareRoot {
        mode: share.mode,
        owner: share.owner.clone(),
        open_if_new: !is_set && !share.is_borrowed() && path.as_str() != "/home",
        open_if_imported: false,
        path: path.clone(),
    })
}

fn add_client(context: &NodeContext, resources: &mut NodeResources) {
    for shared in context.cluster.shares.iter().filter(|shared| !context.serves(shared)) {
        let mount = context.mount(shared).filter(|_| !context.mounts_early(shared));
        match mount {
            Some(mount) if context.must_wait(&mount) => add_later_move(context, &mount, resources),
            mount => resources.configure.extend(mount.map(Resource::Mount)),
        }
        if matches!(shared.origin, Origin::Managed(_) | Origin::Lustre(_))
            && context.node.has(Role::Controller)
        {
            resources.configure.push(root(shared));
            resources.configure.extend(exporting_directories(shared));
        }
    }
    let paths: Vec<_> =
        context.mounts().filter(|it| !context.must_wait(it)).map(|it| it.path).collect();
    if paths.is_empty() {
        return;
    }
    let unit = format!(
        "[Unit]\nDescription=Mounts the cluster's shares once their servers answer\n\
         Wants=network-online.target\nAfter=network-online.target\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStart=systemctl start {}\nRemainAfterExit=yes\nRestart=on-failure\nRestartSec=5\n\n\
         [Install]\nWantedBy=multi-user.target\n",
        join(&paths, " ")
    );
    resources.configure.push(unit_file(RETRIES, &unit));
    resources.service(RETRIES, ServiceState::Running);

    if context.node.has(Role::Compute) {
        // A job would fail without its files, or write under the mount point.
        resources.configure.push(require_mounts("cluster-shares", &paths));
    }
}

/// The node drains itself and mounts the homes after its jobs, so that `up` need not wait for them.
fn add_later_move(context: &NodeContext, mount: &Mount, resources: &mut NodeResources) {
    let admin = context.cluster.admin.as_ref().map_or("root", |it| it.user.as_str());
    let script = Script::strict().call(calls::move_homes::move_homes_when_idle(
        &context.node.name,
        admin,
        &mount.source,
        &mount.options,
    ));
    let path = format!("/usr/local/sbin/{LATER_MOVE}");
    let unit = format!(
        "[Unit]\nDescription=Moves /home to the share when the jobs have ended\nAfter=slurmd.service\n\n\
         [Service]\nExecStart={path}\nKillMode=mixed\nRemainAfterExit=yes\nRestart=on-failure\nRestartSec=60\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    let file = LATER_MOVE.path();
    resources.configure.extend([program(&path, script, &[]), settings_file(&file, &unit, &[])]);
    resources.service(LATER_MOVE, ServiceState::Running);
}
