//! The test bed: real hosts, on networks that lead nowhere.

mod browser;
mod campus;
mod cloud;
mod container;
mod credentials;
mod distro;
mod host;
mod lab;
mod output;
mod packages;
mod root;
pub(crate) mod sandbox;
mod terminal;
mod vm;
mod web_server;

use std::{
    process::Command,
    time::{Duration, Instant},
};

pub(crate) use self::{
    browser::Browser,
    campus::Campus,
    cloud::{Cloud, Instance, Machines, TESTS, python},
    distro::Distro,
    host::{Gpu, Host},
    lab::Lab,
    output::Output,
    root::Root,
    terminal::Terminal,
    web_server::WebServer,
};

/// Generous, because only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(240);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let seconds = std::env::var("CLUSTER_TESTBED_PATIENCE").ok().map(|it| it.parse().unwrap());
    let deadline = Instant::now() + seconds.map_or(PATIENCE, Duration::from_secs);
    loop {
        let asked_at = Instant::now();
        if condition() {
            return;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        // A question that starts programs must leave the processors to what it waits for.
        std::thread::sleep((asked_at.elapsed() * 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// Runs shell text on this machine, inside the sandbox.
#[track_caller]
fn local(script: &str) -> String {
    Output::of(Command::new("sh").args(["-ec", script]), "").succeeded().stdout
}

pub(crate) fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap().into_owned()
}
