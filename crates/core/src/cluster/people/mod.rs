//! People's ids: which each has on each host, which they should have, and the way there. No I/O.

mod census;
mod ledger;
mod moves;
mod roster;
mod settle;

#[cfg(test)]
mod tests;

pub use self::census::{HostIds, Mismatch};
pub(crate) use self::{
    census::Census,
    ledger::Ledger,
    moves::moves,
    roster::{Roster, RosterEntry},
    settle::{Settled, settle},
};
