//! Why Slurm takes a node out of service, in plain words.

const UP: &str = "run `cluster up`, which checks the node again";
const RESUME: &str = "then run `cluster node resume`";

/// The start of the reason, what it means, what to do, and whether a `node resume` must follow.
const REASONS: [(&str, &str, &str, bool); 21] = [
    ("Low RealMemory", "the node registered with less memory than slurm.conf says", UP, false),
    ("Low socket", "the node registered with fewer CPUs than slurm.conf says", UP, false),
    ("Low CPUs", "the node registered with fewer CPUs than slurm.conf says", UP, false),
    ("Low TmpDisk", "the node's /var/tmp is smaller than slurm.conf says", UP, false),
    ("gres/", "the node registered with other GPUs than slurm.conf says", UP, false),
    ("Count changed", "the node's GPUs changed while jobs were using them", UP, false),
    ("Not responding", "slurmd did not answer for too long", UP, false),
    ("Node unexpectedly rebooted", "the node rebooted, and Slurm did not expect that", UP, false),
    (
        "reboot timed out",
        "the node did not come back in time from `scontrol reboot`",
        "check that the node has booted",
        true,
    ),
    (
        "Reboot ASAP",
        "`scontrol reboot` waits for the node's jobs to end",
        "wait, or run `scontrol cancel_reboot`",
        false,
    ),
    (
        "Kill task failed",
        "a job's process could not be killed, for example because it hangs in a mount or a GPU driver",
        "run `cluster node reboot`",
        true,
    ),
    (
        "Prolog",
        "the cluster's `Prolog` script failed on the node",
        "fix the script (see `cluster logs`)",
        true,
    ),
    (
        "Epilog",
        "the cluster's `Epilog` script failed on the node",
        "fix the script (see `cluster logs`)",
        true,
    ),
    (
        "batch job complete failure",
        "slurmd could not set a job up, for example because of a full spool disk or an unknown user",
        "see `cluster logs --service slurmd`",
        true,
    ),
    (
        "Duplicate jobid",
        "slurmd still knew an old job with the id of a new one",
        "run `cluster node reboot`",
        true,
    ),
    (
        "SlurmdSpoolDir is full",
        "slurmd had no room for a job's script",
        "make room in /var/spool",
        true,
    ),
    ("CoreSpec differ", "the node reserved other cores than `reserved_cores` says", UP, true),
    ("Could not unpack gres", "slurmd and the controller disagree on the node's GPUs", UP, true),
    (
        "Reported active features",
        "the node lacks a feature that it had before",
        "run `cluster node reboot`",
        true,
    ),
    (
        "ResumeTimeout reached",
        "the node did not boot in time",
        "check that the node has booted",
        true,
    ),
    (
        super::OUR_REASON,
        "a run of `cluster up` drained the node, and that run has not ended",
        "wait for that run to end, or run `cluster up` again",
        false,
    ),
];

/// The cause and the remedy. `None` for a reason that is not Slurm's own.
pub fn explain_drain(reason: &str) -> Option<(&'static str, String)> {
    let is_given =
        |piece: &str| reason.get(..piece.len()).is_some_and(|it| it.eq_ignore_ascii_case(piece));
    let (_, cause, remedy, must_resume) = REASONS.iter().find(|(piece, ..)| is_given(piece))?;
    Some((cause, if *must_resume { format!("{remedy}, {RESUME}") } else { (*remedy).to_owned() }))
}
