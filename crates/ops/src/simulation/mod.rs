//! The fast tier of tests: whole commands against hosts, a Slurm and a cloud that live in memory.
//!
//! The fakes answer the calls of `shell/` as the real functions do, which the scenarios in `tests/`
//! prove on real hosts. A call that is not simulated fails the test.

mod budget;
mod calls;
mod cloud;
mod controller;
mod faults;
mod harness;
mod hybrid;
mod link;
mod machine;
mod maintenance;
mod pinned;
mod shell;
mod sites;
mod slurmctld;
mod upgrade;
mod world;
