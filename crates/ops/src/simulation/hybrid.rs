//! A lab that gains a cloud and loses it, under every fault.

use cluster_core::{fixtures::SSH_KEY, spec::Spec};

use super::{
    faults::{assert_works, bare_lab, case, down, lab, up, with_job},
    harness::{AdminDirectory, Case},
    link::{HOST_KEY, NOTE, PUBLIC_KEY},
    world::{Run, World},
};
use crate::{commands, session::context::Context};

const LAB: &str = "users: { accounts: { bob: {} } }\npartitions: { lab: {} }";
const CLOUD: &str = "backend: hybrid\nbudget: { monthly: 500 }
aws: { region: us-east-1, ssh_allowed_cidrs: [203.0.113.0/24], groups: { cloud: { instance_type: m7i.large, max: 1 } } }";

pub(super) fn hybrid(directory: &AdminDirectory, nodes: u8) -> Spec {
    lab(directory, nodes, &format!("{LAB}\n{CLOUD}"))
}

fn busy_lab(directory: &AdminDirectory) -> World {
    let mut world = bare_lab();
    world.machine("head").write(HOST_KEY, SSH_KEY);
    with_job(world.after(&lab(directory, 1, LAB), up), "gpu1")
}

#[track_caller]
fn assert_linked(world: &World, lab: &[&str]) {
    assert!(lab.iter().all(|it| world.is_linked(it)) && world.slurm.jobs.contains_key("gpu1"));
    assert_eq!(Vec::from_iter(world.account.routes.iter().map(ToString::to_string)), lab);
    assert_eq!(Vec::from_iter(world.account.instances.keys()), ["gateway"]);
}

#[track_caller]
fn assert_no_cloud(world: &World) {
    assert!(world.account.instances.is_empty());
    for machine in world.machines.values() {
        let has_link = machine.has_file(PUBLIC_KEY) || machine.running.contains_key("cluster-link");
        assert!(!has_link && !machine.has_file(NOTE), "{}", machine.name);
    }
}

#[test]
fn up_adds_a_cloud_beside_a_job() {
    let directory = AdminDirectory::new();
    case(busy_lab(&directory), &hybrid(&directory, 1), up, &|world| {
        assert_works(world, &["cloud-1", "gpu1", "head"]);
        assert_linked(world, &["10.0.0.1", "10.0.0.2"]);
    })
    .survives_every_fault();
}

#[test]
fn up_links_a_new_host() {
    let directory = AdminDirectory::new();
    let world = busy_lab(&directory).after(&hybrid(&directory, 1), up);
    case(world, &hybrid(&directory, 2), up, &|world| {
        assert_works(world, &["cloud-1", "gpu1", "gpu2", "head"]);
        assert_linked(world, &["10.0.0.1", "10.0.0.2", "10.0.0.3"]);
    })
    .survives_every_fault();
}

#[test]
fn up_takes_the_cloud_away_beside_a_job() {
    let directory = AdminDirectory::new();
    let world = busy_lab(&directory).after(&hybrid(&directory, 1), up);
    case(world, &lab(&directory, 1, LAB), up, &|world| {
        assert_works(world, &["gpu1", "head"]);
        assert_no_cloud(world);
        assert!(world.slurm.jobs.contains_key("gpu1"));
    })
    .survives_every_fault();
}

#[test]
fn a_share_leaves_the_cloud_only_once_its_nodes_are_drained() {
    let directory = AdminDirectory::new();
    let with =
        |share| lab(&directory, 1, &format!("{LAB}\n{CLOUD}\nstorage: {{ /data: {share} }}"));
    let world = busy_lab(&directory).after(&with("{}"), up);
    let (Run { world, steps, .. }, _) = world.run(&with("{ sites: [lab] }"), &up, None);
    assert!(steps.iter().any(|it| it.contains("drain_nodes")), "{steps:#?}");
    assert_works(&world, &["cloud-1", "gpu1", "head"]);
    assert_eq!(Vec::from_iter(world.slurm.jobs.keys()), ["gpu1"]);
}

#[test]
fn stop_start_and_down() {
    let directory = AdminDirectory::new();
    let spec = hybrid(&directory, 1);
    let world = busy_lab(&directory).after(&spec, up);
    let stop =
        async |context: &mut Context<'_>, spec: &Spec| commands::power::stop(context, spec).await;
    let is_stopped = |world: &World| {
        assert!(world.machines.values().all(|it| it.is_off == (it.name == "gateway")));
        assert!(world.slurm.jobs.contains_key("gpu1"));
    };
    case(world.clone(), &spec, stop, &is_stopped).survives_every_fault();
    let start = async |context: &mut Context<'_>, spec: &Spec| {
        commands::power::start(context, spec).await.with(())
    };
    let is_started = |world: &World| assert_linked(world, &["10.0.0.1", "10.0.0.2"]);
    // It only has the meter look early, as the meter's timer does with no lock.
    Case { locks: false, ..case(world.after(&spec, stop), &spec, start, &is_started) }
        .survives_every_fault();
    case(world, &spec, down, &assert_no_cloud).survives_every_fault();
}
