//! What the controller stores: the record, people's ids and backups.

pub(crate) mod record;
pub(crate) mod urls;
