//! The fake `Transport`. It hands each call of a script to the fakes in `calls/`.

use std::{
    any::Any,
    collections::{BTreeSet, VecDeque},
    fmt::{Display, Write},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
use cluster_core::{
    model::names::SshKey,
    sites::transport::{Connector, Input, Output, Shell, Transport},
    spec::{Login, Route},
};
use cluster_host::{call::Call, script::SentScript};

use super::{
    calls::{Host, Stop},
    world::{Failed, LockState, Run, Shared},
};
use crate::prelude::*;

/// What a script has been given, what it has printed, and what it holds.
#[derive(Default)]
pub(super) struct Streams {
    /// What `use_content` has set.
    pub(super) content: Arc<[u8]>,
    /// What came on standard input after the script.
    pub(super) input: Vec<u8>,
    stdout: String,
    /// What it prints in place of text.
    pub(super) binary: Vec<u8>,
    stderr: String,
    /// `Some` once the script has ended.
    pub(super) status: Option<u32>,
    mark: String,
    sections: BTreeSet<String>,
    pub(super) holds_lock: bool,
    pub(super) is_restoring: bool,
    /// The lock as it was when the script came.
    pub(super) lock: LockState,
}

impl Streams {
    pub(super) fn section(&mut self, name: &str, text: impl Display) {
        self.sections.insert(name.into());
        write!(self.stdout, "\n{}{name}\n{text}\n", self.mark).unwrap();
    }

    /// Prints the section as empty, unless it has been printed.
    pub(super) fn ensure_section(&mut self, name: &str) {
        if !self.sections.contains(name) {
            self.section(name, "");
        }
    }

    /// Prints each of `values` between two marks.
    pub(super) fn fields(&mut self, values: impl Iterator<Item = String>) {
        self.stdout += &self.mark;
        values.for_each(|value| write!(self.stdout, "{value}{}", self.mark).unwrap());
    }

    pub(super) fn fail(&mut self, words: &str) {
        (self.stderr, self.status) = (words.into(), Some(1));
    }
}

struct Connection {
    shared: Shared,
    address: String,
    /// It ends with this boot.
    boot: u32,
}

struct FakeShell {
    shared: Shared,
    address: String,
    streams: Streams,
    waiting: VecDeque<Arc<dyn Call>>,
}

fn unreachable() -> Finding {
    Finding::error(Code::HostUnreachable, "it does not answer")
}

#[async_trait]
impl Connector for Shared {
    async fn connect(&self, login: &Login) -> Result<Arc<dyn Transport>> {
        let Run { world, connections, .. } = &mut *self.run();
        let is_meant =
            |(address, machine): &(&String, &super::machine::Machine)| match login.route() {
                Route::Local => machine.name == "controller",
                _ => *address == login.host.as_str(),
            };
        let found = world.machines.iter().find(is_meant).filter(|it| !it.1.is_off);
        let (address, machine) = found.ok_or_else(unreachable)?;
        let is_unknown =
            |keys: &Vec<SshKey>| keys.iter().all(|it| Some(it.as_str()) != machine.host_key);
        if !connections.contains_key(address) && login.host_keys.as_ref().is_some_and(is_unknown) {
            return Err(Finding::error(Code::HostKeyChanged, "it shows an unknown key"));
        }
        let boot = *connections.entry(address.clone()).or_insert(machine.boots);
        Ok(Arc::new(Connection { shared: self.clone(), address: address.clone(), boot }))
    }

    async fn forget(&self, login: &Login) {
        self.run().connections.remove(login.host.as_str());
    }
}

#[async_trait]
impl Transport for Connection {
    async fn shell(&self, _: Privilege) -> Result<Box<dyn Shell>> {
        // As over a network, other tasks get their turn.
        tokio::task::yield_now().await;
        let run = self.shared.run();
        let machine = run.world.machines.get(&self.address);
        machine.filter(|it| !it.is_off && it.boots == self.boot).ok_or_else(unreachable)?;
        let (shared, address) = (self.shared.clone(), self.address.clone());
        let streams = Streams { lock: run.lock, ..Streams::default() };
        Ok(Box::new(FakeShell { shared, address, streams, waiting: VecDeque::new() }))
    }

    fn address(&self) -> Option<IpAddr> {
        self.address.parse().ok()
    }
}

impl FakeShell {
    /// Goes on with the script until it ends, or needs input.
    fn go_on(&mut self, run: &mut Run) {
        let (address, streams) = (&self.address, &mut self.streams);
        while streams.status.is_none() && !streams.holds_lock {
            let Some(call) = self.waiting.front() else {
                streams.status = Some(0);
                break;
            };
            if let Err(Stop) = (Host { run, address, streams, call: &**call }).answer() {
                break;
            }
            self.waiting.pop_front();
        }
        // The shell's trap, which also runs when the connection ends.
        if streams.status.is_some() && std::mem::take(&mut streams.is_restoring) {
            run.world.machines.get_mut(address).unwrap().undo_restore();
        }
    }
}

#[async_trait]
impl Shell for FakeShell {
    async fn run(&mut self, input: &dyn Input) -> Result<()> {
        let SentScript { script, mark, .. } = (input as &dyn Any).downcast_ref().unwrap();
        let shared = self.shared.clone();
        self.streams.mark.clone_from(mark);
        self.waiting = script.calls().iter().cloned().collect();
        {
            let mut run = shared.run();
            let name = run.world.machines[&self.address].name.clone();
            if run.fault.is_none() {
                run.calls.extend(script.calls().iter().map(|it| (name.clone(), it.clone())));
            }
            let first = script.calls().first().map_or("", |it| it.function());
            if let Err(Failed) = run.step(format!("{name}: script {first}")) {
                self.streams.fail("the planted failure");
            }
            self.go_on(&mut run);
        }
        shared.stop_if_killed().await;
        Ok(())
    }

    async fn send(&mut self, input: &[u8]) -> Result<()> {
        let shared = self.shared.clone();
        if !self.streams.holds_lock {
            self.streams.input.extend(input);
            self.go_on(&mut shared.run());
            shared.stop_if_killed().await;
        } else if input == b"done\n" {
            (shared.run().lock, self.streams.status) = (LockState::Free, Some(0));
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<Output> {
        let Streams { stdout, binary, stderr, status, .. } = &mut self.streams;
        if !binary.is_empty() {
            return Ok(Output::Stdout(std::mem::take(binary)));
        } else if !stdout.is_empty() {
            return Ok(Output::Stdout(std::mem::take(stdout).into()));
        } else if !stderr.is_empty() {
            return Ok(Output::Stderr(std::mem::take(stderr).into()));
        } else if let Some(status) = status {
            return Ok(Output::Exit(*status));
        }
        let ended = self.shared.run().lock_ended.clone();
        ended.notified().await;
        self.shared.run().lock = LockState::LossReported;
        Ok(Output::Exit(1))
    }
}
