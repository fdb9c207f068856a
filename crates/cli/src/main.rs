//! The `cluster` command: arguments, wiring and all printing.

mod account;
mod args;
mod backend;
mod bundle;
mod commands;
mod config;
mod fetch;
mod forward;
mod init;
mod journal;
mod manual;
mod metrics;
mod old_runs;
mod output;
mod run_log;
mod shell;
mod snapshots;
mod ssh;
mod steward;
mod terminal;
mod web;
mod wiring;

use std::process::ExitCode;

use clap::Parser;
use cluster_core::model::{
    finding::{Code, Finding},
    hostlist::MAX_HOSTS,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{args::Args, output::Console};

fn main() -> ExitCode {
    let args = match Args::try_parse() {
        Ok(args) => args,
        Err(error) => return output::usage_error(&error),
    };
    allow_many_connections();
    let console = Console::new(&args.global);
    let status = match tokio::runtime::Runtime::new() {
        Ok(runtime) => {
            let status = runtime.block_on(commands::run(args, &console));
            // A thread may still be waiting for standard input or for a name server.
            runtime.shutdown_background();
            status
        }
        Err(error) => {
            console.fail(Finding::error(Code::StepFailed, format!("can't start: {error}")))
        }
    };
    ExitCode::from(output::exit_status(status))
}

/// Each host takes an open file or two, and a shell allows as few as 256 unless it is asked.
fn allow_many_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS refuses more than the second.
    for wanted in [4 * MAX_HOSTS as u64, 10_240] {
        let wanted = Some(wanted.min(maximum.unwrap_or(u64::MAX)));
        let limit = Rlimit { current: wanted, maximum };
        if current.is_none() || current >= wanted || setrlimit(Resource::Nofile, limit).is_ok() {
            return;
        }
    }
}
