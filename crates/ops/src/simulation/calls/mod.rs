//! What each call does to the world: one exhaustive match for each shell file.
//!
//! An arm that changes something gets its machine from [`Host::write`] or its like. That makes the
//! call a step at which faults are planted, and says which of them can strike.

#![allow(clippy::unnecessary_wraps, reason = "`Host::offer` takes one type of function")]

mod host;
mod ops;
mod playbook;
mod snapshots;

use std::{any::Any, fmt::Display};

use cluster_host::call::{Call, Promise};

use super::{
    machine::{File, Machine},
    shell::Streams,
    slurmctld::Slurm,
    world::{DiskUse, LockState, Run},
};

/// The script has ended, or waits for input.
pub(super) struct Stop;

/// One call on one machine.
pub(super) struct Host<'a> {
    pub(super) run: &'a mut Run,
    pub(super) address: &'a str,
    pub(super) streams: &'a mut Streams,
    pub(super) call: &'a dyn Call,
}

impl Host<'_> {
    pub(super) fn answer(&mut self) -> Result<(), Stop> {
        let steps = self.run.steps.len();
        let answer = host::answer(self).or_else(|| playbook::answer(self));
        let answer = answer.or_else(|| snapshots::answer(self));
        answer.or_else(|| ops::answer(self)).unwrap_or_else(|| self.not_simulated())?;
        if self.run.steps.len() > steps {
            self.run.world.end_stranded_jobs();
        }
        if let Promise::Sections(promised) = self.call.promise() {
            promised.iter().for_each(|name| self.streams.ensure_section(name));
        }
        Ok(())
    }

    /// Hands the call to `fake`, if it is of that one's shell file.
    fn offer<C: Call>(
        &mut self,
        fake: impl Fn(&mut Self, &C) -> Result<(), Stop>,
    ) -> Option<Result<(), Stop>> {
        let call: &dyn Any = self.call;
        Some(fake(self, call.downcast_ref()?))
    }

    fn not_simulated(&self) -> ! {
        panic!("`{}` of {} is not simulated", self.call.function(), self.call.file().name)
    }

    fn machine(&self) -> &Machine {
        &self.run.world.machines[self.address]
    }

    /// Begins a change that needs room on the disk.
    fn write(&mut self) -> Result<&mut Machine, Stop> {
        self.change(DiskUse::Writes, true)
    }

    /// For a machine of a cloud, which gets some changes before it can be locked.
    fn write_without_lock(&mut self) -> Result<&mut Machine, Stop> {
        self.change(DiskUse::Writes, false)
    }

    /// Begins a change that only removes or renames files.
    fn remove(&mut self) -> Result<&mut Machine, Stop> {
        self.change(DiskUse::Removes, true)
    }

    /// Begins a change that touches no file.
    fn act(&mut self) -> Result<&mut Machine, Stop> {
        self.change(DiskUse::None, true)
    }

    /// Begins a change in slurmctld.
    fn order(&mut self) -> Result<&mut Slurm, Stop> {
        self.act()?;
        Ok(&mut self.run.world.slurm)
    }

    fn change(&mut self, disk: DiskUse, needs_lock: bool) -> Result<&mut Machine, Stop> {
        let subject = self.call.arguments().first().copied().unwrap_or_default();
        let step = format!("{}: {} {subject}", self.machine().name, self.call.function());
        if self.run.step(step.clone()).is_err() {
            self.fail("the planted failure")?;
        }
        if let Some(error) = self.run.disk_error(self.address, disk) {
            self.fail(error)?;
        }
        if needs_lock && [LockState::Free, LockState::LossReported].contains(&self.streams.lock) {
            self.run.unlocked_changes.push(step);
        }
        Ok(self.run.world.machines.get_mut(self.address).unwrap())
    }

    fn lose_job(&mut self) {
        self.run.world.lose_job(&self.machine().name.clone());
    }

    /// What `use_content` has set, as a file.
    fn file(&self, owner: &str, mode: &str) -> File {
        File::new(self.streams.content.clone(), owner, mode)
    }

    /// What `use_content` has set, as text.
    fn text(&self) -> String {
        str::from_utf8(&self.streams.content).unwrap().into()
    }

    fn save(&mut self, path: &str, owner: &str, mode: &str) -> Result<(), Stop> {
        let file = self.file(owner, mode);
        self.write()?.files.insert(path.into(), file);
        Ok(())
    }

    /// Says that it is ready, and waits for `size` bytes on standard input.
    fn input(&mut self, size: &str) -> Result<Vec<u8>, Stop> {
        self.streams.ensure_section("ready");
        let is_whole = self.streams.input.len() >= size.parse().unwrap();
        is_whole.then(|| self.streams.input.clone()).ok_or(Stop)
    }

    fn section(&mut self, name: &str, text: impl Display) {
        self.streams.section(name, text);
    }

    fn fail(&mut self, words: &str) -> Result<(), Stop> {
        self.streams.fail(words);
        Err(Stop)
    }

    fn exit(&mut self) -> Result<(), Stop> {
        self.streams.status = Some(0);
        Err(Stop)
    }
}
