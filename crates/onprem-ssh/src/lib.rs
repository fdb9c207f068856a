//! The SSH transport, and the provider for machines that you already have.

mod auth;
mod connection;
mod connector;
mod dial;
mod handshake;
mod job_sshd;
mod keyring;
mod known_hosts;
mod on_controller;
mod prompt;
mod provider;
mod session;
mod settings;
mod shell;
mod transfer;

pub use self::{
    connector::SshConnector,
    dial::Stream,
    job_sshd::JobSshd,
    keyring::KeyFiles,
    on_controller::OnController,
    prompt::{Passwords, Prompter},
    provider::ExistingMachines,
    session::{Terminal, WindowSize, print},
    transfer::Transfer,
};
