//! The fake `Transport`. It reads the calls at the end of a script, and hands each to a fake.

use std::{
    collections::VecDeque,
    fmt::{Display, Write},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::{
    model::{
        finding::{Code, Finding, Result},
        names::SshKey,
    },
    sites::transport::{Connector, Output, Privilege, Shell, Transport},
    spec::{Login, Route},
};
use cluster_host::script::CALLS;

use super::{
    cloud::LASTING_KEY,
    world::{Failed, LockState, Run, Shared},
};

/// A machine of a cloud gets these before it can be locked.
const FIRST_LOGIN: [&str; 4] =
    ["stage_host_key", "switch_host_key", "mount_data_disk", "keep_on_data_disk"];

/// The function that a script is at, and what the script has printed.
#[derive(Default)]
pub(super) struct Call {
    pub(super) function: String,
    pub(super) arguments: Vec<String>,
    /// What `use_content` has set.
    pub(super) content: Arc<[u8]>,
    /// What came on standard input after the script.
    pub(super) input: Vec<u8>,
    pub(super) stdout: String,
    /// What it prints in place of text.
    pub(super) binary: Vec<u8>,
    stderr: String,
    /// `Some` once the script has ended.
    pub(super) status: Option<u32>,
    mark: String,
}

impl Call {
    pub(super) fn section(&mut self, name: &str, text: impl Display) {
        write!(self.stdout, "\n{}{name}\n{text}\n", self.mark).unwrap();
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
    call: Call,
    /// `None` until the script has come.
    waiting: Option<VecDeque<Vec<String>>>,
    holds_lock: bool,
    is_restoring: bool,
    /// The lock as it was when the script came.
    lock: LockState,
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
        Ok(Box::new(FakeShell {
            shared,
            address,
            call: Call::default(),
            waiting: None,
            holds_lock: false,
            is_restoring: false,
            lock: run.lock,
        }))
    }

    fn address(&self) -> Option<IpAddr> {
        self.address.parse().ok()
    }
}

/// The words of each call. An argument can have several lines.
fn calls(script: &str) -> VecDeque<Vec<String>> {
    let (mut calls, mut text) = (VecDeque::new(), String::new());
    for line in script.rsplit_once(CALLS).unwrap().1.split_inclusive('\n') {
        text += line;
        // Most lines have nothing quoted, and some are long.
        let is_plain = !text.contains('\'') && !text.contains('"');
        let plain = || Some(text.trim_end().split(' ').map(String::from).collect());
        match if is_plain { plain() } else { shlex::split(&text) } {
            Some(words) if words[0] == "exit" => break,
            Some(words) => calls.push_back(words),
            None => continue,
        }
        text.clear();
    }
    calls
}

impl FakeShell {
    /// Goes on with the script until it ends, or needs input.
    fn go_on(&mut self, run: &mut Run) {
        while self.call.status.is_none() && !self.holds_lock {
            let waiting = self.waiting.as_mut().unwrap();
            let Some(mut words) = waiting.pop_front() else {
                self.call.status = Some(0);
                break;
            };
            let reads_input = ["unpack_backup", "receive_program"].contains(&words[0].as_str());
            if reads_input && self.call.input.len() < words[1].parse().unwrap() {
                waiting.push_front(words);
                if self.call.input.is_empty() {
                    self.call.section("ready", "");
                }
                break;
            }
            (self.call.function, self.call.arguments) = (words.remove(0), words);
            if !self.answer(run) {
                self.change(run);
            }
            self.is_restoring = match self.call.function.as_str() {
                _ if self.call.status.is_some() => self.is_restoring,
                "begin_restore" => true,
                "commit_restore" => false,
                _ => self.is_restoring,
            };
        }
        // The shell's trap, which also runs when the connection ends.
        if self.call.status.is_some() && std::mem::take(&mut self.is_restoring) {
            run.world.machines.get_mut(&self.address).unwrap().undo_restore();
        }
    }

    /// Returns whether the call is one that changes nothing.
    fn answer(&mut self, run: &mut Run) -> bool {
        let call = &mut self.call;
        match call.function.as_str() {
            "set" | "begin_batch" | "lock_host" | "use_hook_environment" => {}
            "use_content" => call.content = BASE64.decode(&call.arguments[0]).unwrap().into(),
            "step" => call.section(&format!("step {}", call.arguments[0]), ""),
            "hold_lock" => {
                assert!(run.lock != LockState::Held, "the run waits for its own lock");
                (run.lock, self.holds_lock) = (LockState::Held, true);
                call.section("held", "");
            }
            _ => {
                let machine = &run.world.machines[&self.address];
                return machine.answer(call)
                    || machine.answer_for_apt(call)
                    || machine.answer_as_controller(call)
                    || run.world.answer_for_link(&self.address, call)
                    || run.world.answer_for_slurm(&self.address, call);
            }
        }
        true
    }

    fn change(&mut self, run: &mut Run) {
        let (call, name) = (&mut self.call, run.world.machines[&self.address].name.clone());
        let step = format!(
            "{name}: {} {}",
            call.function,
            call.arguments.first().map_or("", String::as_str)
        );
        if let Err(Failed) = run.step(step.clone()) {
            return call.fail("the planted failure");
        }
        if let Some(error) = run.disk_error(&self.address, &call.function) {
            return call.fail(error);
        }
        // A lab that does not answer, and so gives no lock, must not keep a bill going.
        let ends_billing = name == "gateway" && call.function == "note_switching_off";
        if [LockState::Free, LockState::LossReported].contains(&self.lock)
            && !ends_billing
            && !FIRST_LOGIN.contains(&call.function.as_str())
        {
            run.unlocked_changes.push(step);
        }
        let machine = run.world.machines.get_mut(&self.address).unwrap();
        let is_known = match call.function.as_str() {
            "stage_host_key" => {
                call.section("key", LASTING_KEY);
                true
            }
            "switch_host_key" => machine.host_key.replace(LASTING_KEY).is_some(),
            _ => {
                machine.change(call)
                    || machine.upgrade(call)
                    || machine.change_link(call)
                    || machine.change_as_controller(call)
                    || run.world.order_slurm(call)
            }
        };
        assert!(is_known, "no fake knows `{} {:?}`", call.function, call.arguments);
        if ["reboot_host", "upgrade_packages", "unmount_share", "unmount_if_remote"]
            .contains(&call.function.as_str())
        {
            run.world.lose_job(&name);
        }
        run.world.end_stranded_jobs();
    }
}

#[async_trait]
impl Shell for FakeShell {
    async fn send(&mut self, input: &[u8]) -> Result<()> {
        let shared = self.shared.clone();
        {
            let mut run = shared.run();
            if self.holds_lock {
                if input == b"done\n" {
                    (run.lock, self.call.status) = (LockState::Free, Some(0));
                }
                return Ok(());
            } else if self.waiting.is_some() {
                self.call.input.extend(input);
            } else {
                let script = str::from_utf8(input).unwrap();
                self.call.mark = script.split(['=', '\n']).nth(1).unwrap().into();
                let calls = calls(script);
                let first = calls.iter().map(|it| it[0].as_str()).find(|it| *it != "set");
                let step = format!(
                    "{}: script {}",
                    run.world.machines[&self.address].name,
                    first.unwrap_or_default()
                );
                if run.fault.is_none() {
                    let name = run.world.machines[&self.address].name.clone();
                    run.calls.extend(calls.iter().map(|it| (name.clone(), it.clone())));
                }
                self.waiting = Some(calls);
                if let Err(Failed) = run.step(step) {
                    self.call.fail("the planted failure");
                }
            }
            self.go_on(&mut run);
        }
        shared.stop_if_killed().await;
        Ok(())
    }

    async fn receive(&mut self) -> Result<Output> {
        let Call { stdout, binary, stderr, status, .. } = &mut self.call;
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
