//! The timer with which a compute node checks itself and samples its cards.
//!
//! It is no `HealthCheckProgram`, so a site's own keeps its interval and its node states.

use cluster_core::{
    model::names::fixed,
    spec::{Backing, Role},
};
use cluster_host::{resource::ServiceState, script::Script};

use super::{NodeContext, NodeResources, driver, program, settings_file};
use crate::{
    calls,
    slurm::{CONTROLLER_PORT, SPOOL_DIRECTORY},
};

const PROGRAM: &str = "/usr/local/sbin/cluster-health";
const TIMER: &str = "cluster-health.timer";

pub(super) fn add(context @ NodeContext { node, .. }: &NodeContext, resources: &mut NodeResources) {
    if !node.has(Role::Compute) {
        return;
    }
    let start =
        "[Unit]\nDescription=Checks the node, and samples its GPUs\nStartLimitIntervalSec=0\n\n";
    // A process that hangs in a driver must not hold up the next pass. Whoever can read a lock file
    // can hold it, so the directory is root's alone.
    let service = format!(
        "{start}[Service]\nType=oneshot\nExecStart={PROGRAM}\nTimeoutStartSec=150\nKillMode=process\nLogLevelMax=notice\n\
         RuntimeDirectory=cluster-health\nRuntimeDirectoryMode=0700\nRuntimeDirectoryPreserve=yes\n"
    );
    let timer = format!(
        "{start}[Timer]\nOnActiveSec=5\nOnUnitActiveSec=30\nAccuracySec=1\n\n[Install]\nWantedBy=timers.target\n"
    );
    resources.configure.extend([
        program(PROGRAM, pass(context)),
        settings_file("/etc/systemd/system/cluster-health.service", &service, &[]),
        settings_file("/etc/systemd/system/cluster-health.timer", &timer, &[TIMER]),
    ]);
    resources.service(fixed(TIMER), ServiceState::Running);
}

fn pass(context @ NodeContext { cluster, node, facts, .. }: &NodeContext) -> Script {
    let (spec, cards) = (&cluster.spec, cards(context));
    let controller = format!("{}:{CONTROLLER_PORT}", cluster.controller.address);
    let mut script = Script::of(calls::health::begin_pass(&node.name, &controller));
    script = script.call(calls::lost_jobs::mend_lost_jobs());
    if !cards.is_empty() {
        if spec.health {
            script = script.call(calls::health_gpus::check_xids(
                cards.iter().map(|[index, _, address]| format!("{index}:{address}")),
            ));
        }
        script = cards.iter().fold(
            script.call(calls::health_gpus::look_at_driver()),
            |it, [index, uuid, address]| {
                it.call(calls::health_gpus::look_at_card(index, uuid, address))
            },
        );
    }
    if spec.health {
        let system = ["/", "/tmp", SPOOL_DIRECTORY].map(|path| ["system", path]);
        let shares = spec.storage.iter().filter(|(_, share)| context.has_share(share)).map(
            |(path, share)| {
                [
                    if matches!(share.backing, Some(Backing::Nfs(_))) { "other" } else { "share" },
                    path.as_str(),
                ]
            },
        );
        let homes = spec.homes();
        let homes = Some(["share", homes.as_str()])
            .filter(|_| spec.storage.keys().all(|it| !homes.is_in(it)));
        script = system
            .into_iter()
            .chain(shares)
            .chain(homes)
            .fold(script, |it, [kind, path]| it.call(calls::health::check_disk(kind, path)));
        script = script.call(calls::health::report_health());
    }
    if cards.is_empty() {
        return script;
    }
    script = script.call(calls::health_gpus::look_at_processes());
    if driver::held_packages(spec, node, facts).is_some() {
        script = script.call(calls::health_gpus::look_at_updates(driver::LIST_UPDATES));
    }
    script.call(calls::health_gpus::publish_samples())
}

/// The index, UUID and address of each card that jobs get. An elastic node's record has only made-up ones.
fn cards(NodeContext { node, facts, .. }: &NodeContext) -> Vec<[String; 3]> {
    let working =
        facts.gpus.cards.iter().filter_map(|(address, card)| Some((address, card.as_ref()?)));
    let offered = working.zip(&node.gpus).enumerate().filter(|(_, (_, gpu))| !gpu.excluded);
    offered
        .map(|(index, ((address, card), _))| {
            [index.to_string(), card.uuid.to_string(), address.to_string().to_uppercase()]
        })
        .collect()
}
