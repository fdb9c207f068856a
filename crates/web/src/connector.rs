//! Connections that come back after a drop, and that never try sudo for someone who has none.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use cluster_core::{
    model::finding::{Code, Result},
    sites::transport::{Connector, Privilege, Shell, Transport},
    spec::Login,
};
use tokio::time::Instant;

const AFTER_NO_ANSWER: Duration = Duration::from_secs(2);
/// Hosts ban an address that is refused often.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(180);

pub(crate) struct Reconnecting<'a> {
    inner: &'a dyn Connector,
    is_admin: bool,
    /// When each login that has failed may be tried again.
    next_tries: Mutex<HashMap<Login, Instant>>,
}

impl<'a> Reconnecting<'a> {
    pub(crate) fn new(inner: &'a dyn Connector, is_admin: bool) -> Self {
        Self { inner, is_admin, next_tries: Mutex::default() }
    }

    /// Whether it is time for a new try in place of `outcome`.
    fn is_due(&self, login: &Login, outcome: &Result<Arc<dyn Transport>>) -> bool {
        let mut next_tries = self.next_tries.lock().unwrap_or_else(PoisonError::into_inner);
        let pause = match outcome {
            Ok(transport) if transport.is_closed() => Duration::ZERO,
            Ok(_) => {
                next_tries.remove(login);
                return false;
            }
            Err(finding) if finding.code == Code::HostUnreachable => AFTER_NO_ANSWER,
            Err(_) => AFTER_A_REFUSAL,
        };
        let is_due =
            *next_tries.entry(login.clone()).or_insert(Instant::now() + pause) <= Instant::now();
        if is_due {
            next_tries.remove(login);
        }
        is_due
    }
}

#[async_trait]
impl Connector for Reconnecting<'_> {
    async fn connect(&self, login: &Login) -> Result<Arc<dyn Transport>> {
        let mut outcome = self.inner.connect(login).await;
        if self.is_due(login, &outcome) {
            self.inner.forget(login).await;
            outcome = self.inner.connect(login).await;
        }
        outcome.map(
            |transport| if self.is_admin { transport } else { Arc::new(Unprivileged(transport)) },
        )
    }

    async fn forget(&self, login: &Login) {
        self.inner.forget(login).await;
    }
}

/// Every shell is the login user's, so Slurm and the file system decide what is allowed.
struct Unprivileged(Arc<dyn Transport>);

#[async_trait]
impl Transport for Unprivileged {
    async fn shell(&self, _: Privilege) -> Result<Box<dyn Shell>> {
        self.0.shell(Privilege::LoginUser).await
    }

    fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    fn address(&self) -> Option<IpAddr> {
        self.0.address()
    }
}
