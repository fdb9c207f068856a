//! The jobs that prove a node, and what their outcomes mean. Does no I/O.

use std::time::Duration;

use cluster_playbook::{features::queue, slurm::JobState};

use crate::prelude::*;

/// Longer than all the waits in shell/verify.sh.
pub(crate) const DEADLINE: Duration = Duration::from_secs(180);
const BATCH_SCRIPT: &str = include_str!("../../shell/test-job.sh");
const SEE_DOCTOR: &str = "run `cluster doctor`, which checks that node as an ordinary user";

/// Runs `srun`, and then a batch job with a GPU if there is one, on each of `nodes`.
pub(crate) fn script<'a>(nodes: impl Iterator<Item = &'a Node>) -> Script {
    let arguments = nodes.flat_map(|node| {
        [node.name.to_string(), join(&node.partitions, ","), node.usable_gpus().count().to_string()]
    });
    Script::of(calls::verify::try_jobs(BATCH_SCRIPT, arguments))
}

/// `None` if both jobs ran.
pub(crate) fn verdict(answer: &Answer, node: &Node) -> Option<Finding> {
    let output = |command| answer.text(&format!("{command} {}", node.name));
    srun_verdict(output("srun")).or_else(|| batch_verdict(output("sbatch")))
}

fn not_tried(output: &str) -> Finding {
    Finding::info(Code::JobNotTried, "Slurm would not start a test job there just now").log(output)
}

fn srun_verdict(output: &str) -> Option<Finding> {
    if output.lines().any(|line| line == "job-ran") {
        None
    } else if queue::is_full(output) {
        let finding = Finding::warning(Code::QueueFull, "the queue has no room for a test job");
        Some(finding.remedy("run `cluster doctor`, which names whose jobs fill it"))
    } else if output.contains("Unable to allocate resources") {
        // A user's job got there first, or the partition is closed to `nobody`.
        Some(not_tried(output))
    } else {
        let remedy = "check that its port 6818 and the controller's ports 61001 to 63000 are open, and see `cluster doctor`";
        Some(
            Finding::error(Code::NodeNotReady, "a test job failed there")
                .log(output)
                .remedy(remedy),
        )
    }
}

/// The statuses are those of shell/test-job.sh.
fn batch_verdict(output: &str) -> Option<Finding> {
    let value = |key: &str| output.split_whitespace().find_map(|word| word.strip_prefix(key));
    let (cause, remedy) = match (value("JobState=").map(JobState::of), value("ExitCode=")) {
        (Some(JobState::Completed), _) => return None,
        (None, _) if output.contains("node configuration is not available") => {
            let message = "Slurm refuses a job that asks for one GPU there, and for nothing else";
            return Some(Finding::warning(Code::JobNotTried, message).log(output).remedy(
                "check `DefCpuPerGPU`, `DefMemPerGPU` and `DefMemPerCPU` in your settings against what the node has",
            ));
        }
        // It was refused by a site's rule, or cancelled while it waited.
        (None, _) => return Some(not_tried(output)),
        (Some(JobState::Cancelled), _) if !output.contains("BatchHost=") => {
            return Some(not_tried(""));
        }
        (_, Some("71")) => {
            ("can't write in /tmp", "free some space there, or run `sudo chmod 1777 /tmp`")
        }
        (_, Some("72")) => {
            ("can't write in /dev/shm", "free some space there, or run `sudo chmod 1777 /dev/shm`")
        }
        (_, Some("73")) => ("can't start a step with `srun`", SEE_DOCTOR),
        (_, Some("74")) => ("gets no CUDA_VISIBLE_DEVICES with its GPU", "check your `TaskProlog`"),
        (_, Some("75")) => (
            "can't use its GPU",
            "there, `nvidia-smi -L` must work without sudo, and every user must be able to open /dev/nvidia*",
        ),
        (_, Some("76")) => {
            let finding = Finding::warning(
                Code::UserBlocked,
                "only the members of one Unix group may open its GPUs",
            );
            return Some(finding.remedy(
                "`ls -l /dev/nvidia*` names the group; list it in each person's `groups`",
            ));
        }
        _ => ("does not run", SEE_DOCTOR),
    };
    let message = format!("an ordinary user's batch job {cause} there");
    Some(Finding::error(Code::NodeNotReady, message).log(output).remedy(remedy))
}

#[cfg(test)]
mod tests {
    use cluster_core::model::finding::Level;

    use super::*;

    #[test]
    fn only_a_batch_job_that_started_can_fail_its_node() {
        let level = |output: &str| batch_verdict(output).map(|it| it.level);
        assert_eq!(level("JobState=COMPLETED\n ExitCode=0\n BatchHost=a"), None);
        assert_eq!(level("JobState=CANCELLED\n ExitCode=0"), Some(Level::Info));
        assert_eq!(level("sbatch: error: Invalid account"), Some(Level::Info));
        assert_eq!(level("JobState=FAILED\n ExitCode=76\n BatchHost=a"), Some(Level::Warning));
        assert_eq!(level("JobState=FAILED\n ExitCode=13\n BatchHost=a"), Some(Level::Error));
        assert_eq!(level("JobState=CANCELLED\n ExitCode=0\n BatchHost=a"), Some(Level::Error));
    }
}
