//! The provider for AWS: EC2, EFS and FSx for Lustre.
//!
//! The tags are the only state. Every command reads what exists for the cluster, and makes passes
//! over them until nothing is left to do. `work.rs` has the rules that make that safe, and each
//! file in `resources` says what a pass does for one kind of resource.

mod api;
mod bill;
mod calls;
mod charges;
mod controller_policy;
mod desired;
mod diagnostics;
mod error;
mod existing;
mod fetch;
mod instances;
mod inventory;
mod list;
mod policy;
mod prelude;
mod prices;
mod provider;
mod resources;
mod rollback;
mod s3_link;
mod tags;
#[cfg(test)]
mod tests;
mod work;

pub use self::{
    controller_policy::controller_policy,
    fetch::{object, secret},
    list::list,
    policy::{MANAGED_POLICY_SIZE, iam_policy},
    provider::Aws,
};
