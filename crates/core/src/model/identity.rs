//! What tells one machine from another, whatever name or address leads to it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::secret::digest;

/// The hardware addresses of a machine's network cards. A reinstall keeps them, and a clone has others.
pub type NetworkCards = BTreeSet<String>;

/// One installation of a system on one machine. The host's manifest and the record both have it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// A clone of the disk has the same, and a reinstall loses it.
    pub id: String,
    pub cards: NetworkCards,
}

impl Identity {
    /// Not random, so that every look at the machine during one boot agrees.
    pub fn new(boot_id: &str, cards: &NetworkCards) -> Self {
        let id = digest(format!("{boot_id} {cards:?}")).chars().take(32).collect();
        Self { id, cards: cards.clone() }
    }

    pub fn shares_a_card(&self, cards: &NetworkCards) -> bool {
        !self.cards.is_disjoint(cards)
    }
}
