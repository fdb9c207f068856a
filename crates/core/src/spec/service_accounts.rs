//! The accounts `munge` and `slurm`, and their ids.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The `ids` section.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PinnedIds {
    /// The id of the account `slurm`.
    pub slurm: Option<AccountId>,
    /// The id of the account `munge`.
    pub munge: Option<AccountId>,
}

/// A service account's uid, which is its gid too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AccountId(pub(crate) u32);

impl std::str::FromStr for AccountId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(id @ (100..=65_533 | 65_536..=0x7fff_ffff)) => Ok(Self(id)),
            _ => {
                Err(format!("`{text}` is not an id for a service: use a number from 100 to 65533"))
            }
        }
    }
}

impl std::fmt::Display for AccountId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ServiceIds {
    pub(crate) slurm: AccountId,
    pub(crate) munge: AccountId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ServiceAccount {
    Munge,
    Slurm,
}

impl ServiceIds {
    pub(crate) const USUAL: Self = Self { slurm: AccountId(64030), munge: AccountId(990) };

    pub(crate) fn of(self, account: ServiceAccount) -> AccountId {
        match account {
            ServiceAccount::Munge => self.munge,
            ServiceAccount::Slurm => self.slurm,
        }
    }
}

impl ServiceAccount {
    pub(crate) const ALL: [Self; 2] = [Self::Munge, Self::Slurm];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Munge => "munge",
            Self::Slurm => "slurm",
        }
    }
}

impl fmt::Display for ServiceAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PinnedIds {
    pub(crate) fn of(self, account: ServiceAccount) -> Option<AccountId> {
        match account {
            ServiceAccount::Munge => self.munge,
            ServiceAccount::Slurm => self.slurm,
        }
    }

    /// The ids that the accounts get if nothing is in the way.
    pub(crate) fn or_usual(self) -> [AccountId; 2] {
        ServiceAccount::ALL.map(|it| self.of(it).unwrap_or(ServiceIds::USUAL.of(it)))
    }
}
