//! What new guards take from people, and which guards are not in force.

use cluster_playbook::features::guards;

use super::{
    hosts::Hosts,
    target::{Member, Target},
};
use crate::{prelude::*, session::Session, store::record::Record};

/// On a new node, nobody had anything to lose.
pub(super) fn restriction_losses(record: &Record, target: &Target) -> Vec<Loss> {
    let is_recorded = |it: &&Member| record.node(&it.node.name).is_some();
    let losses = guards::restrictions().filter_map(|restriction| {
        let nodes = target.members().filter(|it| it.whole.creates(restriction.path));
        let nodes = hostlist::fold(nodes.filter(is_recorded).map(|it| &it.node.name));
        let message = format!("{} on {nodes}", restriction.loss);
        (!nodes.is_empty()).then(|| Loss::routine(LossKind::Limit, message))
    });
    losses.collect()
}

/// A member is asked again only if the run has changed it.
pub(super) async fn report_guards(session: &mut Session<'_>, hosts: &Hosts<'_>, target: &Target) {
    let live = target.members().filter_map(|member| Some((member, hosts.live(member)?)));
    let has_begun = session.has_begun();
    let found = in_parallel(live, async |(member, live)| {
        let text = if has_begun && !member.whole.is_empty() {
            let script = Script::of(calls::guards::show_guard_problems());
            match member.remote.query("looking at its guards", script).await {
                Ok(answer) => answer.text("guard-problems").to_owned(),
                Err(finding) => return vec![finding],
            }
        } else {
            live.facts.guard_problems.clone()
        };
        let found = guards::problems(hosts.spec, &member.node, &live.facts, &text);
        found.into_iter().map(|it| it.on(&member.remote.label)).collect()
    });
    let found = found.await.concat();
    session.found(guards::not_in_force(hosts.spec).into_iter().chain(found));
}
