//! The commands, and all that talks to a cluster for them.

pub mod autoscale;
pub mod calls;
pub mod commands;
mod converge;
mod prelude;
pub mod session;
pub mod spending;
pub mod store;

#[cfg(test)]
mod properties;
#[cfg(test)]
mod simulation;
