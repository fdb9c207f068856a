//! A queue with room for sweeps, which no one person can fill.

use cluster_core::spec::JobCount;

use super::{prelude::*, submit_script::runs_our_rules};

/// The queue holds this many people's whole share.
const SHARES: u32 = 5;
const LEAST_CAPACITY: u32 = 200_000;
/// Slurm bounds the numbers of an array's tasks, and people choose those freely, as seeds.
const LEAST_LAST_TASK: u32 = 100_000;
const NAMES_SHOWN: usize = 3;

pub(super) const FEATURE: Feature = Feature {
    slurm_options: |cluster, options| {
        options.set("MaxJobCount", capacity(&cluster.spec));
        let last_task = per_person(&cluster.spec).max(LEAST_LAST_TASK);
        options.set("MaxArraySize", (last_task + 1).min(capacity(&cluster.spec)));
    },
    submit_lua: |spec| {
        let rule = include_str!("queue.lua").replace("PER_PERSON", &per_person(spec).to_string());
        Some(rule.replace("CAPACITY", &capacity(spec).to_string()))
    },
    not_in_force: |spec| {
        let message =
            "Slurm does not run the cluster's rules for new jobs, so one person can fill the queue";
        let finding = Finding::warning(Code::GuardNotInForce, message);
        (!runs_our_rules(spec)).then(|| finding.remedy(super::submit_script::TO_RUN_OUR_RULES))
    },
    checks: &[Check {
        on: CheckedOn::Controller("looking at the queue"),
        ask: |_| Some(calls::queue::count_queued_jobs().into()),
        judge: |it, answer| Vec::from_iter(judge(answer.text("queued"), capacity(it.spec))),
    }],
    ..Feature::NONE
};

fn per_person(spec: &Spec) -> u32 {
    spec.limits.jobs_per_user.unwrap_or(JobCount::USUAL).get()
}

fn capacity(spec: &Spec) -> u32 {
    let of_site = spec.slurm.settings.get("MaxJobCount").and_then(|it| it.parse().ok());
    of_site.unwrap_or((per_person(spec) * SHARES).max(LEAST_CAPACITY))
}

/// Whether `srun` or `sbatch` says that slurmctld has no room for a job.
pub fn is_full(output: &str) -> bool {
    output.contains("job queue full") || output.contains("temporarily unable to accept job")
}

/// Each line of `counts` has a number of jobs and their owner, the largest first.
fn judge(counts: &str, capacity: u32) -> Option<Finding> {
    let counts = counts.lines().filter_map(|line| {
        let (count, name) = line.trim().split_once(' ')?;
        Some((count.parse::<u64>().ok()?, name))
    });
    let (all, capacity) = (counts.clone().map(|(count, _)| count).sum::<u64>(), capacity.into());
    let most = join(counts.take(NAMES_SHOWN).map(|(n, name)| format!("{name} has {n}")), ", ");
    let figures = format!("{all} of {capacity} jobs; {most}");
    // Slurm leaves the last place empty.
    let finding = if all + 1 >= capacity {
        Finding::error(Code::QueueFull, format!("nobody can submit, as the queue has {figures}"))
    } else if all * 5 >= capacity * 4 {
        Finding::warning(Code::QueueFull, format!("the queue is nearly full, with {figures}"))
    } else {
        return None;
    };
    Some(finding.remedy(
        "ask them to cancel some, or raise `MaxJobCount` in `slurm.settings`; an ended job keeps its place for five minutes",
    ))
}

pub mod calls {
    use crate::calls::*;

    cluster_host::calls! {
        queue in "queue.sh" needs [slurm] {
            count_queued_jobs() -> "queued";
        }
    }
}

#[cfg(test)]
mod tests {
    use cluster_core::{fixtures::spec_with, model::finding::Level};

    use super::*;

    #[test]
    fn the_queue_grows_with_the_limit_unless_the_site_sets_its_size() {
        let size = |more| capacity(&spec_with("", more));
        assert_eq!(size(""), 200_000);
        assert_eq!(size("limits: { jobs_per_user: 100000 }"), 500_000);
        assert_eq!(size("slurm: { settings: { maxjobcount: 500 } }"), 500);
    }

    #[test]
    fn a_full_queue_names_who_has_the_most() {
        let counts = "     70 ada\n      6 bob\n      3 cy\n      1 dan";
        assert_eq!(judge(counts, 101), None);
        assert_eq!(judge(counts, 81).unwrap().level, Level::Error);
        assert_eq!(
            judge(counts, 100).unwrap().message,
            "the queue is nearly full, with 80 of 100 jobs; ada has 70, bob has 6, cy has 3"
        );
    }
}
