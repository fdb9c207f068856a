//! Past runs as text.

use super::{printable, tables::columns};
use crate::journal::{Entry, Timeline};

fn span(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..100 => format!("{seconds:.1}s"),
        whole => format!("{}m{:02}s", whole / 60, whole % 60),
    }
}

pub(super) fn render(runs: &[Timeline], as_list: bool) -> String {
    match runs {
        [] => "There is no run of this cluster in the logs on this machine.\n".into(),
        [run] if !as_list => {
            let row = |Entry { at, seconds, host, activity }: &Entry| {
                let host = host.as_deref().unwrap_or_default();
                [
                    span(*at),
                    seconds.map(span).unwrap_or_default(),
                    printable(host),
                    printable(activity),
                ]
            };
            let Timeline { id, command, outcome, seconds, events, .. } = run;
            let table = columns(["AT", "TOOK", "HOST", "WHAT"], events.iter().map(row));
            format!("{table}\nRun {id}: `{command}`, {outcome} after {}.\n", span(*seconds))
        }
        _ => {
            let row = |run: &Timeline| {
                [run.id.clone(), run.command.clone(), run.outcome.clone(), span(run.seconds)]
            };
            columns(["RUN", "COMMAND", "OUTCOME", "TOOK"], runs.iter().map(row))
        }
    }
}
