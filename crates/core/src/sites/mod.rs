//! Where a cluster's machines come from, and how they are reached. Backends implement these traits.

pub(crate) mod billing;
pub(crate) mod on_demand;
pub(crate) mod provider;
pub(crate) mod topology;
pub mod transport;
