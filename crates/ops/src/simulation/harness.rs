//! Runs a command in a world, and then again with each fault at each of its steps.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use cluster_core::{
    model::event::{Event, Log, Operator},
    spec::{self, Flags},
};
use cluster_playbook::features::steward::{DIRECTORY, MATERIALS};
use tempfile::TempDir;

use super::{
    cloud::{FakeCloud, FakeLab},
    controller::RECORD,
    machine::MUNGE_KEY,
    world::{Fault, Run, Shared, World},
};
use crate::{
    autoscale::files::StewardFiles,
    prelude::*,
    session::{
        context::Context,
        disruption::running_job,
        report::{Outcome, Report},
    },
};

/// A command, as a test calls it.
pub(super) trait Command: AsyncFn(&mut Context<'_>, &Spec) -> Report {}
impl<T: AsyncFn(&mut Context<'_>, &Spec) -> Report> Command for T {}

/// An admin's directory, with the files that the configs of the tests refer to.
pub(super) struct AdminDirectory(TempDir);

/// A command with all that is needed to judge it.
pub(super) struct Case<'a, C, F> {
    pub(super) world: World,
    pub(super) spec: &'a Spec,
    pub(super) command: C,
    /// What finishes it after a fault. That is the same command, unless its messages name another.
    pub(super) finish: F,
    /// Panics unless the command has had its effect, and has lost nothing that it should not.
    pub(super) assert_done: &'a dyn Fn(&World),
    /// Whether it must hold the lock for every change to a host.
    pub(super) locks: bool,
    /// Whether it changes something each time, as a reboot does. Then `up` must find nothing to do.
    pub(super) always_changes: bool,
}

/// The admin agrees to everything.
#[async_trait]
impl Operator for Shared {
    fn tell(&self, event: Event) {
        self.run().world.knows_of_unclean_host |=
            matches!(event, Event::Found(it) if it.code == Code::HostNotCleaned);
    }

    async fn approve(&self, losses: &[Loss]) -> Result<()> {
        let world = &mut self.run().world;
        let is_listed = |name: String| losses.iter().any(|loss| loss.covers(&name));
        let running = world.slurm.jobs.keys().filter(|id| is_listed(running_job(id)));
        world.given_up_jobs.extend(running.cloned());
        world.given_up_jobs.extend(is_listed("job 7".into()).then(|| "7".into()));
        Ok(())
    }

    fn keep_logs(&self, _: &[Log]) -> Result<String> {
        Ok("nowhere".into())
    }
}

impl AdminDirectory {
    pub(super) fn new() -> Self {
        let directory = Self(tempfile::tempdir().unwrap());
        let program = [b"\x7fELF".as_slice(), &[0; 14], b"\x3e\0"].concat();
        let reboot = format!("touch {}", super::machine::REBOOT_REQUEST);
        for (name, bytes) in [
            ("hook.sh", b"true".as_slice()),
            ("reboot.sh", reboot.as_bytes()),
            ("motd", b"ours"),
            ("cluster", &program),
        ] {
            fs_err::write(directory.path(name), bytes).unwrap();
        }
        directory
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(super) fn spec(&self, text: &str) -> Spec {
        let loaded = spec::load(Some(text), self.0.path(), &[], &Flags::default());
        loaded.spec.unwrap_or_else(|| panic!("{:?}", loaded.findings))
    }
}

impl World {
    /// Runs `command`. The report is `None` if it was killed.
    pub(super) fn run(
        &self,
        spec: &Spec,
        command: &impl Command,
        fault: Option<(usize, Fault)>,
    ) -> (Run, Option<Report>) {
        let shared =
            Shared(Arc::new(Mutex::new(Run { world: self.clone(), fault, ..Run::default() })));
        let (cloud, killed) = (FakeCloud::new(shared.clone()), shared.run().killed.clone());
        let mut context = Context::new(&FakeLab, &shared, &shared);
        context.clouds = Some(&shared);
        match (spec.aws.is_some(), spec.ssh.hosts.is_empty()) {
            (true, true) => context.provider = &cloud,
            (true, false) => context.other_sites.push(&cloud),
            _ => {}
        }
        // Time passes only while every task waits, so no wait takes any.
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let report = runtime.unwrap().block_on(async {
            tokio::select! {
                biased;
                () = killed.notified() => None,
                () = tokio::time::sleep(std::time::Duration::from_hours(12)) => panic!("the command never ends"),
                report = Box::pin(command(&mut context, spec)) => Some(report),
            }
        });
        let run = std::mem::take(&mut *shared.run());
        run.world.assert_safe(&run.steps);
        (run, report)
    }

    /// The world after `command` has succeeded.
    #[track_caller]
    pub(super) fn after(&self, spec: &Spec, command: impl Command) -> Self {
        let (run, report) = self.run(spec, &command, None);
        let report = report.unwrap();
        assert!(report.outcome == Outcome::Done, "{:#?}", report.findings);
        run.world
    }

    /// Runs `command` to its end, and then once for each fault at each of its steps. `judge` gets every run.
    pub(super) fn try_every_fault(
        &self,
        spec: &Spec,
        command: &impl Command,
        mut judge: impl FnMut(&Run, Option<&Report>),
    ) {
        let (clean, report) = self.run(spec, command, None);
        assert!(report.as_ref().is_some_and(|it| it.outcome == Outcome::Done), "{report:#?}");
        assert!(!clean.steps.is_empty());
        judge(&clean, report.as_ref());
        for (number, step) in clean.steps.iter().enumerate() {
            let lock_loss = clean.locked_steps.contains(&number).then_some(Fault::LoseLock);
            let writes = clean.writing_steps.contains(&number);
            let of_disk = [Fault::FullDisk, Fault::ReadOnlyDisk].into_iter().filter(|_| writes);
            for fault in [Fault::Fail, Fault::Kill].into_iter().chain(lock_loss).chain(of_disk) {
                let _trial = Trial(format!("{fault:?} at step {number}, {step}"));
                let (run, report) = self.run(spec, command, Some((number, fault)));
                assert_eq!(run.steps.get(number), Some(step), "the steps differ from run to run");
                judge(&run, report.as_ref());
            }
        }
    }

    /// Copies what the steward reads from the controller into `root`, and returns its spec.
    pub(super) fn steward_spec(&self, root: &Path) -> Spec {
        fs_err::create_dir_all(root.join(&DIRECTORY[1..])).unwrap();
        for path in [RECORD, MATERIALS, MUNGE_KEY] {
            let place = root.join(&path[1..]);
            fs_err::create_dir_all(place.parent().unwrap()).unwrap();
            fs_err::write(place, &self.controller().unwrap().files[path].bytes).unwrap();
        }
        StewardFiles(root).spec().unwrap()
    }
}

/// Says which fault it was when an assertion fails.
struct Trial(String);

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            use std::io::Write;
            writeln!(std::io::stderr(), "in the trial: {}", self.0).unwrap();
        }
    }
}

impl<C: Command, F: Command> Case<'_, C, F> {
    /// Plants each fault at each step of the command. A second run must then finish the work, and a
    /// third change nothing.
    pub(super) fn survives_every_fault(&self) {
        let mut recovered = Vec::new();
        self.world.try_every_fault(self.spec, &self.command, |run, report| {
            self.assert_one_writer(run);
            let is_clear = |it: &Report| {
                it.outcome == Outcome::Done && it.findings.iter().all(|it| it.level == Level::Info)
            };
            if run.fault.is_none() || report.is_some_and(is_clear) {
                (self.assert_done)(&run.world);
            }
            if !recovered.contains(&run.world) {
                self.assert_recovers(&run.world);
                recovered.push(run.world.clone());
            }
        });
    }

    fn assert_one_writer(&self, run: &Run) {
        assert!(
            !self.locks || run.unlocked_changes.is_empty(),
            "with no lock: {:?}",
            run.unlocked_changes
        );
    }

    fn assert_recovers(&self, world: &World) {
        let finished = world.after(self.spec, &self.finish);
        (self.assert_done)(&finished);
        let (third, report) = match self.always_changes {
            true => finished.run(self.spec, &super::faults::up, None),
            false => finished.run(self.spec, &self.finish, None),
        };
        let report = report.unwrap();
        assert!(report.outcome == Outcome::Done && report.changes.is_empty(), "{report:#?}");
        assert!(third.world == finished, "a third run changed something: {:?}", third.steps);
    }
}
