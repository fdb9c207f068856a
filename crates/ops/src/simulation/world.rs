//! All that a command can change, and the one fault that is planted in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use cluster_host::call::Call;
use tokio::sync::Notify;

use super::{cloud::Account, machine::Machine, slurmctld::Slurm};

/// What a change does to its host's disk.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DiskUse {
    None,
    /// It removes or renames, and so needs no room.
    Removes,
    Writes,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct World {
    /// By address.
    pub(super) machines: BTreeMap<String, Machine>,
    pub(super) account: Account,
    pub(super) slurm: Slurm,
    /// The nodes that the steward's timer has handed to a `resume` of their own.
    pub(super) to_resume: BTreeSet<String>,
    /// The jobs that a loss has named, to which the admin has agreed.
    pub(super) given_up_jobs: BTreeSet<String>,
    /// The admin has been told that a host which left the config was not cleaned.
    pub(super) knows_of_unclean_host: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The step fails, and changes nothing.
    Fail,
    /// The program ends just before the step.
    Kill,
    /// The controller takes the lock away just before the step.
    LoseLock,
    /// From this step on, its host can only remove and rename files.
    FullDisk,
    /// From this step on, its host can change no file.
    ReadOnlyDisk,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum LockState {
    #[default]
    Free,
    Held,
    /// The run can't know that yet.
    Lost,
    LossReported,
}

/// One command's run in a world.
#[derive(Default)]
pub(super) struct Run {
    pub(super) world: World,
    pub(super) lock: LockState,
    /// What each step so far was.
    pub(super) steps: Vec<String>,
    /// Each call that was sent in a run with no fault, with its host's name.
    pub(super) calls: Vec<(String, Arc<dyn Call>)>,
    /// With the number of its step.
    pub(super) fault: Option<(usize, Fault)>,
    /// The steps at which the lock was held.
    pub(super) locked_steps: BTreeSet<usize>,
    /// The steps that write to a host's disk.
    pub(super) writing_steps: BTreeSet<usize>,
    /// The address of the host whose disk has the fault.
    pub(super) broken_disk: Option<String>,
    /// The changes to hosts that began without the lock.
    pub(super) unlocked_changes: Vec<String>,
    /// Each open connection's address, with the boot that it ends with.
    pub(super) connections: BTreeMap<String, u32>,
    pub(super) is_killed: bool,
    pub(super) killed: Arc<Notify>,
    pub(super) lock_ended: Arc<Notify>,
}

/// The fakes' common handle.
#[derive(Clone)]
pub(super) struct Shared(pub(super) Arc<Mutex<Run>>);

/// A step must not take effect.
pub(super) struct Failed;

impl Shared {
    pub(super) fn run(&self) -> MutexGuard<'_, Run> {
        self.0.lock().unwrap()
    }

    /// Never returns in a run that has been killed.
    pub(super) async fn stop_if_killed(&self) {
        if self.run().is_killed {
            std::future::pending().await
        }
    }
}

impl Run {
    /// Counts a step, and springs the fault if that is planted here.
    pub(super) fn step(&mut self, name: String) -> Result<(), Failed> {
        if self.is_killed {
            return Err(Failed);
        }
        self.world.assert_safe(&self.steps);
        let number = self.steps.len();
        self.steps.push(name);
        self.locked_steps.extend((self.lock == LockState::Held).then_some(number));
        match self.fault.filter(|(at, _)| *at == number).map(|(_, fault)| fault) {
            None | Some(Fault::FullDisk | Fault::ReadOnlyDisk) => return Ok(()),
            Some(Fault::Fail) => {}
            Some(Fault::Kill) => {
                self.is_killed = true;
                self.killed.notify_one();
            }
            Some(Fault::LoseLock) => {
                self.lock = LockState::Lost;
                self.lock_ended.notify_one();
                return Ok(());
            }
        }
        Err(Failed)
    }

    /// What the disk of the host at `address` says to the last step, if it refuses that.
    pub(super) fn disk_error(&mut self, address: &str, disk: DiskUse) -> Option<&'static str> {
        let number = self.steps.len() - 1;
        self.writing_steps.extend((disk != DiskUse::None).then_some(number));
        let (first, fault) = self.fault.filter(|_| disk != DiskUse::None)?;
        if first == number {
            self.broken_disk = Some(address.into());
        }
        match (self.broken_disk.as_deref() == Some(address), fault) {
            (true, Fault::FullDisk) if disk == DiskUse::Writes => Some("No space left on device"),
            (true, Fault::ReadOnlyDisk) => Some("Read-only file system"),
            _ => None,
        }
    }
}

impl World {
    /// Lab machines at 10.0.0.1 and on.
    pub(super) fn lab(names: &[&str]) -> Self {
        let machines = names.iter().zip(1..).map(|(name, number): (_, u8)| {
            let address = format!("10.0.0.{number}");
            (address.clone(), Machine::new(name, &address))
        });
        Self { machines: machines.collect(), ..Self::default() }
    }

    pub(super) fn machine(&mut self, name: &str) -> &mut Machine {
        self.machines.values_mut().find(|it| it.name == name).unwrap()
    }

    pub(super) fn controller(&self) -> Option<&Machine> {
        self.machines.values().find(|it| it.has_file(super::controller::RECORD))
    }

    /// What must hold at every moment, since a run can end at any.
    pub(super) fn assert_safe(&self, steps: &[String]) {
        let gateway = self.machines.values().find(|it| it.name == "gateway");
        for machine in self.machines.values() {
            let problem = machine
                .exposed_key()
                .or_else(|| machine.outgrown_steward())
                .or_else(|| machine.budget_without_ledger(gateway));
            assert!(problem.is_none(), "{}: {problem:?}, after {:?}", machine.name, steps.last());
        }
    }
}
