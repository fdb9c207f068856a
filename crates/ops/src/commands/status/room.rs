//! How many more default jobs, of one GPU each, would start on a node now. Does no I/O.

use cluster_playbook::{
    cluster::Node,
    slurm::{self, DefaultMemory, NodeFlag, NodeState, PartitionState, Reservation},
};

/// The number of jobs, and what one more would lack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Room {
    pub(super) jobs: u64,
    pub(super) lack: &'static str,
}

impl Room {
    const fn none(lack: &'static str) -> Self {
        Self { jobs: 0, lack }
    }

    /// Counts one job against it. Returns what that job would lack, if anything.
    pub(super) fn take(&mut self) -> Option<&'static str> {
        let lack = (self.jobs == 0).then_some(self.lack);
        self.jobs = self.jobs.saturating_sub(1);
        lack
    }

    /// In the partition of the node that has the most room. `state` is `None` for a node that takes no jobs.
    /// `next_start_in` is how soon Slurm expects any waiting job to start.
    pub(super) fn of(
        node: &Node,
        state: Option<&NodeState>,
        partitions: &[PartitionState],
        reservations: &[Reservation],
        next_start_in: u64,
    ) -> Self {
        let Some(state) = state else { return Self::none("the node is out of service") };
        let name = node.name.as_str();
        let reserved =
            reservations.iter().filter(|it| slurm::expand_nodes(&it.nodes).any(|it| it == name));
        let reserved_in = reserved.map(|it| it.starts_in_seconds).min();
        let open = partitions.iter().filter(|it| it.is_open && it.nodes.contains(name));
        let rooms = open.map(|partition| {
            let lasts_beyond = |left: u64| partition.default_seconds.is_none_or(|it| it > left);
            if reserved_in.is_some_and(lasts_beyond) {
                Self::none("only a job whose --time ends before a reservation would start")
            } else if state.is(NodeFlag::Planned) && lasts_beyond(next_start_in) {
                Self::none("the node is kept for a job that waits; a short --time may fit")
            } else {
                Self::within(partition, node, state)
            }
        });
        rooms.max_by_key(|it| it.jobs).unwrap_or(Self::none("the node's partition is closed"))
    }

    fn within(partition: &PartitionState, node: &Node, state: &NodeState) -> Self {
        if partition.is_exclusive {
            // That one job gets all of the cards.
            let jobs = if state.cpus_in_use == 0 { u64::MAX } else { 0 };
            return Self { jobs, lack: "jobs take this node whole" };
        }
        // Slurm gives whole cores.
        let threads = u64::from(node.cpus.threads_per_core).max(1);
        let cpus = partition.cpus_per_gpu.div_ceil(threads).saturating_mul(threads);
        let all_memory = node.usable_memory().mib();
        let memory = match partition.memory {
            DefaultMemory::PerCpu(mib) => mib.saturating_mul(cpus),
            DefaultMemory::PerJob(mib) => mib,
            DefaultMemory::WholeNode => all_memory,
        };
        let by_cpus = node.usable_cpus().saturating_sub(state.cpus_in_use) / cpus;
        let by_memory = all_memory.saturating_sub(state.memory_in_use_mib) / memory.max(1);
        match by_cpus <= by_memory {
            true => Self { jobs: by_cpus, lack: "the node has too few free CPUs" },
            false => Self { jobs: by_memory, lack: "the node has too little free memory" },
        }
    }
}

#[cfg(test)]
mod tests {
    use cluster_core::fixtures::spec_with;
    use cluster_host::{fixtures::plain_boxes, remote::Answer};
    use cluster_playbook::fixtures::cluster_of;

    use super::*;

    /// On a node with 8 cores of 2 threads, and about 58 GiB for jobs.
    fn room(partition: &str, node_fields: &str, reservation: &str) -> String {
        let node = cluster_of(&spec_with("", ""), &plain_boxes(1)).controller;
        let state = format!("NodeName=box1 {node_fields} State=MIXED CPUAlloc=0 SlurmdStartTime=1");
        let line = format!(
            "PartitionName=a {partition} Nodes=box[1-2],c State=UP MaxTime=UNLIMITED DefaultTime=NONE"
        );
        let answer = Answer::of(&[
            ("partitions", &line),
            ("job-defaults", "DefMemPerCPU=1000\nJobDefaults=(null)"),
        ]);
        let Room { jobs, lack } = Room::of(
            &node,
            slurm::parse_nodes(&state).first(),
            &slurm::parse_partitions(&answer),
            &slurm::parse_reservations(reservation, 0),
            7200,
        );
        format!("{jobs}: {lack}")
    }

    #[test]
    fn a_default_job_needs_cpus_memory_and_an_open_partition() {
        let seven = "JobDefaults=DefCpuPerGPU=7";
        assert_eq!(room(seven, "", ""), "2: the node has too few free CPUs");
        assert_eq!(room(seven, "CPUAlloc=10", ""), "0: the node has too few free CPUs");
        assert_eq!(room("", "AllocMem=55000", ""), "2: the node has too little free memory");
        assert_eq!(room("DefMemPerNode=40000", "", ""), "1: the node has too little free memory");
        assert_eq!(room("State=DOWN", "", ""), "0: the node's partition is closed");
        assert!(room("", "State=IDLE+PLANNED", "").starts_with("0: the node is kept for a job"));
        assert!(room("MaxTime=01:00:00", "State=IDLE+PLANNED", "").starts_with("8:"));
    }

    #[test]
    fn a_default_job_must_end_before_a_reservation() {
        let reservation = "ReservationName=r StartTime=7200 EndTime=9000 Nodes=box[1-3]";
        assert!(room("", "", reservation).starts_with("0: only a job whose --time"));
        assert!(room("MaxTime=01:00:00", "", reservation).starts_with("8:"));
    }
}
