//! A node's resources, and the kinds of file that many features write.

use cluster_core::model::names::Unit;

use super::{cloud_storage::LUSTRE_CLIENT, prelude::*};

pub(super) const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Lines for a service that must never be in anyone's way.
pub(super) const IDLE_PRIORITY: &str = "Nice=19\nCPUWeight=1\nIOSchedulingClass=idle\nIOWeight=1\n";
pub(super) const HEADER: &str = "# Written by `cluster up`; `cluster down` takes it back.\n";

/// One node's resources, in the order in which they are applied.
#[derive(Debug, Default, PartialEq)]
pub struct NodeResources {
    /// The packages, what must precede them, and what other nodes need of this one. None of it
    /// depends on what installing reveals.
    pub prepare: Vec<Resource>,
    pub(super) configure: Vec<Resource>,
    /// With what needs one of them to be running.
    pub(super) services: Vec<Resource>,
}

impl NodeResources {
    pub fn all(&self) -> impl Iterator<Item = &Resource> + Clone {
        self.prepare.iter().chain(&self.configure).chain(&self.services)
    }

    /// What an image can hold: the first round, less secrets and who may log in.
    pub fn for_image(&self) -> impl Iterator<Item = &Resource> + Clone {
        self.prepare.iter().filter(|resource| match resource {
            Resource::File(File {
                content: Content::Secret(_) | Content::WithPassword(..),
                ..
            }) => false,
            Resource::File(File { path, .. }) | Resource::Directory(Directory { path, .. }) => {
                !path.is_in("/etc/ssh")
            }
            Resource::Service(Service { unit, .. }) => *unit == LUSTRE_CLIENT,
            other => {
                matches!(other, Resource::Account(_) | Resource::Packages(_) | Resource::Hooks(_))
            }
        })
    }

    /// A service is turned off before any file changes, and started after all have.
    pub(super) fn service(&mut self, unit: impl Into<Unit>, state: ServiceState) {
        match state {
            ServiceState::Off => self.configure.insert(0, service(unit, state)),
            _ => self.services.push(service(unit, state)),
        }
    }
}

/// The packages whose condition holds.
pub(super) fn needed<const N: usize>(packages: [(Package, bool); N]) -> Vec<Package> {
    packages.into_iter().filter_map(|(package, is_needed)| is_needed.then_some(package)).collect()
}

pub(super) fn service(unit: impl Into<Unit>, state: ServiceState) -> Resource {
    Resource::Service(Service { unit: unit.into(), state })
}

pub(super) fn file(
    path: &str,
    content: Content,
    access: Access,
    restarts: &[UnitName],
) -> Resource {
    let restarts = restarts.iter().copied().map(Unit::from).collect();
    Resource::File(File { path: built_in(path), content, access, restarts })
}

/// A file of root's in which `#` begins a comment.
pub(super) fn settings_file(path: &str, text: &str, restarts: &[UnitName]) -> Resource {
    plain_file(path, Content::Text(format!("{HEADER}{text}")), restarts)
}

/// One that everyone may read, and that has no header.
pub(super) fn plain_file(path: &str, content: Content, restarts: &[UnitName]) -> Resource {
    file(path, content, Access::ROOT_FILE, restarts)
}

/// A unit that restarts when its text changes.
pub(super) fn unit_file(unit: UnitName, text: &str) -> Resource {
    settings_file(&unit.path(), text, &[unit])
}

pub(super) fn executable(path: &str, text: impl Into<String>, restarts: &[UnitName]) -> Resource {
    file(path, Content::Text(text.into()), Access::ROOT_EXECUTABLE, restarts)
}

/// A program of root's that makes the calls of `script`. Its status is 0, unless a function exits or the
/// script is strict.
pub(super) fn program(path: &str, script: impl Into<Script>, restarts: &[UnitName]) -> Resource {
    let bytes = [b"#!/bin/sh\n", HEADER.as_bytes(), &script.into().to_bytes()].concat();
    file(path, Content::Bytes(bytes.into()), Access::ROOT_EXECUTABLE, restarts)
}

pub(super) fn directory(path: &str, access: Access) -> Resource {
    Resource::Directory(Directory { path: built_in(path), access, disposable: false })
}

/// It goes, with all in it, once it is not wanted.
pub(super) fn disposable_directory(path: &str, owner: &'static str, mode: u32) -> Resource {
    let access = Access { owner, mode };
    Resource::Directory(Directory { path: built_in(path), access, disposable: true })
}

/// For as long as the facts call for it.
pub(super) fn one_time_task(
    action: Action,
    description: &str,
    call: impl Into<Script>,
    restarts: &[UnitName],
) -> Resource {
    let (description, restarts) =
        (description.into(), restarts.iter().copied().map(Unit::from).collect());
    Resource::OneTimeTask(OneTimeTask { action, description, restarts, script: call.into() })
}

/// Makes `unit` come back whenever it fails, however late the network or the controller is.
pub(super) fn drop_in(unit: UnitName, unit_lines: &str, service_lines: &str) -> Resource {
    let text = format!(
        "[Unit]\nStartLimitIntervalSec=0\n{unit_lines}\n\
         [Service]\nRestart=on-failure\nRestartSec=5\n{service_lines}"
    );
    settings_file(&format!("{}.d/cluster.conf", unit.path()), &text, &[unit])
}

/// Replaces the package's file. Up to Slurm 23.11 that one calls an init script which gives up on
/// a node with no slurm.conf, so the daemon would go on writing to a deleted log.
pub(super) fn log_rotation(daemon: UnitName) -> Resource {
    let text = format!(
        "{}/{daemon}.log {{\n  size 20M\n  rotate 10\n  compress\n  delaycompress\n  missingok\n  nocreate\n  \
         postrotate\n    systemctl kill --kill-whom=main --signal=USR2 {daemon} || true\n  endscript\n}}\n",
        slurm::LOG_DIRECTORY
    );
    settings_file(&format!("/etc/logrotate.d/{daemon}"), &text, &[])
}

/// Keeps slurmd from starting while one of `paths` is not mounted.
pub(super) fn require_mounts(name: &str, paths: &[HostPath]) -> Resource {
    let check = |path| format!("ExecStartPre=grep -qF \" {path} \" /proc/self/mounts\n");
    let text = format!("[Service]\n{}", join(paths.iter().map(check), ""));
    settings_file(&format!("{}.d/{name}.conf", units::SLURMD.path()), &text, &[units::SLURMD])
}

/// A command that runs again and again: a timer, and the service of the same name.
pub(super) struct Timer<'a> {
    pub unit: UnitName,
    pub description: &'a str,
    pub has_start_limit: bool,
    /// Further lines of the service's `[Unit]`.
    pub order: &'a str,
    /// The lines of its `[Service]`.
    pub service: &'a str,
    pub first_after_seconds: u64,
    pub repeat: Repeat,
}

pub(super) enum Repeat {
    SecondsAfterStart(u64),
    SecondsAfterEnd(u64),
}

impl Timer<'_> {
    pub(super) fn add_to(self, resources: &mut NodeResources) {
        let Self { unit, description, order, service, first_after_seconds, .. } = self;
        let limit = if self.has_start_limit { "" } else { "StartLimitIntervalSec=0\n" };
        let start = format!("[Unit]\nDescription={description}\n{limit}");
        let repeat = match self.repeat {
            Repeat::SecondsAfterStart(seconds) => format!("OnUnitActiveSec={seconds}"),
            Repeat::SecondsAfterEnd(seconds) => format!("OnUnitInactiveSec={seconds}"),
        };
        let service = format!("{start}{order}\n[Service]\nType=oneshot\n{service}");
        let timer = format!(
            "{start}\n[Timer]\nOnActiveSec={first_after_seconds}\n{repeat}\nAccuracySec=1\n\n\
             [Install]\nWantedBy=timers.target\n"
        );
        let service_path = unit.path().replace(".timer", ".service");
        resources
            .configure
            .extend([settings_file(&service_path, &service, &[]), unit_file(unit, &timer)]);
        resources.service(unit, ServiceState::Running);
    }
}

/// A script that runs at each boot, and again when its text changes. Its service is up once it has succeeded.
pub(super) struct BootTask<'a> {
    /// Its program in /usr/local/sbin has this name too.
    pub unit: UnitName,
    pub description: &'a str,
    /// Further lines of its `[Unit]`.
    pub order: &'a str,
    pub start: Script,
    /// What takes it back.
    pub stop: Option<Script>,
}

impl BootTask<'_> {
    pub(super) fn files(self) -> Vec<Resource> {
        let Self { unit, description, order, start, stop } = self;
        let path = format!("/usr/local/sbin/{unit}");
        let stop_line = join(stop.as_ref().map(|_| format!("ExecStop={path}-stop\n")), "");
        let text = format!(
            "[Unit]\nDescription={description}\n{order}\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
             ExecStart={path}\n{stop_line}TimeoutStartSec=15min\nTimeoutStopSec=3min\n\n[Install]\nWantedBy=multi-user.target\n"
        );
        let mut files = vec![program(&path, start, &[unit]), unit_file(unit, &text)];
        files.extend(stop.map(|it| program(&format!("{path}-stop"), it, &[])));
        files
    }

    pub(super) fn add_to(self, resources: &mut NodeResources) {
        resources.service(self.unit, ServiceState::Running);
        resources.configure.extend(self.files());
    }
}
