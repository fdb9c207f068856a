//! The end-to-end scenarios. Each drives the built binary against hosts of its own.

/// Lists the scenarios of the file that it stands in, each with its kind.
macro_rules! scenarios {
    ($($kind:ident $name:ident),+ $(,)?) => {
        pub(super) const SCENARIOS: &[super::Scenario] = &[$(super::Scenario {
            path: concat!(module_path!(), "::", stringify!($name)),
            kind: super::Kind::$kind,
            run: $name,
        }),+];
    };
}

mod access;
mod account;
mod accounting;
mod adoption;
mod alerts;
mod aws;
mod aws_api;
mod aws_failures;
mod aws_kills;
mod backups;
mod budget;
mod capacity;
mod careless;
mod changes;
mod checks;
mod cli;
mod cloud_storage;
mod disks;
mod doctor;
mod drivers;
pub(crate) mod elastic;
mod evidence;
mod exec;
mod failures;
mod formats;
mod health;
mod hostile;
pub(crate) mod hybrid;
mod identity;
mod interruptions;
mod isolation;
mod jobs;
mod ldap;
mod lifecycle;
mod limits;
mod losses;
mod lustre;
mod machines;
mod mail;
mod maintenance;
mod network;
mod new_account;
mod node_work;
mod ownership;
mod people;
mod preflight;
mod prices;
pub(crate) mod real_aws;
mod recovery;
mod restore;
mod running;
mod scratch;
mod semester;
mod sharing;
mod shell;
mod simulation;
mod site;
mod snapshot_faults;
mod snapshots;
mod ssh;
mod storage;
mod traffic;
mod transcripts;
mod upgrades;
mod usage;
mod web;
mod web_guards;

use std::{
    process::ExitCode,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use libtest_mimic::{Arguments, Trial};

use crate::bed::{Distro, Lab, Output, Root, python, wait_until};

/// The usual first entry of a config.
const HEAD: &str = "head, roles: [controller, compute]";

const SLOWEST_SHOWN: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// In containers, on every system.
    Core,
    /// In containers.
    More,
    /// In containers, on the one system whose output it knows.
    Debian13,
    /// In containers, with JupyterLab from PyPI.
    Jupyter,
    /// In containers, with the checker of Prometheus.
    Promtool,
    /// In containers of both Debians at once.
    Mixed,
    /// With a simulated cloud that has no hosts.
    Api,
    /// With a simulated cloud of containers.
    Cloud,
    /// In VMs, of a lab or of a simulated cloud.
    Vm,
    /// As `Cloud`, but only on request.
    Slow,
    /// As `Slow`, with a container of Debian 12 too.
    SlowMixed,
    /// As `Slow`, with no other scenario beside it, since it measures times.
    SlowTimed,
    /// As `Vm`, but only on request.
    SlowVm,
    /// In containers of a Debian, with its real NVIDIA packages. Only on request.
    SlowDriver,
}

impl Kind {
    fn needs_vms(self) -> bool {
        matches!(self, Self::Vm | Self::SlowVm)
    }

    /// Emulation and measurements need the processors to themselves.
    fn runs_alone(self) -> bool {
        self.needs_vms() || self == Self::SlowTimed
    }
}

struct Scenario {
    path: &'static str,
    kind: Kind,
    run: fn(&Lab),
}

/// In the order in which they start.
const SCENARIOS: &[&[Scenario]] = &[
    semester::SCENARIOS,
    lifecycle::SCENARIOS,
    jobs::SCENARIOS,
    ownership::SCENARIOS,
    preflight::SCENARIOS,
    network::SCENARIOS,
    doctor::SCENARIOS,
    failures::SCENARIOS,
    interruptions::SCENARIOS,
    hostile::SCENARIOS,
    checks::SCENARIOS,
    machines::SCENARIOS,
    changes::SCENARIOS,
    adoption::SCENARIOS,
    maintenance::SCENARIOS,
    formats::SCENARIOS,
    backups::SCENARIOS,
    restore::SCENARIOS,
    alerts::SCENARIOS,
    node_work::SCENARIOS,
    access::SCENARIOS,
    running::SCENARIOS,
    identity::SCENARIOS,
    losses::SCENARIOS,
    recovery::SCENARIOS,
    health::SCENARIOS,
    drivers::SCENARIOS,
    evidence::SCENARIOS,
    ssh::SCENARIOS,
    cli::SCENARIOS,
    transcripts::SCENARIOS,
    storage::SCENARIOS,
    people::SCENARIOS,
    ldap::SCENARIOS,
    accounting::SCENARIOS,
    limits::SCENARIOS,
    sharing::SCENARIOS,
    snapshots::SCENARIOS,
    snapshot_faults::SCENARIOS,
    scratch::SCENARIOS,
    disks::SCENARIOS,
    careless::SCENARIOS,
    usage::SCENARIOS,
    web::SCENARIOS,
    web_guards::SCENARIOS,
    exec::SCENARIOS,
    shell::SCENARIOS,
    mail::SCENARIOS,
    site::SCENARIOS,
    aws_api::SCENARIOS,
    aws::SCENARIOS,
    elastic::SCENARIOS,
    prices::SCENARIOS,
    budget::SCENARIOS,
    traffic::SCENARIOS,
    hybrid::SCENARIOS,
    new_account::SCENARIOS,
    capacity::SCENARIOS,
    cloud_storage::SCENARIOS,
    lustre::SCENARIOS,
    aws_failures::SCENARIOS,
    aws_kills::SCENARIOS,
    upgrades::SCENARIOS,
    simulation::SCENARIOS,
    isolation::SCENARIOS,
];

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Run only the scenarios whose names contain one of these
    filters: Vec<String>,
    /// Run every scenario on these systems [default: all on debian13, the core ones on debian12]
    #[arg(long, value_delimiter = ',')]
    distro: Vec<Distro>,
    /// Also run the slow scenarios, which otherwise run only when a filter names them
    #[arg(long)]
    all: bool,
    /// Leave out the scenarios that need virtual machines
    #[arg(long)]
    no_vm: bool,
    /// Run only the example on your AWS account. This costs money
    #[arg(long, exclusive = true)]
    pub(crate) real_aws: bool,
    /// Only print the names
    #[arg(long)]
    pub(crate) list: bool,
    /// How many scenarios run at once
    #[arg(long, default_value_t = 4)]
    jobs: usize,
}

impl Selection {
    fn chosen(&self) -> Vec<(String, Distro, &'static Scenario)> {
        let usual = [Distro::Debian13, Distro::Debian12];
        let distros = if self.distro.is_empty() { &usual } else { self.distro.as_slice() };
        let pairs = distros.iter().flat_map(|distro| {
            SCENARIOS.iter().copied().flatten().map(move |scenario| (*distro, scenario))
        });
        let wanted = pairs.filter(|(distro, scenario)| match scenario.kind {
            Kind::Core => true,
            kind if kind.needs_vms() && self.no_vm => false,
            Kind::SlowDriver if *distro == Distro::Ubuntu2404 => false,
            Kind::Slow | Kind::SlowMixed | Kind::SlowTimed | Kind::SlowVm | Kind::SlowDriver
                if !self.all && self.filters.is_empty() =>
            {
                false
            }
            Kind::Debian13 | Kind::Mixed | Kind::SlowMixed => *distro == Distro::Debian13,
            _ => !self.distro.is_empty() || *distro == Distro::Debian13,
        });
        let named = wanted.map(|(distro, scenario)| {
            (scenario.path.replacen(module_path!(), &distro.name(), 1), distro, scenario)
        });
        named
            .filter(|(name, ..)| {
                self.filters.is_empty() || self.filters.iter().any(|part| name.contains(part))
            })
            .collect()
    }

    pub(crate) fn prepare_images(&self) -> anyhow::Result<()> {
        let chosen = self.chosen();
        anyhow::ensure!(!chosen.is_empty(), "no scenario has such a name; `--list` shows them");
        for (_, distro, scenario) in chosen {
            distro.prepare_installed_image()?;
            match scenario.kind {
                Kind::Mixed => Distro::Debian12.prepare_image()?,
                Kind::SlowMixed => {
                    Distro::Debian12.prepare_image().and(distro.prepare_cloud_image())?
                }
                Kind::Jupyter => distro.prepare_wheels()?,
                Kind::Promtool => distro.prepare_promtool()?,
                Kind::SlowDriver => distro.prepare_driver_archive()?,
                Kind::Cloud | Kind::Slow | Kind::SlowTimed => distro.prepare_cloud_image()?,
                Kind::Vm | Kind::SlowVm => distro.prepare_vm_image()?,
                Kind::Core | Kind::More | Kind::Debian13 | Kind::Api => {}
            }
            if !matches!(
                scenario.kind,
                Kind::Core
                    | Kind::More
                    | Kind::Debian13
                    | Kind::Mixed
                    | Kind::Promtool
                    | Kind::SlowDriver
            ) {
                python("cloud")?;
            }
        }
        Ok(())
    }

    pub(crate) fn run(&self) -> ExitCode {
        let (alone, together): (Vec<_>, Vec<_>) =
            self.chosen().into_iter().partition(|(.., s)| s.kind.runs_alone());
        let (mut failed, times) = (false, Arc::new(Mutex::new(Vec::new())));
        for (group, jobs) in
            [(together, self.jobs), (alone, 1)].into_iter().filter(|(group, _)| !group.is_empty())
        {
            let trials = group.into_iter().map(|(name, distro, scenario)| {
                let (label, times) = (name.clone(), times.clone());
                Trial::test(name, move || {
                    let start = Instant::now();
                    (scenario.run)(&Lab::new(distro));
                    times.lock().unwrap().push((start.elapsed(), label));
                    Ok(())
                })
            });
            let arguments =
                Arguments { list: self.list, test_threads: Some(jobs), ..Arguments::default() };
            failed |= libtest_mimic::run(&arguments, trials.collect()).has_failed();
        }
        print_slowest(&mut times.lock().unwrap());
        if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

fn print_slowest(times: &mut [(Duration, String)]) {
    times.sort();
    for (time, name) in times.iter().rev().take(SLOWEST_SHOWN) {
        println!("{:>4} s  {name}", time.as_secs());
    }
}

/// Submits a job that runs on `node` until [`end_job`], and waits until it runs.
#[track_caller]
fn start_job(head: &Root, node: &Root) -> String {
    let script = "touch /var/tmp/started; until [ -e /var/tmp/finish ]; do sleep 0.1; done; touch /var/tmp/finished";
    let name = node.sh(
        "sed -n 's/.* -N \\(.*\\)\"/\\1/p' /etc/slurm/cluster-slurmd.env 2>/dev/null || hostname",
    );
    let id = head.as_user(&format!(
        "sbatch --parsable --no-requeue -o /dev/null -w {name} --wrap '{script}'"
    ));
    wait_until("the job runs", || node.test("[ -e /var/tmp/started ]"));
    id
}

/// Lets the job end, and asserts that it ran through.
#[track_caller]
fn end_job(head: &Root, node: &Root, id: &str) {
    node.sh("touch /var/tmp/finish");
    await_completion(head, id);
    node.sh("rm /var/tmp/started /var/tmp/finish /var/tmp/finished");
}

#[track_caller]
fn await_completion(head: &Root, id: &str) {
    wait_until("the job has ended", || {
        let queue = head.run(&format!("squeue -h -j {id}"));
        queue.status == Some(0) && queue.stdout.is_empty()
    });
    head.run(&format!("scontrol show job {id}")).says("JobState=COMPLETED").says("Restarts=0");
}

/// As slurmd does two minutes after a job. Until then, that of Slurm 22.05 may fail the job's next run.
fn forget_last_runs(node: &Root) {
    node.sh("systemctl stop slurmd; rm -f /var/spool/cluster-slurmd/cred_state*; systemctl start slurmd");
    wait_until("slurmd answers", || node.test("scontrol show slurmd"));
}

/// Starts `cluster --json` in the lab's home, and returns once it waits for a job.
#[track_caller]
fn start_waiting(
    lab: &Lab,
    command: impl Fn(&str) -> std::process::Command,
    arguments: &str,
) -> std::process::Child {
    lab.write("log", "");
    let mut run =
        Output::start(&mut command(&format!("exec cluster --json {arguments} 2>log")), "");
    wait_until("it waits for the job", || {
        assert!(run.try_wait().unwrap().is_none(), "it ended:\n{}", lab.read("log"));
        lab.read("log").contains("waiting-for-jobs")
    });
    run
}
