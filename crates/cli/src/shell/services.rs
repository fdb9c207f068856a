//! `shell --jupyter` and `shell --code`: a port of this machine that leads into the job.

use cluster_core::{
    model::finding::{Code, Finding, Result},
    sites::transport::JobAccess,
    spec::Route,
};
use cluster_onprem_ssh::JobSshd;
use cluster_ops::commands::shell::{JobService, ShellState};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::net::TcpListener;

use super::{Visit, interruption, ssh_config};
use crate::forward;

impl Visit<'_> {
    /// Returns when the service ends, or ends it at Ctrl-C.
    pub(super) async fn serve(&self, service: JobService, listener: &TcpListener) -> Result<u8> {
        let serving = async {
            let access = self.job.open(service, self.flags.env.as_deref()).await?;
            let mut is_shown = false;
            while let Err(finding) = self.relay(service, listener, &access, &mut is_shown).await {
                self.reconnect(finding).await?;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            // Ctrl-C reaches `serving` too while it reconnects, and then leaves the job alone.
            biased;
            outcome = serving => outcome,
            () = interruption() => self.job.close(service).await,
            never = self.warn_of_end(false) => match never {},
        };
        if outcome.as_ref().err().is_none_or(|it| it.code != Code::HostUnreachable) {
            self.tell_fate().await;
        }
        outcome.map(|()| 0)
    }

    async fn relay(
        &self,
        service: JobService,
        listener: &TcpListener,
        access: &JobAccess,
        is_shown: &mut bool,
    ) -> Result<()> {
        let Self { job, connector, console, .. } = self;
        if let ShellState::Ended(_) = job.state_within(0).await? {
            return Ok(());
        }
        let open_sshd = async || connector.stream(&job.login, &job.sshd_command()).await;
        let jupyter = match service {
            JobService::Jupyter => {
                let failed = |it: Finding| {
                    Finding::error(
                        Code::JobFailed,
                        format!("can't log in to the job: {}", it.message),
                    )
                };
                Some(JobSshd::log_in(open_sshd().await?, access).await.map_err(failed)?)
            }
            _ => None,
        };
        let open = async || match &jupyter {
            Some(sshd) => sshd.socket(&access.socket).await,
            None => open_sshd().await,
        };
        if !std::mem::replace(is_shown, true) {
            match service {
                JobService::Jupyter => self.show_jupyter(forward::port_of(listener), access),
                _ => self.show_code(forward::port_of(listener), access).await?,
            }
        }
        let mut end = connector.stream(&job.login, &job.awaiting_command(service)).await?;
        tokio::select! {
            () = forward::relay(listener, console, open) => {}
            () = forward::await_end(&mut end) => {}
        }
        // This fails if it was the connection that ended.
        job.state_within(0).await.map(drop)
    }

    /// On a login node there is no screen, and others could read a browser's arguments.
    fn may_open(&self) -> bool {
        !self.flags.no_open && self.job.login.route() != Route::Local
    }

    fn show_jupyter(&self, port: u16, access: &JobAccess) {
        let url = format!("http://127.0.0.1:{port}/?token={}", access.token.expose_secret());
        self.console.show_result(
            &url,
            &json!({ "outcome": "done", "findings": [], "job": self.job.id, "url": url }),
        );
        if self.job.login.route() == Route::Local {
            self.console.note(&format!("To open this address on your own machine, first run there: ssh -N -L {port}:127.0.0.1:{port} THIS_HOST"));
        }
        self.console.note("Ctrl-C ends Jupyter.");
        if self.may_open() {
            // The address has been printed, for where there is no browser.
            let _ = open::that_detached(&url);
        }
    }

    async fn show_code(&self, port: u16, access: &JobAccess) -> Result<()> {
        let config = ssh_config::write(port, access)?;
        let remote = format!("ssh-remote+{}", ssh_config::HOST);
        let words = ["code", "--remote", &remote, &access.directory];
        let document = json!({ "outcome": "done", "findings": [], "job": self.job.id, "host": ssh_config::HOST, "ssh_config": config });
        let is_included = ssh_config::include(self.console).await?;
        self.console.show_result(&shlex::try_join(words).unwrap_or_default(), &document);
        self.console.note(&format!(
            "`ssh {}` also connects to the job. Ctrl-C ends this access.",
            ssh_config::HOST
        ));
        if self.may_open() && is_included {
            let mut editor = tokio::process::Command::new(words[0]);
            if let Err(error) = editor.args(&words[1..]).stdin(std::process::Stdio::null()).spawn()
            {
                self.console.note(&format!("Can't start `code`: {error}. In VS Code, choose \"Remote-SSH: Connect to Host\", and then {}.", ssh_config::HOST));
            }
        }
        Ok(())
    }
}
