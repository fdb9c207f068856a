//! Brings a host to the state that a list of resources describes.
//!
//! [`observe`] reads the host in one round trip, [`Plan`] compares in Rust, and [`apply`] sends
//! the differences as one batch.

mod apply;
pub mod apt;
mod block;
mod bulk;
mod hooks;
mod manifest;
mod observe;
mod observe_people;
mod operation;
mod people;
mod plan;
mod planner;
mod preflight;
mod preview;
mod revert;
mod secrets;
mod storage;

#[cfg(test)]
mod tests;

pub use self::{
    apply::{Applied, apply},
    manifest::Manifest,
    observe::{Observed, observe},
    plan::{Plan, ReferenceSecrets},
    preflight::{check_parents, preflight},
    preview::preview,
    secrets::Secrets,
};
