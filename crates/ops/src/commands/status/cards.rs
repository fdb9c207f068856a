//! Who holds each card, and who really uses it. Does no I/O.

use std::collections::{BTreeMap, HashMap};

use cluster_playbook::{
    cluster::Gpu,
    features::driver::waiting_updates,
    slurm::{self, Holder, Job, Samples},
};

use super::room::Room;
use crate::{
    prelude::*,
    session::report::{CardStatus, NodeStatus, StrayProcess},
};

const IDLE_SECONDS: u64 = 30 * 60;
/// A browser or a remote desktop has less than this, and a process that trains has more.
const STRAY_MIB: u64 = 400;
const DESKTOP_MIB: u64 = 2048;
const BUSY_PERCENT: u8 = 30;
const OCCUPIED: &str = "a process outside Slurm uses the card";

/// Slurm's and the node's own word on one node's cards.
pub(super) struct CardSources<'a> {
    /// Slurm's numbers of the cards that jobs hold.
    pub(super) held: &'a [usize],
    pub(super) holders: &'a HashMap<(String, usize), Holder>,
    pub(super) jobs: &'a HashMap<&'a str, &'a Job>,
    pub(super) samples: Option<&'a Samples>,
}

/// The one place that decides whether a card is free: a default job would start, and find it empty.
pub(super) fn of_node(node: &Node, sources: &CardSources, mut room: Room) -> Vec<CardStatus> {
    let CardSources { held, holders, jobs, samples } = *sources;
    let order = slurm::slurm_order(node);
    let card = |(index, gpu): (usize, &Gpu)| {
        let number = order.iter().position(|it| *it == gpu)?;
        let holder = holders.get(&(node.name.to_string(), number));
        let (job, user) = holder.map(|it| (it.job.clone(), it.user.clone())).unzip();
        let is_held = holder.is_some() || held.contains(&number);
        let running = holder.and_then(|it| jobs.get(it.task.as_str()));
        // A sample says nothing of a job that began later, nor of a card that its job has left.
        let is_current = |it: &&Samples| {
            running.and_then(|job| job.started).is_none_or(|started| started <= it.at)
                && it.held_cards.as_ref().is_none_or(|was| was.contains(&number) == is_held)
        };
        let sample = samples.filter(is_current).and_then(|it| it.cards.get(&index));
        let idle_seconds = sample
            .zip(running)
            .map(|(sample, job)| sample.idle_seconds.min(job.status.seconds_run()));
        let strays = samples.iter().flat_map(|it| &it.strays).filter(|it| it.card == index);
        let strays = strays.map(|it| StrayProcess {
            pid: it.pid,
            user: it.user.clone(),
            name: it.name.clone(),
            memory_mib: it.used_mib,
        });
        let mut card = CardStatus {
            index,
            kind: gpu.kind.clone(),
            held: is_held,
            free: false,
            occupied: false,
            unavailable: None,
            job,
            task: holder.map(|it| it.task.clone()),
            user,
            seconds_left: running.and_then(|it| it.status.seconds_left),
            use_percent: sample.map(|it| it.use_percent),
            memory_used_mib: sample.and_then(|it| it.used_mib),
            memory_mib: samples.and_then(|it| it.cards.get(&index)?.total_mib),
            idle_seconds,
            idle: idle_seconds.is_some_and(|it| it >= IDLE_SECONDS),
            strays: strays.collect(),
        };
        card.occupied = is_occupied(&card);
        if !is_held {
            let lack = if card.occupied { Some(OCCUPIED) } else { room.take() };
            (card.free, card.unavailable) = (lack.is_none(), lack);
        }
        Some(card)
    };
    node.gpus.iter().enumerate().filter_map(card).collect()
}

/// Whether something outside Slurm uses more of the card than a desktop does.
fn is_occupied(card: &CardStatus) -> bool {
    let of_strays = card.strays.iter().map(|it| it.memory_mib.unwrap_or(STRAY_MIB));
    let is_worked =
        !card.strays.is_empty() && card.use_percent.is_some_and(|it| it >= BUSY_PERCENT);
    // Not every process that has memory is listed.
    let is_filled = card.memory_used_mib.zip(card.memory_mib);
    let is_filled = is_filled.is_some_and(|(used, all)| used > DESKTOP_MIB.max(all / 10));
    of_strays.fold(0, u64::saturating_add) >= STRAY_MIB || (!card.held && (is_worked || is_filled))
}

/// One for each card of `node` that is used outside Slurm.
pub(crate) fn occupied_cards(node: &NodeStatus) -> impl Iterator<Item = Finding> {
    node.cards.iter().filter(|card| card.occupied).map(|card| {
        let describe = |it: &StrayProcess| {
            let memory = join(it.memory_mib.map(|mib| format!(", {mib} MiB")), "");
            format!("{} of {} (pid {}{memory})", it.name, it.user, it.pid)
        };
        let users = match card.strays.is_empty() {
            true => "a program that `nvidia-smi` may show".into(),
            false => join(card.strays.iter().map(describe), ", "),
        };
        let message = format!(
            "GPU {} is used outside any job, by {users}; a job that gets this card may run out of memory",
            card.index
        );
        Finding::warning(Code::GpuOccupied, message)
            .remedy("ask its owner to end it, and to use `cluster shell` or `sbatch`")
            .on(&node.name)
    })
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
    use cluster_core::fixtures::spec_with;
    use cluster_host::{fixtures::gpu_box, remote::Answer};
    use cluster_playbook::fixtures::cluster_of;

    use super::*;

    /// Three cards and room for `room` jobs. `jobs` hold the first cards, each with its time and start.
    fn cards(extra: &str, jobs: &[(&str, u64)], room: u64) -> Vec<CardStatus> {
        let facts = [Some(gpu_box(1, &[(1, "A", 0), (2, "A", 1), (3, "A", 2)]))];
        let node = cluster_of(&spec_with("", ""), &facts).controller;
        let text = format!(
            "NodeName=box1 State=MIXED CPUAlloc=1 SlurmdStartTime=1\n   Extra=cluster1 at=9000 {extra}"
        );
        let holder = |card: usize| {
            let holder = Holder { job: "9".into(), task: card.to_string(), user: "ada".into() };
            (("box1".to_owned(), card), holder)
        };
        let line = |(id, (time, start)): (usize, &(&str, u64))| {
            format!("job RUNNING|main|box1|{id}|ada|{time}|1:00|{start}|1||None")
        };
        let lines: Vec<_> = jobs.iter().enumerate().map(line).collect();
        let queue =
            slurm::parse_jobs(&Answer::of(&Vec::from_iter(lines.iter().map(|it| (&**it, "")))));
        let nodes = slurm::parse_nodes(&text);
        let sources = CardSources {
            held: &[],
            holders: &(0..jobs.len()).map(holder).collect(),
            jobs: &queue.iter().map(|it| (it.status.id.as_str(), it)).collect(),
            samples: nodes[0].samples.as_ref(),
        };
        of_node(&node, &sources, Room { jobs: room, lack: "no room" })
    }

    #[test]
    fn a_job_is_not_blamed_for_the_idle_time_before_it() {
        let samples = "card=0,0,1,9,1 card=1,0,1,9,1 card=2,0,1,9,1";
        let cards = cards(samples, &[("29:59", 1), ("30:00", 1)], 1);
        let idle = cards.iter().map(|it| (it.idle_seconds, it.idle));
        assert_eq!(Vec::from_iter(idle), [(Some(1799), false), (Some(1800), true), (None, false)]);
    }

    #[test]
    fn a_sample_belongs_to_the_job_of_its_moment() {
        let samples = "card=0,90,9000,10000,1 card=1,90,9000,10000,1 card=2,90,9000,10000,1 held=gpu:a:3(IDX:0-2)";
        let cards = cards(samples, &[("0:01", 9000), ("0:00", 9001)], 1);
        let seen = cards.iter().map(|it| (it.use_percent, it.free));
        assert_eq!(Vec::from_iter(seen), [(Some(90), false), (None, false), (None, true)]);
    }

    #[test]
    fn a_free_card_is_empty_and_has_room_for_its_job() {
        let lacks =
            |extra, room| Vec::from_iter(cards(extra, &[], room).iter().map(|it| it.unavailable));
        assert_eq!(lacks("", 2), [None, None, Some("no room")]);
        let used = "card=0,0,71680,81559,1 card=1,96,,,1 stray=1,7,,ada,python";
        assert_eq!(lacks(used, 1), [Some(OCCUPIED), Some(OCCUPIED), None]);
        assert_eq!(lacks("card=0,8,900,8192,1 stray=0,7,250,ada,chrome", 3), [None; 3]);
    }
}
