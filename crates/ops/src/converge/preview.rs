//! `plan`: reports the changes, and makes none.

use cluster_core::{
    model::{
        change::{Action, Change},
        finding::{Code, Finding},
        hostlist,
    },
    spec::Role,
};
use cluster_host::{engine, parallel::in_parallel};
use cluster_playbook::features::driver;

use super::{
    Convergence,
    consent::departing_containers,
    outside::absent_database,
    target::{Member, Target},
};
use crate::session::{OrStop, reboot::reboot_change};

impl Convergence<'_, '_> {
    /// Reports what [`Self::converge`] would do.
    pub(crate) async fn preview(mut self) -> OrStop {
        let target = self.checked_target().await?;
        let cluster = &target.cluster;
        let departures = self.departures(cluster).await;
        let adoption = self.adoption(&target);
        let previews = in_parallel(target.members(), async |member| {
            engine::preview(&member.remote, &member.whole, member.node.name.as_str()).await
        });
        let mut changes = Vec::from_iter(absent_database(cluster).map(|(_, change)| change));
        changes.extend(adoption.changes());
        self.session.report.config = adoption.offered_config(cluster);
        changes.extend(self.program_changes(&target).await?);
        let previews = previews.await;
        changes.extend(self.gateway_changes(cluster).await?);
        changes.extend(self.old_cloud.iter().flat_map(|it| it.proposal.changes.clone()));
        for (member, preview) in target.members().zip(previews) {
            changes.extend(preview?);
            let later = cluster.missing_shares();
            changes.extend(
                later.map(|path| Change::new(&member.node.name, Action::Mount, path.as_str())),
            );
        }
        changes.extend(self.due_for_reboot(&target).iter().map(|it| reboot_change(&it.node.name)));
        changes.extend(self.record.as_ref().and_then(|it| self.budget_change(it)));
        changes.extend(departures.iter().flat_map(|gone| gone.plan.changes(&gone.name)));
        self.session.report.changes.extend(changes);

        let unmeasured =
            target.members().filter(|it| it.node.has(Role::Compute) && !it.is_measured);
        let unmeasured = hostlist::fold(unmeasured.map(|member| &member.node.name));
        if !unmeasured.is_empty() {
            let message =
                format!("the CPU layout of {unmeasured} is known once Slurm is installed");
            self.session.found([Finding::info(Code::NotMeasuredYet, message)]);
        }
        self.session.found(self.driver_notes(&target));
        self.session.found(self.undone_edits(&target));
        let (losses, wait) = self.losses(&target).await?;
        if let Some((disruption, snapshot)) = wait {
            disruption.mark(&mut self.session.report.changes);
            self.session.found(disruption.awaited(&snapshot).map(|awaited| {
                Finding::info(Code::WaitingForJobs, format!("`up` will wait for {awaited}"))
            }));
        }
        self.session.foresee(losses.into_iter().chain(departing_containers(&departures).await));
        self.finish_hosts(&target);
        Ok(())
    }

    fn driver_notes(&self, target: &Target) -> Vec<Finding> {
        let cluster = &target.cluster;
        let holds_kernel = |it: &&Member| {
            self.live(it).is_some_and(|live| driver::holds_kernel(cluster, &it.node, &live.facts))
        };
        let held = hostlist::fold(target.members().filter(holds_kernel).map(|it| &it.node.name));
        let waiting = hostlist::fold(cluster.new_drivers.keys());
        let held = (!held.is_empty()).then(|| {
            let message = format!("on {held} the kernel is held at its version together with the GPU driver, so the kernel gets no automatic security updates");
            Finding::info(Code::KernelHeld, message).remedy("`cluster status` shows when updates are waiting, and `cluster node upgrade` installs them")
        });
        let waiting = (!waiting.is_empty()).then(|| {
            Finding::info(
                Code::NotMeasuredYet,
                format!("the GPUs of {waiting} are known once the driver works"),
            )
        });
        held.into_iter().chain(waiting).collect()
    }

    /// What someone did before, and this run undoes.
    pub(super) fn undone_edits(&self, target: &Target) -> Vec<Finding> {
        let mut findings = Vec::new();
        findings.extend(self.adoption(target).dropped_settings(&target.cluster));
        for member in target.members() {
            findings.extend(member.whole.edited_files().map(|path| {
                Finding::warning(
                    Code::Drift,
                    format!("{path} was changed by hand, and `up` undoes that"),
                )
                .remedy("put lasting changes in the config; a copy of the edited file goes to /var/lib/cluster/edited")
                .on(&member.remote.label)
            }));
        }
        findings
    }
}
