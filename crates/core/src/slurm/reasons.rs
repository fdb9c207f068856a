//! Why Slurm takes a node out of service, in plain words.

const UP: &str = "run `cluster up`, which looks at it afresh";
const RESUME: &str = "then run `cluster node resume`";

/// The start of the reason, what it means, what to do, and whether a `node resume` must follow.
const REASONS: [(&str, &str, &str, bool); 21] = [
    ("Low RealMemory", "it registered with less memory than slurm.conf says", UP, false),
    ("Low socket", "it registered with fewer CPUs than slurm.conf says", UP, false),
    ("Low CPUs", "it registered with fewer CPUs than slurm.conf says", UP, false),
    ("Low TmpDisk", "its /tmp is smaller than slurm.conf says", "make /tmp larger", true),
    ("gres/", "it registered with other GPUs than slurm.conf says", UP, false),
    ("Count changed", "its GPUs changed while jobs had them", UP, false),
    ("Not responding", "slurmd did not answer for too long", UP, false),
    ("Node unexpectedly rebooted", "it rebooted without a word to Slurm", UP, false),
    (
        "reboot timed out",
        "it did not come back in time from `scontrol reboot`",
        "see that it has booted",
        true,
    ),
    (
        "Reboot ASAP",
        "`scontrol reboot` waits for its jobs",
        "wait, or run `scontrol cancel_reboot`",
        false,
    ),
    (
        "Kill task failed",
        "a job's process could not be killed, as when it hangs in a mount or a GPU driver",
        "run `cluster node reboot`",
        true,
    ),
    ("Prolog", "the site's `Prolog` script failed there", "mend it (see `cluster logs`)", true),
    ("Epilog", "the site's `Epilog` script failed there", "mend it (see `cluster logs`)", true),
    (
        "batch job complete failure",
        "slurmd could not set a job up, as with a full spool disk or an unknown user",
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
    ("CoreSpec differ", "it set other cores aside than `reserved_cores` says", UP, true),
    ("Could not unpack gres", "its slurmd and the controller disagree on its GPUs", UP, true),
    (
        "Reported active features",
        "it lacks a feature that it had",
        "run `cluster node reboot`",
        true,
    ),
    ("ResumeTimeout reached", "it did not boot in time", "see that it has booted", true),
    (
        super::OUR_REASON,
        "a run of `cluster up` drained it, and has not ended",
        "let it end, or run it again",
        false,
    ),
];

/// The cause and the remedy. `None` for a reason that is not Slurm's own.
pub(crate) fn explain_drain(reason: &str) -> Option<(&'static str, String)> {
    let is_given =
        |piece: &str| reason.get(..piece.len()).is_some_and(|it| it.eq_ignore_ascii_case(piece));
    let (_, cause, remedy, must_resume) = REASONS.iter().find(|(piece, ..)| is_given(piece))?;
    Some((cause, if *must_resume { format!("{remedy}, {RESUME}") } else { (*remedy).to_owned() }))
}
