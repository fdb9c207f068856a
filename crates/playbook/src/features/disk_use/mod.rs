//! Who uses what on the disks, and the quotas with which runaway writing fails for the writer.

mod findings;
pub mod report;

use cluster_core::spec::{Quota, Share};

use super::{prelude::*, scratch::JOBS};

const WATCH: UnitName = UnitName("cluster-disks");
const SCAN: UnitName = UnitName("cluster-disk-scan");
const ROOM: UnitName = UnitName("cluster-disk-room");
const WATCH_PROGRAM: &str = "/usr/local/sbin/cluster-disks";
const SCAN_PROGRAM: &str = "/usr/local/sbin/cluster-disk-scan";
const HINT: &str = "/etc/profile.d/cluster-disks.sh";
/// It has no setting. That a node first gets it is what people can notice.
const HAS_QUOTAS: &str = "/etc/slurm/cluster-quotas";
/// The places of Slurm's state, and of the database and the ledger.
const CONTROLLERS_DATA: [&str; 2] = ["/var/lib/slurm", "/var/lib/cluster"];

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Background, add)],
    packages: |it| needed([(packages::QUOTA, it.sets_quotas()), (packages::EXT4, it.keeps_room())]),
    paths: &[
        WATCH_PROGRAM,
        SCAN_PROGRAM,
        HINT,
        "/usr/local/sbin/cluster-disk-room",
        "/usr/local/sbin/cluster-disk-room-stop",
    ],
    submit_lua: |_| Some(include_str!("warning.lua").into()),
    restrictions: &[Restriction {
        path: HAS_QUOTAS,
        loss: "keeps any one person from filling a disk",
    }],
    not_in_force: findings::of_outside_shares,
    not_in_force_on: findings::of_node,
    checks: &[Check {
        on: CheckedOn::EveryNode,
        ask: |_| Some(crate::calls::guards::show_disk_report("own").into()),
        judge: |_, answer| report::Report::parse(answer.text("disk-report")).alarms(),
    }],
    ..Feature::NONE
};

/// The homes or a share, on a disk of this node's.
struct Place {
    path: HostPath,
    is_share: bool,
    holds_homes: bool,
    quota: Option<Quota>,
}

fn own_places(spec: &Spec, node: &Node) -> Vec<Place> {
    let homes = spec.homes();
    let place = |path: &HostPath, share: Option<&Share>| {
        let holds_homes = homes.is_in(path);
        let quota = share.and_then(|it| it.quota).or(spec.users.quota.filter(|_| holds_homes));
        Place { path: path.clone(), is_share: share.is_some(), holds_homes, quota }
    };
    let shares = spec.storage.iter().filter(|(_, share)| serves(node, share));
    let mut places = Vec::from_iter(shares.map(|(path, share)| place(path, Some(share))));
    if spec.storage.keys().all(|it| !homes.is_in(it)) {
        places.push(place(&homes, None));
    }
    places
}

fn serves(node: &Node, share: &Share) -> bool {
    share.is_served()
        && share.server.as_ref().map_or(node.has(Role::Controller), |it| *it == node.name)
}

fn wants_quotas(spec: &Spec) -> bool {
    spec.users.quota != Some(Quota::None) || spec.has_fixed_quota()
}

impl NodeContext<'_> {
    fn sets_quotas(&self) -> bool {
        wants_quotas(self.spec) && !self.facts.traits.container
    }

    fn keeps_room(&self) -> bool {
        self.node.has(Role::Controller) && !self.facts.traits.container
    }
}

/// As the shell takes it.
fn in_kib(quota: Option<Quota>) -> String {
    match quota {
        None => "usual".into(),
        Some(Quota::None) => "none".into(),
        Some(Quota::Fixed(size)) => (size.mib() * 1024).to_string(),
    }
}

fn watch(context @ NodeContext { cluster, spec, node, .. }: &NodeContext) -> Script {
    let has_readers = |node: &Node| node.has(Role::Controller) || node.has(Role::Login);
    let is_read_elsewhere = cluster.nodes.iter().any(|it| it.name != node.name && has_readers(it));
    let usual = spec.users.quota.filter(|it| *it == Quota::None);
    let people = spec.users.accounts.iter().filter(|(_, it)| it.quota.is_some());
    let mut script = Script::of(calls::disk_watch::use_quotas(
        context.sets_quotas(),
        in_kib(usual),
        people.map(|(name, it)| format!("{name}={}", in_kib(it.quota))),
    ));
    let add = |kind, path: &str, quota, holds_homes| {
        calls::disk_watch::add_place(kind, path, in_kib(quota), holds_homes)
    };
    for Place { path, is_share, holds_homes, quota } in own_places(spec, node) {
        let kind = if is_share && is_read_elsewhere { "published" } else { "local" };
        script = script.call(add(kind, path.as_str(), quota, holds_homes));
    }
    let others = spec.storage.iter().filter(|(_, it)| !serves(node, it) && context.has_share(it));
    for (path, share) in others.filter(|_| has_readers(node)) {
        if share.is_served() {
            script = script.call(add("other", path.as_str(), None, false));
        } else if node.has(Role::Controller) {
            script = script.call(add("outside", path.as_str(), share.quota, false));
        }
    }
    if node.has(Role::Compute) {
        script = script.call(add("scratch", JOBS, None, false));
    }
    let data = CONTROLLERS_DATA.into_iter().filter(|_| node.has(Role::Controller));
    let system = ["/", "/tmp"].into_iter().chain(data);
    script
        .call_each(system.map(|it| add("system", it, None, false)))
        .call(calls::disk_watch::watch_disks())
}

fn add(context: &NodeContext, resources: &mut NodeResources) {
    let data = CONTROLLERS_DATA.into_iter().filter(|_| context.keeps_room());
    // A unit of its own, so that a restart of the other leaves the quotas on.
    let room = BootTask {
        unit: ROOM,
        description: "Keeps room on the disks for Slurm, and takes the quotas back when it is stopped",
        order: "After=local-fs.target\n",
        start: calls::disk_room::keep_room_for_slurm(data).into(),
        stop: Some(calls::disk_room::free_disks().into()),
    };
    room.add_to(resources);
    let watch_unit = format!(
        "[Unit]\nDescription=Watches who uses what on the disks, and renews people's quotas\n\
         Requires={ROOM}.service\nAfter={ROOM}.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=notify\nNotifyAccess=all\nExecStart={WATCH_PROGRAM}\nRestart=always\nRestartSec=10\n\
         RuntimeDirectory=cluster-disks\nRuntimeDirectoryPreserve=restart\nLogLevelMax=notice\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    // The kernel's cache of the names that it has seen counts as its memory, and so stays small too.
    let scan_unit = format!(
        "[Unit]\nDescription=Counts each person's files\nPartOf={WATCH}.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=oneshot\nExecStart={SCAN_PROGRAM}\nMemoryHigh=256M\nLogLevelMax=notice\n{IDLE_PRIORITY}"
    );
    if context.sets_quotas() {
        resources.configure.push(settings_file(HAS_QUOTAS, "# This node sets disk quotas.\n", &[]));
    }
    resources.configure.extend([
        program(WATCH_PROGRAM, watch(context), &[WATCH]),
        program(SCAN_PROGRAM, calls::disk_scan::scan_wanted_places(), &[]),
        settings_file(&SCAN.path(), &scan_unit, &[]),
        unit_file(WATCH, &watch_unit),
        plain_file(HINT, Content::Text(include_str!("hint.sh").into()), &[]),
    ]);
    resources.service(WATCH, ServiceState::Running);
}

mod calls {
    use crate::calls::*;

    cluster_host::calls! {
        disk_judge in "disk-judge.sh" {}
        disk_room in "disk-room.sh" {
            keep_room_for_slurm(; paths);
            free_disks();
        }
        disk_scan in "disk-scan.sh" {
            scan_wanted_places();
        }
        disk_watch in "disk-watch.sh" needs [disks, disk_judge, disk_room, disk_scan, quotas] {
            use_quotas(is_wanted, usual; people);
            add_place(kind, path, quota, holds_homes);
            watch_disks();
        }
        quotas in "quotas.sh" needs [disk_room] {}
    }
}
