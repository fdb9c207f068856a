//! The controller role: slurmctld, and the config that it serves to the nodes.

use crate::features::{accounting, backups, prelude::*};

const UNIT: UnitName = units::SLURMCTLD;

pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    if !context.node.has(Role::Controller) {
        return resources.service(UNIT, ServiceState::Off);
    }
    // Without its state, slurmctld would start afresh and forget every job.
    let mut needs = String::from("After=nss-user-lookup.target\n");
    if context.facts.traits.data_disk {
        needs += "RequiresMountsFor=/var/lib/slurm\n";
    }
    // Naming the database makes another one restart it.
    if let Some(database) = context.database() {
        needs += &format!("# For the database {}\nAfter=slurmdbd.service\n", database.label());
    }
    resources.configure.extend([
        // Debian 12's unit makes no directory for the pid file.
        drop_in(
            UNIT,
            &needs,
            &format!(
                "PIDFile=\nRuntimeDirectory=slurmctld\n{}{}",
                accounting::create_qos(context.cluster),
                backups::before_slurmctld()
            ),
        ),
        log_rotation(UNIT),
    ]);
    resources.configure.extend(served_files(context.config));
    resources.service(UNIT, ServiceState::Running);
}

pub fn served_files(config: &Config) -> Vec<Resource> {
    let served = |path, content| plain_file(path, content, &[UNIT]);
    let mut files = vec![
        // First, so that nothing that Slurm reads has changed if it is rejected.
        served("/etc/slurm/slurm.conf", Content::SlurmConf(config.slurm.clone())),
        served("/etc/slurm/cgroup.conf", Content::Text(config.cgroup.clone())),
        served("/etc/slurm/gres.conf", Content::Text(config.gres.clone())),
    ];
    files.extend(
        config.topology.clone().map(|it| served("/etc/slurm/topology.conf", Content::Text(it))),
    );
    files
}
