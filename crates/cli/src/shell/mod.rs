//! `cluster shell`.

mod services;
mod ssh_config;
mod time_limit;
mod work;

use std::time::Duration;

use cluster_core::{
    model::{
        finding::{Code, Finding, Result},
        names::{GpuType, PartitionName, join},
        units::{Size, TimeLimit},
    },
    sites::transport::Connector,
    spec::Spec,
};
use cluster_onprem_ssh::OnController;
use cluster_ops::{
    commands::shell::{JobService, ShellJob, ShellRequest, ShellState},
    session::context::Context,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::Instant,
};

use crate::output::{Console, duration, printable};

const LONGEST_OUTAGE: Duration = Duration::from_secs(10 * 60);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A job that nothing uses any more has ended by then.
const ENDING_SECONDS: u8 = 5;
/// What a shell reports for Ctrl-C.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// How many GPUs [default: 1, if the cluster has any]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// The type of GPU, as `status` shows it
    #[arg(long, value_name = "TYPE")]
    gpu_type: Option<GpuType>,
    /// How many CPUs [default: a share of the node's CPUs for each GPU]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// How much memory, such as 32G [default: a share of the node's memory for each CPU]
    #[arg(long, value_name = "SIZE")]
    mem: Option<Size>,
    /// The job's time limit, such as 30m, 8h or 2d [default: 4h, or what the partition allows]
    #[arg(short, long, value_name = "TIME", value_parser = time)]
    time: Option<TimeLimit>,
    /// The partition (queue) to use [default: the default partition, or a partition with GPUs]
    #[arg(short, long)]
    partition: Option<PartitionName>,
    /// Open Jupyter in your browser
    #[arg(long, group = "work")]
    jupyter: bool,
    /// Open VS Code on the job's node
    #[arg(long, group = "work")]
    code: bool,
    /// End the jobs that you started with `cluster shell`, and free their GPUs
    #[arg(long, group = "work", conflicts_with_all = ["gpus", "gpu_type", "cpus", "mem", "time", "partition", "new"])]
    pub(crate) end: bool,
    /// Start another job, instead of joining the job that you already have
    #[arg(long)]
    new: bool,
    /// The Python environment on the cluster that has Jupyter [default: .venv, or your PATH]
    #[arg(long, value_name = "DIRECTORY", requires = "jupyter")]
    env: Option<String>,
    /// The port of this machine for Jupyter or VS Code [default: any free port]
    #[arg(long)]
    port: Option<u16>,
    /// Only print how to connect, and start no browser or editor
    #[arg(long)]
    no_open: bool,
    /// A command to run instead of a shell. A single argument is run as a shell line. Several arguments are passed exactly as written
    #[arg(last = true, group = "work")]
    command: Vec<String>,
}

/// As for `srun`, a plain number is minutes.
fn time(text: &str) -> std::result::Result<TimeLimit, String> {
    text.parse::<u32>().map_or_else(|_| text.parse(), |minutes| format!("{minutes}m").parse())
}

/// A run of the command, once it has a job.
struct Visit<'a> {
    job: ShellJob<'a>,
    connector: &'a OnController,
    console: &'a Console,
    flags: &'a Flags,
}

/// Returns the exit status of the shell or command.
pub(crate) async fn run(
    context: &Context<'_>,
    connector: &OnController,
    spec: &Spec,
    flags: &Flags,
    console: &Console,
) -> Result<u8> {
    let mut request = ShellRequest::default();
    (request.gpus, request.gpu_type, request.cpus) =
        (flags.gpus, flags.gpu_type.clone(), flags.cpus);
    (request.memory, request.time, request.partition) =
        (flags.mem, flags.time, flags.partition.clone());
    // A port that is taken is found before a job is submitted.
    let service = [(flags.jupyter, JobService::Jupyter), (flags.code, JobService::Code)]
        .into_iter()
        .find(|it| it.0);
    let service = match service {
        Some((_, service)) => Some((service, crate::forward::listen(flags.port).await?)),
        None => None,
    };
    // Two commands that each ask for a GPU are not meant to share one.
    let may_join = !flags.new && (flags.command.is_empty() || request.is_blank());
    let job = ShellJob::obtain(context, spec, &request, may_join).await?;
    if job.is_new && !job.others.is_empty() {
        console.note(&format!(
            "You also have job {}; `cluster shell --end` ends all of them.",
            join(&job.others, ", ")
        ));
    }
    let visit = Visit { job, connector, console, flags };
    tokio::select! {
        started = visit.await_start() => started?,
        () = interruption() => return visit.give_up().await,
    }
    match service {
        Some((service, listener)) => visit.serve(service, &listener).await,
        None => visit.work().await,
    }
}

/// Ctrl-C, or `kill`. A closed terminal is not one, so the job outlives that.
async fn interruption() {
    let terminated = async { signal(SignalKind::terminate()).ok()?.recv().await };
    tokio::select! {
        _ = tokio::signal::ctrl_c() => {}
        Some(()) = terminated => {}
    }
}

impl Visit<'_> {
    async fn await_start(&self) -> Result<()> {
        let (id, mut told) = (self.job.id, None);
        let mut tell = |state: &ShellState| {
            let ShellState::Waiting { why: Some(why), starts_in_seconds } = state else { return };
            let news = Some((why.clone(), starts_in_seconds.is_some()));
            if told != news {
                let start = join(
                    starts_in_seconds
                        .map(|it| format!(" It should start within {}.", duration(it))),
                    "",
                );
                self.console.note(&format!(
                    "Job {id} waits: {}.{start} Press Ctrl-C to stop waiting.",
                    printable(why)
                ));
            }
            told = news;
        };
        loop {
            match self.job.await_start(&mut tell).await {
                Ok(ShellState::Running { node, seconds_left }) => {
                    let verb = if self.job.is_new { "Started" } else { "Joined" };
                    let left =
                        join(seconds_left.map(|it| format!(", with {} left", duration(it))), "");
                    self.console.note(&format!("{verb} job {id} on {}{left}.", printable(&node)));
                    return Ok(());
                }
                Ok(other) => return Err(Finding::error(Code::JobFailed, self.fate(&other))),
                Err(finding) => self.reconnect(finding).await?,
            }
        }
    }

    async fn give_up(&self) -> Result<u8> {
        if self.job.is_new {
            self.job.end().await?;
        }
        self.console.note(&self.fate(&self.job.state_within(0).await?));
        Ok(INTERRUPTED)
    }

    /// Returns once the host answers again. `finding` is passed on if it is not a lost connection, or if that lasts.
    async fn reconnect(&self, finding: Finding) -> Result<()> {
        if finding.code != Code::HostUnreachable {
            return Err(self.goes_on(finding));
        }
        self.console.note(&format!(
            "The connection is lost, but job {} continues. Trying again; Ctrl-C stops trying, and does not end the job.",
            self.job.id
        ));
        let deadline = Instant::now() + LONGEST_OUTAGE;
        let retries = async {
            while Instant::now() < deadline {
                tokio::time::sleep(RETRY_INTERVAL).await;
                self.connector.forget(&self.job.login).await;
                if self.connector.connect(&self.job.login).await.is_ok() {
                    return true;
                }
            }
            false
        };
        tokio::select! {
            true = retries => Ok(()),
            () = tokio::time::sleep_until(deadline) => Err(self.goes_on(finding)),
            () = interruption() => Err(self.goes_on(finding)),
        }
    }

    fn goes_on(&self, finding: Finding) -> Finding {
        finding.remedy(format!(
            "job {} may still be running: `cluster shell` joins it, and `cluster shell --end` ends it",
            self.job.id
        ))
    }

    async fn tell_fate(&self) {
        if let Ok(state) = self.job.state_within(ENDING_SECONDS).await {
            self.console.note(&self.fate(&state));
        }
    }

    fn fate(&self, state: &ShellState) -> String {
        let what = match state {
            ShellState::Ended(state) => match state.as_str() {
                "timeout" => "has reached its time limit",
                "preempted" => "was ended for a more urgent job",
                "cancelled" => "was cancelled",
                "out_of_memory" => "has run out of memory; ask for more with --mem",
                "node_fail" => "has ended because its node failed",
                "failed" => "has failed on its node",
                _ => "has ended",
            },
            _ => "goes on: `cluster shell` joins it, and `cluster shell --end` ends it",
        };
        format!("Job {} {what}.", self.job.id)
    }
}
