//! Every id that a person was given. The list is kept on the controller, and outlives the
//! cluster, because people's files do.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use cluster_core::{
    model::names::{ClusterId, HostPath},
    spec::{AccountName, PersonId},
};
use cluster_host::stored::Stored;
use serde::{Deserialize, Serialize};

use super::ChosenIds;

/// The ranges from which new ids come.
const GIVEN_OUT: [Range<u32>; 2] = [10_001..58_000, 2_100_000_001..2_140_000_000];
/// More people than could have joined since a backup.
const SKIPPED_IDS: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GivenIds {
    pub uids: BTreeMap<AccountName, PersonId>,
    pub gids: BTreeMap<AccountName, PersonId>,
    /// Once someone's uid, before they were renumbered.
    pub(crate) retired: BTreeSet<PersonId>,
    pub(super) homes: BTreeMap<AccountName, HostPath>,
    /// The last cluster whose config had them.
    pub(super) listed_by: BTreeMap<AccountName, ClusterId>,
    /// No new id is lower, since people whom a restored backup lacks may have had those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_new_id: Option<u32>,
}

impl Stored for GivenIds {
    const NAME: &'static str = "people";
    const FORMAT: u32 = 2;

    fn format(&self) -> u32 {
        if self.first_new_id.is_some() { 2 } else { 1 }
    }
}

impl GivenIds {
    /// Notes the ids of the person or group `name`.
    pub fn enter(&mut self, name: &AccountName, chosen_ids: &ChosenIds) {
        if let Some(&uid) = chosen_ids.uids.get(name) {
            let old = self.uids.insert(name.clone(), uid);
            self.retired.extend(old.filter(|old| *old != uid));
        }
        self.gids.extend(chosen_ids.gids.get(name).map(|gid| (name.clone(), *gid)));
    }

    pub fn has_listed(&self, name: &AccountName, cluster: &ClusterId) -> bool {
        self.listed_by.get(name) == Some(cluster)
    }

    /// Adds the people and groups that only `older` has. A uid that it can't keep is retired.
    pub fn add_missing(&mut self, older: &Self) {
        for (name, uid) in &older.uids {
            if !self.uids.values().any(|it| it == uid)
                && *self.uids.entry(name.clone()).or_insert(*uid) != *uid
            {
                self.retired.insert(*uid);
            }
        }
        for (name, gid) in &older.gids {
            if !self.gids.values().any(|it| it == gid) {
                self.gids.entry(name.clone()).or_insert(*gid);
            }
        }
        self.retired.extend(&older.retired);
        for (name, home) in &older.homes {
            self.homes.entry(name.clone()).or_insert_with(|| home.clone());
        }
        for (name, cluster) in &older.listed_by {
            self.listed_by.entry(name.clone()).or_insert_with(|| cluster.clone());
        }
        self.first_new_id = self.first_new_id.max(older.first_new_id);
    }

    /// Takes a home on a node as proof that its owner was given those ids.
    pub fn add_owner_of_home(&mut self, name: &str, uid: u32, gid: Option<u32>) {
        let Ok(name) = name.parse::<AccountName>() else { return };
        let entry = |id: Option<u32>| {
            let id = id.filter(is_given_out).and_then(PersonId::new);
            BTreeMap::from_iter(
                id.filter(|id| !self.retired.contains(id)).map(|id| (name.clone(), id)),
            )
        };
        self.add_missing(&Self { uids: entry(Some(uid)), gids: entry(gid), ..Self::default() });
    }

    /// Leaves a gap after the highest id that it knows of.
    pub fn skip_unknown_ids(&mut self) {
        let ids = self.uids.values().chain(self.gids.values()).chain(&self.retired).map(|id| id.0);
        let highest =
            ids.chain(self.first_new_id).filter(is_given_out).max().unwrap_or(GIVEN_OUT[0].start);
        self.first_new_id =
            self.first_new_id.max(Some((highest / SKIPPED_IDS + 2) * SKIPPED_IDS + 1));
    }
}

fn is_given_out(id: &u32) -> bool {
    GIVEN_OUT.iter().any(|range| range.contains(id))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn given_ids(uids: serde_json::Value) -> GivenIds {
        let text =
            json!({ "uids": uids, "gids": uids, "retired": [], "homes": {}, "listed_by": {} });
        serde_json::from_value(text).unwrap()
    }

    #[test]
    fn an_older_ledger_never_gives_an_id_a_second_owner() {
        let mut newer = given_ids(json!({ "ada": 10001, "bob": 10005 }));
        newer.add_missing(&given_ids(json!({ "bob": 10002, "cy": 10003, "eve": 10001 })));
        newer.add_owner_of_home("dan", 10004, Some(10004));
        newer.add_owner_of_home("bob.old", 10002, None);
        newer.add_owner_of_home("admin", 1000, Some(1000));
        assert_eq!(
            json!(newer.uids),
            json!({ "ada": 10001, "bob": 10005, "cy": 10003, "dan": 10004 })
        );
        assert_eq!(json!(newer.retired), json!([10002]));
    }

    #[test]
    fn each_blind_restore_leaves_a_gap() {
        let mut given_ids = given_ids(json!({ "ada": 10999, "admin": 1000 }));
        given_ids.skip_unknown_ids();
        assert_eq!(given_ids.first_new_id, Some(12_001));
        given_ids.skip_unknown_ids();
        assert_eq!(given_ids.first_new_id, Some(14_001));
    }
}
