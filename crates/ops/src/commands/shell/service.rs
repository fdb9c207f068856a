//! Jupyter and VS Code in the job of `shell`. Both are reached through an sshd that the job runs as its owner.

use std::time::Duration;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::{
    model::{finding::bad_answer, names::SshKey},
    sites::transport::JobAccess,
};

use super::{ShellJob, script};
use crate::prelude::*;

/// Jupyter's first start from a share can take minutes.
const START_DEADLINE: Duration = Duration::from_secs(240);

/// Something that goes on in a job, and keeps the job alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobService {
    Jupyter,
    /// The job's use by an editor.
    Code,
}

impl JobService {
    fn name(self) -> &'static str {
        match self {
            Self::Jupyter => "jupyter",
            Self::Code => "code",
        }
    }
}

impl ShellJob<'_> {
    /// Starts `service`, unless it runs. `environment` is the directory of Jupyter's Python environment.
    pub async fn open(&self, service: JobService, environment: Option<&str>) -> Result<JobAccess> {
        let task = ["open_service", service.name(), environment.unwrap_or_default()];
        let (script, doing) = (
            script().call(calls::shell_login::open_service(self.step("", task))),
            format!("starting {}", service.name()),
        );
        let answer = self
            .host()
            .await?
            .query_within(START_DEADLINE, Privilege::LoginUser, &doing, script)
            .await;
        let answer = answer.map_err(|it| {
            if it.code == Code::StepFailed {
                Finding { code: Code::JobFailed, host: None, ..it }
            } else {
                it
            }
        })?;
        let value = |key: &str| {
            answer
                .text("service")
                .lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))
        };
        let access = || {
            Some(JobAccess {
                user: value("user")?.parse().ok()?,
                directory: value("directory")?.into(),
                host_key: SshKey::from_line(value("host-key")?).ok()?,
                user_key: String::from_utf8(BASE64.decode(value("user-key")?).ok()?).ok()?.into(),
                socket: value("socket").unwrap_or_default().into(),
                token: value("token")
                    .filter(|it| it.chars().all(|c| c.is_ascii_hexdigit()))
                    .unwrap_or_default()
                    .into(),
            })
        };
        access().ok_or_else(|| bad_answer("way into the job", ""))
    }

    /// Stops `service`. The job ends too, unless something else goes on in it.
    pub async fn close(&self, service: JobService) -> Result<()> {
        self.ask(
            "stopping it",
            script()
                .call(calls::shell_login::in_job(self.step("", ["stop_service", service.name()]))),
        )
        .await
        .map(drop)
    }

    /// A command line for [`Self::login`] that ends when `service` does.
    pub fn awaiting_command(&self, service: JobService) -> String {
        script()
            .call(calls::shell_login::in_job(self.step("", ["await_service", service.name()])))
            .into_command_line()
    }

    /// A command line for [`Self::login`] that speaks SSH on its standard input and output.
    pub fn sshd_command(&self) -> String {
        script()
            .call(calls::shell_login::in_job(self.step("--unbuffered", ["run_sshd"])))
            .into_command_line()
    }
}
