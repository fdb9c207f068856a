//! The flags of every command.

use std::path::PathBuf;

use clap::ArgAction;
use cluster_core::spec::{Backend, HostKeyChecking};

use super::{DEFAULT_CONFIG, lists::Hosts};

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Global {
    /// The config file [default: ./cluster.yaml]
    #[arg(short, long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Where the machines come from: your own (ssh), EC2 (aws), or both (hybrid)
    #[arg(long, global = true, value_name = "ssh|aws|hybrid")]
    pub(crate) backend: Option<Backend>,
    /// Use these hosts, with or without a config. The first host is the controller
    #[arg(long, global = true, value_name = "A,B,C", value_parser = Hosts::parse)]
    pub(crate) hosts: Option<Hosts>,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Show every step. With -vv, show the debug log too
    #[arg(short, long, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    pub(crate) verbose: u8,
    /// Show no progress and no notes
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,
    /// Agree to changes that destroy data or end jobs
    #[arg(short, long, global = true)]
    pub(crate) yes: bool,
    /// Ask for the SSH password at the start. With no terminal, read the password from standard input
    #[arg(long, global = true)]
    pub(crate) ask_password: bool,
    /// Ask for the sudo password at the start. With no terminal, read the password from standard input
    #[arg(long, global = true)]
    pub(crate) ask_sudo_password: bool,
    /// What to do about a host that is not in known_hosts
    #[arg(long, global = true, value_name = "ask|accept-new|strict")]
    pub(crate) host_key_checking: Option<HostKeyChecking>,
}

impl Global {
    pub(crate) fn config_path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| DEFAULT_CONFIG.into())
    }

    /// `cluster`, `command`, and the flags that make it mean the same cluster as this run.
    pub(crate) fn next_command(&self, command: &str) -> String {
        let config = self.config.iter().map(|path| ("-c", path.to_string_lossy().into_owned()));
        let controller = self.hosts.iter().map(|hosts| ("--hosts", hosts.patterns[0].clone()));
        let backend = self.backend.filter(|_| self.hosts.is_none());
        let backend = backend.map(|backend| ("--backend", backend.to_string()));
        let flags = config.chain(backend).chain(controller).map(|(flag, value)| {
            format!(" {flag} {}", shlex::try_quote(&value).unwrap_or_default())
        });
        format!("cluster {command}{}", flags.collect::<String>())
    }
}
