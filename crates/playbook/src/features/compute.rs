//! The compute role: slurmd, which fetches its config from the controller.

use cluster_core::{model::names::fixed, spec::Role};
use cluster_host::{
    names::{OPTIONS_FILE, OWN_DIGEST},
    resource::{Access, Content, ServiceState},
};

use super::{NodeContext, NodeResources, drop_in, file, log_rotation, settings_file};
use crate::slurm::CONTROLLER_PORT;

const UNIT: &str = "slurmd";
const MAKE_DEVICES: &str = "/etc/slurm/cluster-gpu-devices";
/// A desktop suspends when nobody types, and a laptop when its lid is closed, however busy its jobs are.
const NO_SLEEP: &str = "cluster-no-sleep.service";
const NO_SLEEP_TEXT: &str = "[Unit]
Description=Keeps the node from suspending while slurmd runs
PartOf=slurmd.service
After=systemd-logind.service
StartLimitIntervalSec=0

[Service]
ExecStart=systemd-inhibit --what=sleep:handle-lid-switch --mode=block --who=slurmd \"--why=Jobs may run here\" sleep infinity
Restart=always
RestartSec=30
";

pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    let NodeContext { cluster, config, node, .. } = context;

    // Every node gets the package, whose slurmd would start at once and hold apt up for 90 s.
    // Tying it to its options keeps it still, and leaves nothing to undo if a run is killed.
    let mut unit = format!("ConditionPathExists=\nConditionPathExists={OPTIONS_FILE}\n");
    // Running jobs find the config through /run/slurm, so that must outlast a restart.
    let mut service = format!("EnvironmentFile={OPTIONS_FILE}\nRuntimeDirectoryPreserve=restart\n");
    if !node.gpus.is_empty() {
        let text = Content::Text(include_str!("../../shell/gpu-devices.sh").into());
        resources.prepare.push(file(MAKE_DEVICES, text, Access::ROOT_EXECUTABLE, &[]));
        service += &format!("ExecStartPre=-{MAKE_DEVICES}\n");
    }
    if node.has(Role::Compute) && node.machine.is_none() && node.elastic.is_none() {
        let path = format!("/etc/systemd/system/{NO_SLEEP}");
        resources.prepare.push(settings_file(&path, NO_SLEEP_TEXT, &[UNIT]));
        unit += &format!("Wants={NO_SLEEP}\n");
    }
    resources.prepare.push(drop_in(UNIT, &unit, &service));

    if !node.has(Role::Compute) {
        return resources.service(fixed(UNIT), ServiceState::Off);
    }
    // The digest turns a change on the controller into one here, even for a node that was off.
    let options = format!(
        "# For the config {}\n{OWN_DIGEST} {}\nSLURMD_OPTIONS=\"--conf-server {}:{CONTROLLER_PORT} -N {}\"\n",
        config.digest,
        config.digest_for(cluster, node),
        cluster.controller.address,
        node.name
    );
    resources.configure.push(log_rotation(UNIT));
    resources.configure.push(settings_file(OPTIONS_FILE, &options, &[UNIT]));
    resources.service(fixed(UNIT), ServiceState::Running);
}
