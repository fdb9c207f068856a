//! What a cluster costs, and what its budget allows. Does no I/O.
//!
//! All moments are in seconds since 1970 by the cloud's clock, so no host's clock can move a month.

pub(crate) mod budget;
pub mod forecast;
pub(crate) mod job_runs;
pub(crate) mod ledger;
pub mod statement;
pub mod summary;
pub(crate) mod tariff;
pub(crate) mod traffic;
pub(crate) mod waiting;

#[cfg(test)]
mod month_tests;
#[cfg(test)]
mod tests;
