//! The way to the nodes from the controller itself: to it with no SSH, and to the others directly.

use std::{net::IpAddr, process::Stdio, sync::Arc};

use async_trait::async_trait;
use cluster_core::{
    model::finding::Result,
    sites::transport::{Connector, Output, Privilege, Shell, Transport},
    spec::{Login, Route},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
};

use crate::{SshConnector, Stream, Terminal, Transfer, connection::lost, dial};

/// The connector of a process on one of the cluster's own hosts. Only [`Route::Local`] leads
/// there, and its shells run as the process does.
pub struct OnController(pub SshConnector);

/// The login to connect by, or `None` for this machine. A way that passes through this machine begins here.
fn direct(login: &Login) -> Option<Login> {
    let mut direct = login.clone();
    match login.route() {
        Route::Local => return None,
        Route::Via(gateway) if gateway.route() == Route::Local => {
            (direct.via, direct.jump) = (None, "none".parse().ok());
        }
        _ => {}
    }
    Some(direct)
}

impl OnController {
    /// As [`SshConnector::session`].
    pub async fn session(
        &self,
        login: &Login,
        command: &str,
        terminal: Option<Terminal>,
    ) -> Result<u8> {
        if let Some(login) = direct(login) {
            return self.0.session(&login, Some(command), terminal).await;
        }
        let status = Command::new("/bin/sh").args(["-c", command]).status().await.map_err(lost)?;
        Ok(status.code().and_then(|it| it.try_into().ok()).unwrap_or(u8::MAX))
    }

    /// As [`SshConnector::counted_session`]. On this machine no connection can drop, and nothing is counted.
    pub async fn counted_session(
        &self,
        login: &Login,
        command: &str,
        transfer: &mut Transfer,
    ) -> Result<u8> {
        match direct(login) {
            Some(login) => self.0.counted_session(&login, command, transfer).await,
            None => self.session(login, command, None).await,
        }
    }

    /// As [`SshConnector::stream`].
    pub async fn stream(&self, login: &Login, command: &str) -> Result<Box<dyn Stream>> {
        match direct(login) {
            Some(login) => self.0.stream(&login, command).await,
            None => dial::through_command(&format!("{command} 2>/dev/null")).map_err(lost),
        }
    }
}

#[async_trait]
impl Connector for OnController {
    async fn connect(&self, login: &Login) -> Result<Arc<dyn Transport>> {
        match direct(login) {
            Some(login) => self.0.connect(&login).await,
            None => Ok(Arc::new(LocalTransport)),
        }
    }

    async fn forget(&self, login: &Login) {
        if let Some(login) = direct(login) {
            self.0.forget(&login).await;
        }
    }
}

struct LocalTransport;

#[async_trait]
impl Transport for LocalTransport {
    async fn shell(&self, _: Privilege) -> Result<Box<dyn Shell>> {
        let mut command = Command::new("/bin/sh");
        command.arg("-s").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(lost)?;
        let stdin = child.stdin.take().ok_or_else(|| lost("the shell has no input"))?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        Ok(Box::new(LocalShell { child, stdin, stdout, stderr }))
    }

    fn address(&self) -> Option<IpAddr> {
        None
    }
}

/// A stream is `None` once it has ended.
struct LocalShell {
    child: Child,
    stdin: ChildStdin,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
}

async fn next(stream: &mut Option<impl AsyncReadExt + Unpin>) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1 << 16);
    if let Ok(1..) = stream.as_mut()?.read_buf(&mut bytes).await {
        return Some(bytes);
    }
    *stream = None;
    None
}

#[async_trait]
impl Shell for LocalShell {
    async fn send(&mut self, input: &[u8]) -> Result<()> {
        self.stdin.write_all(input).await.map_err(lost)
    }

    async fn receive(&mut self) -> Result<Output> {
        tokio::select! {
            Some(bytes) = next(&mut self.stdout) => Ok(Output::Stdout(bytes)),
            Some(bytes) = next(&mut self.stderr) => Ok(Output::Stderr(bytes)),
            else => {
                let status = self.child.wait().await.map_err(lost)?;
                Ok(Output::Exit(status.code().map_or(255, i32::unsigned_abs)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_login_that_says_so_is_local() {
        let mut node: Login = "10.0.0.5".parse().unwrap();
        assert_eq!(direct(&Login::local()), None);
        assert_eq!(direct(&node), Some(node.clone()));
        node.via = Some(Box::new("gateway".parse().unwrap()));
        assert_eq!(direct(&node), Some(node.clone()));
        node.via = Some(Box::new(Login::local()));
        assert_eq!(direct(&node).map(|it| (it.host, it.via)), Some((node.host, None)));
    }
}
