//! Which jobs wait for money, and in what way.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use cluster_playbook::slurm::{
    JobState,
    budget_jobs::{BudgetJob, Wait},
};

use super::budget::{FreeMoney, PricedBudget};
use crate::prelude::*;

/// A group of elastic nodes, or with `None` the nodes that are always on.
type Place<'a> = Option<&'a GroupName>;

/// Where jobs can run.
pub(crate) struct Places<'a> {
    by_partition: HashMap<&'a str, BTreeMap<Place<'a>, Vec<&'a Node>>>,
    by_group: HashMap<&'a GroupName, Vec<&'a str>>,
    names: HashSet<&'a str>,
}

impl<'a> Places<'a> {
    pub(crate) fn new(nodes: &'a [Node]) -> Self {
        let names = nodes.iter().map(|it| it.name.as_str()).collect();
        let mut places = Self { by_partition: HashMap::new(), by_group: HashMap::new(), names };
        for node in nodes {
            for name in &node.partitions {
                let partition = places.by_partition.entry(name.as_str()).or_default();
                partition.entry(node.group()).or_default().push(node);
            }
            if let Some(group) = node.group() {
                places.by_group.entry(group).or_default().push(node.name.as_str());
            }
        }
        places
    }

    /// Those that could take `job`. Only Slurm knows whether it fits their memory and features.
    fn of(&self, job: &BudgetJob) -> BTreeSet<Place<'a>> {
        let has_choice = (job.required.len() as u64) < job.node_count;
        let suits = |node: &&Node| {
            let name = node.name.as_str();
            (job.record.gpus == 0 || !node.gpus.is_empty())
                && !job.excluded.contains(name)
                && (has_choice || job.required.contains(name))
        };
        let partitions = job.record.partition.split(',').filter_map(|it| self.by_partition.get(it));
        partitions.flatten().filter(|(_, nodes)| nodes.iter().any(suits)).map(|it| *it.0).collect()
    }

    fn nodes_of(&self, group: &GroupName) -> impl Iterator<Item = &'a str> {
        self.by_group.get(group).into_iter().flatten().copied()
    }

    fn is_kept_off(&self, job: &BudgetJob, group: &GroupName) -> bool {
        job.is_kept_off_all() || self.nodes_of(group).any(|it| job.kept_off.contains(it))
    }

    /// The way to keep `job` off the groups `dear`. Its note names `group`, where it could cost `cost`.
    fn wait(&self, job: &BudgetJob, dear: &[&GroupName], group: &GroupName, cost: Money) -> Wait {
        let nodes = dear.iter().flat_map(|it| self.nodes_of(it));
        let nodes: BTreeSet<_> =
            nodes.filter(|it| !job.excluded.contains(*it)).map(String::from).collect();
        let is_open = |place: &Place| place.is_none_or(|it| !dear.contains(&it));
        let can_go_on = self.of(job).iter().any(is_open) && job.required.is_disjoint(&nodes);
        Wait { group: group.clone(), cost, kept_off: can_go_on.then_some(nodes) }
    }

    /// How a job waits whose launch in `groups` was refused. `None` if there are none.
    pub(crate) fn after_refusal(
        &self,
        job: &BudgetJob,
        groups: &[&GroupName],
        cost: Money,
    ) -> Option<Wait> {
        let earlier = self.by_group.keys().filter(|it| self.is_kept_off(job, it));
        let dear = Vec::from_iter(groups.iter().chain(earlier).copied());
        Some(self.wait(job, &dear, groups.first()?, cost))
    }

    /// Adds to `script` what makes `job` wait so, or with `None` what frees it.
    pub(crate) fn order(&self, script: Script, job: &BudgetJob, wait: Option<&Wait>) -> Script {
        job.set_wait(script, wait, |name| self.names.contains(name))
    }

    /// The jobs whose waiting must change, each with how it is to wait. `room` is `None` with no budget.
    pub(crate) fn changes<'j>(
        &self,
        jobs: &'j [BudgetJob],
        now: u64,
        room: Option<(PricedBudget, FreeMoney)>,
    ) -> Vec<(&'j BudgetJob, Option<Wait>)> {
        let may_start = |job: &BudgetJob| !job.record.is_held && !job.is_years_off(now);
        let pending = jobs.iter().filter(|it| it.record.state == JobState::Pending);
        let mut pending =
            Vec::from_iter(pending.filter(|it| it.waits_for_money() || may_start(it)));
        pending.sort_by_key(|it| it.record.number);
        let mut purse = room.map(|(terms, whole)| Purse { terms, whole, rest: whole });
        let change = |job: &'j BudgetJob| {
            let wait = purse.as_mut().and_then(|it| self.decide(job, it));
            let is_so = wait.as_ref().map_or(!job.waits_for_money(), |it| job.waits_as(it));
            (!is_so).then_some((job, wait))
        };
        pending.into_iter().filter_map(change).collect()
    }

    /// A group closes to a job that does not fit there by itself. It opens again when the job fits beside the
    /// older ones that are freed with it, so that those go first.
    fn decide(&self, job: &BudgetJob, purse: &mut Purse) -> Option<Wait> {
        let Purse { terms, whole, rest } = *purse;
        let after =
            |room, group| terms.after_job(room, group, job.node_count, job.record.seconds_allowed);
        let (mut dear, mut opened) = (Vec::new(), Vec::new());
        for group in self.of(job).into_iter().flatten() {
            let was_closed = self.is_kept_off(job, group);
            let before = if was_closed { rest } else { whole };
            let Some(left) = after(before, group) else { continue };
            match left.is_enough() {
                true => opened.extend(was_closed.then_some(left)),
                false => dear.push((left.taken_from(before), group)),
            }
        }
        if let Some(left) = opened.into_iter().max_by_key(|it| it.taken_from(rest))
            && !job.is_blocked
        {
            purse.rest = left;
        }
        let (cost, cheapest) = *dear.iter().min()?;
        Some(self.wait(job, &Vec::from_iter(dear.iter().map(|it| it.1)), cheapest, cost))
    }
}

/// The money of one pass through the queue.
#[derive(Clone, Copy)]
struct Purse<'a> {
    terms: PricedBudget<'a>,
    whole: FreeMoney,
    /// What the jobs that were freed so far leave of it.
    rest: FreeMoney,
}
