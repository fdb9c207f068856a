//! The commands, from a spec to a report. They print nothing.

pub mod backup;
pub mod config;
pub mod cost;
pub mod doctor;
pub mod down;
pub mod drain;
pub mod exec;
pub mod forget;
mod former_clouds;
pub mod jobs;
pub mod login;
pub mod logs;
mod node_work;
pub mod plan;
pub mod power;
pub mod reboot;
pub mod restore;
pub mod rotate_key;
pub mod shell;
pub mod status;
pub mod steward;
pub mod up;
pub mod upgrade;
pub mod usage;
pub mod users;
pub mod validate;
pub mod viewer;
