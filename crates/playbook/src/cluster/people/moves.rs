//! The order in which one host's accounts get their ids, so that no two ever share one.

use std::collections::{BTreeSet, HashMap};

use cluster_core::spec::AccountName;
use cluster_host::facts::Move;

use super::{AccountsOnHosts, ChosenIds};

const LAST_SPARE_ID: u32 = 59_999;

/// Fails with a move that can't be made, and the name of the account that is in its way.
pub fn moves(
    accounts: &AccountsOnHosts,
    chosen_ids: &ChosenIds,
    people: &BTreeSet<AccountName>,
    host: usize,
) -> Result<Vec<Move>, (Move, String)> {
    let mut waiting = Vec::new();
    for name in people {
        for seen in accounts.with_other_id(name, chosen_ids).filter(|seen| seen.host == host) {
            let Some(to) = chosen_ids.of(seen.kind, name) else { continue };
            let wanted = Move { kind: seen.kind, name: name.clone(), from: seen.id, to: to.0 };
            if !seen.movable {
                return Err((wanted, name.to_string()));
            }
            waiting.push(wanted);
        }
    }
    let here = accounts.by_name.values().flatten().filter(|seen| seen.host == host);
    let mut held: HashMap<_, _> =
        here.map(|seen| ((seen.kind, seen.id), seen.name.to_owned())).collect();
    for wanted in &waiting {
        let is_leaving =
            waiting.iter().any(|other| (other.kind, other.from) == (wanted.kind, wanted.to));
        if let Some(holder) = held.get(&(wanted.kind, wanted.to)).filter(|_| !is_leaving) {
            return Err((wanted.clone(), holder.clone()));
        }
    }
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let next = match waiting.iter().position(|it| !held.contains_key(&(it.kind, it.to))) {
            Some(index) => waiting.remove(index),
            // They want each other's ids, so one steps aside.
            None => {
                let first = &mut waiting[0];
                let is_free = |id: &u32| {
                    !held.contains_key(&(first.kind, *id)) && !chosen_ids.is_taken(first.kind, *id)
                };
                let spare = (1000..=LAST_SPARE_ID).rev().find(is_free);
                let spare = spare.ok_or_else(|| (first.clone(), first.name.to_string()))?;
                let aside = Move { to: spare, ..first.clone() };
                first.from = spare;
                aside
            }
        };
        held.remove(&(next.kind, next.from));
        held.insert((next.kind, next.to), next.name.to_string());
        ordered.push(next);
    }
    Ok(ordered)
}
