//! What every other crate speaks of: names, findings, the config, and the traits of a backend.

pub mod model;
pub mod sites;
pub mod spec;

#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
