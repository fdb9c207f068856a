//! What `usage` reports.

use serde::{Serialize, Serializer};
use serde_json::json;

#[derive(Debug, Serialize)]
pub struct Usage {
    pub period: Period,
    /// The largest first, or for days the earliest.
    #[serde(rename = "usage")]
    pub rows: Vec<UsageRow>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum UsageGroup {
    #[default]
    User,
    Partition,
    /// The type of their cards, or `none`.
    Gpu,
    /// A day, by the cluster's clock. A job's hours are shared among the days on which it ran.
    Day,
}

/// What the jobs of one person, partition, type of card or day have had.
#[derive(Clone, Debug)]
pub struct UsageRow {
    /// What kind of thing `name` is. In JSON, it is the key of `name`.
    pub by: UsageGroup,
    /// The person, the partition, the type or the date.
    pub name: String,
    /// The hours for which each GPU was held, added up.
    pub gpu_hours: f64,
    /// The same for CPUs.
    pub cpu_hours: f64,
    /// The jobs that ran. Each task of an array counts, and a requeued job counts once.
    pub jobs: u64,
}

/// The time that a report covers, in the form of RFC 3339 and in the cluster's time zone.
#[derive(Clone, Debug, Serialize)]
pub struct Period {
    /// Its first second.
    pub since: String,
    /// The first second after it.
    pub until: String,
}

impl UsageGroup {
    /// Its name, as `--by` takes it.
    pub fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Partition => "partition",
            Self::Gpu => "gpu",
            Self::Day => "day",
        }
    }
}

impl std::str::FromStr for UsageGroup {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = [Self::User, Self::Partition, Self::Gpu, Self::Day].into_iter();
        all.find(|it| it.word() == text)
            .ok_or_else(|| format!("`{text}` is not one of user, partition, gpu, day"))
    }
}

impl Serialize for UsageRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { by, name, gpu_hours, cpu_hours, jobs } = self;
        json!({ by.word(): name, "gpu_hours": gpu_hours, "cpu_hours": cpu_hours, "jobs": jobs })
            .serialize(serializer)
    }
}
