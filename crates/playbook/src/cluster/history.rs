//! What the accounting database knows already.

use std::collections::BTreeSet;

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::ClusterName,
        slurm_version::Version,
    },
    spec::Database,
};
use cluster_host::remote::Answer;
use serde::{Deserialize, Serialize};

/// Slurm's default `MaxJobId`, after which ids begin again.
const LAST_JOB_ID: u32 = 67_043_328;
/// Each release by the number of its protocol.
const RELEASES: [(u32, Version); 7] = [
    (37, Version(21, 8)),
    (38, Version(22, 5)),
    (39, Version(23, 2)),
    (40, Version(23, 11)),
    (41, Version(24, 5)),
    (42, Version(24, 11)),
    (43, Version(25, 5)),
];

#[derive(Clone, Debug, Default)]
pub struct History {
    /// `None` while the database has not been asked.
    pub start: Option<Start>,
    /// The server has no database of that name.
    pub is_absent: bool,
    pub(crate) other_clusters: BTreeSet<ClusterName>,
    /// From 24.11, slurmctld will not start if it has saved another id than the database has.
    pub(crate) has_stale_cluster_id: bool,
    /// The newest with which any cluster has used it.
    protocol: Option<u32>,
}

/// Where this cluster's job ids begin in one database. Once recorded, it stays.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub database: String,
    pub first_job_id: u32,
}

impl History {
    pub fn parse(answer: &Answer, cluster: &ClusterName, database: &Database) -> Self {
        let mut lines =
            answer.text("clusters").lines().map(|line| line.split('\t').collect::<Vec<_>>());
        let header = lines.next().unwrap_or_default();
        let field = |row: &[&str], name: &str| {
            row.get(header.iter().position(|column| *column == name)?).map(|it| (*it).to_owned())
        };
        let (own, others): (Vec<_>, Vec<_>) =
            lines.partition(|row| field(row, "name").as_deref() == Some(cluster.as_str()));
        let saved_id = answer.text("saved-name").split_once('|').map(|(_, id)| id.to_owned());
        let last: u32 =
            answer.text("last-job").lines().last().and_then(|id| id.parse().ok()).unwrap_or(0);
        let protocols =
            own.iter().chain(&others).filter_map(|row| field(row, "rpc_version")?.parse().ok());
        Self {
            start: Some(Start {
                database: database.label(),
                first_job_id: if last < LAST_JOB_ID - 1 { last + 1 } else { 1 },
            }),
            is_absent: answer.section("absent").is_some(),
            other_clusters: others
                .iter()
                .filter_map(|row| field(row, "name")?.parse().ok())
                .collect(),
            has_stale_cluster_id: saved_id.is_some()
                && saved_id != own.first().and_then(|row| field(row, "id")),
            protocol: protocols.map(|number: u32| number >> 8).filter(|number| *number > 0).max(),
        }
    }

    /// slurmdbd would not start.
    pub fn refusal(&self, controller: Version) -> Option<Finding> {
        let release = self.release().filter(|release| *release > controller)?;
        let message = format!(
            "Slurm {release} has used the accounting database, and the controller has the older Slurm {controller}"
        );
        Some(
            Finding::error(Code::DatabaseFailed, message)
                .remedy("use another `accounting.database.name`"),
        )
    }

    /// The newest Slurm that has used the database. One past our list counts as the next.
    pub fn release(&self) -> Option<Version> {
        let protocol = self.protocol?;
        let known = RELEASES.iter().find(|(number, _)| *number >= protocol);
        Some(known.map_or(Version(25, 11), |(_, release)| *release))
    }
}

#[cfg(test)]
mod tests {
    use cluster_core::{fixtures::spec_with, model::names::built_in};

    use super::*;

    fn history(clusters: &str, last_job: &str, saved: &str) -> History {
        let answer =
            Answer::of(&[("clusters", clusters), ("last-job", last_job), ("saved-name", saved)]);
        History::parse(
            &answer,
            &built_in("lab"),
            &spec_with("", "accounting:").accounting.unwrap().database,
        )
    }

    #[test]
    fn ids_go_on_and_a_saved_cluster_id_yields_to_the_database() {
        let rows = "name\tid\trpc_version\nlab\t7\t10240\nold\t9\t9728";
        let known = history(rows, "max(id_job)\n41", "lab|7");
        assert_eq!(
            (known.start.clone().unwrap().first_job_id, known.has_stale_cluster_id),
            (42, false)
        );
        assert_eq!(known.release(), Some(Version(23, 11)));
        assert_eq!(known.other_clusters, [built_in("old")].into());
        assert!(history(rows, "", "lab|8").has_stale_cluster_id);
        assert!(history("", "", "lab|8").has_stale_cluster_id);
        let older = history("name\nlab", "max(id_job)\nNULL", "lab");
        assert_eq!((older.start.unwrap().first_job_id, older.has_stale_cluster_id), (1, false));
    }
}
