//! Every changing command, under every fault.

use cluster_core::sites::provider::Data;
use cluster_playbook::features::steward::PROGRAM;
use serde_json::{Value, json};

use super::{
    controller::{FIRST_STEWARD, LEDGER, RECORD, SECOND_STEWARD, STAGE},
    harness::{AdminDirectory, Case, Command},
    machine::{AWAITS_HOMES, MUNGE_KEY, Machine, REBOOT_REQUEST, STORED_HOME, THESIS},
    world::{Fault, World},
};
use crate::{
    commands::{self, backup::Encryption, restore::BackupChoice},
    converge::proposal::UpFlags,
    prelude::*,
    session::{
        context::{Context, NodeChoice},
        report::{Outcome, Report},
    },
};

const SITE: &str = "storage: { /shared: {} }
users: { accounts: { bob: { groups: vision } } }
files: { /etc/motd: { source: motd } }
hooks: { on_node_configured: hook.sh }";
const FIXED: &str = "cpu: { instance_type: m7i.large, count: 1 }";
const ELASTIC: &str = "cpu: { instance_type: m7i.large, count: 0, max: 1 }";

/// `head` and the first `count` of `gpu1` and `gpu2`.
pub(super) fn lab(directory: &AdminDirectory, count: u8, more: &str) -> Spec {
    let nodes = (1..=count).map(|it| format!(", {{ host: 10.0.0.{}, name: gpu{it} }}", it + 1));
    directory.spec(&format!("name: lab\nbinary: cluster\nssh: {{ hosts: [{{ host: 10.0.0.1, name: head, roles: [controller, compute] }}{}] }}\n{more}", join(nodes, "")))
}

pub(super) fn cloud(directory: &AdminDirectory, groups: &str) -> Spec {
    let is_unlimited = groups.contains("max:") && !groups.contains("budget:");
    let budget = if is_unlimited { "budget: none\n" } else { "" };
    directory.spec(&format!(
        "name: lab\nbinary: cluster\n{budget}aws:\n  region: us-east-1\n  ssh_allowed_cidrs: [203.0.113.0/24]\n  \
         controller: {{ instance_type: m7i.large }}\n  groups: {{ {groups} }}"
    ))
}

pub(super) fn bare_lab() -> World {
    World::lab(&["head", "gpu1", "gpu2"])
}

pub(super) async fn up(context: &mut Context<'_>, spec: &Spec) -> Report {
    commands::up::up(context, spec, &UpFlags::default()).await
}

pub(super) async fn down(context: &mut Context<'_>, spec: &Spec) -> Report {
    commands::down::down(context, spec, Data::Keep).await
}

/// A command that holds the lock, and that finishes its own work.
pub(super) fn case<'a, C: Command + Copy>(
    world: World,
    spec: &'a Spec,
    command: C,
    assert_done: &'a dyn Fn(&World),
) -> Case<'a, C, C> {
    Case { world, spec, command, finish: command, assert_done, locks: true, always_changes: false }
}

fn named(names: &[&str]) -> NodeChoice {
    NodeChoice::Named(names.iter().map(|it| it.to_string()).collect())
}

pub(super) fn with_job(mut world: World, node: &str) -> World {
    world.slurm.jobs.insert(node.into(), 0);
    world
}

/// Slurm has exactly `nodes`, all in service, no daemon runs with an old file, and no job was lost unasked.
#[track_caller]
pub(super) fn assert_works(world: &World, nodes: &[&str]) {
    assert_eq!(Vec::from_iter(world.nodes().into_keys()), nodes);
    for (node, is_elastic) in world.nodes() {
        assert!(is_elastic || world.is_registered(&node), "{node} is not registered");
        assert_eq!(world.slurm.out_of_service.get(&node), None, "{node}");
    }
    assert!(
        world.slurm.lost_jobs.is_subset(&world.given_up_jobs),
        "jobs were lost: {:?}",
        world.slurm.lost_jobs
    );
    let read = [
        ("munge", MUNGE_KEY),
        ("slurmctld", "/etc/slurm/slurm.conf"),
        ("slurmd", "/etc/slurm/cluster-slurmd.env"),
    ];
    for machine in world.machines.values() {
        for (unit, path) in read {
            let is_stale =
                machine.loaded(unit, path).is_some_and(|it| it.bytes != machine.files[path].bytes);
            assert!(!is_stale, "{unit} on {} has not read {path}", machine.name);
        }
    }
}

#[track_caller]
fn assert_clean(world: &World, before: &World, name: &str) {
    let [now, before] =
        [world, before].map(|it| it.machines.values().find(|it| it.name == name).unwrap());
    let mut files = now.files.clone();
    // People's ids outlive a cluster, as their files do.
    files.remove(LEDGER);
    assert!(files == before.files, "{name} has {:?}", files.keys());
    assert!(
        now.mounts.is_empty() && !now.running.keys().any(|it| it.starts_with("slurm")),
        "{name}"
    );
}

#[test]
fn up_on_bare_hosts() {
    let directory = AdminDirectory::new();
    case(bare_lab(), &lab(&directory, 1, SITE), up, &|world| {
        assert_works(world, &["gpu1", "head"]);
        let node = &world.machines["10.0.0.2"];
        assert_eq!(
            (node.users["bob"][0].as_str(), node.files["/etc/motd"].text()),
            ("10001", "ours")
        );
        assert!(node.mounts.contains_key("/shared"));
    })
    .survives_every_fault();
}

#[test]
fn up_with_a_new_setting_and_node_beside_a_job() {
    let directory = AdminDirectory::new();
    let world = with_job(bare_lab().after(&lab(&directory, 1, ""), up), "gpu1");
    case(world, &lab(&directory, 2, "slurm: { settings: { MaxArraySize: 5000 } }"), up, &|world| {
        assert_works(world, &["gpu1", "gpu2", "head"]);
        assert!(world.slurm.jobs.contains_key("gpu1"));
    })
    .survives_every_fault();
}

#[test]
fn up_without_a_busy_node_and_a_share() {
    let directory = AdminDirectory::new();
    let world =
        with_job(bare_lab().after(&lab(&directory, 2, "storage: { /shared: {} }"), up), "gpu2");
    case(with_job(world, "gpu1"), &lab(&directory, 1, ""), up, &|world| {
        assert_works(world, &["gpu1", "head"]);
        if !world.knows_of_unclean_host {
            assert_clean(world, &bare_lab(), "gpu2");
        }
    })
    .survives_every_fault();
}

#[test]
fn up_with_a_hook_that_asks_for_a_reboot() {
    let directory = AdminDirectory::new();
    let world = with_job(bare_lab().after(&lab(&directory, 1, ""), up), "gpu1");
    let spec = lab(&directory, 1, "hooks: { on_node_start: reboot.sh }");
    let done = |world: &World| {
        assert_works(world, &["gpu1", "head"]);
        let boots = world.machines.values().map(|it| (it.boots, it.has_file(REBOOT_REQUEST)));
        assert_eq!(Vec::from_iter(boots), [(1, false), (1, false), (0, false)]);
    };
    // The controller's lock can't outlive its boot, so it is let go of first.
    let (run, _) = world.run(&spec, &up, None);
    assert_eq!(run.unlocked_changes, ["head: reboot_host "]);
    Case { locks: false, ..case(world, &spec, up, &done) }.survives_every_fault();
}

#[test]
fn up_that_rolls_back() {
    let directory = AdminDirectory::new();
    let world = with_job(bare_lab().after(&lab(&directory, 0, ""), up), "head");
    let command = async |context: &mut Context<'_>, spec: &Spec| {
        commands::up::up(context, spec, &UpFlags { roll_back: true, ..UpFlags::default() }).await
    };
    case(world, &lab(&directory, 1, ""), command, &|world| assert_works(world, &["gpu1", "head"]))
        .survives_every_fault();
}

/// A hand-made Slurm on `head`, with a job.
pub(super) fn handmade_lab() -> World {
    let mut world = with_job(bare_lab(), "head");
    let head = world.machine("head");
    head.write("/etc/slurm/slurm.conf", "ClusterName=old\nNodeName=head\n");
    head.manage(MUNGE_KEY, super::machine::File::new(*b"their key", "munge", "400"));
    ["munge", "slurmctld", "slurmd"].iter().for_each(|unit| head.start(unit));
    world
}

pub(super) async fn adopt(context: &mut Context<'_>, spec: &Spec) -> Report {
    commands::up::up(context, spec, &UpFlags { adopt: true, ..UpFlags::default() }).await
}

#[test]
fn up_that_adopts() {
    case(handmade_lab(), &lab(&AdminDirectory::new(), 0, ""), adopt, &|world| {
        assert_works(world, &["head"]);
        assert_eq!(world.controller().unwrap().files[MUNGE_KEY].text(), "their key");
    })
    .survives_every_fault();
}

#[test]
fn down_in_a_lab() {
    let (directory, mut before) = (AdminDirectory::new(), bare_lab());
    before.machine("gpu1").write("/etc/motd", "theirs");
    let spec = lab(&directory, 1, SITE);
    case(with_job(before.after(&spec, up), "gpu1"), &spec, down, &|world| {
        ["head", "gpu1"].iter().for_each(|name| assert_clean(world, &before, name));
    })
    .survives_every_fault();
}

#[test]
fn rotate_key() {
    let directory = AdminDirectory::new();
    let spec = lab(&directory, 2, "");
    let world = with_job(bare_lab().after(&spec, up), "gpu1");
    let old = world.controller().unwrap().files[MUNGE_KEY].clone();
    let command = async |context: &mut Context<'_>, spec: &Spec| {
        commands::rotate_key::rotate_key(context, spec).await
    };
    let works = |world: &World| assert_works(world, &["gpu1", "gpu2", "head"]);
    let done = |world: &World| {
        works(world);
        assert!(world.machines.values().all(|it| it.files[MUNGE_KEY] != old));
    };
    Case { always_changes: true, ..case(world.clone(), &spec, command, &done) }
        .survives_every_fault();
    // Its messages say that `up` mends a rotation that was cut short.
    Case {
        world,
        spec: &spec,
        command,
        finish: up,
        assert_done: &works,
        locks: true,
        always_changes: false,
    }
    .survives_every_fault();
}

#[test]
fn backup_and_restore() {
    let directory = AdminDirectory::new();
    let (spec, path) =
        (lab(&directory, 1, "users: { accounts: { bob: {} } }"), directory.path("backup"));
    let mut world = bare_lab().after(&spec, up);
    let backup = async |context: &mut Context<'_>, spec: &Spec| {
        let _ = std::fs::remove_file(&path);
        commands::backup::backup(context, spec, &path, Encryption::None).await
    };
    case(world.clone(), &spec, &backup, &|world| {
        assert_works(world, &["gpu1", "head"]);
        assert!(!fs_err::read(&path).unwrap().is_empty());
    })
    .survives_every_fault();

    world.after(&spec, backup);
    let key = world.machine("head").files[MUNGE_KEY].bytes.clone();
    *world.machine("head") = Machine::new("head", "10.0.0.1");
    world.machine("gpu1").write(STORED_HOME, "draft");
    let restore = async |context: &mut Context<'_>, spec: &Spec| {
        commands::restore::restore(
            context,
            spec,
            BackupChoice { path: Some(&path), identities: &[] },
        )
        .await
    };
    let done = |world: &World| {
        assert_works(world, &["gpu1", "head"]);
        let head = world.controller().unwrap();
        assert!(
            head.files[MUNGE_KEY].bytes == key
                && head.users["bob"][0] == "10001"
                && !head.has_file(STAGE)
        );
        assert_homes_are_back(world);
    };
    Case { always_changes: true, ..case(world, &spec, &restore, &done) }.survives_every_fault();
}

fn assert_homes_are_back(world: &World) {
    let head = world.controller().unwrap();
    assert!(head.files[THESIS].text() == "draft" && !head.has_file(AWAITS_HOMES));
}

#[test]
fn snapshots_restore() {
    let directory = AdminDirectory::new();
    let spec = lab(&directory, 1, "");
    let mut world = bare_lab().after(&spec, up);
    world.machine("gpu1").write(STORED_HOME, "draft");
    let restore = async |context: &mut Context<'_>, spec: &Spec| {
        commands::snapshots::restore(context, spec, &[]).await
    };
    Case { always_changes: true, ..case(world, &spec, &restore, &assert_homes_are_back) }
        .survives_every_fault();
}

#[test]
fn node_forget() {
    let directory = AdminDirectory::new();
    let (world, spec) =
        (with_job(bare_lab().after(&lab(&directory, 2, ""), up), "gpu2"), lab(&directory, 1, ""));
    // Once it is forgotten, its name is refused.
    let command = async |context: &mut Context<'_>, spec: &Spec| {
        let status = commands::status::status(context, spec).await.with(());
        match status.nodes.len() {
            2 => status,
            _ => commands::forget::forget_nodes(context, spec, &named(&["gpu2"]), false).await,
        }
    };
    case(world, &spec, command, &|world| {
        assert_works(world, &["gpu1", "head"]);
        assert!(!world.controller().unwrap().files[RECORD].text().contains("gpu2"));
    })
    .survives_every_fault();
}

#[test]
fn a_job_is_held_released_and_cancelled() {
    use commands::jobs::change::{JobChange, change_job};

    let directory = AdminDirectory::new();
    let spec = lab(&directory, 0, "");
    let mut world = bare_lab().after(&spec, up);
    for (change, before, after) in [
        (JobChange::Hold, 1, Some(0)),
        (JobChange::Release, 0, Some(1)),
        (JobChange::Cancel, 1, None),
    ] {
        world.slurm.waiting_job = Some(before);
        let command = async |context: &mut Context<'_>, spec: &Spec| {
            change_job(context, spec, &"7".parse().unwrap(), change).await
        };
        let is_done = |world: &World| {
            assert_eq!(
                (world.slurm.waiting_job, world.given_up_jobs.contains("7")),
                (after, after.is_none())
            )
        };
        Case { locks: false, ..case(world.clone(), &spec, &command, &is_done) }
            .survives_every_fault();
    }
}

#[test]
fn node_drain_resume_and_reboot() {
    let directory = AdminDirectory::new();
    let (spec, names) = (lab(&directory, 1, ""), named(&["gpu1", "head"]));
    let world = with_job(bare_lab().after(&spec, up), "gpu1");
    let works = |world: &World| assert_works(world, &["gpu1", "head"]);

    let drain = async |context: &mut Context<'_>, spec: &Spec| {
        commands::drain::drain_nodes(context, spec, &named(&["head"]), Some("fan")).await
    };
    // `up` leaves an admin's drain as it is.
    let is_drained = |world: &World| {
        assert_eq!(world.after(&spec, up).slurm.out_of_service["head"].1, "by someone: fan")
    };
    Case { locks: false, always_changes: true, ..case(world.clone(), &spec, &drain, &is_drained) }
        .survives_every_fault();

    let resume = async |context: &mut Context<'_>, spec: &Spec| {
        commands::drain::resume_nodes(context, spec, &names).await
    };
    Case { locks: false, ..case(world.after(&spec, drain), &spec, &resume, &works) }
        .survives_every_fault();

    let reboot = async |context: &mut Context<'_>, spec: &Spec| {
        commands::reboot::reboot_nodes(context, spec, &names, false).await
    };
    let is_rebooted = |world: &World| {
        works(world);
        assert_eq!(
            Vec::from_iter(world.machines.values().map(|it| it.boots > 0)),
            [true, true, false]
        );
    };
    Case { locks: false, always_changes: true, ..case(world, &spec, &reboot, &is_rebooted) }
        .survives_every_fault();
}

#[test]
fn users_align() {
    let (directory, mut world) = (AdminDirectory::new(), bare_lab());
    world.machine("gpu1").add_user("alice", "2500", "2500", "/home/alice", "");
    let command = async |context: &mut Context<'_>, spec: &Spec| {
        commands::users::align_users(context, spec, &[], false).await
    };
    case(world, &lab(&directory, 2, ""), command, &|world| {
        assert!(world.machines.values().all(|it| it.users["alice"][..2] == ["2001", "2001"]));
    })
    .survives_every_fault();
}

#[test]
fn up_in_an_empty_cloud() {
    let directory = AdminDirectory::new();
    case(World::default(), &cloud(&directory, FIXED), up, &|world| {
        assert_works(world, &["cpu-1"]);
        assert_eq!(
            Vec::from_iter(world.account.instances.values().map(|it| it.has_launch_key)),
            [false; 2]
        );
    })
    .survives_every_fault();
}

#[test]
fn up_that_replaces_a_busy_instance() {
    let directory = AdminDirectory::new();
    let world = with_job(World::default().after(&cloud(&directory, FIXED), up), "cpu-1");
    case(world, &cloud(&directory, &FIXED.replace("m7i", "c7i")), up, &|world| {
        assert_works(world, &["cpu-1"]);
        assert_eq!(Vec::from_iter(world.machines.keys()), ["10.0.1.1", "10.0.1.3"]);
    })
    .survives_every_fault();
}

#[test]
fn a_controller_that_answers_and_gives_no_lock_is_not_taken_for_absent() {
    let directory = AdminDirectory::new();
    let world = with_job(World::default().after(&cloud(&directory, FIXED), up), "cpu-1");
    let spec = cloud(&directory, &FIXED.replace("m7i", "c7i"));
    let steps = world.run(&spec, &up, None).0.steps;
    let lock = steps.iter().position(|it| it.ends_with("hold_lock")).unwrap();
    let (run, report) = world.run(&spec, &up, Some((lock, Fault::Fail)));
    assert!(report.unwrap().outcome == Outcome::Failed && run.world == world);
}

#[test]
fn stop_start_and_down_in_a_cloud() {
    let directory = AdminDirectory::new();
    let spec = cloud(&directory, FIXED);
    let world = World::default().after(&spec, up);
    let stop =
        async |context: &mut Context<'_>, spec: &Spec| commands::power::stop(context, spec).await;
    case(world.clone(), &spec, stop, &|world| assert!(world.machines.values().all(|it| it.is_off)))
        .survives_every_fault();
    let start = async |context: &mut Context<'_>, spec: &Spec| {
        commands::power::start(context, spec).await.with(())
    };
    case(world.after(&spec, stop), &spec, start, &|world| assert_works(world, &["cpu-1"]))
        .survives_every_fault();
    case(with_job(world, "cpu-1"), &spec, down, &|world| assert!(world.machines.is_empty()))
        .survives_every_fault();
}

#[test]
fn up_with_an_elastic_group() {
    let directory = AdminDirectory::new();
    case(World::default(), &cloud(&directory, ELASTIC), up, &|world| {
        assert_works(world, &["cpu-1"]);
        assert_eq!((world.account.images.len(), world.machines.len()), (1, 1));
    })
    .survives_every_fault();
}

/// The world checks at every step that the installed steward can read the record.
#[test]
fn up_replaces_an_older_steward_before_its_record() {
    let directory = AdminDirectory::new();
    let spec = cloud(&directory, ELASTIC);
    for (format, steward) in [(1, FIRST_STEWARD), (2, SECOND_STEWARD)] {
        let mut world = World::default().after(&spec, up);
        let controller = world.machine("controller");
        let mut record: Value = serde_json::from_str(controller.files[RECORD].text()).unwrap();
        record["format"] = json!(format);
        for node in record["nodes"].as_array_mut().unwrap().iter_mut().filter(|_| format == 1) {
            node.as_object_mut().unwrap().remove("has_task_prolog");
        }
        controller.write(RECORD, &format!("{record:#}"));
        controller.write(PROGRAM, steward);
        case(world, &spec, up, &|world| {
            assert_works(world, &["cpu-1"]);
            assert!(world.controller().unwrap().files[RECORD].text().contains("\"format\": 3,"));
        })
        .survives_every_fault();
    }
}

#[test]
fn the_steward_launches_and_ends_a_node() {
    let directory = AdminDirectory::new();
    let mut world = World::default().after(&cloud(&directory, ELASTIC), up);
    let (root, names) = (directory.path("controller"), ["cpu-1".to_owned()]);
    let spec = world.steward_spec(&root);
    let resume = async |context: &mut Context<'_>, spec: &Spec| {
        context.controller_root.clone_from(&root);
        commands::steward::resume(context, spec, &names).await
    };
    let suspend = async |context: &mut Context<'_>, spec: &Spec| {
        commands::steward::suspend(context, spec, &names).await
    };
    let tend = async |context: &mut Context<'_>, spec: &Spec| {
        context.controller_root.clone_from(&root);
        commands::steward::tend(context, spec).await
    };
    // What Slurm and the timer do by themselves while a job waits.
    let settle = |world: &World| {
        let mut world = world.clone();
        for _ in 0..4 {
            if !world.slurm.out_of_service.contains_key("cpu-1") {
                world.slurm.wanted.insert("cpu-1".into());
            }
            world = world.after(&spec, tend);
            if !std::mem::take(&mut world.to_resume).is_empty() {
                world = world.after(&spec, resume);
            }
        }
        world
    };
    world.slurm.wanted.insert("cpu-1".into());
    world.try_every_fault(&spec, &resume, |run, _| {
        let _ = std::fs::remove_file(root.join("var/lib/cluster/steward/failures-cpu"));
        let world = settle(&run.world);
        assert_works(&world, &["cpu-1"]);
        assert!(world.is_registered("cpu-1") && !world.account.instances["cpu-1"].has_launch_key);
        assert!(settle(&world) == world);
    });

    let mut idle = world.after(&spec, resume);
    // A job has woken the node again since Slurm asked for its end.
    assert!(idle.after(&spec, suspend) == idle);
    idle.slurm.wanted.clear();
    let is_ended = |world: &World| assert_eq!(world.machines.len(), 1);
    Case {
        world: idle.clone(),
        spec: &spec,
        command: &suspend,
        finish: &tend,
        assert_done: &is_ended,
        locks: false,
        always_changes: false,
    }
    .survives_every_fault();
    Case { locks: false, ..case(idle, &spec, &tend, &is_ended) }.survives_every_fault();
}

#[test]
fn no_command_goes_on_with_a_record_that_has_a_later_releases_key() {
    let directory = AdminDirectory::new();
    let spec = lab(&directory, 1, "storage: { /shared: {} }");
    let settled = with_job(bare_lab().after(&spec, up), "gpu1");
    for place in ["", "/config", "/nodes/1"] {
        let mut world = settled.clone();
        let head = world.machine("head");
        let mut record: Value = serde_json::from_str(head.files[RECORD].text()).unwrap();
        record.pointer_mut(place).unwrap()["later"] = json!(true);
        head.write(RECORD, &record.to_string());
        let status = async |context: &mut Context<'_>, spec: &Spec| {
            commands::status::status(context, spec).await.with(())
        };
        let without_share = lab(&directory, 1, "");
        for (run, report) in [
            world.run(&without_share, &up, None),
            world.run(&spec, &down, None),
            world.run(&spec, &status, None),
        ] {
            let report = report.unwrap();
            assert_eq!(
                (report.outcome, join(report.findings.iter().map(|it| it.code), " ")),
                (Outcome::Failed, "newer-format".into()),
                "{place}"
            );
            assert!(run.world == world, "{place}");
        }
    }
}
