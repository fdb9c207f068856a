//! What Slurm and jobs are told of machines that the cloud lends only for a time.

use std::collections::BTreeMap;

use cluster_core::model::hostlist;

use super::prelude::*;
use crate::slurm::Unavailable;

const NOTICE: UnitName = UnitName("cluster-spot-notice");

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::AfterController, add_windows), (Stage::AfterCompute, add_spot_notice)],
    paths: &[
        "/usr/local/sbin/cluster-windows",
        "/usr/local/sbin/cluster-windows-stop",
        "/usr/local/sbin/cluster-spot-notice",
    ],
    ..Feature::NONE
};

fn add_windows(NodeContext { cluster, node, .. }: &NodeContext, resources: &mut NodeResources) {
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
    let task = BootTask {
        unit: UnitName("cluster-windows"),
        description: "Tells Slurm when reserved nodes can run",
        order: "After=slurmctld.service\n",
        start: forget().call_each(groups.iter().map(|((group, start, end), nodes)| {
            calls::windows::keep_window(group, hostlist::fold(nodes), start, end)
        })),
        stop: Some(forget()),
    };
    task.add_to(resources);
}

fn add_spot_notice(NodeContext { cluster, node, .. }: &NodeContext, resources: &mut NodeResources) {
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
        program(&path, calls::spot_notice::warn_jobs(&node.name, &reason), &[]),
        unit_file(NOTICE, &unit),
    ]);
    resources.service(NOTICE, ServiceState::Running);
}

pub(super) mod calls {
    cluster_host::calls! {
        spot_notice in "spot-notice.sh" {
            warn_jobs(node, reason);
        }
        windows in "windows.sh" {
            forget_windows();
            keep_window(group, nodes, start, end);
        }
    }
}
