//! Where the time of a run went.

use serde_json::Value;

/// The time that each core has been idle, on average.
pub(super) fn idle_seconds() -> f64 {
    let uptime = fs_err::read_to_string("/proc/uptime").unwrap();
    let idle: f64 = uptime.split_whitespace().nth(1).unwrap().parse().unwrap();
    idle / std::thread::available_parallelism().unwrap().get() as f64
}

/// One kind of activity, on all hosts.
struct Phase {
    kind: String,
    from: f64,
    to: f64,
    times: usize,
    seconds: f64,
}

/// Prints the output of `cluster events --json` by kind of activity, without the quickest kinds.
pub(super) fn print(events: &str) {
    let report: Value = serde_json::from_str(events).unwrap();
    let mut phases = Vec::<Phase>::new();
    for event in report["runs"][0]["events"].as_array().unwrap() {
        let (Some(at), Some(seconds)) = (event["at"].as_f64(), event["seconds"].as_f64()) else {
            continue;
        };
        let words: Vec<_> = event["activity"].as_str().unwrap().split(' ').collect();
        let kind =
            words[..words.len().min(if words.contains(&"service") { 3 } else { 2 })].join(" ");
        let place = phases.iter().position(|it| it.kind == kind).unwrap_or(phases.len());
        if place == phases.len() {
            phases.push(Phase { kind, from: at, to: at, times: 0, seconds: 0.0 });
        }
        let phase = &mut phases[place];
        phase.to = phase.to.max(at + seconds);
        phase.times += 1;
        phase.seconds += seconds;
    }
    eprintln!("    from      to  times  in all");
    for Phase { kind, from, to, times, seconds } in phases.iter().filter(|it| it.seconds >= 0.05) {
        eprintln!("{from:8.2}{to:8.2}{times:7}{seconds:8.2}  {kind}");
    }
}
