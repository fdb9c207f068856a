//! The ledger: every id that a person was given. It is kept on the controller, and outlives the
//! cluster, because people's files do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ChosenIds;
use crate::{
    model::names::{ClusterId, HostPath},
    spec::{AccountName, PersonId},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(crate) uids: BTreeMap<AccountName, PersonId>,
    pub(crate) gids: BTreeMap<AccountName, PersonId>,
    /// Once someone's uid, before they were renumbered.
    pub(crate) retired: BTreeSet<PersonId>,
    pub(super) homes: BTreeMap<AccountName, HostPath>,
    /// The last cluster whose config had them.
    pub(super) listed_by: BTreeMap<AccountName, ClusterId>,
}

impl Ledger {
    /// Notes the ids of the person or group `name`.
    pub(crate) fn enter(&mut self, name: &AccountName, chosen_ids: &ChosenIds) {
        if let Some(&uid) = chosen_ids.uids.get(name) {
            let old = self.uids.insert(name.clone(), uid);
            self.retired.extend(old.filter(|old| *old != uid));
        }
        self.gids.extend(chosen_ids.gids.get(name).map(|gid| (name.clone(), *gid)));
    }
}
