//! `node upgrade` under every fault.

use cluster_core::spec::Spec;

use super::{
    faults::{assert_works, bare_lab, case, lab, up, with_job},
    harness::{AdminDirectory, Case},
    world::World,
};
use crate::{
    commands,
    session::context::{Context, NodeChoice},
};

#[test]
fn node_upgrade() {
    let spec = lab(&AdminDirectory::new(), 2, "");
    let mut world = with_job(with_job(bare_lab().after(&spec, up), "gpu2"), "head");
    world.machines.values_mut().for_each(|it| it.updates = ["slurmd", "kernel"].into());
    let command = async |context: &mut Context<'_>, spec: &Spec| {
        commands::upgrade::upgrade_nodes(context, spec, &NodeChoice::All, false).await
    };
    let done = |world: &World| {
        assert_works(world, &["gpu1", "gpu2", "head"]);
        assert!(world.machines.values().all(|it| it.updates.is_empty() && it.boots == 1));
    };
    world.try_every_fault(&spec, &command, |run, _| {
        assert!(
            run.unlocked_changes.iter().all(|it| !it.contains("upgrade_")),
            "{:?}",
            run.unlocked_changes
        );
    });
    Case { locks: false, ..case(world, &spec, command, &done) }.survives_every_fault();
}
