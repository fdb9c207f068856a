//! The timer with which a compute node checks itself and samples its cards.
//!
//! It is no `HealthCheckProgram`, so a site's own keeps its interval and its node states.

use cluster_core::spec::{Backing, Share};

use super::{driver, prelude::*, scratch};
use crate::slurm::{CONTROLLER_PORT, SPOOL_DIRECTORY};

const PROGRAM: &str = "/usr/local/sbin/cluster-health";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::AfterCompute, add)],
    paths: &[PROGRAM],
    leftovers: &["/run/cluster-health", "/run/cluster-strays"],
    ..Feature::NONE
};

fn add(context @ NodeContext { node, .. }: &NodeContext, resources: &mut NodeResources) {
    if !node.has(Role::Compute) {
        return;
    }
    resources.configure.push(program(PROGRAM, pass(context), &[]));
    // A process that hangs in a driver must not hold up the next pass. Whoever can read a lock file
    // can hold it, so the directory is root's alone.
    let service = format!(
        "ExecStart={PROGRAM}\nTimeoutStartSec=150\nKillMode=process\nLogLevelMax=notice\n\
         RuntimeDirectory=cluster-health\nRuntimeDirectoryMode=0700\nRuntimeDirectoryPreserve=yes\n"
    );
    let timer = Timer {
        unit: UnitName("cluster-health.timer"),
        description: "Checks the node, and samples its GPUs",
        has_start_limit: false,
        order: "",
        service: &service,
        first_after_seconds: 5,
        repeat: Repeat::SecondsAfterStart(30),
    };
    timer.add_to(resources);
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
        let look = |[index, uuid, address]: &[String; 3]| {
            calls::health_gpus::look_at_card(index, uuid, address)
        };
        script =
            script.call(calls::health_gpus::look_at_driver()).call_each(cards.iter().map(look));
    }
    if spec.health {
        // A login can fill the node's /tmp, which does not harm a job that has its own.
        let tmp = if scratch::gives_jobs_own_tmp(spec) { "/var/tmp" } else { "/tmp" };
        let system = ["/", tmp, SPOOL_DIRECTORY, scratch::JOBS].map(|path| ["system", path]);
        let kind = |it: &Share| {
            if matches!(it.backing, Some(Backing::Nfs(_))) { "other" } else { "share" }
        };
        let shares = spec.storage.iter().filter(|(_, share)| context.has_share(share));
        let shares = shares.map(|(path, share)| [kind(share), path.as_str()]);
        let homes = spec.homes();
        let homes = Some(["share", homes.as_str()])
            .filter(|_| spec.storage.keys().all(|it| !homes.is_in(it)));
        let disks = system.into_iter().chain(shares).chain(homes);
        script = script.call_each(disks.map(|[kind, path]| calls::health::check_disk(kind, path)));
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

pub mod calls {
    use crate::calls::*;

    cluster_host::calls! {
        health in "health.sh" needs [disks] {
            begin_pass(node, controller);
            check_disk(kind, path);
            report_health();
        }
        health_gpus in "health-gpus.sh" needs [health] {
            check_xids(; cards);
            look_at_driver();
            look_at_card(index, uuid, address);
            look_at_processes();
            look_at_updates(program);
            publish_samples();
        }
        lost_jobs in "lost-jobs.sh" {
            mend_lost_jobs();
            show_lost_jobs(node) -> "lost-jobs";
        }
    }
}
