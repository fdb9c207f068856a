//! The names on a host that both the engine and the playbook know.

use cluster_core::{
    model::names::{ClusterName, join},
    spec::AccountName,
};

/// The Slurm account that everyone's association is in.
pub const ACCOUNT: &str = "people";
/// slurmd's options.
pub const OPTIONS_FILE: &str = "/etc/slurm/cluster-slurmd.env";
/// Begins a line of that file.
pub const OWN_DIGEST: &str = "# This node's part is";

/// The QOS that holds the limit of `person` across Slurm accounts, or with `None` that of everyone else.
pub fn personal_qos(cluster: &ClusterName, person: Option<&AccountName>) -> String {
    let person = join(person.map(|name| format!(".{name}")), "");
    format!("{cluster}.{ACCOUNT}{person}").to_ascii_lowercase()
}
