//! Where a cluster's machines come from, and how they are reached. Backends implement these traits.

pub mod billing;
pub mod instances;
pub mod on_demand;
pub mod provider;
pub mod scope;
pub mod topology;
pub mod transport;
