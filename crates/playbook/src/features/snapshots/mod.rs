//! Snapshots of people's files, in a repository of restic's.
//!
//! The *server*, which has the homes on its disks, takes them. The *target* stores them, and is the server itself
//! if there is no other node. The other nodes that people log in to relay their questions to the server.

pub mod report;

use cluster_core::spec::Snapshots;

use super::{
    backups::{
        FIRST_SECONDS,
        receiver::{self, key_line},
    },
    prelude::*,
};
use crate::cluster::Safekeeping;

/// On the server: the key, the report, and the store if it is the target too. On AWS, that outlives `down`.
pub(super) const DATA: &str = "/var/lib/cluster/snapshots";
const PROGRAM: &str = "/usr/local/sbin/cluster-snapshots";
const STORE: &str = "/usr/local/sbin/cluster-snapshot-store";
const RESTIC: &str = "/usr/local/sbin/cluster-restic";
const ASK: &str = "/usr/local/sbin/cluster-snapshots-ask";
const ANSWER: &str = "/usr/local/sbin/cluster-snapshots-answer";
const CACHE: &str = "/var/cache/cluster-snapshots";
const REPORT_COPY: &str = "/run/cluster-snapshots-report";
const SOCKET: UnitName = UnitName("cluster-snapshots.socket");
const TIMER: UnitName = UnitName("cluster-snapshots.timer");
const DAY: u64 = 86_400;
/// A snapshot that failed is tried again after this long, at most.
const TICK_SECONDS: u64 = 3600;
const REPORT_COPY_SECONDS: u64 = 300;

/// What can be made or downloaded again. Whole environments are left out only under names that hold nothing else,
/// since people also make one in the directory of their project.
const LEFT_OUT: &str = ".cache __pycache__ site-packages .venv node_modules .npm .conda/pkgs .conda/envs .pixi/envs \
    .rustup .cargo/registry .vscode-server .cursor-server .nv/ComputeCache .triton/cache .apptainer/cache \
    .singularity/cache .local/share/Trash .local/share/containers .local/share/docker .local/share/uv";

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::Servers, add_store),
        (Stage::Servers, add_server),
        (Stage::Background, add_relay),
    ],
    packages,
    paths: &[PROGRAM, STORE, RESTIC, ASK, ANSWER, CACHE],
    leftovers: &[REPORT_COPY],
    logs: &[Log {
        rank: 95,
        name: "backups",
        source: LogSource::Journal(&[UnitName("cluster-backup"), UnitName("cluster-snapshots")]),
    }],
    grants,
    checks: &[report::CHECK],
    ..Feature::NONE
};

/// The cluster's snapshots, with the nodes that take and that store them.
struct Layout<'a> {
    settings: &'a Snapshots,
    server: &'a Node,
    target: &'a Node,
}

impl<'a> Layout<'a> {
    fn of(&NodeContext { cluster, spec, .. }: &NodeContext<'a>) -> Option<Self> {
        let server = Safekeeping::server(spec, &cluster.nodes)?;
        let target = cluster.safekeeping.snapshots_on.as_ref().and_then(|it| cluster.node(it));
        Some(Self { settings: spec.snapshots.as_ref()?, server, target: target.unwrap_or(server) })
    }

    fn is_relay(&self, node: &Node) -> bool {
        let has_logins = node.has(Role::Controller) || node.has(Role::Login);
        has_logins && node.name != self.server.name && node.elastic.is_none()
    }

    /// The settings of the program on the server and on the relays, and the file with the keys of its `peer`.
    fn begin_program(&self, peer: Option<&Node>) -> (Script, Option<Resource>) {
        let Snapshots { every, max_file, .. } = self.settings;
        let (server, target) = (&self.server.name, &self.target.name);
        let script =
            Script::of(calls::snapshot_settings::use_schedule(every.0.as_secs(), server, target))
                .call(calls::left_out::use_left_out(max_file.mib(), LEFT_OUT.split_whitespace()))
                .call(calls::left_out::do_left_out_task());
        let Some((peer, sshd)) = peer.and_then(|it| Some((it, it.sshd.as_ref()?))) else {
            return (script, None);
        };
        let known = join(sshd.host_keys.iter().map(|key| format!("snapshots {key}\n")), "");
        (
            script.call(calls::snapshot_settings::use_peer(peer.address, sshd.port_number())),
            Some(settings_file("/var/lib/cluster/snapshots-known-hosts", &known, &[])),
        )
    }
}

fn packages(context: &NodeContext) -> Vec<Package> {
    let Some(layout) = Layout::of(context) else { return Vec::new() };
    let (takes, stores) =
        (layout.server.name == context.node.name, layout.target.name == context.node.name);
    needed([
        (packages::RESTIC, takes || stores),
        (packages::RCLONE, takes || stores),
        (packages::AGE, takes && !context.cluster.recipients().is_empty()),
        (packages::SSH_CLIENT, (takes && !stores) || layout.is_relay(context.node)),
    ])
}

fn grants(spec: &Spec, grants: &mut Grants) {
    let Some(snapshots) = &spec.snapshots else { return };
    // Under the backups' section, since a config that turns both off is no less like the cluster's.
    let whole =
        grants.add("backups", LossKind::Data, "turns off", "the snapshots of people's files");
    for path in &snapshots.paths {
        grants.detail(&whole, LossKind::Data, "stops taking snapshots of", path);
    }
}

/// What other nodes' host keys may do through the receiving account of this node.
pub(super) fn key_lines(context: &NodeContext) -> Vec<String> {
    let Some(layout) = Layout::of(context) else { return Vec::new() };
    let lines = |from: &Node, command| {
        let keys = from.sshd.iter().flat_map(|it| &it.host_keys);
        Vec::from_iter(keys.map(|key| key_line(from, key, command)))
    };
    if layout.server.name == context.node.name {
        let relays = context.cluster.nodes.iter().filter(|it| layout.is_relay(it));
        relays.flat_map(|it| lines(it, ASK)).collect()
    } else if layout.target.name == context.node.name {
        lines(layout.server, STORE)
    } else {
        Vec::new()
    }
}

/// How many of the newest are kept, and of the first in each day, week and four weeks.
fn thinning(Snapshots { every, keep, .. }: &Snapshots) -> [u64; 4] {
    let newest = (2 * DAY / every.0.as_secs()).clamp(3, 48);
    // The period under way is one of them.
    let periods = |days: u64, most: u64| match keep.0 / days {
        0 => 0,
        _ => keep.0.div_ceil(days).min(most) + 1,
    };
    [newest, periods(1, 14), periods(7, 8), periods(28, u64::MAX)]
}

/// The server has one too, for snapshots that have yet to move. All is there after the first round, for a restore.
fn add_store(context: &NodeContext, resources: &mut NodeResources) {
    let is_here =
        |it: &Layout| [it.server, it.target].iter().any(|it| it.name == context.node.name);
    let Some(layout) = Layout::of(context).filter(is_here) else { return };
    let mut place = format!("{DATA}/store");
    if layout.server.name != context.node.name {
        place = format!("{}/snapshots", receiver::HOME);
        resources.prepare.push(directory(&place, receiver::PRIVATE));
    }
    let [newest, days, weeks, months] = thinning(layout.settings);
    let has_admin_keys = !context.cluster.recipients().is_empty();
    let script = Script::strict()
        .call(calls::store::use_thinning(newest, days, weeks, months))
        .call(calls::store::serve_store(place, &context.spec.name, has_admin_keys));
    resources.prepare.push(program(STORE, script, &[]));
}

fn add_server(
    context @ NodeContext { cluster, spec, node, .. }: &NodeContext,
    resources: &mut NodeResources,
) {
    let Some(layout) = Layout::of(context).filter(|it| it.server.name == node.name) else { return };
    let (script, known_hosts) =
        layout.begin_program(Some(layout.target).filter(|it| it.name != node.name));
    let (homes, others) = (join(spec.homes_in_snapshots(), " "), join(&layout.settings.paths, " "));
    let script = script
        .call(calls::sources::use_sources(homes, others))
        .call(calls::repository::use_admin_keys(cluster.recipients()))
        .call(calls::snapshot_tasks::do_snapshot_task());
    resources.prepare.extend(known_hosts);
    resources.prepare.extend([
        disposable_directory(CACHE, "root", 0o700),
        executable(RESTIC, include_str!("restic.sh"), &[]),
        program(PROGRAM, script, &[]),
    ]);
    let every = layout.settings.every.0.as_secs();
    let timer = Timer {
        unit: TIMER,
        description: "Takes a snapshot of people's files",
        has_start_limit: false,
        // So that `down` ends a snapshot that is under way.
        order: &format!("PartOf={TIMER}\n"),
        service: &format!("ExecStart={PROGRAM} run\nMemoryHigh=25%\n{IDLE_PRIORITY}"),
        first_after_seconds: every.min(FIRST_SECONDS),
        repeat: Repeat::SecondsAfterEnd(every.min(TICK_SECONDS)),
    };
    timer.add_to(resources);
    add_socket(resources, "");
}

fn add_relay(context: &NodeContext, resources: &mut NodeResources) {
    let Some(layout) = Layout::of(context).filter(|it| it.is_relay(context.node)) else { return };
    let (script, known_hosts) = layout.begin_program(Some(layout.server));
    resources.configure.extend(known_hosts);
    resources.configure.push(program(PROGRAM, script.call(calls::relay::do_relay_task()), &[]));
    let timer = Timer {
        unit: TIMER,
        description: "Fetches the report on the snapshots",
        has_start_limit: false,
        order: "",
        service: &format!("ExecStart={PROGRAM} run\nTimeoutStartSec=2min\nLogLevelMax=notice\n"),
        first_after_seconds: 30,
        repeat: Repeat::SecondsAfterEnd(REPORT_COPY_SECONDS.min(layout.settings.every.0.as_secs())),
    };
    timer.add_to(resources);
    add_socket(resources, " relay");
}

/// The socket is a file, and has no port.
fn add_socket(resources: &mut NodeResources, argument: &str) {
    let socket = format!(
        "[Unit]\nDescription=Gives people their own files from the snapshots\n\n\
         [Socket]\nListenStream=/run/{SOCKET}\nAccept=yes\nRemoveOnStop=yes\nMaxConnections=256\n\
         MaxConnectionsPerSource=16\nTriggerLimitIntervalSec=0\n\n[Install]\nWantedBy=sockets.target\n"
    );
    let service = format!(
        "[Unit]\nDescription=Answers a question about the snapshots\nCollectMode=inactive-or-failed\n\n\
         [Service]\nExecStart={ANSWER}{argument}\nStandardInput=socket\nStandardError=journal\nNice=10\n\
         IgnoreSIGPIPE=no\nLogLevelMax=notice\nSyslogLevel=notice\n"
    );
    resources.configure.extend([
        executable(ASK, include_str!("ask.pl"), &[]),
        executable(ANSWER, include_str!("answer.pl"), &[]),
        settings_file("/etc/systemd/system/cluster-snapshots@.service", &service, &[]),
        unit_file(SOCKET, &socket),
    ]);
    resources.service(SOCKET, ServiceState::Running);
}

pub mod calls {
    use crate::calls::*;

    cluster_host::calls! {
        bring_back in "bring-back.sh" needs [files, snapshot_settings] {
            await_homes();
            end_awaiting_homes();
            show_key_copies(cluster) -> "key-copies";
            show_all_snapshots() -> "snapshots";
            save_snapshot_key();
            begin_directory(directory);
            fetch_directory(snapshot; options);
            place_directory();
        }
        left_out in "left-out.sh" needs [snapshot_settings] {
            use_left_out(mib; names);
            do_left_out_task();
        }
        relay in "relay.sh" needs [snapshot_settings] {
            do_relay_task();
        }
        report_lines in "report-lines.sh" needs [snapshot_settings] {}
        repository in "repository.sh" needs [report_lines] {
            use_admin_keys(; keys);
        }
        snapshot_requests in "snapshot-requests.sh" {
            take_snapshot_now();
            share_snapshot_key();
            renew_snapshot_report();
            show_snapshot_report();
            require_snapshots() or_exit;
            show_snapshot_answer(; words) -> "answer";
            show_real_path(section, path);
            show_left_out(path) -> "left-out";
            use_version(snapshot, path, kind, mode, owner, modified);
            fetch_version(directory; names);
        }
        snapshot_settings in "snapshot-settings.sh" {
            use_schedule(seconds, server, target);
            use_peer(address, port);
            enter_snapshots();
        }
        snapshot_tasks in "snapshot-tasks.sh" needs [take, upkeep] {
            do_snapshot_task();
        }
        sources in "sources.sh" needs [report_lines] {
            use_sources(homes, others);
        }
        store in "store.sh" {
            use_thinning(newest, days, weeks, months);
            serve_store(directory, cluster, has_admin_keys);
        }
        take in "take.sh" needs [left_out, report_lines, repository, sources] {}
        upkeep in "upkeep.sh" needs [report_lines] {}
    }
}

#[cfg(test)]
mod tests;
