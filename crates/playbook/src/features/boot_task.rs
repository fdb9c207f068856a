//! A script that runs at each boot, and again when its text changes.

use cluster_core::model::names::fixed;
use cluster_host::{
    resource::{Resource, Service, ServiceState},
    script::Script,
};

use super::{program, settings_file};

pub(super) struct BootTask<'a> {
    /// Of its unit and its program.
    pub(super) name: &'a str,
    pub(super) description: &'a str,
    /// Further lines of its `[Unit]`.
    pub(super) order: &'a str,
    pub(super) start: Script,
    /// What takes it back.
    pub(super) stop: Option<Script>,
}

impl BootTask<'_> {
    /// Its files, and its service, which is up once the script has succeeded.
    pub(super) fn resources(self) -> (Vec<Resource>, Resource) {
        let Self { name, description, order, start, stop } = self;
        let path = format!("/usr/local/sbin/{name}");
        let stop_line =
            if stop.is_some() { format!("ExecStop={path}-stop\n") } else { String::new() };
        let unit = format!(
            "[Unit]\nDescription={description}\n{order}\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
             ExecStart={path}\n{stop_line}TimeoutStartSec=15min\nTimeoutStopSec=3min\n\n[Install]\nWantedBy=multi-user.target\n"
        );
        let mut files = vec![
            program(&path, start),
            settings_file(&format!("/etc/systemd/system/{name}.service"), &unit, &[name]),
        ];
        if let Resource::File(file) = &mut files[0] {
            file.restarts.push(fixed(name));
        }
        files.extend(stop.map(|it| program(&format!("{path}-stop"), it)));
        (files, Resource::Service(Service { unit: fixed(name), state: ServiceState::Running }))
    }
}
