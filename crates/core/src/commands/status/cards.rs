//! Who holds each card, and who really uses it. Does no I/O.

use std::collections::{BTreeMap, HashMap};

use crate::{
    cluster::{Gpu, Node},
    model::{finding::Finding, hostlist},
    session::{
        health::waiting_updates,
        report::{CardStatus, StrayProcess},
    },
    slurm::{self, Holder, JobStatus, Samples},
};

const IDLE_SECONDS: u64 = 30 * 60;

pub(super) fn of_node(
    node: &Node,
    held: &[usize],
    holders: &HashMap<(String, usize), Holder>,
    jobs: &HashMap<&str, &JobStatus>,
    samples: Option<&Samples>,
) -> Vec<CardStatus> {
    let order = slurm::slurm_order(node);
    let card = |(index, gpu): (usize, &Gpu)| {
        let number = order.iter().position(|it| *it == gpu)?;
        let holder = holders.get(&(node.name.to_string(), number));
        let (job, user) = holder.map(|it| (it.job.clone(), it.user.clone())).unzip();
        let sample = samples.and_then(|it| it.cards.get(&index));
        let running = holder.and_then(|it| jobs.get(it.task.as_str()));
        let idle_seconds =
            sample.zip(running).map(|(sample, job)| sample.idle_seconds.min(job.seconds_run()));
        let strays = samples.iter().flat_map(|it| &it.strays).filter(|it| it.card == index);
        let strays = strays.map(|it| StrayProcess {
            pid: it.pid,
            user: it.user.clone(),
            name: it.name.clone(),
            memory_mib: it.used_mib,
        });
        Some(CardStatus {
            index,
            kind: gpu.kind.clone(),
            held: holder.is_some() || held.contains(&number),
            job,
            task: holder.map(|it| it.task.clone()),
            user,
            seconds_left: running.and_then(|it| it.seconds_left),
            use_percent: sample.map(|it| it.use_percent),
            memory_used_mib: sample.map(|it| it.used_mib),
            memory_mib: sample.map(|it| it.total_mib),
            idle_seconds,
            idle: idle_seconds.is_some_and(|it| it >= IDLE_SECONDS),
            strays: strays.collect(),
        })
    };
    node.gpus.iter().enumerate().filter_map(card).collect()
}

/// One for each set of updates, however many nodes wait for it.
pub(super) fn held_updates<'a>(
    nodes: impl Iterator<Item = (&'a str, &'a Samples)>,
) -> Vec<Finding> {
    let mut waiting = BTreeMap::<_, Vec<_>>::new();
    for (name, samples) in nodes {
        waiting.entry(&samples.held_updates).or_default().push(name);
    }
    waiting
        .into_iter()
        .filter_map(|(packages, nodes)| waiting_updates(&hostlist::fold(nodes), packages))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{cluster_of, gpu_box, spec_with},
        host::remote::Answer,
    };

    #[test]
    fn a_job_is_not_blamed_for_the_idle_time_before_it() {
        let node = cluster_of(
            &spec_with("", ""),
            &[Some(gpu_box(1, &[(1, "A", 0), (2, "A", 1), (3, "A", 2)]))],
        )
        .controller;
        let text = "NodeName=box1 State=MIXED CPUAlloc=1 SlurmdStartTime=1\n   Extra=cluster1 at=9000 card=0,0,1,9,1 card=1,0,1,9,1 card=2,0,1,9,1";
        let holder = |card, job: &str| {
            (
                ("box1".to_owned(), card),
                Holder { job: "9".into(), task: job.into(), user: "ada".into() },
            )
        };
        let answer = Answer::of(&[
            ("job RUNNING|main|box1|1|ada|29:59|1:00|1|1||None", ""),
            ("job RUNNING|main|box1|2|ada|30:00|1:00|1|1||None", ""),
        ]);
        let jobs = slurm::parse_jobs(&answer);
        let cards = of_node(
            &node,
            &[],
            &[holder(0, "1"), holder(1, "2")].into(),
            &jobs.iter().map(|it| (it.status.id.as_str(), &it.status)).collect(),
            slurm::parse_nodes(text)[0].samples.as_ref(),
        );
        let idle = cards.iter().map(|it| (it.idle_seconds, it.idle));
        assert_eq!(Vec::from_iter(idle), [(Some(1799), false), (Some(1800), true), (None, false)]);
    }
}
