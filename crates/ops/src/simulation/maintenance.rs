//! After maintenance has failed, the cluster runs as before, or the report does not say so.

use super::{
    controller::QUEUE,
    faults::{adopt, assert_works, bare_lab, handmade_lab, lab, up, with_job},
    harness::{AdminDirectory, Command},
    machine::MUNGE_KEY,
    world::{Fault, Run, World},
};
use crate::{
    commands::{self, backup::Encryption, restore::BackupChoice},
    prelude::*,
    session::{
        context::Context,
        report::{Outcome, Report},
    },
};

/// Judges each run of `command` that lived to report a failure, and returns how many there were.
fn after_each_failure(
    world: &World,
    spec: &Spec,
    command: impl Command,
    judge: impl Fn(&Run, &Report),
) -> usize {
    let mut failures = 0;
    world.try_every_fault(spec, &command, |run, report| {
        // Without the lock, a run may change nothing more.
        let has_lock = run.fault.is_some_and(|(_, fault)| fault != Fault::LoseLock);
        if let Some(report) = report.filter(|it| has_lock && it.outcome != Outcome::Done) {
            judge(run, report);
            failures += 1;
        }
    });
    failures
}

fn is_rolled_back(report: &Report) -> bool {
    report.findings.iter().any(|it| it.code == Code::RolledBack)
}

/// A disk that takes no change can keep a run from going back.
fn could_go_back(run: &Run) -> bool {
    run.fault.is_some_and(|(_, fault)| fault == Fault::Fail)
}

#[test]
fn a_failed_backup_changes_nothing() {
    let directory = AdminDirectory::new();
    let (spec, path) = (lab(&directory, 1, ""), directory.path("backup"));
    let world = with_job(bare_lab().after(&spec, up), "gpu1");
    let backup = async |context: &mut Context<'_>, spec: &Spec| {
        let _ = std::fs::remove_file(&path);
        commands::backup::backup(context, spec, &path, Encryption::None).await
    };
    let failures = after_each_failure(&world, &spec, backup, |run, _| {
        assert!(run.world == world && !path.exists())
    });
    assert!(failures > 2);
}

#[test]
fn a_failed_restore_leaves_slurm_running_with_one_queue_or_the_other() {
    let directory = AdminDirectory::new();
    let (spec, path) = (lab(&directory, 1, ""), directory.path("backup"));
    let mut world = bare_lab().after(&spec, up);
    world.machine("head").write(QUEUE, "then");
    world.after(&spec, async |context: &mut Context<'_>, spec: &Spec| {
        commands::backup::backup(context, spec, &path, Encryption::None).await
    });
    world.machine("head").write(QUEUE, "now");
    let restore = async |context: &mut Context<'_>, spec: &Spec| {
        commands::restore::restore(
            context,
            spec,
            BackupChoice { path: Some(&path), identities: &[] },
        )
        .await
    };
    let rolled_back = std::cell::Cell::new(0);
    after_each_failure(&world, &spec, restore, |run, report| {
        let head = run.world.controller().unwrap();
        let is_restored = !report.changes.is_empty() && !is_rolled_back(report);
        rolled_back.set(rolled_back.get() + usize::from(is_rolled_back(report)));
        if !is_restored {
            assert_eq!(head.files[QUEUE].text(), "now");
        }
        if !is_restored || run.fault.is_some_and(|(_, fault)| fault != Fault::ReadOnlyDisk) {
            assert!(head.running.contains_key("slurmctld"), "{:#?}", report.findings);
        }
    });
    assert!(rolled_back.get() > 2);
}

#[test]
fn a_failed_adoption_brings_the_old_slurm_back() {
    let (world, spec) = (handmade_lab(), lab(&AdminDirectory::new(), 0, ""));
    let rolled_back = std::cell::Cell::new(0);
    after_each_failure(&world, &spec, adopt, |run, report| {
        let head = &run.world.machines["10.0.0.1"];
        let conf = head.loaded("slurmctld", "/etc/slurm/slurm.conf").map(|it| it.text());
        rolled_back.set(rolled_back.get() + usize::from(is_rolled_back(report)));
        if is_rolled_back(report) {
            assert_eq!(conf, Some("ClusterName=old\nNodeName=head\n"));
            assert_works(&run.world, &["head"]);
            assert!(run.world.controller().is_none() || !could_go_back(run));
        } else if could_go_back(run) {
            assert!(
                conf.is_some() && head.running.contains_key("slurmd"),
                "{:#?}",
                report.findings
            );
        }
    });
    assert!(rolled_back.get() > 20);
}

#[test]
fn no_node_switches_keys_unless_all_could_stage_the_new_one() {
    let spec = lab(&AdminDirectory::new(), 2, "");
    let world = bare_lab().after(&spec, up);
    let rotate = async |context: &mut Context<'_>, spec: &Spec| {
        commands::rotate_key::rotate_key(context, spec).await
    };
    let judged = std::cell::Cell::new(0);
    after_each_failure(&world, &spec, rotate, |run, _| {
        if run.fault.is_some_and(|(step, _)| run.steps[step].contains("stage_secret")) {
            let key = &world.controller().unwrap().files[MUNGE_KEY];
            assert!(run.world.machines.values().all(|it| it.files[MUNGE_KEY] == *key));
            assert_works(&run.world, &["gpu1", "gpu2", "head"]);
            judged.set(judged.get() + 1);
        }
    });
    assert_eq!(judged.get(), 9);
}
