//! One logged-in connection, and the channels on it.

use std::{net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use cluster_core::{
    finding::{Code, Finding, Result},
    transport::{Privilege, Shell, Transport},
};
use russh::{
    Channel,
    client::{Handle, Msg},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    dial::Stream,
    handshake::Guard,
    shell::{self, Sudo},
};

/// sshd allows ten, and takes a moment to count one as closed.
const OPEN_SESSIONS: usize = 6;
pub(crate) const START_DEADLINE: Duration = Duration::from_secs(90);

pub(crate) struct Connection {
    handle: Handle<Guard>,
    address: Option<IpAddr>,
    sessions: Arc<Semaphore>,
    sudo: Sudo,
}

pub(crate) fn lost(why: impl std::fmt::Display) -> Finding {
    Finding::error(Code::HostUnreachable, format!("the connection was lost: {why}"))
        .remedy("when the host is back, run the command again")
}

impl Connection {
    pub(crate) fn new(handle: Handle<Guard>, address: Option<IpAddr>, sudo: Sudo) -> Self {
        Self { handle, address, sessions: Arc::new(Semaphore::new(OPEN_SESSIONS)), sudo }
    }

    pub(crate) async fn open_session(&self) -> Result<(Channel<Msg>, OwnedSemaphorePermit)> {
        let permit = self.sessions.clone().acquire_owned().await.map_err(lost)?;
        let channel =
            tokio::time::timeout(START_DEADLINE, self.handle.channel_open_session()).await;
        Ok((channel.map_err(lost)?.map_err(lost)?, permit))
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
        Ok(Box::new(match privilege {
            Privilege::Root => self.sudo.shell(self).await?,
            Privilege::LoginUser => shell::unprivileged(self).await?,
        }))
    }

    fn address(&self) -> Option<IpAddr> {
        self.address
    }
}
