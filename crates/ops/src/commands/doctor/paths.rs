//! The paths between nodes: whether each port can be reached, and whether full packets arrive.

use std::collections::{BTreeSet, HashMap};

use cluster_host::facts::Facts;
use cluster_playbook::slurm::CONTROLLER_PORT;
use indexmap::IndexMap;

use super::faults::ExaminedNode;
use crate::prelude::*;

/// Each node tries the controller and this many others, so that the work grows with the nodes.
const NEIGHBOURS: usize = 8;
const USUAL_SRUN_PORTS: &str = "61001-63000";
/// MPI and NCCL listen anywhere. This one is outside the kernel's usual range, and `srun`'s.
const JOB_PORT: &str = "29600";
const PAIRS_NAMED: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Port {
    Daemon(&'static str, u16),
    Srun,
    Jobs,
}

/// One connection to try.
pub(super) struct Path {
    /// The place of the other end among the examined.
    to: usize,
    port: Port,
    number: u16,
}

fn srun_ports(spec: &Spec) -> &str {
    spec.slurm.settings.get("SrunPortRange").unwrap_or(USUAL_SRUN_PORTS)
}

/// Adds to `script` the start of the node's listeners. [`close`] ends them.
pub(super) fn listen(script: Script, spec: &Spec, node: &Node, facts: &Facts) -> Script {
    let Some(own) = facts.addresses.iter().find(|it| it.ip == node.address) else { return script };
    let (address, first) =
        (own.ip.to_string(), srun_ports(spec).split('-').next().unwrap_or_default());
    let script = script
        .call(calls::doctor_paths::show_mtu(&own.interface))
        .call(calls::doctor_paths::start_echo("srun", &address, first));
    match node.has(Role::Compute) {
        true => script.call(calls::doctor_paths::start_echo("jobs", &address, JOB_PORT)),
        false => script,
    }
}

pub(super) fn close(subject: &ExaminedNode) -> Script {
    let ports = [Port::Srun, Port::Jobs].into_iter().filter_map(|port| number(subject, port));
    Script::of(calls::doctor_paths::stop_echoes(ports.map(|it| it.to_string())))
}

/// `None` if nothing listens there.
fn number(subject: &ExaminedNode, port: Port) -> Option<u16> {
    match port {
        Port::Daemon(unit, number) => (!subject.has_stopped(unit)).then_some(number),
        Port::Srun => subject.answer.text("echo srun").parse().ok(),
        Port::Jobs => subject.answer.text("echo jobs").parse().ok(),
    }
}

/// The places of the examined that the one at `from` has dealings with. The controller is the first.
pub(super) fn peers(examined: &[ExaminedNode], from: usize) -> BTreeSet<usize> {
    let count = examined.len();
    let following =
        (1..if from == 0 { count } else { NEIGHBOURS + 1 }).map(|step| (from + step) % count);
    let peers = following.chain([0]).filter(|to| *to != from);
    peers.filter(|to| examined[*to].is_in_place() && examined[from].is_in_place()).collect()
}

pub(super) fn from(spec: &Spec, examined: &[ExaminedNode], from: usize) -> Vec<Path> {
    let computes = examined[from].node.has(Role::Compute);
    let mut paths = Vec::new();
    for to in peers(examined, from) {
        let node = examined[to].node;
        let ports = [
            (Port::Daemon("slurmctld", CONTROLLER_PORT), node.has(Role::Controller)),
            (Port::Daemon("slurmd", 6818), node.has(Role::Compute)),
            (
                Port::Daemon("slurmdbd", 6819),
                node.has(Role::Controller) && spec.accounting.is_some(),
            ),
            (Port::Srun, computes || node.has(Role::Controller)),
            (Port::Jobs, computes),
        ];
        paths.extend(
            ports.into_iter().filter(|(_, is_used)| *is_used).filter_map(|(port, _)| {
                Some(Path { to, port, number: number(&examined[to], port)? })
            }),
        );
    }
    paths
}

pub(super) fn script(examined: &[ExaminedNode], paths: &[Path]) -> Script {
    let arguments = paths.iter().enumerate().flat_map(|(label, Path { to, port, number })| {
        let Node { address, name, hostname, .. } = examined[*to].node;
        let listener = if let Port::Daemon(unit, _) = port { unit } else { "echo" };
        let names = format!("{name} {hostname}");
        [label.to_string(), address.to_string(), number.to_string(), listener.into(), names]
    });
    Script::of(calls::doctor_paths::try_paths(arguments))
}

/// `tried` has, for each subject, its paths and what it answered.
pub(super) fn findings(
    spec: &Spec,
    examined: &[ExaminedNode],
    tried: &[(Vec<Path>, Answer)],
) -> Vec<Finding> {
    let (mut blocked, mut stalled) = (IndexMap::<_, Vec<_>>::new(), BTreeSet::new());
    for (from, (paths, answer)) in tried.iter().enumerate() {
        let outcomes: HashMap<_, _> =
            answer.text("paths").lines().filter_map(|it| it.split_once(' ')).collect();
        for (label, path) in paths.iter().enumerate() {
            match outcomes.get(label.to_string().as_str()) {
                Some(&"stalled") => _ = stalled.insert([from.min(path.to), from.max(path.to)]),
                Some(_) => {
                    blocked.entry((path.to, path.port)).or_default().push(&examined[from].node.name)
                }
                None => {}
            }
        }
    }
    let blocked = blocked.into_iter().map(|((to, port), from)| {
        let to = examined[to].node;
        // People start `srun` on the other nodes. These ports serve only jobs on several nodes.
        let is_only_compute = to.roles.iter().all(|role| *role == Role::Compute);
        let (level, port) = match port {
            Port::Daemon(unit, number) => (Level::Error, format!("port {number} ({unit})")),
            Port::Srun => (
                if is_only_compute { Level::Warning } else { Level::Error },
                format!("ports {} (srun)", srun_ports(spec).replace('-', " to ")),
            ),
            Port::Jobs => (Level::Warning, "other ports, which MPI and NCCL use".into()),
        };
        Finding::new(level, Code::PortBlocked, format!("{} can't reach its {port}", hostlist::fold(from)))
            .remedy("check the firewalls of both hosts, and any firewall between them; `cluster up` opens ports only in ufw")
            .on(&to.name)
    });
    blocked.chain(lost_packets(examined, &stalled)).collect()
}

/// On the node that most of `pairs` have in common.
fn lost_packets(examined: &[ExaminedNode], pairs: &BTreeSet<[usize; 2]>) -> Option<Finding> {
    let ends = || pairs.iter().flatten();
    let common = ends().max_by_key(|end| ends().filter(|other| other == end).count())?;
    let named = |end: &usize| {
        let ExaminedNode { node, answer, .. } = &examined[*end];
        format!("{} (MTU {})", node.name, answer.text("mtu"))
    };
    let pairs = join(
        pairs.iter().take(PAIRS_NAMED).map(|pair| join(pair.iter().map(named), " and ")),
        "; ",
    );
    let message = format!("small packets arrive but full-size packets do not, between {pairs}");
    let remedy = "the switch or tunnel between them drops packets as large as the hosts' MTU: turn on jumbo frames there, \
        or lower the MTU on each host, as with `sudo ip link set INTERFACE mtu 1500`";
    Some(
        Finding::error(Code::LargePacketsLost, message)
            .remedy(remedy)
            .on(&examined[*common].node.name),
    )
}
