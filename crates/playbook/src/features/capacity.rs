//! What Slurm and jobs are told of machines that the cloud lends only for a time.

use std::collections::BTreeMap;

use cluster_core::{
    model::{hostlist, names::fixed},
    spec::Role,
};
use cluster_host::{resource::ServiceState, script::Script};

use super::{NodeContext, NodeResources, boot_task::BootTask, program, settings_file};
use crate::{calls, slurm::Unavailable};

const NOTICE: &str = "cluster-spot-notice";

/// Comes after slurmctld.
pub(super) fn add_windows(
    NodeContext { cluster, node, .. }: &NodeContext,
    resources: &mut NodeResources,
) {
    if !node.has(Role::Controller) {
        return;
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for node in &cluster.nodes {
        if let Some((group, window)) =
            node.elastic.as_ref().and_then(|it| Some((&it.group, it.window.as_ref()?)))
        {
            groups.entry((group, window.start, window.end)).or_default().push(&node.name);
        }
    }
    if groups.is_empty() {
        return;
    }
    let forget = || Script::strict().call(calls::windows::forget_windows());
    let (files, service) = BootTask {
        name: "cluster-windows",
        description: "Tells Slurm when reserved nodes can run",
        order: "After=slurmctld.service\n",
        start: groups.iter().fold(forget(), |script, ((group, start, end), nodes)| {
            script.call(calls::windows::keep_window(&group, hostlist::fold(nodes), &start, &end))
        }),
        stop: Some(forget()),
    }
    .resources();
    resources.configure.extend(files);
    resources.services.push(service);
}

/// Comes after slurmd.
pub(super) fn add_spot_notice(
    NodeContext { cluster, node, .. }: &NodeContext,
    resources: &mut NodeResources,
) {
    if !cluster.elastic_settings(node).is_some_and(|it| it.spot) {
        return;
    }
    let (path, reason) = (
        format!("/usr/local/sbin/{NOTICE}"),
        Unavailable::Lost.reason("AWS is taking this spot instance back"),
    );
    let unit = format!(
        "[Unit]\nDescription=Warns jobs before this spot instance is taken back\nAfter=slurmd.service\n\n\
         [Service]\nExecStart={path}\nRemainAfterExit=yes\nRestart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n"
    );
    resources.configure.extend([
        program(&path, Script::of(calls::spot_notice::warn_jobs(&node.name, &reason))),
        settings_file(&format!("/etc/systemd/system/{NOTICE}.service"), &unit, &[NOTICE]),
    ]);
    resources.service(fixed(NOTICE), ServiceState::Running);
}
