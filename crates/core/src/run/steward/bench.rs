//! Taking nodes out of service when they can't be had, and telling admins of it.

use std::collections::BTreeMap;

use super::{DIRECTORY, failed};
use crate::{
    cluster::Node,
    host::remote::Remote,
    model::{
        finding::{Code, Finding, Level, Result},
        hostlist,
        names::NodeName,
    },
    run::{Run, Stopped, status::Snapshot},
    slurm::Benching,
    spec::GroupName,
};

/// So many launches in a row in which no node could be set up.
pub(super) const FAILURES_ALLOWED: usize = 3;

impl Run<'_> {
    /// Their jobs go back to the queue at once, and look for other nodes.
    pub(super) async fn bench(
        &mut self,
        controller: &Remote,
        names: &[&NodeName],
        why: Benching,
        cause: &str,
    ) -> std::result::Result<(), Stopped> {
        let snapshot = self.running_slurm(controller).await?;
        let is_awake =
            |name: &&&NodeName| snapshot.nodes.get(name.as_str()).is_some_and(|it| !it.is_asleep());
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            // A drain is someone's word, and keeps its reason.
            let drained = snapshot.nodes.get(name.as_str()).filter(|it| it.is("drain"));
            let reason = drained.and_then(|it| it.reason.clone());
            by_reason.entry(reason.unwrap_or_else(|| why.reason(cause))).or_default().push(name);
        }
        for (reason, names) in by_reason {
            let names = hostlist::fold(names);
            let doing = format!("taking {names} out of service: {reason}");
            self.order_slurm(controller, &doing, "bench_nodes", [&names, &reason]).await?;
        }
        let awake = hostlist::fold(names.iter().filter(is_awake));
        if !awake.is_empty() {
            self.order_slurm(controller, &format!("powering {awake} down"), "power_down", [&awake])
                .await?;
        }
        Ok(())
    }

    /// Benches the nodes of `group` that have no machine, and that no admin has taken out of service.
    pub(super) async fn bench_group(
        &mut self,
        controller: &Remote,
        nodes: &[Node],
        group: &GroupName,
        why: Benching,
        cause: &str,
    ) -> std::result::Result<(), Stopped> {
        let snapshot = self.running_slurm(controller).await?;
        let is_free = |node: &&Node| {
            snapshot.nodes.get(node.name.as_str()).is_some_and(|state| match Benching::of(state) {
                Some((earlier, _)) => earlier != Benching::Paused,
                None => state.is("idle") && state.is_asleep() && !state.is_out_of_service(),
            })
        };
        let names = nodes.iter().filter(|it| it.group() == Some(group)).filter(is_free);
        self.bench(controller, &names.map(|it| &it.name).collect::<Vec<_>>(), why, cause).await
    }
}

/// Notes how a launch ended, and returns whether the group is to be paused. After a pause it gets
/// as many tries again.
pub(super) fn count_launch(group: &GroupName, succeeded: bool) -> Result<bool> {
    let path = format!("{DIRECTORY}/failures-{group}");
    let earlier = std::fs::read_to_string(&path).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
    let failures: usize = if succeeded { 0 } else { earlier + 1 };
    fs_err::write(path, (failures % FAILURES_ALLOWED).to_string()).map_err(failed)?;
    Ok(failures >= FAILURES_ALLOWED)
}

/// One for each group that launches nothing now. `level` is that of a pause.
pub(in crate::run) fn findings(nodes: &[Node], snapshot: &Snapshot, level: Level) -> Vec<Finding> {
    let mut groups = BTreeMap::new();
    for node in nodes {
        let benching = snapshot.nodes.get(node.name.as_str()).and_then(Benching::of);
        let Some((group, (why, cause))) = node.group().zip(benching) else { continue };
        let finding = match why {
            Benching::Paused => Finding::new(
                level,
                Code::GroupPaused,
                format!("the group `{group}` is paused: {FAILURES_ALLOWED} launches in a row failed their set-up"),
            )
            .remedy("see `cluster logs controller --service failed-nodes`; mend that, and run `cluster up`"),
            Benching::NotLaunched => Finding::warning(
                Code::GroupResting,
                format!("the group `{group}` could not launch a node, and is tried again later"),
            )
            .remedy("for lack of capacity, list fallbacks in `instance_type`; `cluster up` tries again at once"),
            Benching::NotSetUp | Benching::Lost => continue,
        };
        groups.entry((group, why == Benching::Paused)).or_insert(finding.log(cause));
    }
    groups.into_values().collect()
}
