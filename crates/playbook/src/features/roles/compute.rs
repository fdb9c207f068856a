//! The compute role: slurmd, which fetches its config from the controller.

use cluster_host::names::{OPTIONS_FILE, OWN_DIGEST};

use crate::{features::prelude::*, slurm::CONTROLLER_PORT};

const UNIT: UnitName = units::SLURMD;
const MAKE_DEVICES: &str = "/etc/slurm/cluster-gpu-devices";
/// A desktop suspends when nobody types, and a laptop when its lid is closed, however busy its jobs are.
const NO_SLEEP: UnitName = UnitName("cluster-no-sleep");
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
        resources.prepare.push(executable(MAKE_DEVICES, include_str!("gpu-devices.sh"), &[]));
        service += &format!("ExecStartPre=-{MAKE_DEVICES}\n");
    }
    if node.has(Role::Compute) && node.machine.is_none() && node.elastic.is_none() {
        resources.prepare.push(settings_file(&NO_SLEEP.path(), NO_SLEEP_TEXT, &[UNIT]));
        unit += &format!("Wants={NO_SLEEP}.service\n");
    }
    resources.prepare.push(drop_in(UNIT, &unit, &service));

    if !node.has(Role::Compute) {
        return resources.service(UNIT, ServiceState::Off);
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
    resources.service(UNIT, ServiceState::Running);
}
