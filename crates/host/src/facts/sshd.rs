//! How a host's sshd is reached from the other nodes.

use std::num::NonZeroU16;

use cluster_core::model::names::SshKey;
use serde::{Deserialize, Serialize};

use crate::remote::Answer;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sshd {
    /// `None` for the usual one.
    pub port: Option<NonZeroU16>,
    pub host_keys: Vec<SshKey>,
}

impl Sshd {
    pub fn port_number(&self) -> u16 {
        self.port.map_or(22, u16::from)
    }

    /// The key that a steward on this host logs in with.
    pub fn stewards_key(&self) -> Option<&SshKey> {
        self.host_keys.iter().find(|key| key.as_str().starts_with("ssh-ed25519 "))
    }

    pub(super) fn parse(answer: &Answer) -> Option<Self> {
        let keys = answer.text("host-keys").lines().filter_map(|line| SshKey::from_line(line).ok());
        let port =
            answer.text("sshd-port").split([' ', '\t', '\n', '=']).find_map(|it| it.parse().ok());
        Some(Self { port, host_keys: keys.collect() }).filter(|it| !it.host_keys.is_empty())
    }
}
