//! The files and passwords that the config refers to.

pub(crate) mod materials;
pub(crate) mod passwords;
