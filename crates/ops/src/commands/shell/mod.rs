//! `shell`: a job of one's own to work in. It needs only a host with Slurm's commands, and no sudo.

mod request;
mod result;
mod service;

use std::time::Duration;

use cluster_core::{
    model::secret,
    spec::{Login, Route},
};
use cluster_host::script::quote;
use cluster_playbook::{
    features::queue,
    slurm::{self, JobState},
};

use crate::{
    commands::login::login,
    prelude::*,
    session::{Session, context::Context, report::Report},
};

pub use self::{request::ShellRequest, service::JobService};

const BATCH_SCRIPT: &str = include_str!("../../../shell/shell-job.sh");
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(3);

/// A job of `shell`, which may still wait.
pub struct ShellJob<'a> {
    /// The host from which it is reached.
    pub login: Login,
    pub id: u32,
    /// Whether this run has submitted it.
    pub is_new: bool,
    /// The owner's other jobs of this kind.
    pub others: Vec<u32>,
    session: Session<'a>,
    /// The name of this run's steps.
    step_name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShellState {
    Waiting {
        /// Why, in plain words. `None` until Slurm has looked at it.
        why: Option<String>,
        starts_in_seconds: Option<u64>,
    },
    Running {
        node: String,
        seconds_left: Option<u64>,
    },
    /// It is over, with this state in lower case, such as `timeout`.
    Ended(String),
}

fn script() -> Script {
    Script::in_users_environment()
}

/// The id and the request of each, the newest first.
fn own_jobs(answer: &Answer) -> Vec<(u32, &str)> {
    let jobs = answer.text("jobs").lines().filter_map(|line| line.split_once(' '));
    let mut jobs: Vec<_> =
        jobs.filter_map(|(id, request)| Some((id.parse().ok()?, request))).collect();
    jobs.sort_unstable_by(|a, b| b.cmp(a));
    jobs
}

/// As `ssh` has it: one word is a line for the shell, and several arrive as they are.
fn line(words: &[String]) -> String {
    match words {
        [] | [_] => words.concat(),
        _ => format!("exec {}", join(words.iter().map(|word| quote(word)), " ")),
    }
}

fn refusal(output: &str) -> Finding {
    let (why, remedy) = match () {
        () if output.contains("AssocGrpGRES") => {
            ("it asks for more GPUs than you may hold", "ask for fewer with `--gpus`")
        }
        () if output.contains("QOSMaxGRESPerUser") => (
            "it asks for more GPUs than you may hold, or more GPUs than the partition gives one person",
            "ask for fewer with `--gpus`",
        ),
        () if output.contains("jobs in the queue") || output.contains("queue is nearly full") => (
            "you have too many jobs in the queue",
            "cancel some with `scancel`, or wait until some have ended",
        ),
        () if queue::is_full(output) => (
            "the queue is full",
            "ask an admin to run `cluster doctor`, which names whose jobs fill it",
        ),
        () if output.contains("time limit") => {
            ("it asks for more time than the partition allows", "ask for less with `--time`")
        }
        () if output.contains("nvalid partition") => {
            ("there is no such partition", "`sinfo -s` lists the partitions")
        }
        () if output.contains("nvalid account") || output.contains("AssocMaxSubmit") => (
            "you may not run jobs here",
            "ask an admin to list you in the config, and to run `cluster up`",
        ),
        () if output.contains("configuration is not available")
            || output.contains("generic resource") =>
        {
            (
                "no node has what it asks for",
                "`cluster status` shows the nodes, and how each GPU type is spelled",
            )
        }
        () => ("see Slurm's message below", "change what you ask for, or ask an admin"),
    };
    Finding::error(Code::JobFailed, format!("Slurm refuses the job: {why}"))
        .log(output)
        .remedy(remedy)
}

impl<'a> ShellJob<'a> {
    /// With `may_join`, the newest job of the user's that fits `request`. Otherwise a new one.
    pub async fn obtain(
        context: &'a Context<'a>,
        spec: &'a Spec,
        request: &ShellRequest,
        may_join: bool,
    ) -> Result<Self> {
        let step_name = format!("cluster-{}", hex::encode(secret::random::<8>()?));
        let (login, session) = (login(context, spec, None).await?, Session::new(context, spec));
        let mut job = Self { login, id: 0, is_new: false, others: Vec::new(), session, step_name };
        let answer = job
            .ask(
                "asking Slurm",
                script()
                    .call(calls::shell_login::show_own_jobs())
                    .call(calls::shell_login::show_own_partitions()),
            )
            .await?;
        let (own, options) = (own_jobs(&answer), request.options(answer.text("partitions")));
        match own
            .iter()
            .find(|(_, asked)| may_join && (request.is_blank() || *asked == options.join(" ")))
        {
            Some((id, _)) => job.id = *id,
            None => (job.id, job.is_new) = (job.submit(options).await?, true),
        }
        job.others = own.iter().map(|(id, _)| *id).filter(|id| *id != job.id).collect();
        Ok(job)
    }

    async fn submit(&self, options: Vec<String>) -> Result<u32> {
        let script =
            script().call(calls::shell_login::submit_job(BATCH_SCRIPT.to_owned(), options));
        let answer = self.ask("submitting the job", script).await?;
        let output = answer.text("submitted");
        output
            .lines()
            .find_map(|line| line.split(';').next()?.parse().ok())
            .ok_or_else(|| refusal(output))
    }

    async fn host(&self) -> Result<Remote> {
        self.session.connect_as(&self.login, self.login.host.to_string()).await
    }

    async fn ask(&self, doing: &str, script: Script) -> Result<Answer> {
        self.host().await?.query_as(Privilege::LoginUser, doing, script).await
    }

    /// The arguments of `in_job`.
    fn step<const N: usize>(&self, option: &str, task: [&str; N]) -> Vec<String> {
        [self.id.to_string().as_str(), &self.step_name, option]
            .into_iter()
            .chain(task)
            .map(str::to_owned)
            .collect()
    }

    /// Where the job stands, once it has ended or `seconds` have passed.
    pub async fn state_within(&self, seconds: u8) -> Result<ShellState> {
        let (id, mut script) = (self.id.to_string(), script());
        if seconds > 0 {
            script = script.call(calls::shell_login::await_end(&id, seconds));
        }
        let answer =
            self.ask("asking Slurm", script.call(calls::shell_login::show_job(id))).await?;
        let fields: Vec<_> = answer.text("job").splitn(6, '|').collect();
        let [_, state, ref fields @ ..] = fields[..] else {
            return Ok(ShellState::Ended("gone".into()));
        };
        Ok(match (JobState::of(state), fields) {
            (JobState::Running, &[node, left, ..]) => {
                ShellState::Running { node: node.into(), seconds_left: slurm::seconds(left) }
            }
            (JobState::Configuring, &[node, ..]) => ShellState::Waiting {
                why: Some(format!("{node} is being started for it")),
                starts_in_seconds: None,
            },
            (JobState::Pending | JobState::Suspended, &[_, _, start, reason]) => {
                let times = start.parse().ok().zip(answer.text("now").parse().ok());
                ShellState::Waiting {
                    why: slurm::waits::for_own_hold(answer.text("comment"), reason)
                        .or_else(|| (reason != "None").then(|| slurm::waits::explain(reason))),
                    starts_in_seconds: times
                        .and_then(|(start, now)| slurm::waits::seconds_until(start, now)),
                }
            }
            (state, _) => ShellState::Ended(state.to_string()),
        })
    }

    /// Shows each state in which the job waits, and returns the first other one.
    pub async fn await_start(&self, mut show: impl FnMut(&ShellState)) -> Result<ShellState> {
        let mut interval = FIRST_POLL_INTERVAL;
        loop {
            match self.state_within(0).await? {
                waiting @ ShellState::Waiting { .. } => show(&waiting),
                other => return Ok(other),
            }
            tokio::time::sleep(interval).await;
            interval = LONGEST_POLL_INTERVAL.min(interval * 5 / 4);
        }
    }

    /// A command line for [`Self::login`] that runs `words`, or with none a shell, on a screen that the
    /// job keeps. Run again, it joins that screen. The status of `words` comes from [`Self::command_news`].
    pub fn terminal_command(&self, words: &[String]) -> String {
        let name = self.step_name.as_str();
        let script = if words.is_empty() {
            // Only on a login node has the user's own shell set the variables.
            let kind = if self.login.route() == Route::Local { "nested" } else { "login" };
            script().call(calls::shell_login::in_job(
                self.step("--pty", ["use_terminal", "", kind, name]),
            ))
        } else {
            let task = ["use_screen", &format!("screen-{name}"), &line(words)];
            script()
                .strictly()
                .call(calls::shell_result::keep_screen(self.id, name))
                .call(calls::shell_login::in_job(self.step("--pty", task)))
        };
        script.into_command_line()
    }

    /// The same with no terminal, and the mark from which [`Self::command_news`] counts each stream's bytes.
    pub fn piped_command(&self, words: &[String]) -> (String, String) {
        let line = if words.is_empty() { "exec \"${SHELL:-sh}\"".into() } else { line(words) };
        let mut script = script();
        if self.login.route() != Route::Local {
            script = script.call(calls::shell_result::keep_streams(&self.step_name));
        }
        let script =
            script.call(calls::shell_result::in_job_for_good(self.step("", ["run_line", &line])));
        (script.into_command_line(), format!("{}\n", self.step_name))
    }

    /// Shows `text` on each of the job's screens.
    pub async fn tell_screens(&self, text: &str) -> Result<()> {
        let script = script()
            .strictly()
            .call(calls::shell_login::in_job(self.step("", ["tell_screens", text])));
        self.ask("writing to the job's screens", script).await.map(drop)
    }

    /// Ends what [`Self::piped_command`] began.
    pub async fn end_command(&self) -> Result<()> {
        self.ask(
            "ending the command",
            script().call(calls::shell_login::end_step(self.id, &self.step_name)),
        )
        .await
        .map(drop)
    }

    pub async fn end(&self) -> Result<()> {
        self.ask(
            "ending the job",
            script().call(calls::shell_login::end_jobs([self.id.to_string()])),
        )
        .await
        .map(drop)
    }
}

pub async fn end_shell_jobs(context: &Context<'_>, spec: &Spec) -> Report {
    Session::run(context, spec, async |session| {
        let login = login(context, spec, None).await?;
        let host = session.connect_as(&login, login.host.to_string()).await?;
        let answer = host
            .query_as(
                Privilege::LoginUser,
                "asking Slurm",
                script().call(calls::shell_login::show_own_jobs()),
            )
            .await?;
        let ids: Vec<_> = own_jobs(&answer).iter().map(|(id, _)| id.to_string()).collect();
        if ids.is_empty() {
            return Ok(());
        }
        session
            .approve(
                ids.iter().map(|id| Loss::routine(LossKind::Jobs, format!("ends your job {id}"))),
            )
            .await?;
        host.query_as(
            Privilege::LoginUser,
            "ending the jobs",
            script().call(calls::shell_login::end_jobs(&ids)),
        )
        .await?;
        session.report.changes.extend(
            ids.iter().map(|id| Change::new(&host.label, Action::Stop, format!("job {id}"))),
        );
        Ok(())
    })
    .await
}
