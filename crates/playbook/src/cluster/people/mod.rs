//! People's ids: which each has on each host, which they should have, and the way there. No I/O.

mod accounts;
mod choose_ids;
mod given_ids;
mod moves;
mod roster;
mod shared_uids;

#[cfg(test)]
mod tests;

pub use self::accounts::{HostIds, Mismatch};
pub use self::{
    accounts::AccountsOnHosts,
    choose_ids::{ChosenIds, choose_ids},
    given_ids::GivenIds,
    moves::moves,
    roster::{Roster, RosterEntry},
    shared_uids::SharedUids,
};
