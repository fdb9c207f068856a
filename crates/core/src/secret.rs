//! Secrets, which have no printed form, and the digests that stand in for them.

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest as _, Sha256};

use crate::{
    finding::{Code, Finding, Result},
    names::{HostPath, fixed},
};

/// How the playbook refers to a secret without holding it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SecretName {
    MungeKey,
}

impl SecretName {
    /// Where the controller keeps it.
    pub(crate) fn path(self) -> HostPath {
        match self {
            Self::MungeKey => fixed("/etc/munge/munge.key"),
        }
    }
}

/// Kept in base64, the form in which it travels.
pub(crate) struct Secret(SecretString);

impl Secret {
    pub(crate) fn generate() -> Result<Self> {
        Ok(Self(BASE64.encode(random::<128>()?).into()))
    }

    pub(crate) fn from_base64(text: &str) -> Self {
        Self(text.trim().into())
    }

    pub(crate) fn expose_base64(&self) -> &str {
        self.0.expose_secret()
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| {
        Finding::error(Code::StepFailed, format!("this machine gives no random numbers: {error}"))
    })?;
    Ok(bytes)
}

/// What `sha256sum` prints.
pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
