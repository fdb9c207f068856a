//! Makes connections, each once, and shares jump hosts between them.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use cluster_core::{
    model::finding::{Code, Finding, Result},
    sites::transport::{Connector, Transport},
    spec::{self, Login},
};
use futures::{FutureExt, future::BoxFuture};
use tokio::sync::{Mutex, OnceCell, Semaphore};

use crate::{
    Transfer,
    auth::{self, UnlockedKeys},
    connection::{Connection, lost},
    dial::Stream,
    handshake,
    prompt::{Passwords, Prompter, SharedPassword},
    session::{self, Terminal},
    settings::{Route, Settings, SshConfig},
    shell::Sudo,
};

const MAX_JUMPS: u8 = 8;
/// A tunnel is an open file in the jump host's sshd, which may have 1024 for each connection.
const TUNNELS_PER_CONNECTION: usize = 500;
/// A `ProxyCommand` usually logs in to one jump host, whose sshd drops logins past ten at once.
const PROXIES_STARTING: usize = 8;

/// Tells apart the connections with one login.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Purpose {
    /// The number of hops that lie behind it.
    behind: u8,
    /// Each carries its share of the tunnels.
    lane: usize,
}

type Slot = Arc<OnceCell<Result<Arc<Connection>>>>;

pub struct SshConnector {
    config: SshConfig,
    shared: spec::Connection,
    prompter: Arc<dyn Prompter>,
    keys: UnlockedKeys,
    login_password: SharedPassword,
    sudo_password: Arc<SharedPassword>,
    /// Failures are kept too, so that nobody is asked the same question twice.
    connections: Mutex<HashMap<(Login, Purpose), Slot>>,
    /// Of each host that is reached through another.
    lanes: Mutex<HashMap<Login, usize>>,
    proxies: Semaphore,
}

impl SshConnector {
    /// A connector that logs in as `shared` says, where a host's own entry does not.
    pub fn new(
        shared: spec::Connection,
        passwords: Passwords,
        prompter: Arc<dyn Prompter>,
    ) -> Result<Self> {
        Ok(Self {
            config: SshConfig::new()?,
            shared,
            prompter,
            keys: UnlockedKeys::default(),
            login_password: SharedPassword::new(passwords.login),
            sudo_password: Arc::new(SharedPassword::new(passwords.sudo)),
            connections: Mutex::default(),
            lanes: Mutex::default(),
            proxies: Semaphore::new(PROXIES_STARTING),
        })
    }

    /// Runs `command`, or the login shell, on this process's standard streams. Returns its status.
    pub async fn session(
        &self,
        login: &Login,
        command: Option<&str>,
        terminal: Option<Terminal>,
    ) -> Result<u8> {
        let connection = self.connection(login.clone(), Purpose::default()).await?;
        session::run(&connection, command, terminal, &mut Transfer::counting_from("")).await
    }

    /// As [`Self::session`] with no terminal. If the connection drops, `transfer` says how far it got.
    pub async fn counted_session(
        &self,
        login: &Login,
        command: &str,
        transfer: &mut Transfer,
    ) -> Result<u8> {
        let connection = self.connection(login.clone(), Purpose::default()).await?;
        session::run(&connection, Some(command), None, transfer).await
    }

    /// Runs `command`, and returns its standard input and output.
    pub async fn stream(&self, login: &Login, command: &str) -> Result<Box<dyn Stream>> {
        let (channel, _) =
            self.connection(login.clone(), Purpose::default()).await?.open_session().await?;
        channel.exec(true, command).await.map_err(lost)?;
        Ok(Box::new(channel.into_stream()))
    }

    /// Connects to a port, from the host that `login` leads to.
    pub async fn tunnel(&self, login: &Login, host: &str, port: u16) -> Result<Box<dyn Stream>> {
        let refused = |why| {
            Finding::error(
                Code::HostUnreachable,
                format!("can't reach {host} port {port} from there: {why}"),
            )
            .remedy("check that something listens there, and that sshd has `AllowTcpForwarding` on")
        };
        self.connection(login.clone(), Purpose::default())
            .await?
            .tunnel(host, port)
            .await
            .map_err(refused)
    }

    fn connection(&self, login: Login, purpose: Purpose) -> BoxFuture<'_, Result<Arc<Connection>>> {
        async move {
            let slot =
                self.connections.lock().await.entry((login.clone(), purpose)).or_default().clone();
            slot.get_or_init(|| self.establish(&login, purpose)).await.clone()
        }
        .boxed()
    }

    async fn establish(&self, login: &Login, purpose: Purpose) -> Result<Arc<Connection>> {
        let behind = purpose.behind;
        let mut shared = self.shared.clone();
        let own_password = SharedPassword::default();
        let mut passwords = &self.login_password;
        // A jump host is someone else's machine, with its own user, port and password.
        if behind > 0 {
            (shared.user, shared.port, shared.jump) = (None, None, None);
            passwords = &own_password;
        }
        let mut settings = self.config.resolve(login, &shared).await?;
        // ~/.ssh/config knows only the gateway, so its user and keys hold for the hosts behind it.
        if let Some(gateway) = login.via.as_deref().filter(|_| login.user.is_none()) {
            let Settings { user, identity_files, agent, .. } =
                self.config.resolve(gateway, &shared).await?;
            (settings.user, settings.identity_files, settings.agent) =
                (user, identity_files, agent);
        }
        tracing::debug!(?settings, "connecting");
        let onward = async |behind| {
            let mut lanes = self.lanes.lock().await;
            let next = lanes.len() / TUNNELS_PER_CONNECTION;
            let lane = if purpose.behind > 0 {
                purpose.lane
            } else {
                *lanes.entry(login.clone()).or_insert(next)
            };
            Purpose { behind, lane }
        };
        let via = match (&login.via, &settings.route) {
            (Some(host), _) => Some(self.connection((**host).clone(), onward(behind).await).await?),
            (None, Route::Jump(hops)) => {
                Some(self.jump_host(hops, onward(behind + 1).await).await?)
            }
            (None, Route::Direct | Route::Command(_)) => None,
        };
        let turn = match settings.route {
            Route::Command(_) => self.proxies.acquire().await.ok(),
            _ => None,
        };
        let (mut handle, address) =
            handshake::open(&settings, via.as_deref(), &*self.prompter).await?;
        drop(turn);
        let password = auth::Login::new(&mut handle, &settings, &*self.prompter)
            .run(&self.keys, passwords)
            .await?;
        let sudo =
            Sudo::new(&settings, password, self.sudo_password.clone(), self.prompter.clone());
        Ok(Arc::new(Connection::new(handle, address, sudo)))
    }

    /// The last of `hops`, reached through those before it.
    async fn jump_host(&self, hops: &str, purpose: Purpose) -> Result<Arc<Connection>> {
        let wrong = |why| {
            Finding::error(Code::SshSettings, format!("the jump `{hops}` can't be used: {why}"))
        };
        if purpose.behind > MAX_JUMPS {
            return Err(wrong(format!("it is more than {MAX_JUMPS} hops deep")));
        }
        let (earlier, last) =
            hops.rsplit_once(',').map_or((None, hops), |(earlier, last)| (Some(earlier), last));
        let mut login: Login = last.parse().map_err(wrong)?;
        login.jump = earlier.map(str::parse).transpose().map_err(wrong)?;
        self.connection(login, purpose).await.map_err(|mut finding| {
            finding.message = format!("at the jump host {last}: {}", finding.message);
            finding
        })
    }
}

#[async_trait]
impl Connector for SshConnector {
    async fn connect(&self, login: &Login) -> Result<Arc<dyn Transport>> {
        Ok(self.connection(login.clone(), Purpose::default()).await?)
    }

    async fn forget(&self, login: &Login) {
        // The way to it may lead through a host that has been away too.
        let is_dead = |slot: &Slot| match slot.get() {
            Some(Ok(connection)) => connection.is_closed(),
            Some(Err(finding)) => finding.code == Code::HostUnreachable,
            None => false,
        };
        let leads_there = |known: &Login| {
            std::iter::successors(login.via.as_deref(), |it| it.via.as_deref())
                .any(|it| it == known)
        };
        self.connections.lock().await.retain(|(known, purpose), slot| {
            match purpose.behind > 0 || leads_there(known) {
                true => !is_dead(slot),
                false => known != login,
            }
        });
    }
}
