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

use cluster_core::model::finding::Result;

pub use self::{
    apply::{Applied, apply},
    manifest::Manifest,
    observe::{Observed, observe},
    plan::{Plan, ReferenceSecrets},
    preflight::{check_parents, preflight},
    preview::preview,
    secrets::Secrets,
};
use crate::{remote::Remote, resource::Resource};

/// Observes the host, and returns what `compare` makes of it. None of `resources` may hold a secret.
///
/// `compare` is [`Plan::adding`] or [`Plan::exactly`].
pub async fn plan_without_secrets<'a, R: Iterator<Item = &'a Resource> + Clone>(
    remote: &Remote,
    resources: R,
    manifest: &Manifest,
    compare: fn(R, &Manifest, &Observed, ReferenceSecrets) -> Plan,
) -> Result<Plan> {
    let observed = observe(remote, resources.clone(), manifest).await?;
    let no_secrets = ReferenceSecrets { controller: &observed, secrets: &Secrets::default() };
    Ok(compare(resources, manifest, &observed, no_secrets))
}
