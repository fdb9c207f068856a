//! The files and passwords that the config refers to.

pub mod materials;
pub mod passwords;
