//! Compares Slurm with the cloud, so that no machine is paid for in vain and no job waits for one
//! that is gone.

use std::time::{Duration, SystemTime};

use super::{Claim, STARTER, controller, on_demand, record, stamp};
use crate::{
    host::script::Script,
    model::hostlist,
    run::{Context, Report, Run, Stopped, status::Snapshot},
    sites::transport::Privilege,
    slurm::{Benching, NodeState},
    spec::Spec,
};

pub async fn tend(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context, spec);
    let _ = compare(&mut run).await;
    run.finish()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Duty {
    End,
    Bench(&'static str),
    /// It has benched itself.
    PowerDown,
    /// Only a power-down ends "not responding" for a node that is off.
    Reset,
    PutBack,
    /// Its launch was cut short.
    Resume,
    /// If what it was set up from has changed.
    Refresh,
}

/// How Slurm's own reasons for a drain begin. Each is about one machine, and goes with it.
const FAULTS: [&str; 5] = [
    "Kill task failed",
    "Prolog error",
    "Epilog error",
    "batch job complete failure",
    "Duplicate jobid",
];

/// For a node that no other process is at.
fn duty(state: &NodeState, has_machine: bool, retry_after: Duration, now: u64) -> Option<Duty> {
    let benching = Benching::of(state).map(|(why, _)| why);
    let is_for = |start: &str| state.reason.as_deref().is_some_and(|it| it.starts_with(start));
    let is_given_up = |start| state.is("down") && is_for(start);
    let is_unheard =
        state.is("powered_down") && state.is("not_responding") && !state.is_out_of_service();
    let has_rested =
        state.reason_time.is_none_or(|at| now.saturating_sub(at) >= retry_after.as_secs());
    match benching {
        _ if has_machine && (state.is_asleep() || benching.is_some()) => Some(Duty::End),
        _ if state.is("power_down") && !has_machine => None,
        Some(_) if !state.is_asleep() => Some(Duty::PowerDown),
        Some(Benching::Paused) => None,
        Some(Benching::NotLaunched) => has_rested.then_some(Duty::PutBack),
        Some(_) => Some(Duty::PutBack),
        None if is_given_up("ResumeTimeout") => Some(Duty::Bench("it was not ready in time")),
        None if is_given_up("Not responding") => Some(Duty::Bench("it stopped answering")),
        None if state.is_asleep() && FAULTS.into_iter().any(is_for) => Some(Duty::PutBack),
        None if is_unheard => Some(Duty::Reset),
        // The rest of those that are down are so by an admin's word.
        None if state.is_asleep() || state.is("down") => None,
        None if state.is("powering_up") => Some(Duty::Resume),
        None if has_machine => Some(Duty::Refresh),
        None => Some(Duty::Bench("its instance is gone")),
    }
}

async fn compare(run: &mut Run<'_>) -> Result<(), Stopped> {
    let (context, spec) = (run.context, run.spec);
    let (cloud, controller) =
        (run.or_stop(on_demand(context))?, run.or_stop(controller(context).await)?);
    // Without slurmctld nothing can be told. If that lasts, the nodes end themselves.
    let Some(before) = run.or_stop(Snapshot::take(&controller, Privilege::Root).await)? else {
        return Ok(());
    };
    let awake = run.or_stop(cloud.awake().await)?;
    let (after, nodes) = (run.running_slurm(&controller).await?, run.or_stop(record())?.nodes);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let is_being_changed = run.or_stop(Claim::take("cluster"))?.is_none();

    let (mut duties, stamp) = (Vec::new(), stamp());
    for node in &nodes {
        let name = &node.name;
        let state = after.nodes.get(name.as_str());
        let Some((state, terms)) = state.zip(node.group().and_then(|it| spec.terms(it))) else {
            continue;
        };
        // The list of machines may be older than a change of power.
        let power = |it: &NodeState| (it.is_asleep(), it.is("powering_up"));
        let is_steady = before.nodes.get(name.as_str()).map(power) == Some(power(state));
        let has_machine = awake.iter().any(|it| it.node == *name && !it.is_useless);
        let duty = duty(state, has_machine, terms.retry_after.0, now).filter(|duty| match duty {
            Duty::Refresh => !is_being_changed && Claim::is_due(name, &stamp),
            _ => is_steady,
        });
        if let Some(duty) = duty
            && run.or_stop(Claim::of_node(name))?.is_some()
        {
            duties.push((name, duty));
        }
    }
    for it in &awake {
        let is_known = nodes.iter().any(|node| node.name == it.node && node.elastic.is_some());
        // While `up` runs, the record may not have the node yet.
        if it.is_useless
            || (!is_known && !is_being_changed)
            || duties.contains(&(&it.node, Duty::End))
        {
            run.working(it.node.as_str(), "ending an instance that Slurm has no use for");
            let ended = cloud.end(&it.machine).await;
            run.note_end(&it.node, ended);
        }
    }
    for (name, duty) in &duties {
        if let Duty::Bench(cause) = duty {
            let _ = run.bench(&controller, &[name], Benching::Lost, cause).await;
        }
    }
    let those = |wanted: &[Duty]| {
        hostlist::fold(duties.iter().filter(|it| wanted.contains(&it.1)).map(|it| it.0))
    };
    for (duty, doing, function) in [
        (Duty::PowerDown, "powering down", "power_down"),
        (Duty::Reset, "resetting", "power_down_when_idle"),
        (Duty::PutBack, "putting back", "resume_nodes"),
    ] {
        let names = those(&[duty]);
        if !names.is_empty() {
            run.order_slurm(&controller, &format!("{doing} {names}"), function, [&names]).await?;
        }
    }
    let due = those(&[Duty::Resume, Duty::Refresh]);
    if !due.is_empty() {
        let script = Script::strict("").call(STARTER, ["resume", &due]);
        run.or_stop(controller.query("resuming nodes", script).await)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_state_has_its_duty() {
        let (gone, full) = (Some(Duty::Bench("its instance is gone")), "elastic: can't launch: x");
        for (state, reason, has_machine, expected) in [
            ("IDLE+CLOUD+POWERED_DOWN", "", false, None),
            ("IDLE+CLOUD+POWERED_DOWN", "", true, Some(Duty::End)),
            ("IDLE+CLOUD+POWERING_DOWN", "", true, Some(Duty::End)),
            ("MIXED+CLOUD", "", true, Some(Duty::Refresh)),
            ("MIXED+CLOUD+DRAIN", "by ana [ana@5]", true, Some(Duty::Refresh)),
            ("MIXED+CLOUD", "", false, gone),
            ("IDLE+CLOUD+DRAIN", "by ana [ana@5]", false, gone),
            ("IDLE+CLOUD+DRAIN+POWER_DOWN", "by ana [ana@5]", false, None),
            ("IDLE+CLOUD+DRAIN+POWERED_DOWN", "by ana [ana@5]", false, None),
            (
                "IDLE+CLOUD+DRAIN+POWERED_DOWN",
                "Kill task failed [root@5]",
                false,
                Some(Duty::PutBack),
            ),
            ("IDLE+CLOUD+POWERED_DOWN+NOT_RESPONDING", "", false, Some(Duty::Reset)),
            ("MIXED+CLOUD+POWERING_UP", "", false, Some(Duty::Resume)),
            ("DOWN+CLOUD+POWERED_DOWN", "bad luck [ana@5]", false, None),
            ("DOWN+CLOUD+POWERED_DOWN", &format!("{full} [root@950]"), false, None),
            ("DOWN+CLOUD+POWERED_DOWN", &format!("{full} [root@900]"), false, Some(Duty::PutBack)),
            ("DOWN+CLOUD+POWERED_DOWN", "elastic: group paused: x [root@5]", false, None),
            ("DOWN+CLOUD", "elastic: lost: x [root@5]", true, Some(Duty::End)),
            ("DOWN+CLOUD+POWER_DOWN", "elastic: lost: x [root@5]", false, None),
            ("DOWN+CLOUD+POWERING_DOWN", "elastic: lost: x [root@5]", false, Some(Duty::PutBack)),
        ] {
            let reason = if reason.is_empty() { String::new() } else { format!("Reason={reason}") };
            let text =
                format!("NodeName=a State={state} CPUAlloc=0 SlurmdStartTime=None\n   {reason}");
            let node = &crate::slurm::parse_nodes(&text)[0];
            assert_eq!(duty(node, has_machine, Duration::from_secs(60), 1000), expected, "{text}");
        }
    }
}
