//! Sends a plan to its host as one batch.

use std::time::Duration;

use cluster_core::{
    model::{
        event::{Event, Operator},
        finding::{Code, Finding, Result},
    },
    sites::transport::Privilege,
};

use super::{
    apt, bulk,
    operation::Operation,
    plan::{ManifestUpdate, Plan, Step},
    secrets::Secrets,
};
use crate::{
    calls,
    remote::Remote,
    script::Script,
    stored,
    system::units::{SLURMCTLD, SLURMD},
};

/// Long enough for a wait on another apt and then large packages over a slow line.
const BATCH_DEADLINE: Duration = Duration::from_secs(60 * 60);

/// In the words of the C library, and of apt.
const FULL_DISK: [&str; 2] = ["No space left on device", "enough free space"];

pub struct Applied {
    /// How many of the plan's changes were made.
    pub completed: usize,
    pub result: Result<()>,
}

pub async fn apply(
    remote: &Remote,
    plan: &Plan,
    secrets: &Secrets,
    operator: &dyn Operator,
) -> Applied {
    let mut current = None;
    let on_section = |name: &str| {
        let activity = if let Some(number) = name.strip_prefix("step ") {
            current = number.parse().ok();
            current.and_then(|index: usize| activity(plan.steps.get(index..)?))
        } else {
            name.strip_prefix("note ").map(str::to_owned)
        };
        if let Some(activity) = activity {
            operator.tell(Event::Working { host: remote.label.clone(), activity });
        }
    };
    let answer = async {
        let (deadline, script) = (BATCH_DEADLINE + plan.extra_time, script(plan, secrets)?);
        remote.run(deadline, Privilege::Root, "applying changes", script, on_section).await
    };
    let result = answer.await.and_then(|answer| {
        let steps = current.and_then(|index| plan.steps.get(index..)).unwrap_or_default();
        if answer.succeeded {
            Ok(())
        } else {
            Err(failure(steps, &answer.last_words()).on(&remote.label).log(&answer.last_words()))
        }
    });
    Applied { completed: current.unwrap_or(0), result }
}

fn script(plan: &Plan, secrets: &Secrets) -> Result<Script> {
    let mut script = Script::of(calls::batch::begin_batch());
    if let Some(manifest) = &plan.opening_manifest {
        script = stored::save(script, manifest);
    }
    let mut index = 0;
    for steps in plan.steps.chunk_by(bulk::go_together) {
        script = script.call(calls::batch::step(index));
        index += steps.len();
        script = match steps {
            [step] => {
                step.operations.iter().try_fold(script, |script, it| it.add_to(script, secrets))?
            }
            _ => bulk::add_to(script, steps),
        };
    }
    if plan.operations().any(Operation::leaves_reload_due) {
        script = script.call(calls::services::reload_if_due());
    }
    // One past the last step says that all were made.
    script = script.call(calls::batch::step(plan.steps.len()));
    Ok(match &plan.manifest_update {
        ManifestUpdate::Nothing => script,
        ManifestUpdate::Save(manifest) => stored::save(script, manifest),
        ManifestUpdate::ForgetHost(paths) => script.call(calls::batch::forget_host(paths)),
    })
}

/// The failure of the first of `steps`.
fn failure(steps: &[Step], words: &str) -> Finding {
    let (step, doing) = (steps.first(), activity(steps).unwrap_or("saving the manifest".into()));
    let has =
        |is_it: fn(&Operation) -> bool| step.is_some_and(|it| it.operations.iter().any(is_it));
    let unit = step.and_then(Step::started_unit);
    if FULL_DISK.iter().any(|sign| words.contains(sign)) {
        return Finding::error(Code::DiskFull, format!("{doing} failed: a disk is full")).remedy(
            "make room (`df -h` and `df -i` there show which), then run the command again",
        );
    }
    if has(|it| matches!(it, Operation::RunHook(_))) {
        let remedy = "fix the script, and run the command again. It gets no input, so whatever \
            asks a question needs a flag, as in `apt-get install -y`; a slow one needs a `timeout`";
        return Finding::error(Code::HookFailed, format!("{doing} failed")).remedy(remedy);
    }
    if has(|it| *it == Operation::CheckSlurmConf) {
        return unreadable_config();
    }
    if has(|it| matches!(it, Operation::InstallPackages(_) | Operation::InstallDriver(_))) {
        return Finding::error(Code::StepFailed, format!("{doing} failed"))
            .remedy(apt::remedy(words));
    }
    let remedy = if has(|it| matches!(it, Operation::Mount(_))) {
        "check that the server is up, exports this path to this host, and lets port 2049 in"
    } else if unit.is_some() {
        "fix what the log names, then run the command again; `cluster logs` has more"
    } else {
        "fix what the log names, then run the command again; it goes on from here"
    };
    let is_slurms = unit.is_some_and(|unit| *unit == SLURMCTLD || *unit == SLURMD);
    let code = if is_slurms { Code::DaemonFailed } else { Code::StepFailed };
    Finding::error(code, format!("{doing} failed")).remedy(remedy)
}

pub(super) fn unreadable_config() -> Finding {
    Finding::error(Code::ConfigRejected, "Slurm can't read the new slurm.conf").remedy(
        "correct `slurm.settings` or the partition's `settings`; the old slurm.conf is still in place",
    )
}

/// What the first of `steps` does, along with those that go with it.
fn activity(steps: &[Step]) -> Option<String> {
    let (first, others) = steps.chunk_by(bulk::go_together).next()?.split_first()?;
    let more =
        if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    Some(first.action.activity(&first.resource) + &more)
}
