//! A job's use of its cards over time.

use std::collections::BTreeSet;

use cluster_playbook::slurm::{self, CardHistory, JobId};

use super::{ask, find};
use crate::{
    commands::status::overview,
    prelude::*,
    session::{Session, context::Context},
};

const MOST_CARDS: usize = 16;
const MOST_SAMPLES: u64 = 400;

/// The samples of the job's first 16 cards, at most 400 for each. Empty until its cards have been noted.
pub async fn job_gpu_use(
    context: &Context<'_>,
    spec: &Spec,
    id: &JobId,
) -> Result<Vec<CardHistory>> {
    let session = Session::new(context, spec);
    let (host, cluster, _) = overview(&session, &session.sites.find(spec).await?.hosts).await?;
    let job = find(&host, id).await?.record;
    let Some(since) = job.started else { return Ok(Vec::new()) };
    let script =
        Script::of(calls::slurm::show_time()).call(calls::gpu_history::show_job_cards(job.number));
    let answer = ask(&host, script).await?;
    let Some(lines) = answer.section("cards") else {
        return Err(Finding::error(Code::NoHistory, "this host has no history of GPU use that you may read")
            .remedy("`cluster up` makes the controller keep this history; with `PrivateData`, only root can read it"));
    };
    let mut cards = slurm::cards_in(lines.lines());
    cards.sort();
    cards.truncate(MOST_CARDS);
    let node = |name: &str| cluster.nodes.iter().find(|it| it.name.as_str() == name);
    let nodes: BTreeSet<_> =
        cards.iter().filter_map(|(name, _)| Some(node(name)?.name.to_string())).collect();
    let until = job.ended.or(answer.text("now").parse().ok()).unwrap_or(since);
    let samples =
        ask(&host, Script::of(calls::gpu_history::show_samples(since, until, MOST_SAMPLES, nodes)))
            .await?;
    let history = |(name, number): &(String, usize)| {
        slurm::card_history(node(name)?, *number, samples.text(&format!("samples {name}")))
    };
    Ok(cards.iter().filter_map(history).collect())
}
