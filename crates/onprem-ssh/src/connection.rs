//! One logged-in connection, and the channels on it.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use cluster_core::{
    model::finding::{Code, Finding, Result},
    sites::transport::{Privilege, Shell, Transport},
};
use futures::FutureExt;
use russh::{
    Channel,
    client::{Handle, Msg},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use crate::{
    dial::Stream,
    handshake::Guard,
    shell::{self, Sudo},
};

/// sshd usually allows ten, and takes a moment to count one as closed.
const OPEN_SESSIONS: usize = 6;
pub(crate) const START_DEADLINE: Duration = Duration::from_secs(90);
/// For one of our other sessions to end, where sshd allows fewer.
const ROOM_DEADLINE: Duration = Duration::from_secs(20);
const ROOM_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Connection {
    handle: Handle<Guard>,
    address: Option<IpAddr>,
    sessions: Arc<Semaphore>,
    sudo: Sudo,
    idle_shell: Mutex<Option<Box<dyn Shell>>>,
}

pub(crate) fn lost(why: impl std::fmt::Display) -> Finding {
    Finding::error(Code::HostUnreachable, format!("the connection was lost: {why}"))
        .remedy("when the host is back, run the command again")
}

impl Connection {
    pub(crate) fn new(handle: Handle<Guard>, address: Option<IpAddr>, sudo: Sudo) -> Self {
        let sessions = Arc::new(Semaphore::new(OPEN_SESSIONS));
        Self { handle, address, sessions, sudo, idle_shell: Mutex::default() }
    }

    fn swap_idle_shell(&self, new: Option<Box<dyn Shell>>) -> Option<Box<dyn Shell>> {
        std::mem::replace(&mut self.idle_shell.lock().unwrap_or_else(PoisonError::into_inner), new)
    }

    pub(crate) async fn open_session(&self) -> Result<(Channel<Msg>, OwnedSemaphorePermit)> {
        let permit = self.sessions.clone().acquire_owned().await.map_err(lost)?;
        let deadline = Instant::now() + ROOM_DEADLINE;
        loop {
            let opening = tokio::time::timeout(START_DEADLINE, self.handle.channel_open_session());
            match opening.await.map_err(lost)? {
                Err(russh::Error::ChannelOpenFailure(_)) if Instant::now() < deadline => {
                    self.swap_idle_shell(None);
                    tokio::time::sleep(ROOM_INTERVAL).await;
                }
                Err(russh::Error::ChannelOpenFailure(_)) => {
                    return Err(Finding::error(
                        Code::LoginRefused,
                        "sshd refuses to open another session",
                    )
                    .remedy("set `MaxSessions` to 2 or more in the host's sshd_config"));
                }
                other => return Ok((other.map_err(lost)?, permit)),
            }
        }
    }

    pub(crate) async fn tunnel(
        &self,
        host: &str,
        port: u16,
    ) -> std::result::Result<Box<dyn Stream>, russh::Error> {
        let channel =
            self.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0).await?;
        Ok(Box::new(channel.into_stream()))
    }
}

#[async_trait]
impl Transport for Connection {
    async fn shell(&self, privilege: Privilege) -> Result<Box<dyn Shell>> {
        // One that has anything to say has ended, or shares its streams with a stray process.
        if privilege == Privilege::Root
            && let Some(mut shell) = self.swap_idle_shell(None)
            && shell.receive().now_or_never().is_none()
        {
            return Ok(shell);
        }
        Ok(Box::new(match privilege {
            Privilege::Root => self.sudo.shell(self).await?,
            Privilege::LoginUser => shell::unprivileged(self).await?,
        }))
    }

    fn keep(&self, shell: Box<dyn Shell>) {
        self.swap_idle_shell(Some(shell));
    }

    fn is_closed(&self) -> bool {
        self.handle.is_closed()
    }

    fn address(&self) -> Option<IpAddr> {
        self.address
    }
}
