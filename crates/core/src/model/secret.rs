//! Secrets, which have no printed form, and the digests that stand in for them.

use secrecy::{ExposeSecret, SecretSlice};
use sha2::{Digest as _, Sha256};

use super::{
    finding::{Code, Finding, Result},
    names::{HostPath, built_in},
};

/// What the nodes call the directory on the controller. Its certificate is for this name alone, so
/// it outlasts a new address or host name.
pub const DIRECTORY_HOST: &str = "cluster-directory.internal";

/// How the playbook refers to a secret that the controller keeps, without holding it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SecretName {
    MungeKey,
    DirectoryKey,
}

impl SecretName {
    /// Where the controller keeps it.
    pub fn path(self) -> HostPath {
        built_in(match self {
            Self::MungeKey => "/etc/munge/munge.key",
            Self::DirectoryKey => "/etc/ldap/cluster-key.pem",
        })
    }

    pub fn generate(self) -> Result<Secret> {
        match self {
            Self::MungeKey => random::<128>().map(Secret::new),
            Self::DirectoryKey => directory_key().map_err(|error| {
                Finding::error(Code::StepFailed, format!("making a certificate failed: {error}"))
            }),
        }
    }
}

/// Each node trusts this one certificate, so it is its own authority, and never expires.
fn directory_key() -> std::result::Result<Secret, rcgen::Error> {
    let key = rcgen::KeyPair::generate()?;
    let mut wishes = rcgen::CertificateParams::new([DIRECTORY_HOST.to_owned()])?;
    wishes.distinguished_name.push(rcgen::DnType::CommonName, DIRECTORY_HOST);
    wishes.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
    Ok(Secret::new(key.serialize_pem() + &wishes.self_signed(&key)?.pem()))
}

pub struct Secret(SecretSlice<u8>);

impl Secret {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into().into())
    }

    pub fn expose(&self) -> &[u8] {
        self.0.expose_secret()
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| {
        Finding::error(
            Code::StepFailed,
            format!("can't get random numbers on this machine: {error}"),
        )
    })?;
    Ok(bytes)
}

/// What `sha256sum` prints.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
