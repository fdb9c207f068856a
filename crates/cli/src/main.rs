//! The `cluster` command: arguments, wiring and all printing.

mod args;
mod backend;
mod bundle;
mod commands;
mod config;
mod fetch;
mod init;
mod journal;
mod output;
mod run_log;
mod ssh;

use std::process::ExitCode;

use clap::Parser;
use cluster_core::finding::{Code, Finding};

use crate::{args::Args, output::Console};

fn main() -> ExitCode {
    let args = match Args::try_parse() {
        Ok(args) => args,
        Err(error) => return output::usage_error(&error),
    };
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
    ExitCode::from(status)
}
