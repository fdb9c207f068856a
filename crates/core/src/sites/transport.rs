//! The way to a host's shell. Core does not know that it is SSH.

use std::{net::IpAddr, sync::Arc};

use async_trait::async_trait;
use secrecy::SecretString;

use crate::{
    model::{
        finding::Result,
        names::{SshKey, UserName},
    },
    spec::Login,
};

/// The line that a transport waits for, before it sends anything to a shell that it has started.
pub const SHELL_READY: &str = "cluster-ready";

#[async_trait]
pub trait Connector: Send + Sync {
    /// Connects to a host. Connecting twice with one login gives the same connection.
    async fn connect(&self, login: &Login) -> Result<Arc<dyn Transport>>;

    /// Makes the next [`Self::connect`] try afresh.
    async fn forget(&self, _login: &Login) {}
}

#[async_trait]
pub trait Transport: Send + Sync {
    /// Starts a POSIX shell that reads its commands from standard input.
    async fn shell(&self, privilege: Privilege) -> Result<Box<dyn Shell>>;

    /// Takes back a root shell that waits for its next command. [`Self::shell`] may return it in
    /// place of a new one, which saves a session, a `sudo` and two round trips.
    fn keep(&self, _shell: Box<dyn Shell>) {}

    /// Whether the connection is known to have ended.
    fn is_closed(&self) -> bool {
        false
    }

    /// The address at which the host answered, if that is known.
    fn address(&self) -> Option<IpAddr>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Root,
    LoginUser,
}

/// A shell that runs on a host. Dropping it closes its input.
#[async_trait]
pub trait Shell: Send {
    async fn run(&mut self, script: &dyn Input) -> Result<()> {
        self.send(&script.to_bytes()).await
    }

    async fn send(&mut self, input: &[u8]) -> Result<()>;

    /// Waits for its next output. Cancelling that loses none. A connection that ends with no exit
    /// status is an error.
    async fn receive(&mut self) -> Result<Output>;
}

/// A script, whose type only those who make it know.
pub trait Input: std::any::Any + Sync {
    fn to_bytes(&self) -> Vec<u8>;
}

/// What a shell sends back. It has no `Debug`, because it can hold a secret.
pub enum Output {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// Its exit status, which comes last.
    Exit(u32),
}

/// What it takes to log in to a job's own sshd.
pub struct JobAccess {
    pub user: UserName,
    pub directory: String,
    pub host_key: SshKey,
    /// The private key that it lets in, in OpenSSH's format. It is for this job alone.
    pub user_key: SecretString,
    /// The path of Jupyter's socket. Empty for another service, like the next.
    pub socket: String,
    pub token: SecretString,
}
