//! The file that a batch job writes its output to.

use std::{path::Path, sync::LazyLock};

use regex_lite::{Captures, Regex};

use super::JobRecord;

/// What `%a` becomes in a job that is in no array.
const NO_TASK: &str = "4294967294";
const WIDEST_NUMBER: usize = 10;

/// What the `%` signs of `--output` stand for.
pub(super) struct OutputNames<'a> {
    pub(super) job: &'a JobRecord,
    pub(super) directory: &'a str,
    pub(super) node: &'a str,
}

impl OutputNames<'_> {
    pub(super) fn path(&self, pattern: Option<&str>) -> String {
        let task = self.job.id.as_str().split_once('_').map(|(_, task)| task);
        // squeue makes this name up for a job that gave none, also where it is wrong.
        let made_up = format!("{}/slurm-{}.out", self.directory, self.job.number);
        let usual = if task.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        let name = match pattern.filter(|it| *it != made_up).unwrap_or(usual) {
            pattern if pattern.contains('\\') => pattern.replace('\\', ""),
            pattern => self.fill(pattern, task),
        };
        Path::new(self.directory).join(name).display().to_string()
    }

    fn fill(&self, pattern: &str, task: Option<&str>) -> String {
        static SIGN: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"%(\d*)([%AaJjNnstux])").ok());
        let Self { job, node, .. } = self;
        let value = |sign: &Captures| {
            let width = sign[1].parse().unwrap_or(0).min(WIDEST_NUMBER);
            match &sign[2] {
                "A" if task.is_some() => format!("{:0>width$}", job.id.whole()),
                "A" | "J" | "j" => format!("{:0>width$}", job.number),
                "a" => format!("{:0>width$}", task.unwrap_or(NO_TASK)),
                "n" | "t" => format!("{:0>width$}", 0),
                "N" => (*node).to_owned(),
                "s" => "batch".into(),
                "u" => job.user.clone(),
                "x" => job.name.clone(),
                other => other.into(),
            }
        };
        SIGN.as_ref().map_or_else(|| pattern.into(), |it| it.replace_all(pattern, value).into())
    }
}
