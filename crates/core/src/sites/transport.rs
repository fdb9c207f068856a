//! The way to a host's shell. Core does not know that it is SSH.

use std::{net::IpAddr, sync::Arc};

use async_trait::async_trait;

use crate::{model::finding::Result, spec::Login};

#[async_trait]
pub trait Connector: Send + Sync {
    /// Connecting twice with one login gives the same connection.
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

    /// The address at which the host answered, if that is known.
    fn address(&self) -> Option<IpAddr>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Root,
    LoginUser,
}

/// Dropping it closes the shell's input.
#[async_trait]
pub trait Shell: Send {
    async fn send(&mut self, input: &[u8]) -> Result<()>;

    /// Cancelling it loses no output. A connection that ends with no exit status is an error.
    async fn receive(&mut self) -> Result<Output>;
}

/// Has no `Debug`, because output can hold a secret.
pub enum Output {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exit(u32),
}
