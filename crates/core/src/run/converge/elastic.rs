//! Elastic nodes in a run: the steward's setting up of some, and what `up` does for all.

use std::time::Duration;

use tokio::time::Instant;

use super::{Member, Target, Up, missing_shares};
use crate::{
    cluster::Cluster,
    host::remote::Remote,
    model::{
        change::{Action, Change},
        hostlist,
        names::NodeName,
    },
    run::{Stopped, steward, verify::not_ready},
    slurm::{Benching, NodeState},
};

const REGISTRATION_DEADLINE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Up<'_, '_> {
    /// Sets up the nodes in scope, and changes nothing on the controller. Returns those that work.
    pub(in crate::run) async fn enlist(mut self) -> Result<Vec<NodeName>, Stopped> {
        let mut target = self.target_without_controller().await?;
        // Jobs would write to the node's own disk, which goes with it.
        self.run.heed(missing_shares(&target.cluster))?;
        // From an image one round is enough, since nothing is installed that could change the facts.
        if target.members.iter().any(|member| member.prepare.installs()) {
            self.prepare(&target).await?;
            target = self.target_without_controller().await?;
        }
        let members = &target.members;
        self.load_secrets(members, |member| &member.whole).await?;
        self.apply(&members[1..], |member| &member.whole).await?;

        let deadline = Instant::now() + REGISTRATION_DEADLINE;
        let live = members[1..].iter().filter(|member| self.machines[member.index].live.is_some());
        let (live, controller): (Vec<&Member>, _) = (live.collect(), &members[0].remote);
        loop {
            // slurmctld may be restarting.
            let states = self.run.await_slurm(controller).await?.nodes;
            let state = |member: &Member| states.get(member.node.name.as_str());
            let is_late = |it: &NodeState| it.is("powering_up") || it.is("invalid_reg");
            let (late, ready): (Vec<&Member>, Vec<_>) =
                live.iter().partition(|member| state(member).is_none_or(is_late));
            if late.is_empty() || Instant::now() > deadline {
                for member in late {
                    let finding = not_ready(controller, member, state(member)).await;
                    self.run.found([finding]);
                }
                ready.iter().for_each(|member| self.run.finished(&member.remote.label, true));
                return Ok(ready.iter().map(|member| member.node.name.clone()).collect());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn target_without_controller(&mut self) -> Result<Target, Stopped> {
        let mut target = self.target().await?;
        let Member { prepare, whole, .. } = &mut target.members[0];
        (*prepare, *whole) = Default::default();
        Ok(target)
    }

    /// Only once the controller keeps its credentials from its users.
    pub(super) async fn install_steward(&mut self, controller: &Remote) -> Result<(), Stopped> {
        let Some(program) = &self.supplies.program else { return Ok(()) };
        if let Some(change) = self.run.or_stop(program.change(controller).await)? {
            self.run.working(&controller.label, &change.action.activity(&change.resource));
            self.run.or_stop(program.install(controller).await)?;
            self.run.report.changes.push(change);
        }
        let entrusted = async { steward::on_demand(self.run.context)?.entrust(&self.spec).await };
        let entrusted = entrusted.await;
        self.run.or_stop(entrusted)
    }

    /// Ends pauses and rests, and the drains that were for this run's changes.
    pub(super) async fn reopen_elastic(
        &mut self,
        cluster: &Cluster,
        controller: &Remote,
    ) -> Result<(), Stopped> {
        if !cluster.spec.is_elastic() {
            return Ok(());
        }
        let states = self.run.running_slurm(controller).await?.nodes;
        let is_due = |state: &NodeState| match Benching::of(state) {
            Some((why, _)) => {
                state.is_asleep() && [Benching::Paused, Benching::NotLaunched].contains(&why)
            }
            None => state.is_held_for_a_change(),
        };
        let elastic =
            cluster.nodes.iter().filter(|node| node.elastic.is_some()).map(|node| &node.name);
        let due: Vec<_> =
            elastic.filter(|name| states.get(name.as_str()).is_some_and(is_due)).collect();
        // Slurm would give jobs to one whose machine this run has ended.
        let is_ended = |name: &&&NodeName| {
            states.get(name.as_str()).is_some_and(|it| it.is("idle") && !it.is_asleep())
                && self.machines.iter().all(|it| it.host.name.as_ref() != Some(name))
        };
        let ended = hostlist::fold(due.iter().filter(is_ended));
        if !ended.is_empty() {
            let doing = format!("powering {ended} down");
            self.run.order_slurm(controller, &doing, "power_down", [&ended]).await?;
        }
        if !due.is_empty() {
            let list = hostlist::fold(&due);
            self.run
                .order_slurm(controller, &format!("resuming {list}"), "resume_nodes", [&list])
                .await?;
            self.run
                .report
                .changes
                .extend(due.iter().map(|name| Change::new(name, Action::Resume, "node")));
        }
        Ok(())
    }
}
