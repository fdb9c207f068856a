//! A cluster with a budget, under every fault.

use std::path::Path;

use cluster_core::spec::Spec;

use super::{
    controller::LEASE,
    faults::{case, cloud, up},
    harness::AdminDirectory,
    world::World,
};
use crate::{
    commands,
    session::context::Context,
    spending::ledger::Ledger,
    store::spending::{DIRECTORY, parse_ledger},
};

fn with_budget(directory: &AdminDirectory, dollars: &str) -> Spec {
    cloud(
        directory,
        &format!("cpu: {{ instance_type: m7i.large, max: 1 }} }}\nbudget: {{ monthly: {dollars}"),
    )
}

/// Gives the steward the ledger as `up` has left it.
fn reset_ledger(world: &World, root: &Path) {
    let directory = root.join(&DIRECTORY[1..]);
    let _ = std::fs::remove_dir_all(&directory);
    fs_err::create_dir_all(&directory).unwrap();
    for name in ["ledger.json", "tariff.json"] {
        fs_err::write(
            directory.join(name),
            &world.controller().unwrap().files[&format!("{DIRECTORY}/{name}")].bytes,
        )
        .unwrap();
    }
}

fn ledger(root: &Path) -> Ledger {
    parse_ledger(&fs_err::read_to_string(root.join(&DIRECTORY[1..]).join("ledger.json")).unwrap())
        .unwrap()
}

/// The world checks at every step that a recorded budget has its ledger.
#[test]
fn up_adds_a_budget() {
    let directory = AdminDirectory::new();
    let world = World::default()
        .after(&cloud(&directory, "cpu: { instance_type: m7i.large, count: 1 }"), up);
    let has_ledger = |world: &World| {
        assert!(world.controller().unwrap().has_file(&format!("{DIRECTORY}/ledger.json")))
    };
    case(world, &with_budget(&directory, "500"), up, &has_ledger).survives_every_fault();
}

#[test]
fn each_instance_is_in_the_ledger_from_before_its_launch_and_once() {
    let directory = AdminDirectory::new();
    let mut world = World::default().after(&with_budget(&directory, "500"), up);
    let (root, names) = (directory.path("controller"), ["cpu-1".to_owned()]);
    let spec = world.steward_spec(&root);
    let resume = async |context: &mut Context<'_>, spec: &Spec| {
        context.controller_root.clone_from(&root);
        commands::steward::resume(context, spec, &names).await
    };
    let tend = async |context: &mut Context<'_>, spec: &Spec| {
        context.controller_root.clone_from(&root);
        commands::steward::tend(context, spec).await
    };
    world.slurm.wanted.insert("cpu-1".into());
    reset_ledger(&world, &root);
    world.try_every_fault(&spec, &resume, |run, _| {
        let Ledger { launches, machines, .. } = ledger(&root);
        assert!(
            !run.world.account.instances.contains_key("cpu-1")
                || launches.len() + machines.len() == 1
        );
        let _ = std::fs::remove_file(root.join("var/lib/cluster/steward/failures-cpu"));
        let mut later = run.world.clone();
        for _ in 0..5 {
            if !later.slurm.out_of_service.contains_key("cpu-1") {
                later.slurm.wanted.insert("cpu-1".into());
            }
            later = later.after(&spec, tend);
            if !std::mem::take(&mut later.to_resume).is_empty() {
                later = later.after(&spec, resume);
            }
        }
        assert!(later.is_registered("cpu-1") && later.machine("cpu-1").has_file(LEASE));
        assert_eq!(
            Vec::from_iter(ledger(&root).machines.iter().map(|it| it.lease.is_delivered)),
            [true]
        );
        reset_ledger(&world, &root);
    });
}
