//! One machine: the calls that it runs, its facts, and the engine that changes it.

pub mod call;
pub mod calls;
pub mod engine;
pub mod facts;
pub mod names;
pub mod parallel;
pub mod remote;
pub mod resource;
pub mod script;
pub mod stored;
pub mod system;

#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
