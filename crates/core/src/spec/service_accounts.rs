//! The accounts `munge` and `slurm`, and their ids.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::read::{Node, Reader};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct PinnedIds {
    pub slurm: Option<AccountId>,
    pub munge: Option<AccountId>,
}

/// A service account's uid, which is its gid too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AccountId(pub u32);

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
pub struct ServiceIds {
    pub slurm: AccountId,
    pub munge: AccountId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceAccount {
    Munge,
    Slurm,
}

impl ServiceIds {
    pub const USUAL: Self = Self { slurm: AccountId(64030), munge: AccountId(990) };

    pub fn of(self, account: ServiceAccount) -> AccountId {
        match account {
            ServiceAccount::Munge => self.munge,
            ServiceAccount::Slurm => self.slurm,
        }
    }
}

impl ServiceAccount {
    pub const ALL: [Self; 2] = [Self::Munge, Self::Slurm];

    pub fn name(self) -> &'static str {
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
    pub fn of(self, account: ServiceAccount) -> Option<AccountId> {
        match account {
            ServiceAccount::Munge => self.munge,
            ServiceAccount::Slurm => self.slurm,
        }
    }

    /// The ids that the accounts get if nothing is in the way.
    pub fn or_usual(self) -> [AccountId; 2] {
        ServiceAccount::ALL.map(|it| self.of(it).unwrap_or(ServiceIds::USUAL.of(it)))
    }
}

pub(super) fn read(reader: &mut Reader, node: Option<&Node>) -> PinnedIds {
    let ids = reader.section(node, |reader, ids| PinnedIds {
        slurm: reader.parse(ids.get("slurm")),
        munge: reader.parse(ids.get("munge")),
    });
    if let Some(node) = node.filter(|_| ids.slurm.is_some() && ids.slurm == ids.munge) {
        reader.invalid(node, "`slurm` and `munge` need different ids");
    }
    ids
}
