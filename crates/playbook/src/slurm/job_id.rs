//! A job's id, as the queue shows it.

use std::sync::LazyLock;

use cluster_core::model::names::{checked_text, join};
use regex_lite::Regex;

/// Slurm's own limit on the tasks of an array.
const MOST_TASKS: u32 = 4_000_001;

checked_text!(JobId, "a job's id, such as 7, 7_3 or 7_[1-9]", |text| {
    static SHAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let range = r"\d{1,7}(-\d{1,7}(:[1-9]\d{0,6})?)?";
        Regex::new(&format!(r"^[1-9]\d{{0,9}}([_+]\d{{1,7}}|_\[{range}(,{range})*(%\d+)?\])?$"))
            .ok()
    });
    text.len() <= 16_384 && SHAPE.as_ref().is_some_and(|it| it.is_match(text))
});

impl JobId {
    /// Whether it stands for the waiting tasks of an array.
    pub fn is_list(&self) -> bool {
        self.0.contains('[')
    }

    /// The id of the array or heterogeneous job that it is part of, or else its own.
    pub fn whole(&self) -> &str {
        self.0.split(['_', '+']).next().unwrap_or_default()
    }

    /// What `squeue --jobs` and `sacct --jobs` find it by.
    pub fn for_question(&self) -> &str {
        if self.is_list() || self.0.contains('+') { self.whole() } else { &self.0 }
    }

    /// What `scancel` and `scontrol` take, which know neither steps nor a `%`.
    pub fn for_order(&self) -> String {
        let Some((_, list)) = self.0.split_once('[') else { return self.0.clone() };
        let without_step = |range: &str| {
            let (span, step) = range.split_once(':')?;
            let (first, last) = span.split_once('-')?;
            let tasks = first.parse().ok()?..=last.parse::<u32>().ok()?.min(MOST_TASKS);
            Some(join(tasks.step_by(step.parse().ok()?), ","))
        };
        let ranges = list.split(['%', ']']).next().unwrap_or_default().split(',');
        let ranges = ranges.map(|range| without_step(range).unwrap_or_else(|| range.into()));
        format!("{}_[{}]", self.whole(), join(ranges, ","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ids_pass_and_a_list_loses_its_steps() {
        for text in ["", "0", "-u", "7,8", "7 8", "7_", "7_*", "7_[1-9:0]", "7\n", "7.batch", "٧"]
        {
            assert!(text.parse::<JobId>().is_err(), "{text}");
        }
        let order = |text: &str| text.parse::<JobId>().unwrap().for_order();
        assert_eq!(["7", "7_3", "7+1"].map(order), ["7", "7_3", "7+1"]);
        assert_eq!(order("7_[1-5:2,8-9%4]"), "7_[1,3,5,8-9]");
    }
}
