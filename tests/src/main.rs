//! Runs the end-to-end scenarios, the benchmarks or the demo on throwaway hosts. Start it with `cargo xtask`.

// A panic is how a scenario fails, and this program's job is to print.
#![allow(clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)]

mod bed;
mod bench;
mod demo;
mod scenarios;

use std::process::ExitCode;

use clap::Parser;

use crate::bed::{Distro, sandbox};

#[derive(Parser)]
struct Arguments {
    /// Build the images that the task needs, and stop
    #[arg(long)]
    only_images: bool,
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    E2e(scenarios::Selection),
    Bench(bench::Bench),
    #[command(hide = true)]
    Relay {
        address: String,
    },
    Demo(demo::Demo),
    #[command(hide = true)]
    Join {
        port: u16,
    },
    Screenshot {
        file: std::path::PathBuf,
    },
}

fn main() -> anyhow::Result<ExitCode> {
    let Arguments { only_images, task } = Arguments::parse();
    if !sandbox::is_inside() {
        match &task {
            // Started from a lab's own environment, and so in its network.
            Task::Relay { address } => return Ok(bench::relay(address)),
            Task::Bench(bench) => {
                bench::DISTRO.prepare_image().and(bed::python("bench"))?;
                if !bench.no_aws {
                    bench::DISTRO.prepare_installed_image()?;
                    bench::DISTRO.prepare_cloud_image().and(bed::python("cloud"))?;
                }
            }
            Task::E2e(selection) if selection.list => return Ok(selection.run()),
            Task::E2e(selection) if selection.real_aws => return Ok(scenarios::real_aws::run()),
            Task::E2e(selection) => selection.prepare_images()?,
            Task::Join { port } => return demo::join(*port),
            Task::Demo(demo) => demo.prepare_images()?,
            Task::Screenshot { .. } => Distro::Debian13.prepare_image()?,
        }
        return match task {
            _ if only_images => Ok(ExitCode::SUCCESS),
            Task::Demo(demo) => demo.enter_sandbox(),
            _ => sandbox::run_again_inside(drop),
        };
    }
    sandbox::furnish()?;
    Ok(match task {
        Task::E2e(selection) => selection.run(),
        Task::Bench(bench) => bench.run(),
        Task::Relay { address } => bench::relay(&address),
        Task::Demo(demo) => demo.run(),
        Task::Join { port } => demo::join(port)?,
        Task::Screenshot { file } => demo::screenshot(&file),
    })
}
