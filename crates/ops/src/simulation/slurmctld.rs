//! munge and slurmctld, as far as the product asks them.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    machine::{File, MUNGE_KEY, Machine},
    shell::Streams,
    world::World,
};
use crate::prelude::*;

/// A job on a drained node ends by itself after so many looks at the queue.
const LOOKS_UNTIL_END: u8 = 3;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Slurm {
    /// Each node that is out of service, with `DRAIN` or `DOWN` and the reason.
    pub(super) out_of_service: BTreeMap<String, (&'static str, String)>,
    /// The elastic nodes that Slurm wants to be on.
    pub(super) wanted: BTreeSet<String>,
    /// The node of each running job, and how often the job has been waited for.
    pub(super) jobs: BTreeMap<String, u8>,
    /// The nodes whose job did not get to its end.
    pub(super) lost_jobs: BTreeSet<String>,
    /// The priority of the one job that waits, which is job 7. It is 0 while the job is held.
    pub(super) waiting_job: Option<u8>,
}

pub(super) fn expand(list: &str) -> Vec<String> {
    hostlist::split(list).into_iter().flat_map(|it| hostlist::expand(it).unwrap()).collect()
}

impl World {
    fn slurmctld(&self) -> Option<(&Machine, &File)> {
        self.machines
            .values()
            .find_map(|it| Some((it, it.loaded("slurmctld", "/etc/slurm/slurm.conf")?)))
    }

    /// The nodes in the config that slurmctld runs with, and whether each is elastic.
    pub(super) fn nodes(&self) -> BTreeMap<String, bool> {
        let lines = self.slurmctld().into_iter().flat_map(|(_, conf)| conf.text().lines());
        let node = |line: &str| {
            Some((
                line.strip_prefix("NodeName=")?.split(' ').next()?.into(),
                line.contains("State=CLOUD"),
            ))
        };
        lines.filter_map(node).collect()
    }

    /// Whether the node's slurmd runs, with the controller's munge key.
    pub(super) fn is_registered(&self, node: &str) -> bool {
        let key =
            self.slurmctld().and_then(|(controller, _)| controller.loaded("munge", MUNGE_KEY));
        let works = |it: &Machine| {
            it.running.contains_key("slurmd")
                && it.loaded("munge", MUNGE_KEY).map(|it| &it.bytes) == key.map(|it| &it.bytes)
        };
        self.machines.values().any(|it| it.name == node && works(it))
    }

    /// Ends the jobs whose node has lost its slurmd or its machine, or has left the config.
    pub(super) fn end_stranded_jobs(&mut self) {
        for node in self.slurm.jobs.keys().cloned().collect::<Vec<_>>() {
            let runs = self
                .machines
                .values()
                .any(|it| it.name == node && !it.is_off && it.running.contains_key("slurmd"));
            if !runs || (self.slurmctld().is_some() && !self.nodes().contains_key(&node)) {
                self.lose_job(&node);
            }
        }
    }

    pub(super) fn lose_job(&mut self, node: &str) {
        self.slurm.lost_jobs.extend(self.slurm.jobs.remove_entry(node).map(|it| it.0));
    }

    fn describe_node(&self, name: &str, is_elastic: bool) -> String {
        let (is_registered, out) = (self.is_registered(name), self.slurm.out_of_service.get(name));
        let power = match (is_elastic, self.slurm.wanted.contains(name), is_registered) {
            (true, false, _) => "+POWERED_DOWN",
            (true, true, false) => "+POWERING_UP",
            (false, _, false) => "+NOT_RESPONDING",
            _ => "",
        };
        let base = if self.slurm.jobs.contains_key(name) { "MIXED" } else { "IDLE" };
        let (state, reason) = match out {
            Some(("DOWN", reason)) => ("DOWN".into(), format!("\n   Reason={reason} [root@1]")),
            Some((flag, reason)) => {
                (format!("{base}+{flag}"), format!("\n   Reason={reason} [root@1]"))
            }
            None => (base.to_owned(), String::new()),
        };
        let started = if is_registered { "1" } else { "None" };
        format!(
            "NodeName={name} State={state}{power} CPUAlloc=0 SlurmdStartTime={started}{reason}\n\n"
        )
    }

    pub(super) fn describe_nodes(&self) -> String {
        join(self.nodes().iter().map(|(name, it)| self.describe_node(name, *it)), "")
    }
}

impl Slurm {
    pub(super) fn show_jobs(&mut self, streams: &mut Streams) {
        for (node, looks) in &mut self.jobs {
            streams.section(&format!("job RUNNING|main|{node}|{node}|ada|0:01|1:00|1|1||None"), "");
            *looks += u8::from(self.out_of_service.contains_key(node));
        }
        self.jobs.retain(|_, looks| *looks < LOOKS_UNTIL_END);
    }

    pub(super) fn take_out(&mut self, nodes: &str, state: &'static str, reason: &str) {
        self.out_of_service
            .extend(expand(nodes).into_iter().map(|it| (it, (state, reason.into()))));
    }

    pub(super) fn change_job(&mut self, command: &[String]) {
        self.waiting_job = match command.join(" ").as_str() {
            "scancel 7" => None,
            "scontrol hold 7" => Some(0),
            "scontrol release 7" => Some(1),
            other => panic!("{other}"),
        }
    }
}
