//! What the controller stores: the record, people's ids, spending and backups.
//!
//! Each format has its own number. crates/ops/formats has a sample of each released one.

pub(crate) mod archive;
pub(crate) mod backup;
mod config;
pub(crate) mod encryption;
pub(crate) mod own_keys;
pub(crate) mod people;
pub(crate) mod people_copy;
pub mod record;
pub(crate) mod revisions;
pub(crate) mod snapshots;
pub(crate) mod spending;
pub(crate) mod spent_copy;
mod urls;

#[cfg(test)]
mod tests;
