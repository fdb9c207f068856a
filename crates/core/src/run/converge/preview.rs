//! `plan`: reports the changes, and makes none.

use super::{Target, Up};
use crate::{
    engine,
    model::{
        change::{Action, Change},
        finding::{Code, Finding},
        hostlist,
    },
    run::{Stopped, fleet::in_parallel, inspect::absent_database, will_ask},
    spec::Role,
};

impl Up<'_, '_> {
    pub(in crate::run) async fn preview(mut self) -> Result<(), Stopped> {
        let target = self.checked_target().await?;
        let Target { cluster, members } = &target;
        let departures = self.departures(cluster).await;
        let adoption = self.adoption(&target);
        let previews = in_parallel(members, async |member| {
            engine::preview(&member.remote, &member.whole, member.node.name.as_str()).await
        });
        let mut changes = Vec::from_iter(absent_database(cluster).map(|(_, change)| change));
        changes.extend(adoption.changes());
        if let Some(program) = &self.supplies.program {
            changes.extend(self.run.or_stop(program.change(&members[0].remote).await)?);
        }
        for (member, preview) in members.iter().zip(previews.await) {
            changes.extend(self.run.or_stop(preview)?);
            let later = cluster.missing_shares();
            changes.extend(
                later.map(|path| Change::new(&member.node.name, Action::Mount, path.as_str())),
            );
        }
        changes.extend(departures.iter().flat_map(|gone| gone.plan.changes(&gone.name)));
        self.run.report.changes.extend(changes);

        let unmeasured = members.iter().filter(|m| m.node.has(Role::Compute) && !m.measured);
        let unmeasured = hostlist::fold(unmeasured.map(|member| &member.node.name));
        if !unmeasured.is_empty() {
            let message =
                format!("the CPU layout of {unmeasured} is known once Slurm is installed");
            self.run.found([Finding::info(Code::NotMeasuredYet, message)]);
        }
        self.run.found(self.cautions(&target));
        let mut questions = Vec::from_iter(adoption.consequence());
        if let Some((disruption, snapshot)) = self.disruption(cluster, members).await? {
            disruption.mark(&mut self.run.report.changes);
            questions.extend(disruption.consequence(snapshot.as_ref()));
            let awaited = snapshot.and_then(|snapshot| disruption.awaited(&snapshot));
            self.run.found(awaited.map(|awaited| {
                Finding::info(Code::WaitingForJobs, format!("`up` will wait for {awaited}"))
            }));
        }
        questions.extend(self.conversion(cluster));
        self.run.found(questions.iter().map(|it| will_ask(it)));
        self.finish_hosts(members);
        Ok(())
    }

    /// What someone did before, and this run undoes.
    pub(super) fn cautions(&self, target: &Target) -> Vec<Finding> {
        let file = self.run.context.file.as_ref().zip(self.record.as_ref());
        let mut findings =
            Vec::from_iter(file.and_then(|(file, record)| record.outdates(file, &self.spec)));
        findings.extend(self.adoption(target).dropped_settings(&target.cluster));
        for member in &target.members {
            findings.extend(member.whole.edited_files().map(|path| {
                Finding::warning(
                    Code::Drift,
                    format!("{path} was changed by hand, and `up` undoes that"),
                )
                .remedy("put lasting changes in the config; a copy goes to /var/lib/cluster/edited")
                .on(&member.remote.label)
            }));
        }
        findings
    }
}
